//! What a sweep hands to the report.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::under_way::Batch;
use crate::act::{Delay, Proof, Size};
use crate::config::Policy;
use crate::decide::{Decision, with_descendants};
use crate::launch::{Finding, Folder, Reason, Verdict};
use crate::machine::{View, patience};
use crate::sources::Survey;
use crate::state::{Summary, Teardowns, Totals};

const MEASURED_IN_AUDIT: u64 = 20_000;

#[derive(Default)]
pub struct Sweep {
    pub dry_run: bool,
    pub cases: Vec<Case>,
    /// Its problems, and where it looked.
    pub survey: Survey,
    /// The standing keys of the refusals, reports and problems that the ledger had not heard of.
    pub news: BTreeSet<String>,
    pub took: Duration,
    pub totals: Totals,
    /// Other sweeps leave its launches alone until these two are dropped.
    pub(super) teardowns: Teardowns,
    pub(super) batch: Arc<Batch>,
}

/// One launch, and what became of it.
#[derive(derive_more::Deref)]
pub struct Case {
    #[deref]
    pub decision: Decision,
    pub outcome: Outcome,
    /// Its teardown has ended, or been put off.
    pub was_tried: bool,
    pub proof: Option<Proof>,
    /// What it takes up, or what its teardown freed. `None` when it was not measured.
    pub size: Option<Size>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    None,
    Planned,
    Reported,
    Reaped,
    Failed,
    Untracked,
}

impl Sweep {
    pub fn has_failed(&self) -> bool {
        self.cases.iter().any(|case| matches!(case.outcome, Outcome::Failed | Outcome::Untracked))
            || self.survey.problems.iter().any(|problem| problem.fails_sweep)
    }

    pub fn summary(&self) -> Summary {
        summarize(self.cases.iter())
    }

    /// Measures memory and disk for an audit. A real sweep only counts what it frees, on the way.
    pub fn measure(&mut self, wanted: impl Fn(&Case) -> bool) {
        let view = View::live();
        let mut open: Vec<&mut Case> =
            self.cases.iter_mut().filter(|case| wanted(case) && case.finding().reason != Reason::Protected).collect();
        let launches = open.iter().map(|case| (case.launch.label.id.clone(), Arc::clone(&case.launch))).collect();
        let disks =
            patience::map(launches, 2, patience::READING, |launch| Size::of_folders(&launch, MEASURED_IN_AUDIT));
        for (case, disk) in open.iter_mut().zip(disks) {
            let named = case.launch.parts.named_processes().filter_map(|process| view.find(process).ok()?);
            let members = case.facts.family.clone().map(|it| it.members).or_else(|_| with_descendants(&view, named));
            let size = Size::of_processes(&members.unwrap_or_default()) + disk.unwrap_or_default();
            case.size = Some(Size { sessions: case.launch.parts.remotes.len(), ..size });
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
            Outcome::None if case.finding().reason == Reason::Untracked => &mut summary.untracked,
            Outcome::None if case.verdict() == Verdict::Refuse => &mut summary.refused,
            Outcome::None => &mut summary.kept,
        } += 1;
    }
    summary
}

impl Case {
    pub(super) fn unacted(decision: Decision) -> Self {
        let outcome = match (decision.ruling().verdict, decision.policy) {
            (Verdict::Reap, Policy::Reap) => Outcome::Planned,
            (Verdict::Reap, Policy::Report) => Outcome::Reported,
            _ => Outcome::None,
        };
        Self { decision, outcome, was_tried: false, proof: None, size: None }
    }

    pub(super) fn conclude(&mut self, is_untracked: bool, proof: Proof) {
        self.was_tried = true;
        if proof.delay == Some(Delay::Postponed) {
            return self.postpone(&proof.left_behind.join("; "));
        }
        self.outcome = match (proof.proved, is_untracked) {
            (true, _) => Outcome::Reaped,
            (false, false) => Outcome::Failed,
            (false, true) => Outcome::Untracked,
        };
        (self.size, self.proof) = (Some(proof.freed), Some(proof));
    }

    pub(super) fn postpone(&mut self, why: &str) {
        self.outcome = Outcome::None;
        self.decision.postpone(why);
    }

    pub fn verdict(&self) -> Verdict {
        self.ruling().verdict
    }

    pub fn finding(&self) -> &Finding {
        &self.ruling().finding
    }

    /// For a refusal or a report: the same from sweep to sweep, for as long as it stands.
    pub fn standing_key(&self) -> Option<String> {
        let stands = self.outcome == Outcome::Reported || self.verdict() == Verdict::Refuse;
        stands.then(|| format!("{} {}", self.finding().reason.name(), self.launch.label.id))
    }

    /// Time since its process started or, without one, since its files changed.
    pub fn age(&self) -> Option<Duration> {
        let parts = &self.launch.parts;
        let mut files = parts.files.last().into_iter().chain(parts.folders.iter().filter_map(Folder::entry));
        let running = parts.named_processes().next().map(|process| process.start.until(crate::os::process::now()));
        running.or_else(|| Some(files.next()?.meta().modified.elapsed().unwrap_or_default()))
    }
}
