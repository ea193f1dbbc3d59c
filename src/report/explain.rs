//! Every check made on one launch, and what would change its verdict.

use serde::Serialize;

use super::json::{self, LaunchJson};
use super::size_in_words;
use crate::launch::Verdict;
use crate::sweep::{Case, Outcome};
use crate::text::printable;

#[derive(Serialize)]
pub struct Explanation<'a> {
    #[serde(flatten)]
    launch: LaunchJson<'a>,
    checks: &'a [String],
    remedy: String,
}

pub fn as_json(case: &Case) -> Explanation<'_> {
    Explanation { launch: json::launch(case), checks: &case.ruling().passed, remedy: remedy(case) }
}

pub fn in_words(case: &Case) -> String {
    let (launch, ruling) = (&case.launch, case.ruling());
    let mut lines =
        vec![format!("{}: a {} from the source {}", launch.label.id, launch.label.kind.noun(), launch.label.source)];
    let folders = launch.parts.folders.iter().map(|folder| {
        format!(
            "  folder   {} ({})",
            folder.path().display(),
            if folder.is_disposable() { "goes with it" } else { "is never deleted" }
        )
    });
    lines.extend(launch.label.home.iter().map(|home| format!("  home     {}", home.display())));
    lines.extend(launch.label.record.iter().map(|record| format!("  record   {}", record.display())));
    lines.extend(folders);
    lines.extend(launch.parts.remotes.iter().map(|remote| format!("  session  {}", remote.session)));
    lines.extend(launch.label.pid.map(|pid| format!("  pid      {pid}")));
    lines.extend(case.size.and_then(size_in_words).map(|size| format!("  size     {size}")));
    lines.push("Checks, in order:".to_owned());
    lines.extend(ruling.passed.iter().map(|check| format!("  passed   {check}")));
    lines.extend((ruling.verdict != Verdict::Reap).then(|| format!("  stopped  {}", ruling.finding)));
    lines.push(format!("Verdict: {} ({}): {}.", ruling.verdict.name(), ruling.finding.reason.name(), ruling.finding));
    lines.push(format!("What would change it: {}", remedy(case)));
    lines.iter().map(|line| printable(line)).collect::<Vec<String>>().join("\n")
}

fn remedy(case: &Case) -> String {
    let remedy = case.finding().reason.remedy();
    match case.outcome {
        Outcome::Reported => {
            format!("Its source only reports; `--source {}=reap` acts. {remedy}", case.launch.label.source)
        }
        _ => remedy.to_owned(),
    }
}
