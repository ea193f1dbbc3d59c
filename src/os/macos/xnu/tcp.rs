//! The list of `net.inet.tcp.pcblist64`, which alone shows the connections that have closed.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::os::host;
use crate::os::net::{TcpSocket, TcpState, canonical};

/// The size of `struct xinpgen`, which opens and closes the list.
const FRAME: usize = 24;
/// In `struct xtcpcb64`, which is packed to four bytes.
const REMOTE_PORT_AT: usize = 20;
const LOCAL_PORT_AT: usize = 22;
const VERSIONS_AT: usize = 96;
const REMOTE_HOST_AT: usize = 100;
const LOCAL_HOST_AT: usize = 116;
const SOCKET_AT: usize = 152;
const USER_AT: usize = 252;
const STATE_AT: usize = 292;
const LISTEN: u32 = 1;
const TIME_WAIT: u32 = 10;

/// `versions` is the socket's `inp_vflag`. An IPv4 host is in the last four bytes.
pub fn address(versions: u8, host: [u8; 16], port: u16) -> SocketAddr {
    const IPV4: u8 = 1;
    let [.., a, b, c, d] = host;
    let host = if versions & IPV4 == 0 { IpAddr::from(host) } else { Ipv4Addr::new(a, b, c, d).into() };
    canonical(SocketAddr::new(host, port))
}

/// Its listeners and its closed connections. `None` unless it is whole.
pub fn parse(list: &[u8]) -> Option<Vec<TcpSocket>> {
    let (mut rest, mut sockets) = (list.get(FRAME..)?, Vec::new());
    while rest.len() != FRAME {
        let record;
        (record, rest) = rest.split_at_checked(u32::from_ne_bytes(at(rest, 0)?) as usize)?;
        let (state, inode) = match u32::from_ne_bytes(at(record, STATE_AT)?) {
            LISTEN => (TcpState::Listening, u64::from_ne_bytes(at(record, SOCKET_AT)?)),
            TIME_WAIT => (TcpState::Closed(Duration::ZERO), 0),
            _ => continue,
        };
        let end =
            |host, port| Some(address(record[VERSIONS_AT], at(record, host)?, u16::from_be_bytes(at(record, port)?)));
        let (local, remote) = (end(LOCAL_HOST_AT, LOCAL_PORT_AT)?, end(REMOTE_HOST_AT, REMOTE_PORT_AT)?);
        sockets.push(TcpSocket { local, remote, state, inode, user: u32::from_ne_bytes(at(record, USER_AT)?) });
    }
    Some(sockets)
}

fn at<const N: usize>(record: &[u8], offset: usize) -> Option<[u8; N]> {
    record.get(offset..)?.first_chunk().copied()
}

/// Whether `listed` has this listener as its descriptor shows it. That proves the layout, and that the list is not
/// filtered for us.
pub fn shows(listed: &[TcpSocket], listener: &TcpSocket) -> bool {
    listed.iter().any(|it| (it.inode, it.local, it.state) == (listener.inode, listener.local, TcpState::Listening))
}

/// Adds the closed connections to the sockets that descriptors lead to.
///
/// The kernel forgets one after 30 s, not a minute, so each listener also gets one that has only just closed. Where the
/// list does not show the listener, that comes from a new address at each reading: anybody may have visited it.
pub fn with_history(mut open: Vec<TcpSocket>, listed: &[TcpSocket]) -> Vec<TcpSocket> {
    let visit = |listener: &TcpSocket| {
        let port = if shows(listed, listener) { 0 } else { host::random() as u16 | 1 };
        let remote = SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), port);
        TcpSocket { remote, state: TcpState::Closed(Duration::ZERO), inode: 0, ..*listener }
    };
    let visits: Vec<TcpSocket> = open.iter().filter(|it| it.state == TcpState::Listening).map(visit).collect();
    open.extend(listed.iter().copied().filter(|it| it.state != TcpState::Listening).chain(visits));
    open
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    fn socket(state: TcpState, inode: u64, local: &str, remote: &str) -> TcpSocket {
        TcpSocket { local: local.parse().unwrap(), remote: remote.parse().unwrap(), state, inode, user: 501 }
    }

    /// By the offsets that a C compiler gives the kernel's headers.
    fn record(state: u32, versions: u8, host: &[u8], ports: [u16; 2]) -> Vec<u8> {
        let mut record = vec![0; 472];
        for (offset, bytes) in [
            (0, &472_u32.to_ne_bytes()[..]),
            (20, &ports[1].to_be_bytes()),
            (22, &ports[0].to_be_bytes()),
            (96, &[versions]),
            (116 - host.len(), if ports[1] == 0 { &[] } else { host }),
            (132 - host.len(), host),
            (152, &77_u64.to_ne_bytes()),
            (252, &501_u32.to_ne_bytes()),
            (292, &state.to_ne_bytes()),
        ] {
            record[offset..][..bytes.len()].copy_from_slice(bytes);
        }
        record
    }

    #[test]
    fn the_list_gives_listeners_and_closed_connections_or_nothing() {
        let records =
            [record(1, 1, &[127, 0, 0, 1], [9222, 0]), record(4, 2, &[1], [80, 81]), record(10, 2, &[1], [50_000, 80])];
        let list = [vec![0; 24], records.concat(), vec![0; 24]].concat();
        let expected = vec![
            socket(TcpState::Listening, 77, "127.0.0.1:9222", "0.0.0.0:0"),
            socket(TcpState::Closed(Duration::ZERO), 0, "[::1]:50000", "[::1]:80"),
        ];
        assert_eq!(parse(&list), Some(expected));
        for broken in [&list[..list.len() - 24], &list[..600], &[0; 100], &[]] {
            assert_eq!(parse(broken), None);
        }
    }

    #[test]
    fn a_listener_that_the_list_lacks_has_a_new_visitor_at_each_reading() {
        let listener = socket(TcpState::Listening, 77, "127.0.0.1:9222", "0.0.0.0:0");
        let trace = socket(TcpState::Closed(Duration::ZERO), 0, "127.0.0.1:9222", "127.0.0.1:50000");
        let visitors = |listed: &[TcpSocket]| {
            let rows = (0..8).flat_map(|_| with_history(vec![listener], listed)).filter(|it| *it != listener);
            rows.map(|it| it.remote).collect::<HashSet<SocketAddr>>()
        };
        assert_eq!(visitors(&[listener, trace]), HashSet::from([listener.remote, trace.remote]));
        assert!(visitors(&[]).len() > 2 && visitors(&[TcpSocket { inode: 78, ..listener }]).len() > 2);
    }
}
