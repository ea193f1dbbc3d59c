//! Every agent and job, live ones too, with what runs under each and what that costs. It is for people to look at, and
//! to point at: no sweep rests on it.

mod roots;
mod targets;
mod tree;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::act::Size;
use crate::config::Settings;
use crate::machine::{Pid, Stat};
use crate::os::fs::{Meta, real_path};
use crate::sources::Context;
use crate::sweep::{self, Case, Description, Meter, Sweep};
pub use targets::Ending;

pub struct Inventory {
    pub sweep: Sweep,
    /// Each is followed by those under it, the costliest first.
    pub rows: Vec<Row>,
}

pub struct Row {
    /// That of its launch, or else one that stands for its first process and no later one with that pid.
    pub id: String,
    pub depth: usize,
    pub role: Role,
    pub description: Description,
    /// With its wrappers and helpers, but without the rows under it.
    pub processes: Vec<Stat>,
    /// With the rows under it.
    pub size: Size,
    /// `reaper keep` protects it.
    pub is_kept: bool,
    case: Option<usize>,
    /// For a mere process: the launch that it is a part of.
    whole: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Agent,
    Job,
    /// It runs under an agent or a job.
    Process,
    Launch,
    /// Only a heading: that owner is dead, or is no job.
    Owner,
}

impl Inventory {
    /// With a sample of CPU, and the size of each launch's folders.
    pub fn measured(settings: &Arc<Settings>, meter: &mut Meter) -> Self {
        let (mut sweep, tree) = look(settings);
        meter.sample(tree.processes());
        sweep.measure(meter, |_| true);
        Self { rows: tree.into_rows(&sweep, meter), sweep }
    }

    /// For a command that shows no costs. It neither waits for a sample nor walks a folder.
    pub fn unmeasured(settings: &Arc<Settings>) -> Self {
        let (sweep, tree) = look(settings);
        Self { rows: tree.into_rows(&sweep, &Meter::default()), sweep }
    }

    pub fn case_of(&self, row: &Row) -> Option<&Case> {
        row.case.map(|index| &self.sweep.cases[index])
    }

    /// Its own, or that of the launch which it is a part of.
    pub fn case_around(&self, row: &Row) -> Option<&Case> {
        row.case.or(row.whole).map(|index| &self.sweep.cases[index])
    }

    /// The row at `index`, and all under it.
    pub fn branch(&self, index: usize) -> &[Row] {
        let under = self.rows[index + 1..].iter().take_while(|row| row.depth > self.rows[index].depth).count();
        &self.rows[index..=index + under]
    }

    /// The rows above the one at `index`, nearest first.
    pub fn above(&self, index: usize) -> impl Iterator<Item = &Row> {
        let mut depth = self.rows[index].depth;
        self.rows[..index].iter().rev().filter(move |row| {
            let is_above = row.depth < depth;
            depth = depth.min(row.depth);
            is_above
        })
    }

    /// The indices of the rows with this id, process or path.
    pub fn find(&self, what: &OsStr) -> Vec<usize> {
        let (pid, path) = (what.to_str().and_then(Pid::parse), as_path(what));
        let is_meant = |row: &Row| {
            *row.id == *what
                || pid.is_some_and(|pid| self.pid_of(row) == Some(pid) || row.processes.iter().any(|it| it.pid == pid))
                || self.case_of(row).zip(path.as_ref()).is_some_and(|(case, path)| has_path(case, path))
        };
        (0..self.rows.len()).filter(|&index| is_meant(&self.rows[index])).collect()
    }

    /// The one that a sweep's table shows too. A process that is gone has none.
    pub fn pid_of(&self, row: &Row) -> Option<Pid> {
        let named = self.case_of(row).and_then(|case| case.launch.label.pid);
        named.filter(|pid| row.processes.iter().any(|it| it.pid == *pid)).or(row.processes.first().map(|it| it.pid))
    }
}

fn look(settings: &Arc<Settings>) -> (Sweep, tree::Tree) {
    let mut sweep = sweep::dry_run(&Context::live(settings));
    sweep.describe(|_| true);
    let tree = tree::Tree::of(&sweep);
    (sweep, tree)
}

/// A real one. A pid, an id or a slip of the finger must not pass for a file in the working folder, which may be listed.
pub fn as_path(what: &OsStr) -> Option<PathBuf> {
    let is_a_pid = what.to_str().and_then(Pid::parse).is_some();
    let is_a_path = !is_a_pid && (Path::new(what).is_absolute() || Meta::of(what.as_ref()).is_ok());
    std::path::absolute(what).ok().filter(|_| is_a_path).map(|path| real_path(&path))
}

/// `path` is a real one. Something inside its folder does not count: that may belong to another row, or to none.
pub fn has_path(case: &Case, path: &Path) -> bool {
    let launch = &case.launch;
    launch.parts.folders.iter().any(|folder| folder.path() == path)
        || launch.label.record.as_deref().is_some_and(|record| real_path(record) == path)
        || launch.parts.files.iter().any(|file| file.path() == path)
}
