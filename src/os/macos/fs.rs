//! Opening a folder without crossing a mount, and other things that only macOS spells this way.

use std::ffi::{OsStr, c_int, c_uint, c_ulong, c_void};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

/// No flag leaves access times alone.
pub const UNSEEN: OFlags = OFlags::empty();

/// Opens `name` in `parent`. Fails with `EXDEV` when anything is mounted there: each mount has its own device.
pub fn open_on_same_mount(parent: BorrowedFd<'_>, name: &OsStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    let child = rustix::fs::openat(parent, name, flags | OFlags::NOFOLLOW, Mode::empty())?;
    if rustix::fs::fstat(&child)?.st_dev == rustix::fs::fstat(parent)?.st_dev { Ok(child) } else { Err(Errno::XDEV) }
}

/// Gives a folder that cannot be opened the mode 0700, through no symlink and no mount.
pub fn unlock_dir(parent: BorrowedFd<'_>, name: &OsStr) -> Result<(), Errno> {
    let found = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
    if FileType::from_raw_mode(found.st_mode) != FileType::Directory {
        return Err(Errno::NOTDIR);
    }
    if found.st_dev != rustix::fs::fstat(parent)?.st_dev {
        return Err(Errno::XDEV);
    }
    rustix::fs::chmodat(parent, name, Mode::RWXU, AtFlags::SYMLINK_NOFOLLOW)
}

/// Whether no other machine can have files open here.
pub fn is_local(dir: impl AsFd) -> io::Result<bool> {
    Ok(rustix::fs::fstatfs(dir)?.f_flags & nix::libc::MNT_LOCAL as u32 != 0)
}

/// Nothing promises that connecting to a socket moves its access time.
pub fn access_time_lag(_dir: impl AsFd) -> Option<std::time::Duration> {
    None
}

/// Only root is shown `st_gen`, and APFS does not reuse inodes.
pub fn generation(_open: impl AsFd) -> Option<u64> {
    None
}

/// Whether anybody else, of any user, has this file open or mapped: its vnode then has more uses than ours.
#[allow(unsafe_code, reason = "no crate wraps ffsctl")]
pub fn is_open_elsewhere(file: BorrowedFd<'_>) -> Option<bool> {
    const FSIOC_FD_ONLY_OPEN_ONCE: c_ulong = 0xC004_4115;
    unsafe extern "C" {
        fn ffsctl(file: c_int, request: c_ulong, data: *mut c_void, options: c_uint) -> c_int;
    }
    let mut unused: u32 = 0;
    // SAFETY: the request names the size of what the kernel reads and writes back, which is four bytes.
    match nix::Error::result(unsafe { ffsctl(file.as_raw_fd(), FSIOC_FD_ONLY_OPEN_ONCE, (&raw mut unused).cast(), 0) })
    {
        Err(nix::Error::EBUSY) => Some(true),
        // Another machine's use is not counted, and may show as a lock.
        asked => asked.ok().filter(|_| is_local(file).unwrap_or(false)).map(|_| false),
    }
}
