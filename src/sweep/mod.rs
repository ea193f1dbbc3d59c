//! The pipeline: survey, pick the suspects, lock, read the suspects again, decide, act, write the ledger.

mod asked;
mod case;
pub mod description;
mod meter;
mod single;
mod under_way;
mod verdicts;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use asked::{end, plan_end};
pub use case::{Case, Outcome, Sweep, summarize};
pub use description::{Description, OwnerState, Ownership};
pub use meter::Meter;
pub use single::finish_one;
pub use under_way::UnderWay;
pub use verdicts::Verdicts;

use crate::act::Producers;
use crate::config::Settings;
use crate::decide::{Decider, History, Locks};
use crate::launch::{Launch, ProducerLock};
use crate::os::table;
use crate::sources::{self, Context, Survey, witnessed};
use crate::state::{Hold, Ledger, Store};

/// How long a sweep without work waits to write the ledger.
const WAIT_TO_WRITE: Duration = Duration::from_millis(100);
const NO_WAIT: Duration = Duration::from_millis(5);

/// What the sweeps of one process share.
pub struct Sweeper<'a> {
    pub producers: &'a Producers,
    pub under_way: &'a UnderWay,
    /// Whether the next attempt on the launch with this id is not yet due.
    pub is_postponed: &'a dyn Fn(&str) -> bool,
}

/// Stops before anything is changed.
pub fn dry_run(context: &Arc<Context>) -> Sweep {
    let store = Store::peek(&context.settings.places.state_dir());
    let mut sweep = audit(context, &store.ledger);
    sweep.survey.problems.extend(store.warnings);
    sweep
}

/// The verdicts by one view, be it live or read back from a capture.
pub fn audit(context: &Arc<Context>, ledger: &Ledger) -> Sweep {
    let survey = sources::finish_survey(context, sources::begin_survey(context));
    let Context { settings, view } = &**context;
    let history = |launch: &Launch| ledger.history(view, launch, None);
    let decider = Decider { view, settings, history: &history, is_being_ended: &|_| false, locks: Locks::Probing };
    let sweep = decide(context, &decider, survey);
    Sweep { dry_run: true, took: context.view.taken.elapsed(), totals: ledger.totals, ..sweep }
}

/// A sweep that nothing follows up, so it tries every launch and waits for the providers.
pub fn one_shot(settings: &Arc<Settings>) -> Sweep {
    table::keep_between_looks();
    let (producers, under_way) = &Default::default();
    let sweeper = Sweeper { producers, under_way, is_postponed: &|_| false };
    sweeper.judge_all(Context::live(settings)).carry_out_alone(under_way)
}

impl Sweeper<'_> {
    pub fn judge_all(&self, first: Arc<Context>) -> Verdicts {
        let settings = &Arc::clone(&first.settings);
        let (began, state_dir) = (Instant::now(), settings.places.state_dir());
        let peeked = Store::peek(&state_dir);
        // The service is told of an orphan again. Any other sweep is to end only once the orphans are gone.
        let history = |launch: &Launch| match settings.is_service {
            true => self.history(&first, &peeked, launch),
            false => peeked.ledger.history(&first.view, launch, None),
        };
        let decider = Decider {
            view: &first.view,
            settings,
            history: &history,
            is_being_ended: &|_| false,
            locks: Locks::Probing,
        };
        // Only a record has a producer's lock, so one suspect among those is reason enough to go on to the locks.
        let mut begun = sources::survey_records(&first);
        if decider.suspects(&begun.launches).is_empty() {
            begun = sources::survey_beyond_records(&first, begun);
        }
        let suspects = decider.suspects(&begun.launches);
        if suspects.is_empty() {
            let mut sweep = decide(&first, &decider, sources::finish_survey(&first, begun));
            // Nothing goes by a view that was taken without the locks.
            let freed = sweep.cases.iter_mut().filter(|case| case.is_planned());
            freed.for_each(|case| case.postpone("what held it has only just ended"));
            // Root's service leaves no state folder in the home of a user who has never had a launch.
            let found_nothing = sweep.cases.is_empty() && sweep.survey.problems.is_empty();
            let is_unused = settings.is_worker && peeked.ledger.last_sweep.is_none() && found_nothing;
            let store = if is_unused { Store::default() } else { Store::lock(&state_dir, WAIT_TO_WRITE) };
            return Verdicts::on_all(sweep, store, Default::default(), began);
        }
        let locking = Instant::now();
        let store = Store::lock_when(settings, |teardowns| settings.is_service || !teardowns.are_any());
        let wanted = suspects.iter().filter_map(|launch| launch.terms.lock.as_ref()).filter(|_| !store.busy);
        let taken = self.producers.lock(wanted);
        // No producer's lock guards what was witnessed, so a second reading would add nothing unless there was a wait.
        let is_current = suspects.iter().all(|it| it.label.source == witnessed::NAME)
            && locking.elapsed() < NO_WAIT
            && store.ledger.totals == peeked.ledger.totals;
        let (second, begun) = if is_current {
            (first, begun)
        } else {
            drop((begun, first));
            let second = Context::live(settings);
            (Arc::clone(&second), sources::begin_survey(&second))
        };
        let locks = if store.busy { Locks::Denied } else { taken.for_verdicts() };
        let sweep = self.decide(&second, sources::finish_survey(&second, begun), &store, locks);
        Verdicts::on_all(sweep, store, taken, began)
    }

    /// For when an owner has just died, and the `locks` of its launches are known. No other source has a say over a
    /// record, so none is read: a guess can only add to what goes, and the sweep of all that has to follow does that.
    pub fn judge_records(&self, settings: &Arc<Settings>, locks: &[ProducerLock]) -> Option<Verdicts> {
        let (began, store) = (Instant::now(), Store::lock_when(settings, |_| true));
        let taken = store.is_locked().then(|| self.producers.lock(locks.iter()))?;
        let context = Context::live(settings);
        let sweep = self.decide(&context, sources::survey_records(&context), &store, taken.for_verdicts());
        Some(Verdicts::on_some(sweep, store, taken, began))
    }

    fn decide(&self, context: &Arc<Context>, survey: Survey, store: &Store, locks: Locks) -> Sweep {
        self.with_decider(context, store, locks, |decider| decide(context, decider, survey))
    }

    fn with_decider<R>(
        &self,
        context: &Context,
        store: &Store,
        locks: Locks,
        work: impl FnOnce(&Decider<'_>) -> R,
    ) -> R {
        let history = &|launch: &Launch| self.history(context, store, launch);
        let is_being_ended = &|process| self.under_way.has_process(process) || store.teardowns.cover_process(process);
        work(&Decider { view: &context.view, settings: &context.settings, history, is_being_ended, locks })
    }

    fn history(&self, context: &Context, store: &Store, launch: &Launch) -> History {
        // In this order, since a teardown's failure is noted before its mark goes.
        let id = &launch.label.id;
        let hold = (self.under_way.has_id(id) || store.teardowns.cover_id(id)).then_some(Hold::UnderWay);
        let hold = hold.or_else(|| (self.is_postponed)(id).then_some(Hold::Postponed));
        store.ledger.history(&context.view, launch, hold)
    }
}

fn decide(context: &Arc<Context>, decider: &Decider<'_>, mut survey: Survey) -> Sweep {
    let decisions = decider.decide(std::mem::take(&mut survey.launches), survey.unread_records.take());
    Sweep { survey, ..Sweep::of(context, decisions.into_iter().map(Case::unacted).collect()) }
}
