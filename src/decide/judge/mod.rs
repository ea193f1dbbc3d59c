//! The verdict on one launch, from its facts alone: no view, no clock, and no producer's name.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use super::facts::Facts;
use super::identity::{Identity, Presence};
use super::{History, KEPT};
use crate::config::Protect;
use crate::launch::{Cause, Evidence, Finding, Folder, Gauge, Launch, Owner, Reason, Role, Verdict};
use crate::machine::{Entry, Fingerprint, Stat, Unknown};
use crate::{text, tools};

#[must_use]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub verdict: Verdict,
    pub finding: Finding,
    /// The checks that it passed on the way, in order.
    pub passed: Vec<String>,
    /// When only time stands in the way: how much.
    pub ripe_in: Option<Duration>,
}

/// All that bears on a verdict besides the launch and its facts.
pub struct Circumstances<'a> {
    pub protect: &'a Protect,
    pub history: &'a History,
    /// The processes that this same sweep will end.
    pub doomed: &'a HashSet<Fingerprint>,
    /// What keeps another launch that has a process or a folder in common with it.
    pub shared: Option<&'a Finding>,
    /// A record that could not be read.
    pub unread: Option<&'a Unknown>,
}

/// A check either passes, with words for `explain` if it had anything to look at, or decides.
type Check = Result<Option<String>, Finding>;
type CheckFn = fn(&Launch, &Facts, &Circumstances<'_>) -> Check;

/// These need no fact but the owners.
const FIRST_CHECKS: [CheckFn; 3] = [declared_protection, owners, objection];
const FURTHER_CHECKS: [CheckFn; 8] = [identity, observed_protection, lock, clients, work, users, wait, other_records];
/// Those that a person's word does not lift: all but the owners, the clients, the work and the wait.
const LASTING_CHECKS: [CheckFn; 7] =
    [declared_protection, objection, identity, observed_protection, lock, users, other_records];

pub fn judge(launch: &Launch, facts: &Facts, circumstances: &Circumstances<'_>) -> Ruling {
    by_checks(FIRST_CHECKS.iter().chain(&FURTHER_CHECKS), launch, facts, circumstances)
}

pub fn judge_as_asked(launch: &Launch, facts: &Facts, circumstances: &Circumstances<'_>) -> Ruling {
    by_checks(&LASTING_CHECKS, launch, facts, circumstances)
}

fn by_checks<'a>(
    checks: impl IntoIterator<Item = &'a CheckFn>,
    launch: &Launch,
    facts: &Facts,
    circumstances: &Circumstances<'_>,
) -> Ruling {
    let mut passed: Vec<String> = Vec::new();
    for check in checks {
        match check(launch, facts, circumstances) {
            Ok(words) => passed.extend(words),
            Err(finding) => {
                let is_waiting = wait(launch, facts, circumstances).as_ref() == Err(&finding);
                let wait = launch.terms.wait.as_ref().zip(facts.idle.as_ref().ok()).filter(|_| is_waiting);
                let ripe_in = wait.map(|(wait, idle)| wait.period.saturating_sub(idle.unused_for));
                return Ruling { ripe_in, ..Ruling::against(finding, passed) };
            }
        }
    }
    let parts = &launch.parts;
    let finding = match facts.identity {
        _ if launch.terms.cause.reason == Cause::Asked => launch.terms.cause.clone().into(),
        Ok(Identity::Gone) if parts.companions.is_empty() && parts.lineage.is_none() && parts.remotes.is_empty() => {
            Reason::AlreadyGone.because("its owner is dead, and only files are left")
        }
        _ => launch.terms.cause.clone().into(),
    };
    Ruling { finding, passed, ..Ruling::presumed() }
}

/// Whether the verdict is clear without a closer look, so that a healthy or protected launch gets none.
pub fn is_settled(launch: &Launch, facts: &Facts, circumstances: &Circumstances<'_>) -> bool {
    FIRST_CHECKS.iter().any(|check| check(launch, facts, circumstances).is_err())
}

impl Ruling {
    /// What every launch begins with, until a check says otherwise.
    pub(super) fn presumed() -> Self {
        Self { verdict: Verdict::Reap, finding: Reason::OwnerDead.because(""), passed: Vec::new(), ripe_in: None }
    }

