//! What a sweep hands to the report.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::description::processes_of;
use super::under_way::Batch;
use super::{Description, Meter, OwnerState};
use crate::act::{Delay, Proof, Size};
use crate::config::Policy;
use crate::decide::Decision;
use crate::launch::{Finding, Folder, Reason, Verdict};
use crate::machine::{Stat, patience};
use crate::sources::{Context, Survey};
use crate::state::{Summary, Teardowns, Totals};

pub struct Sweep {
    /// That of its verdicts.
    pub context: Arc<Context>,
    pub dry_run: bool,
    pub cases: Vec<Case>,
    /// Its problems, and where it looked.
    pub survey: Survey,
    /// The standing keys of the refusals, reports and problems that the ledger had not heard of.
    pub news: BTreeSet<String>,
    pub took: Duration,
    pub totals: Totals,
    pub reaped_by_source: BTreeMap<String, u64>,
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
    /// Otherwise `size` leaves its folders out.
    pub is_disk_measured: bool,
    description: Option<Description>,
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
    pub fn of(context: &Arc<Context>, cases: Vec<Case>) -> Self {
        let (dry_run, survey, news, took, totals, reaped_by_source, teardowns, batch) = Default::default();
        let context = Arc::clone(context);
        Self { context, dry_run, cases, survey, news, took, totals, reaped_by_source, teardowns, batch }
    }

    pub fn has_failed(&self) -> bool {
        self.cases.iter().any(|case| matches!(case.outcome, Outcome::Failed | Outcome::Untracked))
            || self.survey.problems.iter().any(|problem| problem.fails_sweep)
    }

    pub fn summary(&self) -> Summary {
        summarize(self.cases.iter())
    }

    /// Works out what the `wanted` launches are. A project may lie on a mount that hangs.
    pub fn describe(&mut self, wanted: impl Fn(&Case) -> bool) {
        const STALL: Duration = Duration::from_secs(1);
        let open: Vec<&mut Case> = self.cases.iter_mut().filter(|it| it.description.is_none() && wanted(it)).collect();
        let keyed = open.iter().map(|it| (format!("what {} is", it.launch.label.id), it.decision.clone())).collect();
        let context = Arc::clone(&self.context);
        let described = patience::map(keyed, 4, STALL, move |decision| Description::of(&context, &decision));
        open.into_iter().zip(described).for_each(|(case, description)| case.description = description);
    }

    /// Takes a sample of the CPU of its launches.
    pub fn sample(&self, meter: &mut Meter) {
        let processes: Vec<Stat> = self.cases.iter().flat_map(|case| processes_of(&self.context.view, case)).collect();
        meter.sample(processes.iter());
    }

    /// Describes all launches, and measures those that are still there. A protected one's folders are left alone.
    pub fn measure(&mut self, meter: &mut Meter, with_disk: impl Fn(&Case) -> bool) {
        self.describe(|_| true);
        let mut walked: Vec<&mut Case> = Vec::new();
        for case in self.cases.iter_mut().filter(|case| case.proof.is_none()) {
            let size = meter.of_processes(&processes_of(&self.context.view, case));
            case.size = Some(Size { sessions: case.launch.parts.remotes.len(), ..size });
            case.is_disk_measured = with_disk(case) && case.finding().reason != Reason::Protected;
            walked.extend(case.is_disk_measured.then_some(case));
        }
        let disks = meter.of_folders(&Vec::from_iter(walked.iter().map(|case| Arc::clone(&case.launch))));
        walked.into_iter().zip(disks).for_each(|(case, disk)| case.size = case.size.map(|size| size + disk));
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
        Self {
            decision,
            outcome,
            was_tried: false,
            proof: None,
            size: None,
            is_disk_measured: false,
            description: None,
        }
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
        (self.size, self.is_disk_measured, self.proof) = (Some(proof.freed), true, Some(proof));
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

    pub fn describe_as(&mut self, description: Description) {
        self.description = Some(description);
    }

    /// Only its kind, unless the sweep has described it.
    pub fn description(&self) -> Cow<'_, Description> {
        let bare = || Cow::Owned(Description { name: self.launch.label.kind.to_string(), ..Description::default() });
        self.description.as_ref().map_or_else(bare, Cow::Borrowed)
    }

    /// Nothing but time keeps it: this much.
    pub fn due_in(&self) -> Option<Duration> {
        self.ruling().ripe_in.filter(|_| self.verdict() == Verdict::Keep)
    }

    /// It is a leak, or on its way to being one. What was asked to be kept is not.
    pub fn is_an_orphan(&self) -> bool {
        let has_lost_its_owner = self.description().owner.state == OwnerState::Dead;
        self.verdict() == Verdict::Reap
            || self.due_in().is_some()
            || (has_lost_its_owner && self.finding().reason != Reason::Protected)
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
