//! One look at all processes. Each column is read at most once, and only when a verdict needs it.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::net::{TcpSocket, TcpState};
use super::process::{self, Channel, Pid, Stat};
use super::{Fact, Unknown, host, is_exhaustion, patience, platform};

/// The oldest look at the machine on which a verdict or a delete may begin to rest.
pub const FRESH: Duration = Duration::from_millis(250);
const CHUNK: usize = 256;
const STUCK_PROCESS: Duration = Duration::from_secs(1);

pub struct Snapshot {
    pub taken: Instant,
    pids: OnceLock<Fact<Vec<Pid>>>,
    tree: OnceLock<Fact<Tree>>,
    inner_pids: OnceLock<Fact<Vec<(Pid, Pid)>>>,
    programs: OnceLock<Fact<Vec<(Pid, String)>>>,
    holders: OnceLock<Fact<HashMap<Channel, Vec<Pid>>>>,
    tcp: Mutex<HashMap<u64, Arc<[TcpSocket]>>>,
    descriptors: Mutex<HashMap<Pid, Arc<[Channel]>>>,
}

/// Every live process that can be seen.
pub struct Tree {
    processes: HashMap<Pid, Stat>,
    children: HashMap<Pid, Vec<Pid>>,
    /// By the leader of their session, and by that of their process group.
    followers: HashMap<Pid, Vec<Pid>>,
}

impl Tree {
    pub fn all(&self) -> impl Iterator<Item = &Stat> {
        self.processes.values()
    }

    pub fn get(&self, pid: Pid) -> Option<&Stat> {
        self.processes.get(&pid)
    }

    pub fn children(&self, parent: Pid) -> impl Iterator<Item = &Stat> {
        self.children.get(&parent).into_iter().flatten().map(|child| &self.processes[child])
    }

    /// The others in the session or the process group that `leader` has begun.
    pub fn followers(&self, leader: Pid) -> impl Iterator<Item = &Stat> {
        self.followers.get(&leader).into_iter().flatten().map(|follower| &self.processes[follower])
    }

    fn of(stats: Vec<(Pid, Stat)>) -> Self {
        let (mut children, mut followers): (HashMap<Pid, Vec<Pid>>, HashMap<Pid, Vec<Pid>>) = Default::default();
        for (pid, stat) in &stats {
            stat.parent.into_iter().for_each(|parent| children.entry(parent).or_default().push(*pid));
            let leaders = stat.session.into_iter().chain(stat.group.filter(|_| stat.group != stat.session));
            leaders.filter(|leader| leader != pid).for_each(|leader| followers.entry(leader).or_default().push(*pid));
        }
        Self { processes: stats.into_iter().collect(), children, followers }
    }
}

impl Snapshot {
    pub fn new() -> Self {
        Self {
            taken: Instant::now(),
            pids: OnceLock::new(),
            tree: OnceLock::new(),
            inner_pids: OnceLock::new(),
            programs: OnceLock::new(),
            holders: OnceLock::new(),
            tcp: Mutex::default(),
            descriptors: Mutex::default(),
        }
    }

    pub fn tree(&self) -> Fact<&Tree> {
        cached(&self.tree, || {
            self.column("stat", |pid| Ok(platform::process::stat(pid)?.filter(|stat| !stat.zombie))).map(Tree::of)
        })
    }

    pub fn pids(&self) -> Fact<&Vec<Pid>> {
        cached(&self.pids, || process::pids().map_err(|error| Unknown::reading("the list of processes", error)))
    }

    /// The processes in containers, each with the pid that it has there.
    pub fn inner_pids(&self) -> Fact<&Vec<(Pid, Pid)>> {
        cached(&self.inner_pids, || self.column("namespace", process::inner_pid))
    }

    /// The name of the file that each process runs.
    pub fn programs(&self) -> Fact<&Vec<(Pid, String)>> {
        let name = |pid: Pid| Ok(process::program(pid)?.file_name().map(|name| name.to_string_lossy().into_owned()));
        cached(&self.programs, || self.column("program", name))
    }

    /// The processes that visibly have `channel` open.
    pub fn holders(&self, channel: Channel) -> Fact<&[Pid]> {
        let holders = cached(&self.holders, || {
            let mut holders: HashMap<Channel, Vec<Pid>> = HashMap::new();
            for (pid, channels) in self.column("descriptors", |pid| process::descriptors(pid).map(Some))? {
                channels.into_iter().for_each(|channel| holders.entry(channel).or_default().push(pid));
            }
            Ok(holders)
        })?;
        Ok(holders.get(&channel).map_or(&[], Vec::as_slice))
    }

    /// The TCP sockets of the network that `pid` is on.
    pub fn tcp_sockets(&self, pid: Pid) -> Fact<Arc<[TcpSocket]>> {
        let network = platform::net::network_of(pid);
        let mut known = network.map(|network| (network, patience::lock(&self.tcp)));
        if let Some(known) = known.as_ref().and_then(|(network, known)| known.get(network)) {
            return Ok(Arc::clone(known));
        }
        let sockets = platform::net::tcp_sockets(pid).map_err(|error| Unknown::reading("the TCP sockets", error))?;
        let sockets: Arc<[TcpSocket]> = sockets.into();
        known.iter_mut().for_each(|(network, known)| drop(known.insert(*network, Arc::clone(&sockets))));
        Ok(sockets)
    }

