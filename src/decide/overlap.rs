//! Two launches that speak of one thing: the better evidence is listed, and whatever keeps it wins.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use itertools::{Itertools, chain};

use super::identity::Presence;
use super::ports::{self, Server};
use super::{Decision, family, judge};
use crate::cloud::Session;
use crate::config::Protect;
use crate::launch::{Evidence, Finding, Folder, Launch, Reason, Verdict};
use crate::machine::{FileId, Fingerprint, Pid, Stat, View};
use crate::tools::ASKED_TO_KEEP;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Claim {
    Process(Fingerprint),
    /// A record that is refused for want of a start time still speaks of whatever has its pid.
    AnyWithPid(Pid),
    Folder(FileId),
    /// Something at this path, or inside it.
    PartOf(PathBuf),
    Mark(u64),
    Session(Session),
}

/// Drops each launch that better evidence names too, or whose processes descend from one that it names.
pub fn drop_outranked(view: &View, mut launches: Vec<Launch>) -> Vec<Launch> {
    launches.sort_by_key(|launch| launch.label.evidence);
    if launches.last().is_none_or(|launch| launch.label.evidence == Evidence::Record) {
        return launches;
    }
    let mut best: HashMap<Claim, Evidence> = HashMap::new();
    launches.retain(|launch| {
        let evidence = launch.label.evidence;
        let living = launch.parts.named_processes().filter_map(|process| view.find(process).ok()?);
        let mark = |process: &Stat| view.mark(process.pid).ok().flatten().map(Claim::Mark);
        let lineage = living.flat_map(|process| view.ancestors(&process).chain([process]));
        let mut claims = lineage.flat_map(|process| chain(claims_on(&process), mark(&process))).chain(named(launch));
        let outranked =
            evidence > Evidence::Record && claims.any(|it| best.get(&it).is_some_and(|best| *best < evidence));
        for claim in named(launch).filter(|_| !outranked) {
            best.entry(claim).or_insert(evidence);
        }
        !outranked
    });
    launches
}

/// The condemned launches that have a process or a folder in common with one that stays, each with what keeps that.
pub fn kept_by_others(decisions: &[Decision]) -> Vec<(usize, Finding)> {
    let is_condemned = |decision: &Decision| decision.ruling.verdict == Verdict::Reap;
    if !decisions.iter().any(is_condemned) {
        return Vec::new();
    }
    let staying = decisions.iter().filter(|decision| !is_condemned(decision) && !is_spent(decision));
    let claims = staying.flat_map(|it| named(&it.launch).chain(surroundings(it)).map(move |claim| (claim, it)));
    let claimed: HashMap<Claim, Vec<&Decision>> = claims.into_group_map();
    let keeper = |(index, condemned): (usize, &Decision)| {
        let doomed = doomed_with(condemned);
        let others = doomed.iter().filter_map(|claim| claimed.get(claim)).flatten();
        let other =
            others.filter(|other| has_a_say(other, condemned, &doomed)).min_by_key(|other| &other.launch.label.id)?;
        Some((index, shared_with(other)))
    };
    decisions.iter().enumerate().filter(|(_, decision)| is_condemned(decision)).filter_map(keeper).collect()
}

/// What a person's word on one launch does not reach: something protected that is in it, around it or a client of it,
/// or another's cloud session.
pub fn kept_even_if_asked(view: &View, listed: &[&Decision], asked: &Decision, protect: &Protect) -> Option<Finding> {
    let above: Vec<Stat> = asked.facts.members().iter().take(1).flat_map(|top| view.ancestors(top)).collect();
    let clients = asked.facts.clients.iter().flatten().filter_map(|client| view.find(client.process?).ok()?);
    let served: Vec<Stat> = clients.flat_map(|client| chain([client.clone()], view.ancestors(&client))).collect();
    for (processes, relation) in [(&above, "runs under"), (&served, "serves")] {
        if let Some(Stat { name, pid, .. }) = processes.iter().find(|it| protect.processes.contains(&it.fingerprint()))
        {
            return Some(Reason::Protected.because(format!("it {relation} {name} (pid {pid}), which {}", super::KEPT)));
        }
    }
    if let Some(Stat { name, pid, .. }) = served.iter().find(|it| family::asks_to_be_kept(view, it)) {
        return Some(Reason::Protected.because(format!("it serves {name} (pid {pid}), which {ASKED_TO_KEEP}")));
    }
    for Server { process: Stat { name, pid, .. }, profiles, ports } in
        served.chunks(1).flat_map(|one| ports::servers(view, one)).flatten()
    {
        let (paths, ports) = (profiles.into_iter().map(|it| it.path), ports.into_iter().map(|it| it.number));
        if let Err(Finding { message, .. }) = judge::unprotected(paths, ports, protect) {
            return Some(Reason::Protected.because(format!("it serves {name} (pid {pid}): {message}")));
        }
    }
    let around = chain(&above, &served).flat_map(claims_on);
    let claims: HashSet<Claim> = doomed_with(asked).into_iter().chain(around).collect();
    let has_a_say = |other: &&&Decision| match other.ruling.finding.reason {
        Reason::Protected => named(&other.launch).chain(surroundings(other)).any(|claim| claims.contains(&claim)),
        _ if other.launch.label.id == asked.launch.label.id || other.ruling.verdict == Verdict::Reap => false,
        _ => sessions(&other.launch).any(|claim| claims.contains(&claim)),
    };
    listed.iter().find(has_a_say).map(|other| shared_with(other))
}

