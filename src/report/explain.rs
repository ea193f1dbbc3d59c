//! Every check made on one launch, and what would change its verdict.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{json, size_in_words};
use crate::launch::Verdict;
use crate::sweep::{Case, Outcome};
use crate::text::printable;

pub fn as_json(case: &Case) -> Value {
    let mut launch = json::launch(case);
    launch["evidence"] = json!(case.launch.terms.grounds);
    launch["checks"] = json!(case.ruling().passed);
    launch["remedy"] = json!(remedy(case));
    launch
}

pub fn in_words(case: &Case) -> String {
    let (launch, ruling) = (&case.launch, case.ruling());
    let mut lines =
        vec![format!("{}: a {} from the source {}", launch.label.id, launch.label.kind, launch.label.source)];
    lines.extend(launch.label.home.iter().map(|home| format!("  home     {}", home.display())));
    lines.extend(launch.label.record.iter().map(|record| format!("  record   {}", record.display())));
    for folder in &launch.parts.folders {
        let fate = if folder.is_disposable() { "goes with it" } else { "is never deleted" };
        lines.push(format!("  folder   {} ({fate})", folder.path().display()));
    }
    lines.extend(launch.parts.remotes.iter().map(|remote| format!("  session  {}", remote.session)));
    lines.extend(launch.label.pid.map(|pid| format!("  pid      {pid}")));
    lines.extend(case.size.and_then(size_in_words).map(|size| format!("  size     {size}")));
    lines.extend(launch.terms.grounds.iter().map(|ground| format!("  evidence {ground}")));
    lines.push("Checks, in order:".to_owned());
    lines.extend(ruling.passed.iter().map(|check| format!("  passed   {check}")));
    lines.extend((ruling.verdict != Verdict::Reap).then(|| format!("  stopped  {}", ruling.finding)));
    lines.push(format!("Verdict: {} ({}): {}.", ruling.verdict, ruling.finding.reason.name(), ruling.finding));
    lines.push(format!("What would change it: {}", remedy(case)));
    lines.iter().map(|line| printable(line)).join("\n")
}

fn remedy(case: &Case) -> String {
    let (source, remedy) = (case.launch.label.source, case.finding().reason.remedy());
    match case.outcome {
        Outcome::Reported => format!("Its source only reports; `--source {source}=reap` acts. {remedy}"),
        _ => remedy.to_owned(),
    }
}
