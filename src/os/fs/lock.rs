//! Advisory locks: taking ours, and seeing those of others.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use rustix::fs::{FlockOperation, Mode, OFlags, flock};
use rustix::io::Errno;

use super::dir::DIRECTORY;
use super::{Dir, FileId, Meta, Root};
use crate::os::patience;

const SHORTEST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// An exclusive `flock`, held until dropped.
#[derive(Debug)]
pub struct Lock(OwnedFd);

impl Lock {
    /// Locks a file in `root`, making it if need be. `None` when somebody else held it for all of `wait`.
    pub fn file(root: &Root, name: &str, wait: Duration) -> io::Result<Option<Self>> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Self::take(rustix::fs::openat(&*root.dir()?, name, flags, Mode::RUSR | Mode::WUSR)?, wait)
    }

    /// Locks the folder itself, which also works on a full or read-only disk.
    pub fn folder(root: &Root, wait: Duration) -> io::Result<Option<Self>> {
        Self::take(rustix::fs::openat(&*root.dir()?, ".", DIRECTORY, Mode::empty())?, wait)
    }

    pub fn file_id(&self) -> io::Result<FileId> {
        Ok(Meta::from(rustix::fs::fstat(&self.0)?).id)
    }

    /// `flock` has no timeout, and a holder may be stopped for ever: so try again until the deadline.
    fn take(open: OwnedFd, wait: Duration) -> io::Result<Option<Self>> {
        let began = Instant::now();
        loop {
            match flock(&open, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => return Ok(Some(Self(open))),
                Err(Errno::WOULDBLOCK) if began.elapsed() >= wait => return Ok(None),
                Err(Errno::WOULDBLOCK) => {
                    std::thread::sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
                }
                Err(error) => return Err(error.into()),
            }
            patience::progress()?;
        }
    }
}

impl Dir {
    /// Whether somebody, in any namespace, holds a POSIX lock or an exclusive `flock` on this file. Creates nothing.
    pub fn is_locked(&self, name: impl AsRef<Path>) -> io::Result<bool> {
        match self.open_file(name.as_ref()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            file => is_locked(file?),
        }
    }
}

/// It leaves a shared `flock` on `open`, which ends when that is closed.
pub(super) fn is_locked(open: impl AsFd) -> io::Result<bool> {
    let mut lock =
        libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
    let is_held =
        fcntl(&open, FcntlArg::F_GETLK(&mut lock)).is_ok() && i64::from(lock.l_type) != i64::from(libc::F_UNLCK);
    match flock(open, FlockOperation::NonBlockingLockShared) {
        Err(Errno::WOULDBLOCK) => Ok(true),
        locked => Ok(locked.map(|()| is_held)?),
    }
}
