//! `reaper track` and `reaper untrack`.

use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::args::{Common, TrackArgs};
use super::{Exit, Stop};
use crate::cloud::{self, Remote};
use crate::config::Settings;
use crate::machine::{Fingerprint, Pid, Ticks, View};
use crate::os::fs::{Dir, Root, Trust, real_path};
use crate::report::{json, terminal};
use crate::sources::tracked::record::{Record, TrackedDir};
use crate::sources::tracked::{self, disposable};
use crate::state::{Store, records};

pub fn track(common: &Common, args: TrackArgs) -> Exit {
    let (settings, view) = (common.settings()?, View::live());
    let owners = args.owner.iter().map(|&pid| fingerprint(&view, "--owner", pid)).collect::<Result<_, _>>()?;
    let mut record = Record::new(&view, owners, &settings.places).map_err(Stop::failed)?;
    for &pid in &args.pid {
        let process = fingerprint(&view, "--pid", pid)?;
        if process.pid.is_init() || !view.is_ours(process.pid) {
            return Err(Stop::usage(format!(
                "--pid {pid}: it is init or another user's, and would never be signalled"
            )));
        }
        record.processes.push(process);
    }
    record.dirs = args.dir.iter().map(|dir| folder(&view, dir, &settings)).collect::<Result<_, _>>()?;
    record.remotes = args.remote;
    record.home = match &common.homes()?[..] {
        [] => None,
        [home] => Some(
            Dir::open(home)
                .map(|_| real_path(home))
                .map_err(|error| Stop::usage(format!("--home {}: {error}", home.display())))?,
        ),
        _ => return Err(Stop::usage("--home: a launch has one home")),
    };
    let doomed = record.dirs.iter().map(|dir| dir.path.clone()).chain(settings.places.variable("REAPER_DIR"));
    if let Some(dir) = doomed
        .into_iter()
        .find(|dir| !record.remotes.is_empty() && record.home.as_ref().is_some_and(|home| home.starts_with(dir)))
    {
        return Err(Stop::usage(format!(
            "--home: its .env would be deleted with {} before the session is released",
            dir.display()
        )));
    }
    let path = records::new_path(&settings.places)
        .and_then(|path| records::save(&record, &path).map(|()| path))
        .map_err(Stop::failed)?;

    let secrets = tracked::secrets_file(record.home.as_deref(), &settings.places);
    for session in record.remotes {
        if let Err(why) = cloud::check_credentials(&Remote { session: session.clone(), secrets: secrets.clone() }) {
            terminal::warn(format_args!(
                "warning: {session} is recorded, but cannot be released as things stand: {why}"
            ));
        }
    }
    let id = tracked::label(&path).id;
    terminal::print(if common.json {
        json::render(&json!({"schema": json::SCHEMA, "id": id, "record": path.to_string_lossy()}))
    } else {
        id
    });
    Ok(0)
}

pub fn untrack(common: &Common, id: &str) -> Exit {
    let settings = common.settings()?;
    let dir = tracked::records_dir(&settings.places);
    let failed = |error: &dyn std::fmt::Display| Stop::failed(format!("{}: {error}", dir.display()));
    let unknown = || Stop::usage(format!("no tracked record has the id {id}"));
    // So that no sweep that has already read the record acts on it after we have returned.
    let _sweeps_kept_out = Store::lock(&settings.places.state_dir(), settings.grace + Duration::from_secs(10));
    let root = Root::open(&dir, Trust::Private).map_err(|error| failed(&error))?.ok_or_else(unknown)?;
    let names = root
        .dir()
        .and_then(|dir| dir.names_where(|name| tracked::label(&root.path().join(name)).id == id))
        .map_err(|error| failed(&error))?;
    let entry = root.entry(names.first().ok_or_else(unknown)?).map_err(|error| failed(&error))?;
    entry.ok_or_else(unknown)?.growing().unlink().map_err(|error| failed(&error))?;
    if common.json {
        terminal::print(json::render(&json!({"schema": json::SCHEMA, "id": id})));
    }
    Ok(0)
}

/// With the start time as the process itself reads it, which differs from ours in another time namespace.
fn fingerprint(view: &View, flag: &str, pid: u32) -> Result<Fingerprint, Stop> {
    let unknown = |unknown| Stop::failed(format!("{flag} {pid}: {unknown}"));
    let living = Pid::new(pid).map(|pid| view.living(pid)).transpose().map_err(unknown)?.flatten();
    let process = living.ok_or_else(|| Stop::usage(format!("{flag} {pid}: no such process is alive")))?;
    let (ours, theirs) =
        (view.clock_offset(view.host.reaper).map_err(unknown)?, view.clock_offset(process.pid).map_err(unknown)?);
    Ok(Fingerprint { pid: process.pid, start: Ticks(process.start.0.saturating_add_signed(theirs - ours)) })
}

fn folder(view: &View, dir: &Path, settings: &Settings) -> Result<TrackedDir, Stop> {
    let refused = |why: &dyn std::fmt::Display| Stop::usage(format!("--dir {}: {why}", dir.display()));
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
