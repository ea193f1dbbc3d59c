//! The servers that the end of a run leaves running, with all that they need.

use std::collections::HashSet;
use std::path::PathBuf;

use super::clients::Clients;
use super::facts::Outsider;
use super::family::{self, is_a_browser};
use crate::launch::Launch;
use crate::machine::{Fact, Pid, Stat, View};
use crate::tools::{self, Pane};

/// The servers that have detached themselves and that an outsider uses, or may: tmux, a key agent, a shared browser.
/// They are taken out of `members`, with all that they need.
pub fn spare(view: &View, launch: &Launch, members: &mut Vec<Stat>) -> Fact<Vec<(Stat, String)>> {
    let Some(lineage) = launch.parts.lineage else { return Ok(Vec::new()) };
    let pids = family::pids(members);
    let is_the_jobs =
        |leader: Pid| !pids.contains(&leader) && view.seen(leader).is_some_and(|it| it.start <= lineage.since);
    let is_a_leftover = |process: &Stat| !launch.parts.is_main(process.pid) && pids.contains(&process.pid);
    let mut servers: Vec<(Stat, String)> = Vec::new();
    // What is left running is an outsider to the rest, and may use some of that in turn.
    loop {
        let (spared, before) = (all_that_they_need(view, launch, &servers, members)?, servers.len());
        let search = Clients { view, launch, members: &(&pids - &spared) };
        for member in members.iter().filter(|member| is_a_leftover(member) && !spared.contains(&member.pid)) {
            let why = match member.session.is_none_or(is_the_jobs) {
                true => search.among(&spared, member).map(|client| client.doing),
                false => outside_use(&search, member).unwrap_or_else(|unknown| Some(unknown.0)),
            };
            // A worker may hold the connection for its master, and a parent that is asked to stop may pass that on.
            let master = view.ancestors(member).take_while(is_a_leftover).last().unwrap_or_else(|| member.clone());
            let is_new = servers.iter().all(|(known, _)| known.pid != master.pid);
            servers.extend(why.filter(|_| is_new).map(|why| (master, why)));
        }
        if servers.len() == before {
            members.retain(|member| !spared.contains(&member.pid));
            return Ok(servers);
        }
    }
}

/// A dev server's TCP clients do not keep it; those of a browser, or of a driver above one, do.
fn outside_use(search @ Clients { view, .. }: &Clients<'_>, member: &Stat) -> Fact<Option<String>> {
    let below = family::with_descendants(view, [member.clone()])?;
    let has_a_browser = below.iter().any(|process| is_a_browser(view, process.pid));
    let clients = if has_a_browser { search.on_any_socket(member)? } else { search.on_unix_sockets(member)? };
    // The run has started tmux for its first session. Nothing shows who asked for a later one.
    let is_a_later_pane =
        |child: &Stat| tools::may_be_in_a_later_session(&view.environment(child.pid).unwrap_or_default(), member);
    let is_shared = view.tree()?.children(member.pid).any(is_a_later_pane);
    let client = clients.into_iter().next().map(|client| client.doing);
    Ok(client.or(is_shared.then(|| "it has a session that may be another's".to_owned())))
}

/// Those of them whose home is the run's own folder, or may be.
pub fn at_home(view: &View, launch: &Launch, servers: &[(Stat, String)]) -> Vec<Outsider> {
    let is_the_runs = |home: PathBuf| launch.parts.folders.iter().any(|folder| home.starts_with(folder.path()));
    let lives_there =
        |server: &&Stat| view.environment(server.pid).map_or(true, |its| its.path("HOME").is_some_and(is_the_runs));
    let residents = servers.iter().map(|(server, _)| server).filter(lives_there);
    residents.filter_map(|server| Outsider::named(view, server.pid, "has its home in the folder")).collect()
}

/// Those servers with their own families, what was started from their panes, and the pipelines that they are in.
pub fn all_that_they_need(
    view: &View,
    launch: &Launch,
    servers: &[(Stat, String)],
    members: &[Stat],
) -> Fact<HashSet<Pid>> {
    let across = |pid: Pid, number: i32| view.other_end(pid, number).ok().flatten().unwrap_or_default();
    let pane = |pid: Pid| Pane::of(&view.environment(pid).ok()?);
    let feeders: Vec<Pid> = servers.iter().flat_map(|(server, _)| across(server.pid, 0)).collect();
    let mut needed: Vec<Stat> = Vec::new();
    let mut more: Vec<Stat> = servers.iter().map(|(server, _)| server.clone()).collect();
    while !more.is_empty() {
        needed = family::with_helpers(view, launch, [needed, more].concat())?;
        let pids = family::pids(&needed);
        let readers: Vec<Pid> = pids.iter().flat_map(|&pid| [across(pid, 1), across(pid, 2)]).flatten().collect();
        let is_needed = |Stat { pid, .. }: &&Stat| {
            across(*pid, 0).iter().any(|writer| pids.contains(writer))
                || feeders.contains(pid)
                || readers.contains(pid)
                || pane(*pid).is_some_and(|pane| pids.contains(&pane.server))
        };
        let rest = members.iter().filter(|member| !pids.contains(&member.pid) && !launch.parts.is_main(member.pid));
        more = rest.filter(is_needed).cloned().collect();
    }
    Ok(family::pids(&needed))
}
