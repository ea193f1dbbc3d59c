//! The rule for a program that takes no commands: it is at work while it reads, writes, computes or starts processes,
//! or waits for an outsider.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use itertools::Itertools;

use super::facts::Outsider;
use super::family::{self, Family};
use super::idle::{self, Reading};
use super::ports::{Port, Server};
use crate::launch::{Launch, WorkGauge};
use crate::machine::{Channel, Fact, Fingerprint, Stat, TcpSocket, TcpState, View};
use crate::{engines, tools};

/// Timers alone keep a server at less than this part of a core.
const SHARE_OF_TIMERS: u32 = 500;
const TICK: Duration = Duration::from_millis(10);

/// How the requests that a process takes or makes show.
#[derive(PartialEq, Eq)]
enum Requests {
    Counted,
    /// By the trace of each connection, for a minute; or else by its waking at all.
    Traced,
    OnlyWakeIt,
}

/// A browser is never still, so only the commands that it takes count.
pub fn read(
    view: &View,
    launch: &Launch,
    gauge: &WorkGauge,
    period: Duration,
    members: &[Stat],
    ports: &[Port],
) -> Fact<Reading> {
    let (mut counter, mut cpu, mut wakeups, mut still_for) = (DefaultHasher::new(), Duration::ZERO, 0, Duration::MAX);
    let mut browsers: Vec<Fingerprint> = Vec::new();
    let (spinners, mut called) = (spinners(view, launch, members), None);
    for member in members {
        let argv = view.argv(member.pid)?;
        if engines::is_part_of_a_browser(&member.name, &argv) {
            let takes_commands = !gauge.is_coarse && engines::is_debuggable(&argv) && !engines::is_helper(&argv);
            browsers.extend(takes_commands.then(|| member.fingerprint()));
            continue;
        }
        let mut read_one = || {
            let (work, connections) = (view.work(member.pid)?, view.connections(member.pid)?);
            let sent: Vec<u64> = connections.into_iter().map(|it| view.traffic(it).map(|it| it.bytes)).try_collect()?;
            (member.fingerprint(), work.bytes_stored, work.faults_of_children, sent).hash(&mut counter);
            if !spinners.contains(member) {
                cpu += work.cpu;
                work.bytes_moved.hash(&mut counter);
                called = called.into_iter().chain(last_unseen_call(view, member, period)?).min();
            }
            if gauge.is_coarse {
                still_for = Duration::ZERO;
                return Ok(());
            }
            let (activity, requests) = (view.activity(member.pid)?, requests(view, member)?);
            (requests == Requests::OnlyWakeIt).then_some(activity.wakeups).hash(&mut counter);
            wakeups += if requests == Requests::Traced { activity.wakeups } else { 0 };
            still_for = still_for.min(activity.asleep_for);
            Ok(())
        };
        match read_one() {
            Ok(()) => {}
            // A build's processes, threads and connections come and go under our eyes.
            Err(_) if view.work(member.pid).is_ok() || view.is_exiting(member.pid)? => {
                return Ok(Reading { counter: Some(view.host.ticks.0), ..Reading::default() });
            }
            Err(unknown) => return Err(unknown),
        }
    }
    let driven = idle::of_browsers(view, &browsers, ports)?;
    // Two readings in one step are less than a step apart.
    let step = (period / SHARE_OF_TIMERS).max(if gauge.is_coarse { TICK * 10 } else { TICK });
    (cpu.as_nanos() / step.as_nanos(), driven.counter).hash(&mut counter);
    let sockets =
        members.first().filter(|_| !ports.is_empty() && !gauge.is_coarse).map(|top| view.tcp_sockets(top.pid));
    let visited = sockets.transpose()?.and_then(|sockets| idle::last_closed(&sockets, ports));
    Ok(Reading {
        still_for: still_for.min(driven.still_for),
        counter: Some(counter.finish()),
        wakeups,
        used: [visited, called, gauge.not_before.map(|moment| view.since(moment))].into_iter().flatten().min(),
        ..Reading::default()
    })
}

/// For two looks at a server that is given time to exit.
pub(super) fn glance(view: &View, launch: &Launch, members: &[Stat]) -> Fact<Reading> {
    let gauge = WorkGauge { not_before: None, is_coarse: true };
    read(view, launch, &gauge, launch.parts.stop.time_to_exit, members, &[])
}

