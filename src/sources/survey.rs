//! What a source fills in as it reads: launches, problems, and further places to visit.

use std::path::{Path, PathBuf};

use super::{Context, PROCESSES};
use crate::config::Policy;
use crate::launch::{Finding, Launch, Problem, Reason};
use crate::os::fs::{Entry, Rejection, Root};
use crate::os::watch::Watch;
use crate::os::{Fact, patience};
use crate::text;

/// The most names that one sweep takes up from one temp root. The next sweep goes on with the rest.
const MOST_FROM_TEMP: usize = 20_000;

/// What the sources found, and where they looked.
#[derive(Default)]
pub struct Survey {
    pub launches: Vec<Launch>,
    pub problems: Vec<Problem>,
    pub looked: Vec<PathBuf>,
    pub watches: Vec<Watch>,
    /// Private folders that others can look into.
    pub loose: Vec<PathBuf>,
    pub(super) visits: Vec<Visit>,
}

type Reading = Box<dyn FnOnce(&Context, &mut Survey) + Send>;

pub(super) struct Visit {
    pub source: &'static str,
    pub place: PathBuf,
    pub named: bool,
    pub read: Reading,
}

impl Survey {
    /// Has `place` read later, apart from the others. `named` means that the user asked for it.
    pub(super) fn visit(
        &mut self,
        source: &'static str,
        place: PathBuf,
        named: bool,
        read: impl FnOnce(&Context, &Path, &mut Self) + Send + 'static,
    ) {
        let path = place.clone();
        self.visits.push(Visit {
            source,
            place,
            named,
            read: Box::new(move |context, found| read(context, &path, found)),
        });
    }

    pub(super) fn watch(&mut self, dir: impl Into<PathBuf>, prefix: &str) {
        self.watches.push(Watch { dir: dir.into(), prefix: prefix.to_owned() });
    }

    pub(super) fn problem(&mut self, path: &Path, finding: Finding) {
        self.problems.push(Problem { path: path.to_owned(), finding, fails_sweep: false });
    }

    /// Lists a folder that cannot be trusted under the problems.
    pub(super) fn trusted(
        &mut self,
        path: &Path,
        opened: Result<Option<Root>, Rejection>,
    ) -> Result<Option<Root>, Finding> {
        opened.map_err(|rejection| {
            let finding = unsafe_dir(path, &rejection);
            self.problem(path, finding.clone());
            finding
        })
    }

    /// The names in `root` that pass `wanted`; a folder that cannot be listed is a problem.
    pub(super) fn names(&mut self, root: &Root, wanted: impl FnMut(&str) -> bool) -> Option<Vec<String>> {
        root.dir()
            .names_where(wanted)
            .map_err(|error| self.problem(root.path(), unsafe_dir(root.path(), &error.into())))
            .ok()
    }

    /// This user's entries in a folder that anyone may fill, whose names pass `wanted`.
    pub(super) fn own_entries(&mut self, root: &Root, wanted: impl Fn(&str) -> bool) -> Vec<(String, Entry)> {
        let mut entries: Vec<(String, Entry)> = Vec::new();
        self.names(root, |name| {
            if entries.len() <= MOST_FROM_TEMP && wanted(name) {
                entries.extend(root.entry(name).ok().flatten().map(|entry| (name.to_owned(), entry)));
            }
            false
        });
        if entries.len() > MOST_FROM_TEMP {
            entries.pop();
            self.problem(
                root.path(),
                Reason::Unknown
                    .because(format!("it has more than {MOST_FROM_TEMP} leftovers; the rest wait for the next sweep")),
            );
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries
    }

    /// A list of processes that cannot be read is a problem, and nothing is guessed without it.
    pub(super) fn known<T>(&mut self, fact: Fact<T>) -> Option<T> {
        fact.map_err(|unknown| self.problem(Path::new(PROCESSES), unknown.into())).ok()
    }

    pub(super) fn of_hanging(place: &Path) -> Self {
        let mut found = Self::default();
        let waited = text::span(patience::READING);
        found.problem(
            place,
            Reason::Unknown.because(format!("it did not answer for {waited}; is its file system hanging?")),
        );
        found
    }

    pub(super) fn absorb(&mut self, found: Self, policy: Policy, named: bool) {
        self.launches.extend(found.launches);
        self.visits.extend(found.visits);
        if policy != Policy::Off {
            let graded = |problem: Problem| Problem {
                fails_sweep: named && problem.finding.reason == Reason::Unknown,
                ..problem
            };
            self.problems.extend(found.problems.into_iter().map(graded));
            self.looked.extend(found.looked);
            self.loose.extend(found.loose);
        }
        // What is only reported can wait for the schedule.
        if policy == Policy::Reap {
            self.watches.extend(found.watches);
        }
    }
}

pub(super) fn unsafe_dir(path: &Path, rejection: &Rejection) -> Finding {
    match rejection {
        Rejection::Unreadable(_) => Reason::Unknown.because(rejection),
        Rejection::Writable(_) => {
            Reason::UnsafeDir.because(format!("{rejection}. Run: chmod 700 {}", text::shell_word(path)))
        }
        _ => Reason::UnsafeDir.because(rejection),
    }
}
