//! A made-up machine, for tests of whatever reads a view.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::*;

pub const USER: u32 = 1000;
pub const REAPER: i32 = 9000;
/// The made-up present, in ticks: an hour after boot.
pub const NOW: u64 = 360_000;

#[derive(Clone, Debug, Default)]
pub struct MadeUp {
    pub processes: BTreeMap<i32, Process>,
    pub tcp: Vec<TcpSocket>,
    pub unix: Vec<UnixSocket>,
    pub files: BTreeMap<PathBuf, File>,
    /// The process that sees it, the folder, and the place.
    pub binds: Vec<(i32, PathBuf, PathBuf)>,
    pub traffic: BTreeMap<u64, Traffic>,
    /// The questions that this machine cannot answer.
    pub blind: Vec<&'static str>,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub stat: Stat,
    pub user: u32,
    pub argv: String,
    pub environment: String,
    pub descriptors: BTreeMap<i32, Channel>,
    pub references: Vec<(PathBuf, Way)>,
    /// The file that is its input, unless that is closed or among `descriptors`.
    pub input: Option<PathBuf>,
    pub stderr: Option<PathBuf>,
    pub mark: Option<u64>,
    pub clock_offset: i64,
    pub activity: Option<Activity>,
    /// Its descriptors are closed to us, as an `ssh-agent`'s are.
    pub is_hidden: bool,
    /// Only its environment is, as on macOS.
    pub is_restricted: bool,
    /// Another than its parent has started it.
    pub is_adopted: bool,
    /// It exits, and its pid is reused, between the first reading and the second.
    pub is_replaced: bool,
    /// It is born after the processes have been listed.
    pub is_newborn: bool,
}

#[derive(Clone, Debug, Default)]
pub struct File {
    pub profile: Profile,
    pub held: bool,
    pub is_fifo: bool,
    /// A regular file has one.
    pub size: Option<u64>,
    pub unchanged_for: Duration,
    pub unvisited_for: Option<Duration>,
}

pub fn pid(raw: i32) -> Pid {
    Pid::new(raw).unwrap()
}

pub fn ago(time: Duration) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000) - time
}

pub fn address(port: u16) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], port))
}

impl MadeUp {
    /// With init and `reaper` on it.
    pub fn new() -> Self {
        let mut machine = Self::default();
        machine.start(1, 0, "systemd").user = 0;
        machine.start(REAPER, 1, "reaper");
        machine
    }

    /// It starts at the tick of its pid, in its parent's session and group.
    pub fn start(&mut self, raw: i32, parent: i32, line: &str) -> &mut Process {
        let (group, session) =
            self.processes.get(&parent).map_or((Some(pid(raw)), Some(pid(raw))), |it| (it.stat.group, it.stat.session));
        let name = line.split(' ').next().unwrap().rsplit('/').next().unwrap().chars().take(15).collect();
        let (start, parent) = (Ticks(raw as u64), Pid::new(parent));
        let stat = Stat {
            pid: pid(raw),
            start,
            parent,
            group,
            session,
            name,
            zombie: false,
            stopped: false,
            running: false,
            has_terminal: false,
            ignores_hang_up: false,
            is_a_mere_fork: false,
        };
        let profile = line.split(' ').find_map(|word| word.strip_prefix("--user-data-dir="));
        let process = Process {
            stat,
            user: USER,
            argv: line.replace(' ', "\0").replace('~', " ") + "\0",
            environment: String::new(),
            descriptors: BTreeMap::new(),
            references: profile.map(|path| (path.into(), Way::Argument)).into_iter().collect(),
            input: Some("/dev/null".into()),
            stderr: None,
            mark: None,
            clock_offset: 0,
            activity: Some(Activity { wakeups: 1, bytes_read: 1, asleep_for: Duration::MAX }),
            is_hidden: false,
            is_restricted: false,
            is_adopted: false,
            is_replaced: false,
            is_newborn: false,
        };
        self.processes.insert(raw, process);
        self.at(raw)
    }

    pub fn at(&mut self, raw: i32) -> &mut Process {
        self.processes.get_mut(&raw).unwrap()
    }

    pub fn file(&mut self, path: &str) -> &mut File {
        self.files.entry(path.into()).or_default()
    }

    /// A new socket. Pid 0 stands for a holder that cannot be seen.
    fn socket(&mut self, holder: i32) -> u64 {
        let inode = (self.tcp.len() + self.unix.len() + 1) as u64;
        if let Some(holder) = self.processes.get_mut(&holder) {
            holder.descriptors.insert(100 + inode as i32, Channel::Socket(inode));
        }
        inode
    }

