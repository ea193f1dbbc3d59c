//! The servers that the end of a run leaves running, with all that they need.

use std::collections::HashSet;
use std::path::PathBuf;

use super::clients::{Clients, leads_to_a_browser};
use super::exceptions;
use super::facts::Outsider;
use super::family::{self, is_a_browser};
use crate::engines;
use crate::launch::Launch;
use crate::machine::{Fact, Fingerprint, Pid, Stat, View};
use crate::tools::{self, Pane};

const ANOTHERS_SESSION: &str = "its tmux session may be another's";

/// What an outsider uses, or may: a browser, or a server that has detached itself, such as tmux or a key agent.
/// They are taken out of `members`, with all that they need. No parent that was `asked` to stop counts as a master.
pub fn spare(
    view: &View,
    launch: &Launch,
    members: &mut Vec<Stat>,
    asked: &HashSet<Fingerprint>,
) -> Fact<Vec<(Stat, String)>> {
    let Some(lineage) = &launch.parts.lineage else { return Ok(Vec::new()) };
    let pids = family::pids(members);
    let is_unasked = |it: &Stat| pids.contains(&it.pid) && !asked.contains(&it.fingerprint());
    let may_be_a_server = |it: &&Stat| !launch.parts.is_main(it.pid) && !engines::is_crash_handler(&it.name);
    let mut servers: Vec<(Stat, String)> = Vec::new();
    // What is left running is an outsider to the rest, and may use some of that in turn.
    loop {
        let (spared, before) = (all_that_they_need(view, launch, &servers, members)?, servers.len());
        let search = Clients { view, launch, members: &(&pids - &spared) };
        for member in members.iter().filter(may_be_a_server) {
            let why = match (is_detached(view, launch, member, members), spared.contains(&member.pid)) {
                (is_detached, true) => Ok(is_detached.then(|| "it may belong to another of these".to_owned())),
                _ if family::asks_to_be_kept(view, member) => Ok(Some(format!("it {}", tools::ASKED_TO_KEEP))),
                _ if lineage.kept.contains(&member.fingerprint()) => Ok(Some(format!("it {}", super::KEPT))),
                _ if may_ask_unseen(view, member, &pids) => Ok(Some(tools::may_ask_to_be_kept(member))),
                _ if may_be_anothers(view, launch, member, members) => Ok(Some(ANOTHERS_SESSION.to_owned())),
                (is_detached, false) => outside_use(&search, member, is_detached, &spared),
            };
            // A worker may hold the connection for its master, and a parent that is asked to stop may pass that on.
            let master = view.ancestors(member).take_while(is_unasked).last().unwrap_or(member.clone());
            let is_new = servers.iter().all(|(known, _)| known.pid != master.pid);
            servers.extend(why.unwrap_or_else(|unknown| Some(unknown.0)).filter(|_| is_new).map(|why| (master, why)));
        }
        if servers.len() == before {
            members.retain(|member| !spared.contains(&member.pid));
            return Ok(servers);
        }
    }
}

/// Its variables are withheld, and the run or a shell in it may have given it `REAPER_KEEP`.
fn may_ask_unseen(view: &View, process: &Stat, members: &HashSet<Pid>) -> bool {
    let above = view.ancestors(process).map(|it| it.pid).take_while(|pid| members.contains(pid));
    let hands_it_down = |pid: Pid| {
        view.environment(pid).is_ok_and(|its| tools::asks_to_be_kept(&its)) || view.may_set_keep(pid).unwrap_or(false)
    };
    view.withholds_environment(process.pid) && above.chain([process.pid, view.host.reaper]).any(hands_it_down)
}

/// It is a run's, and has left the session of the job.
pub fn is_detached(view: &View, launch: &Launch, process: &Stat, members: &[Stat]) -> bool {
    let Some((lineage, leader)) = launch.parts.lineage.as_ref().zip(process.session) else { return false };
    members.iter().any(|member| member.pid == leader) || view.seen(leader).is_none_or(|it| it.start > lineage.since)
}

/// Any client keeps these, while a dev server's do not: a browser, a display or what leads to one, and a shared daemon.
fn is_for_everybody(view: &View, member: &Stat, is_detached: bool) -> Fact<bool> {
    let below = family::with_descendants(view, [member.clone()])?;
    Ok((is_detached && view.unix_listeners(member.pid).next().is_some())
        || tools::is_shared_daemon(&view.argv(member.pid).unwrap_or_default())
        || below.iter().any(|it| leads_to_a_browser(view, it) || engines::is_display(&it.name)))
}

