//! From evidence to verdicts, changing nothing. A dry run is this alone.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::locks::Locks;
use super::{Case, Outcome, Sweep, overlap};
use crate::chromium::profile;
use crate::config::{Policy, Settings};
use crate::facts::{Census, Facts};
use crate::judge::{self, Circumstances, History};
use crate::launch::{Launch, Reason, Verdict};
use crate::ledger::{Entry, Ledger};
use crate::os::patience;
use crate::os::process::Pid;
use crate::os::snapshot::{FRESH, Snapshot};
use crate::sources::{self, Reach};

pub struct Audit<'a> {
    pub settings: &'a Arc<Settings>,
    pub ledger: &'a Ledger,
    pub postponed: &'a HashSet<String>,
    pub locks: Locks,
}

pub struct Surveyed {
    survey: sources::Survey,
    snapshot: Arc<Snapshot>,
}

impl Audit<'_> {
    pub fn survey(&self, reach: Reach) -> Surveyed {
        let snapshot = Arc::new(Snapshot::new());
        if matches!(self.locks, Locks::Held(_)) {
            snapshot.prefetch_tcp();
        }
        self.survey_with(snapshot, reach)
    }

    /// Every source, without a second look at the processes.
    pub fn widen(&self, surveyed: Surveyed) -> Surveyed {
        self.survey_with(surveyed.snapshot, Reach::Everything)
    }

    fn survey_with(&self, snapshot: Arc<Snapshot>, reach: Reach) -> Surveyed {
        let mut survey = sources::survey(self.settings, &snapshot, reach);
        survey.launches = overlap::drop_outranked(survey.launches);
        Surveyed { survey, snapshot }
    }

    /// The launches that a closer look may condemn. It costs a look at their owners, and nothing more.
    pub fn suspects<'s>(&self, surveyed: &'s Surveyed) -> impl Iterator<Item = &'s Launch> {
        let acted_on =
            surveyed.survey.launches.iter().filter(|launch| self.settings.policy(launch.source) == Policy::Reap);
        acted_on.filter(|launch| !self.is_settled(launch, &Facts::of_owners(launch), &self.history(launch)))
    }

    pub fn judge(&self, Surveyed { survey, snapshot }: Surveyed) -> Sweep {
        // A slow place may have held up the survey, and a client may have connected since.
        let census = if snapshot.taken.elapsed() < FRESH { Census::new(snapshot) } else { Census::fresh() };
        let mut cases = self.cases(survey.launches, census);
        overlap::drop_socket_folders(&mut cases);
        cases.retain(|case| self.settings.policy(case.launch.source) != Policy::Off);
        Sweep {
            cases,
            problems: survey.problems,
            looked: survey.looked,
            watches: survey.watches,
            loose: survey.loose,
            ..Sweep::default()
        }
    }

    pub fn cases(&self, launches: Vec<Launch>, census: Census) -> Vec<Case> {
        let histories: Vec<History> = launches.iter().map(|launch| self.history(launch)).collect();
        let mut cases: Vec<Case> =
            launches.into_iter().zip(&histories).map(|(launch, history)| self.open(launch, history)).collect();
        self.look_closer(&mut cases, &histories, census);
        // Reaping one launch can free another of its only client.
        let mut victims: HashSet<Pid> = HashSet::new();
        loop {
            for (case, history) in cases.iter_mut().zip(&histories) {
                let circumstances = Circumstances { protect: &self.settings.protect, history, victims: &victims };
                case.ruling = judge::judge(&case.launch, &case.facts, &circumstances);
            }
            overlap::spare_the_shared(&mut cases);
            cases.iter_mut().for_each(|case| case.outcome = self.outcome(case));
            let before = victims.len();
            let condemned = cases.iter().filter(|case| case.outcome == Outcome::Planned);
            victims.extend(condemned.flat_map(|case| case.facts.members()).map(|member| member.pid));
            if victims.len() == before || cases.iter().all(|case| case.ruling.finding.reason != Reason::ClientConnected)
            {
                return cases;
            }
        }
    }

    fn is_settled(&self, launch: &Launch, facts: &Facts, history: &History) -> bool {
        judge::is_settled(
            launch,
            facts,
            &Circumstances { protect: &self.settings.protect, history, victims: &HashSet::new() },
        )
    }

    fn history(&self, launch: &Launch) -> History {
        let mut history = self.ledger.history(launch);
        if self.postponed.contains(&launch.id)
            && self.ledger.launches.get(&launch.id).is_none_or(|entry| entry.first_failure.is_some())
        {
            history
                .hold
                .get_or_insert(Reason::RetryLater.because("its teardown failed, and the next attempt is not yet due"));
        }
        history
    }

    fn open(&self, launch: Launch, history: &History) -> Case {
        let facts = Facts::of_owners(&launch);
        let ruling = judge::judge(
            &launch,
            &facts,
            &Circumstances { protect: &self.settings.protect, history, victims: &HashSet::new() },
        );
        Case {
            launch: Arc::new(launch),
            facts,
            ruling,
            outcome: Outcome::None,
            proof: None,
            size: None,
            socket_folders: Vec::new(),
        }
    }

    /// Gathers the remaining facts of each launch that its owners do not settle.
    fn look_closer(&self, cases: &mut [Case], histories: &[History], census: Census) {
        let is_open = |case: &Case, history: &History| !self.is_settled(&case.launch, &case.facts, history);
        let mut open: Vec<&mut Case> = cases
            .iter_mut()
            .zip(histories)
            .filter(|(case, history)| is_open(case, history))
            .map(|(case, _)| case)
            .collect();
        let items = open.iter().map(|case| {
            let noted = self.ledger.launches.get(&case.launch.id).cloned().unwrap_or_default();
            (case.launch.id.clone(), (Arc::clone(&case.launch), case.facts.clone(), noted))
        });
        let locks = self.locks.clone();
        let seen = patience::map(
            items.collect(),
            1,
            patience::READING,
            move |(launch, facts, noted): (Arc<Launch>, Facts, Entry)| {
                let facts =
                    Facts { busy: locks.is_busy(&launch), ..facts.deepen(&launch, noted.processes_here(), &census) };
                (facts, socket_folders(&launch, noted.socket_folders()))
            },
        );
        for (case, seen) in open.iter_mut().zip(seen) {
            let stuck = || {
                (
                    Facts {
                        owners: case.facts.owners.clone(),
                        ..Facts::unknown("its process or folder does not answer")
                    },
                    Vec::new(),
                )
            };
            (case.facts, case.socket_folders) = seen.unwrap_or_else(stuck);
        }
    }

    fn outcome(&self, case: &Case) -> Outcome {
        match (case.ruling.verdict, self.settings.policy(case.launch.source)) {
            (Verdict::Reap, Policy::Reap) => Outcome::Planned,
            (Verdict::Reap, Policy::Report) => Outcome::Reported,
            _ => Outcome::None,
        }
    }
}

fn socket_folders(launch: &Launch, mut noted: Vec<PathBuf>) -> Vec<PathBuf> {
    noted.extend(launch.socket_folders.iter().cloned());
    let own = launch.folders.iter().filter(|folder| !folder.foreign);
    noted.extend(own.filter_map(|folder| profile::socket_folder(&folder.open().ok()??)));
    noted.sort();
    noted.dedup();
    noted
}
