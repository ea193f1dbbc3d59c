//! The pipeline: survey, pick the suspects, lock, read the suspects again, decide, act, write the ledger.

mod case;
mod single;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use case::{Case, Outcome, Sweep, summarize};
pub use single::finish_one;

use crate::act::{self, Releases};
use crate::config::Settings;
use crate::decide::{Condemned, Decider, Locks};
use crate::launch::Launch;
use crate::machine::View;
use crate::sources::{self, Context, Survey, witnessed};
use crate::state::{LastSweep, Ledger, Store, unix_time};

/// How long a sweep with work waits for another's teardown, beyond the grace.
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(10);
/// How long a sweep without work waits to write the ledger.
const WAIT_TO_WRITE: Duration = Duration::from_millis(100);
const NO_WAIT: Duration = Duration::from_millis(5);

/// Stops before anything is changed.
pub fn dry_run(context: &Arc<Context>) -> Sweep {
    let store = Store::peek(&context.settings.places.state_dir());
    let mut sweep = audit(context, &store.ledger);
    sweep.survey.problems.extend(store.warnings);
    sweep
}

/// The verdicts by one view, be it live or read back from a capture.
pub fn audit(context: &Arc<Context>, ledger: &Ledger) -> Sweep {
    let sweep = decide(context, sources::begin_survey(context), ledger, &HashSet::new(), Locks::Probing);
    Sweep { dry_run: true, took: context.view.taken.elapsed(), totals: ledger.totals, ..sweep }
}

/// A sweep that nothing follows up, so it tries every launch and waits for the providers.
pub fn one_shot(settings: &Arc<Settings>) -> Sweep {
    run(Context::live(settings), &HashSet::new(), &Releases::waiting(Duration::from_secs(120)))
}

/// `postponed` are the ids of launches whose next attempt is not yet due.
pub fn run(first: Arc<Context>, postponed: &HashSet<String>, releases: &Releases) -> Sweep {
    let settings = &Arc::clone(&first.settings);
    let (began, state_dir) = (Instant::now(), settings.places.state_dir());
    let ledger = Store::peek(&state_dir).ledger;
    let begun = sources::begin_survey(&first);
    let history = |launch: &Launch| ledger.history(&first.view, launch, postponed);
    let suspects =
        Decider { view: &first.view, settings, history: &history, locks: Locks::Probing }.suspects(&begun.launches);
    if suspects.is_empty() {
        let sweep = decide(&first, begun, &ledger, postponed, Locks::Probing);
        // Root's service leaves no state folder in the home of a user who has never had a launch.
        let found_nothing = sweep.cases.is_empty() && sweep.survey.problems.is_empty();
        if settings.is_worker && ledger.last_sweep.is_none() && found_nothing {
            return sweep;
        }
        return remember(sweep, Store::lock(&state_dir, WAIT_TO_WRITE), &first.view, began);
    }
    let locking = Instant::now();
    let mut store = Store::lock(&state_dir, settings.grace + WAIT_FOR_OTHERS);
    let (_held_until_the_end, locks) =
        if store.busy { (Vec::new(), Locks::Denied) } else { act::lock_producers(&suspects) };
    // No producer's lock guards what was witnessed, so a second reading would add nothing unless there was a wait.
    let is_current = suspects.iter().all(|it| it.label.source == witnessed::NAME) && locking.elapsed() < NO_WAIT;
    let (second, begun) = if is_current {
        (first, begun)
    } else {
        drop((begun, first));
        let second = Context::live(settings);
        (Arc::clone(&second), sources::begin_survey(&second))
    };
    let mut sweep = decide(&second, begun, &store.ledger, postponed, locks);
    let condemned = Condemned::among(sweep.cases.iter().map(|case| &case.decision));
    condemned.iter().for_each(|one| store.ledger.begin(&second.view, one, settings.max_failures));
    store.save();
    let proofs = act::execute(condemned, &second.view, settings, releases);
    for (case, proof) in sweep.cases.iter_mut().filter(|case| case.is_planned()).zip(proofs) {
        case.conclude(store.ledger.end(&case.launch, &proof), proof);
    }
    remember(sweep, store, &second.view, began)
}

/// Finishes the survey, and gives the verdicts.
fn decide(context: &Arc<Context>, begun: Survey, ledger: &Ledger, postponed: &HashSet<String>, locks: Locks) -> Sweep {
    let (mut survey, view) = (sources::finish_survey(context, begun), &context.view);
    let history = |launch: &Launch| ledger.history(view, launch, postponed);
    let decider = Decider { view, settings: &context.settings, history: &history, locks };
    let decisions = decider.decide(std::mem::take(&mut survey.launches), survey.unread_records.take());
    Sweep { cases: decisions.into_iter().map(Case::unacted).collect(), survey, ..Sweep::default() }
}

fn remember(mut sweep: Sweep, mut store: Store, view: &Arc<View>, began: Instant) -> Sweep {
    sweep.took = began.elapsed();
    sweep.survey.problems.append(&mut store.warnings);
    let cases = sweep.cases.iter().filter_map(|case| Some((case.standing_key()?, case.launch.anchor())));
    let problems = sweep.survey.problems.iter().map(|problem| (problem.standing_key(), Some(problem.path.clone())));
    sweep.news = store.ledger.announce(view, cases.chain(problems), &sweep.survey.looked);
    let remaining = sweep.cases.iter().filter(|case| case.outcome != Outcome::Reaped);
    store.ledger.update(view, remaining.map(|case| &case.decision));
    store.ledger.totals.sweeps += 1;
    store.ledger.last_sweep =
        Some(LastSweep { at: unix_time(), ms: sweep.took.as_millis() as u64, summary: sweep.summary() });
    store.save();
    store.warnings.retain(|warning| !sweep.survey.problems.contains(warning));
    sweep.news.extend(store.warnings.iter().map(|warning| warning.standing_key()));
    sweep.survey.problems.append(&mut store.warnings);
    Sweep { totals: store.ledger.totals, ..sweep }
}