    /// Starts to read our own network's sockets, which takes the kernel milliseconds, on another core.
    pub fn prefetch_tcp(self: &Arc<Self>) {
        let snapshot = Arc::clone(self);
        let _ = std::thread::Builder::new().spawn(move || snapshot.tcp_sockets(Pid::own()));
    }

    pub fn descriptors(&self, pid: Pid) -> io::Result<Arc<[Channel]>> {
        if let Some(known) = patience::lock(&self.descriptors).get(&pid) {
            return Ok(Arc::clone(known));
        }
        let open: Arc<[Channel]> = process::descriptors(pid)?.into();
        patience::lock(&self.descriptors).insert(pid, Arc::clone(&open));
        Ok(open)
    }

    /// The TCP sockets that `pid` has open. `None` when its descriptors are closed to us.
    pub fn tcp_sockets_of(&self, pid: Pid) -> Fact<Option<Vec<TcpSocket>>> {
        let open = match self.descriptors(pid) {
            Err(error) if is_exhaustion(&error) => return Err(Unknown::reading("a process's descriptors", error)),
            Err(_) => return Ok(None),
            Ok(open) if !open.iter().any(|channel| matches!(channel, Channel::Socket(_))) => {
                return Ok(Some(Vec::new()));
            }
            Ok(open) => open,
        };
        Ok(Some(
            self.tcp_sockets(pid)?
                .iter()
                .filter(|socket| open.contains(&Channel::Socket(socket.inode)))
                .cloned()
                .collect(),
        ))
    }

    /// Those of them on which it listens.
    pub fn tcp_listeners_of(&self, pid: Pid) -> Fact<Option<Vec<TcpSocket>>> {
        let is_listening = |socket: &TcpSocket| socket.state == TcpState::Listening;
        Ok(self.tcp_sockets_of(pid)?.map(|sockets| sockets.into_iter().filter(is_listening).collect()))
    }

    /// This user's live processes whose short name passes `wanted`. A name only says where to look.
    pub fn named(&self, wanted: impl Fn(&str) -> bool) -> Fact<Vec<Stat>> {
        let mut candidates: Vec<&Stat> = self.tree()?.all().filter(|process| wanted(&process.name)).collect();
        candidates.sort_by_key(|process| process.pid);
        let ours = candidates.into_iter().filter(|process| process::is_ours(process.pid));
        ours.filter_map(|process| process.fingerprint().living().transpose()).collect()
    }

    /// [`column`] for every process.
    pub fn column<R: Send + 'static>(
        &self,
        what: &str,
        read: impl Fn(Pid) -> io::Result<Option<R>> + Send + Sync + 'static,
    ) -> Fact<Vec<(Pid, R)>> {
        column(self.pids()?, what, read)
    }
}

/// Reads one thing from each process. One that is gone, closed to us or stuck is left out, as on every real machine;
/// our own lack of descriptors makes the whole column unknown.
pub fn column<R: Send + 'static>(
    pids: &[Pid],
    what: &str,
    read: impl Fn(Pid) -> io::Result<Option<R>> + Send + Sync + 'static,
) -> Fact<Vec<(Pid, R)>> {
    let read = Arc::new(read);
    let read_chunks = |pids: &[Pid], size: usize| {
        let read = Arc::clone(&read);
        let key = |chunk: &[Pid]| format!("{what} of {}+{}", chunk[0], chunk.len());
        let chunks: Vec<(String, Vec<Pid>)> = pids.chunks(size).map(|chunk| (key(chunk), chunk.to_vec())).collect();
        patience::map(chunks, host::cores().min(4), STUCK_PROCESS, move |chunk| read_each(&chunk, &*read))
    };
    let mut column: Vec<(Pid, R)> = Vec::new();
    for (chunk, rows) in pids.chunks(CHUNK).zip(read_chunks(pids, CHUNK)) {
        let parts = if rows.is_some() { vec![rows] } else { read_chunks(chunk, 1) };
        for rows in parts.into_iter().flatten() {
            column.extend(rows.map_err(|error| Unknown::reading(format_args!("each process's {what}"), error))?);
        }
    }
    Ok(column)
}

fn read_each<R>(pids: &[Pid], read: &impl Fn(Pid) -> io::Result<Option<R>>) -> io::Result<Vec<(Pid, R)>> {
    let mut rows: Vec<(Pid, R)> = Vec::new();
    for &pid in pids {
        patience::progress()?;
        match read(pid) {
            Ok(Some(row)) => rows.push((pid, row)),
            Err(error) if is_exhaustion(&error) => return Err(error),
            _ => {}
        }
    }
    Ok(rows)
}

pub fn cached<T>(cell: &OnceLock<Fact<T>>, read: impl FnOnce() -> Fact<T>) -> Fact<&T> {
    cell.get_or_init(read).as_ref().map_err(Unknown::clone)
}
