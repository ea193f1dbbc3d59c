//! Advisory locks: taking ours, and seeing those of others.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use rustix::fs::{FlockOperation, Mode, OFlags, flock};
use rustix::io::Errno;

use super::dir::DIRECTORY;
use super::{Dir, Root};
use crate::os::patience;
use crate::os::process::Pid;

/// An exclusive `flock`, held until dropped.
#[derive(Debug)]
pub struct Lock {
    _held: OwnedFd,
}

impl Lock {
    /// Locks a file in `root`, making it if need be. `None` when somebody else held it for all of `wait`.
    pub fn file(root: &Root, name: &str, wait: Duration) -> io::Result<Option<Self>> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Self::take(rustix::fs::openat(root.dir(), name, flags, Mode::RUSR | Mode::WUSR)?, wait)
    }

    /// Locks the folder itself, which also works on a full or read-only disk.
    pub fn folder(root: &Root, wait: Duration) -> io::Result<Option<Self>> {
        Self::take(rustix::fs::openat(root.dir(), ".", DIRECTORY, Mode::empty())?, wait)
    }

    /// `flock` has no timeout, and a holder may be stopped for ever: so try again until the deadline.
    fn take(open: OwnedFd, wait: Duration) -> io::Result<Option<Self>> {
        let deadline = Instant::now() + wait;
        let mut pause = Duration::from_micros(500);
        loop {
            match flock(&open, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => return Ok(Some(Self { _held: open })),
                Err(Errno::WOULDBLOCK) if Instant::now() >= deadline => return Ok(None),
                Err(Errno::WOULDBLOCK) => std::thread::sleep(pause),
                Err(error) => return Err(error.into()),
            }
            patience::progress()?;
            pause = (pause * 2).min(Duration::from_millis(25));
        }
    }
}

impl Dir {
    /// Whether somebody holds an exclusive `flock` on this file. Creates nothing.
    pub fn is_flocked(&self, name: &str) -> io::Result<bool> {
        match self.open_file(Path::new(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            file => match flock(file?, FlockOperation::NonBlockingLockShared) {
                Err(Errno::WOULDBLOCK) => Ok(true),
                locked => Ok(locked.map(|()| false)?),
            },
        }
    }

    /// Whether a POSIX lock is held on this file, and by whom if the holder is in our PID namespace.
    pub fn posix_lock(&self, name: &str) -> io::Result<Option<Option<Pid>>> {
        let file = match self.open_file(Path::new(name)) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidInput) => {
                return Ok(None);
            }
            file => file?,
        };
        let mut lock =
            libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
        fcntl(&file, FcntlArg::F_GETLK(&mut lock))?;
        Ok((i64::from(lock.l_type) != i64::from(libc::F_UNLCK)).then(|| Pid::new(lock.l_pid)))
    }
}
