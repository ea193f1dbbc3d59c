//! The TCP ports that a launch's processes listen on. It is all read from the kernel's tables: no port is probed.

use std::net::IpAddr;

use crate::engines;
use crate::machine::{
    Argv, Fact, NamedFolder, Stat, TcpSocket, TcpState, Unknown, View, closed, is_a_chosen_port, listening_ports,
    seen_by,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub number: u16,
    /// `None` for every address.
    pub host: Option<IpAddr>,
    /// The inode of the socket that listens on it, where that was seen.
    pub socket: Option<u64>,
    /// Otherwise it may be another's whose descriptors are hidden too.
    pub is_sure: bool,
    /// It is known to listen on it now.
    pub is_listened_on: bool,
}

/// A member that could listen: any but a browser's helpers and crash handlers.
pub struct Server<'a> {
    pub process: &'a Stat,
    pub profiles: Vec<NamedFolder>,
    pub ports: Vec<Port>,
}

impl Port {
    fn of(listener: &TcpSocket) -> Self {
        let host = Some(listener.local.ip()).filter(|host| !host.is_unspecified());
        Self {
            number: listener.local.port(),
            host,
            socket: Some(listener.inode),
            is_sure: true,
            is_listened_on: listener.state == TcpState::Listening,
        }
    }

    pub fn is_at(&self, address: std::net::SocketAddr) -> bool {
        address.port() == self.number && self.host.is_none_or(|host| host == address.ip())
    }
}

pub fn servers<'a>(view: &View, members: &'a [Stat]) -> Fact<Vec<Server<'a>>> {
    let mut servers: Vec<Server<'_>> = Vec::new();
    for process in members.iter().filter(|member| !engines::is_crash_handler(&member.name)) {
        let argv = view.argv(process.pid)?;
        if !engines::is_helper(&argv) {
            let profiles = view.profiles_of(process.pid)?;
            servers.push(Server { process, ports: ports_of(view, process, &argv, &profiles)?, profiles });
        }
    }
    Ok(servers)
}

fn ports_of(view: &View, member: &Stat, argv: &Argv, profiles: &[NamedFolder]) -> Fact<Vec<Port>> {
    let is_listening = |socket: &&TcpSocket| socket.state == TcpState::Listening;
    if let Some(sockets) = view.tcp_sockets_of(member.pid)? {
        // A relay may have closed its listener behind its one client. No connection that it made has so low a port.
        let (may_relay, served) = (!engines::is_any_browser(&member.name, argv), listening_ports(&sockets));
        let was_accepted = |port: u16| may_relay && is_a_chosen_port(port) && !served.contains(&port);
        let is_served = |socket: &&TcpSocket| is_listening(socket) || was_accepted(socket.local.port());
        return Ok(sockets.iter().filter(is_served).map(Port::of).collect());
    }
    let announced = |profile: &NamedFolder| {
        [seen_by(member.pid, &profile.path), profile.path.clone()].iter().find_map(|way| view.profile(way).ok()?.port)
    };
    if let Some(number) = engines::fixed_port(argv).or_else(|| profiles.iter().find_map(announced)) {
        return Ok(vec![Port { number, host: None, socket: None, is_sure: true, is_listened_on: false }]);
    }
    if engines::has_debugging_port(argv) {
        return Err(Unknown(format!("{}, so its ports are unknown", closed(member.pid))));
    }
    if engines::is_debuggable(argv) || view.is_exiting(member.pid)? {
        return Ok(Vec::new());
    }
    // A program with capabilities hides its descriptors. Any of this user's listeners that nobody shows may be its.
    let sockets = view.tcp_sockets(member.pid)?;
    let unheld =
        sockets.iter().filter(is_listening).filter(|socket| view.may_be_hidden(socket.inode, Some(socket.user)));
    Ok(unheld
        .map(|listener| Port { socket: None, is_sure: false, is_listened_on: false, ..Port::of(listener) })
        .collect())
}
