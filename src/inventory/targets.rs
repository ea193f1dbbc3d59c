//! What a person means by ending or keeping a row.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::tree::label_of;
use super::{Inventory, Role, Row};
use crate::config::Settings;
use crate::launch::{Cause, Evidence, Folder, Kind, Launch, Parts, Terms, Verdict};
use crate::machine::{Stat, View};
use crate::sources::Context;
use crate::sources::kept::{self, KeptLaunch};
use crate::state;
use crate::sweep::description::is_a_browsers_helper;
use crate::sweep::{self, Case, Description, Meter, OwnerState, Sweep};

/// What would go. It holds fingerprints and checked folders, so nothing that takes their place later is meant.
pub struct Ending {
    pub plan: Sweep,
    /// For each launch of the plan: why a sweep would not end it.
    pub cautions: Vec<Option<String>>,
}

struct Target {
    launch: Launch,
    description: Description,
    caution: Option<String>,
}

impl Inventory {
    /// For these rows, each with the processes below it. A heading stands for the rows under it.
    pub fn ending(&self, indices: &[usize]) -> Ending {
        let (settings, view) = (&self.sweep.context.settings, &self.sweep.context.view);
        let meant = indices.iter().flat_map(|&index| self.meant_by(index)).unique().collect_vec();
        // Two teardowns would each signal it.
        let is_in_another =
            |&index: &usize| meant.iter().any(|&other| is_below(view, &self.rows[index], &self.rows[other]));
        let targets =
            meant.iter().filter(|index| !is_in_another(index)).filter_map(|&index| self.target(index)).collect_vec();
        let mut plan = sweep::plan_end(settings, targets.iter().map(|target| target.launch.clone()).collect());
        let cautions = targets.iter().map(|target| target.caution.clone()).collect();
        plan.cases.iter_mut().zip(targets).for_each(|(case, target)| case.describe_as(target.description));
        plan.measure(&mut Meter::default(), |_| true);
        Ending { plan, cautions }
    }

    /// Protects the row and all under it, until those processes have ended.
    pub fn keep(&self, index: usize) -> Result<(), String> {
        let settings = &self.sweep.context.settings;
        self.meant_by(index).into_iter().try_for_each(|index| state::kept::add(settings, &self.as_kept(index)?))
    }

    /// If `what` is one of the row's folders.
    pub fn named_folder(&self, index: usize, what: &OsStr) -> Option<PathBuf> {
        super::as_path(what).filter(|path| self.folders_of(&self.rows[index]).contains(path))
    }

    /// Protects a folder for as long as it exists. That is apart from its row, and from what becomes of that.
    pub fn keep_folder(&self, folder: &Path) -> Result<(), String> {
        state::kept::add(&self.sweep.context.settings, &self.folder_as_kept(folder))
    }

    pub fn is_folder_kept(&self, folder: &Path) -> bool {
        let Context { settings, view } = &*self.sweep.context;
        kept::in_force(view, &settings.places).is_ok_and(|all| all.iter().any(|it| it.path.as_deref() == Some(folder)))
    }

    pub fn undo_keep_folder(&self, folder: &Path) -> Result<(), String> {
        state::kept::remove(&self.sweep.context.settings, &self.folder_as_kept(folder))
    }

    pub fn undo_keep(&self, index: usize) -> Result<(), String> {
        let view = &self.sweep.context.view;
        if let Some(above) = self.above(index).filter(|it| it.is_kept && is_below(view, &self.rows[index], it)).last() {
            let (program, pid) = (above.description.program(), above.processes[0].pid);
            return Err(format!("it is kept as a part of {program}. Run: reaper keep --undo {pid}"));
        }
        let mark = self.rows[index].processes.first().and_then(|top| view.mark(top.pid).ok()?);
        let is_its_run = |row: &&Row| row.is_kept && mark.is_some() && self.mark_of(row) == mark;
        if let Some(Row { id, .. }) = self.rows.iter().find(is_its_run).filter(|run| run.id != self.rows[index].id) {
            return Err(format!("it is kept as a part of a run. Run: reaper keep --undo {id}"));
        }
        let mut kept = (index..).zip(self.branch(index)).filter(|(_, row)| row.is_kept).peekable();
        kept.peek().ok_or("`reaper keep` does not protect it")?;
        kept.try_for_each(|(index, _)| state::kept::remove(&self.sweep.context.settings, &self.as_kept(index)?))
    }

    fn meant_by(&self, index: usize) -> Vec<usize> {
        let row = &self.rows[index];
        let depth = row.depth + usize::from(row.role == Role::Owner);
        (index..).zip(self.branch(index)).filter(|(_, it)| it.depth == depth).map(|(index, _)| index).collect()
    }

