//! One of the daemon's sweeps, and what it implies: what to watch, and when to look again.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Daemon;
use super::retries::Retries;
use crate::act::{Producers, Releases};
use crate::config::Policy;
use crate::launch::{Evidence, ProducerLock, Reason};
use crate::os::patience::lock;
use crate::os::process::{self, Fingerprint};
use crate::os::watch::{News, Watcher};
use crate::report::events::{self, Kind};
use crate::report::metrics::Digest;
use crate::sources::{Context, witnessed};
use crate::sweep::{Case, Sweep, Sweeper, UnderWay, Verdicts};

/// Where teardowns cannot overlap, a slow provider must not hold up the next owner's orphan.
const CLOUD_WAIT: Duration = Duration::from_millis(300);
/// From the end of a sweep of records alone, to the sweep of all.
const FOLLOW_UP: Duration = Duration::from_millis(50);

/// What all rounds share. One may give its verdicts while others are still tearing down.
pub struct Rounds {
    watcher: Option<Arc<Watcher>>,
    producers: Producers,
    under_way: UnderWay,
    releases: Releases,
    retries: Mutex<Retries>,
    /// What has been logged, for when the ledger cannot remember it.
    told: Mutex<BTreeSet<String>>,
    awaited: Mutex<Vec<Awaited>>,
}

/// A process whose exit may free one launch.
struct Awaited {
    process: Fingerprint,
    is_for_a_record: bool,
    lock: Option<ProducerLock>,
}

/// What the verdicts of a sweep of all imply.
pub struct Judged {
    pub took: Duration,
    pub missed: News,
    pub look_again: Option<Instant>,
    pub watches_processes: bool,
    /// A dead agent's command or job, that no other agent keeps.
    pub has_an_unclaimed_command: bool,
}

/// What a round's teardowns imply.
#[derive(Default)]
pub struct Ended {
    /// Only a sweep of all has one.
    pub digest: Option<Digest>,
    pub look_again: Option<Instant>,
}

impl Rounds {
    pub fn new(watcher: Option<Arc<Watcher>>) -> Self {
        let (producers, under_way, retries, told, awaited) = Default::default();
        Self { watcher, producers, under_way, releases: Releases::waiting(CLOUD_WAIT), retries, told, awaited }
    }

    /// `judged` is called once the next may begin.
    pub fn sweep_all(&self, daemon: &Daemon, look: Option<Arc<Context>>, judged: impl FnOnce(Judged) + Send) -> Ended {
        let (began, first) = (Instant::now(), look.unwrap_or_else(|| Context::live(&daemon.settings)));
        let verdicts = self.with_sweeper(|sweeper| sweeper.judge_all(first));
        let took = began.elapsed();
        let (sweep, look_again) = self.carry_out(daemon, verdicts, |sweep| {
            self.log(daemon, sweep, true);
            judged(self.follow_verdicts(daemon, sweep, took));
        });
        if daemon.verbose {
            let message = format!("swept {} launches in {} ms", sweep.cases.len(), sweep.took.as_millis());
            daemon.journal.log(Kind::Swept.saying(message));
        }
        Ended { digest: Some(Digest::of(&sweep)), look_again }
    }

    /// Ends the recorded launches that an exit has freed, without a look at the rest of the machine. `judged` is told
    /// whether that is all that the exits call for.
    pub fn sweep_freed_records(&self, daemon: &Daemon, judged: impl FnOnce(bool) + Send) -> Ended {
        let exited: Vec<Awaited> = lock(&self.awaited).extract_if(.., |it| it.process.living() == Ok(None)).collect();
        let locks: Vec<ProducerLock> = exited.iter().filter_map(|it| it.lock.clone()).collect();
        let judge = || self.with_sweeper(|sweeper| sweeper.judge_records(&daemon.settings, &locks));
        let Some(verdicts) = exited.iter().any(|it| it.is_for_a_record).then(judge).flatten() else {
            judged(false);
            return Ended::default();
        };
        let freed = verdicts.sweep.cases.iter().filter(|case| case.is_planned()).count();
        let is_all = exited.iter().all(|it| it.is_for_a_record) && freed >= exited.len();
        let (_, look_again) = self.carry_out(daemon, verdicts, |sweep| {
            self.log(daemon, sweep, false);
            judged(is_all);
        });
        Ended { digest: None, look_again: look_again.into_iter().chain([Instant::now() + FOLLOW_UP]).min() }
    }