fn shared_with(Decision { launch, ruling, .. }: &Decision) -> Finding {
    Finding { message: format!("{} has it too: {}", launch.label.id, ruling.finding.message), ..ruling.finding.clone() }
}

fn doomed_with(decision: &Decision) -> HashSet<Claim> {
    let folders = decision.launch.parts.folders.iter().filter(|folder| folder.is_disposable()).map(Folder::named);
    let folders =
        folders.flat_map(|folder| folder.id.map(Claim::Folder).into_iter().chain([Claim::PartOf(folder.path)]));
    decision.facts.members().iter().flat_map(claims_on).chain(folders).chain(sessions(&decision.launch)).collect()
}

/// A guess has no say over a record; nor has a launch inside the tree that stays only for owners who go with the tree.
fn has_a_say(staying: &Decision, condemned: &Decision, doomed: &HashSet<Claim>) -> bool {
    let is_doomed = |owner: &Stat| doomed.contains(&Claim::Process(owner.fingerprint()));
    let goes_with_its_owners = staying.ruling.finding.reason != Reason::Protected
        && staying.facts.live_owners().next().is_some()
        && staying.facts.live_owners().all(is_doomed);
    match staying.launch.label.evidence.cmp(&condemned.launch.label.evidence) {
        Ordering::Less
            if staying.launch.label.evidence < Evidence::Sighting || !condemned.launch.label.kind.is_any_program() =>
        {
            true
        }
        Ordering::Less | Ordering::Equal => {
            !goes_with_its_owners
                || named(&staying.launch).any(|claim| named(&condemned.launch).any(|own| own == claim))
        }
        Ordering::Greater => false,
    }
}

/// Drops a guess at a singleton socket's folder that goes with another launch anyway.
pub fn drop_socket_folders(decisions: &mut Vec<Decision>) {
    let linked: HashSet<PathBuf> =
        decisions.iter().flat_map(|decision| &decision.facts.socket_folders).cloned().collect();
    decisions.retain(|decision| {
        decision.launch.label.evidence != Evidence::Guess
            || decision.launch.dir().is_none_or(|dir| !linked.contains(&dir))
    });
}

/// A stale record that stays only because the folder has a new user has no claim against that user.
fn is_spent(decision: &Decision) -> bool {
    decision.facts.members().is_empty()
        && decision.ruling.finding.reason == Reason::DirInUse
        && decision.facts.users.as_ref().is_ok_and(|users| !users.is_empty())
}

fn named(launch: &Launch) -> impl Iterator<Item = Claim> {
    let parts = &launch.parts;
    let unfingerprinted = parts.main.iter().filter(|main| main.start.is_none()).map(|main| Claim::AnyWithPid(main.pid));
    // Such a tree only has the folders of the browsers in it, which may be listed in their own right.
    let own = parts.folders.iter().filter(|_| !launch.label.kind.is_any_program());
    let folders = own.filter_map(|folder| folder.named().id).map(Claim::Folder);
    let mark = parts.lineage.as_ref().map(|lineage| Claim::Mark(lineage.mark));
    chain!(parts.named_processes().map(Claim::Process), unfingerprinted, folders, mark, sessions(launch))
}

fn surroundings(Decision { launch, facts, .. }: &Decision) -> impl Iterator<Item = Claim> {
    let is_ownerless = facts.owners.iter().all(|(_, it)| matches!(it, Ok(Presence::Dead | Presence::Replaced)));
    let reserved = launch.parts.reserved.iter().filter(move |_| !is_ownerless || launch.terms.doubt.is_some());
    let existing = launch.parts.folders.iter().map(Folder::named).filter(|folder| folder.id.is_some());
    let places = existing.filter_map(|it| Some(it.path.parent()?.to_owned())).chain(reserved.cloned());
    places.flat_map(|place| place.ancestors().map(|above| Claim::PartOf(above.into())).collect_vec())
}

fn sessions(launch: &Launch) -> impl Iterator<Item = Claim> {
    launch.parts.remotes.iter().map(|remote| Claim::Session(remote.session.clone()))
}

fn claims_on(process: &Stat) -> [Claim; 2] {
    [Claim::Process(process.fingerprint()), Claim::AnyWithPid(process.pid)]
}
