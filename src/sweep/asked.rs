//! The pipeline for launches that a person has named: what would go, and then its teardown.

use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;

use super::{Case, Sweep, Sweeper, Verdicts, audit};
use crate::config::Settings;
use crate::decide::Locks;
use crate::launch::Launch;
use crate::sources::Context;
use crate::state::Store;

/// Changes nothing.
pub fn plan_end(settings: &Arc<Settings>, launches: Vec<Launch>) -> Sweep {
    let (producers, under_way) = &Default::default();
    let (sweeper, store) =
        (Sweeper { producers, under_way, is_postponed: &|_| false }, Store::peek(&settings.places.state_dir()));
    Sweep { dry_run: true, ..sweeper.judge_as_asked(&Context::live(settings), launches, &store, Locks::Probing) }
}

/// Judges them anew under the locks. Each still means the processes and folders that it did when it was shown.
pub fn end(settings: &Arc<Settings>, launches: Vec<Launch>) -> Sweep {
    let (producers, under_way) = &Default::default();
    let sweeper = Sweeper { producers, under_way, is_postponed: &|_| false };
    let (began, store) = (Instant::now(), Store::lock_when(settings, |teardowns| !teardowns.are_any()));
    let taken = producers.lock(launches.iter().filter_map(|launch| launch.terms.lock.as_ref()).filter(|_| !store.busy));
    let (context, locks) = (Context::live(settings), if store.busy { Locks::Denied } else { taken.for_verdicts() });
    let sweep = sweeper.judge_as_asked(&context, launches, &store, locks);
    Verdicts::on_some(sweep, store, taken, began).carry_out_alone(under_way)
}

impl Sweeper<'_> {
    fn judge_as_asked(&self, context: &Arc<Context>, launches: Vec<Launch>, store: &Store, locks: Locks) -> Sweep {
        let listed = audit(context, &store.ledger);
        let listed = listed.cases.iter().map(|case| &case.decision).collect_vec();
        let decisions = self.with_decider(context, store, locks, |decider| decider.decide_as_asked(launches, &listed));
        Sweep::of(context, decisions.into_iter().map(Case::unacted).collect())
    }
}
