//! What follows from a view's answers about sockets and pipes: whose each is, and who is at the other end.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::{Channel, Entry, Fact, Kind, Meta, Pid, Role, Stat, TcpSocket, TcpState, UnixSocket, Unknown, View, Way};
use crate::engines::xvfb;

impl View {
    /// The processes that visibly have `channel` open.
    pub fn holders(&self, channel: Channel) -> Fact<Vec<Pid>> {
        let holders = self.once("holders", || {
            let all = self.all_descriptors()?;
            Ok(all.iter().flat_map(|(pid, open)| open.values().map(|channel| (*channel, *pid))).into_group_map())
        })?;
        Ok(holders.get(&channel).cloned().unwrap_or_default())
    }

    /// Whether a socket that `user` made could be that of one of our processes that hide their descriptors.
    pub fn may_be_hidden(&self, inode: u64, user: Option<u32>) -> bool {
        user.is_none_or(|user| user == self.host.uid)
            && self.holders(Channel::Socket(inode)).unwrap_or_default().is_empty()
    }

    /// `None` for one that is closed, or is no pipe or socket.
    pub fn descriptor(&self, pid: Pid, number: i32) -> Fact<Option<Channel>> {
        match self.descriptors(pid)? {
            None if !self.is_exiting(pid)? => Err(closed(pid)),
            open => Ok(open.and_then(|open| open.get(&number).copied())),
        }
    }

    /// Whether it visibly has `channel` open.
    pub fn has_open(&self, pid: Pid, channel: Channel) -> bool {
        self.descriptors(pid).is_ok_and(|open| open.is_some_and(|open| open.values().contains(&channel)))
    }

    /// Who visibly holds the [`Self::far_end`].
    pub fn other_end(&self, pid: Pid, number: i32) -> Fact<Option<Vec<Pid>>> {
        self.far_end(pid, number)?.map(|far| self.holders(far)).transpose()
    }

    /// The other end of a descriptor. `None` when that is closed, or it is no pipe or socket.
    pub fn far_end(&self, pid: Pid, number: i32) -> Fact<Option<Channel>> {
        Ok(match self.descriptor(pid, number)? {
            Some(Channel::Socket(inode)) => {
                peers(pid, &self.unix_socket(pid, inode)?)?.first().copied().map(Channel::Socket)
            }
            Some(Channel::Pipe { id, writes }) => {
                self.pipe_is_open(pid, number, writes)?.then_some(Channel::Pipe { id, writes: !writes })
            }
            None => None,
        })
    }

    /// It is a pipe or a socket whose other end is known to be closed.
    pub fn is_cut(&self, pid: Pid, number: i32) -> bool {
        matches!(self.descriptor(pid, number), Ok(Some(_))) && self.far_end(pid, number) == Ok(None)
    }

    /// Those outside `family` that it may be waiting for: who serves a connection that it has made, or reads its output.
    /// `None` for each that cannot be named. Of one that `may_pool`, a TCP connection counts only while it is unanswered.
    pub fn counterparts(&self, pid: Pid, family: &HashSet<Pid>, may_pool: bool) -> Fact<Vec<Option<Pid>>> {
        let log = self.descriptor(pid, 2)?;
        let mut far_ends: Vec<Option<Channel>> = Vec::from_iter(self.far_end(pid, 1)?.map(Some));
        for socket in self.unix_sockets(pid)?.ok_or_else(|| closed(pid))? {
            if matches!(socket.role, Role::Unnamed | Role::Unseen) && log != Some(Channel::Socket(socket.inode)) {
                far_ends.extend(peers(pid, &socket)?.into_iter().map(|far| Some(Channel::Socket(far))));
            }
        }
        let is_at_rest = |near: &TcpSocket| may_pool && self.traffic(*near).is_ok_and(|it| !it.is_unanswered);
        for near in self.connections(pid)?.into_iter().filter(|near| !is_at_rest(near)) {
            let all = self.tcp_sockets(pid)?;
            far_ends.push(all.iter().find(|far| far.is_far_end_of(&near)).map(|far| Channel::Socket(far.inode)));
        }
        far_ends.retain(|far| far.is_none_or(|far| !family.iter().any(|member| self.has_open(*member, far))));
        far_ends
            .into_iter()
            .map(|far| Ok(far.map(|far| self.holders(far)).transpose()?.and_then(|all| all.first().copied())))
            .collect()
    }

    /// Who visibly writes to its input, or to any pipe or FIFO that it reads. What `reaper` has too is left out.
    pub fn writers_to(&self, pid: Pid) -> Vec<Pid> {
        let open = self.descriptors(pid).ok().flatten().unwrap_or_default();
        let own = open.iter().filter(|(_, channel)| !self.has_open(self.host.reaper, **channel));
        let inputs = own.filter(|(number, it)| **number == 0 || matches!(it, Channel::Pipe { writes: false, .. }));
        let mut writers = inputs.filter_map(|(number, _)| self.other_end(pid, *number).ok()?).concat();
        for fifo in self.read_files(pid).iter().flatten().filter(|file| self.is_fifo(file)) {
            let writes = |&(holder, way): &(Pid, Way)| {
                way == Way::Descriptor && self.read_files(holder).is_ok_and(|read| !read.contains(fifo))
            };
            writers.extend(self.references().unwrap_or_default().within(fifo).filter(writes).map(|it| it.0));
        }
        writers
    }

