//! What one sweep leaves for the next: unfinished and failed teardowns, and the launches given up on.

mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub use store::Store;
#[cfg(fuzzing)]
pub use store::parse;

use crate::judge::History;
use crate::launch::{Launch, Measure, Reason};
use crate::os::fs::Meta;
use crate::os::process::{self, Fingerprint, Stat, Ticks};
use crate::os::{host, patience};
use crate::teardown::{Excuse, Order, Proof};
use crate::text;

/// For this long, a provider that cannot be reached spends none of a launch's failures.
const LONGEST_OUTAGE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// By launch id.
    pub launches: BTreeMap<String, Entry>,
    pub activity: BTreeMap<String, Activity>,
    /// The refusals and reports that the journal has been told of, each with the path that it is about.
    pub announced: BTreeMap<String, Option<String>>,
    pub totals: Totals,
    pub last_sweep: Option<LastSweep>,
}

/// A launch whose teardown has begun, and has not been proved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub failures: u32,
    pub untracked: bool,
    pub last_error: Option<String>,
    /// Seconds since the epoch.
    pub first_failure: Option<u64>,
    /// The entry lasts while this file or any of `processes` does.
    pub witness: Option<String>,
    /// The PID namespace and boot of `processes`.
    pub scope: Option<String>,
    /// Noted before the first signal: once a parent is dead, nothing else ties its children to the launch.
    pub processes: Vec<Fingerprint>,
    pub socket_folders: Vec<String>,
}

/// A daemon's use counter, and since when it has had this value; or, without one, when a stray last had a client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub process: Fingerprint,
    pub scope: Option<String>,
    pub counter: Option<u64>,
    pub since: Ticks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub sweeps: u64,
    pub reaped: u64,
    pub failed: u64,
    pub processes: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastSweep {
    /// Seconds since the epoch.
    pub at: u64,
    pub ms: u64,
    pub summary: Summary,
}

/// How many launches came to each end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub kept: usize,
    pub reaped: usize,
    pub refused: usize,
    pub failed: usize,
    pub untracked: usize,
    pub planned: usize,
    pub reported: usize,
}

