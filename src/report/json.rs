//! `--json`. Fields may be added; none is ever renamed or taken away.

use std::borrow::Cow;
use std::path::Path;

use serde::Serialize;

use crate::launch::Reason;
use crate::ledger::Summary;
use crate::os::process::Pid;
use crate::sweep::{Case, Sweep};
use crate::teardown::Proof;

pub const SCHEMA: u32 = 1;

#[derive(Serialize)]
pub struct SweepJson<'a> {
    schema: u32,
    dry_run: bool,
    launches: Vec<LaunchJson<'a>>,
    problems: Vec<ProblemJson<'a>>,
    summary: Summary,
    looked: Vec<Cow<'a, str>>,
    ms: u64,
}

#[derive(Serialize)]
pub struct LaunchJson<'a> {
    id: &'a str,
    source: &'a str,
    kind: &'a str,
    home: Option<Cow<'a, str>>,
    record: Option<Cow<'a, str>>,
    pid: Option<Pid>,
    dir: Option<Cow<'a, str>>,
    verdict: &'a str,
    reason: Reason,
    message: &'a str,
    outcome: &'a str,
    proof: Option<&'a Proof>,
    age_seconds: Option<u64>,
    processes: Option<usize>,
    memory_bytes: Option<u64>,
    disk_bytes: Option<u64>,
}

#[derive(Serialize)]
struct ProblemJson<'a> {
    path: Cow<'a, str>,
    reason: Reason,
    message: &'a str,
}

pub fn sweep(sweep: &Sweep) -> SweepJson<'_> {
    let problems = sweep.problems.iter().map(|problem| ProblemJson {
        path: problem.path.to_string_lossy(),
        reason: problem.finding.reason,
        message: &problem.finding.message,
    });
    SweepJson {
        schema: SCHEMA,
        dry_run: sweep.dry_run,
        launches: sweep.cases.iter().map(launch).collect(),
        problems: problems.collect(),
        summary: sweep.summary(),
        looked: sweep.looked.iter().map(|path| path.to_string_lossy()).collect(),
        ms: sweep.took.as_millis() as u64,
    }
}

pub fn launch(case: &Case) -> LaunchJson<'_> {
    let launch = &case.launch;
    LaunchJson {
        id: &launch.id,
        source: launch.source,
        kind: launch.noun,
        home: launch.home.as_deref().map(Path::to_string_lossy),
        record: launch.record.as_deref().map(Path::to_string_lossy),
        pid: launch.pid,
        dir: launch.dir().map(Path::to_string_lossy),
        verdict: case.ruling.verdict.name(),
        reason: case.ruling.finding.reason,
        message: &case.ruling.finding.message,
        outcome: case.outcome.name(),
        proof: case.proof.as_ref(),
        age_seconds: case.age().map(|age| age.as_secs()),
        processes: case.size.map(|size| size.processes),
        memory_bytes: case.size.map(|size| size.memory),
        disk_bytes: case.size.map(|size| size.disk),
    }
}

pub fn render(value: &impl Serialize) -> String {
    // Nothing here has a map with keys that are not strings, which is the only way to fail.
    serde_json::to_string(value).unwrap_or_default()
}
