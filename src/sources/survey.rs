//! What a source fills in as it reads: launches, problems, and further places to visit.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::Source;
use crate::config::{Policy, Settings};
use crate::launch::{Doubt, Finding, Launch, Problem, Reason, Sure};
use crate::machine::{Entry, Fact, MOST_ENTRIES, Rejection, Root, Trust, Unknown, View, Watch, patience};
use crate::text;

/// What every source may consult.
pub struct Context {
    pub settings: Arc<Settings>,
    pub view: Arc<View>,
}

impl Context {
    /// With a new view of this machine.
    pub fn live(settings: &Arc<Settings>) -> Arc<Self> {
        Arc::new(Self { settings: Arc::clone(settings), view: View::live() })
    }
}

/// What the sources found, and where they looked.
#[derive(Default)]
pub struct Survey {
    pub launches: Vec<Launch>,
    pub problems: Vec<Problem>,
    /// A place with records in it that could not be read. They may speak of anything that is only guessed at.
    pub unread_records: Option<Unknown>,
    pub looked: BTreeSet<PathBuf>,
    pub watches: BTreeSet<Watch>,
    /// Private folders that others can look into.
    pub loose: Vec<PathBuf>,
    /// Each with the source that asked for it.
    visits: Vec<((&'static str, Place), Reading)>,
}

type Reading = Box<dyn FnOnce(&Context, &mut Survey) + Send>;

/// What a visit reads.
#[derive(Clone, Debug)]
pub enum Place {
    Processes,
    Folder(PathBuf),
    /// `named` means that the user asked for it.
    Records {
        path: PathBuf,
        named: bool,
    },
}

impl Place {
    fn path(&self) -> &Path {
        match self {
            Self::Processes => Path::new("/proc"),
            Self::Folder(path) | Self::Records { path, .. } => path,
        }
    }
}

impl Survey {
    /// Reads these sources too. Each place is read on a thread that is given up on if the place hangs.
    pub(super) fn with(mut self, context: &Arc<Context>, sources: impl Iterator<Item = Source>) -> Self {
        sources.for_each(|source| source(context, &mut self));
        while !self.visits.is_empty() {
            let (visits, readings): (Vec<(&str, Place)>, Vec<Reading>) = self.visits.drain(..).unzip();
            let keys = visits.iter().map(|visit| format!("{visit:?}"));
            let shared = Arc::clone(context);
            let found = patience::map(keys.zip(readings).collect(), 4, patience::READING, move |read| {
                let mut found = Self::default();
                read(&shared, &mut found);
                found
            });
            for ((source, place), found) in visits.into_iter().zip(found) {
                self.absorb(found.unwrap_or_else(|| Self::of_hanging(&place)), context.settings.policy(source), &place);
            }
        }
        // Two paths can lead to one place.
        self.launches = self.launches.into_iter().unique_by(|launch| launch.label.id.clone()).collect();
        self.problems = self.problems.into_iter().sorted_by_key(|problem| problem.path.clone()).dedup().collect();
        self
    }

    /// Has `place` read later, apart from the others.
    pub(super) fn visit(
        &mut self,
        source: &'static str,
        place: Place,
        read: impl FnOnce(&Context, &Path, &mut Self) + Send + 'static,
    ) {
        let path = place.path().to_owned();
        self.visits.push(((source, place), Box::new(move |context, found| read(context, &path, found))));
    }

    pub(super) fn watch(&mut self, dir: impl Into<PathBuf>, prefix: &str) {
        self.watches.insert(Watch { dir: dir.into(), prefix: prefix.to_owned() });
    }

    pub(super) fn problem(&mut self, path: &Path, finding: impl Into<Finding>) {
        self.problems.push(Problem { path: path.to_owned(), finding: finding.into(), fails_sweep: false });
    }

    /// Lists a folder that cannot be trusted under the problems.
    pub(super) fn root(&mut self, view: &View, path: &Path, trust: Trust) -> Sure<Option<Root>> {
        view.root(path, trust)
            .map_err(|rejection| unsafe_dir(path, &rejection))
            .inspect_err(|doubt| self.problem(path, doubt.clone()))
    }

    /// The names in a folder; one that cannot be listed is a problem.
    pub(super) fn names(&mut self, view: &View, folder: &Path) -> Option<Vec<String>> {
        view.names(folder).map_err(|unknown| self.problem(folder, unknown)).ok().map(Option::unwrap_or_default)
    }

    /// This user's entries in a folder that anyone may fill, whose names start or end with one of `affixes`.
    pub(super) fn own_entries(&mut self, view: &View, root: &Root, affixes: &[&str]) -> Vec<(String, Entry)> {
        let affixes: Vec<String> = affixes.iter().map(|&affix| affix.to_owned()).collect();
        let mut entries =
            view.entries(root, &affixes).map_err(|unknown| self.problem(&root.path, unknown)).unwrap_or_default();
        if entries.len() > MOST_ENTRIES {
            entries.pop();
            let rest = format!("it has more than {MOST_ENTRIES} leftovers; the rest wait for the next sweep");
            self.problem(&root.path, Unknown(rest));
        }
        entries
    }

    /// A list of processes that cannot be read is a problem, and nothing is guessed without it.
    pub(super) fn known<T>(&mut self, fact: Fact<T>) -> Option<T> {
        fact.map_err(|unknown| self.problem(Place::Processes.path(), unknown)).ok()
    }

    fn of_hanging(place: &Place) -> Self {
        let mut found = Self::default();
        let waited = text::span(patience::READING);
        found.problem(place.path(), Unknown(format!("it did not answer for {waited}; is its file system hanging?")));
        found
    }

    fn absorb(&mut self, found: Self, policy: Policy, place: &Place) {
        self.launches.extend(found.launches);
        self.visits.extend(found.visits);
        if let (Place::Records { .. }, Some(Problem { path, finding, .. })) = (place, found.problems.first()) {
            self.unread_records.get_or_insert(Unknown(format!("{}: {}", path.display(), finding.message)));
        }
        if policy != Policy::Off {
            let is_named = matches!(place, Place::Records { named: true, .. });
            let fails_sweep = |problem: &Problem| is_named && problem.finding.reason == Reason::Unknown;
            self.problems.extend(found.problems.into_iter().map(|it| Problem { fails_sweep: fails_sweep(&it), ..it }));
            self.looked.extend(found.looked);
            self.loose.extend(found.loose);
        }
        // What is only reported can wait for the schedule.
        if policy == Policy::Reap {
            self.watches.extend(found.watches);
        }
    }
}

pub(super) fn unsafe_dir(path: &Path, rejection: &Rejection) -> Finding<Doubt> {
    let doubt = if matches!(rejection, Rejection::Unreadable(_)) { Doubt::Unknown } else { Doubt::UnsafeDir };
    let fix = matches!(rejection, Rejection::Writable(_)).then(|| format!("chmod 700 {}", text::shell_word(path)));
    Finding { fix, ..doubt.because(rejection) }
}
