//! Which processes belong to a launch. Each is tied to it by the kernel; none by its name alone.

use std::collections::HashSet;
use std::path::Path;

use super::Census;
use crate::chromium::command;
use crate::launch::{Command, Folder, Launch, Lineage, Main};
use crate::os::process::{self, Channel, Fingerprint, Pid, Stat, Ticks};
use crate::os::snapshot::Tree;
use crate::os::{Fact, signal, unix};

#[derive(Clone, Debug, Default)]
pub struct Family {
    /// Parents come before their children.
    pub members: Vec<Stat>,
    /// How many of the members, at the end of the list, had left the tree.
    pub strays: usize,
    /// `reaper` itself runs inside it.
    pub holds_reaper: bool,
    /// The process groups that a member leads and an outsider is in, as in a shell's pipeline.
    pub shared_groups: Vec<Pid>,
}

impl Family {
    pub(super) fn of(launch: &Launch, main: Option<&Stat>, noted: &[Fingerprint], census: &Census) -> Fact<Self> {
        let mut roots: Vec<Stat> = main.into_iter().cloned().collect();
        for process in launch.companions.iter().chain(noted) {
            roots.extend(process.living()?);
        }
        roots.extend(bearers(launch, census)?);
        if main.is_none() {
            roots.extend(surviving_helpers(launch, census)?);
        }
        if roots.is_empty() || launch.stop.alone {
            let holds_reaper = roots.iter().any(|root| signal::is_off_limits(root.fingerprint()));
            roots.dedup();
            return Ok(Self { members: roots, holds_reaper, ..Self::default() });
        }
        let tree = census.snapshot.tree()?;
        let mut members = with_descendants(roots, tree)?;
        let in_tree = members.len();
        // One crash handler watches another, so it takes two rounds to find both.
        loop {
            let helpers = detached_helpers(launch, &members, census)?;
            if helpers.is_empty() {
                break;
            }
            members = with_descendants([members, helpers].concat(), tree)?;
        }
        let holds_reaper = members.iter().any(|member| signal::is_off_limits(member.fingerprint()));
        let pids: HashSet<Pid> = members.iter().map(|member| member.pid).collect();
        let is_shared = |leader: &Pid| tree.followers(*leader).any(|follower| !pids.contains(&follower.pid));
        let shared_groups = pids.iter().copied().filter(is_shared).collect();
        Ok(Self { strays: members.len() - in_tree, members, holds_reaper, shared_groups })
    }
}

/// The processes that bear a run's mark, or that its keeper has adopted.
pub(super) fn bearers(launch: &Launch, census: &Census) -> Fact<Vec<Stat>> {
    let Some(Lineage { mark, since, adopter }) = launch.lineage else { return Ok(Vec::new()) };
    let bears_it = |process: &&Stat| {
        adopter.is_some_and(|adopter| process.parent == Some(adopter.pid))
            || (process::mark_of(process.pid) == Some(mark)
                && process.fingerprint().living().is_ok_and(|still| still.is_some()))
    };
    let mut bearers: Vec<Stat> =
        census.snapshot.tree()?.all().filter(|process| process.start >= since).filter(bears_it).cloned().collect();
    bearers.sort_by_key(|process| (process.start, process.pid));
    Ok(bearers)
}

/// Helpers normally exit with their browser. Hung ones still have its profile, and the session or group that it led.
fn surviving_helpers(launch: &Launch, census: &Census) -> Fact<Vec<Stat>> {
    let (Some(Main { pid, start: Some(start), command: Command::Profile }), Some(profile)) =
        (&launch.main, launch.folders.first())
    else {
        return Ok(Vec::new());
    };
    let users = census.profiles()?.users(profile);
    if !users.iter().all(|user| user.is_helper) {
        return Ok(Vec::new());
    }
    let mut helpers: Vec<Stat> =
        users.iter().filter_map(|user| process::living(user.pid).transpose()).collect::<Fact<_>>()?;
    helpers.retain(|helper| helper.start >= *start && [helper.session, helper.group].contains(&Some(*pid)));
    Ok(helpers)
}

