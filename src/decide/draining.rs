//! What a teardown lets finish: the filters that a command or a tracked server wrote to, as in `exec > >(gzip >log)`.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use itertools::{Itertools, chain};
use pathfinding::prelude::bfs_reach;

use super::clients::Clients;
use super::{Condemned, family, left_running};
use crate::launch::{self, Launch};
use crate::machine::{Argv, Channel, Fact, Kind, Meta, Pid, Stat, Ticks, View, listening_ports};
use crate::tools;

#[derive(Clone, Debug, Default)]
pub struct Draining {
    /// With their children. Each ends with its input.
    pub filters: Vec<Stat>,
    /// Those through which they pass their output on, as `ssh` does through its master.
    pub servers: Vec<Stat>,
}

pub fn among(view: &View, launch: &Launch, members: &[Stat]) -> Fact<Draining> {
    let (launch::Kind::Run | launch::Kind::Tracked) = launch.label.kind else { return Ok(Draining::default()) };
    let (pids, since) = (family::pids(members), launch.parts.lineage.as_ref().map(|run| run.since));
    let is_a_leftover = |it: &Stat| !launch.parts.names(it) && pids.contains(&it.pid);
    let reads_a_file = |it: &&Stat| reads_a_file_of_the_run(view, it.pid, since);
    // The input that all of them have inherited is nobody's own, unless one of them writes to it.
    let first = members.first().filter(|_| since.is_none()).map_or(view.host.reaper, |first| first.pid);
    let is_fed = |pid: Pid| view.other_end(pid, 0).into_iter().flatten().flatten().any(|end| pids.contains(&end));
    let has_an_input = |it: &&Stat| may_have_an_input(view, it.pid, first) || reads_a_file(it) || is_fed(it.pid);
    // A filter may listen too, as `ssh` does for a forwarded port.
    let is_a_server = |it: &Stat| {
        may_listen(view, it.pid)
            && (left_running::is_detached(view, launch, it, members)
                || family::is_a_browser(view, it.pid)
                || tools::is_driver(&it.name, &Argv::default()))
    };
    let is_a_filter = |it: &&Stat| is_a_leftover(it) && has_an_input(it) && !is_a_server(it);
    let own: Vec<Stat> = members.iter().filter(is_a_filter).cloned().collect();
    let mut filters = family::with_descendants(view, own.clone())?;
    // The shell in `(xz <fifo >draft && mv draft log) &` has no input, and a step still to take.
    filters.extend(own.iter().filter(reads_a_file).flat_map(|filter| view.ancestors(filter).take_while(is_a_leftover)));
    // So has any parent that only waits for filters, as once the stage that read the FIFO has exited.
    for parent in members.iter().rev().filter(|it| is_a_leftover(it) && !filters.contains(it)).collect_vec() {
        let children = view.tree()?.children(parent.pid).cloned().collect_vec();
        let is_awaited = |child: &Stat| filters.contains(child) && !view.writers_to(child.pid).contains(&parent.pid);
        if !children.is_empty() && children.iter().all(is_awaited) && !may_listen(view, parent.pid) {
            filters.push(parent.clone());
        }
    }
    let (search, users) = (Clients { view, launch, members: &HashSet::new() }, family::pids(&filters));
    let servers = members.iter().filter(|member| search.among(&users, member) != Ok(None));
    Ok(Draining { servers: family::with_descendants(view, servers.cloned())?, filters })
}

impl Condemned {
    /// Who is to be asked next while its filters do not finish: those of `members` that wait for the fewest others.
    pub fn next_to_ask(&self, view: &View, members: &[Stat]) -> Vec<Stat> {
        let (members, filters) = (family::living(view, members), &self.family().draining.filters);
        let search = Clients { view, launch: self.launch(), members: &HashSet::new() };
        let awaited_by = |member: &Stat| {
            let clients = search.on_any_socket(member).into_iter().flatten().filter_map(|it| Some(it.process?.pid));
            // A shell waits for what its filter waits for, unless the shell itself feeds that filter.
            let below = filters.iter().filter(|filter| view.descends(filter, member.fingerprint()));
            let upstream = below.map(|filter| bfs_reach(filter.pid, |pid| view.writers_to(*pid)).skip(1).collect_vec());
            let theirs = upstream.filter(|all| !all.contains(&member.pid));
            (member.pid, chain!(view.writers_to(member.pid), clients, theirs.flatten()).collect())
        };
        let awaited: HashMap<Pid, Vec<Pid>> = members.iter().map(awaited_by).collect();
        let next = |pid: &Pid| awaited[pid].iter().copied().filter(|other| awaited.contains_key(other));
        members.into_iter().min_set_by_key(|member| bfs_reach(member.pid, next).count())
    }
}

/// One of its own, which it may have read and closed; or any pipe whose writers have gone. Not what `first` handed down.
fn may_have_an_input(view: &View, pid: Pid, first: Pid) -> bool {
    let Ok(Some(open)) = view.descriptors(pid) else { return true };
    let is_running_dry = |channel: &Channel| match *channel {
        Channel::Pipe { id, writes: false } => {
            view.holders(Channel::Pipe { id, writes: true }).unwrap_or_default().is_empty()
        }
        _ => false,
    };
    let is_a_device_or_shared = |file: &Path| file.starts_with("/dev") || view.file_at(first, 0).as_deref() == Ok(file);
    let mut own = open.iter().filter(|(number, channel)| view.descriptor(first, **number) != Ok(Some(**channel)));
    own.any(|(number, channel)| *number == 0 || is_running_dry(channel))
        || !(open.contains_key(&0) || view.file_at(pid, 0).is_ok_and(|file| is_a_device_or_shared(&file)))
}

/// One that was written during the run, or a FIFO. One that was given a FIFO's name may have read and closed it.
fn reads_a_file_of_the_run(view: &View, pid: Pid, since: Option<Ticks>) -> bool {
    // Files under /proc and /sys have no size, and are dated when they are opened.
    let is_new = |file: Meta| since.is_some_and(|since| view.moment_of(file.modified) > since);
    let is_output = |file: Meta| file.kind() == Kind::RegularFile && file.size > 0 && is_new(file);
    let is_input = |file: &PathBuf| view.is_fifo(file) || view.meta(file).is_ok_and(|it| it.is_some_and(is_output));
    let (argv, cwd) = (view.argv(pid).unwrap_or_default(), view.cwd(pid).unwrap_or_default());
    view.read_files(pid).iter().flatten().any(is_input)
        || argv.words().skip(1).any(|word| view.is_fifo(&cwd.join(word)))
}

fn may_listen(view: &View, pid: Pid) -> bool {
    let Ok(Some(sockets)) = view.tcp_sockets_of(pid) else { return true };
    !listening_ports(&sockets).is_empty() || view.unix_listeners(pid).next().is_some()
}
