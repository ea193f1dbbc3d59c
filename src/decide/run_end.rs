//! What the end of a run leaves running, and what it lets finish.

use std::collections::HashSet;
use std::path::PathBuf;

use super::clients::Clients;
use super::facts::Outsider;
use super::family::{self, is_a_browser};
use super::ports;
use crate::launch::Launch;
use crate::machine::{Fact, Fingerprint, Kind, Pid, Role, Stat, TcpState, View};
use crate::tools::{self, Pane};

/// The servers that have detached themselves and that an outsider uses, or may: tmux, a key agent, a shared browser.
pub fn shared_servers(view: &View, launch: &Launch, members: &[Stat]) -> Fact<Vec<(Stat, String)>> {
    let Some(lineage) = launch.parts.lineage else { return Ok(Vec::new()) };
    let pids = family::pids(members);
    let is_the_jobs = |leader: Pid| {
        !pids.contains(&leader)
            && view.living(leader).is_ok_and(|leader| leader.is_some_and(|leader| leader.start <= lineage.since))
    };
    let is_detached =
        |process: &Stat| pids.contains(&process.pid) && process.session.is_some_and(|leader| !is_the_jobs(leader));
    let command = launch.parts.main.as_ref().map(|main| main.pid);
    let mut servers: Vec<(Stat, String)> = Vec::new();
    // What is left running is an outsider to the rest, and may use some of that in turn.
    loop {
        let (spared, before) = (all_that_they_need(view, launch, &servers, members)?, servers.len());
        let doomed: HashSet<Pid> = pids.difference(&spared).copied().collect();
        let search = Clients { view, launch, members: &doomed };
        for member in members.iter().filter(|member| doomed.contains(&member.pid) && Some(member.pid) != command) {
            let why = match is_detached(member) {
                true => outside_use(&search, member).unwrap_or_else(|unknown| Some(unknown.0)),
                false => use_by(&spared, &search, member),
            };
            let Some(why) = why else { continue };
            // A worker may hold the connection for its master, and a driver closes its browser as it stops.
            let drives_it = |above: &Stat| Some(above.pid) == member.parent && is_a_browser(view, member);
            let is_a_master = |above: &Stat| {
                Some(above.pid) != command && (is_detached(above) || (pids.contains(&above.pid) && drives_it(above)))
            };
            let master = view.ancestors(member).take_while(is_a_master).last().unwrap_or_else(|| member.clone());
            if servers.iter().all(|(known, _)| known.pid != master.pid) {
                servers.push((master, why));
            }
        }
        if servers.len() == before {
            return Ok(servers);
        }
    }
}

/// Of a member that would otherwise end whoever uses it.
fn use_by(spared: &HashSet<Pid>, search: &Clients<'_>, member: &Stat) -> Option<String> {
    let clients = (!spared.is_empty()).then(|| clients_of(search, member, true).ok())??;
    let is_spared = |client: &Outsider| client.process.is_some_and(|client| spared.contains(&client.pid));
    clients.into_iter().find(is_spared).map(|client| client.doing)
}

fn clients_of(search: &Clients<'_>, member: &Stat, on_ports: bool) -> Fact<Vec<Outsider>> {
    let mut clients = search.on_unix_sockets(member)?;
    if on_ports {
        for server in ports::servers(search.view, std::slice::from_ref(member))? {
            clients.extend(search.on_ports(&server)?);
        }
    }
    Ok(clients)
}

/// A dev server's TCP clients do not keep it; those of a browser, or of a driver above one, do.
fn outside_use(search @ Clients { view, .. }: &Clients<'_>, member: &Stat) -> Fact<Option<String>> {
    let has_a_browser =
        family::with_descendants(view, vec![member.clone()])?.iter().any(|below| is_a_browser(view, below));
    let clients = clients_of(search, member, has_a_browser)?;
    // The run has started tmux for its first session. Nothing shows who asked for a later one.
    let is_a_later_pane =
        |child: &Stat| view.environment(child.pid).is_ok_and(|its| tools::is_in_a_later_session(&its, member.pid));
    let session = view
        .tree()?
        .children(member.pid)
        .any(is_a_later_pane)
        .then(|| "it has a session that may be another's".to_owned());
    Ok(clients.into_iter().next().map(|client| client.doing).or(session))
}

/// Those of them whose home is the run's own folder, or may be.
pub fn at_home(view: &View, launch: &Launch, servers: &[(Stat, String)]) -> Vec<Outsider> {
    let is_the_runs = |home: PathBuf| launch.parts.folders.iter().any(|folder| home.starts_with(folder.path()));
    let lives_there =
        |server: &&Stat| view.environment(server.pid).map_or(true, |its| its.path("HOME").is_some_and(is_the_runs));
    let residents = servers.iter().map(|(server, _)| server).filter(lives_there);
    residents.filter_map(|server| Outsider::named(view, server.pid, "has its home in the folder")).collect()
}

/// Those servers with their own families, what was started from their panes, and what reads from them.
pub fn all_that_they_need(
    view: &View,
    launch: &Launch,
    servers: &[(Stat, String)],
    members: &[Stat],
) -> Fact<HashSet<Pid>> {
    if servers.is_empty() {
        return Ok(HashSet::new());
    }
    let servers: Vec<Stat> = servers.iter().map(|(server, _)| server.clone()).collect();
    let pids = family::pids(&servers);
    let is_needed = |member: &&Stat| {
        view.environment(member.pid).ok().as_ref().and_then(Pane::of).is_some_and(|pane| pids.contains(&pane.server))
            || view
                .other_end(member.pid, 0)
                .ok()
                .flatten()
                .is_some_and(|writers| writers.iter().any(|writer| pids.contains(writer)))
    };
    let roots = servers.iter().chain(members.iter().filter(is_needed)).cloned().collect();
    Ok(family::pids(&family::with_helpers(view, launch, family::with_descendants(view, roots)?)?))
}

/// The filters that the command wrote to, as in `exec > >(gzip >log)`, with their children. Each ends with its input.
pub fn draining(view: &View, launch: &Launch, members: &[Stat]) -> Fact<HashSet<Fingerprint>> {
    let command = launch.parts.main.as_ref().map(|main| main.pid);
    let is_a_filter =
        |member: &&Stat| Some(member.pid) != command && reads_a_pipe(view, member.pid) && !listens(view, member.pid);
    let filters = members.iter().filter(|_| launch.parts.lineage.is_some()).filter(is_a_filter).cloned().collect();
    Ok(family::with_descendants(view, filters)?.iter().map(Stat::fingerprint).collect())
}

/// Or a socket pair, which is what Node.js makes. The run's own input is not the command's output.
fn reads_a_pipe(view: &View, pid: Pid) -> bool {
    let input = view.descriptor(pid, 0);
    let is_a_fifo = |file: &PathBuf| view.meta(file).ok().flatten().is_some_and(|file| file.kind == Kind::Fifo);
    (matches!(input, Ok(Some(_))) && input != view.descriptor(view.host.reaper, 0))
        || view.read_files(pid).is_ok_and(|files| files.iter().any(is_a_fifo))
}

fn listens(view: &View, pid: Pid) -> bool {
    view.tcp_sockets_of(pid).ok().flatten().iter().flatten().any(|socket| socket.state == TcpState::Listening)
        || view
            .unix_sockets(pid)
            .ok()
            .flatten()
            .iter()
            .flatten()
            .any(|socket| matches!(socket.role, Role::Listening(_)))
}
