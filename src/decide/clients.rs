//! The rule for a process: it is in use when an outsider is connected to any of its listening sockets. Where no record
//! speaks, also when an outsider holds its input or its terminal, or was told to use it as its display.

use std::collections::HashSet;

use itertools::Itertools;
use pathfinding::prelude::bfs_reach;

use super::facts::Outsider;
use super::family::{self, Family, is_a_browser};
use super::ports::{self, Port, Server};
use super::{exceptions, siblings};
use crate::engines;
use crate::launch::{Evidence, Kind, Launch};
use crate::machine::{Channel, Fact, Pid, Role, Stat, TcpSocket, TcpState, UnixSocket, Unknown, View, peers};

/// Finds the clients of a launch's processes that are not among `members`.
pub struct Clients<'a> {
    pub view: &'a View,
    pub launch: &'a Launch,
    pub members: &'a HashSet<Pid>,
}

/// Any member's socket counts: a driver or a relay may stand in front of the browser's.
pub fn of(view: &View, launch: &Launch, family: &Family, servers: &[Server<'_>]) -> Fact<Vec<Outsider>> {
    let search = Clients { view, launch, members: &family::pids(&family.members) };
    let has_a_browser = || servers.iter().any(|server| leads_to_a_browser(view, server.process));
    let (is_covered, is_tracked) =
        (exceptions::cover_clients(launch, has_a_browser), launch.label.kind == Kind::Tracked);
    let mut clients: Vec<Outsider> = Vec::new();
    for server @ Server { process, .. } in servers.iter().filter(|_| is_tracked || !is_covered) {
        // A browser ends with its display, its compositor or its bus.
        if is_covered && !engines::is_display(&process.name) {
            let unknown = |_: Unknown| vec![Outsider::unnamed("may be connected to it")];
            let by_socket = search.by_unix_socket(process).unwrap_or_else(|unknown| vec![Err(unknown)]);
            let all = by_socket.into_iter().flat_map(|clients| clients.unwrap_or_else(unknown));
            clients.extend(all.filter(|client| may_be_a_browser(view, client.process.map(|it| it.pid))));
            continue;
        }
        clients.extend(search.on_ports(server)?);
        clients.extend(search.on_unix_sockets(process)?);
        if let Some(pipe) = engines::debugging_pipe(&view.argv(process.pid)?) {
            clients.extend(search.holding(view.far_end(process.pid, pipe)?, "holds its debugging pipe")?);
        }
        if launch.label.evidence == Evidence::Record || !launch.parts.names(process) {
            continue;
        }
        clients.extend(search.told_of(process)?);
        if !exceptions::cover_input_and_terminal(launch) {
            clients.extend(search.holding(view.far_end(process.pid, 0)?, "holds its input")?);
            clients.extend(process.has_terminal.then(|| Outsider::unnamed("holds its terminal")));
        }
    }
    if servers.iter().any(|server| !server.ports.is_empty()) {
        clients.extend(siblings::open_page(view, launch, family)?);
    }
    clients.retain(|client| !family.has(view, client));
    Ok(clients)
}

/// It is one, or its connections lead to one or to a display, as those of a relay, an MCP server or a VNC server do.
pub fn leads_to_a_browser(view: &View, process: &Stat) -> bool {
    let is_a_display = |pid: Pid| view.seen(pid).is_some_and(|it| engines::is_display(&it.name));
    let is_on_a_display = |pid: Pid| {
        let far_ends = view.unix_sockets(pid).into_iter().flatten().flatten().filter_map(|socket| socket.peers);
        far_ends.flatten().filter_map(|far| view.holders(Channel::Socket(far)).ok()).flatten().any(is_a_display)
    };
    let next = |end: &Option<Pid>| end.map_or(Vec::new(), |pid| view.upstream(pid).unwrap_or(vec![None]));
    bfs_reach(Some(process.pid), next).any(|end| may_be_a_browser(view, end) || end.is_some_and(is_on_a_display))
}

/// One that cannot be named may be, while any browser's sockets are closed to us or of another network.
fn may_be_a_browser(view: &View, pid: Option<Pid>) -> bool {
    let is_closed = |pid: Pid| !matches!((view.descriptors(pid), view.is_on_our_network(pid)), (Ok(Some(_)), Ok(true)));
    let is_unseen = |it: &Stat| is_a_browser(view, it.pid) && !family::is_helper(view, it.pid) && is_closed(it.pid);
    match pid {
        Some(pid) => is_a_browser(view, pid),
        None => view.once("any unseen browser", || Ok(view.tree()?.all().any(is_unseen))).map_or(true, |any| *any),
    }
}

impl Clients<'_> {
    pub fn on_any_socket(&self, member: &Stat) -> Fact<Vec<Outsider>> {
        let servers = ports::servers(self.view, std::slice::from_ref(member))?;
        servers.iter().map(|server| self.on_ports(server)).chain([self.on_unix_sockets(member)]).flatten_ok().collect()
    }

    /// How one of `wanted` uses `member`, in words.
    pub fn among(&self, wanted: &HashSet<Pid>, member: &Stat) -> Fact<Option<String>> {
        let clients = if wanted.is_empty() { Vec::new() } else { self.on_any_socket(member)? };
        Ok(clients.into_iter().find(|it| it.process.is_some_and(|it| wanted.contains(&it.pid))).map(|it| it.doing))
    }

    fn on_ports(&self, server: &Server<'_>) -> Fact<Vec<Outsider>> {
        let is_covered = || exceptions::cover_hidden_sockets(self.view, self.launch, server.process);
        let mut clients: Vec<Outsider> = Vec::new();
        for port in server.ports.iter().filter(|port| port.is_sure || !is_covered()) {
            let does = format!("is connected to its port {}", port.number);
            for far_end in far_ends(&self.view.tcp_sockets(server.process.pid)?, port) {
                match far_end {
                    Some(_) => clients.extend(self.holding(far_end, &does)?),
                    None => clients.push(Outsider::unnamed(&does)),
                }
            }
        }
        Ok(clients)
    }

    /// On a path or an abstract name, accepted or still waiting.
    pub fn on_unix_sockets(&self, server: &Stat) -> Fact<Vec<Outsider>> {
        self.by_unix_socket(server)?.into_iter().flatten_ok().collect()
    }

    /// So that one whose client cannot be told hides no other.
    fn by_unix_socket(&self, server: &Stat) -> Fact<Vec<Fact<Vec<Outsider>>>> {
        let Self { view, launch, .. } = self;
        let mut sockets = match view.unix_sockets(server.pid)? {
            Some(sockets) => sockets,
            None if exceptions::cover_hidden_browser(view, server) || view.is_exiting(server.pid)? => Vec::new(),
            None if exceptions::cover_hidden_sockets(view, launch, server) => Vec::new(),
            None => sockets_of_the_hidden(view, server)?,
        };
        sockets.retain(|socket| !exceptions::cover_socket(socket));
        let listens_on = |wanted: &str| sockets.iter().any(|socket| socket.role == Role::Listening(wanted.to_owned()));
        let is_serving = |socket: &&UnixSocket| match &socket.role {
            Role::Listening(_) => socket.peers.is_some(),
            // A client may bind an abstract name of its own.
            Role::Named(name) => !name.starts_with('@') || listens_on(name),
            Role::Unseen => sockets.iter().any(|socket| matches!(socket.role, Role::Listening(_))),
            Role::Unnamed => false,
        };
        let clients = |socket: &UnixSocket| {
            let mut far_ends = peers(server.pid, socket)?;
            // Only its senders show that they are connected to a datagram socket.
            if matches!(&socket.role, Role::Named(name) if !listens_on(name)) {
                let sends_to_it =
                    |other: &&UnixSocket| other.peers.as_ref().is_some_and(|it| it.contains(&socket.inode));
                far_ends.extend(view.all_unix_sockets(server.pid)?.iter().filter(sends_to_it).map(|other| other.inode));
            }
            self.holding(far_ends.into_iter().map(Channel::Socket), "is connected to its socket")
        };
        Ok(sockets.iter().filter(is_serving).map(clients).collect())
    }

    /// A job connects to its display only while it has a window.
    fn told_of(&self, display: &Stat) -> Fact<Vec<Outsider>> {
        let Self { view, members, .. } = self;
        if !engines::is_display(&display.name) {
            return Ok(Vec::new());
        }
        let (number, named) = (view.display_number(display.pid), view.displays_named()?);
        let told = named.iter().filter(|(_, theirs)| Some(*theirs) == number).map(|(pid, _)| *pid);
        let outside = told.filter(|pid| !members.contains(pid) && *pid != view.host.reaper);
        let here = outside.filter(|pid| !matches!(view.inner_pid(*pid), Ok(Some(_))));
        Ok(here.filter_map(|pid| Outsider::named(view, pid, "was started with it as its display")).collect())
    }

    /// The outsiders that hold these ends. An end that nobody visibly holds is an outsider's.
    fn holding(&self, ends: impl IntoIterator<Item = Channel>, does: &str) -> Fact<Vec<Outsider>> {
        let mut outsiders: Vec<Outsider> = Vec::new();
        for end in ends {
            let holders = self.view.holders(end)?;
            let outside = holders.iter().filter(|holder| !self.members.contains(holder));
            // One that has exited since may have handed the end on.
            outsiders.extend(outside.map(|pid| Outsider::named_if_alive(self.view, Some(*pid), does)));
            outsiders.extend(holders.is_empty().then(|| Outsider::unnamed(does)));
        }
        Ok(outsiders)
    }
}

