//! Socket tables, put together from the descriptors of the processes that we may read.
#![allow(unsafe_code, reason = "libproc's socket information is in unions")]

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::BorrowedFd;
use std::path::Path;

use itertools::Itertools;
use libproc::net_info::{InSIAddr, SocketInfo, SocketInfoKind, TcpSIState};
use nix::libc;

pub use super::descriptors::pipe_is_open;
use super::xnu::tcp;
use super::{descriptors, sysctl, until_nul};
use crate::os::fs::{Meta, real_path};
use crate::os::host;
use crate::os::net::{TcpSocket, TcpState, Traffic};
use crate::os::process::Pid;
use crate::os::unix::{Role, UnixSocket, has_a_socket};

/// There is one network, but its table says nothing about a process whose own sockets are closed to us.
pub fn is_on_our_network(pid: Pid) -> bool {
    descriptors::sockets(pid).is_ok()
}

/// The sockets of `pid`, and of all others that can be read. A client that cannot still shows at the server's end.
pub fn tcp_sockets(pid: Pid) -> io::Result<Vec<TcpSocket>> {
    // Several descriptors may lead to one socket.
    let open = sockets_around(pid)?.iter().flat_map(|(user, socket)| rows(socket, *user)).unique().collect();
    // Read last, so that a connection which closes meanwhile is in one of the two.
    Ok(tcp::with_history(open, &listed().unwrap_or_default()))
}

fn listed() -> io::Result<Vec<TcpSocket>> {
    let list = sysctl::by_name(c"net.inet.tcp.pcblist64", 64 * 1024)?;
    tcp::parse(&list).ok_or_else(|| io::Error::other("its list of connections has an unknown shape"))
}

/// Whether the kernel's list shows a listener of our own.
pub(super) fn probe_history() -> io::Result<()> {
    let own = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (address, listed) = (own.local_addr()?, listed()?);
    let mut open = descriptors::sockets(Pid::own())?.into_iter().flat_map(|socket| rows(&socket, host::uid()));
    let is_shown = open.any(|it| it.local == address && tcp::shows(&listed, &it));
    if is_shown { Ok(()) } else { Err(io::Error::other("its list lacks a socket of reaper's own")) }
}

/// Each with its holder's user, since the kernel leaves `soi_stat` empty. It fails if those of `viewer` are hidden.
fn sockets_around(viewer: Pid) -> io::Result<Vec<(u32, SocketInfo)>> {
    descriptors::sockets(viewer)?;
    descriptors::of_all_readable(|pid| {
        let sockets = descriptors::sockets(pid)?;
        let user = super::process::user(pid).unwrap_or_else(|_| host::uid());
        Ok(sockets.into_iter().map(|socket| (user, socket)).collect())
    })
}

fn rows(socket: &SocketInfo, user: u32) -> Vec<TcpSocket> {
    if !matches!(socket.soi_kind.into(), SocketInfoKind::Tcp) {
        return Vec::new();
    }
    // SAFETY: the kind says which member the kernel wrote.
    let info = unsafe { socket.soi_proto.pri_tcp };
    let ends = info.tcpsi_ini;
    // SAFETY: the kernel writes all 16 bytes, and any bytes are an address.
    let address = |host: InSIAddr, port: i32| {
        tcp::address(ends.insi_vflag, unsafe { host.ina_6.s6_addr }, u16::from_be(port as u16))
    };
    let (local, remote) = (address(ends.insi_laddr, ends.insi_lport), address(ends.insi_faddr, ends.insi_fport));
    let row = |state: TcpState, inode: u64| TcpSocket { local, remote, state, inode, user };
    match info.tcpsi_state.into() {
        TcpSIState::Listen => {
            // No descriptor leads to a connection that is not accepted yet.
            let waiting = (socket.soi_qlen > 0).then(|| row(TcpState::Established, 0));
            [row(TcpState::Listening, socket.soi_so)].into_iter().chain(waiting).collect()
        }
        TcpSIState::Established | TcpSIState::SynReceived => vec![row(TcpState::Established, socket.soi_so)],
        TcpSIState::CloseWait | TcpSIState::FinWait1 | TcpSIState::FinWait2 => {
            vec![row(TcpState::HalfClosed, socket.soi_so)]
        }
        _ => Vec::new(),
    }
}

