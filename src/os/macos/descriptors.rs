//! What `libproc` tells about a process's descriptors.

use std::io;
use std::path::PathBuf;

use libproc::file_info::{ListFDs, PIDFDInfo, PIDFDInfoFlavor, ProcFDInfo, ProcFDType, pidfdinfo};
use libproc::net_info::{ProcFileInfo, SocketFDInfo, SocketInfo, VInfoStat};
use nix::libc;

use super::process::path_of;
use super::{list, to_io};
use crate::os::is_exhaustion;
use crate::os::process::{Channel, Descriptors, Pid};

/// From `sys/fcntl.h`; `libc` lacks them.
const FREAD: u32 = 1;
const FWRITE: u32 = 2;

/// `struct pipe_fdinfo`, which the crate does not export.
#[repr(C)]
#[derive(Default)]
struct Pipe {
    file: ProcFileInfo,
    stat: VInfoStat,
    handle: u64,
    /// Zero once the other end is closed.
    peer: u64,
    status: [i32; 2],
}

/// `struct vnode_fdinfowithpath`, likewise.
#[repr(C)]
struct Vnode {
    file: ProcFileInfo,
    path: libc::vnode_info_path,
}

const _: () = assert!(size_of::<Pipe>() == 184 && size_of::<Vnode>() == 1200 && size_of::<SocketFDInfo>() == 792);

impl PIDFDInfo for Pipe {
    fn flavor() -> PIDFDInfoFlavor {
        PIDFDInfoFlavor::PipeInfo
    }
}

impl PIDFDInfo for Vnode {
    fn flavor() -> PIDFDInfoFlavor {
        PIDFDInfoFlavor::VNodePathInfo
    }
}

impl Default for Vnode {
    #[allow(unsafe_code, reason = "libc's structure has no default")]
    fn default() -> Self {
        // SAFETY: it holds only numbers.
        unsafe { std::mem::zeroed() }
    }
}

pub fn descriptors(pid: Pid) -> io::Result<Descriptors> {
    list::<ListFDs>(pid)?
        .iter()
        .filter_map(|open| Some(channel(pid, open).transpose()?.map(|it| (open.proc_fd, it))))
        .collect()
}

pub fn open_files(pid: Pid) -> io::Result<Vec<PathBuf>> {
    Ok(vnodes(pid)?.iter().filter_map(|open| path_of(&open.path).ok()).collect())
}

/// Those of them that it cannot write to.
pub fn read_files(pid: Pid) -> io::Result<Vec<PathBuf>> {
    let read = vnodes(pid)?.into_iter().filter(|open| open.file.fi_openflags & FWRITE == 0);
    Ok(read.filter_map(|open| path_of(&open.path).ok()).collect())
}

/// Locks are not listed, but none outlasts its holder's descriptors. So each regular file that is open counts as locked.
pub fn file_locks() -> io::Result<Vec<(u64, Option<Pid>)>> {
    of_all_readable(|pid| {
        let files = vnodes(pid)?.into_iter().map(|open| open.path.vip_vi.vi_stat);
        let regular = files.filter(|file| file.vst_mode & libc::S_IFMT == libc::S_IFREG);
        Ok(regular.map(|file| (file.vst_ino, Some(pid))).collect())
    })
}

/// One that has been closed since, or revoked as a terminal is, leads nowhere.
fn vnodes(pid: Pid) -> io::Result<Vec<Vnode>> {
    let files = list::<ListFDs>(pid)?.into_iter().filter(|open| matches!(open.proc_fdtype.into(), ProcFDType::VNode));
    let read = files.map(|open| pidfdinfo::<Vnode>(pid.raw(), open.proc_fd).map_err(to_io));
    read.filter(|open| open.as_ref().err().is_none_or(is_exhaustion)).collect()
}

pub fn file_at(pid: Pid, number: i32) -> io::Result<PathBuf> {
    path_of(&pidfdinfo::<Vnode>(pid.raw(), number).map_err(to_io)?.path)
}

pub fn reads_and_writes(pid: Pid, number: i32) -> io::Result<bool> {
    Ok(pidfdinfo::<Vnode>(pid.raw(), number).map_err(to_io)?.file.fi_openflags & (FREAD | FWRITE) == FREAD | FWRITE)
}

/// Whether anybody has the opposite end of this pipe open.
pub fn pipe_is_open(pid: Pid, descriptor: i32, _writes: bool) -> io::Result<bool> {
    Ok(pidfdinfo::<Pipe>(pid.raw(), descriptor).map_err(to_io)?.peer != 0)
}

pub fn sockets(pid: Pid) -> io::Result<Vec<SocketInfo>> {
    let sockets =
        list::<ListFDs>(pid)?.into_iter().filter(|open| matches!(open.proc_fdtype.into(), ProcFDType::Socket));
    sockets.filter_map(|open| socket_at(pid, open.proc_fd).transpose()).collect()
}

/// What `read` finds in each process, apart from those that are gone or another user's.
pub fn of_all_readable<T>(read: impl Fn(Pid) -> io::Result<Vec<T>>) -> io::Result<Vec<T>> {
    let mut all: Vec<T> = Vec::new();
    for pid in super::process::pids()? {
        crate::os::patience::progress()?;
        match read(pid) {
            Err(error) if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound) => {}
            found => all.extend(found?),
        }
    }
    Ok(all)
}

fn channel(pid: Pid, open: &ProcFDInfo) -> io::Result<Option<Channel>> {
    Ok(match open.proc_fdtype.into() {
        ProcFDType::Socket => socket_at(pid, open.proc_fd)?.map(|socket| Channel::Socket(socket.soi_so)),
        // Each end has a handle of its own, and callers expect one name for both.
        ProcFDType::Pipe => unless_closed::<Pipe>(pid, open.proc_fd)?.map(|pipe| Channel::Pipe {
            id: if pipe.peer == 0 { pipe.handle } else { pipe.handle.min(pipe.peer) },
            writes: pipe.file.fi_openflags & FWRITE != 0,
        }),
        _ => None,
    })
}

fn socket_at(pid: Pid, number: i32) -> io::Result<Option<SocketInfo>> {
    Ok(unless_closed::<SocketFDInfo>(pid, number)?.map(|info| info.psi))
}

/// `None` when the descriptor has been closed, or reused for something else, since it was listed.
fn unless_closed<T: PIDFDInfo>(pid: Pid, number: i32) -> io::Result<Option<T>> {
    match pidfdinfo(pid.raw(), number).map_err(to_io) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EBADF | libc::ENOTSOCK)) => Ok(None),
        info => info.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsRawFd;

    #[test]
    fn both_ends_of_a_pipe_have_one_name() {
        let (reader, writer) = io::pipe().unwrap();
        let name = |end: &dyn AsRawFd| descriptors(Pid::own()).unwrap()[&end.as_raw_fd()];
        let Channel::Pipe { id, writes: false } = name(&reader) else { panic!() };
        assert_eq!(name(&writer), Channel::Pipe { id, writes: true });
        assert!(pipe_is_open(Pid::own(), reader.as_raw_fd(), false).unwrap());
        drop(writer);
        assert!(!pipe_is_open(Pid::own(), reader.as_raw_fd(), false).unwrap());
    }
}
