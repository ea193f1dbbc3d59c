//! How a process ended, which a kqueue tells as well as a pidfd.

use std::io;
use std::os::fd::BorrowedFd;

use super::linux;
use super::watch::Handle;
use crate::os::process::{Fingerprint, Pid};

pub struct Statuses(linux::exits::Statuses);

impl Statuses {
    pub fn best() -> Self {
        Self(linux::exits::Statuses::best())
    }

    pub fn open(pid: Pid) -> io::Result<Handle> {
        Handle::open(pid)
    }

    pub fn is_ending(pid: Pid) -> bool {
        linux::exits::Statuses::is_ending(pid)
    }

    pub fn queue(&self) -> Option<BorrowedFd<'_>> {
        self.0.queue()
    }

    pub fn collect(&mut self, is_wanted: impl Fn(Pid) -> bool) {
        self.0.collect(is_wanted);
    }

    pub fn forget(&mut self, pid: Pid) {
        self.0.forget(pid);
    }

    pub fn of(
        &mut self,
        process: Fingerprint,
        handle: Option<&Handle>,
        is_wanted: impl Fn(Pid) -> bool,
    ) -> Option<i32> {
        let pidfd = handle.and_then(|handle| handle.0.try_clone().ok()).map(linux::watch::Handle);
        self.0.of(process, pidfd.as_ref(), is_wanted)
    }
}
