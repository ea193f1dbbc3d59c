//! What `libproc` tells about a process's descriptors.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use libproc::file_info::{ListFDs, PIDFDInfo, PIDFDInfoFlavor, ProcFDInfo, ProcFDType, pidfdinfo};
use libproc::net_info::{ProcFileInfo, SocketFDInfo, SocketInfo, VInfoStat};
use libproc::proc_pid::listpidinfo;
use nix::libc;

use super::to_io;
use crate::os::process::{Channel, Pid};

thread_local! {
    /// Where the sockets are that this thread was last told of. The kernel finds one only by process and descriptor.
    static LAST_SEEN: RefCell<HashMap<u64, (Pid, i32)>> = RefCell::default();
}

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

pub fn descriptors(pid: Pid) -> io::Result<Vec<Channel>> {
    LAST_SEEN.with_borrow_mut(HashMap::clear);
    list(pid)?.iter().filter_map(|open| channel(pid, open).transpose()).collect()
}

pub fn descriptor(pid: Pid, number: i32) -> io::Result<Option<Channel>> {
    LAST_SEEN.with_borrow_mut(HashMap::clear);
    list(pid)?.iter().find(|open| open.proc_fd == number).map_or(Ok(None), |open| channel(pid, open))
}

pub fn stderr(pid: Pid) -> io::Result<PathBuf> {
    path_at(pid, 2)
}

pub fn open_files(pid: Pid) -> io::Result<Vec<PathBuf>> {
    let files = list(pid)?.into_iter().filter(|open| matches!(open.proc_fdtype.into(), ProcFDType::VNode));
    Ok(files.filter_map(|open| path_at(pid, open.proc_fd).ok()).collect())
}

fn path_at(pid: Pid, number: i32) -> io::Result<PathBuf> {
    super::process::path_of(&pidfdinfo::<Vnode>(pid.raw(), number).map_err(to_io)?.path)
}

/// Whether anybody has the opposite end of this pipe open.
pub fn pipe_is_open(pid: Pid, descriptor: i32) -> io::Result<bool> {
    Ok(pidfdinfo::<Pipe>(pid.raw(), descriptor).map_err(to_io)?.peer != 0)
}

pub fn sockets(pid: Pid) -> io::Result<Vec<SocketInfo>> {
    let sockets = list(pid)?.into_iter().filter(|open| matches!(open.proc_fdtype.into(), ProcFDType::Socket));
    sockets.filter_map(|open| socket_at(pid, open.proc_fd).transpose()).collect()
}

/// A socket from this thread's last call to [`descriptors`] or [`descriptor`]. `None` when it has been closed since.
pub fn socket(id: u64) -> io::Result<Option<SocketInfo>> {
    let place = LAST_SEEN.with_borrow(|seen| seen.get(&id).copied());
    let (pid, number) = place.ok_or_else(|| io::Error::other("no process is known to hold that socket"))?;
    Ok(socket_at(pid, number)?.filter(|socket| socket.soi_so == id))
}

fn list(pid: Pid) -> io::Result<Vec<ProcFDInfo>> {
    let mut room = 256;
    loop {
        // An empty list and a failure differ only in errno.
        nix::errno::Errno::clear();
        match listpidinfo::<ListFDs>(pid.raw(), room).map_err(to_io) {
            Ok(open) if open.len() == room => room *= 4,
            Err(error) if error.raw_os_error() == Some(0) => return Ok(Vec::new()),
            listed => return listed,
        }
    }
}

fn channel(pid: Pid, open: &ProcFDInfo) -> io::Result<Option<Channel>> {
    Ok(match open.proc_fdtype.into() {
        ProcFDType::Socket => socket_at(pid, open.proc_fd)?.map(|socket| {
            LAST_SEEN.with_borrow_mut(|seen| seen.insert(socket.soi_so, (pid, open.proc_fd)));
            Channel::Socket(socket.soi_so)
        }),
        // Each end has a handle of its own, and callers expect one name for both.
        ProcFDType::Pipe => unless_closed::<Pipe>(pid, open.proc_fd)?
            .map(|pipe| Channel::Pipe(if pipe.peer == 0 { pipe.handle } else { pipe.handle.min(pipe.peer) })),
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
        let name = |end: &dyn AsRawFd| descriptor(Pid::own(), end.as_raw_fd()).unwrap().unwrap();
        assert_eq!(name(&reader), name(&writer));
        assert!(pipe_is_open(Pid::own(), reader.as_raw_fd()).unwrap());
        drop(writer);
        assert!(!pipe_is_open(Pid::own(), reader.as_raw_fd()).unwrap());
    }
}
