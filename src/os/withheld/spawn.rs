//! A run's mark, which shows only where the environment does.

use std::process::Command;

use super::linux;
pub use super::linux::spawn::{reserve_port, sender};
use crate::os::process::{Pid, environment};

const MARK: &str = "REAPER_RUN_MARK";

/// Linux's own mark is for the ordinary build, with whose verdicts the tests compare.
pub fn mark_descendants(mark: u64, command: &mut Command) {
    linux::spawn::mark_descendants(mark, command);
    command.env(MARK, mark.to_string());
}

pub fn mark_of(pid: Pid) -> Option<u64> {
    environment(pid, |name| name == MARK).ok()?.text(MARK)?.parse().ok()
}
