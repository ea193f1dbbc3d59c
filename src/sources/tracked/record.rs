//! The tracked record's format, version 1.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::cloud::Session;
use crate::config::Places;
use crate::machine::{Birth, Entry, Fact, Fingerprint, Ticks, Unknown, View};
use crate::sources::record_file::Fields;

const VERSION: u64 = 1;
/// A mark is a resource limit's value, and no limit that anybody means is this large.
pub const MARKS: std::ops::Range<u64> = 1 << 52..1 << 53;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    version: u64,
    pub ns: Option<String>,
    pub owners: Vec<Fingerprint>,
    #[serde(default)]
    pub processes: Vec<Fingerprint>,
    #[serde(default)]
    pub dirs: Vec<TrackedDir>,
    #[serde(default)]
    pub remotes: Vec<Session>,
    pub home: Option<PathBuf>,
    /// The writer's `TMPDIR`, which the service does not share.
    pub tmpdir: Option<PathBuf>,
    pub run: Option<Run>,
}

/// A folder, with enough to tell it from a later one of the same name. File systems reuse inode numbers at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrackedDir {
    pub path: PathBuf,
    pub inode: u64,
    /// Seconds since the epoch, by which it existed.
    born_by: f64,
    generation: Option<u64>,
}

/// What only `reaper run` writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub mark: u64,
    pub since: Ticks,
    /// The socket folder of the run's agent-browser namespace.
    pub namespace: Option<PathBuf>,
    #[serde(default)]
    pub socket_folders: Vec<PathBuf>,
    /// Where the keeper cannot adopt them, and their mark may be hidden.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub descendants: Vec<Fingerprint>,
}

impl Record {
    pub fn new(view: &View, owners: Vec<Fingerprint>, places: &Places) -> Fact<Self> {
        let ns = view.host.scope.clone()?.label();
        Ok(Self { version: VERSION, ns, owners, tmpdir: places.variable("TMPDIR"), ..Self::default() })
    }

    pub fn parse(fields: Fields) -> Result<Self, String> {
        if fields.0.get("version").and_then(serde_json::Value::as_u64) != Some(VERSION) {
            return Err(format!("`version` is not {VERSION}, the one that this reaper reads"));
        }
        let record: Self =
            serde_json::from_value(fields.0.into()).map_err(|error| format!("{:.200}", error.to_string()))?;
        let mut paths = record.dirs.iter().map(|dir| &dir.path).chain(&record.home).chain(&record.tmpdir);
        let faults = [
            (record.owners.is_empty(), "it has no owner"),
            (record.processes.iter().any(|process| process.pid.is_init()), "it names pid 1 as a process"),
            (paths.any(|path| !path.is_absolute()), "a path in it is not absolute"),
            (record.run.as_ref().is_some_and(|run| !MARKS.contains(&run.mark)), "its mark is none of reaper's"),
        ];
        faults.into_iter().find(|(found, _)| *found).map_or(Ok(record), |(_, fault)| Err(fault.to_owned()))
    }
}

impl TrackedDir {
    pub fn of(view: &View, entry: &Entry) -> Self {
        let Birth { time, generation } = view.birth(entry).unwrap_or_default();
        // A microsecond more outlasts the rounding in JSON.
        let born_by = seconds(time.unwrap_or(view.host.time)) + 1e-6;
        Self { path: entry.path(), inode: entry.meta().id.inode, born_by, generation }
    }

    pub fn is_older_than(&self, view: &View, moment: Ticks) -> bool {
        self.born_by <= seconds(view.host.time) - view.since(moment).as_secs_f64()
    }

    /// A folder that cannot be opened shows no generation; its birth must then tell.
    pub fn is(&self, view: &View, entry: &Entry) -> Fact<bool> {
        let Birth { time, generation } = view.birth(entry)?;
        let is_same = entry.meta().id.inode == self.inode
            && time.is_none_or(|born| seconds(born) <= self.born_by)
            && self.generation.zip(generation).is_none_or(|(then, now)| then == now);
        if is_same && self.generation.is_some() && generation.is_none() && time.is_none() {
            return Err(Unknown(format!("{} cannot be opened", self.path.display())));
        }
        Ok(is_same)
    }
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
