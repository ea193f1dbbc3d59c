//! Records that `reaper track`, `reaper run` or any other program wrote. `docs/records.md` specifies them.

pub mod disposable;
pub mod record;

use std::path::{Path, PathBuf};

use super::survey::Place;
use super::{Context, Fields, Survey, agent_browser, record_file};
use crate::cloud::Remote;
use crate::config::Places;
use crate::launch::{Cause, Doubt, Folder, Kind, Label, Launch, Lineage, Owner, Parts, Sure, Terms};
use crate::machine::{Entry, Origin, Rejection, Trust};
use disposable::Unfit;
use record::{Record, TrackedDir};

pub const NAME: &str = "tracked";

pub fn records_dir(places: &Places) -> PathBuf {
    places.state_dir().join("records")
}

pub fn survey(context: &Context, survey: &mut Survey) {
    let place = Place::Records { path: records_dir(&context.settings.places), named: false };
    survey.visit(NAME, place, |context, path, survey| {
        let view = &context.view;
        survey.watch(path, "");
        let Ok(Some(folder)) = survey.root(view, path, Trust::Private) else { return };
        survey.looked.insert(path.to_owned());
        for name in survey.names(view, &folder.way).into_iter().flatten().filter(|name| name.ends_with(".json")) {
            let describe = |_: Label, file: &Entry, fields: Fields| Ok(of_file(context, file, &Record::parse(fields)?));
            survey.launches.extend(record_file::launch(view, &folder, label(&folder.path.join(name)), describe));
        }
    });
}

/// Of the record at this real path.
pub fn label(record: &Path) -> Label {
    Label::of_record(NAME, Kind::Tracked, record.to_owned(), None)
}

/// `--home` narrows a sweep to some homes. `homes` in the config only says where Hermes's are.
fn is_served(Context { settings, view }: &Context, record: &Record) -> bool {
    let only = settings.homes.as_ref().filter(|_| settings.only_these_homes);
    let is_in = |home: &Path, named: &Path| view.real_path(home).starts_with(view.real_path(named));
    record.home.as_ref().zip(only).is_none_or(|(home, only)| only.iter().any(|named| is_in(home, named)))
}

fn of_file(context: &Context, file: &Entry, record: &Record) -> Launch {
    let mut launch = describe(context, &file.path(), Some(file), record);
    launch.label.is_served = is_served(context, record);
    let origin = context.view.origin_of(record.ns.as_deref());
    // Unlike a browser, a job can want its folder or session for days without a trace in it.
    let unseen = || Doubt::Foreign.because("its owner is in another PID namespace, so it stays until the next boot");
    launch.terms.doubt = launch.terms.doubt.or((origin == Origin::OtherNamespace).then(unseen));
    record_file::from_origin(&context.view, origin, file, launch)
}

/// All that the record says.
pub fn describe(context: &Context, path: &Path, file: Option<&Entry>, record: &Record) -> Launch {
    let run = record.run.as_ref();
    let entries: Vec<_> = record.dirs.iter().map(|dir| folder(context, dir, record)).collect();
    let as_folder = if run.is_some() { Folder::SingleUse } else { Folder::Reusable };
    let leftovers = run.and_then(|run| agent_browser::namespace_leftovers(&context.view, run.namespace.as_ref()?));
    let parts = Parts {
        companions: record.processes.iter().skip(1).copied().collect(),
        lineage: run.map(|run| Lineage {
            mark: run.mark,
            since: run.since,
            adopter: None,
            noted: run.descendants.clone(),
            kept: Vec::new(),
        }),
        folders: entries.iter().flatten().flatten().cloned().map(as_folder).collect(),
        reserved: record.dirs.iter().map(|dir| context.view.real_path(&dir.path)).collect(),
        socket_folders: run.map(|run| run.socket_folders.clone()).unwrap_or_default(),
        remotes: remotes(record, &context.settings.places),
        files: leftovers.into_iter().flatten().chain(file.cloned()).collect(),
        ..record.processes.first().copied().map(Parts::of).unwrap_or_default()
    };
    let terms = Terms {
        owners: record.owners.iter().copied().map(Owner::exactly).collect(),
        doubt: entries.into_iter().find_map(Result::err),
        ..Terms::of(Cause::OwnerDead.because("its last owner is dead"))
    };
    let kind = if run.is_some() { Kind::Run } else { Kind::Tracked };
    let label = Label { kind, home: record.home.clone(), pid: parts.main.as_ref().map(|main| main.pid), ..label(path) };
    Launch { label, terms, parts }
}

/// `None` only when the recorded folder is provably no longer there.
fn folder(Context { settings, view }: &Context, dir: &TrackedDir, record: &Record) -> Sure<Option<Entry>> {
    let doubt = |doubt: Doubt, why: &Unfit| Err(doubt.because(format!("{}: {why}", dir.path.display())));
    let has_its_inode = || view.id_of(&dir.path).is_some_and(|id| id.inode == dir.inode);
    match disposable::check(view, &dir.path, record.tmpdir.as_deref(), &settings.places) {
        Ok(Some(entry)) => Ok(dir.is(view, &entry)?.then_some(entry)),
        Err(why @ Unfit::Folder(Rejection::Owner(_))) if has_its_inode() => doubt(Doubt::UnsafeDir, &why),
        Err(why @ (Unfit::TempRoot(_) | Unfit::Folder(Rejection::Unreadable(_)))) => doubt(Doubt::Unknown, &why),
        Err(why @ Unfit::Precious(_)) => doubt(Doubt::OutsideRoot, &why),
        Ok(None) | Err(Unfit::Folder(_)) => Ok(None),
    }
}

/// Each with the one file that its key may come from.
pub fn remotes(record: &Record, places: &Places) -> Vec<Remote> {
    let secrets = record.home.as_ref().map_or_else(|| places.config_dir().join("secrets.env"), |it| it.join(".env"));
    record.remotes.iter().map(|session| Remote { session: session.clone(), secrets: secrets.clone() }).collect()
}
