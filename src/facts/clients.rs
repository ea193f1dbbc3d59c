//! Who is connected to a launch. It is all read from the kernel's tables: no port is probed.

use std::net::IpAddr;

use super::{Census, Family, Outsider};
use crate::chromium::{command, profile};
use crate::launch::{Clients, Command, Launch};
use crate::os::argv::Argv;
use crate::os::net::{TcpSocket, TcpState};
use crate::os::process::{self, Channel, Pid, Stat};
use crate::os::snapshot::Snapshot;
use crate::os::unix::{self, OtherEnd};
use crate::os::{Fact, Unknown, host, is_exhaustion};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub number: u16,
    /// `None` for every address.
    pub host: Option<IpAddr>,
    /// The inode of the socket that listens on it, where that was seen.
    pub socket: Option<u64>,
    /// Otherwise it may be another's whose descriptors are closed too.
    pub is_sure: bool,
}

impl Port {
    fn of(listener: &TcpSocket) -> Self {
        let host = Some(listener.local.ip()).filter(|host| !host.is_unspecified());
        Self { number: listener.local.port(), host, socket: Some(listener.inode), is_sure: true }
    }
}

/// A member that could listen: any but Chromium's helpers and crash handlers.
pub struct Server<'a> {
    pub process: &'a Stat,
    pub argv: Argv,
    pub ports: Vec<Port>,
}

pub fn of(launch: &Launch, family: &Family, servers: &[Server<'_>], census: &Census) -> Fact<Vec<Outsider>> {
    // Any member's port counts: a driver or a relay may stand in front of the browser's.
    let heeded = match launch.clients {
        Clients::Ignored => false,
        Clients::DevTools => servers.iter().any(|server| command::is_debuggable(&server.argv)),
        Clients::Ports | Clients::Sockets => true,
    };
    if !heeded {
        return Ok(Vec::new());
    }
    let snapshot = &census.snapshot;
    let mut clients: Vec<Outsider> = Vec::new();
    let mut add = |holders: &[Pid], does: String| {
        let outside = holders.iter().filter(|&&holder| family.members.iter().all(|member| member.pid != holder));
        clients.extend(outside.map(|&holder| Outsider::new(Some(holder), &does)));
        clients.extend(holders.is_empty().then(|| Outsider::new(None, &does)));
    };
    for Server { process: member, argv, ports } in servers {
        // To root without capabilities, every service's port looks like the member's: sshd's clients are not its.
        for &Port { number: port, host, .. } in ports.iter().filter(|port| port.is_sure || host::uid() != 0) {
            let sockets = snapshot.tcp_sockets(member.pid)?;
            let is_served =
                |socket: &&TcpSocket| socket.local.port() == port && host.is_none_or(|host| host == socket.local.ip());
            for connection in sockets.iter().filter(|socket| socket.state == TcpState::Established).filter(is_served) {
                let far_side =
                    |socket: &&TcpSocket| (socket.local, socket.remote) == (connection.remote, connection.local);
                let holders =
                    sockets.iter().find(far_side).map(|socket| snapshot.holders(Channel::Socket(socket.inode)));
                add(holders.transpose()?.unwrap_or_default(), format!("is connected to its port {port}"));
            }
        }
        if !command::is_debuggable(argv) && launch.clients != Clients::Ports {
            for holders in socket_clients(member, launch, snapshot)? {
                add(holders, "is connected to its socket".to_owned());
            }
        }
        if argv.has(command::DEBUGGING_PIPE)
            && let OtherEnd::Open(holders) = unix::other_end(member.pid, command::PIPE_OUTPUT, snapshot)?
        {
            add(&holders, "holds its debugging pipe".to_owned());
        }
    }
    Ok(clients)
}

/// The holders of each connection to one of the member's Unix sockets.
fn socket_clients<'a>(member: &Stat, launch: &Launch, snapshot: &'a Snapshot) -> Fact<Vec<&'a [Pid]>> {
    // Any other member may be an agent that hides its sockets, or a display for sandboxed helpers.
    let is_served_by_it =
        launch.clients == Clients::Sockets && launch.named_processes().any(|named| named == member.fingerprint());
    let sockets = match unix::sockets_of(member.pid) {
        Ok(sockets) => sockets,
        Err(error) if !is_served_by_it && !is_exhaustion(&error) => Vec::new(),
        Err(error) => return Err(Unknown::reading(format_args!("the sockets of process {}", member.pid), error)),
    };
    let peers = sockets.iter().filter(|socket| socket.file.is_some()).filter_map(|socket| socket.peer);
    let mut clients: Vec<&[Pid]> = peers.map(|peer| snapshot.holders(Channel::Socket(peer))).collect::<Fact<_>>()?;
    clients.retain(|holders| is_served_by_it || !holders.is_empty());
    Ok(clients)
}

pub fn servers<'a>(launch: &Launch, family: &'a Family, census: &Census) -> Fact<Vec<Server<'a>>> {
    let mut servers: Vec<Server<'_>> = Vec::new();
    for member in family.members.iter().filter(|member| !command::is_crash_handler(&member.name)) {
        match process::argv(member.pid) {
            Ok(argv) if !command::is_surely_a_helper(&argv) => {
                let ports = ports_of(member, &argv, launch, &census.snapshot)?;
                servers.push(Server { process: member, argv, ports });
            }
            Err(error) if is_exhaustion(&error) => return Err(Unknown::reading("a command line", error)),
            _ => {}
        }
    }
    Ok(servers)
}

fn ports_of(member: &Stat, argv: &Argv, launch: &Launch, snapshot: &Snapshot) -> Fact<Vec<Port>> {
    let is_main = launch.main.iter().any(|main| main.pid == member.pid);
    let is_recorded_browser = is_main && launch.main.iter().any(|main| matches!(main.command, Command::Profile));
    let announced = || profile::devtools_port(&launch.folders.first()?.open().ok()??);
    let declared = command::fixed_port(argv).or_else(|| is_main.then(announced).flatten());
    let listening = match snapshot.tcp_listeners_of(member.pid)? {
        Some(listeners) => listeners.iter().map(Port::of).collect(),
        // A process that is exiting has neither descriptors nor a command line.
        None if !process::argv(member.pid).is_ok_and(|argv| !argv.is_empty()) => Vec::new(),
        None if declared.is_none()
            && (argv.has(command::DEBUGGING_PORT) || (is_recorded_browser && !command::is_debuggable(argv))) =>
        {
            return Err(Unknown(format!(
                "the descriptors of process {} are closed to reaper, so its ports are unknown",
                member.pid
            )));
        }
        None if declared.is_none() && !command::is_debuggable(argv) => ports_of_the_unseen(snapshot)?,
        None => Vec::new(),
    };
    let unseen = declared.filter(|&number| listening.iter().all(|port: &Port| port.number != number));
    Ok(listening
        .into_iter()
        .chain(unseen.map(|number| Port { number, host: None, socket: None, is_sure: true }))
        .collect())
}

/// This user's listeners that no visible process holds. A program with capabilities hides its descriptors.
fn ports_of_the_unseen(snapshot: &Snapshot) -> Fact<Vec<Port>> {
    let mut ports: Vec<Port> = Vec::new();
    let sockets = snapshot.tcp_sockets(Pid::own())?;
    for listener in sockets.iter().filter(|socket| socket.state == TcpState::Listening && socket.user == host::uid()) {
        if snapshot.holders(Channel::Socket(listener.inode))?.is_empty() {
            ports.push(Port { socket: None, is_sure: false, ..Port::of(listener) });
        }
    }
    Ok(ports)
}
