//! For how long a daemon has provably not been used, from the kernel's books. The daemon is asked nothing.

use std::time::Duration;

use super::Session;
use crate::os::net::{self, TcpSocket, TcpState};
use crate::os::process::Stat;
use crate::os::{Fact, Unknown};
use crate::sources::Context;

/// For how long the kernel remembers a closed connection.
pub const LINGERING: Duration = Duration::from_secs(60);
/// What TLS 1.3 adds to each message.
const TLS_OVERHEAD: u64 = 22;

/// The connections that `daemon` has made.
pub fn connections(daemon: &Stat, context: &Context) -> Fact<Vec<TcpSocket>> {
    let sockets = context.snapshot.tcp_sockets_of(daemon.pid)?;
    let sockets =
        sockets.ok_or_else(|| Unknown(format!("the descriptors of process {} are closed to reaper", daemon.pid)))?;
    let is_served = |socket: &TcpSocket| {
        sockets.iter().any(|own| own.state == TcpState::Listening && own.local.port() == socket.local.port())
    };
    Ok(sockets.iter().filter(|socket| socket.state == TcpState::Established && !is_served(socket)).cloned().collect())
}

/// A lower bound on its idle time, and a number that every command changes and no keep-alive does.
///
/// Every command makes the daemon write to its browser. So it has been idle since it last sent anything; or, as
/// keep-alives hide that, since its socket was last connected to; or since a sweep first saw that number.
pub fn idleness(
    daemon: &Stat,
    session: &Session,
    connections: &[TcpSocket],
    ping_bytes: u64,
) -> Fact<(Duration, Option<u64>)> {
    let age = daemon.start.elapsed();
    if connections.is_empty() {
        // It has no browser, so there is nothing to lose.
        let touched = session.socket.iter().chain(&session.pid_file).map(|file| file.meta().age());
        return Ok((touched.fold(age, Duration::min), None));
    }
    let (mut silent, mut counter): (Duration, u64) = (Duration::MAX, 0);
    for connection in connections {
        let traffic = net::tcp_traffic(connection)
            .map_err(|error| Unknown::reading(format_args!("the traffic of process {}", daemon.pid), error))?;
        let ping = ping_bytes + if connection.remote.port() == 443 { TLS_OVERHEAD } else { 0 };
        silent = silent.min(traffic.silent_for);
        counter = counter.wrapping_add(traffic.bytes.wrapping_sub(ping * traffic.segments) ^ (connection.inode << 32));
    }
    Ok((silent.max(unvisited_for(session).unwrap_or_default()).min(age), Some(counter)))
}

/// Connecting moves a socket's access time, though usually only once a day.
fn unvisited_for(session: &Session) -> Option<Duration> {
    // One that has never moved may lie on a layer that does not keep it.
    let socket = session.socket.as_ref()?.meta();
    let since = socket.accessed.elapsed().ok().filter(|_| socket.accessed > socket.modified)?;
    since.checked_sub(session.root.dir().access_time_lag()?)
}

/// Whether we can connect without wiping out the evidence that nobody has for over a day.
pub fn connecting_hides_nothing(session: &Session) -> bool {
    session.root.dir().access_time_lag() == Some(Duration::ZERO) || unvisited_for(session).is_none()
}

/// Whether a connection to one of its ports was closed within [`LINGERING`].
pub fn has_just_had_a_client(server: &Stat, context: &Context) -> bool {
    let listeners = context.snapshot.tcp_listeners_of(server.pid).ok().flatten().unwrap_or_default();
    let ports: Vec<u16> = listeners.iter().map(|socket| socket.local.port()).collect();
    let was_to_it = |socket: &TcpSocket| {
        socket.state == TcpState::JustClosed
            && (ports.contains(&socket.local.port()) || ports.contains(&socket.remote.port()))
    };
    !ports.is_empty() && context.snapshot.tcp_sockets(server.pid).is_ok_and(|sockets| sockets.iter().any(was_to_it))
}