fn outside_use(search: &Clients<'_>, member: &Stat, is_detached: bool, spared: &HashSet<Pid>) -> Fact<Option<String>> {
    let view = search.view;
    let mut clients = match (is_for_everybody(view, member, is_detached)?, is_detached) {
        (true, _) => search.on_any_socket(member)?,
        (false, true) => search.on_unix_sockets(member)?,
        (false, false) => return search.among(spared, member),
    };
    // GNU screen keeps no connection, and takes over the terminal of whoever attaches. The job's own is not such a one.
    let terminals = |pid: Pid| view.terminals(pid).unwrap_or_default();
    for terminal in terminals(member.pid).iter().filter(|terminal| !terminals(view.host.reaper).contains(terminal)) {
        let references = view.references()?;
        let outside = references.within(terminal).filter(|(pid, _)| !search.members.contains(pid));
        clients.extend(outside.filter_map(|(pid, _)| Outsider::named(view, pid, "is on a terminal that it holds")));
    }
    clients.into_iter().next().map_or_else(|| search.among(spared, member), |client| Ok(Some(client.doing)))
}

/// A tmux that the run has started has its first session from the run. Nothing shows who asked for a later one.
fn may_be_anothers(view: &View, launch: &Launch, process: &Stat, members: &[Stat]) -> bool {
    let [its, own] = [process.pid, view.host.reaper].map(|pid| view.environment(pid).unwrap_or_default());
    let is_a_member = |pid: Pid| members.iter().any(|member| member.pid == pid);
    let is_an_orphan = !process.parent.is_some_and(is_a_member) && !exceptions::cover_unknown_origin(process);
    let started_it = |tmux: &Stat| {
        process.parent == Some(tmux.pid) || (is_an_orphan && may_come_from(view, launch, tmux, process, members))
    };
    let is_from_its_tmux = match Pane::of(&its) {
        Some(pane) => (is_a_member(pane.server) || view.seen(pane.server).is_none()) && Some(pane) != Pane::of(&own),
        None => members.iter().filter(|it| tools::is_tmux(it) && *it != process).any(started_it),
    };
    is_from_its_tmux && tools::may_be_in_a_later_session(&its)
}

/// What has left its parent looks like any other orphan of the run, unless its environment says more.
fn may_come_from(view: &View, launch: &Launch, server: &Stat, process: &Stat, members: &[Stat]) -> bool {
    tools::comes_from(&view.environment(process.pid).unwrap_or_default(), server)
        .unwrap_or_else(|| process.start >= server.start && is_detached(view, launch, process, members))
}

/// Those of them whose home is the run's own folder, or may be.
pub fn at_home(view: &View, launch: &Launch, servers: &[(Stat, String)]) -> Vec<Outsider> {
    let is_the_runs = |home: PathBuf| launch.parts.folders.iter().any(|folder| home.starts_with(folder.path()));
    let lives_there = |pid: &Pid| view.environment(*pid).map_or(true, |its| its.path("HOME").is_some_and(is_the_runs));
    let residents = servers.iter().map(|(server, _)| server.pid).filter(lives_there);
    residents.filter_map(|pid| Outsider::named(view, pid, "has its home in the folder")).collect()
}

/// Those servers with their own families, what may have been started through them, and the pipelines that they are in.
pub fn all_that_they_need(
    view: &View,
    launch: &Launch,
    servers: &[(Stat, String)],
    members: &[Stat],
) -> Fact<HashSet<Pid>> {
    let feeders: Vec<Pid> = servers.iter().flat_map(|(server, _)| view.writers_to(server.pid)).collect();
    let (tree, mut needed) = (view.tree()?, Vec::new());
    let mut more: Vec<Stat> = servers.iter().map(|(server, _)| server.clone()).collect();
    while !more.is_empty() {
        needed = family::with_helpers(view, launch, [needed, more].concat())?;
        let pids = family::pids(&needed);
        // As tmux does for its panes.
        let starts_programs = |it: &&Stat| tree.children(it.pid).next().is_some() && !is_a_browser(view, it.pid);
        let starters = needed.iter().filter(starts_programs).filter(|it| view.unix_listeners(it.pid).next().is_some());
        let starters: Vec<&Stat> = starters.collect();
        let is_needed = |process @ Stat { pid, .. }: &&Stat| {
            view.writers_to(*pid).iter().any(|writer| pids.contains(writer))
                || feeders.contains(pid)
                || starters.iter().any(|server| may_come_from(view, launch, server, process, members))
        };
        let rest = members.iter().filter(|member| !pids.contains(&member.pid) && !launch.parts.is_main(member.pid));
        more = rest.filter(is_needed).cloned().collect();
    }
    Ok(family::pids(&needed))
}
