//! Which pids have been given out since the last look, at a cost that follows their number and has a bound.

use std::collections::HashSet;

use super::platform::process::Counters;
use super::process::{self, Pid};

/// Past this many, it is cheaper to list the processes than to try each pid.
const MOST_TRIED: i32 = 512;

pub struct Births {
    counters: Counters,
    newest: Option<Pid>,
    /// Where the kernel does not say which pid is the newest.
    listed: HashSet<Pid>,
}

impl Births {
    pub fn new() -> Self {
        let mut births = Self { counters: Counters::open(), newest: None, listed: HashSet::new() };
        births.take();
        births
    }

    /// They may be threads, or gone already.
    pub fn take(&mut self) -> Vec<Pid> {
        let (before, listing) = (self.newest, || process::pids().unwrap_or_default().into_iter());
        self.newest = self.counters.newest_pid();
        match (before, self.newest) {
            (_, None) => {
                let before = std::mem::replace(&mut self.listed, listing().collect());
                self.listed.difference(&before).copied().collect()
            }
            (None, Some(_)) => Vec::new(),
            (Some(old), Some(new)) if (0..=MOST_TRIED).contains(&(new.raw() - old.raw())) => {
                (old.raw()..new.raw()).filter_map(|raw| Pid::new(raw + 1)).collect()
            }
            // Pids go round.
            (Some(old), Some(new)) if new < old => listing().filter(|pid| *pid > old || *pid <= new).collect(),
            (Some(old), Some(new)) => listing().filter(|pid| *pid > old && *pid <= new).collect(),
        }
    }

    /// A reading that moves whenever a TCP connection is accepted or closed here. `None` where there is none.
    pub fn connections(&self) -> Option<[u64; 2]> {
        self.counters.connections()
    }
}
