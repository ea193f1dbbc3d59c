//! `reaper retry`.

use std::time::Duration;

use serde_json::json;

use super::args::Common;
use super::{Exit, Stop};
use crate::report::{json, terminal};
use crate::state::Store;
use crate::text;

/// Without an id, every launch.
pub fn run(common: &Common, id: Option<&str>) -> Exit {
    let state_dir = common.settings()?.places.state_dir();
    let mut store = terminal::with_progress("waiting for a sweep", || Store::lock(&state_dir, Duration::from_secs(60)));
    let mut retried: Vec<String> = Vec::new();
    for (known, entry) in store.ledger.launches.iter_mut().filter(|(known, _)| id.is_none_or(|id| id == *known)) {
        (entry.untracked, entry.failures, entry.first_failure) = (false, 0, None);
        retried.push(known.clone());
    }
    if !store.save() {
        let why = store.warnings.last().map_or("a sweep holds the ledger", |warning| &warning.finding.message);
        return Err(Stop::failed(format!("{}: {why}", state_dir.display())));
    }
    if let Some(id) = id.filter(|_| retried.is_empty()) {
        return Err(Stop::usage(format!("{id} is neither failing nor untracked; `reaper status` lists what is")));
    }
    terminal::print(match retried.len() {
        _ if common.json => json::render(&json!({"schema": json::SCHEMA, "retried": retried})),
        0 => "Nothing is untracked.".to_owned(),
        number => format!("The next sweep tries {} again.", text::count(number, "launch")),
    });
    Ok(0)
}