    pub fn tcp(&mut self, holder: i32, state: TcpState, local: u16, remote: u16) -> &mut TcpSocket {
        let inode = self.socket(holder);
        self.tcp.push(TcpSocket { local: address(local), remote: address(remote), state, inode, user: USER });
        self.tcp.last_mut().unwrap()
    }

    pub fn listen(&mut self, server: i32, port: u16) {
        self.tcp(server, TcpState::Listening, port, 0);
    }

    /// Returns the client's socket.
    pub fn connect(&mut self, client: i32, server: i32, port: u16) -> u64 {
        let own = 40_000 + self.tcp.len() as u16;
        self.tcp(server, TcpState::Established, port, own);
        self.tcp(client, TcpState::Established, own, port).inode
    }

    pub fn unix(&mut self, holder: i32, role: Role, peers: &[u64]) -> &mut UnixSocket {
        let inode = self.socket(holder);
        self.unix.push(UnixSocket { inode, role, file: None, peers: Some(peers.to_vec()), user: Some(USER) });
        self.unix.last_mut().unwrap()
    }

    pub fn connect_unix(&mut self, client: i32, server: i32, name: &str) {
        self.unix(server, Role::Listening(name.into()), &[]);
        let far = self.unix(client, Role::Unnamed, &[]).inode;
        self.unix(server, Role::Named(name.into()), &[far]);
    }

    /// From and to a pid and a descriptor. An end whose pid does not exist is closed.
    pub fn pipe(&mut self, writer: (i32, i32), reader: (i32, i32)) {
        let id = (writer.0 * 100_000 + reader.0 * 10 + reader.1) as u64;
        for ((holder, number), writes) in [(writer, true), (reader, false)] {
            self.processes
                .get_mut(&holder)
                .map(|holder| holder.descriptors.insert(number, Channel::Pipe { id, writes }));
        }
    }

    pub fn view(&self) -> Arc<View> {
        self.view_as(USER)
    }

    pub fn view_as(&self, uid: u32) -> Arc<View> {
        let scope = Ok(Scope { namespace: Some(1), boot: "boot".into() });
        let host = Host {
            reaper: pid(REAPER),
            uid,
            name: "here".into(),
            scope,
            ticks: Ticks(NOW),
            time: ago(Duration::ZERO),
            start_slack: 0,
        };
        View::of(host, self.clone())
    }

    pub fn entry(&self, path: &str) -> Entry {
        let root = Path::new(path).parent().unwrap();
        let root = serde_json::json!({"path": root, "way": root, "meta": self.meta_of(root)});
        let name = Path::new(path).file_name().unwrap().to_str();
        serde_json::from_value(
            serde_json::json!({"root": root, "name": name, "meta": self.meta_of(path.as_ref()), "may_grow": false}),
        )
        .unwrap()
    }

    fn meta_of(&self, path: &Path) -> Meta {
        let file = self.files.get(path).cloned().unwrap_or_default();
        let inode = path
            .as_os_str()
            .as_encoded_bytes()
            .iter()
            .fold(0_u64, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        let kind = if file.is_fifo { Kind::Fifo } else { file.size.map_or(Kind::Directory, |_| Kind::RegularFile) };
        let date = ago(file.unchanged_for);
        let accessed = file.unvisited_for.map_or(date, ago);
        Meta {
            id: FileId { device: 1, inode },
            uid: USER,
            gid: USER,
            mode: (kind.as_raw_mode() | 0o700) as _,
            links: 1,
            size: file.size.unwrap_or(0),
            disk: 0,
            modified: date,
            changed: date,
            accessed,
        }
    }

    fn see(&self, question: &str) -> Fact<()> {
        if self.blind.contains(&question) { Err(Unknown(format!("blind to {question}"))) } else { Ok(()) }
    }

    fn get(&self, question: &str, pid: Pid) -> Fact<&Process> {
        self.see(question)?;
        self.processes.get(&pid.raw()).ok_or(Unknown("no such process".into()))
    }

    fn visible(&self) -> impl Iterator<Item = &Process> {
        self.processes.values().filter(|process| !process.is_hidden && process.user == USER)
    }

    fn channels(&self, pid: Pid) -> Option<Descriptors> {
        Some(self.visible().find(|process| process.stat.pid == pid)?.descriptors.clone())
    }
}

impl Process {
    pub fn leads_a_session(&mut self) -> &mut Self {
        (self.stat.session, self.stat.group) = (Some(self.stat.pid), Some(self.stat.pid));
        self
    }

