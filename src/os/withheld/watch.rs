//! Watches that tell of exits and changes, but can neither signal nor be handed over.

use std::io;
use std::os::fd::OwnedFd;

use super::linux;
pub use super::linux::watch::{ExitWatch, folder_news};
use crate::os::process::Pid;
use crate::os::signal::Signal;

pub struct Handle(pub OwnedFd);

impl Handle {
    pub fn open(pid: Pid) -> io::Result<Self> {
        Ok(Self(linux::watch::Handle::open(pid)?.0))
    }

    pub fn send(&self, _signal: Signal) -> Option<io::Result<()>> {
        None
    }
}

#[derive(derive_more::Deref)]
pub struct Queue(linux::watch::Queue);

impl Queue {
    pub fn new() -> io::Result<Self> {
        linux::watch::Queue::new().map(Self)
    }

    pub fn folder_queue(&self) -> Option<OwnedFd> {
        None
    }
}
