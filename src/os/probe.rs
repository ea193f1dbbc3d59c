//! Tries the platform's means on a socket and a child of our own. One that shows nothing there is blind, not empty.
#![allow(unsafe_code, reason = "fork")]

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use nix::unistd::ForkResult;

use super::process::{self, Channel, Pid};
use super::spawn;

/// Whether the kernel says which socket is at the other end of another.
#[cfg(any(target_os = "linux", test))]
pub fn sockets() -> io::Result<()> {
    let (near, far) = UnixStream::pair()?;
    let (near, far) = (socket_of(&near)?, socket_of(&far)?);
    let is_shown = |socket: &super::unix::UnixSocket| socket.inode == near && socket.peers.as_deref() == Some(&[far]);
    shown(super::unix::unix_sockets_of(Pid::own())?.iter().any(is_shown))
}

/// Whether another process's descriptors, working directory, mappings and arguments can be read.
pub fn processes() -> io::Result<()> {
    let (near, far) = UnixStream::pair()?;
    let socket = Channel::Socket(socket_of(&far)?);
    // SAFETY: the child only closes, reads and exits; it neither allocates nor locks.
    let child = match unsafe { nix::unistd::fork() } {
        Ok(ForkResult::Child) => {
            drop(near);
            let _ = (&far).read(&mut [0]);
            // SAFETY: it takes no pointer.
            unsafe { nix::libc::_exit(0) }
        }
        Ok(ForkResult::Parent { child }) => Pid::new(child.as_raw()),
        // A machine that is out of pids needs its janitor most.
        Err(_) => None,
    };
    let read = |pid: Pid| {
        let has_files = process::cwd(pid).is_ok() && !process::mapped_files(pid)?.is_empty();
        let has_socket = process::descriptors(pid)?.get(&far.as_raw_fd()) == Some(&socket);
        shown(has_files && has_socket && !process::argv(pid)?.is_empty())
    };
    let seen = read(child.unwrap_or_else(Pid::own));
    near.shutdown(Shutdown::Both)?;
    child.into_iter().for_each(spawn::await_child);
    seen
}

fn socket_of(stream: &UnixStream) -> io::Result<u64> {
    match process::descriptors(Pid::own())?.remove(&stream.as_raw_fd()) {
        Some(Channel::Socket(inode)) => Ok(inode),
        _ => Err(io::Error::other("a socket of reaper's own is not shown")),
    }
}

fn shown(is_shown: bool) -> io::Result<()> {
    if is_shown { Ok(()) } else { Err(io::Error::other("it is not shown even for a process of reaper's own")) }
}