impl Summary {
    pub fn by_state(&self) -> [(&'static str, usize); 7] {
        let Self { kept, reaped, refused, failed, untracked, planned, reported } = *self;
        [
            ("kept", kept),
            ("reaped", reaped),
            ("refused", refused),
            ("failed", failed),
            ("untracked", untracked),
            ("planned", planned),
            ("reported", reported),
        ]
    }
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn scope() -> Option<String> {
    static SCOPE: std::sync::LazyLock<Option<String>> =
        std::sync::LazyLock::new(|| host::scope().ok().map(|scope| scope.label().unwrap_or(scope.boot)));
    SCOPE.clone()
}

impl Entry {
    /// Those of another namespace or boot are other processes here.
    pub fn processes_here(&self) -> &[Fingerprint] {
        if self.scope.is_some() && self.scope == scope() { &self.processes } else { &[] }
    }

    /// Why it is failing or untracked, as the end of a sentence.
    pub fn plight(&self) -> String {
        match self.failures {
            0 if self.untracked => "after a teardown that did not finish".to_owned(),
            0 => "while its provider is out".to_owned(),
            failures => format!("after {}", text::count(failures as usize, "failed teardown")),
        }
    }

    pub fn socket_folders(&self) -> Vec<PathBuf> {
        self.socket_folders.iter().map(PathBuf::from).collect()
    }
}

impl Ledger {
    pub fn history(&self, launch: &Launch) -> History {
        let hold = self.launches.get(&launch.id).filter(|entry| entry.untracked).map(|entry| {
            Reason::Untracked.because(format!("given up on {}. Run: reaper retry {}", entry.plight(), launch.id))
        });
        let standing =
            self.activity.get(&launch.id).filter(|seen| Some(*seen) == Activity::of(launch, seen.since).as_ref());
        let (idle, used) =
            (standing.filter(|seen| seen.counter.is_some()), standing.filter(|seen| seen.counter.is_none()));
        History {
            hold,
            seen_idle: idle.map_or(Duration::ZERO, |seen| seen.since.elapsed()),
            seen_used: used.map(|seen| seen.since.elapsed()),
        }
    }

    /// Notes a teardown that is about to begin. If it is the last that may fail, the launch is untracked first.
    pub fn begin(&mut self, order: &Order, max_failures: u32) {
        let launch = &order.launch;
        let has_failed = self.launches.contains_key(&launch.id);
        if order.family.members.is_empty() && !has_failed && max_failures > 1 {
            return;
        }
        let entry = self.entry(launch);
        entry.untracked = entry.failures + 1 >= max_failures;
        entry.scope = scope();
        entry.processes = order.family.members.iter().map(Stat::fingerprint).collect();
        entry.socket_folders =
            order.socket_folders.iter().filter_map(|path| path.to_str()).map(str::to_owned).collect();
    }

    /// Notes how a teardown ended, and says whether the launch is now untracked.
    pub fn end(&mut self, launch: &Launch, proof: &Proof) -> bool {
        self.totals.processes += proof.freed.processes as u64;
        self.totals.memory_bytes += proof.freed.memory;
        self.totals.disk_bytes += proof.freed.disk;
        if proof.proved {
            self.totals.reaped += 1;
            self.launches.remove(&launch.id);
            return false;
        }
        if proof.excuse == Some(Excuse::UnderWay) {
            self.entry(launch).untracked = false;
            return false;
        }
        self.totals.failed += 1;
        let entry = self.entry(launch);
        let failing_for = unix_time().saturating_sub(*entry.first_failure.get_or_insert_with(unix_time));
        if proof.excuse == Some(Excuse::Outage) && failing_for < LONGEST_OUTAGE.as_secs() {
            entry.untracked = false;
        } else {
            entry.failures += 1;
        }
        entry.last_error = Some(proof.left_behind.join("; "));
        entry.untracked
    }

    /// A launch that is in use again starts with a clean sheet: only failures in a row count.
    pub fn forgive(&mut self, id: &str) {
        if let Some(entry) = self.launches.get_mut(id).filter(|entry| !entry.untracked) {
            (entry.failures, entry.first_failure) = (0, None);
        }
    }

    /// Notes the use counters of the launches that a sweep saw, and forgets those that are gone.
    /// A sweep may serve only some homes, so not being seen is not being gone.
    pub fn update<'a>(&mut self, seen: impl Iterator<Item = (&'a Launch, Reason)>) {
        let mut ids: BTreeSet<&str> = BTreeSet::new();
        for (launch, reason) in seen {
            ids.insert(&launch.id);
            let standing = |known: &Activity| Activity::of(launch, known.since).as_ref() == Some(known);
            let is_news = match launch.wait.as_ref().map(|wait| &wait.measure) {
                Some(Measure::SinceLastClient { had_one }) => *had_one || reason == Reason::ClientConnected,
                _ => !self.activity.get(&launch.id).is_some_and(standing),
            };
            if is_news {
                self.activity.remove(&launch.id);
                self.activity
                    .extend(Activity::of(launch, process::now()).map(|activity| (launch.id.clone(), activity)));
            }
        }
        self.activity.retain(|_, activity| activity.scope == scope() && activity.process.living() != Ok(None));
        self.launches.retain(|id, entry| {
            ids.contains(id.as_str())
                || entry.processes_here().iter().any(|process| process.living() != Ok(None))
                || entry.witness.clone().is_some_and(may_exist)
        });
    }

    /// Notes what stands now, and returns what is new. What lies outside the places `looked` at may still stand.
    pub fn announce<'a>(
        &mut self,
        standing: impl Iterator<Item = (String, Option<&'a Path>)>,
        looked: &[PathBuf],
    ) -> BTreeSet<String> {
        let standing = standing.map(|(key, path)| (key, path.map(|path| path.to_string_lossy().into_owned())));
        let before = std::mem::replace(&mut self.announced, standing.collect());
        let news = self.announced.keys().filter(|key| !before.contains_key(*key)).cloned().collect();
        let is_elsewhere =
            |path: &String| looked.iter().all(|place| !Path::new(path).starts_with(place)) && may_exist(path.clone());
        for (key, path) in before {
            if !self.announced.contains_key(&key) && path.as_ref().is_some_and(is_elsewhere) {
                self.announced.insert(key, path);
            }
        }
        news
    }

    fn entry(&mut self, launch: &Launch) -> &mut Entry {
        let witness = launch.record.as_deref().or(launch.dir()).map(|path| path.to_string_lossy().into_owned());
        self.launches.entry(launch.id.clone()).or_insert_with(|| Entry { witness, ..Entry::default() })
    }
}

impl Activity {
    fn of(launch: &Launch, since: Ticks) -> Option<Self> {
        let counter = match launch.wait.as_ref()?.measure {
            Measure::Counter(counter) => Some(counter),
            Measure::SinceLastClient { .. } => None,
            Measure::Given | Measure::FolderChanges => return None,
        };
        Some(Self { process: launch.named_processes().next()?, scope: scope(), counter, since })
    }
}

fn may_exist(path: String) -> bool {
    let is_gone = |path: &str| Meta::of(path.as_ref()).is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
    patience::one(path.clone(), patience::READING, move || is_gone(&path)) != Some(true)
}
