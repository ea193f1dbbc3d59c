//! Changes what `reaper keep` protects.

use std::fs::File;

use super::{Store, Teardowns, store};
use crate::config::Settings;
use crate::machine::View;
use crate::os::fs::{self, Root};
use crate::sources::kept::{self, FILE, KeptLaunch, VERSION};

pub fn add(settings: &Settings, launch: &KeptLaunch) -> Result<(), String> {
    let is_spared = |teardowns: &Teardowns| {
        !teardowns.cover_id(&launch.id)
            && !launch.path.iter().any(|path| teardowns.cover_folder(path))
            && !launch.processes.iter().any(|process| teardowns.cover_process(*process))
    };
    let store = Store::lock_when(settings, is_spared);
    if !is_spared(&store.teardowns) || launch.has_ended(&View::live()) {
        return Err("it has ended, or a sweep is ending it".to_owned());
    }
    change(settings, &store, |all| {
        // An earlier entry with this id stays, since it may have processes that have left the row.
        all.extend(Some(launch.clone()).filter(|launch| !all.contains(launch)));
    })
}

/// Takes back all of it, also from a larger launch that it was kept with.
pub fn remove(settings: &Settings, launch: &KeptLaunch) -> Result<(), String> {
    change(settings, &Store::lock_when(settings, |_| true), |all| {
        all.retain(|other| other.id != launch.id && (launch.path.is_none() || other.path != launch.path));
        for other in all.iter_mut().filter(|other| other.ns == launch.ns) {
            other.inner_ids.retain(|inner| *inner != launch.id);
            other.folders.retain(|folder| !launch.folders.contains(folder));
            other.marks.retain(|mark| !launch.marks.contains(mark));
            other.processes.retain(|process| !launch.processes.contains(process));
        }
    })
}

/// Only under the ledger's lock, so that no sweep acts on what it has read before.
fn change(settings: &Settings, store: &Store, edit: impl Fn(&mut Vec<KeptLaunch>)) -> Result<(), String> {
    if !store.is_locked() {
        let why = store.warnings.last().map_or("a sweep holds the ledger", |warning| &warning.finding.message);
        return Err(format!("{}: {why}", settings.places.state_dir().display()));
    }
    let view = View::live();
    for folder in settings.places.keep_dirs() {
        let (before, path) = (kept::read(&view, &folder).map_err(|unknown| unknown.0)?, folder.join(FILE));
        let mut after = before.clone();
        edit(&mut after.kept);
        after.kept.retain(|launch| !launch.has_ended(&view));
        let write = || {
            Root::make(&folder).map_err(std::io::Error::other)?;
            fs::write_atomically(&path, &store::with_version(VERSION, &after)?, 0o600)?;
            // If a power cut left it empty, every later sweep would refuse.
            File::open(&path)?.sync_all()
        };
        if after != before {
            write().map_err(|error| format!("{}: {error}", path.display()))?;
        }
    }
    Ok(())
}
