//! A kqueue that waits for one process: it can tell of that process's exit, but cannot signal it.

use std::io;
use std::time::Duration;

use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
use nix::sys::time::TimeSpec;

use crate::os::process::Pid;
use crate::os::signal::Signal;

pub struct Handle(Kqueue);

impl Handle {
    pub fn open(pid: Pid) -> io::Result<Self> {
        let queue = Kqueue::new()?;
        queue.kevent(&[exit_of(pid, EvFlags::EV_ADD)], &mut [], None)?;
        Ok(Self(queue))
    }

    /// Always `None`, so the caller compares start times again before each signal.
    pub fn send(&self, _signal: Signal) -> Option<io::Result<()>> {
        None
    }

    /// Whether the process exited within `time`. It says so only once.
    pub fn await_exit(&self, time: Duration) -> bool {
        let timeout = *TimeSpec::from_duration(time).as_ref();
        !matches!(self.0.kevent(&[], &mut [blank()], Some(timeout)), Ok(0) | Err(nix::Error::EINTR))
    }
}

pub(super) fn exit_of(pid: Pid, action: EvFlags) -> KEvent {
    KEvent::new(pid.raw() as usize, EventFilter::EVFILT_PROC, action, FilterFlag::NOTE_EXIT, 0, 0)
}

/// Room for the kernel to write an event.
pub(super) fn blank() -> KEvent {
    KEvent::new(0, EventFilter::EVFILT_PROC, EvFlags::empty(), FilterFlag::empty(), 0, 0)
}
