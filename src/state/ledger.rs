//! What one sweep leaves for the next: unfinished and failed teardowns, and the launches given up on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::act::{Delay, Proof};
use crate::decide::{Condemned, Decision, History, Idleness};
use crate::launch::{Evidence, Finding, Launch, Reason};
use crate::machine::{Fingerprint, Stat, Ticks, View, patience};
use crate::text;

/// For this long, a provider that cannot be reached spends none of a launch's failures.
const LONGEST_OUTAGE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// By launch id.
    pub launches: BTreeMap<String, Teardown>,
    pub activity: BTreeMap<String, Activity>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub owners: BTreeMap<String, Owners>,
    /// The refusals and reports that the journal has been told of, each with the path that it is about.
    pub announced: BTreeMap<String, Option<String>>,
    pub totals: Totals,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub reaped_by_source: BTreeMap<String, u64>,
    pub last_sweep: Option<LastSweep>,
}

/// A launch whose teardown has begun, and has not been proved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Teardown {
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

/// The live owners that a record has been seen to name: a forked worker may write its own pid over its parent's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owners {
    record: String,
    scope: Option<String>,
    processes: Vec<Fingerprint>,
}

/// A launch's use counter, and since when it has been unused if that has not moved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub process: Fingerprint,
    pub scope: Option<String>,
    pub counter: Option<u64>,
    pub since: Ticks,
    /// A second counter, and when both were read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wakeups: Option<(u64, Ticks)>,
    /// When a sweep last found a client, or first found it without an agent. [`STILL_HELD`] while it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub let_go: Option<Ticks>,
}

const STILL_HELD: Ticks = Ticks(u64::MAX);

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
    /// Each count, under its field's name.
    pub fn by_state(&self) -> BTreeMap<String, usize> {
        serde_json::from_value(serde_json::json!(self)).expect("every field is a count")
    }
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn here(view: &View, noted_in: &Option<String>, processes: &[Fingerprint]) -> Vec<Fingerprint> {
    if noted_in.is_some() && *noted_in == view.scope_label() { processes.to_vec() } else { Vec::new() }
}

impl Teardown {
    /// Why it is failing or untracked, as the end of a sentence.
    pub fn setback(&self) -> String {
        match self.failures {
            0 if self.untracked => "after a teardown that did not finish".to_owned(),
            0 => "while its provider has not confirmed the release".to_owned(),
            failures => format!("after {}", text::count(failures as usize, "failed teardown")),
        }
    }
}

/// What keeps a launch from being tried now, and is not in the ledger.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    UnderWay,
    /// Its next attempt is not yet due.
    Postponed,
}

impl Ledger {
    pub fn history(&self, view: &View, launch: &Launch, hold: Option<Hold>) -> History {
        let id = &launch.label.id;
        let teardown = self.launches.get(id);
        let hold = match teardown {
            _ if hold == Some(Hold::UnderWay) => Some(Reason::Busy.because("its teardown is under way")),
            Some(teardown) if teardown.untracked => Some(Finding {
                fix: Some(format!("reaper retry {id}")),
                ..Reason::Untracked.because(format!("given up on {}", teardown.setback()))
            }),
            // `reaper retry` has cleared its failures.
            Some(Teardown { first_failure: None, .. }) => None,
            _ => hold.map(|_| Reason::RetryLater.because("its teardown failed, and the next attempt is not yet due")),
        };
        let is_its = |seen: &&Activity| {
            launch.parts.named_processes().next() == Some(seen.process) && seen.scope == view.scope_label()
        };
        let seen = self.activity.get(id).filter(is_its);
        History {
            hold,
            failing_for: self.failing_for(launch),
            owners: self.owners.get(id).map_or(Vec::new(), |seen| here(view, &seen.scope, &seen.processes)),
            unheld_for: self.let_go(view, launch).map(|moment| view.since(moment)),
            seen: seen.filter(|seen| seen.counter.is_some()).map(|seen| {
                let (wakeups, read) = seen.wakeups.unwrap_or((0, Ticks(0)));
                Idleness { counter: seen.counter, unused_for: view.since(seen.since), wakeups, age: view.since(read) }
            }),
            processes: teardown.map_or(Vec::new(), |teardown| here(view, &teardown.scope, &teardown.processes)),
            socket_folders: teardown.iter().flat_map(|teardown| &teardown.socket_folders).map(PathBuf::from).collect(),
        }
    }

