//! Every check made on one launch and what would change its verdict; or why a process is no launch.

use itertools::{Itertools, chain};
use serde_json::{Value, json};

use super::columns::shorten;
use super::{json, size_in_words, table};
use crate::inventory::{Inventory, Role, Row};
use crate::launch::Verdict;
use crate::machine::Stat;
use crate::sources::Context;
use crate::sweep::{Case, Outcome};
use crate::text::{self, printable};
use crate::tools;

pub fn as_json(case: &Case) -> Value {
    let mut launch = json::launch(case);
    launch["evidence"] = json!(case.launch.terms.grounds);
    launch["checks"] = json!(case.ruling().passed);
    launch["remedy"] = json!(remedy(case));
    launch
}

pub fn in_words(case: &Case) -> String {
    let (launch, ruling, description) = (&case.launch, case.ruling(), case.description());
    let mut lines =
        vec![format!("{}: a {} from the source {}", launch.label.id, launch.label.kind, launch.label.source)];
    lines.push(format!("  program  {}", description.program()));
    lines.push(format!("  owner    {}", description.owner));
    lines.extend(description.project.iter().map(|project| format!("  project  {}", project.display())));
    lines.extend(launch.label.home.iter().map(|home| format!("  home     {}", home.display())));
    lines.extend(launch.label.record.iter().map(|record| format!("  record   {}", record.display())));
    lines.extend(folders(case).map(|folder| format!("  folder   {folder}")));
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

fn folders(case: &Case) -> impl Iterator<Item = String> {
    case.launch.parts.folders.iter().map(|folder| {
        let fate = if folder.is_disposable() { "goes with it" } else { "is never deleted" };
        format!("{} ({fate})", folder.path().display())
    })
}

fn remedy(case: &Case) -> String {
    let (source, remedy) = (case.launch.label.source, case.finding().reason.remedy());
    match case.outcome {
        Outcome::Reported => format!("Its source only reports; `--source {source}=reap` acts. {remedy}"),
        _ => remedy.to_owned(),
    }
}

/// A few sentences on any row of the inventory, the weightiest first.
pub fn of_row(inventory: &Inventory, index: usize) -> Vec<String> {
    let (row, Context { settings, view }) = (&inventory.rows[index], &*inventory.sweep.context);
    let place = row.description.project.iter().map(|it| format!("in {}", shorten(it, &settings.places.home)));
    let age = row.processes.first().map(|top| format!("up {}", text::span(view.since(top.start))));
    let owner = (row.role != Role::Owner && row.description.owner.name.is_some())
        .then(|| format!("owner {}", row.description.owner));
    let facts = chain!(owner, place, age, size_in_words(row.size)).join("; ");
    let heading = format!("{}: {facts}.", row.description.program());
    let Some(case) = inventory.case_of(row) else { return vec![heading, fate(inventory, index, row)] };
    let verdict = format!("Verdict: {}: {}.", table::verdict(case), table::reason(case, &settings.places.home));
    let wait = case.due_in().map(|_| format!("Why not now: {}.", case.finding().message));
    let evidence = case.launch.terms.grounds.iter().map(|ground| format!("Evidence: {ground}."));
    chain!([heading, verdict], wait, [remedy(case)], folders(case).map(|it| format!("Folder: {it}.")), evidence)
        .collect()
}

/// Of a row that is no launch.
fn fate(inventory: &Inventory, index: usize, row: &Row) -> String {
    let above = inventory.above(index).find(|it| it.role != Role::Process);
    let words = match (row.role, above.map(|it| it.role)) {
        _ if row.is_kept => "It is kept with `reaper keep`, so no sweep ends it.",
        (Role::Owner, _) => return format!("The rows under it are launches of {}.", row.description.owner),
        (Role::Agent, _) => "It is a live agent, so no sweep ends it. If it dies, its servers and idle commands go.",
        (_, Some(Role::Agent)) => "It runs under a live agent, so no sweep ends it. It is judged once that has died.",
        (_, Some(Role::Launch)) => "It is a part of the launch above it, and shares its fate.",
        (Role::Job, _) => "It is a live job, so no sweep ends it. If it crashes, the service ends its browsers.",
        _ => "It runs under a live job, so no sweep ends it.",
    };
    words.to_owned()
}

/// Why no source has it, and it is not in the inventory.
pub fn of_unlisted(Context { view, .. }: &Context, process: &Stat) -> String {
    let parent = view.ancestors(process).next();
    let why = match parent {
        _ if process.zombie => "It has exited, and takes nothing but its pid until its parent collects it".to_owned(),
        _ if process.pid.is_init() => "It is init, which is never signalled".to_owned(),
        _ if !view.is_ours(process.pid) => "It runs in a container, which needs a reaper of its own".to_owned(),
        _ if tools::keeps_sessions_or_keys(process) => "It keeps sessions or keys, so no sweep ends it".to_owned(),
        Some(Stat { ref name, pid, .. }) => format!(
            "Its parent is {} (pid {pid}). It is no browser, driver or display that reaper knows, no record names it, \
             and nothing ties it to a dead agent, so no sweep ends it. To have it end with an owner, start it with \
             `reaper run`, or use `reaper track`",
            tools::short_name(name)
        ),
        None => "It was started by the kernel or from outside this PID namespace, so no sweep ends it".to_owned(),
    };
    why + "."
}
