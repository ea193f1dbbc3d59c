//! `reaper track` and `reaper untrack`.

use std::path::Path;

use serde_json::json;

use super::args::{Common, TrackArgs};
use super::{Exit, Failure};
use crate::cloud::{self, Remote};
use crate::config::Settings;
use crate::machine::{Fingerprint, Pid, Ticks, View};
use crate::os::fs::{Dir, Rejection, Root, Trust, real_path};
use crate::report::{json, terminal};
use crate::sources::tracked::record::{Record, TrackedDir};
use crate::sources::tracked::{self, disposable};
use crate::state::{Store, Teardowns, records};

pub fn track(common: &Common, args: TrackArgs) -> Exit {
    let (settings, view) = (common.settings()?, View::live());
    let owners = args.owner.iter().map(|&pid| fingerprint(&view, "--owner", pid)).collect::<Result<_, _>>()?;
    let mut record = Record::new(&view, owners, &settings.places).map_err(Failure::new)?;
    for &pid in &args.pid {
        let process = fingerprint(&view, "--pid", pid)?;
        if process.pid.is_init() || !view.is_ours(process.pid) {
            let why = "it is init or another user's, and would never be signalled";
            return Err(Failure::usage(format!("--pid {pid}: {why}")));
        }
        record.processes.push(process);
    }
    record.dirs = args.dir.iter().map(|dir| folder(&view, dir, &settings)).collect::<Result<_, _>>()?;
    record.remotes = args.remote;
    record.home = match &common.home[..] {
        [] => None,
        [home] => match Dir::open(home) {
            Ok(_) => Some(real_path(home)),
            Err(error) => return Err(Failure::usage(format!("--home {}: {error}", home.display()))),
        },
        _ => return Err(Failure::usage("--home: a launch has one home")),
    };
    let mut doomed = record.dirs.iter().map(|dir| dir.path.clone()).chain(settings.places.variable("REAPER_DIR"));
    let home_with_keys = record.home.as_ref().filter(|_| !record.remotes.is_empty());
    if let Some(dir) = home_with_keys.and_then(|home| doomed.find(|dir| home.starts_with(dir))) {
        let why = format!("its .env would be deleted with {} before the session is released", dir.display());
        return Err(Failure::usage(format!("--home: {why}")));
    }
    let path = records::new_path(&settings.places).map_err(Failure::new)?;
    records::save(&record, &path).map_err(Failure::new)?;
    // A sweep that has not seen this record may be deleting a folder for its earlier owner.
    let spare_them = |teardowns: &Teardowns| record.dirs.iter().all(|dir| !teardowns.cover_folder(&dir.path));
    drop((!record.dirs.is_empty()).then(|| Store::lock_when(&settings, spare_them)));
    let later = View::live();
    let is_there = |dir: &TrackedDir| {
        let now = disposable::check(&later, &dir.path, None, &settings.places);
        now.ok().flatten().is_some_and(|now| dir.is(&later, &now) == Ok(true))
    };
    if let Some(gone) = record.dirs.iter().find(|dir| !is_there(dir)) {
        std::fs::remove_file(&path).map_err(|error| Failure::at(&path, error))?;
        return Err(Failure::at(&gone.path, "it was removed meanwhile; make it again"));
    }

    for remote @ Remote { session, .. } in &tracked::remotes(&record, &settings.places) {
        if let Err(why) = cloud::prepare(remote) {
            terminal::warn(format!("warning: {session} is recorded, but cannot be released as things stand: {why}"));
        }
    }
    let id = tracked::label(&path).id;
    common.print(json::versioned(json!({"id": id, "record": path.to_string_lossy()})), || id);
    Ok(0)
}

pub fn untrack(common: &Common, id: &str) -> Exit {
    let settings = common.settings()?;
    let dir = tracked::records_dir(&settings.places);
    let failed = |error: Rejection| Failure::at(&dir, error);
    let unknown = || Failure::usage(format!("no tracked record has the id {id}"));
    // So that no sweep that has already read the record acts on it after we have returned.
    let _sweeps_kept_out = Store::lock_when(&settings, |teardowns| !teardowns.cover_id(id));
    let root = Root::open(&dir, Trust::Private).map_err(failed)?.ok_or_else(unknown)?;
    let has_the_id = |name: &str| tracked::label(&root.path.join(name)).id == id;
    let names = root.dir().and_then(|dir| dir.names_where(has_the_id)).map_err(|error| Failure::at(&dir, error))?;
    let entry = root.entry(names.first().ok_or_else(unknown)?).map_err(failed)?.ok_or_else(unknown)?;
    entry.growing().unlink().map_err(|error| Failure::at(&dir, error))?;
    if common.json {
        terminal::print(json::versioned(json!({"id": id})));
    }
    Ok(0)
}

/// With the start time as the process itself reads it, which differs from ours in another time namespace.
fn fingerprint(view: &View, flag: &str, pid: u32) -> Result<Fingerprint, Failure> {
    let unknown = |unknown| Failure::new(format!("{flag} {pid}: {unknown}"));
    let living = Pid::new(pid).map(|pid| view.living(pid)).transpose().map_err(unknown)?.flatten();
    let process = living.ok_or_else(|| Failure::usage(format!("{flag} {pid}: no such process is alive")))?;
    let (ours, theirs) =
        (view.clock_offset(view.host.reaper).map_err(unknown)?, view.clock_offset(process.pid).map_err(unknown)?);
    Ok(Fingerprint { pid: process.pid, start: Ticks(process.start.0.saturating_add_signed(theirs - ours)) })
}

fn folder(view: &View, dir: &Path, settings: &Settings) -> Result<TrackedDir, Failure> {
    let refused = |why: &dyn std::fmt::Display| Failure::usage(format!("--dir {}: {why}", dir.display()));
    let path = std::path::absolute(dir).map_err(|error| refused(&error))?;
    let entry = disposable::check(view, &path, None, &settings.places)
        .map_err(|why| refused(&why))?
        .ok_or_else(|| refused(&"it does not exist"))?;
    match settings.protect.covering(&entry.path()) {
        Some(protected) => Err(refused(&format_args!("{} is protected", protected.display()))),
        None if entry.path().to_str().is_none() => Err(refused(&"its path is not UTF-8")),
        None => Ok(TrackedDir::of(view, &entry)),
    }
}
