//! Socket tables from `/proc`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

pub use super::diag::tcp_traffic;
use super::process::{descriptors, last_column, live_thread, open, to_io};
use crate::os::is_exhaustion;
use crate::os::net::{TcpSocket, TcpState, canonical};
use crate::os::process::{Channel, Pid};
use crate::os::unix::{Role, UnixSocket};

/// By the kernel's numbers.
const STATES: [(u8, TcpState); 7] = [
    (10, TcpState::Listening),
    (1, TcpState::Established),
    (3, TcpState::Established),
    (4, TcpState::HalfClosed),
    (5, TcpState::HalfClosed),
    (8, TcpState::HalfClosed),
    (6, TcpState::Closed(Duration::ZERO)),
];

/// At least the listening sockets of our own network.
pub fn tcp_listeners() -> io::Result<Vec<TcpSocket>> {
    super::diag::tcp_sockets(&STATES[..1]).or_else(|_| tcp_sockets(Pid::own()))
}

/// Whether anybody has the opposite end of this pipe open. Nothing is read or written.
pub fn pipe_is_open(pid: Pid, descriptor: i32, writes: bool) -> io::Result<bool> {
    let link = format!("/proc/{}/fd/{descriptor}", live_thread(pid));
    let end = if writes { OFlags::WRONLY } else { OFlags::RDONLY };
    let pipe = match rustix::fs::open(&link, end | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::NXIO) => return Ok(false),
        opened => opened?,
    };
    let mut events = [PollFd::new(pipe.as_fd(), PollFlags::empty())];
    Ok(poll(&mut events, PollTimeout::ZERO)? == 0)
}

/// Unlike `ns/net`, anybody may look at this file, of which each network namespace has its own.
pub fn is_on_our_network(pid: Pid) -> bool {
    let network = |pid: Pid| rustix::fs::stat(format!("/proc/{}/net/unix", live_thread(pid))).map(|file| file.st_ino);
    network(pid).is_ok_and(|theirs| network(Pid::own()) == Ok(theirs))
}

/// The sockets of the network namespace that `pid` is in.
pub fn tcp_sockets(pid: Pid) -> io::Result<Vec<TcpSocket>> {
    let told = is_on_our_network(pid).then(|| super::diag::tcp_sockets(&STATES)).and_then(Result::ok);
    // An empty answer would mean that nobody is connected, so `/proc` has to confirm it.
    if let Some(sockets) = told.filter(|all| !all.is_empty() || counts_no_tcp_socket()) {
        return Ok(sockets);
    }
    let process = open(live_thread(pid))?;
    let mut entries = process.tcp().map_err(to_io)?;
    match process.tcp6() {
        // A kernel without IPv6.
        Err(procfs::ProcError::NotFound(_)) => {}
        more => entries.extend(more.map_err(to_io)?),
    }
    let sockets = entries.into_iter().filter_map(|entry| {
        let (_, state) = *STATES.iter().find(|(number, _)| *number == entry.state.to_u8())?;
        let (local, remote) = (canonical(entry.local_address), canonical(entry.remote_address));
        Some(TcpSocket { local, remote, state, inode: entry.inode, user: entry.uid })
    });
    Ok(sockets.collect())
}

/// Of our own network. Unlike the tables, these counts cost no walk.
fn counts_no_tcp_socket() -> bool {
    let has_line = |file: &str, start: &str| {
        std::fs::read_to_string(file)
            .is_ok_and(|counts| counts.lines().any(|line| format!("{line} ").starts_with(start)))
    };
    has_line("/proc/net/sockstat", "TCP: inuse 0 orphan 0 tw 0 ") && has_line("/proc/net/sockstat6", "TCP6: inuse 0 ")
}

/// Those that `pid` has open besides the `known` inodes. One that the kernel will not describe has no known peers.
pub fn other_unix_sockets_of(pid: Pid, known: &HashSet<u64>) -> io::Result<Vec<UnixSocket>> {
    let mut table: Option<Vec<UnixSocket>> = None;
    let mut sockets: Vec<UnixSocket> = Vec::new();
    for (number, channel) in descriptors(pid)? {
        let Channel::Socket(inode) = channel else { continue };
        if known.contains(&inode) {
            continue;
        }
        match super::diag::unix_socket(inode) {
            Err(error) if is_exhaustion(&error) => return Err(error),
            Err(_) if may_be_unix(live_thread(pid), number) => {
                let table = table.get_or_insert_with(|| listed_sockets(pid).unwrap_or_default());
                let listed = table.iter().find(|socket| socket.inode == inode);
                sockets.push(listed.cloned().unwrap_or(UnixSocket { inode, ..UnixSocket::default() }));
            }
            described => sockets.extend(described),
        }
    }
    Ok(sockets)
}

pub fn unix_socket_of(_pid: Pid, inode: u64) -> io::Result<UnixSocket> {
    super::diag::unix_socket(inode)
}

fn may_be_unix(thread: Pid, number: i32) -> bool {
    let mut protocol = [0; 32];
    match rustix::fs::getxattr(format!("/proc/{thread}/fd/{number}"), "system.sockprotoname", &mut protocol) {
        Ok(_) => protocol.starts_with(b"UNIX"),
        Err(error) => error != Errno::NOENT,
    }
}

pub fn all_unix_sockets(pid: Pid) -> io::Result<Vec<UnixSocket>> {
    let told = is_on_our_network(pid).then(super::diag::all_unix_sockets).and_then(Result::ok);
    told.map_or_else(|| listed_sockets(pid), Ok)
}

/// From `/proc`, which shows no peers.
fn listed_sockets(pid: Pid) -> io::Result<Vec<UnixSocket>> {
    let read = |line: &[u8]| {
        let inode = str::from_utf8(last_column(line, 6)?.split(|&byte| byte == b' ').next()?).ok()?.parse().ok()?;
        let role = Role::of(last_column(line, 3)?.starts_with(b"00010000"), last_column(line, 7).unwrap_or_default());
        Some(UnixSocket { inode, role, ..UnixSocket::default() })
    };
    let table = std::fs::read(format!("/proc/{}/net/unix", live_thread(pid)))?;
    Ok(table.split(|&byte| byte == b'\n').filter_map(read).collect())
}

/// Whether a socket of any network or PID namespace is bound to this file. One of another type is not disturbed.
pub fn is_bound(dir: BorrowedFd<'_>, _shown: &Path, name: &OsStr) -> io::Result<bool> {
    let file = rustix::fs::openat(dir, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    match UnixDatagram::unbound()?.connect(format!("/proc/self/fd/{}", file.as_raw_fd())) {
        Err(error) if is_exhaustion(&error) => Err(error),
        connected => Ok(!connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)),
    }
}

/// The process that listens at the other end. `None` when it is in another PID namespace.
pub fn peer_pid(stream: &std::os::unix::net::UnixStream) -> io::Result<Option<Pid>> {
    Ok(Pid::new(nix::sys::socket::getsockopt(stream, nix::sys::socket::sockopt::PeerCredentials)?.pid()))
}