/// How long ago it may have made a request that the kernel does not count, if that is within `period`. A name or TLS
/// makes a client read and write, which leaves plain connections on loopback; and nothing shows whose trace is whose.
fn last_unseen_call(view: &View, member: &Stat, period: Duration) -> Fact<Option<Duration>> {
    let on_loopback = |socket: &TcpSocket| match socket.state {
        TcpState::Closed(ago) if socket.remote.ip().to_canonical().is_loopback() => Some(ago),
        _ => None,
    };
    let newest = view.tcp_sockets(member.pid)?.iter().filter_map(on_loopback).min();
    match newest.filter(|ago| *ago < period) {
        Some(ago) if !reads_its_requests(view, member) => Ok(Some(ago.max(view.activity(member.pid)?.asleep_for))),
        _ => Ok(None),
    }
}

fn reads_its_requests(view: &View, Stat { pid, .. }: &Stat) -> bool {
    let program = view.program(*pid).unwrap_or_default();
    tools::reads_its_requests(&program.file_name().unwrap_or_default().to_string_lossy())
        || view.call(*pid).is_ok_and(|call| call.logs_requests)
}

/// The main process, with the wrappers above it. What it has started is at work when it computes.
fn spinners<'a>(view: &View, launch: &Launch, members: &'a [Stat]) -> &'a [Stat] {
    let is_a_wrapper = |it: &&Stat| tools::is_a_runner(tools::titled(&it.name, &view.argv(it.pid).unwrap_or_default()));
    let wrappers = members.iter().take_while(is_a_wrapper).count();
    &members[..if launch.terms.may_spin { members.len().min(wrappers + 1) } else { 0 }]
}

/// The kernel does not count what is moved by `recv` and `send`. A client on this machine leaves a trace on TCP alone,
/// and a process that is a client itself may have a socket only between two looks.
fn requests(view: &View, member @ Stat { pid, .. }: &Stat) -> Fact<Requests> {
    let (tcp, unix) = (view.tcp_sockets_of(*pid)?.unwrap_or_default(), view.unix_sockets(*pid)?.unwrap_or_default());
    let is_known = |inode: u64| tcp.iter().any(|it| it.inode == inode) || unix.iter().any(|it| it.inode == inode);
    let is_of_another_sort = |open: &Channel| matches!(open, Channel::Socket(inode) if !is_known(*inode));
    if view.descriptors(*pid)?.unwrap_or_default().values().any(is_of_another_sort) {
        return Ok(Requests::OnlyWakeIt);
    }
    if reads_its_requests(view, member) {
        return Ok(Requests::Counted);
    }
    let hosts = tcp.iter().filter(|it| it.state == TcpState::Listening).map(|it| it.local.ip()).collect_vec();
    let is_on_loopback = !hosts.is_empty() && hosts.iter().all(|host| host.is_loopback());
    let is_traced = is_on_loopback && view.unix_listeners(*pid).next().is_none();
    Ok(if is_traced { Requests::Traced } else { Requests::OnlyWakeIt })
}

/// A migration does nothing while its database works, nor a build while another has its lock. A server's connections may be a mere pool.
pub fn counterparts(view: &View, launch: &Launch, family: &Family, servers: &[Server<'_>]) -> Fact<Vec<Outsider>> {
    if !launch.label.kind.is_any_program() {
        return Ok(Vec::new());
    }
    let is_a_browser = |it: &Stat| view.argv(it.pid).is_ok_and(|argv| engines::is_part_of_a_browser(&it.name, &argv));
    let (pids, mut awaited) = (family::pids(&family.members), Vec::new());
    for Server { process, .. } in servers.iter().filter(|it| it.ports.is_empty() && !is_a_browser(it.process)) {
        let does = format!("may be what {} (pid {}) is waiting for", process.name, process.pid);
        // Several copies of one server share its database's locks.
        let is_the_server = spinners(view, launch, &family.members).contains(process);
        let locks = if is_the_server { Vec::new() } else { view.file_locks().unwrap_or_default() };
        let is_its = |inode: &u64| locks.contains(&(*inode, Some(process.pid)));
        let rivals =
            locks.iter().filter(|(inode, holder)| is_its(inode) && holder.is_none_or(|it| !pids.contains(&it)));
        awaited.extend(rivals.map(|(_, holder)| Outsider::named_if_alive(view, *holder, &does)));
        match view.counterparts(process.pid, &pids, is_the_server) {
            Err(_) if view.is_exiting(process.pid)? => {}
            all => awaited.extend(all?.into_iter().map(|pid| Outsider::named_if_alive(view, pid, &does))),
        }
    }
    Ok(awaited)
}