    pub(super) fn against(finding: Finding, passed: Vec<String>) -> Self {
        Self { verdict: finding.reason.verdict(), finding, passed, ripe_in: None }
    }
}

fn declared_protection(launch: &Launch, _: &Facts, circumstances: &Circumstances<'_>) -> Check {
    let (protect, Launch { label, parts, .. }) = (circumstances.protect, launch);
    if protect.launches.contains(&label.id) || parts.named_processes().any(|it| protect.processes.contains(&it)) {
        return Err(Reason::Protected.because(format!("it {KEPT}")));
    }
    let files = parts.files.iter().map(Entry::path).chain(label.record.clone());
    // A protected path inside a home does not protect all of the home's launches.
    let above_its_home =
        protect.paths.iter().filter(|path| label.home.as_ref().is_some_and(|home| home.starts_with(path)));
    let paths = parts.folders.iter().map(Folder::path).chain(files).chain(above_its_home.cloned());
    unprotected(paths, parts.ports.iter().copied(), protect).map(|()| None)
}

fn owners(_: &Launch, facts: &Facts, _: &Circumstances<'_>) -> Check {
    let mut unknown: Option<Finding> = None;
    let mut gone: Vec<String> = Vec::new();
    for (owner, presence) in &facts.owners {
        let Owner { role, pid, .. } = owner;
        match presence {
            Ok(Presence::Alive(process)) => {
                let reason = if owner.role == Role::Holder { Reason::HolderAlive } else { Reason::OwnerAlive };
                return Err(
                    reason.because(format!("its {role} {} (pid {pid}) is alive", tools::short_name(&process.name)))
                );
            }
            Ok(Presence::Replaced) => gone.push(format!("its {role} is dead: pid {pid} is now another process")),
            Ok(Presence::Dead) => gone.push(format!("its {role} (pid {pid}) is dead")),
            Err(why) => unknown = Some(why.clone().into()),
        }
    }
    unknown.map_or_else(|| Ok((!gone.is_empty()).then(|| gone.join("; "))), Err)
}

/// Of an earlier sweep, or of its source.
fn objection(launch: &Launch, _: &Facts, circumstances: &Circumstances<'_>) -> Check {
    circumstances.history.hold.clone().or(launch.terms.doubt.clone().map(Into::into)).map_or(Ok(None), Err)
}

fn identity(launch: &Launch, facts: &Facts, _: &Circumstances<'_>) -> Check {
    let noun = launch.label.kind;
    let pid = launch.label.pid.map_or_else(String::new, |pid| format!("pid {pid}"));
    match facts.identity.clone()? {
        Identity::Absent => Ok(None),
        Identity::Gone => Ok(Some(format!("the {noun} that had {pid} is gone"))),
        Identity::Verified(main) => {
            Ok(Some(format!("{pid} is still that {noun}: it started at tick {}", main.start.0)))
        }
        Identity::Unfingerprinted => {
            Err(Reason::NoFingerprint
                .because(format!("{pid} exists, and the record has no start time that identifies it")))
        }
        Identity::OtherUser => Err(Reason::OtherUser.because(format!("{pid} belongs to another user"))),
        Identity::OtherCommand => {
            Err(Reason::ArgvMismatch.because(format!("the command line of {pid} is not the recorded {noun}'s")))
        }
    }
}

fn observed_protection(_: &Launch, facts: &Facts, circumstances: &Circumstances<'_>) -> Check {
    if facts.family.as_ref().map_err(Clone::clone)?.holds_reaper {
        return Err(Reason::Protected.because("reaper itself runs inside it"));
    }
    if let Some(Stat { name, pid, .. }) = &facts.kept_on_purpose {
        return Err(Reason::Protected.because(format!("{name} (pid {pid}) {}", tools::ASKED_TO_KEEP)));
    }
    let is_kept = |member: &&Stat| circumstances.protect.processes.contains(&member.fingerprint());
    if let Some(Stat { name, pid, .. }) = facts.members().iter().find(is_kept) {
        return Err(Reason::Protected.because(format!("{name} (pid {pid}) {KEPT}")));
    }
    // Working in a home is no use of all that is protected below it.
    let is_worked_in = |path: &&PathBuf| facts.working_folders.iter().any(|folder| folder.starts_with(path));
    let worked_in = circumstances.protect.paths.iter().filter(is_worked_in).cloned();
    let ports = facts.ports.clone()?.into_iter().map(|port| port.number);
    unprotected(facts.profiles.clone()?.into_iter().chain(worked_in), ports, circumstances.protect)?;
    Ok(Some("none of its paths or ports is protected".to_owned()))
}