    /// A command's rest counts only since its agent went. If one is new to sweeps that keep up, that may be just now.
    fn let_go(&self, view: &View, Launch { label, terms, .. }: &Launch) -> Option<Ticks> {
        if let Some(seen) = self.activity.get(&label.id).filter(|seen| seen.scope == view.scope_label()) {
            return seen.let_go;
        }
        let (application, wait) = terms.application.as_ref().zip(terms.wait.as_ref())?;
        let is_recent = |sweep: &LastSweep| unix_time().saturating_sub(sweep.at) < wait.period.as_secs();
        (application.is_watched || self.last_sweep.as_ref().is_some_and(is_recent)).then_some(view.host.ticks)
    }

    fn failing_for(&self, launch: &Launch) -> Duration {
        let first = self.launches.get(&launch.label.id).and_then(|teardown| teardown.first_failure);
        Duration::from_secs(first.map_or(0, |first| unix_time().saturating_sub(first)))
    }

    /// Notes a teardown that is about to begin. If it is the last that may fail, the launch is untracked first.
    pub fn begin(&mut self, view: &View, condemned: &Condemned, max_failures: u32) {
        let launch = condemned.launch();
        let has_failed = self.launches.contains_key(&launch.label.id);
        if condemned.family().members.is_empty() && !has_failed && max_failures > 1 {
            return;
        }
        let entry = self.entry(launch);
        entry.untracked = entry.failures + 1 >= max_failures;
        entry.scope = view.scope_label();
        entry.processes = condemned.family().members.iter().map(Stat::fingerprint).collect();
        entry.socket_folders =
            condemned.socket_folders.iter().filter_map(|path| path.to_str()).map(str::to_owned).collect();
    }

    /// Notes how a teardown ended, and says whether the launch is now untracked.
    pub fn end(&mut self, launch: &Launch, proof: &Proof) -> bool {
        self.totals.processes += proof.freed.processes as u64;
        self.totals.memory_bytes += proof.freed.memory;
        self.totals.disk_bytes += proof.freed.disk;
        if proof.proved {
            self.totals.reaped += 1;
            *self.reaped_by_source.entry(launch.label.source.to_owned()).or_default() += 1;
            self.launches.remove(&launch.label.id);
            self.activity.remove(&launch.label.id);
            self.owners.remove(&launch.label.id);
            return false;
        }
        if proof.delay == Some(Delay::Postponed) {
            self.entry(launch).untracked = false;
            return false;
        }
        self.totals.failed += 1;
        let may_pass = proof.delay == Some(Delay::UnknownSession)
            || (proof.delay == Some(Delay::Outage) && self.failing_for(launch) < LONGEST_OUTAGE);
        let entry = self.entry(launch);
        entry.first_failure.get_or_insert_with(unix_time);
        if may_pass {
            entry.untracked = false;
        } else {
            entry.failures += 1;
        }
        entry.last_error = Some(proof.left_behind.join("; "));
        entry.untracked
    }

