//! Keeps a run's record up to date, so that a sweep can finish the run.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Plan;
use crate::os::fs::{self, Entry, Root, Trust};
use crate::os::process::{Fingerprint, Pid};
use crate::sources::tracked::disposable;
use crate::sources::tracked::record::TrackedDir;
use crate::sources::{Context, strays};
use crate::state::records;

impl Plan {
    pub(super) fn record_entry(&self) -> Option<Entry> {
        let path = self.record_path.as_ref()?;
        Root::open(path.parent()?, Trust::Private).ok()??.entry(path.file_name()?).ok()?
    }

    pub(super) fn save_record(&self) -> std::io::Result<()> {
        self.record_path.as_ref().map_or(Ok(()), |path| records::save(&self.record, path))
    }

    /// Takes up what the keeper had noted before it died.
    pub(super) fn reread_record(&mut self) {
        let read = |path: &Path| serde_json::from_slice(&fs::read_bounded(path, 1 << 16).ok()?.0).ok();
        self.record = self.record_path.as_deref().and_then(read).unwrap_or_else(|| self.record.clone());
    }

    pub(super) fn note_descendants(&mut self, descendants: impl Iterator<Item = Fingerprint>) {
        let descendants: Vec<Fingerprint> = descendants.sorted_unstable().collect();
        if let Some(run) = self.record.run.as_mut().filter(|run| run.descendants != descendants) {
            run.descendants = descendants;
            let _ = self.save_record();
        }
    }

    /// Notes the temp folders of the run's browsers. A tool that is killed leaves them, and by then nothing ties them
    /// to the run any more. An isolated run's browsers keep everything in its own folder.
    pub(super) fn note_browsers(&mut self) {
        let (context, record) = (Context::live(&self.settings), &mut self.record);
        let view = &context.view;
        let (None, Some(run), Some(keeper)) = (&self.isolation, &mut record.run, view.seen(Pid::own())) else { return };
        let known: Vec<PathBuf> = record.dirs.iter().map(|dir| dir.path.clone()).collect();
        let (mut folders, mut socket_folders) = strays::under(&context, &keeper, &known).unwrap_or_default();
        let is_the_runs = |entry: &Entry| {
            let born = view.birth(entry).ok().and_then(|birth| birth.time);
            born.is_some_and(|born| view.age(born) <= view.since(run.since))
                && disposable::check(view, &entry.path(), record.tmpdir.as_deref(), &self.settings.places).is_ok()
        };
        folders.retain(|entry| is_the_runs(entry) && !record.dirs.contains(&TrackedDir::of(view, entry)));
        socket_folders.retain(|folder| !run.socket_folders.contains(folder));
        if folders.is_empty() && socket_folders.is_empty() {
            return;
        }
        record.dirs.extend(folders.iter().map(|entry| TrackedDir::of(view, entry)));
        record.dirs.retain(|dir| view.meta(&dir.path) != Ok(None));
        run.socket_folders.append(&mut socket_folders);
        run.socket_folders.retain(|folder| view.meta(folder) != Ok(None));
        let _ = self.save_record();
    }
}
