//! `--json`. Fields may be added; none is ever renamed or taken away.

use std::borrow::Cow;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::act::Proof;
use crate::launch::Reason;
use crate::os::process::Pid;
use crate::state::Summary;
use crate::sweep::{Case, Sweep};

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
    dir: Option<String>,
    verdict: &'a str,
    reason: Reason,
    message: String,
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
    message: String,
}

pub fn sweep(sweep: &Sweep) -> SweepJson<'_> {
    let problems = sweep.survey.problems.iter().map(|problem| ProblemJson {
        path: problem.path.to_string_lossy(),
        reason: problem.finding.reason,
        message: problem.finding.to_string(),
    });
    SweepJson {
        schema: SCHEMA,
        dry_run: sweep.dry_run,
        launches: sweep.cases.iter().map(launch).collect(),
        problems: problems.collect(),
        summary: sweep.summary(),
        looked: sweep.survey.looked.iter().map(|path| path.to_string_lossy()).collect(),
        ms: sweep.took.as_millis() as u64,
    }
}

pub fn launch(case: &Case) -> LaunchJson<'_> {
    let launch = &case.launch;
    LaunchJson {
        id: &launch.label.id,
        source: launch.label.source,
        kind: launch.label.kind.into(),
        home: launch.label.home.as_deref().map(Path::to_string_lossy),
        record: launch.label.record.as_deref().map(Path::to_string_lossy),
        pid: launch.label.pid,
        dir: launch.dir().map(|dir| dir.to_string_lossy().into_owned()),
        verdict: case.verdict().into(),
        reason: case.finding().reason,
        message: case.finding().to_string(),
        outcome: case.outcome.into(),
        proof: case.proof.as_ref(),
        age_seconds: case.age().map(|age| age.as_secs()),
        processes: case.size.map(|size| size.processes),
        memory_bytes: case.size.map(|size| size.memory),
        disk_bytes: case.size.map(|size| size.disk),
    }
}

/// The object `fields`, with the schema's version among them.
pub fn versioned(mut fields: Value) -> Value {
    fields["schema"] = SCHEMA.into();
    fields
}

pub fn render(value: &impl Serialize) -> String {
    // Nothing here has a map with keys that are not strings, which is the only way to fail.
    serde_json::to_string(value).unwrap_or_default()
}
