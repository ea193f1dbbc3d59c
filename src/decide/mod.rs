//! From claims, a view and history to verdicts. Use, overlap, idleness and protection are decided here and nowhere else.

mod asked;
mod clients;
mod condemned;
mod displays;
mod draining;
mod exceptions;
mod facts;
mod family;
mod folder_use;
mod identity;
mod idle;
mod judge;
mod late;
mod left_running;
mod overlap;
mod ports;
mod siblings;
#[cfg(test)]
mod tests;
mod work;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use condemned::Condemned;
pub use draining::Draining;
pub use facts::Facts;
pub use family::with_descendants;
pub use identity::Presence;
pub use idle::Idleness;
pub use judge::Ruling;

use crate::config::{Policy, Protect, Settings};
use crate::launch::{Finding, Kind, Launch, Reason, Verdict};
use crate::machine::{Fact, FileId, Fingerprint, Stat, Unknown, View, patience};
use crate::sources::kept;
use judge::Circumstances;

const KEPT: &str = "is kept with `reaper keep`";

/// All that bears on the verdicts of one sweep, besides the claims.
pub struct Decider<'a> {
    pub view: &'a Arc<View>,
    pub settings: &'a Settings,
    pub history: &'a dyn Fn(&Launch) -> History,
    /// Whether another teardown is ending this process. A second one would cut short the time that the first gives it.
    pub is_being_ended: &'a dyn Fn(Fingerprint) -> bool,
    pub locks: Locks,
}

/// What earlier sweeps know of a launch.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Why it is not to be tried now.
    pub hold: Option<Finding>,
    /// Every owner that its record has been seen to name.
    pub owners: Vec<Fingerprint>,
    /// What an earlier sweep read, and how long it has been unused if that still stands.
    pub seen: Option<Idleness>,
    /// Since a client or an agent may last have kept it.
    pub unheld_for: Option<Duration>,
    /// Since the first of its failures in a row.
    pub failing_for: Duration,
    /// What an unfinished teardown has left.
    pub processes: Vec<Fingerprint>,
    pub socket_folders: Vec<PathBuf>,
}

/// The producers' locks.
#[derive(Clone)]
pub enum Locks {
    /// None is held, and each is looked at.
    Probing,
    /// Another sweep is at work, so nothing may be touched.
    Denied,
    /// Whether each is ours, by the folder that its file is in. One that was not asked for counts as busy.
    Held(Arc<HashMap<FileId, Fact<bool>>>),
}

/// One launch and its verdict.
#[derive(Clone)]
pub struct Decision {
    pub launch: Arc<Launch>,
    pub facts: Facts,
    pub policy: Policy,
    history: History,
    ruling: Ruling,
}

