//! `--json`. Fields may be added; none is ever renamed or taken away.

use std::path::Path;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::launch::{Label, Problem};
use crate::sweep::{Case, Description, Sweep};

const SCHEMA: u32 = 1;

pub fn sweep(sweep: &Sweep) -> Value {
    versioned(json!({
        "dry_run": sweep.dry_run,
        "launches": sweep.cases.iter().map(launch).collect_vec(),
        "problems": problems(sweep),
        "summary": sweep.summary(),
        "looked": sweep.survey.looked.iter().map(|path| path.to_string_lossy()).collect_vec(),
        "ms": sweep.took.as_millis() as u64,
    }))
}

pub fn problems(sweep: &Sweep) -> Vec<Value> {
    let problem = |Problem { path, finding, .. }: &Problem| json!({"path": path.to_string_lossy(), "reason": finding.reason, "message": finding.to_string()});
    sweep.survey.problems.iter().map(problem).collect()
}

pub fn launch(case: &Case) -> Value {
    let Label { id, source, kind, home, record, pid, .. } = &case.launch.label;
    let mut fields = json!({
        "id": id,
        "source": source,
        "kind": kind.to_string(),
        "home": home.as_deref().map(Path::to_string_lossy),
        "record": record.as_deref().map(Path::to_string_lossy),
        "pid": pid,
        "dir": case.launch.dir().as_deref().map(Path::to_string_lossy),
        "verdict": case.verdict().to_string(),
        "reason": case.finding().reason,
        "message": case.finding().to_string(),
        "outcome": <&str>::from(case.outcome),
        "proof": case.proof,
        "age_seconds": case.age().map(|age| age.as_secs()),
        "processes": case.size.map(|size| size.processes),
        "memory_bytes": case.size.map(|size| size.memory),
        "disk_bytes": case.size.filter(|_| case.is_disk_measured).map(|size| size.disk),
        "cpu_percent": case.size.map(|size| size.cpu_percent()),
        "due_in_seconds": case.due_in().map(|time| time.as_secs()),
    });
    add_description(&mut fields, &case.description());
    fields
}

pub fn add_description(fields: &mut Value, description: &Description) {
    fields["program"] = json!(description.program());
    fields["project"] = json!(description.project.as_deref().map(Path::to_string_lossy));
    fields["owner"] = json!(description.owner.to_string());
    fields["owner_pid"] = json!(description.owner.pid);
    fields["owner_state"] = json!(description.owner.state.to_string());
}

/// The object `fields`, with the schema's version before them.
pub fn versioned(mut fields: Value) -> Value {
    if let Value::Object(fields) = &mut fields {
        fields.shift_insert(0, "schema".to_owned(), SCHEMA.into());
    }
    fields
}
