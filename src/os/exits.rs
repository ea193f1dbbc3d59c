//! Waiting for processes that are not our children to end, and learning how they did.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use itertools::Itertools;
use nix::poll::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

pub use super::platform::exits::Statuses;
use super::platform::watch::Handle;
use super::process::Fingerprint;
use super::signal::{self, Signal};
use super::{host, mailbox};

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    #[display("was ended by signal {_0}")]
    Signal(u8),
    #[display("exited with {_0}")]
    Code(std::num::NonZeroU8),
    /// With 0, unseen, or in a way that the kernel did not tell.
    #[display("is gone")]
    Quiet,
}

impl Exit {
    /// By Ctrl-C, a closed terminal or a plain `kill`. The rest of its process group may catch the same signal and go on.
    pub fn was_asked_for(self) -> bool {
        [Signal::SIGINT, Signal::SIGHUP, Signal::SIGTERM].into_iter().any(|signal| self == Self::Signal(signal as u8))
    }

    fn of(wait_status: i32) -> Self {
        match wait_status & 0x7f {
            0 => std::num::NonZeroU8::new((wait_status >> 8) as u8).map_or(Self::Quiet, Self::Code),
            signal => Self::Signal(signal as u8),
        }
    }
}

/// It has begun to exit, or has gone. It hides its descriptors before it closes them.
pub fn is_dying(process: Fingerprint) -> bool {
    Statuses::is_ending(process.pid) || process.living() == Ok(None)
}

pub struct Exits {
    statuses: Statuses,
    /// One without a handle is looked at after each wait.
    watched: HashMap<Fingerprint, Option<Handle>>,
}

impl Exits {
    pub fn new() -> Self {
        Self { statuses: Statuses::best(), watched: HashMap::new() }
    }

    /// Watches exactly these from now on, and returns those that it has come too late for.
    pub fn watch(&mut self, processes: &HashSet<Fingerprint>) -> Vec<(Fingerprint, Exit)> {
        self.collect();
        self.watched.retain(|process, _| processes.contains(process));
        let mut missed: Vec<(Fingerprint, Exit)> = Vec::new();
        for &process in processes {
            if !self.watched.contains_key(&process) {
                // Sweeps and their own watches need the rest.
                let has_room = self.watched.len() < host::descriptor_limit() / 4;
                let handle = has_room.then(|| Statuses::open(process.pid).ok()).flatten();
                self.statuses.forget(process.pid);
                match process.living() {
                    Ok(None) => missed.push((process, Exit::Quiet)),
                    _ => drop(self.watched.insert(process, handle)),
                }
            }
        }
        missed
    }

    /// Waits for an exit, for `other` to be readable, or for the deadline. Returns the exits, and whether `other` is.
    pub fn wait(&mut self, other: BorrowedFd<'_>, deadline: Instant) -> (Vec<(Fingerprint, Exit)>, bool) {
        loop {
            let handles = self.watched.iter().filter_map(|(process, handle)| Some((*process, handle.as_ref()?)));
            let (processes, handles): (Vec<Fingerprint>, Vec<&Handle>) = handles.unzip();
            let sources = handles.iter().map(|handle| handle.0.as_fd()).chain([other]).chain(self.statuses.queue());
            let mut polled: Vec<PollFd<'_>> = sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
            let left = deadline.saturating_duration_since(Instant::now());
            let count = poll(&mut polled, Some(mailbox::timeout(left)));
            let is_ready = |index: usize| polled[index].any().unwrap_or(true);
            let is_other_ready = is_ready(processes.len());
            let fired = processes.iter().enumerate().filter(|(index, _)| is_ready(*index)).map(|(_, process)| *process);
            let unhandled = self.watched.iter().filter(|(it, handle)| handle.is_none() && it.living() == Ok(None));
            let ended: Vec<Fingerprint> = fired.chain(unhandled.map(|(process, _)| *process)).collect();
            self.collect();
            if !ended.is_empty() || is_other_ready || count == Ok(0) || left.is_zero() {
                return (ended.into_iter().map(|process| (process, self.take(process))).collect(), is_other_ready);
            }
        }
    }

    /// The exits of those of `processes` that are ending already: a cancelled job loses all its own at once.
    pub fn of_the_ending(&mut self, processes: impl Iterator<Item = Fingerprint>) -> Vec<(Fingerprint, Exit)> {
        const PATIENCE: Duration = Duration::from_millis(50);
        let deadline = Instant::now() + PATIENCE;
        let ending = processes.unique().filter(|it| self.watched.contains_key(it) && Statuses::is_ending(it.pid));
        let ended: Vec<Fingerprint> = ending.filter(|process| signal::await_exit(*process, deadline)).collect();
        ended.into_iter().map(|process| (process, self.take(process))).collect()
    }

    fn take(&mut self, process: Fingerprint) -> Exit {
        let (handle, watched) = (self.watched.remove(&process).flatten(), &self.watched);
        let is_wanted = |pid| pid == process.pid || watched.keys().any(|other| other.pid == pid);
        self.statuses.of(process, handle.as_ref(), is_wanted).map_or(Exit::Quiet, Exit::of)
    }

    fn collect(&mut self) {
        self.statuses.collect(|pid| self.watched.keys().any(|process| process.pid == pid));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_signal_or_a_code_other_than_0_is_told() {
        let said = [0, 1 << 8, 255 << 8, 9, 11 | 0x80].map(|status| Exit::of(status).to_string());
        assert_eq!(
            said,
            ["is gone", "exited with 1", "exited with 255", "was ended by signal 9", "was ended by signal 11"]
        );
    }
}
