//! Opening a folder without crossing a mount, and other things that only Linux spells this way.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// Reading with this flag leaves access times alone. Only a file's owner may use it.
pub const UNSEEN: OFlags = OFlags::NOATIME;

/// Opens `name` in `parent`. Fails with `EXDEV` when anything is mounted there, a bind mount included.
pub fn open_on_same_mount(parent: BorrowedFd<'_>, name: &OsStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    match rustix::fs::openat2(parent, name, flags, Mode::empty(), ResolveFlags::NO_XDEV | ResolveFlags::NO_SYMLINKS) {
        Err(Errno::NOSYS | Errno::PERM) => {}
        opened => return opened,
    }
    let child = rustix::fs::openat(parent, name, flags, Mode::empty())?;
    if mount_id(child.as_fd())? == mount_id(parent)? { Ok(child) } else { Err(Errno::XDEV) }
}

/// Gives a folder that cannot be opened the mode 0700, through no symlink and no mount.
pub fn unlock_dir(parent: BorrowedFd<'_>, name: &OsStr) -> Result<(), Errno> {
    let place =
        open_on_same_mount(parent, name, OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC)?;
    rustix::fs::chmod(format!("/proc/self/fd/{}", place.as_raw_fd()), Mode::RWXU)
}

/// Whether no other machine can have files open here. File systems that are not listed count as shared.
pub fn is_local(dir: impl AsFd) -> io::Result<bool> {
    const EXT: u32 = 0xef53;
    const XFS: u32 = 0x5846_5342;
    const BTRFS: u32 = 0x9123_683e;
    const TMPFS: u32 = 0x0102_1994;
    const OVERLAY: u32 = 0x794c_7630;
    const F2FS: u32 = 0xf2f5_2010;
    const ZFS: u32 = 0x2fc1_2fc1;
    const BCACHEFS: u32 = 0xca45_1a4e;
    Ok([EXT, XFS, BTRFS, TMPFS, OVERLAY, F2FS, ZFS, BCACHEFS].contains(&(rustix::fs::fstatfs(dir)?.f_type as u32)))
}

fn mount_id(open: BorrowedFd<'_>) -> Result<String, Errno> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", open.as_raw_fd()))
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
    info.lines().find(|line| line.starts_with("mnt_id:")).map(str::to_owned).ok_or(Errno::NOTSUP)
}

/// How long a file here can be used without its access time moving. `None` where it never moves.
pub fn access_time_lag(dir: impl AsFd) -> Option<std::time::Duration> {
    const ST_NOATIME: u64 = 0x400;
    const ST_RELATIME: u64 = 0x1000;
    let flags = rustix::fs::fstatvfs(dir).ok()?.f_flag.bits();
    (flags & ST_NOATIME == 0).then(|| std::time::Duration::from_secs(if flags & ST_RELATIME == 0 { 0 } else { 86_400 }))
}

/// A number that differs between two files that had the same inode, where the file system keeps one.
#[allow(unsafe_code, reason = "no crate wraps this ioctl")]
pub fn generation(open: impl AsFd) -> Option<u64> {
    let mut generation: nix::libc::c_long = 0;
    // SAFETY: the call writes at most one `long` through the pointer.
    (unsafe { nix::libc::ioctl(open.as_fd().as_raw_fd(), nix::libc::FS_IOC_GETVERSION, &raw mut generation) } == 0)
        .then_some(generation as u64)
}

/// Whether anybody else, of any user or namespace, has this file open or mapped: the kernel then grants no lease.
/// One that is granted ends when `file` is closed.
#[allow(unsafe_code, reason = "no crate wraps leases")]
pub fn is_open_elsewhere(file: BorrowedFd<'_>) -> Option<bool> {
    use nix::libc::{F_SETLEASE, F_WRLCK, SIGURG, fcntl};
    const F_SETSIG: i32 = 10;
    // SAFETY: these take no pointer. The first makes the signal for a broken lease one that is ignored.
    let ask = |command: i32, argument: i32| nix::Error::result(unsafe { fcntl(file.as_raw_fd(), command, argument) });
    match ask(F_SETSIG, SIGURG).and_then(|_| ask(F_SETLEASE, F_WRLCK)) {
        // A server may refuse a lease for reasons of its own.
        Err(nix::Error::EAGAIN) => is_local(file).ok().filter(|is_local| *is_local),
        granted => granted.ok().map(|_| false),
    }
}
