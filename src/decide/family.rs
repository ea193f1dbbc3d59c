//! Which processes belong to a launch. Each is tied to it by the kernel; none by its name alone.

use std::collections::HashSet;

use itertools::{Itertools, chain};

use super::facts::Outsider;
use super::{Draining, draining, identity, left_running};
use crate::engines;
use crate::launch::{Command, Launch, Lineage, Main};
use crate::machine::{Channel, Fact, Fingerprint, NamedFolder, Pid, Stat, View};
use crate::tools;

#[derive(Clone, Debug, Default)]
pub struct Family {
    /// Parents come before their children.
    pub members: Vec<Stat>,
    /// How many of the members had left the tree.
    pub strays: usize,
    /// `reaper` itself runs inside it.
    pub holds_reaper: bool,
    /// The process groups that a member leads and an outsider is in, as in a shell's pipeline.
    pub shared_groups: Vec<Pid>,
    pub draining: Draining,
    /// Servers that a run started and others use, each with the words for that. They are no members.
    pub left_running: Vec<(Stat, String)>,
}

impl Family {
    /// `noted` are the processes that an unfinished teardown left.
    pub(super) fn of(view: &View, launch: &Launch, main: Option<&Stat>, noted: &[Fingerprint]) -> Fact<Self> {
        let companions = launch.parts.companions.iter().map(|process| identity::living(view, *process));
        let named: Vec<Stat> =
            companions.chain(noted.iter().map(|process| view.find(*process))).flatten_ok().try_collect()?;
        let helpers = if main.is_none() { surviving_helpers(view, launch)? } else { Vec::new() };
        let roots =
            chain!(main.cloned(), named, bearers(view, launch)?, helpers).unique_by(|root| root.pid).collect_vec();
        let callers = pids(&view.callers()?);
        let is_off_limits = |member: &Stat| member.pid.is_init() || callers.contains(&member.pid);
        if roots.is_empty() || launch.parts.stop.alone {
            return Ok(Self { holds_reaper: roots.iter().any(is_off_limits), members: roots, ..Self::default() });
        }
        let mut members = with_helpers(view, launch, roots.clone())?;
        let strays = members.len() - with_descendants(view, roots)?.len();
        let left_running = left_running::spare(view, launch, &mut members, &HashSet::new())?;
        let (tree, pids) = (view.tree()?, pids(&members));
        let is_shared = |leader: &Pid| tree.followers(*leader).any(|follower| !pids.contains(&follower.pid));
        Ok(Self {
            strays,
            holds_reaper: members.iter().any(is_off_limits),
            shared_groups: pids.iter().copied().filter(is_shared).collect(),
            draining: draining::among(view, launch, &members)?,
            left_running,
            members,
        })
    }

    /// A browser starts helpers at any time, so also after the processes were listed.
    pub(super) fn has(&self, view: &View, user: &Outsider) -> bool {
        let Some(Ok(Some(process))) = user.process.map(|process| view.find(process)) else { return false };
        let is_member =
            |process: &Stat| self.members.iter().any(|member| member.fingerprint() == process.fingerprint());
        let is_newborn = || view.tree().is_ok_and(|tree| tree.all().all(|listed| listed.pid != process.pid));
        is_member(&process) || (view.ancestors(&process).any(|above| is_member(&above)) && is_newborn())
    }
}

pub(super) fn pids(processes: &[Stat]) -> HashSet<Pid> {
    processes.iter().map(|process| process.pid).collect()
}

/// Those that are not known to be dead.
pub(super) fn living(view: &View, processes: &[Stat]) -> Vec<Stat> {
    processes.iter().filter(|process| view.find(process.fingerprint()) != Ok(None)).cloned().collect()
}

/// The processes that bear a run's mark, or that its keeper has adopted or noted.
pub(super) fn bearers(view: &View, launch: &Launch) -> Fact<Vec<Stat>> {
    let Some(Lineage { mark, since, adopter, ref noted, .. }) = launch.parts.lineage else { return Ok(Vec::new()) };
    let bears_it = |process: &&Stat| {
        (adopter.is_some() && process.parent == adopter)
            || noted.contains(&process.fingerprint())
            || (view.mark(process.pid) == Ok(Some(mark)) && view.has_kept_its_pid(process) == Ok(true))
    };
    let tree = view.tree()?;
    let bearers = tree.all().filter(|process| process.start >= since).filter(bears_it);
    Ok(bearers.sorted_by_key(|process| (process.start, process.pid)).cloned().collect())
}

/// `roots`, then all that is below them, each once.
pub fn with_descendants(view: &View, roots: impl IntoIterator<Item = Stat>) -> Fact<Vec<Stat>> {
    let (tree, mut seen) = (view.tree()?, HashSet::<Pid>::new());
    let mut members: Vec<Stat> = roots.into_iter().filter(|root| seen.insert(root.pid)).collect();
    let mut next = 0;
    while let Some(parent) = members.get(next) {
        next += 1;
        let children: Vec<&Stat> = tree.children(parent.pid).filter(|child| child.start >= parent.start).collect();
        if !children.is_empty() && view.has_kept_its_pid(parent)? {
            members.extend(children.into_iter().filter(|child| seen.insert(child.pid)).cloned());
        }
    }
    Ok(members)
}

