//! What a sweep hands to the report.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::facts::{Census, Facts, with_descendants};
use crate::judge::Ruling;
use crate::launch::{Launch, Problem, Reason, Verdict};
use crate::ledger::{Summary, Totals};
use crate::os::patience;
use crate::os::process::Stat;
use crate::os::watch::Watch;
use crate::teardown::{Excuse, Order, Proof, Size};

const MEASURED_IN_AUDIT: u64 = 20_000;

#[derive(Default)]
pub struct Sweep {
    pub dry_run: bool,
    pub cases: Vec<Case>,
    pub problems: Vec<Problem>,
    pub looked: Vec<PathBuf>,
    pub watches: Vec<Watch>,
    pub loose: Vec<PathBuf>,
    /// The standing keys of the refusals, reports and problems that the ledger had not heard of.
    pub news: BTreeSet<String>,
    pub took: Duration,
    pub totals: Totals,
}

/// One launch, and what became of it.
pub struct Case {
    pub launch: Arc<Launch>,
    pub facts: Facts,
    pub ruling: Ruling,
    pub outcome: Outcome,
    pub proof: Option<Proof>,
    /// What it takes up, or what its teardown freed. `None` when it was not measured.
    pub size: Option<Size>,
    pub(super) socket_folders: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    None,
    Planned,
    Reported,
    Reaped,
    Failed,
    Untracked,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Planned => "planned",
            Self::Reported => "reported",
            Self::Reaped => "reaped",
            Self::Failed => "failed",
            Self::Untracked => "untracked",
        }
    }
}

impl Sweep {
    pub fn has_failed(&self) -> bool {
        self.cases.iter().any(|case| matches!(case.outcome, Outcome::Failed | Outcome::Untracked))
            || self.problems.iter().any(|problem| problem.fails_sweep)
    }

    pub fn summary(&self) -> Summary {
        summarize(self.cases.iter())
    }

    /// Measures memory and disk for an audit. A real sweep only counts what it frees, on the way.
    pub fn measure(&mut self, wanted: impl Fn(&Case) -> bool) {
        let census = Census::fresh();
        let mut open: Vec<&mut Case> = self
            .cases
            .iter_mut()
            .filter(|case| wanted(case) && case.ruling.finding.reason != Reason::Protected)
            .collect();
        let launches = open.iter().map(|case| (case.launch.id.clone(), Arc::clone(&case.launch))).collect();
        let disks =
            patience::map(launches, 2, patience::READING, |launch| Size::of_folders(&launch, MEASURED_IN_AUDIT));
        for (case, disk) in open.iter_mut().zip(disks) {
            let members = case.facts.family.clone().map(|family| family.members).or_else(|_| {
                let named = case.launch.named_processes().filter_map(|process| process.living().ok()?).collect();
                with_descendants(named, census.snapshot.tree()?)
            });
            let mut size = Size::of_processes(&members.unwrap_or_default());
            size += Size { sessions: case.launch.remotes.len(), ..disk.unwrap_or_default() };
            case.size = Some(size);
        }
    }
}

pub fn summarize<'a>(cases: impl Iterator<Item = &'a Case>) -> Summary {
    let mut summary = Summary::default();
    for case in cases {
        *match case.outcome {
            Outcome::Planned => &mut summary.planned,
            Outcome::Reported => &mut summary.reported,
            Outcome::Reaped => &mut summary.reaped,
            Outcome::Failed => &mut summary.failed,
            Outcome::Untracked => &mut summary.untracked,
            Outcome::None if case.ruling.finding.reason == Reason::Untracked => &mut summary.untracked,
            Outcome::None if case.ruling.verdict == Verdict::Refuse => &mut summary.refused,
            Outcome::None => &mut summary.kept,
        } += 1;
    }
    summary
}

impl Case {
    pub(super) fn order(&self) -> Order {
        Order {
            launch: Arc::clone(&self.launch),
            family: self.facts.family.clone().unwrap_or_default(),
            listeners: self.facts.ports.iter().flatten().filter_map(|port| port.socket).collect(),
            socket_folders: self.socket_folders.clone(),
        }
    }

    /// Leaves it to the next sweep.
    pub(super) fn defer(&mut self, why: &str) {
        (self.ruling, self.outcome) = (Ruling::against(Reason::Busy.because(why), Vec::new()), Outcome::None);
    }

    pub(super) fn conclude(&mut self, proof: Proof, untracked: bool) {
        if proof.excuse == Some(Excuse::UnderWay) {
            return self.defer(&proof.left_behind.join("; "));
        }
        self.outcome = match (proof.proved, untracked) {
            (true, _) => Outcome::Reaped,
            (false, false) => Outcome::Failed,
            (false, true) => Outcome::Untracked,
        };
        self.size = Some(proof.freed);
        self.proof = Some(proof);
    }

    pub fn live_owners(&self) -> impl Iterator<Item = &Stat> {
        let seen = self.launch.owners.iter().zip(&self.facts.owners);
        seen.filter_map(|(owner, seen)| seen.as_ref().ok()?.as_ref().filter(|seen| owner.could_be(seen)))
    }

    /// For a refusal or a report: the same from sweep to sweep, for as long as it stands.
    pub fn standing_key(&self) -> Option<String> {
        let stands = self.outcome == Outcome::Reported || self.ruling.verdict == Verdict::Refuse;
        stands.then(|| format!("{} {}", self.ruling.finding.reason.name(), self.launch.id))
    }

    /// Time since its process started or, without one, since its files changed.
    pub fn age(&self) -> Option<Duration> {
        let launch = &self.launch;
        let files = launch.files.last().into_iter().chain(launch.folders.iter().flat_map(|folder| &folder.entry));
        launch
            .named_processes()
            .next()
            .map(|process| process.start.elapsed())
            .or_else(|| files.map(|file| file.meta().age()).next())
    }
}
