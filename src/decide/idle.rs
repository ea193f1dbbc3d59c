//! For how long a launch has provably not been used: by a reading that every use moves.

use std::time::{Duration, SystemTime};

use itertools::Itertools;

use super::ports::Port;
use super::{History, work};
use crate::launch::{DaemonGauge, Gauge, Launch};
use crate::machine::{Fact, Fingerprint, Stat, TcpSocket, TcpState, View};

/// For how long the kernel remembers a closed connection.
const TRACE: Duration = Duration::from_secs(60);
/// What TLS 1.3 adds to each message.
const TLS_OVERHEAD: u64 = 22;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Idleness {
    pub unused_for: Duration,
    /// For the next sweep to compare.
    pub counter: Option<u64>,
    /// Of the servers whose visitors leave only a trace. It stands in for that where looks are too far apart.
    pub wakeups: u64,
    /// Since the sweep that read it.
    pub age: Duration,
}

#[derive(Default)]
pub(super) struct Reading {
    /// The time since the last use is at least this, by the kernel's own dates.
    pub still_for: Duration,
    pub counter: Option<u64>,
    pub wakeups: u64,
    /// A weaker bound, which gives way to a counter once a sweep has seen one.
    pub at_first_look: Duration,
    /// It is known to have been used this recently, whatever the counter says.
    pub used: Option<Duration>,
}

/// Time in which nobody looked counts only if the reading has not moved since it was last seen.
pub fn of(view: &View, launch: &Launch, members: &[Stat], ports: &[Port], history: &History) -> Fact<Idleness> {
    let Some(wait) = launch.terms.wait.as_ref().filter(|wait| !wait.period.is_zero()) else {
        return Ok(Idleness::default());
    };
    let Reading { still_for, counter, wakeups, at_first_look, used } = match &wait.gauge {
        Gauge::Since(date) => Reading { still_for: view.age(*date), ..Reading::default() },
        Gauge::Folders(date, kind) => {
            let enough = view.host.time.checked_sub(wait.period).unwrap_or(SystemTime::UNIX_EPOCH);
            let dates = launch.parts.folders.iter().map(|folder| view.last_change(&folder.way(), *kind, enough));
            Reading { still_for: view.age(dates.flatten_ok().fold_ok(*date, Ord::max)?), ..Reading::default() }
        }
        Gauge::Browsers(browsers) => of_browsers(view, browsers, ports)?,
        Gauge::Daemon(daemon) => of_daemon(view, daemon, ports)?,
        Gauge::Work(gauge) => work::read(view, launch, gauge, wait.period, members, ports)?,
    };
    let unseen = match history.seen {
        Some(seen) if seen.counter == counter && (seen.wakeups == wakeups || seen.age < TRACE) => seen.unused_for,
        Some(_) => Duration::ZERO,
        None => at_first_look,
    };
    let age = launch
        .parts
        .named_processes()
        .map(|process| view.since(process.start))
        .chain(used)
        .chain(history.unheld_for)
        .min();
    Ok(Idleness {
        unused_for: still_for.max(unseen).min(age.unwrap_or(Duration::MAX)),
        counter,
        wakeups,
        age: Duration::ZERO,
    })
}

/// Every command wakes the thread that takes it, whether it comes over a port or, from a driver, over a pipe.
pub(super) fn of_browsers(view: &View, browsers: &[Fingerprint], ports: &[Port]) -> Fact<Reading> {
    let (mut still_for, mut counter) = (Duration::MAX, 0_u64);
    for browser in browsers {
        let activity = match view.activity(browser.pid) {
            // With no port, nobody new can reach it.
            Err(_) if ports.is_empty() => continue,
            activity => activity?,
        };
        // One that hangs takes no connection, so those that wait are counted.
        let is_waiting = |socket: &&TcpSocket| {
            socket.inode == 0
                && matches!(socket.state, TcpState::Established | TcpState::HalfClosed)
                && ports.iter().any(|port| port.is_at(socket.local))
        };
        let waiting = view.tcp_sockets(browser.pid)?.iter().filter(is_waiting).count() as u64;
        still_for = still_for.min(if waiting == 0 { activity.asleep_for } else { Duration::ZERO });
        counter = counter.wrapping_add(activity.wakeups + waiting);
    }
    Ok(Reading { still_for, counter: Some(counter), ..Reading::default() })
}

/// Every command makes a daemon write to its browser. Keep-alives do too, so they are taken out of the counter; and so
/// is all that the daemon sends out of what its own browsers read, which leaves the jobs that drive those directly.
fn of_daemon(view: &View, daemon: &DaemonGauge, ports: &[Port]) -> Fact<Reading> {
    let DaemonGauge { pid, ping_bytes, browsers, socket, files_written } = daemon;
    let connections = view.connections(*pid)?;
    let own = of_browsers(view, browsers, ports)?;
    if connections.is_empty() {
        return Ok(Reading { still_for: own.still_for.min(view.age(*files_written)), ..own });
    }
    let (mut silent_for, mut counter) = (Duration::MAX, 0_u64);
    for connection in connections {
        let traffic = view.traffic(connection)?;
        let ping = ping_bytes + if connection.remote.port() == 443 { TLS_OVERHEAD } else { 0 };
        let to_its_own = if ports.iter().any(|port| port.is_at(connection.remote)) { traffic.bytes } else { 0 };
        silent_for = silent_for.min(traffic.silent_for);
        counter = counter
            .wrapping_add((traffic.bytes.wrapping_sub(ping * traffic.segments) ^ connection.inode) << 32)
            .wrapping_sub(to_its_own);
    }
    for browser in browsers {
        counter = counter.wrapping_add(view.activity(browser.pid)?.bytes_read);
    }
    // A page's own events wake its browser too. Without a counter to compare, only the traces of jobs tell them apart.
    let unasked_for =
        socket.as_ref().and_then(|socket| view.unvisited_for(socket)).unwrap_or_default().max(silent_for.min(TRACE));
    let at_first_look = last_closed(&view.tcp_sockets(*pid)?, ports).map_or(unasked_for, |ago| ago.min(unasked_for));
    Ok(Reading {
        still_for: own.still_for.min(silent_for),
        counter: Some(counter),
        at_first_look,
        ..Reading::default()
    })
}

/// How long ago a connection to one of these ports ended, if the kernel still remembers.
pub(super) fn last_closed(sockets: &[TcpSocket], ports: &[Port]) -> Option<Duration> {
    let closed = |socket: &TcpSocket| match socket.state {
        TcpState::Closed(ago) if ports.iter().any(|port| port.is_at(socket.local) || port.is_at(socket.remote)) => {
            Some(ago)
        }
        _ => None,
    };
    sockets.iter().filter_map(closed).min()
}
