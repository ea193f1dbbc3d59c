//! What a launch consists of: all that goes with it.

use std::path::PathBuf;
use std::time::Duration;

use crate::cloud::Remote;
use crate::machine::{Entry, Fingerprint, NamedFolder, Pid, Stat, Ticks};

#[derive(Clone, Debug, Default)]
pub struct Parts {
    pub main: Option<Main>,
    /// Processes that the source has identified as going with it.
    pub companions: Vec<Fingerprint>,
    pub lineage: Option<Lineage>,
    pub stop: Stop,
    /// How `doctor` may ask it about its health.
    pub checkup: Option<Request>,
    /// Ports that it is known to use, beyond those that its processes listen on.
    pub ports: Vec<u16>,
    pub folders: Vec<Folder>,
    /// Paths at which it keeps any folder while an owner may live, also one that it may not delete.
    pub reserved: Vec<PathBuf>,
    /// Singleton sockets' folders that no profile links to any more.
    pub socket_folders: Vec<PathBuf>,
    pub remotes: Vec<Remote>,
    /// Removed last and in this order, so the record is at the end.
    pub files: Vec<Entry>,
}

/// The process that a record names. It is a claim until the facts bear it out.
#[derive(Clone, Debug)]
pub struct Main {
    pub pid: Pid,
    pub start: Option<Ticks>,
    pub command: Command,
}

/// What the main process's command line must show.
#[derive(Clone, Debug)]
pub enum Command {
    Profile(NamedFolder),
    /// These arguments, in a row.
    Words(Vec<std::ffi::OsString>),
    Any,
}

/// What ties a run's processes together, whoever their parents are.
#[derive(Clone, Debug)]
pub struct Lineage {
    /// Every one of them has inherited it.
    pub mark: u64,
    /// None started earlier.
    pub since: Ticks,
    /// The subreaper whose children all belong to it.
    pub adopter: Option<Pid>,
    /// Those that were seen below its command.
    pub noted: Vec<Fingerprint>,
    /// Those that `reaper keep` protects. The decider fills it in.
    pub kept: Vec<Fingerprint>,
}

/// How the launch's processes are to be stopped.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    /// The main process's own way to be asked, tried before SIGTERM. If it objects, it is left running.
    pub request: Option<Request>,
    /// It gets this long to exit by itself before it is asked, and then only a third of the grace.
    pub time_to_exit: Duration,
    /// The least time that it gets once it has been asked, whatever the grace.
    pub patience: Duration,
    /// It may be asked, but is not identified well enough for a signal.
    pub never_signal: bool,
    /// Its children are not part of the launch.
    pub alone: bool,
}

/// One line to send to the main process's socket.
#[derive(Clone, Debug)]
pub struct Request {
    pub socket: PathBuf,
    pub line: &'static str,
    /// The answer in words: an error if the answer is one.
    pub read_answer: fn(&[u8]) -> Result<String, String>,
}

/// Only an [`Entry`] gives the right to delete.
#[derive(Clone, Debug)]
pub enum Folder {
    /// It is never deleted.
    Lasting(NamedFolder),
    /// It would go, but does not exist.
    Absent(PathBuf),
    /// Its name was made up for this launch, so using it ties a process to the launch.
    SingleUse(Entry),
    /// A later job may choose the same name, and take the folder up as it is.
    Reusable(Entry),
}

impl Parts {
    /// With this process as the main one.
    pub fn of(Fingerprint { pid, start }: Fingerprint) -> Self {
        Self { main: Some(Main { pid, start: Some(start), command: Command::Any }), ..Self::default() }
    }

    /// The processes that it names outright.
    pub fn named_processes(&self) -> impl Iterator<Item = Fingerprint> {
        let main = self.main.as_ref().and_then(|main| Some(Fingerprint { pid: main.pid, start: main.start? }));
        main.into_iter().chain(self.companions.iter().copied())
    }

    pub fn is_main(&self, pid: Pid) -> bool {
        self.main.as_ref().is_some_and(|main| main.pid == pid)
    }

    pub fn names(&self, process: &Stat) -> bool {
        self.named_processes().any(|named| named == process.fingerprint())
    }

    pub fn single_use_folders(&self) -> impl Iterator<Item = &Folder> {
        self.folders.iter().filter(|folder| matches!(folder, Folder::SingleUse(_)))
    }
}

impl Folder {
    /// Its real path, as the launch's own processes see it, and what that led to.
    pub fn named(&self) -> NamedFolder {
        match self {
            Self::Lasting(named) => named.clone(),
            Self::Absent(path) => NamedFolder { path: path.clone(), id: None },
            Self::SingleUse(entry) | Self::Reusable(entry) => {
                NamedFolder { path: entry.path(), id: Some(entry.meta().id) }
            }
        }
    }

    pub fn path(&self) -> PathBuf {
        self.named().path
    }

    /// A path that leads to it from here.
    pub fn way(&self) -> PathBuf {
        self.entry().map_or_else(|| self.path(), Entry::way)
    }

    pub fn entry(&self) -> Option<&Entry> {
        match self {
            Self::SingleUse(entry) | Self::Reusable(entry) => Some(entry),
            Self::Lasting(_) | Self::Absent(_) => None,
        }
    }

    pub fn is_disposable(&self) -> bool {
        !matches!(self, Self::Lasting(_))
    }
}
