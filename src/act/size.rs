//! What a launch takes up, and so what its teardown frees.

use crate::launch::Launch;
use crate::os::{fs, process};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::AddAssign)]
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
        let mut size = Self::default();
        for dir in launch.parts.folders.iter().filter_map(|folder| folder.entry()?.open().ok()) {
            let (disk, is_partial) = fs::disk_usage(&dir, entries);
            size += Self { disk, partial: is_partial.into(), ..Self::default() };
        }
        size
    }
}
