//! One of the daemon's sweeps, and what it implies: what to watch, and when to look again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Daemon;
use crate::act::Releases;
use crate::config::Policy;
use crate::launch::Reason;
use crate::os::process::{self, Fingerprint};
use crate::os::watch::{News, Watcher};
use crate::report::events::{self, Kind};
use crate::report::metrics::Digest;
use crate::sources::{Context, witnessed};
use crate::sweep::{self, Case, Outcome};

/// A slow provider must not hold up the next owner's orphan.
const CLOUD_WAIT: Duration = Duration::from_millis(300);
const FIRST_RETRY: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
const FIRST_RECHECK: Duration = Duration::from_millis(100);
/// After this many rechecks of a launch that stays blocked (about seven minutes), the schedule takes over.
const RECHECKS: u32 = 12;
/// The kernel forgets a closed connection after a minute, so a server that is waited out is looked at more often.
const BETWEEN_VISITS: Duration = Duration::from_secs(55);

/// What one round leaves for the next.
#[derive(Default)]
pub struct Carryover {
    /// For each failing launch: its failures so far, and when it may be tried again. Not in the ledger, because
    /// the pause must hold on a full disk too.
    retries: HashMap<String, (u32, Instant)>,
    /// For each launch that is blocked by something that sends no event: rechecks so far, and the next.
    rechecks: HashMap<String, (u32, Instant)>,
    /// What has been logged, for when the ledger cannot remember it.
    told: BTreeSet<String>,
    releases: Option<Releases>,
}

pub struct Round {
    pub digest: Digest,
    pub missed: News,
    pub look_again: Option<Instant>,
    pub watches_processes: bool,
    /// A dead agent's command or job, that no other agent keeps.
    pub has_an_unclaimed_command: bool,
}

impl Carryover {
    pub fn sweep(
        &mut self,
        Daemon { settings, journal, verbose, .. }: &Daemon,
        watcher: Option<&Watcher>,
        look: Option<Arc<Context>>,
    ) -> Round {
        let postponed =
            self.retries.iter().filter(|(_, (_, due))| *due > Instant::now()).map(|(id, _)| id.clone()).collect();
        let releases = self.releases.get_or_insert_with(|| Releases::waiting(CLOUD_WAIT));
        let mut sweep = sweep::run(look.unwrap_or_else(|| Context::live(settings)), &postponed, releases);
        events::of(&sweep, &self.told).into_iter().for_each(|event| journal.log(event));
        self.told = std::mem::take(&mut sweep.news);
        if *verbose {
            let message = format!("swept {} launches in {} ms", sweep.cases.len(), sweep.took.as_millis());
            journal.log(Kind::Swept.saying(message));
        }
        let watches = std::mem::take(&mut sweep.survey.watches);
        let acted_on: Vec<&Case> = sweep.cases.iter().filter(|case| case.policy == Policy::Reap).collect();
        let mut missed = News::default();
        let left_alone = acted_on.iter().filter(|case| case.outcome == Outcome::None);
        let processes: HashSet<Fingerprint> = left_alone.flat_map(|case| blockers(case, &mut missed)).collect();
        let shortage = watcher.and_then(|watcher| watcher.arm(&processes, watches, &mut missed).err());
        journal.complain_once("watches", shortage.as_ref().map(self::shortage));
        let look_again = self.plan(&acted_on);
        let has_an_unclaimed_command = acted_on
            .iter()
            .any(|case| case.launch.terms.application.is_some() && case.facts.live_owners().next().is_none());
        let watches_processes = !processes.is_empty();
        Round { digest: Digest::of(&sweep), missed, look_again, watches_processes, has_an_unclaimed_command }
    }

    fn plan(&mut self, cases: &[&Case]) -> Option<Instant> {
        let now = Instant::now();
        let (mut retries, mut rechecks) = (HashMap::new(), HashMap::new());
        let mut waits: Vec<Instant> = Vec::new();
        for case in cases {
            let (id, reason) = (&case.launch.label.id, case.finding().reason);
            if case.outcome == Outcome::Failed {
                let failures = self.retries.get(id).map_or(0, |(failures, _)| *failures);
                let pause = (FIRST_RETRY * 4_u32.pow(failures.min(8))).min(LONGEST_RETRY);
                retries.insert(id.clone(), (failures + 1, now + pause));
            } else if case.outcome == Outcome::None {
                retries.extend(self.retries.remove_entry(id));
            }
            if case.outcome == Outcome::Failed || reason == Reason::RetryLater {
                waits.extend(retries.get(id).map(|(_, due)| *due));
            }
            if matches!(
                reason,
                Reason::Busy | Reason::Unknown | Reason::ClientConnected | Reason::DirInUse | Reason::Working
            ) {
                let recheck = match self.rechecks.get(id).copied().unwrap_or((0, now)) {
                    (count, due) if due <= now => (count + 1, now + FIRST_RECHECK * 2_u32.pow(count.min(RECHECKS))),
                    pending => pending,
                };
                waits.extend((recheck.0 <= RECHECKS).then_some(recheck.1));
                rechecks.insert(id.clone(), recheck);
            }
            // A folder that may have been either of two launches' is free once both are gone.
            let may_free_more = case.outcome == Outcome::Reaped && case.launch.label.source == witnessed::NAME;
            waits.extend(may_free_more.then(|| now + FIRST_RECHECK));
            let is_a_server =
                case.launch.label.kind.is_any_program() && case.facts.ports.as_ref().is_ok_and(|it| !it.is_empty());
            let longest = if is_a_server { BETWEEN_VISITS } else { Duration::MAX };
            waits.extend(case.ruling().ripe_in.map(|left| now + left.clamp(Duration::from_secs(1), longest)));
        }
        (self.retries, self.rechecks) = (retries, rechecks);
        waits.into_iter().min()
    }
}

/// The processes whose exit could turn this keep or refusal into a reap.
fn blockers(case: &Case, missed: &mut News) -> Vec<Fingerprint> {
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
    living.chain(launch.terms.watched.iter().copied()).chain(outsiders).collect()
}

pub fn shortage(error: &std::io::Error) -> String {
    format!("not everything can be watched ({error}); the schedule covers the rest. See: reaper doctor")
}
