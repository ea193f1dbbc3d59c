//! `reaper status` and `reaper retry`: showing and clearing the failures in the ledger.

use std::time::Duration;

use serde_json::{Value, json};

use super::args::Common;
use super::{Exit, Failure, all_users};
use crate::report::{self, json, terminal};
use crate::state::{LastSweep, Ledger, Store, Teardown, Totals, unix_time};
use crate::text::{self, printable};

pub fn run(common: &Common, for_all_users: bool) -> Exit {
    if for_all_users {
        return all_users::show(common, vec!["status".into()], 0);
    }
    let settings = common.settings()?;
    let store = Store::peek(&settings.places.state_dir());
    for warning in &store.warnings {
        terminal::warn(format_args!("{}: {}", warning.path.display(), warning.finding.message));
    }
    let in_words = || match report::other_users(&settings) {
        _ if common.worker && store.ledger == Ledger::default() => String::new(),
        Some(others) => format!("{}\n{others}", in_words(&store.ledger)),
        None => in_words(&store.ledger),
    };
    Ok(common.answer(as_json(&store.ledger), in_words, 0))
}

fn failing(ledger: &Ledger, untracked: bool) -> impl Iterator<Item = (&String, &Teardown)> {
    let entries = ledger.launches.iter().filter(move |(_, entry)| entry.untracked == untracked);
    entries.filter(|(_, entry)| entry.untracked || entry.first_failure.is_some())
}

fn as_json(ledger: &Ledger) -> Value {
    let list = |untracked: bool| -> Vec<Value> {
        let describe = |(id, Teardown { failures, witness, last_error, .. }): (&String, &Teardown)| json!({"id": id, "failures": failures, "path": witness, "last_error": last_error});
        failing(ledger, untracked).map(describe).collect()
    };
    let Ledger { last_sweep, totals, .. } = ledger;
    json::versioned(
        json!({"last_sweep": last_sweep, "totals": totals, "untracked": list(true), "failing": list(false)}),
    )
}

fn in_words(ledger: &Ledger) -> String {
    let mut lines = match &ledger.last_sweep {
        Some(last) => sweeps_in_words(last, ledger.totals),
        None if ledger.launches.is_empty() => {
            return "No sweep has run yet. `reaper --dry-run` shows what one would do.".to_owned();
        }
        None => vec!["No sweep has finished yet.".to_owned()],
    };
    for (untracked, heading) in [(false, "Failing"), (true, "Untracked")] {
        for (id, entry) in failing(ledger, untracked) {
            let error = entry.last_error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
            lines.push(printable(&format!("{heading}: {id}, {}{error}", entry.setback())));
        }
    }
    let any_untracked = failing(ledger, true).next().is_some();
    let hint = if any_untracked { "To try them again, run: reaper retry --all" } else { "Nothing is untracked." };
    lines.push(hint.to_owned());
    lines.join("\n")
}

fn sweeps_in_words(last: &LastSweep, totals: Totals) -> Vec<String> {
    let counts = last.summary;
    let ago = text::span(Duration::from_secs(unix_time().saturating_sub(last.at)));
    vec![
        format!(
            "Last sweep: {ago} ago, in {} ms: {} reaped, {} reported, {} kept, {} refused, {} failed, {} untracked.",
            last.ms, counts.reaped, counts.reported, counts.kept, counts.refused, counts.failed, counts.untracked
        ),
        format!(
            "In {}: {} reaped ({}, {} of memory, {} of disk), {} failed.",
            text::count(totals.sweeps as usize, "sweep"),
            totals.reaped,
            text::count(totals.processes as usize, "process"),
            text::bytes(totals.memory_bytes),
            text::bytes(totals.disk_bytes),
            totals.failed
        ),
    ]
}

/// Without an id, every launch.
pub fn retry(common: &Common, id: Option<&str>) -> Exit {
    let state_dir = common.settings()?.places.state_dir();
    let mut store = terminal::with_progress("waiting for a sweep", || Store::lock(&state_dir, Duration::from_secs(60)));
    let mut retried: Vec<String> = Vec::new();
    for (known, entry) in store.ledger.launches.iter_mut().filter(|(known, _)| id.is_none_or(|id| id == *known)) {
        (entry.untracked, entry.failures, entry.first_failure) = (false, 0, None);
        retried.push(known.clone());
    }
    if !store.save() {
        let why = store.warnings.last().map_or("a sweep holds the ledger", |warning| &warning.finding.message);
        return Err(Failure::at(&state_dir, why));
    }
    if let Some(id) = id.filter(|_| retried.is_empty()) {
        return Err(Failure::usage(format!("{id} is neither failing nor untracked; `reaper status` lists what is")));
    }
    common.print(json::versioned(json!({"retried": retried})), || match retried.len() {
        0 => "Nothing is untracked.".to_owned(),
        number => format!("The next sweep tries {} again.", text::count(number, "launch")),
    });
    Ok(0)
}
