//! Readers of each producer's evidence. They yield launches and change nothing.

pub mod agent_browser;
mod browser_harness;
mod browsers;
mod daemons;
mod hermes;
mod record_file;
mod strays;
mod survey;
pub mod tracked;
pub mod variables;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use hermes::staged::stage_leak;
pub use survey::Survey;
use survey::unsafe_dir;

use crate::config::{Policy, Settings};
use crate::os::host::{self, Scope};
use crate::os::snapshot::Snapshot;
use crate::os::{Fact, patience};

/// The place under which the list of processes is visited.
const PROCESSES: &str = "/proc";

type Source = fn(&Context, &mut Survey);

/// Each source, and whether it holds records.
const SOURCES: [(&str, Source, bool); 5] = [
    (tracked::NAME, tracked::survey, true),
    (hermes::NAME, hermes::survey, true),
    (agent_browser::NAME, agent_browser::survey, false),
    (browser_harness::NAME, browser_harness::survey, false),
    (strays::NAME, strays::survey, false),
];

/// What every source may consult.
pub struct Context {
    pub settings: Arc<Settings>,
    pub snapshot: Arc<Snapshot>,
    pub scope: Fact<Scope>,
    browsers: OnceLock<Fact<Vec<browsers::Browser>>>,
}

impl Context {
    fn new(settings: &Arc<Settings>) -> Self {
        Self {
            settings: Arc::clone(settings),
            snapshot: Arc::new(Snapshot::new()),
            scope: host::scope(),
            browsers: OnceLock::new(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Everything,
    /// Only the records that can be found without a look at every process.
    Records,
}

/// Reads every source that is on. Each place is read on a thread that is given up on if the place hangs.
pub fn survey(settings: &Arc<Settings>, snapshot: &Arc<Snapshot>, reach: Reach) -> Survey {
    let context = Arc::new(Context { snapshot: Arc::clone(snapshot), ..Context::new(settings) });
    let is_in_reach =
        |name: &str| reach == Reach::Everything || SOURCES.iter().any(|source| source.0 == name && source.2);
    let is_on = |name: &str| settings.policy(name) != Policy::Off && is_in_reach(name);
    // A record shields its launch from guesses even when its own source is off.
    let any_guesses = SOURCES.iter().any(|(name, _, records)| !records && is_on(name));
    let mut all = Survey::default();
    for (_, source, _) in SOURCES.iter().filter(|(name, _, records)| is_on(name) || (*records && any_guesses)) {
        source(&context, &mut all);
    }
    while !all.visits.is_empty() {
        let mut visits = std::mem::take(&mut all.visits);
        visits.retain(|visit| reach == Reach::Everything || visit.place != Path::new(PROCESSES));
        let places: Vec<(&str, PathBuf, bool)> =
            visits.iter().map(|visit| (visit.source, visit.place.clone(), visit.named)).collect();
        let keyed = visits
            .into_iter()
            .map(|visit| (format!("{} {}", visit.source, visit.place.display()), visit.read))
            .collect();
        let context = Arc::clone(&context);
        let found = patience::map(keyed, 4, patience::READING, move |read| {
            let mut found = Survey::default();
            read(&context, &mut found);
            found
        });
        for ((source, place, named), found) in places.into_iter().zip(found) {
            all.absorb(found.unwrap_or_else(|| Survey::of_hanging(&place)), settings.policy(source), named);
        }
    }
    // Two paths can lead to one place.
    let mut ids: HashSet<String> = HashSet::new();
    all.launches.retain(|launch| ids.insert(launch.id.clone()));
    all.problems.sort_by(|a, b| a.path.cmp(&b.path));
    all.problems.dedup();
    all.looked.sort();
    all.looked.dedup();
    all.watches.sort();
    all.watches.dedup();
    all
}

#[cfg(fuzzing)]
pub mod fuzzed {
    pub use super::browser_harness::read_pong;
    pub use super::daemons::parse_pid_file;
    pub use super::hermes::ephemeral::parse_name;
    pub use super::record_file::Fields;
}
