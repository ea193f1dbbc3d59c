//! Every test that signals or deletes. Each runs in a private world of its own; `tests/run` sets them up.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod agents;
mod agents_markers;
mod agents_rules;
mod all_users;
mod asked;
mod bad_input;
mod blindness;
mod bystanders;
mod capture;
mod chromium;
mod cloud;
mod commands;
mod compatibility;
mod daemon;
mod daemons;
mod displays;
mod failing;
mod faults;
mod folder_use;
mod guards;
mod homes;
mod idleness;
mod journal;
mod keep;
mod kept;
mod kernel;
mod leftovers;
mod listing;
mod names;
mod overlapping;
mod owners;
mod process_use;
mod producers;
mod profiles;
mod proof;
mod reap;
mod refuse;
mod run;
mod run_end;
mod self_test;
mod service;
mod soak;
mod stacks;
mod strays;
mod top;
mod track;
mod waiting;
mod wake_ups;
mod witness;
mod witness_faults;
mod witness_origins;
mod witness_reuse;

/// What nearly every test needs.
mod prelude {
    pub use std::fs;
    pub use std::os::unix::fs::symlink;
    pub use std::path::{Path, PathBuf};
    pub use std::time::Duration;

    pub use serde_json::{Value, json};

    pub use crate::support::hermes::{EPHEMERAL, RECORDS, ephemeral_dir, namespace, private_dir};
    pub use crate::support::process::{Signal, devtools_port, everyone, running, socket_folder};
    pub use crate::support::report::said;
    pub use crate::support::world::{backdate, chmod, exists, names_in, privileged, root_sh, stderr, stdout, write};
    pub use crate::support::*;

    pub const REAPED: &str = "reap owner_dead reaped";
    pub const CLEARED: &str = "reap already_gone reaped";
}
