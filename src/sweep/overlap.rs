//! Two launches that speak of one thing: the better evidence is listed, and whatever keeps it wins.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::Case;
use crate::cloud::Session;
use crate::judge::Ruling;
use crate::launch::{Evidence, Finding, Launch, Reason, Verdict};
use crate::os::fs::FileId;
use crate::os::process::{self, Fingerprint, Stat};

#[derive(Clone, PartialEq, Eq, Hash)]
enum Claim {
    Process(Fingerprint),
    /// A record that is refused for want of a start time still speaks of whatever has its pid.
    AnyWithPid(process::Pid),
    Folder(FileId),
    /// Something inside this folder.
    PartOf(PathBuf),
    Mark(u64),
    Session(Session),
}

/// Drops each launch that better evidence names too, or whose processes descend from one that it names.
pub fn drop_outranked(mut launches: Vec<Launch>) -> Vec<Launch> {
    launches.sort_by_key(|launch| launch.evidence);
    if launches.last().is_none_or(|launch| launch.evidence == Evidence::Record) {
        return launches;
    }
    let mut best: HashMap<Claim, Evidence> = HashMap::new();
    launches.retain(|launch| {
        let outranked = launch.evidence > Evidence::Record && {
            let living = launch.named_processes().filter_map(|process| process.living().ok()?);
            let lineage = living.flat_map(|process| process::ancestors(&process).chain([process]));
            let mut claims = lineage
                .flat_map(|process| {
                    claims_on(&process).into_iter().chain(process::mark_of(process.pid).map(Claim::Mark))
                })
                .chain(named(launch));
            claims.any(|claim| best.get(&claim).is_some_and(|evidence| *evidence < launch.evidence))
        };
        for claim in named(launch).filter(|_| !outranked) {
            best.entry(claim).or_insert(launch.evidence);
        }
        !outranked
    });
    launches
}

/// Keeps each condemned launch that has a process or a folder in common with one that stays.
pub fn spare_the_shared(cases: &mut [Case]) {
    if cases.iter().all(|case| case.ruling.verdict != Verdict::Reap) {
        return;
    }
    // A spared launch is one more that stays.
    loop {
        let staying = cases.iter().filter(|case| case.ruling.verdict != Verdict::Reap && !is_spent(case));
        let mut claimed: HashMap<Claim, Vec<&Case>> = HashMap::new();
        for case in staying {
            named(&case.launch)
                .chain(surroundings(&case.launch))
                .for_each(|claim| claimed.entry(claim).or_default().push(case));
        }
        let mut spared: Vec<(usize, Finding)> = Vec::new();
        for (index, case) in cases.iter().enumerate().filter(|(_, case)| case.ruling.verdict == Verdict::Reap) {
            let doomed = doomed_with(case);
            let mut others = doomed.iter().filter_map(|claim| claimed.get(claim)).flatten();
            if let Some(other) = others.find(|other| has_a_say(other, case, &doomed)) {
                let Finding { reason, message } = &other.ruling.finding;
                spared.push((index, reason.because(format!("{} has it too: {message}", other.launch.id))));
            }
        }
        if spared.is_empty() {
            return;
        }
        for (index, finding) in spared {
            cases[index].ruling = Ruling::against(finding, std::mem::take(&mut cases[index].ruling.passed));
        }
    }
}

fn doomed_with(case: &Case) -> HashSet<Claim> {
    let folders = case.launch.folders.iter().filter(|folder| folder.ephemeral);
    let folders =
        folders.flat_map(|folder| folder.id.map(Claim::Folder).into_iter().chain([Claim::PartOf(folder.path.clone())]));
    case.facts.members().iter().flat_map(claims_on).chain(folders).chain(sessions(&case.launch)).collect()
}

/// A guess has no say over a record; nor has a launch inside the tree that stays only for owners who go with the tree.
fn has_a_say(staying: &Case, condemned: &Case, doomed: &HashSet<Claim>) -> bool {
    let is_doomed = |owner: &Stat| doomed.contains(&Claim::Process(owner.fingerprint()));
    let goes_with_its_owners = staying.ruling.finding.reason != Reason::Protected
        && staying.live_owners().next().is_some()
        && staying.live_owners().all(is_doomed);
    match staying.launch.evidence.cmp(&condemned.launch.evidence) {
        Ordering::Less => true,
        Ordering::Equal => {
            !goes_with_its_owners
                || named(&staying.launch).any(|claim| named(&condemned.launch).any(|own| own == claim))
        }
        Ordering::Greater => false,
    }
}

/// Drops a guess at a singleton socket's folder that goes with another launch anyway.
pub fn drop_socket_folders(cases: &mut Vec<Case>) {
    let linked: HashSet<PathBuf> = cases.iter().flat_map(|case| &case.socket_folders).cloned().collect();
    cases.retain(|case| {
        case.launch.evidence != Evidence::Guess || case.launch.dir().is_none_or(|dir| !linked.contains(dir))
    });
}

/// A stale record that stays only because the folder has a new user has no claim against that user.
fn is_spent(case: &Case) -> bool {
    case.ruling.finding.reason == Reason::DirInUse && case.facts.users.as_ref().is_ok_and(|users| !users.is_empty())
}

fn named(launch: &Launch) -> impl Iterator<Item = Claim> {
    let unfingerprinted =
        launch.main.iter().filter(|main| main.start.is_none()).map(|main| Claim::AnyWithPid(main.pid));
    let folders = launch.folders.iter().filter_map(|folder| folder.id).map(Claim::Folder);
    launch
        .named_processes()
        .map(Claim::Process)
        .chain(unfingerprinted)
        .chain(folders)
        .chain(launch.lineage.map(|lineage| Claim::Mark(lineage.mark)))
        .chain(sessions(launch))
}

fn surroundings(launch: &Launch) -> impl Iterator<Item = Claim> {
    let existing = launch.folders.iter().filter(|folder| folder.id.is_some());
    existing.flat_map(|folder| folder.path.ancestors().skip(1)).map(|above| Claim::PartOf(above.to_owned()))
}

fn sessions(launch: &Launch) -> impl Iterator<Item = Claim> {
    launch.remotes.iter().map(|remote| Claim::Session(remote.session.clone()))
}

fn claims_on(process: &Stat) -> [Claim; 2] {
    [Claim::Process(process.fingerprint()), Claim::AnyWithPid(process.pid)]
}
