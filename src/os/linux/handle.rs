//! A pidfd: it names one process even after that process's pid has been reused.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, pidfd_open, pidfd_send_signal};

use crate::os::process::Pid;
use crate::os::signal::Signal;

pub struct Handle(OwnedFd);

impl Handle {
    pub fn open(pid: Pid) -> io::Result<Self> {
        let pid = rustix::process::Pid::from_raw(pid.raw()).ok_or(Errno::SRCH)?;
        Ok(Self(pidfd_open(pid, PidfdFlags::empty())?))
    }

    /// `None` where the call is missing or filtered out.
    pub fn send(&self, signal: Signal) -> Option<io::Result<()>> {
        match pidfd_send_signal(&self.0, rustix::process::Signal::from_named_raw(signal as i32)?) {
            Err(Errno::NOSYS | Errno::PERM) => None,
            sent => Some(sent.map_err(io::Error::from)),
        }
    }

    /// Whether the process exited within `time`.
    pub fn await_exit(&self, time: Duration) -> bool {
        let timeout = PollTimeout::try_from(time.max(Duration::from_millis(1))).unwrap_or(PollTimeout::MAX);
        !matches!(poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], timeout), Ok(0) | Err(nix::Error::EINTR))
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
