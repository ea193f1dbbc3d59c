//! What the end of a run leaves running, and what it lets finish.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::clients::Clients;
use super::facts::Outsider;
use super::family::{self, is_a_browser};
use super::ports;
use crate::launch::{Launch, Lineage};
use crate::machine::{Channel, Fact, Fingerprint, Kind, Meta, Pid, Role, Stat, TcpState, Ticks, View};
use crate::tools::{self, Pane};

/// The servers that have detached themselves and that an outsider uses, or may: tmux, a key agent, a shared browser.
pub fn shared_servers(view: &View, launch: &Launch, members: &[Stat]) -> Fact<Vec<(Stat, String)>> {
    let Some(lineage) = launch.parts.lineage else { return Ok(Vec::new()) };
    let pids = family::pids(members);
    let is_the_jobs = |leader: Pid| {
        !pids.contains(&leader)
            && view.living(leader).is_ok_and(|leader| leader.is_some_and(|leader| leader.start <= lineage.since))
    };
    let is_detached = |process: &Stat| process.session.is_some_and(|leader| !is_the_jobs(leader));
    let mut servers: Vec<(Stat, String)> = Vec::new();
    // What is left running is an outsider to the rest, and may use some of that in turn.
    loop {
        let (spared, before) = (all_that_they_need(view, launch, &servers, members)?, servers.len());
        let doomed: HashSet<Pid> = pids.difference(&spared).copied().collect();
        let search = Clients { view, launch, members: &doomed };
        for member in members.iter().filter(|member| doomed.contains(&member.pid) && !launch.parts.is_main(member.pid))
        {
            let why = match is_detached(member) {
                true => outside_use(&search, member).unwrap_or_else(|unknown| Some(unknown.0)),
                false => use_by(&spared, &search, member),
            };
            let Some(why) = why else { continue };
            // A worker may hold the connection for its master, and a parent that is asked to stop may pass that on.
            let is_a_master = |above: &Stat| !launch.parts.is_main(above.pid) && pids.contains(&above.pid);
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
        |child: &Stat| tools::may_be_in_a_later_session(&view.environment(child.pid).unwrap_or_default(), member);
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
    let (mut needed, mut more): (Vec<Stat>, Vec<Stat>) =
        (Vec::new(), servers.iter().map(|(it, _)| it.clone()).collect());
    while !more.is_empty() {
        needed = family::with_helpers(view, launch, family::with_descendants(view, [needed, more].concat())?)?;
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

/// The filters that the command wrote to, as in `exec > >(gzip >log)`, with their children. Each ends with its input.
pub fn draining(view: &View, launch: &Launch, members: &[Stat]) -> Fact<HashSet<Fingerprint>> {
    let Some(Lineage { since, .. }) = launch.parts.lineage else { return Ok(HashSet::new()) };
    let pids = family::pids(members);
    let may_drain = |it: &Stat| !launch.parts.is_main(it.pid) && pids.contains(&it.pid);
    let reads_a_file = |it: &&Stat| reads_a_file_of_the_run(view, it.pid, since);
    let is_a_filter = |it: &&Stat| (reads_a_pipe(view, it.pid) || reads_a_file(it)) && !listens(view, it.pid);
    let filters: Vec<Stat> = members.iter().filter(|member| may_drain(member)).filter(is_a_filter).cloned().collect();
    // The shell in `(xz <fifo >draft && mv draft log) &` has no input, and a step still to take.
    let on_files = filters.iter().filter(reads_a_file);
    let shells: Vec<Stat> = on_files.flat_map(|filter| view.ancestors(filter).take_while(may_drain)).collect();
    Ok(family::with_descendants(view, filters)?.iter().chain(&shells).map(Stat::fingerprint).collect())
}

/// The servers through which those filters pass their output on, as `ssh` does through its master.
pub fn servers_of_filters(
    view: &View,
    launch: &Launch,
    filters: &HashSet<Fingerprint>,
    members: &[Stat],
) -> Fact<HashSet<Fingerprint>> {
    let filters: HashSet<Pid> = filters.iter().map(|filter| filter.pid).collect();
    let search = Clients { view, launch, members: &HashSet::new() };
    let servers = members.iter().filter(|member| use_by(&filters, &search, member).is_some());
    Ok(family::with_descendants(view, servers.cloned().collect())?.iter().map(Stat::fingerprint).collect())
}

/// As its input, where Node.js puts a socket pair; or one whose writers have gone. The run's own are not the command's.
fn reads_a_pipe(view: &View, pid: Pid) -> bool {
    let open = |pid: Pid| view.descriptors(pid).ok().flatten().unwrap_or_default();
    let is_running_dry = |channel: &Channel| match *channel {
        Channel::Pipe { id, writes: false } => {
            let writer = Channel::Pipe { id, writes: true };
            !open(pid).contains(&writer) && view.holders(writer).unwrap_or_default().is_empty()
        }
        _ => false,
    };
    let mut inputs = open(pid).to_vec();
    inputs.retain(|channel| !open(view.host.reaper).contains(channel));
    inputs.iter().any(|channel| view.descriptor(pid, 0) == Ok(Some(*channel)) || is_running_dry(channel))
}

/// One that was written during the run, or a FIFO. One that was given a FIFO's name may have read and closed it.
fn reads_a_file_of_the_run(view: &View, pid: Pid, since: Ticks) -> bool {
    let meta = |path: &Path| view.meta(path).ok().flatten();
    let is_a_fifo = |file: Meta| file.kind == Kind::Fifo;
    // Files under /proc and /sys have no size, and are dated when they are opened.
    let is_output =
        |file: Meta| file.kind == Kind::RegularFile && file.size > 0 && view.moment_of(file.modified) > since;
    let (argv, cwd) = (view.argv(pid).unwrap_or_default(), view.cwd(pid).unwrap_or_default());
    view.read_files(pid).iter().flatten().filter_map(|file| meta(file)).any(|file| is_a_fifo(file) || is_output(file))
        || argv.words().skip(1).filter_map(|word| meta(&cwd.join(word))).any(is_a_fifo)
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
