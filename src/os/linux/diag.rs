//! What `sock_diag(7)` tells about a socket and `/proc` does not.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::os::net::{TcpSocket, TcpState, Traffic, canonical};
use crate::os::unix::UnixSocket;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const HEADER: usize = 16;
const ANY: [u8; 4] = [0xff; 4];

/// Fails with `ENOENT` for a socket of another family or network namespace.
pub fn unix_socket(inode: u64) -> io::Result<UnixSocket> {
    const SHOW_VFS_AND_PEER: u32 = 2 | 4;
    const UNIX_DIAG_VFS: u16 = 1;
    const UNIX_DIAG_PEER: u16 = 2;
    const TCP_LISTEN: u8 = 10;
    const MESSAGE: usize = 16;
    let family = [nix::libc::AF_UNIX as u8, 0, 0, 0];
    let request = [family, ANY, (inode as u32).to_ne_bytes(), SHOW_VFS_AND_PEER.to_ne_bytes(), ANY, ANY];
    let reply = ask(request.as_flattened())?;
    let number = |wanted: u16| {
        bytes_at(attribute(reply.get(MESSAGE..)?, wanted)?, 0).map(u32::from_ne_bytes).filter(|&number| number != 0)
    };
    Ok(UnixSocket {
        listening: reply.get(2) == Some(&TCP_LISTEN),
        file: number(UNIX_DIAG_VFS),
        peer: number(UNIX_DIAG_PEER).map(u64::from),
    })
}

/// What this end of a connection has sent, from its `tcp_info`.
pub fn tcp_traffic(socket: &TcpSocket) -> io::Result<Traffic> {
    const INET_DIAG_INFO: u16 = 2;
    const MESSAGE: usize = 72;
    const LAST_DATA_SENT: usize = 44;
    const DATA_SEGMENTS_OUT: usize = 156;
    const BYTES_SENT: usize = 200;
    let family = if socket.local.is_ipv4() { nix::libc::AF_INET } else { nix::libc::AF_INET6 };
    let host = |host: IpAddr| match host {
        IpAddr::V4(host) => (u128::from(host.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(host) => host.octets(),
    };
    let head = [family as u8, nix::libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1), 0];
    let ports = [socket.local.port().to_be_bytes(), socket.remote.port().to_be_bytes()];
    let reply = ask(&[
        &head[..],
        &ANY,
        ports.as_flattened(),
        &host(socket.local.ip()),
        &host(socket.remote.ip()),
        &[0; 4],
        &ANY,
        &ANY,
    ]
    .concat())?;
    let read = || {
        let info = attribute(reply.get(MESSAGE..)?, INET_DIAG_INFO)?;
        Some(Traffic {
            silent_for: Duration::from_millis(u32::from_ne_bytes(bytes_at(info, LAST_DATA_SENT)?).into()),
            segments: u32::from_ne_bytes(bytes_at(info, DATA_SEGMENTS_OUT)?).into(),
            bytes: u64::from_ne_bytes(bytes_at(info, BYTES_SENT)?),
        })
    };
    read().ok_or_else(|| io::ErrorKind::Unsupported.into())
}

/// This network's TCP sockets in these states, of both families.
///
/// It takes one walk over the kernel's hash table, or none for listeners alone; `/proc/net/tcp*` take four.
pub fn tcp_sockets(states: &[(u8, TcpState)]) -> io::Result<Vec<TcpSocket>> {
    const TCPDIAG_GETSOCK: u16 = 18;
    const NLM_F_DUMP: u16 = 0x300;
    let wanted: u32 = states.iter().map(|(state, _)| 1 << state).sum();
    let request = [&[0; 52][..], &wanted.to_ne_bytes(), &[0; 4]].concat();
    let mut sockets: Vec<TcpSocket> = Vec::new();
    let read = |message: &[u8]| {
        let address = |port: usize, host: usize| {
            let host = if i32::from(message[0]) == nix::libc::AF_INET {
                IpAddr::from(bytes_at::<4>(message, host)?)
            } else {
                IpAddr::from(bytes_at::<16>(message, host)?)
            };
            Some(canonical(SocketAddr::new(host, u16::from_be_bytes(bytes_at(message, port)?))))
        };
        let inode = u32::from_ne_bytes(bytes_at(message, 68)?).into();
        Some(TcpSocket {
            local: address(4, 8)?,
            remote: address(6, 24)?,
            state: states.iter().find(|(state, _)| *state == message[1])?.1,
            inode,
            user: u32::from_ne_bytes(bytes_at(message, 64)?),
        })
    };
    exchange(TCPDIAG_GETSOCK, NLM_F_DUMP, &request, |message| {
        sockets.extend(read(message));
        true
    })?;
    Ok(sockets)
}

/// Sends one request about one socket, and returns the body of the reply.
fn ask(request: &[u8]) -> io::Result<Vec<u8>> {
    let mut reply: Vec<u8> = Vec::new();
    exchange(SOCK_DIAG_BY_FAMILY, 0, request, |message| {
        reply = message.to_vec();
        false
    })?;
    Ok(reply)
}

/// Gives the body of each reply to `take`, for as long as that asks for more.
fn exchange(kind: u16, flags: u16, request: &[u8], mut take: impl FnMut(&[u8]) -> bool) -> io::Result<()> {
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    let length = ((HEADER + request.len()) as u32).to_ne_bytes();
    rustix::net::send(
        &socket,
        &[&length[..], &kind.to_ne_bytes(), &(NLM_F_REQUEST | flags).to_ne_bytes(), &[0; 8], request].concat(),
        SendFlags::empty(),
    )?;
    let mut buffer = vec![0; if flags == 0 { 2048 } else { 32 * 1024 }];
    loop {
        // The kernel has always queued its next answer by the time the last call returns.
        let (received, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::DONTWAIT)?;
        let mut messages = &buffer[..received];
        while let Some(length) = bytes_at(messages, 0).map(|length| u32::from_ne_bytes(length) as usize) {
            let body = messages.get(HEADER..length).ok_or(io::ErrorKind::InvalidData)?;
            if matches!(bytes_at(messages, 4).map(u16::from_ne_bytes), Some(NLMSG_ERROR | NLMSG_DONE)) {
                let code = bytes_at(body, 0).map_or(0, i32::from_ne_bytes);
                return if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(-code)) };
            }
            if !take(body) {
                return Ok(());
            }
            messages = messages.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

pub fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16::from_ne_bytes(bytes_at(attributes, 0)?));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes(bytes_at(attributes, 2)?) == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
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
