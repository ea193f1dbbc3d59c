//! The only reader of the system for a sweep. A [`View`] asks each question once, when a verdict needs the answer.

mod capture;
mod files;
mod memo;
mod mounts;
mod processes;
mod questions;
mod references;
mod repository;
mod sockets;
#[cfg(test)]
pub mod tests;

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

pub use crate::os::argv::Argv;
pub use crate::os::exits::Exit;
pub use crate::os::fs::{Entry, FileId, Kind, Meta, Rejection, Root, Trust};
pub use crate::os::host::Scope;
pub use crate::os::net::{TcpSocket, TcpState, Traffic};
pub use crate::os::process::{
    Activity, Channel, Descriptors, Environment, Fingerprint, Pid, Stat, Ticks, Work, seen_by,
};
pub use crate::os::unix::{Listener, Role, UnixSocket};
pub use crate::os::watch::Watch;
pub use crate::os::{Fact, Unknown, patience};
pub use files::{Birth, Date, MOST_ENTRIES, NamedFolder, Profile};
pub use mounts::{Mounts, Sight};
pub use references::{EarlyReferences, References, Way};
pub use sockets::{closed, is_a_chosen_port, listening_ports, peers};

use crate::engines;
use crate::os::{host, process};
use memo::Memo;
use questions::{Answers, Live, Machine};

/// File times and start times come from different clocks, and a file is written a moment after its writer starts.
pub const CLOCK_MARGIN: Duration = Duration::from_secs(2);

/// One look at the machine. Read back from a capture, it knows what it was asked then, and cannot tell the rest.
#[derive(Serialize, Deserialize)]
pub struct View {
    pub host: Host,
    answers: Answers,
    #[serde(skip, default = "capture::no_machine")]
    machine: Box<dyn Machine>,
    #[serde(skip)]
    derived: Memo<String, Fact<Arc<dyn Any + Send + Sync>>>,
    #[serde(skip, default = "Instant::now")]
    pub taken: Instant,
}

/// Who looks, where and when.
#[derive(Serialize, Deserialize)]
pub struct Host {
    pub reaper: Pid,
    pub uid: u32,
    pub name: String,
    pub scope: Fact<Scope>,
    pub ticks: Ticks,
    pub time: SystemTime,
    /// By how many ticks two readings of one start time can differ here.
    pub start_slack: u64,
}

/// Where a record was written, seen from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Here,
    OtherNamespace,
    OtherBoot,
}

impl View {
    pub fn live() -> Arc<Self> {
        let host = Host {
            reaper: Pid::own(),
            uid: host::uid(),
            name: host::name(),
            scope: host::scope(),
            ticks: process::now(),
            time: SystemTime::now(),
            start_slack: process::START_SLACK,
        };
        Self::of(host, Live)
    }

    fn of(host: Host, machine: impl Machine + 'static) -> Arc<Self> {
        let (answers, derived) = Default::default();
        Arc::new(Self { host, answers, machine: Box::new(machine), derived, taken: Instant::now() })
    }

    /// Something that follows from the answers, worked out once under this name.
    pub fn once<T: Any + Send + Sync>(&self, name: &str, derive: impl FnOnce() -> Fact<T>) -> Fact<Arc<T>> {
        let known = self.derived.get(name.to_owned(), || Ok(Arc::new(derive()?)))?;
        known.downcast().map_err(|_| Unknown(format!("`{name}` stands for two things")))
    }

    /// Where a record with this label was written.
    pub fn origin_of(&self, label: Option<&str>) -> Origin {
        match (&self.host.scope, label.and_then(|label| label.split_once(':'))) {
            (Ok(scope), _) if label == scope.label().as_deref() => Origin::Here,
            (Ok(scope), Some((_, boot))) if boot != scope.boot => Origin::OtherBoot,
            _ => Origin::OtherNamespace,
        }
    }

    /// The PID namespace and the boot. Processes that were noted in another are other processes here.
    pub fn scope_label(&self) -> Option<String> {
        self.host.scope.as_ref().ok().map(|scope| scope.label().unwrap_or_else(|| scope.boot.clone()))
    }

    /// Zero for a time that lies in the future.
    pub fn age(&self, time: SystemTime) -> Duration {
        self.host.time.duration_since(time).unwrap_or_default()
    }

    pub fn since(&self, moment: Ticks) -> Duration {
        moment.until(self.host.ticks)
    }

    /// `time` on the clock that start times use.
    pub fn moment_of(&self, time: SystemTime) -> Ticks {
        self.host.ticks.plus(time.duration_since(self.host.time).unwrap_or_default()).minus(self.age(time))
    }

    /// The latest start time that a process can have if it wrote a file at this time.
    pub fn latest_writer(&self, written: SystemTime) -> Ticks {
        self.moment_of(written).plus(CLOCK_MARGIN)
    }

    /// `path` with the symlinks resolved in as much of it as exists.
    pub fn real_path(&self, path: &Path) -> PathBuf {
        self.resolve(path).unwrap_or_else(|_| path.to_owned())
    }

    pub fn id_of(&self, path: &Path) -> Option<FileId> {
        Some(self.meta(path).ok()??.id)
    }

    /// A direct child of `root` that is this user's, and of this kind.
    pub fn child(&self, root: &Root, name: impl AsRef<Path>, kind: Kind) -> Result<Option<Entry>, Rejection> {
        self.entry(root, name.as_ref())?.map(|entry| entry.of_kind(kind)).transpose()
    }
}