    pub fn refers(&mut self, path: &str, way: Way) {
        self.references.push((path.into(), way));
    }
}

impl Machine for MadeUp {
    fn stat(&self, pid: Pid) -> Fact<Option<Stat>> {
        self.see("stat").map(|()| self.processes.get(&pid.raw()).map(|process| process.stat.clone()))
    }
    fn stat_again(&self, pid: Pid) -> Fact<Option<Stat>> {
        let now =
            |it: &Process| Stat { start: if it.is_replaced { Ticks(NOW) } else { it.stat.start }, ..it.stat.clone() };
        Ok(self.processes.get(&pid.raw()).map(now))
    }
    fn processes(&self) -> Fact<Arc<Vec<(Pid, Stat)>>> {
        let living = self.processes.values().filter(|it| !it.stat.zombie && !it.is_newborn);
        self.see("processes").map(|()| Arc::new(living.map(|it| (it.stat.pid, it.stat.clone())).collect()))
    }
    fn user(&self, pid: Pid) -> Fact<u32> {
        Ok(self.get("user", pid)?.user)
    }
    fn inner_pid(&self, _: Pid) -> Fact<Option<Pid>> {
        Ok(None)
    }
    fn argv(&self, pid: Pid) -> Fact<Argv> {
        Ok(Argv::new(self.get("argv", pid)?.argv.clone().into()))
    }
    fn is_exiting(&self, pid: Pid) -> Fact<bool> {
        Ok(self.argv(pid)?.is_empty())
    }
    fn was_started_by(&self, pid: Pid, _: Pid) -> Fact<bool> {
        Ok(!self.get("was_started_by", pid)?.is_adopted)
    }
    fn program(&self, pid: Pid) -> Fact<PathBuf> {
        Ok(self.get("program", pid)?.argv.split('\0').take(1).collect())
    }
    fn shows_windows(&self) -> Fact<()> {
        self.see("shows_windows")
    }
    fn environment(&self, pid: Pid) -> Fact<Environment> {
        if self.get("environment", pid)?.is_restricted {
            return Err(Unknown("it is withheld".into()));
        }
        let pairs = self.get("environment", pid)?.environment.split(' ').filter_map(|pair| pair.split_once('='));
        Ok(Environment(pairs.map(|(name, value)| (name.into(), value.into())).collect()))
    }
    fn file_at(&self, pid: Pid, number: i32) -> Fact<PathBuf> {
        let Process { input, stderr, .. } = self.get("file_at", pid)?;
        if number == 0 { input } else { stderr }.clone().ok_or(Unknown(String::new()))
    }
    fn read_files(&self, pid: Pid) -> Fact<Vec<PathBuf>> {
        let open = self.get("read_files", pid)?.references.iter().filter(|(_, way)| *way == Way::Descriptor);
        Ok(open.map(|(path, _)| path.clone()).collect())
    }
    fn terminals(&self, pid: Pid) -> Fact<Vec<PathBuf>> {
        Ok(self.read_files(pid)?.into_iter().filter(|file| file.starts_with("/dev/pts")).collect())
    }
    fn mark(&self, pid: Pid) -> Fact<Option<u64>> {
        Ok(self.get("mark", pid)?.mark)
    }
    fn clock_offset(&self, pid: Pid) -> Fact<i64> {
        Ok(self.get("clock_offset", pid)?.clock_offset)
    }
    fn activity(&self, pid: Pid) -> Fact<Activity> {
        self.get("activity", pid)?.activity.ok_or(Unknown(String::new()))
    }
    fn profiles_of(&self, pid: Pid) -> Fact<Vec<NamedFolder>> {
        let argv = self.get("profiles_of", pid).and_then(|_| self.argv(pid))?;
        Ok(Vec::from_iter(
            argv.value("--user-data-dir")
                .map(|path| NamedFolder { path: path.into(), id: Some(self.meta_of(path.as_ref()).id) }),
        ))
    }
    fn descriptors(&self, pid: Pid) -> Fact<Option<Arc<Descriptors>>> {
        self.see("descriptors").map(|()| self.channels(pid).map(Arc::from))
    }
    fn all_descriptors(&self) -> Fact<Arc<Vec<(Pid, Descriptors)>>> {
        self.see("all_descriptors")
            .map(|()| Arc::new(self.visible().map(|it| (it.stat.pid, it.descriptors.clone())).collect()))
    }
    fn pipe_is_open(&self, pid: Pid, number: i32, _: bool) -> Fact<bool> {
        let Channel::Pipe { id, writes } = self.get("pipe_is_open", pid)?.descriptors[&number] else { panic!() };
        Ok(self
            .processes
            .values()
            .any(|it| it.descriptors.values().any(|open| *open == Channel::Pipe { id, writes: !writes })))
    }
    fn is_powerless_root(&self) -> Fact<bool> {
        Ok(self.processes[&REAPER].user == 0)
    }
    fn is_on_our_network(&self, _: Pid) -> Fact<bool> {
        Ok(true)
    }
    fn tcp_table(&self, _: Pid) -> Fact<Arc<[TcpSocket]>> {
        self.see("tcp_table").map(|()| self.tcp.clone().into())
    }
    fn traffic(&self, socket: TcpSocket) -> Fact<Traffic> {
        self.traffic.get(&socket.inode).copied().ok_or(Unknown(String::new()))
    }
    fn unix_sockets(&self, pid: Pid) -> Fact<Option<Vec<UnixSocket>>> {
        let all = self.all_unix_sockets(pid)?;
        Ok(self.channels(pid).map(|open| {
            all.iter().filter(|socket| open.values().any(|it| *it == Channel::Socket(socket.inode))).cloned().collect()
        }))
    }
    fn unix_socket(&self, pid: Pid, inode: u64) -> Fact<UnixSocket> {
        Ok(self.all_unix_sockets(pid)?.iter().find(|socket| socket.inode == inode).cloned().unwrap_or_default())
    }
    fn all_unix_sockets(&self, _: Pid) -> Fact<Arc<[UnixSocket]>> {
        let shown = |socket: &UnixSocket| UnixSocket {
            peers: socket.peers.clone().filter(|_| self.see("peers").is_ok()),
            ..socket.clone()
        };
        self.see("unix_sockets").map(|()| self.unix.iter().map(shown).collect())
    }
    fn meta(&self, path: &Path) -> Fact<Option<Meta>> {
        Ok(Some(self.meta_of(path)))
    }
    fn has_file(&self, path: &Path) -> Fact<bool> {
        Ok(self.files.contains_key(path))
    }
    fn root(&self, path: &Path, _: Trust) -> Result<Option<Root>, Rejection> {
        Ok(Some(self.entry(path.join("any").to_str().unwrap()).root().clone()))
    }
    fn entries(&self, root: &Root, prefixes: &[String]) -> Fact<Vec<(String, Entry)>> {
        let inside = self.files.keys().filter_map(|path| Some((path.strip_prefix(&root.path).ok()?.to_str()?, path)));
        let fitting = inside.filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        Ok(fitting.map(|(name, path)| (name.to_owned(), self.entry(path.to_str().unwrap()))).collect())
    }
    fn birth(&self, folder: &Entry) -> Fact<Birth> {
        self.see("birth").map(|()| Birth { time: Some(folder.meta().modified), generation: None })
    }
    fn is_locked(&self, root: &Root, name: &str) -> Fact<bool> {
        Ok(self.files.get(&root.path.join(name)).is_some_and(|file| file.held))
    }
    fn access_time_lag(&self, _: &Root) -> Fact<Option<Duration>> {
        Ok(Some(Duration::ZERO))
    }
    fn last_change(&self, folder: &Path, _: Date, _: SystemTime) -> Fact<Option<SystemTime>> {
        self.see("last_change").map(|()| Some(self.meta_of(folder).modified))
    }
    fn profile(&self, folder: &Path) -> Fact<Profile> {
        self.see("profile").map(|()| self.files.get(folder).map(|file| file.profile.clone()).unwrap_or_default())
    }
    fn held_in(&self, folder: &Entry) -> Fact<Option<PathBuf>> {
        let mut held = self.files.iter().filter(|(_, file)| file.held).map(|(path, _)| path.clone());
        self.see("held_in").map(|()| held.find(|path| path.starts_with(folder.path())))
    }
    fn references_besides(&self, _: Vec<Pid>) -> Fact<Arc<References>> {
        self.references()
    }

    fn references(&self) -> Fact<Arc<References>> {
        let mut references = References::default();
        for process in self.processes.values() {
            let is_shown =
                |way: Way| matches!(way, Way::Argument | Way::Word) || self.channels(process.stat.pid).is_some();
            process
                .references
                .iter()
                .filter(|(_, way)| is_shown(*way))
                .for_each(|(path, way)| references.add(path, process.stat.pid, *way));
            process.stderr.iter().for_each(|log| references.add(log, process.stat.pid, Way::Descriptor));
        }
        self.see("references").map(|()| Arc::new(references))
    }
    fn mounts(&self) -> Fact<Arc<Mounts>> {
        let mount = |root: &Path, place: &Path| crate::os::process::Mount {
            device: "1".into(),
            root: root.into(),
            place: place.into(),
            layers: Vec::new(),
        };
        let others =
            self.binds.iter().map(|(viewer, folder, place)| (pid(*viewer), vec![mount(folder, place)])).collect();
        self.see("mounts").map(|()| Arc::new(Mounts { own: vec![mount("/".as_ref(), "/".as_ref())], others }))
    }
}
