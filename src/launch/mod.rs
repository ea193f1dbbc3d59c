//! What a source claims: the plain data that flows from the sources to the report.

mod owner;
mod parts;
mod reason;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use owner::{Owner, Role, Start};
pub use parts::{Command, Folder, Lineage, Main, Parts, Request, Stop};
pub use reason::{Cause, Doubt, Finding, Reason, Sure, Verdict};

use crate::machine::{Date, Entry, Fingerprint, Pid, Root, Ticks};
use crate::text;

/// One thing that can leak.
#[derive(Clone, Debug)]
pub struct Launch {
    pub label: Label,
    pub terms: Terms,
    pub parts: Parts,
}

/// What it is called, and who speaks of it.
#[derive(Clone, Debug)]
pub struct Label {
    pub id: String,
    pub source: &'static str,
    pub evidence: Evidence,
    pub kind: Kind,
    pub home: Option<PathBuf>,
    pub record: Option<PathBuf>,
    /// The pid to show. Only its parts lead to a signal.
    pub pid: Option<Pid>,
    /// What its owner was called, where its source knows.
    pub owner_name: Option<String>,
    /// Otherwise it is of a home that this sweep leaves out, and only shields what it names.
    pub is_served: bool,
}

/// A record outranks a guess when both speak of one thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    Record,
    /// A daemon's own files.
    Session,
    /// What the service saw.
    Sighting,
    /// An agent's variables, on a process of the right shape.
    Marker,
    Guess,
    /// It gives way to a guess: better evidence that is only reported, or an orphan of which little is known.
    Remark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Browser,
    Driver,
    Display,
    Daemon,
    Session,
    Folder,
    Lease,
    /// An agent's stdio server.
    Server,
    /// One that an agent was waiting for, or ran as a task of its own.
    Command,
    /// What an agent's command has left running.
    Job,
    Agent,
    /// Nobody's, with both ends of its stdio cut.
    Process,
    /// Whatever a tracked record names.
    #[strum(serialize = "launch")]
    Tracked,
    Run,
    #[strum(serialize = "record")]
    FlawedRecord,
}

impl Kind {
    /// A tree of any programs, which no record describes.
    pub fn is_any_program(self) -> bool {
        matches!(self, Self::Server | Self::Command | Self::Job | Self::Agent | Self::Process)
    }

    /// With a record or without. A browser, a driver or a daemon is one thing with all below it.
    pub fn may_hold_any_program(self) -> bool {
        self.is_any_program() || matches!(self, Self::Run | Self::Tracked)
    }
}

/// When it is a leak.
#[derive(Clone, Debug)]
pub struct Terms {
    pub cause: Finding<Cause>,
    pub doubt: Option<Finding<Doubt>>,
    /// What its source has found, in words for `explain`.
    pub grounds: Vec<String>,
    pub owners: Vec<Owner>,
    /// Processes other than owners whose exit would change these terms.
    pub watched: Vec<Fingerprint>,
    pub wait: Option<Wait>,
    /// For an agent's command or job that has a wait.
    pub application: Option<Application>,
    /// Its main process is known to serve only the owner, so its own use of a core is no work.
    pub may_spin: bool,
    pub lock: Option<ProducerLock>,
}

/// The file that a producer locks while it changes its records, by folder and name.
pub type ProducerLock = (Root, &'static str);

/// What ties a program to others, so that a use of one may be a use of all.
#[derive(Clone, Debug)]
pub struct Application {
    /// Siblings have one in common.
    pub keys: Vec<String>,
    /// A later step of it may connect to a sibling on these.
    pub named_ports: Vec<u16>,
    /// Those that may be its project.
    pub folders: Vec<PathBuf>,
    /// The service has found it, and so will sweep again when its wait is over.
    pub is_watched: bool,
}

/// A time for which the launch must have been unused.
#[derive(Clone, Debug)]
pub struct Wait {
    pub period: Duration,
    pub gauge: Gauge,
    pub until_then: String,
}

/// The reading that every use of a launch moves.
#[derive(Clone, Debug)]
pub enum Gauge {
    /// This date of a file.
    Since(SystemTime),
    /// This date, and those of everything in the launch's folders.
    Folders(SystemTime, Date),
    /// The threads on which these browsers take commands.
    Browsers(Vec<Fingerprint>),
    Daemon(Box<DaemonGauge>),
    Work(WorkGauge),
}

/// All that the launch's processes read, write, compute and start.
#[derive(Clone, Copy, Debug)]
pub struct WorkGauge {
    /// Earlier rest does not count: its owner was alive.
    pub not_before: Option<Ticks>,
    /// Only what it stores, sends, starts or computes at length is work. Its input has ended, which may set off the rest.
    pub is_coarse: bool,
}

/// What a daemon sends, apart from keep-alives of this size, and what its own browsers get from others.
#[derive(Clone, Debug)]
pub struct DaemonGauge {
    pub pid: Pid,
    pub ping_bytes: u64,
    pub browsers: Vec<Fingerprint>,
    pub socket: Option<Entry>,
    pub files_written: SystemTime,
}

impl Launch {
    pub fn dir(&self) -> Option<PathBuf> {
        self.parts.folders.first().map(Folder::path)
    }

    /// The file or folder that lasts for as long as the launch does.
    pub fn anchor(&self) -> Option<PathBuf> {
        self.label.record.clone().or_else(|| self.dir())
    }
}

impl Label {
    /// `key` is whatever names it from sweep to sweep.
    pub fn new(source: &'static str, evidence: Evidence, kind: Kind, key: &Path) -> Self {
        let id = format!("{source}-{}", text::digest(key.as_os_str().as_bytes(), 12));
        Self { id, source, evidence, kind, home: None, record: None, pid: None, owner_name: None, is_served: true }
    }

    /// For one that nothing names but its first process.
    pub fn of_process(source: &'static str, evidence: Evidence, kind: Kind, first: Fingerprint) -> Self {
        let key = PathBuf::from(format!("{}-{}", first.pid, first.start.0));
        Self { pid: Some(first.pid), ..Self::new(source, evidence, kind, &key) }
    }

    /// Of the record at this real path.
    pub fn of_record(source: &'static str, kind: Kind, record: PathBuf, home: Option<&Path>) -> Self {
        let label = Self::new(source, Evidence::Record, kind, &record);
        Self { home: home.map(Path::to_owned), record: Some(record), ..label }
    }
}

impl Terms {
    pub fn of(cause: Finding<Cause>) -> Self {
        Self {
            cause,
            doubt: None,
            grounds: Vec::new(),
            owners: Vec::new(),
            watched: Vec::new(),
            wait: None,
            application: None,
            may_spin: false,
            lock: None,
        }
    }

    pub fn doubtful(doubt: Finding<Doubt>) -> Self {
        Self { doubt: Some(doubt), ..Self::of(Cause::AlreadyGone.because("")) }
    }

    /// These terms, once `gauge` has stood still for `period`.
    pub fn after(self, period: Duration, gauge: Gauge, until_then: impl ToString) -> Self {
        Self { wait: Some(Wait { period, gauge, until_then: until_then.to_string() }), ..self }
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