/// `roots`, then all that is below them, each once.
///
/// The tree is not read in one instant: a pid in it means a process only if it still does afterwards.
pub fn with_descendants(roots: Vec<Stat>, tree: &Tree) -> Fact<Vec<Stat>> {
    let mut seen: HashSet<Pid> = HashSet::new();
    let mut members: Vec<Stat> = roots.into_iter().filter(|root| seen.insert(root.pid)).collect();
    let mut next = 0;
    while let Some(parent) = members.get(next).map(Stat::fingerprint) {
        next += 1;
        let children: Vec<&Stat> = tree.children(parent.pid).filter(|child| child.start >= parent.start).collect();
        if !children.is_empty() && parent.has_its_pid()? {
            members.extend(children.into_iter().filter(|child| seen.insert(child.pid)).cloned());
        }
    }
    Ok(members)
}

/// Processes that left the tree: those in a session that a member leads, Chromium's own helpers, and its crash handlers.
fn detached_helpers(launch: &Launch, members: &[Stat], census: &Census) -> Fact<Vec<Stat>> {
    let tree = census.snapshot.tree()?;
    let pids: HashSet<Pid> = members.iter().map(|member| member.pid).collect();
    let oldest = members.iter().map(|member| member.start).min().unwrap_or(Ticks(u64::MAX));
    let is_outside = |process: &&Stat| process.start >= oldest && !pids.contains(&process.pid);
    let mut tied: Vec<&Stat> = Vec::new();
    for folder in &launch.folders {
        if !has_a_namesake_outside(folder, members, census)? {
            continue;
        }
        let users = census.profiles()?.users(folder);
        // With a second browser on the folder, a helper could be either's.
        if users.iter().all(|user| user.is_helper || pids.contains(&user.pid)) {
            tied.extend(users.iter().filter_map(|user| tree.get(user.pid)).filter(is_outside));
        }
    }
    for leader in members {
        let is_in_its_session = |other: &&Stat| other.session == Some(leader.pid) && other.start >= leader.start;
        let in_session: Vec<&Stat> = tree.followers(leader.pid).filter(is_in_its_session).filter(is_outside).collect();
        if !in_session.is_empty() && leader.fingerprint().has_its_pid()? {
            tied.extend(in_session);
        }
    }
    let handlers = census.crash_handlers()?.iter().filter(is_outside);
    tied.extend(handlers.filter(|handler| handles_crashes_of(handler.pid, launch, members, census)));
    let mut helpers: Vec<Stat> = Vec::new();
    for candidate in tied {
        if candidate.fingerprint().has_its_pid()? {
            helpers.push(candidate.clone());
        }
    }
    Ok(helpers)
}

/// A helper has its browser's name. Finding none on the folder is the usual case, and a cheap one.
fn has_a_namesake_outside(folder: &Folder, members: &[Stat], census: &Census) -> Fact<bool> {
    let browsers = members.iter().take(1).chain(members.iter().filter(|member| command::is_browser_name(&member.name)));
    for name in browsers.map(|browser| browser.name.as_str()).collect::<HashSet<&str>>() {
        let is_outside = |pid: Pid| members.iter().all(|member| member.pid != pid);
        if census.named(name)?.iter().copied().any(is_outside)
            && census.profiles_of_namesakes(name)?.users(folder).iter().any(|user| is_outside(user.pid))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A crash handler's parent is init even while its browser is healthy. What ties the two is the socket it was given.
fn handles_crashes_of(handler: Pid, launch: &Launch, members: &[Stat], census: &Census) -> bool {
    let Ok(argv) = process::argv(handler) else { return false };
    if argv.readings("--database").iter().any(|database| is_in_own_folder(launch, Path::new(database))) {
        return true;
    }
    let client =
        argv.value("--initial-client-fd").and_then(|number| process::descriptor(handler, number.parse().ok()?).ok()?);
    let Some(Channel::Socket(near)) = client else { return false };
    let Some(far) = unix::socket(near).ok().and_then(|socket| socket.peer) else { return false };
    // Its browser's helpers have that socket too, so the first member will do for them all.
    let mut could_hold_it = members.iter().enumerate().filter(|(index, member)| {
        *index == 0 || !process::argv(member.pid).is_ok_and(|argv| command::is_helper(&argv))
    });
    could_hold_it.any(|(_, member)| {
        census.snapshot.descriptors(member.pid).is_ok_and(|open| open.contains(&Channel::Socket(far)))
    })
}

pub(super) fn is_in_own_folder(launch: &Launch, path: &Path) -> bool {
    launch.folders.iter().any(|folder| folder.is_single_use() && path.starts_with(&folder.path))
}
