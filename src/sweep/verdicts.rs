//! From the verdicts on: the teardown, and the ledger's entries before, beside and after it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Sweep, UnderWay};
use crate::act::{self, Releases, Taken};
use crate::decide::Condemned;
use crate::machine::View;
use crate::os::patience;
use crate::sources::Context;
use crate::state::{LastSweep, Store, unix_time};

/// With the locks under which they were given.
pub struct Verdicts {
    pub sweep: Sweep,
    store: Store,
    producers: Taken,
    began: Instant,
    /// Otherwise the ledger is told only of the teardowns.
    is_whole: bool,
}

impl Verdicts {
    pub(super) fn on_all(sweep: Sweep, store: Store, producers: Taken, began: Instant) -> Self {
        Self { sweep, store, producers, began, is_whole: true }
    }

    pub(super) fn on_some(sweep: Sweep, store: Store, taken: Taken, began: Instant) -> Self {
        Self { is_whole: false, ..Self::on_all(sweep, store, taken, began) }
    }

    /// Outside the service. Its marks end here, or the next sweep of this same process would wait for them.
    pub(super) fn carry_out_alone(self, under_way: &UnderWay) -> Sweep {
        let sweep = self.carry_out(under_way, &Releases::waiting(Duration::from_secs(120)), |_| ());
        Sweep { teardowns: Default::default(), ..sweep }
    }

    /// If other sweeps may go on beside the teardown, `meanwhile` is called once they can.
    pub fn carry_out(
        self,
        under_way: &UnderWay,
        releases: &Releases,
        meanwhile: impl FnOnce(&mut Sweep) + Send,
    ) -> Sweep {
        let Self { mut sweep, mut store, mut producers, began, is_whole } = self;
        let context = Arc::clone(&sweep.context);
        let Context { settings, view } = &*context;
        let condemned = Condemned::among(sweep.cases.iter().map(|case| &case.decision));
        sweep.batch = under_way.begin(&condemned);
        producers.keep_only(condemned.iter().filter_map(|one| one.launch().terms.lock.as_ref()));
        condemned.iter().for_each(|one| store.ledger.begin(view, one, settings.max_failures));
        let may_unlock = !condemned.is_empty() && store.save() && store.teardowns.mark(&condemned).is_ok();
        let tear_down = || act::execute(condemned, view, settings, releases);
        let proofs = if may_unlock {
            let make_way = || {
                is_whole.then(|| note(&mut sweep, &mut store, view));
                sweep.teardowns = std::mem::take(&mut store.teardowns);
                unlock(store, &mut sweep);
                meanwhile(&mut sweep);
            };
            let (proofs, ()) = patience::beside(tear_down, make_way);
            store = Store::lock_when(settings, |_| true);
            proofs
        } else {
            let proofs = tear_down();
            is_whole.then(|| note(&mut sweep, &mut store, view));
            proofs
        };
        for (case, proof) in sweep.cases.iter_mut().filter(|case| case.is_planned()).zip(proofs) {
            case.conclude(store.ledger.end(&case.launch, &proof), proof);
        }
        drop(producers);
        sweep.took = began.elapsed();
        if is_whole {
            store.ledger.totals.sweeps += 1;
            store.ledger.last_sweep =
                Some(LastSweep { at: unix_time(), ms: sweep.took.as_millis() as u64, summary: sweep.summary() });
        }
        unlock(store, &mut sweep);
        sweep
    }
}

/// What the next sweep is to know of this one's view.
fn note(sweep: &mut Sweep, store: &mut Store, view: &Arc<View>) {
    sweep.survey.problems.append(&mut store.warnings);
    let cases = sweep.cases.iter().filter_map(|case| Some((case.standing_key()?, case.launch.anchor())));
    let problems = sweep.survey.problems.iter().map(|problem| (problem.standing_key(), Some(problem.path.clone())));
    sweep.news = store.ledger.announce(view, cases.chain(problems), &sweep.survey.looked);
    store.ledger.update(view, sweep.cases.iter().map(|case| &case.decision));
}

fn unlock(mut store: Store, sweep: &mut Sweep) {
    store.save();
    store.warnings.retain(|warning| !sweep.survey.problems.contains(warning));
    sweep.news.extend(store.warnings.iter().map(|warning| warning.standing_key()));
    sweep.survey.problems.append(&mut store.warnings);
    (sweep.totals, sweep.reaped_by_source) = (store.ledger.totals, store.ledger.reaped_by_source);
}
