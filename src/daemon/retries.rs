//! When to look at a launch again, where no event will say so.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use crate::launch::Reason;
use crate::sources::witnessed;
use crate::sweep::{Case, Outcome};

const FIRST_RETRY: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
const FIRST_RECHECK: Duration = Duration::from_millis(100);
/// After this many rechecks of a launch that stays blocked (about seven minutes), the schedule takes over.
const RECHECKS: u32 = 12;
/// The kernel forgets a closed connection after a minute, so a server that is waited out is looked at more often.
const BETWEEN_VISITS: Duration = Duration::from_secs(55);

/// By launch id.
#[derive(Default)]
pub struct Retries {
    /// For each failing launch: its failures so far, and when it may be tried again. Not in the ledger, because
    /// the pause must hold on a full disk too.
    failing: HashMap<String, (u32, Instant)>,
    /// For each launch that is blocked by something that sends no event: rechecks so far, and the next.
    blocked: HashMap<String, (u32, Instant)>,
}

impl Retries {
    pub fn is_postponed(&self, id: &str) -> bool {
        self.failing.get(id).is_some_and(|(_, due)| *due > Instant::now())
    }

    pub fn forget_all_but(&mut self, cases: &[&Case]) {
        let ids: HashSet<&String> = cases.iter().map(|case| &case.launch.label.id).collect();
        [&mut self.failing, &mut self.blocked].into_iter().for_each(|it| it.retain(|id, _| ids.contains(id)));
    }

    /// Notes what has become of these, and says when the first of them is due.
    pub fn plan<'a>(&mut self, cases: impl Iterator<Item = &'a Case>) -> Option<Instant> {
        let now = Instant::now();
        cases.flat_map(|case| [self.retry(case, now), self.recheck(case, now), next_visit(case, now)]).flatten().min()
    }

    fn retry(&mut self, case: &Case, now: Instant) -> Option<Instant> {
        let id = &case.launch.label.id;
        if case.outcome == Outcome::Failed {
            let failures = self.failing.get(id).map_or(0, |(failures, _)| *failures);
            let due = now + (FIRST_RETRY * 4_u32.pow(failures.min(8))).min(LONGEST_RETRY);
            self.failing.insert(id.clone(), (failures + 1, due));
            return Some(due);
        }
        if case.outcome != Outcome::None {
            self.failing.remove(id);
        }
        self.failing.get(id).map(|(_, due)| *due).filter(|_| case.finding().reason == Reason::RetryLater)
    }

    fn recheck(&mut self, case: &Case, now: Instant) -> Option<Instant> {
        use Reason::{Busy, ClientConnected, DirInUse, Unknown, Working};
        let (id, earlier) = (&case.launch.label.id, self.blocked.remove(&case.launch.label.id));
        if !matches!(case.finding().reason, Busy | Unknown | ClientConnected | DirInUse | Working) {
            return None;
        }
        let (count, due) = match earlier.unwrap_or((0, now)) {
            (count, due) if due <= now => (count + 1, now + FIRST_RECHECK * 2_u32.pow(count.min(RECHECKS))),
            pending => pending,
        };
        self.blocked.insert(id.clone(), (count, due));
        (count <= RECHECKS).then_some(due)
    }
}

fn next_visit(case: &Case, now: Instant) -> Option<Instant> {
    // A folder that may have been either of two launches' is free once both are gone.
    if case.outcome == Outcome::Reaped && case.launch.label.source == witnessed::NAME {
        return Some(now + FIRST_RECHECK);
    }
    let is_a_server =
        case.launch.label.kind.is_any_program() && case.facts.ports.as_ref().is_ok_and(|it| !it.is_empty());
    let longest = if is_a_server { BETWEEN_VISITS } else { Duration::MAX };
    case.ruling().ripe_in.map(|left| now + left.clamp(Duration::from_secs(1), longest))
}
