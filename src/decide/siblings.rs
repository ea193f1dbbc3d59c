//! The commands of one agent may be one application: an API is in use while its front end is.

use std::time::Duration;

use itertools::Itertools;

use super::Decision;
use crate::launch::{Finding, Reason, Verdict};

/// The condemned launches that a sibling keeps, each with the reason.
pub fn kept(decisions: &[Decision], idle_after: Duration) -> Vec<(usize, Finding)> {
    let staying = decisions.iter().filter(|it| it.ruling.verdict != Verdict::Reap);
    let by_key = staying.flat_map(|it| it.launch.terms.siblings.iter().map(move |key| (key, it))).into_group_map();
    let keeper = |(index, condemned): (usize, &Decision)| {
        let mut siblings = condemned.launch.terms.siblings.iter().filter_map(|key| by_key.get(key)).flatten();
        siblings.find_map(|sibling| {
            let (reason, does) = use_by(sibling, condemned, idle_after)?;
            let id = &sibling.launch.label.id;
            Some((index, reason.because(format!("it may be part of {id}, which is of the same agent and {does}"))))
        })
    };
    decisions.iter().enumerate().filter(|(_, it)| it.ruling.verdict == Verdict::Reap).filter_map(keeper).collect()
}

fn use_by(sibling: &Decision, condemned: &Decision, idle_after: Duration) -> Option<(Reason, &'static str)> {
    let rest = |it: &Decision| it.facts.idle.as_ref().map_or(Duration::ZERO, |idle| idle.unused_for);
    let ports = |it: &Decision| it.facts.ports.iter().flatten().map(|port| port.number).collect_vec();
    let wait = condemned.launch.terms.wait.as_ref()?.period;
    if sibling.ruling.finding.reason == Reason::ClientConnected {
        Some((Reason::ClientConnected, "has a client"))
    } else if ports(condemned).iter().any(|port| sibling.launch.terms.named_ports.contains(port)) {
        Some((Reason::RecentlyUsed, "names its port"))
    } else {
        // A server that only polls its files looks the same for ever, so this hold has an end.
        let may_have_visitors = !ports(sibling).is_empty() && rest(sibling) < wait && rest(condemned) < idle_after;
        may_have_visitors.then_some((Reason::RecentlyUsed, "may have had a visitor"))
    }
}
