//! The rule for a program that takes no commands: it is at work while it reads, writes, computes or starts processes,
//! or waits for an outsider.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::facts::Outsider;
use super::family::{self, Family};
use super::idle::{self, Reading};
use super::ports::{Port, Server};
use crate::engines;
use crate::launch::{Gauge, Launch, WorkGauge};
use crate::machine::{Fact, Fingerprint, Stat, View};

/// Timers alone keep a server at less than this part of a core.
const SHARE_OF_TIMERS: u32 = 500;
const TICK: Duration = Duration::from_millis(10);

/// A browser is never still, so only the commands that it takes count.
pub fn read(view: &View, gauge: &WorkGauge, period: Duration, members: &[Stat], ports: &[Port]) -> Fact<Reading> {
    let (mut counter, mut cpu, mut still_for) = (DefaultHasher::new(), Duration::ZERO, Duration::MAX);
    let mut browsers: Vec<Fingerprint> = Vec::new();
    for member in members {
        let argv = view.argv(member.pid)?;
        if engines::is_part_of_a_browser(&member.name, &argv) {
            let takes_commands = engines::is_debuggable(&argv) && !engines::is_helper(&argv);
            browsers.extend(takes_commands.then(|| member.fingerprint()));
            continue;
        }
        member.fingerprint().hash(&mut counter);
        let (work, asleep_for) = match view.work(member.pid).and_then(|work| Ok((work, view.activity(member.pid)?))) {
            Ok((work, activity)) => (work, activity.asleep_for),
            // A build's processes come and go under our eyes.
            Err(_) if view.work(member.pid).is_ok() || view.is_exiting(member.pid)? => {
                return Ok(Reading { counter: Some(view.host.ticks.0), ..Reading::default() });
            }
            Err(unknown) => return Err(unknown),
        };
        (if gauge.may_spin { work.bytes_stored } else { work.bytes_moved }).hash(&mut counter);
        cpu += if gauge.may_spin { Duration::ZERO } else { work.cpu };
        still_for = still_for.min(asleep_for);
    }
    let driven = idle::of_browsers(view, &browsers, ports)?;
    // Two readings in one step are less than a step apart.
    (cpu.as_nanos() / (period / SHARE_OF_TIMERS).max(TICK).as_nanos(), driven.counter).hash(&mut counter);
    // A request that is taken with `recv` and not logged moves no byte count.
    let sockets = members.first().filter(|_| !ports.is_empty()).map(|top| view.tcp_sockets(top.pid)).transpose()?;
    let visited = sockets.and_then(|sockets| idle::last_closed(&sockets, ports));
    let used = visited.into_iter().chain(gauge.not_before.map(|moment| view.since(moment))).min();
    Ok(Reading {
        still_for: still_for.min(driven.still_for),
        counter: Some(counter.finish()),
        used,
        ..Reading::default()
    })
}

/// A migration does nothing while its database works. A server's connections may be a mere pool.
pub fn counterparts(view: &View, launch: &Launch, family: &Family, servers: &[Server<'_>]) -> Fact<Vec<Outsider>> {
    if !launch.terms.wait.as_ref().is_some_and(|wait| matches!(wait.gauge, Gauge::Work(_))) {
        return Ok(Vec::new());
    }
    let is_a_browser = |it: &Stat| view.argv(it.pid).is_ok_and(|argv| engines::is_part_of_a_browser(&it.name, &argv));
    let (pids, mut awaited) = (family::pids(&family.members), Vec::new());
    for Server { process, .. } in servers.iter().filter(|it| it.ports.is_empty() && !is_a_browser(it.process)) {
        let does = format!("may be what {} (pid {}) is waiting for", process.name, process.pid);
        match view.counterparts(process.pid, &pids) {
            Err(_) if view.is_exiting(process.pid)? => {}
            all => awaited.extend(all?.into_iter().map(|pid| Outsider::named_if_alive(view, pid, &does))),
        }
    }
    Ok(awaited)
}