    fn target(&self, index: usize) -> Option<Target> {
        let (row, view) = (&self.rows[index], &self.sweep.context.view);
        let (mut launch, caution) = match self.case_of(row) {
            Some(case) => (Launch::clone(&case.launch), caution(case)),
            None => {
                let (top, terms) = (row.processes.first()?, Terms::of(Cause::Asked.because("")));
                let launch = Launch { label: label_of(top), terms, parts: Parts::of(top.fingerprint()) };
                let is_a_run = |row: &Row| self.case_of(row).is_some_and(|case| case.launch.label.kind == Kind::Run);
                let caution = if self.above(index).any(is_a_run) {
                    "it is a part of a run; if that ends without it, all of the run goes"
                } else {
                    "it is no orphan, and no sweep would end it"
                };
                (launch, Some(caution.to_owned()))
            }
        };
        // What a record names is left to a sweep, which asks that record's owners.
        let inside = self.branch(index).iter().filter(|it| is_below(view, it, row)).filter_map(|it| self.case_of(it));
        for inner in inside.filter(|it| it.launch.label.evidence != Evidence::Record && it.verdict() != Verdict::Refuse)
        {
            launch.parts.folders.extend_from_slice(&inner.launch.parts.folders);
            launch.parts.files.splice(..0, inner.launch.parts.files.clone());
        }
        launch.parts.folders = launch.parts.folders.into_iter().unique_by(|folder| folder.path()).collect();
        Some(Target { launch, description: row.description.clone(), caution })
    }

    fn folders_of(&self, row: &Row) -> impl Iterator<Item = PathBuf> {
        self.case_of(row).into_iter().flat_map(|case| &case.launch.parts.folders).map(Folder::path)
    }

    fn folder_as_kept(&self, folder: &Path) -> KeptLaunch {
        let (id, ns) = (folder.display().to_string(), self.sweep.context.view.scope_label());
        KeptLaunch { id, ns, path: Some(folder.to_owned()), ..KeptLaunch::default() }
    }

    /// If it is a run.
    fn mark_of(&self, row: &Row) -> Option<u64> {
        self.case_of(row)?.launch.parts.lineage.as_ref().map(|run| run.mark)
    }

    fn as_kept(&self, index: usize) -> Result<KeptLaunch, String> {
        let (row, view) = (&self.rows[index], &self.sweep.context.view);
        let all = self.branch(index).iter().flat_map(|row| &row.processes);
        // Hung helpers are no reason to keep what is left of a browser.
        let processes = all.filter(|it| !is_a_browsers_helper(view, it)).map(Stat::fingerprint).collect_vec();
        let path = self.case_of(row).filter(|_| processes.is_empty()).and_then(|case| case.launch.anchor());
        let marks = self.branch(index).iter().filter_map(|row| self.mark_of(row)).collect();
        if processes.is_empty() && path.is_none() {
            return Err("nothing of it is left to keep".to_owned());
        }
        let inner = self.branch(index)[1..].iter().filter(|row| row.processes.is_empty());
        let inner_ids = inner.map(|row| row.id.clone()).collect();
        let folders = self.branch(index).iter().flat_map(|row| self.folders_of(row)).collect();
        Ok(KeptLaunch { id: row.id.clone(), inner_ids, folders, ns: view.scope_label(), processes, path, marks })
    }
}

impl Ending {
    pub fn is_empty(&self) -> bool {
        !self.plan.cases.iter().any(|case| case.is_planned())
    }

    /// Only what the plan has shown as going, and only if that still may.
    pub fn carry_out(&self, settings: &Arc<Settings>) -> Sweep {
        let shown = || self.plan.cases.iter().filter(|case| case.is_planned());
        let mut done = sweep::end(settings, shown().map(|case| Launch::clone(&case.launch)).collect());
        done.cases.iter_mut().zip(shown()).for_each(|(case, shown)| case.describe_as(shown.description().into_owned()));
        done
    }
}

/// By the kernel's tree, and not only by the inventory's.
fn is_below(view: &View, row: &Row, other: &Row) -> bool {
    row.processes
        .first()
        .zip(other.processes.first())
        .is_some_and(|(top, above)| view.descends(top, above.fingerprint()))
}

/// Only for what somebody may still want.
fn caution(case: &Case) -> Option<String> {
    let only_waits = case.due_in().is_some() && case.description().owner.state == OwnerState::Dead;
    (case.verdict() != Verdict::Reap && !only_waits).then(|| case.finding().message.clone())
}
