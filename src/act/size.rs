//! What a launch takes up, and so what its teardown frees.

use std::time::Duration;

use crate::launch::Launch;
use crate::os::{fs, process};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::AddAssign, derive_more::Add, derive_more::Sum)]
pub struct Size {
    pub processes: usize,
    /// In thousandths of a core.
    pub cpu: u64,
    pub memory: u64,
    pub disk: u64,
    /// Folders that were not measured whole, which make `disk` a lower bound.
    pub partial: usize,
    pub sessions: usize,
}

impl Size {
    /// With each one's average CPU since it started.
    pub fn of_processes(members: &[process::Stat]) -> Self {
        let now = process::now();
        let average =
            |it: &process::Stat| Some(Self::millicores(process::time_on_a_core(it.pid)?, it.start.until(now)));
        let memory = members.iter().filter_map(|member| process::memory(member.pid).ok()).sum();
        Self { processes: members.len(), cpu: members.iter().filter_map(average).sum(), memory, ..Self::default() }
    }

    pub fn millicores(used: Duration, within: Duration) -> u64 {
        /// Start times are too coarse for anything shorter.
        const SHORTEST: Duration = Duration::from_millis(100);
        (used.as_micros() * 1000 / within.max(SHORTEST).as_micros()) as u64
    }

    pub fn cpu_percent(self) -> f64 {
        self.cpu as f64 / 10.0
    }

    /// To order by. A busy core weighs as much as 2 GB of memory, or 20 GB of disk.
    pub fn cost(self) -> u64 {
        self.cpu * 2_000_000 + self.memory + self.disk / 10
    }

    /// Of the folders that go with `launch`, looking at no more than `entries` in each.
    pub fn of_folders(launch: &Launch, entries: u64) -> Self {
        let folders = launch.parts.folders.iter().filter_map(|folder| folder.entry()?.open().ok());
        let usage = folders.map(|dir| fs::disk_usage(&dir, entries));
        usage.map(|(disk, is_partial)| Self { disk, partial: is_partial.into(), ..Self::default() }).sum()
    }
}
