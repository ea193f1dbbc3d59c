//! How a process ended, from the kqueue that waited for it.

use std::io;
use std::os::fd::BorrowedFd;

use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};

use super::watch::Handle;
use crate::os::process::{Fingerprint, Pid};

/// Each handle brings its own status, so there is nothing to collect.
pub struct Statuses;

impl Statuses {
    pub fn best() -> Self {
        Self
    }

    /// Fails for a process that we may not kill, and for a zombie. Its end is then polled for, and counts as no crash.
    pub fn open(pid: Pid) -> io::Result<Handle> {
        let queue = Kqueue::new()?;
        queue.kevent(&[exit_of(pid)], &mut [], None)?;
        Ok(Handle(queue))
    }

    pub fn is_ending(pid: Pid) -> bool {
        super::process::is_ending(pid)
    }

    pub fn queue(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    pub fn collect(&mut self, _is_wanted: impl Fn(Pid) -> bool) {}

    pub fn forget(&mut self, _pid: Pid) {}

    pub fn of(&mut self, process: Fingerprint, handle: Option<&Handle>, _: impl Fn(Pid) -> bool) -> Option<i32> {
        let (mut events, at_once) = ([exit_of(process.pid)], nix::libc::timespec { tv_sec: 0, tv_nsec: 0 });
        let count = handle?.0.kevent(&[], &mut events, Some(at_once)).ok()?;
        let is_told = count == 1 && !events[0].flags().contains(EvFlags::EV_ERROR);
        (is_told && events[0].fflags().contains(FilterFlag::NOTE_EXITSTATUS)).then(|| events[0].data() as i32)
    }
}

fn exit_of(pid: Pid) -> KEvent {
    let wanted = FilterFlag::NOTE_EXIT | FilterFlag::NOTE_EXITSTATUS;
    KEvent::new(pid.raw() as usize, EventFilter::EVFILT_PROC, EvFlags::EV_ADD, wanted, 0, 0)
}