/// Only a socket's holder may ask for its `tcp_connection_info`.
pub fn tcp_traffic(_socket: &TcpSocket) -> io::Result<Traffic> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "macOS does not show what another process has sent"))
}

pub fn other_unix_sockets_of(pid: Pid, known: &HashSet<u64>) -> io::Result<Vec<UnixSocket>> {
    Ok(descriptors::sockets(pid)?.iter().filter_map(as_unix).filter(|it| !known.contains(&it.inode)).collect())
}

pub fn unix_socket_of(pid: Pid, inode: u64) -> io::Result<UnixSocket> {
    let all = other_unix_sockets_of(pid, &HashSet::new())?;
    Ok(all.into_iter().find(|socket| socket.inode == inode).ok_or(io::ErrorKind::NotFound)?)
}

/// Those that can be read.
pub fn all_unix_sockets(pid: Pid) -> io::Result<Vec<UnixSocket>> {
    Ok(sockets_around(pid)?.iter().filter_map(|(_, socket)| as_unix(socket)).collect())
}

fn as_unix(socket: &SocketInfo) -> Option<UnixSocket> {
    if !matches!(socket.soi_kind.into(), SocketInfoKind::Un) {
        return None;
    }
    // SAFETY: the kind says which member the kernel wrote, and any bytes are an address.
    let (peer, address) =
        unsafe { (socket.soi_proto.pri_un.unsi_conn_so, socket.soi_proto.pri_un.unsi_addr.ua_sun.sun_path) };
    let name = until_nul(&address);
    // The kernel shows only the path that was bound.
    let file = Some(Path::new(&name)).filter(|path| path.is_absolute()).and_then(|path| Meta::of(path).ok());
    Some(UnixSocket {
        inode: socket.soi_so,
        role: Role::of(i32::from(socket.soi_options) & libc::SO_ACCEPTCONN != 0, name.as_encoded_bytes()),
        file: file.map(|file| file.id.inode as u32),
        // Nothing leads to a client that has not been accepted yet, so it gets an end that nobody holds.
        peers: Some(Vec::from_iter((peer != 0 || socket.soi_qlen > 0).then_some(peer))),
        user: None,
    })
}

/// Whether a socket is bound to this file, or may be: a path can be too long to try, and still have a shorter spelling.
pub fn is_bound(_dir: BorrowedFd<'_>, shown: &Path, name: &OsStr) -> io::Result<bool> {
    let short = shown.strip_prefix("/private").map(|rest| Path::new("/").join(rest));
    let short = short.ok().filter(|short| real_path(short) == shown);
    has_a_socket(&short.as_deref().unwrap_or(shown).join(name))
}

/// The process that last used the socket at the other end.
pub fn peer_pid(stream: &std::os::unix::net::UnixStream) -> io::Result<Option<Pid>> {
    Ok(Pid::new(nix::sys::socket::getsockopt(stream, nix::sys::socket::sockopt::LocalPeerPid)?))
}

/// At least the listening sockets.
pub fn tcp_listeners() -> io::Result<Vec<TcpSocket>> {
    tcp_sockets(Pid::own())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_and_its_client_are_in_the_table() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let _client = std::net::TcpStream::connect(server).unwrap();
        let (_served, client) = listener.accept().unwrap();
        let table = tcp_sockets(Pid::own()).unwrap();
        assert!(table.iter().any(|row| (row.local, row.state) == (server, TcpState::Listening)));
        assert!(table.iter().any(|row| (row.local, row.remote, row.state) == (server, client, TcpState::Established)));
    }

    #[test]
    fn the_kernels_list_is_read_as_it_is_laid_out() {
        probe_history().unwrap();
    }

    #[test]
    fn a_socket_names_its_peer() {
        crate::os::probe::sockets().unwrap();
    }
}