/// With their descendants, and what has left the tree: those in a session that a member leads, a browser's helpers,
/// and its crash handlers.
pub(super) fn with_helpers(view: &View, launch: &Launch, mut members: Vec<Stat>) -> Fact<Vec<Stat>> {
    let (tree, handlers) = (view.tree()?, view.once("crash handlers", || view.named(engines::is_crash_handler))?);
    let is_sure = |process: &Stat| view.has_kept_its_pid(process) == Ok(true);
    // One crash handler watches another, so it takes two rounds to find both.
    loop {
        members = with_descendants(view, members)?;
        let (pids, oldest) = (pids(&members), members.iter().map(|member| member.start).min());
        let is_outside = |it: &&Stat| oldest.is_some_and(|oldest| it.start >= oldest) && !pids.contains(&it.pid);
        let mut tied = detached_helpers(view, launch, &members)?;
        for leader in &members {
            let is_in_its_session = |it: &&Stat| it.session == Some(leader.pid) && it.start >= leader.start;
            let followers = tree.followers(leader.pid).filter(is_in_its_session).filter(is_outside);
            tied.extend(followers.filter(|_| is_sure(leader)).cloned());
        }
        let is_its_handler = |handler: &&Stat| handles_crashes_of(view, handler, launch, &members);
        tied.extend(handlers.iter().filter(is_outside).filter(is_its_handler).cloned());
        tied.retain(|helper| is_outside(&helper) && is_sure(helper));
        if tied.is_empty() {
            return Ok(members);
        }
        members.append(&mut tied);
    }
}

/// A helper has its browser's name. Finding none without a parent of that name is the usual case, and a cheap one.
fn detached_helpers(view: &View, launch: &Launch, members: &[Stat]) -> Fact<Vec<Stat>> {
    let browsers = members.iter().take(1).chain(members.iter().filter(|member| engines::is_browser_name(&member.name)));
    let mut helpers: Vec<Stat> = Vec::new();
    // Only a profile ties a helper to a launch.
    for name in browsers.map(|browser| &browser.name).unique().filter(|_| !launch.parts.folders.is_empty()) {
        let detached = view.once(&format!("detached helpers named {name}"), || {
            let namesakes = view.named(|other| other == name)?;
            let pids = pids(&namesakes);
            let is_detached = |process: &Stat| {
                process.parent.is_none_or(|parent| !pids.contains(&parent)) && is_helper(view, process.pid)
            };
            Ok(namesakes.iter().filter(|process| is_detached(process)).cloned().collect::<Vec<Stat>>())
        })?;
        for profile in launch.parts.folders.iter().map(|folder| folder.named()) {
            if detached.iter().any(|helper| runs_on(view, helper.pid, &profile) && !members.contains(helper)) {
                helpers.extend(helpers_on(view, &profile, &pids(members))?);
            }
        }
    }
    Ok(helpers)
}

/// Helpers normally exit with their browser. Hung ones still have its profile, and the session or group that it led.
fn surviving_helpers(view: &View, launch: &Launch) -> Fact<Vec<Stat>> {
    let Some(Main { pid, start: Some(start), command: Command::Profile(profile) }) = &launch.parts.main else {
        return Ok(Vec::new());
    };
    let mut helpers = helpers_on(view, profile, &HashSet::new())?;
    helpers.retain(|helper| helper.start >= *start && [helper.session, helper.group].contains(&Some(*pid)));
    Ok(helpers)
}

/// There are none if a browser that is no member runs on the profile too: a helper could then be either's.
fn helpers_on(view: &View, profile: &NamedFolder, members: &HashSet<Pid>) -> Fact<Vec<Stat>> {
    let mut outside: Vec<Pid> = view.references()?.within(&profile.path).map(|(pid, _)| pid).unique().collect();
    outside.retain(|pid| !members.contains(pid) && runs_on(view, *pid, profile));
    if !outside.iter().all(|pid| is_helper(view, *pid)) {
        return Ok(Vec::new());
    }
    outside.into_iter().filter_map(|pid| view.living(pid).transpose()).collect()
}

pub(super) fn runs_on(view: &View, pid: Pid, profile: &NamedFolder) -> bool {
    view.profiles_of(pid).is_ok_and(|named| named.iter().any(|named| named.is(profile)))
}

pub(super) fn is_a_browser(view: &View, pid: Pid) -> bool {
    view.seen(pid).is_some_and(|process| engines::is_any_browser(&process.name, &view.argv(pid).unwrap_or_default()))
}

pub(super) fn asks_to_be_kept(view: &View, process: &Stat) -> bool {
    view.environment(process.pid).is_ok_and(|its| tools::asks_to_be_kept(&its))
}

pub(super) fn is_helper(view: &View, pid: Pid) -> bool {
    view.argv(pid).is_ok_and(|argv| engines::is_helper(&argv))
}

/// A crash handler's parent is init even while its browser is healthy. What ties the two is the socket it was given.
fn handles_crashes_of(view: &View, handler: &Stat, launch: &Launch, members: &[Stat]) -> bool {
    let argv = view.argv(handler.pid).unwrap_or_default();
    let (folders, socket) = engines::crash_handler_ties(&argv);
    if launch.parts.single_use_folders().any(|own| folders.iter().any(|folder| folder.starts_with(own.path()))) {
        return true;
    }
    let Some(Ok(Some(far @ Channel::Socket(_)))) = socket.map(|it| view.far_end(handler.pid, it)) else { return false };
    // Its browser's helpers have that socket too, so the first member will do for them all.
    let mut could_hold_it = members.iter().take(1).chain(members.iter().filter(|member| !is_helper(view, member.pid)));
    could_hold_it.any(|member| view.has_open(member.pid, far))
}
