//! What a launch takes up, and so what its teardown frees.

use crate::launch::Launch;
use crate::os::{fs, process};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::AddAssign, derive_more::Add, derive_more::Sum)]
pub struct Size {
    pub processes: usize,
    pub memory: u64,
    pub disk: u64,
    /// Folders that were not measured whole, which make `disk` a lower bound.
    pub partial: usize,
    pub sessions: usize,
}

impl Size {
    pub fn of_processes(members: &[process::Stat]) -> Self {
        let memory = members.iter().filter_map(|member| process::memory(member.pid).ok()).sum();
        Self { processes: members.len(), memory, ..Self::default() }
    }

    /// Of the folders that go with `launch`, looking at no more than `entries` in each.
    pub fn of_folders(launch: &Launch, entries: u64) -> Self {
        let folders = launch.parts.folders.iter().filter_map(|folder| folder.entry()?.open().ok());
        let usage = folders.map(|dir| fs::disk_usage(&dir, entries));
        usage.map(|(disk, is_partial)| Self { disk, partial: is_partial.into(), ..Self::default() }).sum()
    }
}
