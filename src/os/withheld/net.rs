//! Sockets without their traffic, the dates of closed connections, or the users of Unix ones.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use super::linux;
pub use super::linux::net::{is_bound, is_on_our_network, peer_pid, pipe_is_open, tcp_listeners};
use crate::os::net::{TcpSocket, TcpState, Traffic};
use crate::os::process::Pid;
use crate::os::unix::UnixSocket;
use crate::os::xnu::tcp::with_history;

/// For how long XNU lists a connection that has closed.
const REMEMBERED: Duration = Duration::from_secs(30);

pub fn tcp_sockets(pid: Pid) -> io::Result<Vec<TcpSocket>> {
    let all = linux::net::tcp_sockets(pid)?;
    let as_listed = |socket: &TcpSocket| match socket.state {
        TcpState::Listening => Some(*socket),
        TcpState::Closed(ago) if ago < REMEMBERED => {
            Some(TcpSocket { state: TcpState::Closed(Duration::ZERO), ..*socket })
        }
        _ => None,
    };
    let listed: Vec<TcpSocket> = all.iter().filter_map(as_listed).collect();
    Ok(with_history(all.into_iter().filter(|it| !matches!(it.state, TcpState::Closed(_))).collect(), &listed))
}

pub fn tcp_traffic(_socket: &TcpSocket) -> io::Result<Traffic> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "what another process has sent is withheld"))
}

pub fn other_unix_sockets_of(pid: Pid, known: &HashSet<u64>) -> io::Result<Vec<UnixSocket>> {
    Ok(linux::net::other_unix_sockets_of(pid, known)?.into_iter().map(without_user).collect())
}

pub fn unix_socket_of(pid: Pid, inode: u64) -> io::Result<UnixSocket> {
    linux::net::unix_socket_of(pid, inode).map(without_user)
}

pub fn all_unix_sockets(pid: Pid) -> io::Result<Vec<UnixSocket>> {
    Ok(linux::net::all_unix_sockets(pid)?.into_iter().map(without_user).collect())
}

fn without_user(socket: UnixSocket) -> UnixSocket {
    UnixSocket { user: None, ..socket }
}
