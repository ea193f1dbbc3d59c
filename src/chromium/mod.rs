//! What is true of every Chromium, whoever launched it: its command line and its profile folder.

pub mod command;
pub mod profile;
