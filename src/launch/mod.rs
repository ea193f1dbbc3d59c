//! The plain data that flows from the sources to the report.

mod owner;
mod reason;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use owner::{Owner, Role, Start};
pub use reason::{Finding, Reason, Verdict};

use crate::cloud::Remote;
use crate::os::fs::{Dir, Entry, FileId, Meta, Root, real_path};
use crate::os::process::{Fingerprint, Pid, Ticks};
use crate::text;

/// One thing that can leak, as a source describes it.
#[derive(Clone, Debug)]
pub struct Launch {
    pub id: String,
    pub source: &'static str,
    /// What people call it: `browser`, `daemon`, `folder`.
    pub noun: &'static str,
    pub home: Option<PathBuf>,
    pub record: Option<PathBuf>,
    /// The pid to show. Only `main` and `companions` lead to a signal.
    pub pid: Option<Pid>,
    pub evidence: Evidence,

    pub owners: Vec<Owner>,
    /// Processes other than owners whose exit would change the verdict.
    pub vitals: Vec<Fingerprint>,
    /// What the source holds against reaping it, once no owner keeps it.
    pub objection: Option<Finding>,
    pub wait: Option<Wait>,
    /// Why it goes, if nothing keeps it.
    pub cause: Finding,
    /// The producer's lock file.
    pub lock: Option<(Root, &'static str)>,
    pub clients: Clients,
    /// Ports that it is known to use, beyond those that its processes listen on.
    pub ports: Vec<u16>,

    pub main: Option<Main>,
    /// Processes that the source has identified as going with it.
    pub companions: Vec<Fingerprint>,
    pub lineage: Option<Lineage>,
    pub stop: Stop,
    /// How `doctor` may ask it about its health.
    pub checkup: Option<Request>,
    pub folders: Vec<Folder>,
    /// Singleton sockets' folders that no profile links to any more.
    pub socket_folders: Vec<PathBuf>,
    pub remotes: Vec<Remote>,
    /// Removed last and in this order, so the record is at the end.
    pub files: Vec<Entry>,
}

/// A record outranks a guess when both speak of one thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    Record,
    /// A daemon's own files.
    Session,
    Guess,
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
    /// `--user-data-dir=` and the launch's first folder.
    Profile,
    /// These arguments, in a row.
    Words(Vec<String>),
    Any,
}

/// What ties a run's processes together, whoever their parents are.
#[derive(Clone, Copy, Debug)]
pub struct Lineage {
    /// Every one of them has inherited it.
    pub mark: u64,
    /// None started earlier.
    pub since: Ticks,
    /// The subreaper whose children all belong to it.
    pub adopter: Option<Fingerprint>,
}

/// How the launch's processes are to be stopped.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    /// The main process's own way to be asked, tried before SIGTERM. If it objects, it is left running.
    pub request: Option<Request>,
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

/// Which connections show that a launch is in use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clients {
    /// As `Sockets`, but only if a browser is among its processes.
    DevTools,
    /// To any port of any of its processes.
    Ports,
    /// Also to their Unix sockets.
    Sockets,
    Ignored,
}

/// A time that must have passed before the launch may go.
#[derive(Clone, Debug)]
pub struct Wait {
    pub period: Duration,
    /// How much of it the source can vouch for.
    pub passed: Duration,
    pub measure: Measure,
    /// The reason until then, and what the period is a period of: `old`, `unchanged`.
    pub until_then: Finding,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Measure {
    /// `passed` is all there is to know.
    Given,
    /// Any change inside the launch's folders starts it anew.
    FolderChanges,
    /// A number that every use changes: time for which sweeps have seen it stand still counts too.
    Counter(u64),
    /// A sweep that sees a client, or the trace of one, starts it anew: jobs may connect one after another.
    SinceLastClient { had_one: bool },
}

#[derive(Clone, Debug, Default)]
pub struct Folder {
    /// The real path, as the launch's own processes see it.
    pub path: PathBuf,
    pub id: Option<FileId>,
    pub ephemeral: bool,
    /// The right to delete it. A persistent folder never has one.
    pub entry: Option<Entry>,
    /// A later job may choose the same name, and take the folder up as it is.
    pub reusable: bool,
    /// The process that Chromium's lock may name is in another namespace or boot.
    pub foreign: bool,
}

impl Launch {
    /// A launch with nothing in it. `key` is whatever names it from sweep to sweep.
    pub fn new(source: &'static str, noun: &'static str, key: &Path, cause: Finding) -> Self {
        Self {
            id: format!("{source}-{}", text::digest(key.as_os_str().as_bytes(), 12)),
            source,
            noun,
            home: None,
            record: None,
            pid: None,
            evidence: Evidence::Record,
            owners: Vec::new(),
            vitals: Vec::new(),
            objection: None,
            wait: None,
            cause,
            lock: None,
            clients: Clients::Ports,
            ports: Vec::new(),
            main: None,
            companions: Vec::new(),
            lineage: None,
            socket_folders: Vec::new(),
            remotes: Vec::new(),
            stop: Stop::default(),
            checkup: None,
            folders: Vec::new(),
            files: Vec::new(),
        }
    }

    pub fn set_main(&mut self, pid: Pid, start: Option<Ticks>, command: Command) {
        self.pid = Some(pid);
        self.main = Some(Main { pid, start, command });
    }

    pub fn wait_for(&mut self, period: Duration, passed: Duration, measure: Measure, until_then: Finding) {
        self.wait = Some(Wait { period, passed, measure, until_then });
    }

    /// The first objection stands.
    pub fn object(&mut self, finding: impl Into<Finding>) {
        self.objection.get_or_insert(finding.into());
    }

    pub fn dir(&self) -> Option<&Path> {
        self.folders.first().map(|folder| folder.path.as_path())
    }

    /// The processes that it names outright.
    pub fn named_processes(&self) -> impl Iterator<Item = Fingerprint> {
        let main = self.main.as_ref().and_then(|main| Some(Fingerprint { pid: main.pid, start: main.start? }));
        main.into_iter().chain(self.companions.iter().copied())
    }
}

impl Folder {
    pub fn persistent(path: &Path) -> Self {
        Self { path: real_path(path), id: Meta::of(path).ok().map(|meta| meta.id), ..Self::default() }
    }

    /// One whose name was made up for this launch.
    pub fn ephemeral(entry: Entry) -> Self {
        Self { path: entry.path(), id: Some(entry.meta().id), ephemeral: true, entry: Some(entry), ..Self::default() }
    }

    pub fn reusable(entry: Entry) -> Self {
        Self { reusable: true, ..Self::ephemeral(entry) }
    }

    /// Only then does using it tie a process to the launch.
    pub fn is_single_use(&self) -> bool {
        self.ephemeral && !self.reusable
    }

    /// `None` when it does not exist.
    pub fn open(&self) -> std::io::Result<Option<Dir>> {
        match self.entry.as_ref().map_or_else(|| Dir::open(&self.path), Entry::open) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }
}

/// Something wrong with a place, rather than with one launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub path: PathBuf,
    pub finding: Finding,
    /// It makes the sweep exit with 1: the user named this place.
    pub fails_sweep: bool,
}

impl Problem {
    /// The same from sweep to sweep, for as long as the problem is.
    pub fn standing_key(&self) -> String {
        format!("{} {}", self.finding.reason.name(), self.path.display())
    }
}
