//! From a view to claims: who owns what, on which evidence. A source gives no verdict and changes nothing.

pub mod agent_browser;
pub mod agents;
pub mod browser_harness;
mod browsers;
pub mod daemons;
mod displays;
pub mod hermes;
pub mod kept;
mod record_file;
pub mod strays;
mod survey;
pub mod tracked;
pub mod witnessed;

use std::sync::Arc;

pub use record_file::{Fields, Unloadable, parse_versioned};
pub use survey::{Context, Survey};

use crate::config::Policy;
use crate::launch::{Kind, Launch, Owner};

type Source = fn(&Context, &mut Survey);

const RECORDS: [(&str, Source); 2] = [(tracked::NAME, tracked::survey), (hermes::NAME, hermes::survey)];
/// Each with the sources that it serves.
const OTHERS: [(&[&str], Source); 5] = [
    (&[witnessed::NAME], witnessed::survey),
    (&[agent_browser::NAME], agent_browser::survey),
    (&[browser_harness::NAME], browser_harness::survey),
    (&[strays::NAME, strays::LEFTOVERS], strays::survey),
    (&[agents::NAME, strays::LEFTOVERS], agents::survey),
];

/// The first part of a survey: all that could lead to a teardown.
pub fn begin_survey(context: &Arc<Context>) -> Survey {
    Survey::default().with(context, records(context).chain(others(context, Policy::Reap)))
}

pub fn survey_records(context: &Arc<Context>) -> Survey {
    Survey::default().with(context, records(context))
}

/// Makes of a survey of the records what [`begin_survey`] gives.
pub fn survey_beyond_records(context: &Arc<Context>, records: Survey) -> Survey {
    records.with(context, others(context, Policy::Reap))
}

fn records(context: &Context) -> impl Iterator<Item = Source> {
    let is_on = |name: &str| context.settings.policy(name) != Policy::Off;
    // A record shields its launch from guesses even when its own source is off.
    let any_guesses = OTHERS.iter().flat_map(|(names, _)| *names).any(|name| is_on(name));
    RECORDS.into_iter().filter(move |(name, _)| any_guesses || is_on(name)).map(|(_, source)| source)
}

/// The records that may have a live owner. A run's is left out: it has all that an inner one has.
pub fn owned_records(context: &Arc<Context>) -> Arc<Vec<Launch>> {
    let is_present = |owner: &Owner| context.view.living(owner.pid) != Ok(None);
    let is_owned = |launch: &Launch| launch.label.kind != Kind::Run && launch.terms.owners.iter().any(is_present);
    let survey = || Survey::default().with(context, RECORDS.into_iter().map(|(_, source)| source));
    context.view.once("owned", || Ok(survey().launches.into_iter().filter(is_owned).collect())).unwrap_or_default()
}

/// Adds the sources that only report.
pub fn finish_survey(context: &Arc<Context>, begun: Survey) -> Survey {
    begun.with(context, others(context, Policy::Report))
}

fn others(context: &Context, policy: Policy) -> impl Iterator<Item = Source> {
    let boldest = |names: &[&str]| names.iter().map(|name| context.settings.policy(name)).max();
    OTHERS.into_iter().filter(move |(names, _)| boldest(names) == Some(policy)).map(|(_, source)| source)
}
