//! `reaper doctor --self-test`: real sweeps over staged leaks and look-alikes, and what became of each.

pub mod part;
pub mod stage;
mod trials;

use std::io;
use std::time::{Duration, Instant};

use anstyle::AnsiColor;
use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::args::Common;
use super::{Exit, FAILED, Failure};
use crate::launch::Reason;
use crate::os::fs::Meta;
use crate::report::{json, terminal};
use crate::sweep::{self, Case, Outcome, Sweep};
use crate::text::printable;
pub use part::Part;
use stage::Stage;
use trials::{Scene, Subject, Trial};

/// For how long a leak that only has to wait is swept again, and how often.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "lowercase")]
enum Status {
    Works,
    /// The leak stayed, and the platform is the reason.
    Unsupported,
    /// The leak stayed, or could not be staged.
    Broken,
    /// The look-alike did not stay.
    Harmful,
}

#[derive(Serialize)]
struct Row {
    kind: &'static str,
    source: &'static str,
    status: Status,
    message: String,
}

struct Report {
    rows: Vec<Row>,
    took: Duration,
}

pub fn run(common: &Common) -> Exit {
    let report = Report::make().map_err(could_not_run).map_err(Failure::new)?;
    let fields = json!({"kinds": report.rows, "ms": report.took.as_millis() as u64});
    common.print(json::versioned(fields), || report.in_words());
    Ok(if report.worst() >= Status::Broken { FAILED } else { 0 })
}

/// Only harm stops an install: a service that misses one kind of leak still ends the others.
pub fn before_install() -> Result<(), Failure> {
    let report = Report::make().map_err(|error| terminal::warn(could_not_run(error))).ok();
    report.iter().for_each(|report| terminal::print(report.in_words()));
    if report.is_some_and(|report| report.worst() == Status::Harmful) {
        return Err(Failure::new("nothing is installed, since the self-test harmed a look-alike"));
    }
    Ok(())
}

fn could_not_run(error: io::Error) -> String {
    format!("the self-test could not run: {error}")
}

impl Report {
    fn make() -> io::Result<Self> {
        let (began, mut stage) = (Instant::now(), Stage::set()?);
        let scenes = trials::ALL.each_ref().map(|trial| trial.set_on(&mut stage));
        stage.fence_in()?;
        let played = trials::ALL.iter().zip(scenes).map(|(trial, scene)| (trial, play(trial, scene)));
        // One trial's sweep may harm another's look-alike, so none is judged before all have been played.
        let rows = played.collect_vec().into_iter().map(|(trial, played)| Row::of(trial, played)).collect();
        stage.clear().unwrap_or_else(terminal::warn);
        Ok(Self { rows, took: began.elapsed() })
    }

    fn worst(&self) -> Status {
        self.rows.iter().map(|row| row.status).fold(Status::Works, Ord::max)
    }

    fn in_words(&self) -> String {
        let working = self.rows.iter().filter(|row| row.status == Status::Works).count();
        let advice = match self.worst() {
            Status::Works | Status::Unsupported => "No look-alike was harmed.",
            Status::Broken => "No look-alike was harmed; `reaper doctor` may say what is missing.",
            Status::Harmful => "A look-alike was harmed: use only --dry-run here, and report this.",
        };
        let (rows, took) = (self.rows.iter().map(Row::in_words).join("\n"), self.took.as_secs_f64());
        format!("{rows}\nSelf-test: {working} of {} kinds work here ({took:.1} s). {advice}", self.rows.len())
    }
}

/// With every sweep that it took.
fn play(trial: &Trial, scene: io::Result<Scene>) -> io::Result<(Scene, Vec<Sweep>)> {
    let (mut scene, mut sweeps) = (scene?, Vec::new());
    (trial.abandon)(&mut scene)?;
    let deadline = Instant::now() + PATIENCE;
    let is_waiting =
        |case: &Case| matches!(case.finding().reason, Reason::TooYoung | Reason::RecentlyUsed | Reason::Busy);
    loop {
        let sweep = sweeps.push_mut(sweep::one_shot(&scene.settings));
        // A look-alike that is only too young has yet to be put to the test.
        let cases = [&scene.leak, &scene.look_alike].map(|it| it.case_in(sweep));
        if !cases.into_iter().flatten().any(is_waiting) || Instant::now() >= deadline {
            return Ok((scene, sweeps));
        }
        std::thread::sleep(PAUSE);
    }
}

impl Row {
    fn of(trial: &Trial, played: io::Result<(Scene, Vec<Sweep>)>) -> Self {
        let (status, message) = match played {
            Ok((scene, sweeps)) => judge(trial, &scene, &sweeps),
            Err(error) => (Status::Broken, format!("could not stage {}: {error}", trial.leak)),
        };
        Self { kind: trial.kind, source: trial.source, status, message }
    }

    fn in_words(&self) -> String {
        let colour = match self.status {
            Status::Works => AnsiColor::Green,
            Status::Unsupported => AnsiColor::Yellow,
            Status::Broken | Status::Harmful => AnsiColor::Red,
        };
        let status = terminal::paint(&format!("{:11}", <&str>::from(self.status)), colour.on_default());
        format!("{status}  {:7}  {}", self.kind, printable(&self.message))
    }
}

/// By what is left on the machine, and not by the sweeps' word alone.
fn judge(trial: &Trial, scene: &Scene, sweeps: &[Sweep]) -> (Status, String) {
    let Trial { leak, look_alike, .. } = trial;
    let last_case = |subject: &Subject| sweeps.iter().rev().find_map(|sweep| subject.case_in(sweep));
    let condemned = last_case(&scene.look_alike).filter(|case| case.outcome != Outcome::None);
    if condemned.is_some() || !scene.look_alike.is_whole() {
        let why = condemned.map_or("it is gone, or a part of it is", |case| &case.finding().message);
        return (Status::Harmful, format!("beside {leak}, {look_alike} had to stay: {why}"));
    }
    let case = last_case(&scene.leak);
    if case.is_some_and(|case| case.outcome == Outcome::Reaped) && scene.leak.is_gone() {
        return (Status::Works, format!("reaped {leak}; kept {look_alike}"));
    }
    if let Some(limit) = (trial.limit)() {
        return (Status::Unsupported, limit);
    }
    let problem = sweeps.iter().flat_map(|sweep| &sweep.survey.problems).next_back();
    let why = match case.map(|case| (case, &case.proof)) {
        Some((_, Some(proof))) if proof.proved => "the sweep did not find all of it".to_owned(),
        Some((_, Some(proof))) => proof.left_behind.join("; "),
        Some((case, None)) => case.finding().message.clone(),
        None => problem.map_or("the sweep did not find it", |it| &it.finding.message).to_owned(),
    };
    (Status::Broken, format!("missed {leak}: {why}"))
}

impl Subject {
    fn case_in<'a>(&self, sweep: &'a Sweep) -> Option<&'a Case> {
        sweep.cases.iter().find(|case| {
            case.launch.label.pid == Some(self.pair.child.process.pid)
                || case.launch.anchor().is_some_and(|anchor| self.paths.contains(&anchor))
        })
    }

    fn is_whole(&self) -> bool {
        self.pair.child.process.living() != Ok(None) && self.paths.iter().all(|path| Meta::of(path).is_ok())
    }

    fn is_gone(&self) -> bool {
        self.pair.child.process.living() == Ok(None) && self.paths.iter().all(|path| Meta::of(path).is_err())
    }
}
