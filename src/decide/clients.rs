//! The rule for a process: it is in use when an outsider is connected to any of its listening sockets. Where no record
//! speaks, also when an outsider holds its input or its terminal.

use std::collections::HashSet;

use super::exceptions::{self, Use};
use super::facts::Outsider;
use super::family::{self, Family};
use super::ports::{Port, Server};
use crate::engines;
use crate::launch::{Evidence, Kind, Launch};
use crate::machine::{Argv, Channel, Fact, Pid, Role, Stat, TcpSocket, TcpState, UnixSocket, View, peers};

/// Any member's socket counts: a driver or a relay may stand in front of the browser's.
pub fn of(view: &View, launch: &Launch, family: &Family, servers: &[Server<'_>]) -> Fact<Vec<Outsider>> {
    let is_a_browser = |pid: Pid| view.living(pid).ok().flatten().is_some_and(|it| family::is_a_browser(view, &it));
    // A relay may have a record of its own.
    let has_a_browser = servers.iter().any(|server| is_a_browser(server.process.pid))
        || (launch.label.kind == Kind::Tracked
            && servers.iter().flat_map(|server| upstream(view, server.process)).any(is_a_browser));
    let members = family::pids(&family.members);
    if exceptions::apply(view, launch, Use::AnyClient { has_a_browser }) {
        // So may the display that a browser is on.
        let tracked = servers.iter().filter(|_| launch.label.kind == Kind::Tracked);
        let clients =
            tracked.flat_map(|server| on_unix_sockets(view, launch, server.process, &server.argv, &members)).flatten();
        return Ok(clients.filter(|client| client.process.is_some_and(|client| is_a_browser(client.pid))).collect());
    }
    let mut clients: Vec<Outsider> = Vec::new();
    for server @ Server { process, argv, .. } in servers {
        clients.extend(on_ports(view, launch, server, &members)?);
        clients.extend(on_unix_sockets(view, launch, process, argv, &members)?);
        let mut add = |holders: Vec<Pid>, does: &str| clients.extend(outsiders(view, &holders, &members, does));
        if let Some(pipe) = engines::debugging_pipe(argv) {
            view.other_end(process.pid, pipe)?.into_iter().for_each(|holders| add(holders, "holds its debugging pipe"));
        }
        if launch.label.evidence != Evidence::Record
            && launch.parts.named_processes().any(|named| named == process.fingerprint())
        {
            view.other_end(process.pid, 0)?.into_iter().for_each(|holders| add(holders, "holds its input"));
            clients.extend(process.has_terminal.then(|| Outsider::unnamed("holds its terminal")));
        }
    }
    Ok(clients)
}

/// Those whom a server has visibly connected to.
fn upstream(view: &View, server: &Stat) -> Vec<Pid> {
    let (made, all) =
        (view.connections(server.pid).unwrap_or_default(), view.tcp_sockets(server.pid).unwrap_or_default());
    let far = all.iter().filter(|far| made.iter().any(|near| far.is_far_end_of(near)));
    far.flat_map(|far| view.holders(Channel::Socket(far.inode))).flatten().collect()
}

/// Of one member, on its ports.
pub fn on_ports(view: &View, launch: &Launch, server: &Server<'_>, members: &HashSet<Pid>) -> Fact<Vec<Outsider>> {
    let mut clients: Vec<Outsider> = Vec::new();
    for port in server
        .ports
        .iter()
        .filter(|port| port.is_sure || !exceptions::apply(view, launch, Use::HiddenSocket(server.process)))
    {
        for holders in connections(view, server.process, port)? {
            clients.extend(outsiders(view, &holders, members, &format!("is connected to its port {}", port.number)));
        }
    }
    Ok(clients)
}

/// The holders of one connection that are no members. A connection that nobody visibly holds is an outsider's.
fn outsiders(view: &View, holders: &[Pid], members: &HashSet<Pid>, does: &str) -> Vec<Outsider> {
    // One that has exited since may have handed the connection on.
    let name = |pid: &Pid| Outsider::named(view, *pid, does).unwrap_or_else(|| Outsider::unnamed(does));
    let named = holders.iter().filter(|holder| !members.contains(holder)).map(name);
    named.chain(holders.is_empty().then(|| Outsider::unnamed(does))).collect()
}

/// The holders of the far side of each connection to the port.
fn connections(view: &View, server: &Stat, port: &Port) -> Fact<Vec<Vec<Pid>>> {
    let sockets = view.tcp_sockets(server.pid)?;
    let holders = |near: &TcpSocket| {
        let far = sockets.iter().find(|far| far.is_far_end_of(near) && far.inode != 0);
        match (near.state, far) {
            (TcpState::Established | TcpState::HalfClosed, Some(far)) => Some(view.holders(Channel::Socket(far.inode))),
            (TcpState::Established, None) => Some(Ok(Vec::new())),
            _ => None,
        }
    };
    sockets.iter().filter(|socket| port.is_at(socket.local)).filter_map(holders).collect()
}

/// On a path or an abstract name, accepted or still waiting.
pub fn on_unix_sockets(
    view: &View,
    launch: &Launch,
    server: &Stat,
    argv: &Argv,
    members: &HashSet<Pid>,
) -> Fact<Vec<Outsider>> {
    if exceptions::apply(view, launch, Use::UnixClient(server, argv)) {
        return Ok(Vec::new());
    }
    let sockets = match view.unix_sockets(server.pid)? {
        Some(sockets) => sockets,
        None if view.is_exiting(server.pid)? || exceptions::apply(view, launch, Use::HiddenSocket(server)) => {
            Vec::new()
        }
        None => sockets_of_the_hidden(view, server)?,
    };
    let listens_on = |wanted: &str| sockets.iter().any(|socket| socket.role == Role::Listening(wanted.to_owned()));
    let is_serving = |socket: &&UnixSocket| match &socket.role {
        Role::Listening(_) => socket.peers.is_some(),
        // A client may bind an abstract name of its own.
        Role::Named(name) => !name.starts_with('@') || listens_on(name),
        Role::Unseen => sockets.iter().any(|socket| matches!(socket.role, Role::Listening(_))),
        Role::Unnamed => false,
    };
    let mut clients: Vec<Outsider> = Vec::new();
    for socket in sockets.iter().filter(is_serving) {
        for peer in peers(server.pid, socket)? {
            clients.extend(outsiders(
                view,
                &view.holders(Channel::Socket(peer))?,
                members,
                "is connected to its socket",
            ));
        }
    }
    Ok(clients)
}

/// Any of this user's named sockets that nobody shows may be a hidden server's, unless its file is older than that.
fn sockets_of_the_hidden(view: &View, server: &Stat) -> Fact<Vec<UnixSocket>> {
    let is_older = |socket: &UnixSocket| match &socket.role {
        Role::Listening(name) | Role::Named(name) if name.starts_with('/') => {
            view.meta(name.as_ref()).ok().flatten().is_some_and(|file| view.latest_writer(file.modified) < server.start)
        }
        _ => false,
    };
    let mut sockets: Vec<UnixSocket> = Vec::new();
    for socket in
        view.all_unix_sockets(server.pid)?.iter().filter(|socket| socket.role != Role::Unnamed && !is_older(socket))
    {
        if socket.user.is_none_or(|user| user == view.host.uid)
            && view.holders(Channel::Socket(socket.inode))?.is_empty()
        {
            sockets.push(socket.clone());
        }
    }
    Ok(sockets)
}