impl Decider<'_> {
    /// The launches that a closer look may condemn. It costs a look at their owners, and nothing more.
    pub fn suspects<'l>(&self, launches: &'l [Launch]) -> Vec<&'l Launch> {
        let is_suspect =
            |decision: Decision| decision.policy == Policy::Reap && decision.is_open(&self.settings.protect);
        launches.iter().filter(|&launch| is_suspect(self.first_look(launch.clone()))).collect()
    }

    /// `unread` is a place with records in it that could not be read.
    pub fn decide(&self, launches: Vec<Launch>, unread: Option<Unknown>) -> Vec<Decision> {
        let flawed = launches.iter().find(|launch| launch.label.kind == Kind::FlawedRecord).and_then(Launch::anchor);
        let unread = unread.or(flawed.map(|record| Unknown(format!("{} cannot be read", record.display()))));
        let listed = overlap::drop_outranked(self.view, launches);
        let (protect, mut decisions) = self.first_looks(listed);
        self.look_closer(&protect, &mut decisions);
        let mut shared: HashMap<usize, Finding> = HashMap::new();
        // An orphan owns nothing, so all begin as doomed. Each that turns out to stay may keep others in turn.
        loop {
            let doomed = doomed(&decisions);
            for (index, decision) in decisions.iter_mut().enumerate() {
                let (protect, shared, unread) = (&protect, shared.get(&index), unread.as_ref());
                let circumstances =
                    Circumstances { protect, history: &decision.history, doomed: &doomed, shared, unread };
                decision.ruling = judge::judge(&decision.launch, &decision.facts, &circumstances);
            }
            let of_siblings = siblings::kept(&decisions, self.settings.idle_after);
            let newly_shared = [of_siblings, overlap::kept_by_others(&decisions)].concat();
            if newly_shared.is_empty() && self::doomed(&decisions) == doomed {
                break;
            }
            shared.extend(newly_shared);
        }
        overlap::drop_socket_folders(&mut decisions);
        decisions.retain(|decision| decision.policy != Policy::Off);
        decisions
    }

    /// With all that is protected. What `reaper keep` has added is read no sooner than here, which is under the lock.
    fn first_looks(&self, mut launches: Vec<Launch>) -> (Protect, Vec<Decision>) {
        let kept = if launches.is_empty() { Ok(Vec::new()) } else { kept::in_force(self.view, &self.settings.places) };
        let mut protect = self.settings.protect.clone();
        for kept in kept.iter().flatten() {
            protect.launches.extend([&kept.id].into_iter().chain(&kept.inner_ids).cloned());
            protect.paths.extend(kept.path.iter().chain(&kept.folders).cloned());
            protect.processes.extend(&kept.processes);
        }
        for lineage in launches.iter_mut().filter_map(|launch| launch.parts.lineage.as_mut()) {
            lineage.kept = protect.processes.iter().copied().collect();
        }
        let mut decisions: Vec<Decision> = launches.into_iter().map(|launch| self.first_look(launch)).collect();
        if let Err(unknown) = kept {
            decisions.iter_mut().for_each(|decision| decision.history.hold = Some(unknown.clone().into()));
        }
        (protect, decisions)
    }

    fn first_look(&self, launch: Launch) -> Decision {
        let policy = if launch.label.is_served { self.settings.policy(launch.label.source) } else { Policy::Off };
        let history = (self.history)(&launch);
        let facts = Facts::of_owners(self.view, &launch, &history);
        Decision { launch: Arc::new(launch), facts, policy, history, ruling: Ruling::presumed() }
    }

    /// A healthy or protected launch is spared this, unless its use may keep a sibling.
    fn look_closer(&self, protect: &Protect, decisions: &mut [Decision]) {
        let is_a_sibling =
            |it: &Decision| it.launch.terms.application.is_some() && it.facts.live_owners().next().is_none();
        let open: Vec<&mut Decision> =
            decisions.iter_mut().filter(|it| it.is_open(protect) || is_a_sibling(it)).collect();
        let keyed = open.iter().map(|it| (it.launch.label.id.clone(), Decision::clone(it))).collect();
        let (view, locks) = (Arc::clone(self.view), self.locks.clone());
        let seen = patience::map(keyed, 1, patience::READING, move |Decision { launch, facts, history, .. }| Facts {
            busy: locks.is_busy(&view, &launch),
            ..facts.deepen(&view, &launch, &history)
        });
        for (Decision { facts, history, .. }, seen) in open.into_iter().zip(seen) {
            let identity = Err(Unknown("its process or folder does not answer".to_owned()));
            *facts = seen.unwrap_or_else(|| Facts { identity, ..facts.clone() });
            if let Some(Stat { name, pid, .. }) =
                facts.members().iter().find(|it| (self.is_being_ended)(it.fingerprint()))
            {
                history.hold = Some(Reason::Busy.because(format!("another teardown is ending {name} (pid {pid})")));
            }
        }
    }
}

/// The processes that this sweep will end.
fn doomed<'a>(decisions: impl IntoIterator<Item = &'a Decision>) -> HashSet<Fingerprint> {
    let planned = decisions.into_iter().filter(|decision| decision.is_planned());
    planned.flat_map(|decision| decision.facts.members()).map(Stat::fingerprint).collect()
}

impl Locks {
    fn is_busy(&self, view: &View, launch: &Launch) -> Fact<bool> {
        match (self, &launch.terms.lock) {
            (Self::Denied, _) => Ok(true),
            (_, None) => Ok(false),
            (Self::Probing, Some((root, name))) => view.is_locked(root, name),
            (Self::Held(held), Some((root, _))) => Ok(!held.get(&root.meta.id).cloned().unwrap_or(Ok(false))?),
        }
    }
}

impl Decision {
    pub fn ruling(&self) -> &Ruling {
        &self.ruling
    }

    fn is_open(&self, protect: &Protect) -> bool {
        let (Self { launch, facts, history, .. }, doomed) = (self, &HashSet::new());
        !judge::is_settled(launch, facts, &Circumstances { protect, history, doomed, shared: None, unread: None })
    }

    pub fn is_planned(&self) -> bool {
        (self.ruling.verdict, self.policy) == (Verdict::Reap, Policy::Reap)
    }

    /// Leaves it to the next sweep.
    pub fn postpone(&mut self, why: &str) {
        self.ruling = Ruling::against(Reason::Busy.because(why), Vec::new());
    }
}
