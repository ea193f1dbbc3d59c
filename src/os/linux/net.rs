//! Socket tables from `/proc`.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use procfs::net::TcpState as KernelState;
use rustix::fs::{Mode, OFlags};

pub use super::diag::{tcp_traffic, unix_socket};
use super::process::{existing_path, last_column, open, to_io};
use crate::os::net::{TcpSocket, TcpState, canonical};
use crate::os::process::Pid;

/// By the kernel's numbers.
const STATES: [(u8, TcpState); 4] =
    [(10, TcpState::Listening), (1, TcpState::Established), (3, TcpState::Established), (6, TcpState::JustClosed)];

/// At least the listening sockets of our own network.
pub fn tcp_listeners() -> io::Result<Vec<TcpSocket>> {
    super::diag::tcp_sockets(&STATES[..1]).or_else(|_| tcp_sockets(Pid::own()))
}

/// Whether anybody has the opposite end of this pipe open. Nothing is read or written.
pub fn pipe_is_open(pid: Pid, descriptor: i32) -> io::Result<bool> {
    let link = format!("/proc/{pid}/fd/{descriptor}");
    // The link's own mode says which end this is.
    let end = if rustix::fs::lstat(&link)?.st_mode & 0o200 == 0 { OFlags::RDONLY } else { OFlags::WRONLY };
    let pipe = match rustix::fs::open(&link, end | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
        Err(rustix::io::Errno::NXIO) => return Ok(false),
        opened => opened?,
    };
    let mut events = [PollFd::new(pipe.as_fd(), PollFlags::empty())];
    Ok(poll(&mut events, PollTimeout::ZERO)? == 0)
}

/// Names the network namespace of `pid`, if that can be seen.
pub fn network_of(pid: Pid) -> Option<u64> {
    Some(rustix::fs::stat(format!("/proc/{pid}/ns/net")).ok()?.st_ino)
}

/// The listening, established and just closed sockets of the network namespace that `pid` is in.
pub fn tcp_sockets(pid: Pid) -> io::Result<Vec<TcpSocket>> {
    let is_our_network = network_of(pid).is_some_and(|network| network_of(Pid::own()) == Some(network));
    // An empty answer would mean that nobody is connected, so `/proc` has to confirm it.
    if let Some(sockets) =
        is_our_network.then(|| super::diag::tcp_sockets(&STATES).ok()).flatten().filter(|all| !all.is_empty())
    {
        return Ok(sockets);
    }
    let process = open(pid)?;
    let mut entries = process.tcp().map_err(to_io)?;
    match process.tcp6() {
        // A kernel without IPv6.
        Err(procfs::ProcError::NotFound(_)) => {}
        more => entries.extend(more.map_err(to_io)?),
    }
    let sockets = entries.into_iter().filter_map(|entry| {
        let state = match entry.state {
            KernelState::Listen => TcpState::Listening,
            KernelState::Established | KernelState::SynRecv => TcpState::Established,
            KernelState::TimeWait => TcpState::JustClosed,
            _ => return None,
        };
        Some(TcpSocket {
            local: canonical(entry.local_address),
            remote: canonical(entry.remote_address),
            state,
            inode: entry.inode,
            user: entry.uid,
        })
    });
    Ok(sockets.collect())
}

/// The Unix sockets of our own network that were bound to an absolute path, each with that path.
pub fn bound_sockets() -> io::Result<Vec<(u64, PathBuf)>> {
    let read = |line: &[u8]| {
        let inode = last_column(line, 6)?.split(|&byte| byte == b' ').next()?;
        Some((str::from_utf8(inode).ok()?.parse().ok()?, existing_path(last_column(line, 7)?)?))
    };
    Ok(std::fs::read("/proc/self/net/unix")?.split(|&byte| byte == b'\n').filter_map(read).collect())
}

/// The process that listens at the other end. `None` when it is in another PID namespace.
pub fn peer_pid(stream: &std::os::unix::net::UnixStream) -> io::Result<Option<Pid>> {
    Ok(Pid::new(nix::sys::socket::getsockopt(stream, nix::sys::socket::sockopt::PeerCredentials)?.pid()))
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds and is small")]
pub fn tls_with_system_roots() -> ureq::tls::TlsConfig {
    let ring = std::sync::Arc::new(rustls::crypto::ring::default_provider());
    ureq::tls::TlsConfig::builder()
        .root_certs(ureq::tls::RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(ring)
        .build()
}
