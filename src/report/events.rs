//! What the journal is told: each kind of entry, and which of them a sweep gives.

use std::collections::BTreeSet;
use std::path::PathBuf;

use itertools::Itertools;
use tracing::Level;

use super::journal::Journal;
use super::{ports_in_words, size_in_words, unreleased_in_words};
use crate::act::Size;
use crate::launch::{Label, Problem, Reason, Verdict};
use crate::sweep::{Case, Description, Outcome, Sweep};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Reaped,
    Failed,
    Untracked,
    Refused,
    Reported,
    /// The daemon started, reloaded or stopped.
    Lifecycle,
    /// It goes on, but with less than it should have.
    Degraded,
    Swept,
}

// tracing has no notice: the journal's layer gives INFO that priority, and DEBUG the priority info.
const NOTICE: Level = Level::INFO;
const INFO: Level = Level::DEBUG;

impl Kind {
    /// `REAPER_EVENT`, `MESSAGE_ID` and the priority. `packaging/reaper.catalog` explains each id.
    pub fn identity(self) -> (&'static str, &'static str, Level) {
        match self {
            Self::Reaped => ("reaped", "3ed0da26d1b4402d9c90d5ede769feca", INFO),
            Self::Failed => ("failed", "a025fc06797144d5ba5ae431f5511f15", Level::WARN),
            Self::Untracked => ("untracked", "294b98b467eb4318b7ed9f7c5252e761", Level::ERROR),
            Self::Refused => ("refused", "c0e3960b8a5d4b6a9960591b60565fcb", Level::WARN),
            Self::Reported => ("reported", "e4da063f4a3b480183a3db7de433ee63", NOTICE),
            Self::Lifecycle => ("lifecycle", "d914d767e5174940940b79b45eb0ad46", INFO),
            Self::Degraded => ("degraded", "b2f32c680f47477eac191d15a9909acf", Level::WARN),
            Self::Swept => ("swept", "d93bb463f0d242ca889ec60031aaa56c", INFO),
        }
    }

    pub fn saying(self, message: impl ToString) -> Event {
        Event {
            kind: self,
            message: message.to_string(),
            reason: None,
            label: None,
            description: None,
            path: None,
            reclaimed: None,
            ports: None,
        }
    }
}

pub struct Event {
    pub kind: Kind,
    pub message: String,
    pub reason: Option<Reason>,
    pub label: Option<Label>,
    pub description: Option<Description>,
    pub path: Option<PathBuf>,
    pub reclaimed: Option<Size>,
    /// Those that were freed, with blanks between them.
    pub ports: Option<String>,
}

/// For a sweep that nothing follows. `to_stderr` says whether the entries go there when there is no journal.
pub fn log(sweep: &mut Sweep, to_stderr: bool) {
    let journal = Journal::new(to_stderr);
    of(sweep, &BTreeSet::new()).into_iter().for_each(|event| journal.log(event));
    journal.flush();
}

/// Every teardown, and each refusal or report that neither the ledger nor `told` has heard of.
pub fn of(sweep: &mut Sweep, told: &BTreeSet<String>) -> Vec<Event> {
    let news = &sweep.news - told;
    let is_news = |key: String| news.contains(&key);
    let is_an_event = |case: &Case| case.proof.is_some() || case.standing_key().is_some_and(is_news);
    sweep.describe(is_an_event);
    let cases = sweep.cases.iter().filter(|case| is_an_event(case));
    let problems = sweep.survey.problems.iter().filter(|problem| is_news(problem.standing_key()));
    let problems = problems.map(|Problem { path, finding, .. }| {
        let event = Kind::Refused.saying(format!("refused {}: {finding}", path.display()));
        Event { reason: Some(finding.reason), path: Some(path.clone()), ..event }
    });
    cases.map(of_case).chain(problems).collect()
}

pub fn of_case(case: &Case) -> Event {
    let (launch, finding) = (&case.launch, case.finding());
    let Label { id, source, kind, pid, record, .. } = &launch.label;
    let what = format!("the {kind} {id}{}", pid.map_or_else(String::new, |pid| format!(" (pid {pid})")));
    let left = case.proof.as_ref().map_or_else(String::new, |proof| proof.left_behind.join("; "));
    let freed = case.size.and_then(size_in_words).map_or_else(String::new, |size| format!("; freed {size}"));
    let ports = case.proof.as_ref().map(|proof| proof.ports.iter().join(" ")).filter(|ports| !ports.is_empty());
    let freed = freed + &case.proof.as_ref().and_then(ports_in_words).unwrap_or_default();
    let unreleased = case.proof.as_ref().map(unreleased_in_words).unwrap_or_default();
    let event = match case.outcome {
        Outcome::Reaped => Kind::Reaped.saying(format!("reaped {what}: {finding}{freed}{unreleased}")),
        Outcome::Failed => Kind::Failed.saying(format!("could not reap {what}: {left}")),
        Outcome::Untracked => {
            Kind::Untracked.saying(format!("gave up on {what}: {left}. Once that is mended, run: reaper retry {id}"))
        }
        _ if case.verdict() == Verdict::Reap => Kind::Reported
            .saying(format!("found {what}: {}. To reap it, run: reaper --source {source}=reap", finding.message)),
        _ => Kind::Refused.saying(format!("refused {what}: {finding}. {}", finding.reason.remedy())),
    };
    let (path, reclaimed) = (launch.dir().or(record.clone()), case.proof.as_ref().map(|proof| proof.freed));
    let (label, description) = (Some(launch.label.clone()), Some(case.description().into_owned()));
    Event { reason: Some(finding.reason), label, description, path, reclaimed, ports, ..event }
}