    /// Notes the owners and use counters of these launches, and forgets what is gone.
    /// A sweep may serve only some homes, so not being seen is not being gone.
    pub fn update<'a>(&mut self, view: &Arc<View>, decisions: impl Iterator<Item = &'a Decision>) {
        let mut ids: BTreeSet<&str> = BTreeSet::new();
        for decision in decisions {
            ids.insert(&decision.launch.label.id);
            self.note(view, decision);
        }
        let is_alive = |process: &Fingerprint| view.find(*process) != Ok(None);
        self.activity.retain(|_, activity| activity.scope == view.scope_label() && is_alive(&activity.process));
        self.owners.retain(|id, seen| {
            seen.processes.iter().any(is_alive) && (ids.contains(id.as_str()) || may_exist(view, &seen.record))
        });
        self.launches.retain(|id, teardown| {
            ids.contains(id.as_str())
                || here(view, &teardown.scope, &teardown.processes).iter().any(is_alive)
                || teardown.witness.as_ref().is_some_and(|witness| may_exist(view, witness))
        });
    }

    fn note(&mut self, view: &View, decision: &Decision) {
        let (Launch { label, parts, terms }, facts) = (&*decision.launch, &decision.facts);
        let reason = decision.ruling().finding.reason;
        // A launch that is in use again has its failures cleared: only failures in a row count.
        if let Some(teardown) = self.launches.get_mut(&label.id).filter(|it| reason.shows_use() && !it.untracked) {
            (teardown.failures, teardown.first_failure) = (0, None);
        }
        let is_held = matches!(reason, Reason::OwnerAlive | Reason::HolderAlive) && terms.application.is_some();
        let idle = facts.idle.clone().unwrap_or_default();
        if let Some(process) = parts.named_processes().next().filter(|_| is_held || idle.counter.is_some()) {
            let now = view.host.ticks;
            let since = now.minus(if reason.shows_use() { Duration::ZERO } else { idle.unused_for });
            let wakeups = (idle.wakeups > 0).then_some((idle.wakeups, now));
            let earlier = self.let_go(view, &decision.launch);
            let let_go = match reason {
                _ if is_held => Some(STILL_HELD),
                // A sibling's client does not wake it, so the kernel's dates would forget that use.
                Reason::ClientConnected if terms.application.is_some() => Some(now),
                _ => earlier.map(|moment| moment.min(now)),
            };
            let activity =
                Activity { process, scope: view.scope_label(), counter: idle.counter, since, wakeups, let_go };
            self.activity.insert(label.id.clone(), activity);
        }
        let processes: Vec<Fingerprint> = facts.live_owners().map(Stat::fingerprint).collect();
        if let Some(record) =
            label.record.as_ref().filter(|_| label.evidence == Evidence::Record && !processes.is_empty())
        {
            let owners = Owners { record: record.to_string_lossy().into(), scope: view.scope_label(), processes };
            self.owners.insert(label.id.clone(), owners);
        }
    }

    /// Notes what stands now, and returns what is new. What lies outside the places `looked` at may still stand.
    pub fn announce(
        &mut self,
        view: &Arc<View>,
        standing: impl Iterator<Item = (String, Option<PathBuf>)>,
        looked: &BTreeSet<PathBuf>,
    ) -> BTreeSet<String> {
        let standing = standing.map(|(key, path)| (key, path.map(|path| path.to_string_lossy().into_owned())));
        let before = std::mem::replace(&mut self.announced, standing.collect());
        let news = self.announced.keys().filter(|key| !before.contains_key(*key)).cloned().collect();
        let is_elsewhere =
            |path: &String| looked.iter().all(|place| !Path::new(path).starts_with(place)) && may_exist(view, path);
        for (key, path) in before {
            if !self.announced.contains_key(&key) && path.as_ref().is_some_and(is_elsewhere) {
                self.announced.insert(key, path);
            }
        }
        news
    }

    fn entry(&mut self, launch: &Launch) -> &mut Teardown {
        let witness = launch.anchor().map(|path| path.to_string_lossy().into_owned());
        self.launches.entry(launch.label.id.clone()).or_insert_with(|| Teardown { witness, ..Teardown::default() })
    }
}

fn may_exist(view: &Arc<View>, path: &str) -> bool {
    let view = Arc::clone(view);
    patience::at(path.as_ref(), move |path| view.meta(path)) != Some(Ok(None))
}
