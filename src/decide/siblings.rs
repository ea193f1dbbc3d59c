//! The commands of one agent may be one application: an API is in use while its front end is.

use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;

use super::Decision;
use super::facts::Outsider;
use super::family::{self, Family};
use crate::engines;
use crate::launch::{Finding, Launch, Reason, Verdict};
use crate::machine::{Channel, Fact, Pid, TcpState, View, is_a_chosen_port, listening_ports};

/// The condemned launches that a sibling keeps, each with the reason.
pub fn kept(decisions: &[Decision], idle_after: Duration) -> Vec<(usize, Finding)> {
    let staying = decisions.iter().filter(|it| it.ruling.verdict != Verdict::Reap);
    let by_key = staying.flat_map(|it| keys(it).map(move |key| (key, it))).into_group_map();
    let keeper = |(index, condemned): (usize, &Decision)| {
        let mut siblings = keys(condemned).filter_map(|key| by_key.get(key)).flatten();
        siblings.find_map(|sibling| {
            let (reason, does) = use_by(sibling, condemned, idle_after)?;
            let id = &sibling.launch.label.id;
            Some((index, reason.because(format!("it may be part of {id}, which is of the same agent and {does}"))))
        })
    };
    decisions.iter().enumerate().filter(|(_, it)| it.ruling.verdict == Verdict::Reap).filter_map(keeper).collect()
}

/// A browser that has a page open which anybody else serves from the same project: that page may call this server.
pub fn open_page(view: &View, launch: &Launch, family: &Family) -> Fact<Option<Outsider>> {
    let (Some(application), Some(top)) = (&launch.terms.application, family.members.first()) else { return Ok(None) };
    let (sockets, own) = (view.tcp_sockets(top.pid)?, family::pids(&family.members));
    let is_in_the_project = |pid: &Pid| {
        let is_inside = |folder: &PathBuf| application.folders.iter().any(|it| folder.starts_with(it));
        !own.contains(pid) && view.cwd(*pid).is_ok_and(|cwd| view.projects_of(&cwd).iter().any(is_inside))
    };
    let may_be_a_browser =
        |pid: &Pid| view.seen(*pid).is_some_and(|it| it.name.starts_with("ssh") || engines::is_browser_name(&it.name));
    let served = listening_ports(&sockets).into_iter().filter(|port| is_a_chosen_port(*port)).collect_vec();
    for near in sockets.iter().filter(|it| it.state == TcpState::Established && served.contains(&it.local.port())) {
        if !view.holders(Channel::Socket(near.inode))?.iter().any(is_in_the_project) {
            continue;
        }
        let far = sockets.iter().find(|far| far.is_far_end_of(near));
        let clients = far.map(|far| view.holders(Channel::Socket(far.inode))).transpose()?.unwrap_or_default();
        if clients.is_empty() || clients.iter().any(may_be_a_browser) {
            let does = format!("has a page of the same project open, on port {}", near.local.port());
            return Ok(Some(Outsider::named_if_alive(view, clients.first().copied(), &does)));
        }
    }
    Ok(None)
}

fn keys(decision: &Decision) -> impl Iterator<Item = &String> {
    decision.launch.terms.application.iter().flat_map(|application| &application.keys)
}

fn use_by(sibling: &Decision, condemned: &Decision, idle_after: Duration) -> Option<(Reason, &'static str)> {
    let rest = |it: &Decision| it.facts.idle.as_ref().map_or(Duration::ZERO, |idle| idle.unused_for);
    let ports = |it: &Decision| it.facts.ports.iter().flatten().map(|port| port.number).collect_vec();
    let named = &sibling.launch.terms.application.as_ref()?.named_ports;
    let wait = condemned.launch.terms.wait.as_ref()?.period;
    let has_a_client = match sibling.ruling.finding.reason {
        // That verdict comes before any about its clients.
        Reason::Protected => sibling.facts.clients.as_ref().is_ok_and(|clients| !clients.is_empty()),
        reason => reason == Reason::ClientConnected,
    };
    if has_a_client {
        Some((Reason::ClientConnected, "has a client"))
    } else if ports(condemned).iter().any(|port| named.contains(port)) {
        Some((Reason::RecentlyUsed, "names its port"))
    } else {
        // A server that only polls its files looks the same for ever, so this hold has an end.
        let may_have_visitors = !ports(sibling).is_empty() && rest(sibling) < wait && rest(condemned) < idle_after;
        may_have_visitors.then_some((Reason::RecentlyUsed, "may have had a visitor"))
    }
}
