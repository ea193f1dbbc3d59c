//! The pipeline: survey, pick the suspects, lock, survey again, judge, tear down, write the ledger.

mod audit;
mod case;
mod locks;
mod overlap;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use case::{Case, Outcome, Sweep, summarize};

use crate::config::Settings;
use crate::facts::Census;
use crate::launch::{Launch, Reason, Verdict};
use crate::ledger::{LastSweep, Ledger, Store, unix_time};
use crate::sources::Reach;
use crate::teardown::{self, Order};
use audit::Audit;
use locks::Locks;

/// How long a sweep with work waits for another's teardown, beyond the grace.
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(10);
/// How long a sweep without work waits to write the ledger.
const WAIT_TO_WRITE: Duration = Duration::from_millis(100);

const LOOKS: usize = 5;

/// How a sweep differs for the daemon, which can come back to things.
pub struct Pace {
    /// The ids of launches whose next attempt is not yet due.
    pub postponed: HashSet<String>,
    /// How long to wait for cloud providers. What takes longer goes on behind the sweep.
    pub cloud_wait: Duration,
}

impl Pace {
    pub fn one_shot() -> Self {
        Self { postponed: HashSet::new(), cloud_wait: Duration::from_secs(120) }
    }
}

/// Stops before anything is changed.
pub fn dry_run(settings: &Arc<Settings>) -> Sweep {
    let began = Instant::now();
    let store = Store::peek(&settings.places.state_dir());
    let audit = Audit { settings, ledger: &store.ledger, postponed: &HashSet::new(), locks: Locks::Probing };
    let mut sweep = Sweep { dry_run: true, ..audit.judge(audit.survey(Reach::Everything)) };
    sweep.problems.extend(store.warnings);
    Sweep { took: began.elapsed(), totals: store.ledger.totals, ..sweep }
}

pub fn run(settings: &Arc<Settings>, Pace { postponed, cloud_wait }: &Pace) -> Sweep {
    let began = Instant::now();
    let state_dir = settings.places.state_dir();
    let ledger = Store::peek(&state_dir).ledger;
    let first = Audit { settings, ledger: &ledger, postponed, locks: Locks::Probing };
    let mut surveyed = first.survey(Reach::Records);
    if first.suspects(&surveyed).next().is_none() {
        surveyed = first.widen(surveyed);
    }
    let suspects: Vec<&Launch> = first.suspects(&surveyed).collect();

    let (mut sweep, mut store) = if suspects.is_empty() {
        let mut sweep = first.judge(surveyed);
        if settings.is_worker && ledger.last_sweep.is_none() && sweep.cases.is_empty() && sweep.problems.is_empty() {
            // Root's service leaves no state folder in the home of a user who has never had a launch.
            return sweep;
        }
        sweep
            .cases
            .iter_mut()
            .filter(|case| case.outcome == Outcome::Planned)
            .for_each(|case| case.defer("its owner has only just exited"));
        (sweep, Store::lock(&state_dir, WAIT_TO_WRITE))
    } else {
        let mut store = Store::lock(&state_dir, settings.grace + WAIT_FOR_OTHERS);
        let locks = if store.busy { Locks::Denied } else { Locks::take(suspects.into_iter()) };
        drop(surveyed);
        let audit = Audit { settings, ledger: &store.ledger, postponed, locks };
        let mut sweep = audit.judge(audit.survey(Reach::Everything));
        let _held_until_the_end = audit.locks;
        tear_down(&mut sweep, &mut store, settings, *cloud_wait);
        (sweep, store)
    };
    sweep.took = began.elapsed();
    remember(&mut sweep, &mut store);
    sweep
}

/// Judges one launch that is its caller's own, and tears it down whatever its source's policy. No lock or ledger is needed.
pub fn finish_one(launch: Launch, settings: &Arc<Settings>) -> Case {
    let audit = Audit { settings, ledger: &Ledger::default(), postponed: &HashSet::new(), locks: Locks::Probing };
    let look = || audit.cases(vec![launch.clone()], Census::fresh()).remove(0);
    let mut case = look();
    // Its processes may be exiting under our eyes, and no later sweep may come.
    for _ in 0..LOOKS {
        if case.ruling.finding.reason == Reason::Unknown {
            case = look();
        }
    }
    if case.ruling.verdict == Verdict::Reap {
        let proof = teardown::execute(vec![case.order()], settings.grace, Duration::ZERO).remove(0);
        case.conclude(proof, false);
    }
    case
}

fn remember(sweep: &mut Sweep, store: &mut Store) {
    sweep.problems.append(&mut store.warnings);
    let cases = sweep
        .cases
        .iter()
        .filter_map(|case| Some((case.standing_key()?, case.launch.record.as_deref().or(case.launch.dir()))));
    let problems = sweep.problems.iter().map(|problem| (problem.standing_key(), Some(problem.path.as_path())));
    sweep.news = store.ledger.announce(cases.chain(problems), &sweep.looked);
    store.ledger.update(
        sweep
            .cases
            .iter()
            .filter(|case| case.outcome != Outcome::Reaped)
            .map(|case| (&*case.launch, case.ruling.finding.reason)),
    );
    let in_use = sweep.cases.iter().filter(|case| case.ruling.finding.reason.shows_use());
    in_use.for_each(|case| store.ledger.forgive(&case.launch.id));
    store.ledger.totals.sweeps += 1;
    store.ledger.last_sweep =
        Some(LastSweep { at: unix_time(), ms: sweep.took.as_millis() as u64, summary: sweep.summary() });
    store.save();
    sweep.totals = store.ledger.totals;
    for warning in store.warnings.drain(..).filter(|warning| !sweep.problems.contains(warning)).collect::<Vec<_>>() {
        sweep.news.insert(warning.standing_key());
        sweep.problems.push(warning);
    }
}

fn tear_down(sweep: &mut Sweep, store: &mut Store, settings: &Settings, cloud_wait: Duration) {
    let mut condemned: Vec<&mut Case> =
        sweep.cases.iter_mut().filter(|case| case.outcome == Outcome::Planned).collect();
    let orders: Vec<Order> = condemned.iter().map(|case| case.order()).collect();
    orders.iter().for_each(|order| store.ledger.begin(order, settings.max_failures));
    store.save();
    for (case, proof) in condemned.iter_mut().zip(teardown::execute(orders, settings.grace, cloud_wait)) {
        let untracked = store.ledger.end(&case.launch, &proof);
        case.conclude(proof, untracked);
    }
}