pub(super) fn unprotected(
    mut paths: impl Iterator<Item = PathBuf>,
    mut ports: impl Iterator<Item = u16>,
    protect: &Protect,
) -> Result<(), Finding> {
    let path = paths.find_map(|path| protect.covering(&path)).map(|path| path.display().to_string());
    let port = ports.find(|port| protect.ports.contains(port)).map(|port| format!("its port {port}"));
    path.or(port).map_or(Ok(()), |what| Err(Reason::Protected.because(format!("{what} is protected"))))
}

fn lock(launch: &Launch, facts: &Facts, _: &Circumstances<'_>) -> Check {
    if facts.busy.clone()? {
        return Err(Reason::Busy.because("its producer or another sweep holds the lock"));
    }
    Ok(launch.terms.lock.as_ref().map(|_| "nobody else holds its lock".to_owned()))
}

fn clients(_: &Launch, facts: &Facts, circumstances: &Circumstances<'_>) -> Check {
    let clients = facts.clients.as_ref().map_err(Clone::clone)?;
    match clients.iter().find(|client| client.stays(circumstances.doomed)) {
        Some(client) => Err(Reason::ClientConnected.because(&client.doing)),
        None if facts.members().is_empty() => Ok(None),
        None if clients.is_empty() => Ok(Some("no client is connected".to_owned())),
        None => Ok(Some("its only clients are reaped by the same sweep".to_owned())),
    }
}

fn work(_: &Launch, facts: &Facts, circumstances: &Circumstances<'_>) -> Check {
    // The teardown needs it for its second look.
    facts.work.clone()?;
    let awaited = facts.counterparts.as_ref().map_err(Clone::clone)?.iter().find(|it| it.stays(circumstances.doomed));
    awaited.map_or(Ok(None), |awaited| Err(Reason::Working.because(&awaited.doing)))
}

fn users(launch: &Launch, facts: &Facts, circumstances: &Circumstances<'_>) -> Check {
    match facts.users.as_ref().map_err(Clone::clone)?.iter().find(|user| user.stays(circumstances.doomed)) {
        Some(user) => Err(Reason::DirInUse.because(&user.doing)),
        None if launch.parts.folders.is_empty() || !facts.has_only_files(launch) => Ok(None),
        None => Ok(Some("nobody uses its folder".to_owned())),
    }
}

fn wait(launch: &Launch, facts: &Facts, _: &Circumstances<'_>) -> Check {
    let Some(wait) = &launch.terms.wait else { return Ok(None) };
    let waited = facts.idle.clone()?.unused_for;
    let (so_far, period) = (text::span(waited), text::span(wait.period));
    if waited >= wait.period {
        return Ok(Some(format!("it has waited {so_far}, and {period} is enough")));
    }
    let reason = match launch.terms.cause.reason {
        _ if matches!(wait.gauge, Gauge::Work(_)) => Reason::RecentlyUsed,
        Cause::Idle => Reason::RecentlyUsed,
        Cause::BadRecord => Reason::BadRecord,
        Cause::Foreign => Reason::Foreign,
        _ => Reason::TooYoung,
    };
    Err(reason.because(format!("{} ({so_far} of {period})", wait.until_then)))
}

/// A record that cannot be read may speak of anything that is only guessed at.
fn other_records(launch: &Launch, _: &Facts, circumstances: &Circumstances<'_>) -> Check {
    match (circumstances.shared, circumstances.unread.filter(|_| launch.label.evidence != Evidence::Record)) {
        (Some(finding), _) => Err(finding.clone()),
        (None, Some(why)) => Err(Reason::Unknown.because(format!("a record may keep it: {why}"))),
        (None, None) => Ok(None),
    }
}
