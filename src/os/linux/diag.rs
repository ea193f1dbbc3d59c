//! What `sock_diag(7)` tells about a socket and `/proc` does not.
//!
//! netlink-packet-sock-diag 0.5 gives neither a Unix socket's user and file nor the time left in TIME-WAIT.

use std::io;
use std::io::ErrorKind::{InvalidData, Unsupported};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use netlink_packet_core::NlasIterator;
use nix::libc::{NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink::SOCK_DIAG, socket_with};

use crate::os::net::{TcpSocket, TcpState, Traffic, canonical};
use crate::os::unix::{Role, UnixSocket};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER: usize = 16;
const ANY: [u8; 4] = [0xff; 4];

/// Fails with `ENOENT` for a socket of another family or network namespace, and where `unix_diag` is not loaded.
pub fn unix_socket(inode: u64) -> io::Result<UnixSocket> {
    Ok(exchange(SOCK_DIAG_BY_FAMILY, 0, unix_request(inode).as_flattened(), read_unix)?.pop().ok_or(InvalidData)?)
}

/// Those of our own network.
pub fn all_unix_sockets() -> io::Result<Vec<UnixSocket>> {
    exchange(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, unix_request(0).as_flattened(), read_unix)
}

fn unix_request(inode: u64) -> [[u8; 4]; 6] {
    const NAME_VFS_PEER_ICONS_UID: u32 = 0x4f;
    let family = [nix::libc::AF_UNIX as u8, 0, 0, 0];
    [family, ANY, (inode as u32).to_ne_bytes(), NAME_VFS_PEER_ICONS_UID.to_ne_bytes(), ANY, ANY]
}

fn read_unix(message: &[u8]) -> Option<UnixSocket> {
    const TCP_LISTEN: u8 = 10;
    let attributes = message.get(16..)?;
    let [name, vfs, peer, waiting, user] = [0, 1, 2, 3, 7].map(|kind| attribute(attributes, kind).unwrap_or_default());
    let peers = [peer, waiting].into_iter().flat_map(|inodes| inodes.as_chunks().0).copied().map(u32::from_ne_bytes);
    Some(UnixSocket {
        inode: u32::from_ne_bytes(bytes_at(message, 4)?).into(),
        role: Role::of(message[2] == TCP_LISTEN, name),
        file: bytes_at(vfs, 0).map(u32::from_ne_bytes),
        peers: Some(peers.filter(|&inode| inode != 0).map(u64::from).collect()),
        user: bytes_at(user, 0).map(u32::from_ne_bytes),
    })
}

