//! Follows what the command starts. While none of that runs, a look costs one call for each process.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use super::Plan;
use crate::os::fs::Meta;
use crate::os::process::{self, Fingerprint, Pid, Stat};
use crate::sources::witnessed::sighting::Part;
use crate::tools;

/// No browser comes and goes faster.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A browser has made its folders by then.
const STARTING: Duration = Duration::from_secs(10);
/// As many fit in the record.
const MOST_NOTED: usize = 1024;

pub struct Descendants {
    pub next_look: Instant,
    pause: Duration,
    /// With each one's time on a core at the last look. A browser's helpers are left out if orphans fall to the keeper.
    known: HashMap<Fingerprint, Option<Duration>>,
    /// The browsers and displays among them, and when the last of those was first seen.
    launches: (Vec<Fingerprint>, Instant),
    /// The date of the temp root when their folders were last noted.
    temp_root: Option<SystemTime>,
}

impl Descendants {
    pub fn of(command: Fingerprint) -> Self {
        let (now, pause) = (Instant::now(), SHORTEST_PAUSE);
        Self {
            next_look: now + pause,
            pause,
            known: [(command, None)].into(),
            launches: (Vec::new(), now),
            temp_root: None,
        }
    }

    /// Brings the record up to date, if it is time.
    pub fn look(&mut self, plan: &mut Plan) {
        let began = Instant::now();
        if began < self.next_look {
            return;
        }
        let has_run = self.known.iter().any(|(it, then)| then.is_none() || process::cpu_time(it.pid) != *then);
        if has_run {
            self.walk(plan);
        }
        self.pause = if has_run { SHORTEST_PAUSE } else { (self.pause * 2).min(LONGEST_PAUSE) };
        // On a large machine, this keeps the keeper to a twentieth of a core.
        self.next_look = Instant::now() + self.pause.max(began.elapsed() * 20).min(LONGEST_PAUSE * 5);
    }

    fn walk(&mut self, plan: &mut Plan) {
        let own = process::children(Pid::own()).into_iter().filter_map(|child| process::living(child).ok()?);
        let mut unread: Vec<Stat> = own.chain(self.known.drain().filter_map(|(it, _)| it.living().ok()?)).collect();
        let mut launches: Vec<Fingerprint> = Vec::new();
        while let Some(stat) = unread.pop() {
            let it = stat.fingerprint();
            if self.known.insert(it, process::cpu_time(it.pid)).is_some() {
                continue;
            }
            let is_a_launch = matches!(Part::of(&stat.name), Some(Part::Browser | Part::Display))
                && !process::argv(it.pid).is_ok_and(|argv| tools::is_shell(&argv));
            launches.extend(is_a_launch.then_some(it));
            if !is_a_launch || !plan.can_adopt {
                let children = process::children(it.pid).into_iter().filter_map(|child| process::living(child).ok()?);
                unread.extend(children.filter(|child| child.parent == Some(it.pid) && it.has_its_pid() == Ok(true)));
            }
        }
        if !plan.can_adopt {
            plan.note_descendants(self.known.keys().copied().take(MOST_NOTED));
        }
        self.note_folders(plan, launches);
    }

    /// Without isolation, a browser's temp folders lie among everybody's, and can only be told while it runs.
    fn note_folders(&mut self, plan: &mut Plan, launches: Vec<Fingerprint>) {
        let has_a_new_one = launches.iter().any(|launch| !self.launches.0.contains(launch));
        self.launches = (launches, if has_a_new_one { Instant::now() } else { self.launches.1 });
        if plan.isolation.is_none() && !self.launches.0.is_empty() && self.launches.1.elapsed() < STARTING {
            let changed =
                plan.settings.places.temp_roots().first().and_then(|root| Some(Meta::of(root).ok()?.modified));
            if std::mem::replace(&mut self.temp_root, changed) != changed || has_a_new_one {
                plan.note_browsers();
            }
        }
    }
}