    /// `make_way` is called beside the teardown or, where that cannot be, after it.
    fn carry_out(
        &self,
        daemon: &Daemon,
        verdicts: Verdicts,
        make_way: impl FnOnce(&mut Sweep) + Send,
    ) -> (Sweep, Option<Instant>) {
        let mut make_way = Some(make_way);
        let mut sweep = verdicts
            .carry_out(&self.under_way, &self.releases, |sweep| make_way.take().into_iter().for_each(|it| it(sweep)));
        let look_again = lock(&self.retries).plan(sweep.cases.iter().filter(|case| case.was_tried));
        match make_way {
            Some(make_way) => make_way(&mut sweep),
            None => self.log(daemon, &mut sweep, false),
        }
        (sweep, look_again)
    }

    fn with_sweeper<R>(&self, judge: impl FnOnce(&Sweeper<'_>) -> R) -> R {
        judge(&Sweeper {
            producers: &self.producers,
            under_way: &self.under_way,
            is_postponed: &|id| lock(&self.retries).is_postponed(id),
        })
    }

    /// Each teardown that has ended, and the news. What `has_all_news` leaves out no longer stands.
    fn log(&self, Daemon { journal, .. }: &Daemon, sweep: &mut Sweep, has_all_news: bool) {
        let mut told = lock(&self.told);
        events::of(sweep, &told).into_iter().for_each(|event| journal.log(event));
        told.retain(|_| !has_all_news);
        told.extend(sweep.news.iter().cloned());
    }

    fn follow_verdicts(&self, daemon: &Daemon, sweep: &mut Sweep, took: Duration) -> Judged {
        let mut watches = std::mem::take(&mut sweep.survey.watches);
        watches.extend(daemon.watch_of_its_lock());
        let acted_on: Vec<&Case> = sweep.cases.iter().filter(|case| case.policy == Policy::Reap).collect();
        let left_alone = || acted_on.iter().copied().filter(|case| !case.is_planned());
        let mut missed = News::default();
        let awaited: Vec<Awaited> = left_alone().flat_map(|case| blockers(case, &mut missed)).collect();
        let processes: HashSet<Fingerprint> = awaited.iter().map(|it| it.process).collect();
        *lock(&self.awaited) = awaited;
        let shortage = self.watcher.as_ref().and_then(|watcher| watcher.arm(&processes, watches, &mut missed).err());
        daemon.journal.complain_once("watches", shortage.as_ref().map(self::shortage));
        let mut retries = lock(&self.retries);
        retries.forget_all_but(&acted_on);
        let look_again = retries.plan(left_alone().filter(|case| !case.was_tried));
        let has_an_unclaimed_command = acted_on
            .iter()
            .any(|case| case.launch.terms.application.is_some() && case.facts.live_owners().next().is_none());
        Judged { took, missed, look_again, watches_processes: !processes.is_empty(), has_an_unclaimed_command }
    }
}

/// The processes whose exit could turn this keep or refusal into a reap.
fn blockers(case: &Case, missed: &mut News) -> Vec<Awaited> {
    let (launch, facts) = (&case.launch, &case.facts);
    // The witness starts that sweep, once it has stored how the owner ended.
    if launch.label.source == witnessed::NAME && case.finding().reason == Reason::OwnerAlive {
        return Vec::new();
    }
    let outsiders = facts.clients.iter().chain(&facts.users).flatten().filter_map(|outsider| outsider.process);
    let refused =
        launch.label.pid.filter(|_| matches!(case.finding().reason, Reason::NoFingerprint | Reason::ArgvMismatch));
    let refused =
        refused.and_then(|pid| process::living(pid).ok()).inspect(|living| missed.exit |= living.is_none()).flatten();
    let living = facts.live_owners().chain(&refused).map(process::Stat::fingerprint);
    let is_for_a_record = launch.label.evidence == Evidence::Record;
    let awaited = |process: Fingerprint| Awaited { process, is_for_a_record, lock: launch.terms.lock.clone() };
    living.chain(launch.terms.watched.iter().copied()).chain(outsiders).map(awaited).collect()
}

pub fn shortage(error: &std::io::Error) -> String {
    format!("not everything can be watched ({error}); the schedule covers the rest. See: reaper doctor")
}