/// What this end of a connection has sent, from its `tcp_info`.
pub fn tcp_traffic(socket: &TcpSocket) -> io::Result<Traffic> {
    const INET_DIAG_INFO: u16 = 2;
    const MESSAGE: usize = 72;
    const LAST_DATA_SENT: usize = 44;
    const LAST_DATA_RECEIVED: usize = 52;
    const DATA_SEGMENTS_OUT: usize = 156;
    const BYTES_SENT: usize = 200;
    let family = if socket.local.is_ipv4() { nix::libc::AF_INET } else { nix::libc::AF_INET6 };
    let host = |host: IpAddr| match host {
        IpAddr::V4(host) => (u128::from(host.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(host) => host.octets(),
    };
    let head = [family as u8, nix::libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1), 0];
    let ports = [socket.local.port().to_be_bytes(), socket.remote.port().to_be_bytes()];
    let (local, remote) = (host(socket.local.ip()), host(socket.remote.ip()));
    let request = [&head[..], &ANY, ports.as_flattened(), &local, &remote, &[0; 4], &ANY, &ANY].concat();
    let read = |reply: &[u8]| {
        let info = attribute(reply.get(MESSAGE..)?, INET_DIAG_INFO)?;
        let ago = |at: usize| Some(Duration::from_millis(u32::from_ne_bytes(bytes_at(info, at)?).into()));
        Some(Traffic {
            silent_for: ago(LAST_DATA_SENT)?,
            is_unanswered: ago(LAST_DATA_SENT)? < ago(LAST_DATA_RECEIVED)?,
            segments: u32::from_ne_bytes(bytes_at(info, DATA_SEGMENTS_OUT)?).into(),
            bytes: u64::from_ne_bytes(bytes_at(info, BYTES_SENT)?),
        })
    };
    Ok(exchange(SOCK_DIAG_BY_FAMILY, 0, &request, read)?.pop().ok_or(Unsupported)?)
}

/// This network's TCP sockets in these states, of both families.
///
/// It takes one walk over the kernel's hash table, or none for listeners alone; `/proc/net/tcp*` take four.
pub fn tcp_sockets(states: &[(u8, TcpState)]) -> io::Result<Vec<TcpSocket>> {
    const TCPDIAG_GETSOCK: u16 = 18;
    let wanted: u32 = states.iter().map(|(state, _)| 1 << state).sum();
    let request = [&[0; 52][..], &wanted.to_ne_bytes(), &[0; 4]].concat();
    exchange(TCPDIAG_GETSOCK, NLM_F_DUMP, &request, |message: &[u8]| {
        let address = |port: usize, host: usize| {
            let host = if i32::from(message[0]) == nix::libc::AF_INET {
                IpAddr::from(bytes_at::<4>(message, host)?)
            } else {
                IpAddr::from(bytes_at::<16>(message, host)?)
            };
            Some(canonical(SocketAddr::new(host, u16::from_be_bytes(bytes_at(message, port)?))))
        };
        let left = Duration::from_millis(u32::from_ne_bytes(bytes_at(message, 52)?).into());
        Some(TcpSocket {
            local: address(4, 8)?,
            remote: address(6, 24)?,
            state: match states.iter().find(|(state, _)| *state == message[1])?.1 {
                TcpState::Closed(_) => TcpState::Closed(Duration::from_secs(60).saturating_sub(left)),
                state => state,
            },
            inode: u32::from_ne_bytes(bytes_at(message, 68)?).into(),
            user: u32::from_ne_bytes(bytes_at(message, 64)?),
        })
    })
}

/// What `read` makes of the body of each reply. Only a dump has more than one.
fn exchange<T>(kind: u16, flags: i32, request: &[u8], read: impl Fn(&[u8]) -> Option<T>) -> io::Result<Vec<T>> {
    let socket = socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(SOCK_DIAG))?;
    let (length, all_flags) = (((HEADER + request.len()) as u32).to_ne_bytes(), (NLM_F_REQUEST | flags) as u16);
    let message = [&length[..], &kind.to_ne_bytes(), &all_flags.to_ne_bytes(), &[0; 8], request].concat();
    rustix::net::send(&socket, &message, SendFlags::empty())?;
    let mut replies: Vec<T> = Vec::new();
    let mut buffer = vec![0; 32 * 1024];
    loop {
        // The kernel has always queued its next answer by the time the last call returns.
        let (received, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::DONTWAIT)?;
        let mut messages = &buffer[..received];
        while let Some(length) = bytes_at(messages, 0).map(|length| u32::from_ne_bytes(length) as usize) {
            let body = messages.get(HEADER..length).ok_or(InvalidData)?;
            if matches!(bytes_at(messages, 4).map(u16::from_ne_bytes).map(i32::from), Some(NLMSG_ERROR | NLMSG_DONE)) {
                let code = bytes_at(body, 0).map_or(0, i32::from_ne_bytes);
                return if code == 0 { Ok(replies) } else { Err(io::Error::from_raw_os_error(-code)) };
            }
            replies.extend(read(body));
            if flags != NLM_F_DUMP {
                return Ok(replies);
            }
            messages = messages.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

pub fn attribute(attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    Some(NlasIterator::new(attributes).ok()?.find(|attribute| attribute.kind() == wanted)?.value())
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn an_attribute_is_found_behind_others_of_any_length(values in proptest::collection::vec(any::<Vec<u8>>(), 1..4)) {
            let mut message: Vec<u8> = Vec::new();
            for (kind, value) in values.iter().enumerate() {
                message.extend([(value.len() as u16 + 4).to_ne_bytes(), (kind as u16).to_ne_bytes()].concat().iter().chain(value));
                message.resize(message.len().next_multiple_of(4), 0);
            }
            prop_assert_eq!(attribute(&message, values.len() as u16 - 1), values.last().map(Vec::as_slice));
            prop_assert_eq!(attribute(&message, 9), None);
        }
    }
}
