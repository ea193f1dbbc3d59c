//! Marks that other processes can see and that end with their maker: read locks on single bytes of a folder.
//! They take no room on its disk.

use std::io;
use std::os::fd::OwnedFd;

use nix::libc;
use rustix::fs::Mode;
use sha2::{Digest, Sha256};

use super::Root;
use super::dir::DIRECTORY;

/// The kernel keeps them in a list, so past this many, one mark stands for every key.
const MOST: usize = 4096;
const EVERY_BYTE: (i64, i64) = (0, 0);

pub struct Marks(OwnedFd);

impl Marks {
    pub fn on(folder: &Root) -> io::Result<Self> {
        Ok(Self(rustix::fs::openat(&*folder.dir()?, ".", DIRECTORY, Mode::empty())?))
    }

    pub fn set(&self, keys: &[Vec<u8>]) -> io::Result<()> {
        let ranges = if keys.len() > MOST { vec![EVERY_BYTE] } else { keys.iter().map(|key| byte_of(key)).collect() };
        ranges.into_iter().try_for_each(|range| self.ask(Request::Set, range).map(drop))
    }

    /// Those that were set through this one do not count.
    pub fn has(&self, key: &[u8]) -> bool {
        self.ask(Request::Test, byte_of(key)).unwrap_or(false)
    }

    pub fn has_any(&self) -> bool {
        self.ask(Request::Test, EVERY_BYTE).unwrap_or(false)
    }

    /// Whether the range is marked afterwards.
    #[cfg(all(target_os = "linux", not(feature = "withheld")))]
    fn ask(&self, request: Request, (l_start, l_len): (i64, i64)) -> io::Result<bool> {
        use nix::fcntl::{FcntlArg, fcntl};
        let mut lock = libc::flock { l_type: request as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 };
        match request {
            Request::Set => fcntl(&self.0, FcntlArg::F_OFD_SETLK(&lock))?,
            Request::Test => fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut lock))?,
        };
        Ok(i32::from(lock.l_type) != libc::F_UNLCK)
    }

    /// There, such a lock and an `flock` on the same folder exclude each other.
    #[cfg(any(target_os = "macos", feature = "withheld"))]
    fn ask(&self, _: Request, _: (i64, i64)) -> io::Result<bool> {
        let _ = &self.0;
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[derive(Clone, Copy)]
enum Request {
    Set = libc::F_RDLCK as isize,
    Test = libc::F_WRLCK as isize,
}

fn byte_of(key: &[u8]) -> (i64, i64) {
    let digest = Sha256::digest(key);
    ((u64::from_le_bytes(*digest.first_chunk().expect("it has 32 bytes")) >> 2) as i64, 1)
}
