//! A process for whose sake a launch exists, and how to tell that it is still the one meant.

use crate::machine::{Fingerprint, Pid, Stat, Ticks};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub role: Role,
    pub pid: Pid,
    pub start: Start,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Owner,
    Holder,
}

/// What is known of an owner's start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Exactly(Ticks),
    /// Written by a program that splits `stat` at blanks: each blank in the name moves it one field back.
    MaybeMisread(Ticks),
    /// It was running by then, so a process that started later is another.
    NoLaterThan(Ticks),
    Unrecorded,
}

impl Owner {
    pub fn exactly(process: Fingerprint) -> Self {
        Self { role: Role::Owner, pid: process.pid, start: Start::Exactly(process.start) }
    }

    /// Whether `process`, which has the owner's pid, could be the owner. Start times may be `slack` ticks off.
    pub fn could_be(&self, process: &Stat, slack: u64) -> bool {
        /// The field before the start time is always 0; those before it (threads, priority) are small, and vary.
        const LARGEST_MISREADING: u64 = 100_000;
        let matches = |recorded: Ticks| recorded.0.abs_diff(process.start.0) <= slack;
        match self.start {
            Start::Exactly(recorded) => matches(recorded),
            Start::MaybeMisread(recorded) => {
                let blanks = format!("({})", process.name).split_whitespace().count() - 1;
                matches(recorded) || recorded.0 == 0 || (blanks > 1 && recorded.0 <= LARGEST_MISREADING)
            }
            Start::NoLaterThan(latest) => process.start <= latest,
            Start::Unrecorded => true,
        }
    }
}
