//! The verdict on one launch. Pure: no I/O, no clock, and no producer's name.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::time::Duration;

use crate::config::Protect;
use crate::facts::{Facts, Identity};
use crate::launch::{Finding, Launch, Reason, Role, Verdict, Wait};
use crate::os::process::Pid;
use crate::text;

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
    pub victims: &'a HashSet<Pid>,
}

/// What earlier sweeps know of a launch.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Why it is not to be tried now.
    pub hold: Option<Finding>,
    /// For how long its use counter has stood still.
    pub seen_idle: Duration,
    /// How long ago a sweep last saw it with a client.
    pub seen_used: Option<Duration>,
}

/// A check either passes, with words for `explain` if it had anything to look at, or decides.
type Check = Result<Option<String>, Finding>;
type CheckFn = fn(&Launch, &Facts, &Circumstances<'_>) -> Check;

/// These need no fact but the owners.
const FIRST_CHECKS: [CheckFn; 4] = [declared_protection, owners, history, objection];
const FURTHER_CHECKS: [CheckFn; 6] = [identity, observed_protection, lock, clients, users, wait];

pub fn judge(launch: &Launch, facts: &Facts, circumstances: &Circumstances<'_>) -> Ruling {
    let mut passed: Vec<String> = Vec::new();
    for check in FIRST_CHECKS.iter().chain(&FURTHER_CHECKS) {
        match check(launch, facts, circumstances) {
            Ok(words) => passed.extend(words),
            Err(finding) => {
                let is_waiting = |wait: &&Wait| wait.until_then.reason == finding.reason && facts.waited.is_ok();
                let ripe_in = launch
                    .wait
                    .as_ref()
                    .filter(is_waiting)
                    .map(|wait| wait.period.saturating_sub(waited(facts, circumstances).unwrap_or_default()));
                return Ruling { ripe_in, ..Ruling::against(finding, passed) };
            }
        }
    }
    let finding = match facts.identity {
        Ok(Identity::Gone) if launch.companions.is_empty() && launch.lineage.is_none() && launch.remotes.is_empty() => {
            Reason::AlreadyGone.because("its owner is dead, and only files are left")
        }
        _ => launch.cause.clone(),
    };
    Ruling { verdict: Verdict::Reap, finding, passed, ripe_in: None }
}

/// Whether the verdict is clear without a closer look, so that a healthy or protected launch gets none.
pub fn is_settled(launch: &Launch, facts: &Facts, circumstances: &Circumstances<'_>) -> bool {
    FIRST_CHECKS.iter().any(|check| check(launch, facts, circumstances).is_err())
}

impl Ruling {
    /// A keep or a refusal, whatever the reason is.
    pub fn against(finding: Finding, passed: Vec<String>) -> Self {
        Self { verdict: finding.reason.verdict().max(Verdict::Refuse), finding, passed, ripe_in: None }
    }
}

fn declared_protection(launch: &Launch, _: &Facts, circumstances: &Circumstances<'_>) -> Check {
    let protect = circumstances.protect;
    let folders = launch.folders.iter().map(|folder| &folder.path);
    let within_home = launch.home.iter().flat_map(|home| protect.paths.iter().find(|path| home.starts_with(path)));
    let covering = folders.chain(&launch.record).filter_map(|path| protect.covering(path));
    if let Some(path) = covering.chain(within_home.map(|path| path.as_path())).next() {
        return Err(Reason::Protected.because(format!("{} is protected", path.display())));
    }
    unprotected(&launch.ports, protect).map(|()| None)
}

fn owners(launch: &Launch, facts: &Facts, _: &Circumstances<'_>) -> Check {
    let mut unknown: Option<Finding> = None;
    let mut gone: Vec<String> = Vec::new();
    for (index, owner) in launch.owners.iter().enumerate() {
        let (role, pid) = (owner.role.noun(), owner.pid);
        match facts.owners.get(index) {
            Some(Ok(Some(process))) if owner.could_be(process) => {
                let reason = if owner.role == Role::Holder { Reason::HolderAlive } else { Reason::OwnerAlive };
                return Err(reason.because(format!("its {role} {} (pid {pid}) is alive", process.name)));
            }
            Some(Ok(Some(_))) => gone.push(format!("its {role} is dead: pid {pid} is now another process")),
            Some(Ok(None)) => gone.push(format!("its {role} (pid {pid}) is dead")),
            Some(Err(why)) => unknown = Some(why.clone().into()),
            None => unknown = Some(Reason::Unknown.because(format!("its {role} (pid {pid}) could not be looked at"))),
        }
    }
    unknown.map_or_else(|| Ok((!gone.is_empty()).then(|| gone.join("; "))), Err)
}

fn history(_: &Launch, _: &Facts, circumstances: &Circumstances<'_>) -> Check {
    circumstances.history.hold.clone().map_or(Ok(None), Err)
}

fn objection(launch: &Launch, _: &Facts, _: &Circumstances<'_>) -> Check {
    launch.objection.clone().map_or(Ok(None), Err)
}

fn identity(launch: &Launch, facts: &Facts, _: &Circumstances<'_>) -> Check {
    let pid = launch.pid.map_or_else(String::new, |pid| format!("pid {pid}"));
    match facts.identity.clone()? {
        Identity::Absent => Ok(None),
        Identity::Gone => Ok(Some(format!("the {} that had {pid} is gone", launch.noun))),
        Identity::Verified(main) => {
            Ok(Some(format!("{pid} is still that {}: it started at tick {}", launch.noun, main.start.0)))
        }
        Identity::Unfingerprinted => {
            Err(Reason::NoFingerprint
                .because(format!("{pid} exists, and the record has no start time that identifies it")))
        }
        Identity::OtherUser => Err(Reason::OtherUser.because(format!("{pid} belongs to another user"))),
        Identity::OtherCommand => {
            Err(Reason::ArgvMismatch
                .because(format!("the command line of {pid} is not the recorded {}'s", launch.noun)))
        }
    }
}

fn observed_protection(_: &Launch, facts: &Facts, circumstances: &Circumstances<'_>) -> Check {
    if facts.family.as_ref().map_err(Clone::clone)?.holds_reaper {
        return Err(Reason::Protected.because("reaper itself runs inside it"));
    }
    let ports: Vec<u16> = facts.ports.clone()?.iter().map(|port| port.number).collect();
    unprotected(&ports, circumstances.protect)?;
    let profiles = facts.profiles.as_ref().map_err(Clone::clone)?;
    if let Some(path) = profiles.iter().find_map(|profile| circumstances.protect.covering(profile)) {
        return Err(Reason::Protected.because(format!("{} is protected", path.display())));
    }
    Ok(Some("none of its paths or ports is protected".to_owned()))
}

fn unprotected(ports: &[u16], protect: &Protect) -> Result<(), Finding> {
    let protected = ports.iter().find(|port| protect.ports.contains(port));
    protected.map_or(Ok(()), |port| Err(Reason::Protected.because(format!("its port {port} is protected"))))
}

fn lock(launch: &Launch, facts: &Facts, _: &Circumstances<'_>) -> Check {
    if facts.busy.clone()? {
        return Err(Reason::Busy.because("its producer or another sweep holds the lock"));
    }
    Ok(launch.lock.as_ref().map(|_| "nobody else holds its lock".to_owned()))
}

fn clients(_: &Launch, facts: &Facts, circumstances: &Circumstances<'_>) -> Check {
    let clients = facts.clients.as_ref().map_err(Clone::clone)?;
    match clients.iter().find(|client| client.pid.is_none_or(|pid| !circumstances.victims.contains(&pid))) {
        Some(client) => Err(Reason::ClientConnected.because(&client.doing)),
        None if facts.members().is_empty() => Ok(None),
        None if clients.is_empty() => Ok(Some("no client is connected".to_owned())),
        None => Ok(Some("its only clients are reaped by the same sweep".to_owned())),
    }
}

fn users(launch: &Launch, facts: &Facts, _: &Circumstances<'_>) -> Check {
    match facts.users.as_ref().map_err(Clone::clone)?.first() {
        Some(user) => Err(Reason::DirInUse.because(&user.doing)),
        None if launch.folders.is_empty() || !facts.members().is_empty() || !launch.remotes.is_empty() => Ok(None),
        None => Ok(Some("nobody uses its folder".to_owned())),
    }
}

fn wait(launch: &Launch, facts: &Facts, circumstances: &Circumstances<'_>) -> Check {
    let Some(wait) = &launch.wait else { return Ok(None) };
    let waited = waited(facts, circumstances)?;
    let (so_far, period) = (text::span(waited), text::span(wait.period));
    if waited < wait.period {
        let Finding { reason, message } = &wait.until_then;
        return Err(reason.because(format!("{message} ({so_far} of {period})")));
    }
    Ok(Some(format!("it has waited {so_far}, and {period} is enough")))
}

fn waited(facts: &Facts, circumstances: &Circumstances<'_>) -> crate::os::Fact<Duration> {
    Ok(facts
        .waited
        .clone()?
        .max(circumstances.history.seen_idle)
        .min(circumstances.history.seen_used.unwrap_or(Duration::MAX)))
}