/// Of each connection to the port. `None` for one on another machine or network.
fn far_ends(sockets: &[TcpSocket], port: &Port) -> Vec<Option<Channel>> {
    let far_end = |near: &TcpSocket| {
        let far = sockets.iter().find(|far| far.is_far_end_of(near) && far.inode != 0);
        match (near.state, far) {
            (TcpState::Established | TcpState::HalfClosed, Some(far)) => Some(Some(Channel::Socket(far.inode))),
            (TcpState::Established, None) => Some(None),
            _ => None,
        }
    };
    sockets.iter().filter(|socket| port.is_at(socket.local)).filter_map(far_end).collect()
}

/// Any of this user's named sockets that nobody shows may be a hidden server's, unless its file is older than that.
fn sockets_of_the_hidden(view: &View, server: &Stat) -> Fact<Vec<UnixSocket>> {
    let is_older = |socket: &UnixSocket| match &socket.role {
        Role::Listening(name) | Role::Named(name) if name.starts_with('/') => {
            view.meta(name.as_ref()).ok().flatten().is_some_and(|file| view.latest_writer(file.modified) < server.start)
        }
        _ => false,
    };
    let could_be_its = |socket: &&UnixSocket| {
        socket.role != Role::Unnamed && !is_older(socket) && view.may_be_hidden(socket.inode, socket.user)
    };
    Ok(view.all_unix_sockets(server.pid)?.iter().filter(could_be_its).cloned().collect())
}