    pub fn is_fifo(&self, path: &Path) -> bool {
        matches!(self.meta(path), Ok(Some(file)) if file.kind() == Kind::Fifo)
    }

    /// The TCP sockets of the network that `pid` is on.
    pub fn tcp_sockets(&self, pid: Pid) -> Fact<Arc<[TcpSocket]>> {
        self.tcp_table(self.viewer_for(pid)?)
    }

    /// The same for Unix sockets.
    pub fn unix_sockets_around(&self, pid: Pid) -> Fact<Arc<[UnixSocket]>> {
        self.all_unix_sockets(self.viewer_for(pid)?)
    }

    /// All on our own network share one reading of its tables.
    fn viewer_for(&self, pid: Pid) -> Fact<Pid> {
        Ok(if self.is_on_our_network(pid)? { self.host.reaper } else { pid })
    }

    /// Those that it has open. `None` when its descriptors are hidden.
    pub fn tcp_sockets_of(&self, pid: Pid) -> Fact<Option<Vec<TcpSocket>>> {
        let Some(open) = self.descriptors(pid)? else { return Ok(None) };
        let has_a_socket = open.values().any(|channel| matches!(channel, Channel::Socket(_)));
        let all = if has_a_socket { self.tcp_sockets(pid)? } else { Arc::default() };
        Ok(Some(all.iter().filter(|it| open.values().contains(&Channel::Socket(it.inode))).copied().collect()))
    }

    /// The connections that `pid` has made.
    pub fn connections(&self, pid: Pid) -> Fact<Vec<TcpSocket>> {
        let mut sockets = self.tcp_sockets_of(pid)?.ok_or_else(|| closed(pid))?;
        let served = listening_ports(&sockets);
        sockets.retain(|socket| socket.state == TcpState::Established && !served.contains(&socket.local.port()));
        Ok(sockets)
    }

    /// Those of its Unix sockets that listen, as far as they can be seen.
    pub fn unix_listeners(&self, pid: Pid) -> impl Iterator<Item = UnixSocket> {
        let sockets = self.unix_sockets(pid).ok().flatten().unwrap_or_default();
        sockets.into_iter().filter(|socket| matches!(socket.role, Role::Listening(_)))
    }

    /// Of the display that `server` is.
    pub fn display_number(&self, server: Pid) -> Option<u32> {
        let number = |socket: UnixSocket| match socket.role {
            Role::Listening(name) => xvfb::number_of_socket(&name),
            _ => None,
        };
        self.unix_listeners(server).find_map(number).or_else(|| xvfb::number_asked_for(&self.argv(server).ok()?))
    }

    /// Those who serve these connections, with `None` for each that nobody visibly does.
    pub fn upstream(&self, pid: Pid) -> Fact<Vec<Option<Pid>>> {
        let mut servers: Vec<Option<Pid>> = Vec::new();
        for near in self.connections(pid)? {
            let sockets = self.tcp_sockets(pid)?;
            let far_ends = sockets.iter().filter(|far| far.local == near.remote).map(|far| Channel::Socket(far.inode));
            let holders: Vec<Pid> = far_ends.map(|far| self.holders(far)).flatten_ok().try_collect()?;
            servers.extend(holders.into_iter().map(Some).pad_using(1, |_| None));
        }
        Ok(servers)
    }

    /// For how long nobody has connected: that moves a socket's access time, though usually only once a day.
    pub fn unvisited_for(&self, socket: &Entry) -> Option<Duration> {
        // One that has never moved may lie on a layer that does not keep it.
        let accessed = Some(socket.meta().accessed).filter(|accessed| *accessed > socket.meta().modified)?;
        self.age(accessed).checked_sub(self.access_time_lag(socket.root()).ok()??)
    }

    /// The first of `likely` that listens on the file. Unlike connecting, this leaves the file's access time alone.
    pub fn listener_among(&self, file: &Meta, likely: impl IntoIterator<Item = Pid>) -> Option<Stat> {
        let listens = |pid: &Pid| self.unix_listeners(*pid).any(|socket| socket.file == Some(file.id.inode as u32));
        likely.into_iter().filter(listens).find_map(|pid| self.seen(pid))
    }
}

pub fn closed(pid: Pid) -> Unknown {
    Unknown(format!("the descriptors of process {pid} are closed to reaper"))
}

/// The open other ends of a socket of `pid`.
pub fn peers(pid: Pid, socket: &UnixSocket) -> Fact<Vec<u64>> {
    let why = "it is of another network namespace, or the kernel has no socket diagnostics";
    let unknown = || Unknown(format!("who is connected to a socket of process {pid} cannot be told: {why}"));
    socket.peers.clone().ok_or_else(unknown)
}

/// It lies below those that a kernel hands out by default, so somebody has picked it.
pub fn is_a_chosen_port(port: u16) -> bool {
    const FIRST_EPHEMERAL: u16 = 32_768;
    port < FIRST_EPHEMERAL
}

pub fn listening_ports(sockets: &[TcpSocket]) -> Vec<u16> {
    sockets.iter().filter(|socket| socket.state == TcpState::Listening).map(|socket| socket.local.port()).collect()
}
