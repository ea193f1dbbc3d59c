//! Records that `reaper track`, `reaper run` or any other program wrote. `docs/records.md` specifies them.

pub mod disposable;
pub mod record;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::record_file::{self, Flaw};
use super::{Context, Survey, agent_browser, strays};
use crate::cloud::Remote;
use crate::config::{Places, Settings};
use crate::launch::{Clients, Command, Folder, Launch, Lineage, Owner, Reason};
use crate::os::fs::{Entry, Root, real_path};
use crate::os::host::Origin;
use crate::os::process::Stat;
use record::{Record, TrackedDir};

pub const NAME: &str = "tracked";

pub fn records_dir(places: &Places) -> PathBuf {
    places.state_dir().join("records")
}

pub fn survey(context: &Context, survey: &mut Survey) {
    survey.visit(NAME, records_dir(&context.settings.places), false, |context, path, survey| {
        survey.watch(path, "");
        let Ok(Some(folder)) = survey.trusted(path, Root::private(path)) else { return };
        survey.looked.push(path.to_owned());
        for name in survey.names(&folder, |name| name.ends_with(".json")).unwrap_or_default() {
            let Some(read) = record_file::read(&folder, &name) else { continue };
            let mut launch = blank(&folder.path().join(&name));
            let parsed = read.and_then(|file| {
                Ok((
                    Record::parse(file.fields).map_err(|why| Flaw::Refused(record_file::bad_record(&name, why)))?,
                    file.entry,
                ))
            });
            match parsed {
                Ok((record, _)) if !is_served(&record, &context.settings) => continue,
                Ok((record, entry)) => {
                    describe(&mut launch, &record, &context.settings);
                    match context.scope.as_ref().map(|scope| scope.origin_of(record.ns.as_deref())) {
                        Ok(Origin::Here) => launch.owners = record.owners.iter().copied().map(Owner::exactly).collect(),
                        Ok(origin) => record_file::treat_as_foreign(&mut launch, origin, &entry),
                        Err(unknown) => launch.object(unknown.clone()),
                    }
                    launch.files.push(entry);
                }
                Err(flaw) => flaw.apply(&mut launch),
            }
            survey.launches.push(launch);
        }
    });
}

/// The launch of the record at this real path, with nothing in it yet.
pub fn blank(record: &Path) -> Launch {
    let launch = Launch::new(NAME, "launch", record, Reason::OwnerDead.because("its last owner is dead"));
    Launch { record: Some(record.to_owned()), clients: Clients::DevTools, ..launch }
}

/// `--home` narrows a sweep to some homes. `homes` in the config only says where Hermes's are.
fn is_served(record: &Record, settings: &Settings) -> bool {
    let only = settings.homes.as_ref().filter(|_| settings.only_these_homes);
    record
        .home
        .as_ref()
        .zip(only)
        .is_none_or(|(home, only)| only.iter().any(|named| real_path(home).starts_with(real_path(named))))
}

/// All that the record says, apart from its owners.
pub fn describe(launch: &mut Launch, record: &Record, settings: &Settings) {
    launch.home.clone_from(&record.home);
    if let Some((first, rest)) = record.processes.split_first() {
        launch.set_main(first.pid, Some(first.start), Command::Any);
        launch.companions = rest.to_vec();
    }
    let as_folder = if record.run.is_some() { Folder::ephemeral } else { Folder::reusable };
    for dir in &record.dirs {
        match disposable::check(&dir.path, record.tmpdir.as_deref(), &settings.places) {
            Ok(entry) => launch.folders.extend(entry.filter(|entry| dir.is(entry)).map(as_folder)),
            Err(disposable::Objection::NoFolder(_)) => {}
            Err(disposable::Objection::Precious(why)) => {
                launch.object(Reason::OutsideRoot.because(format!("{}: {why}", dir.path.display())))
            }
            Err(disposable::Objection::Unreadable(why)) => {
                launch.object(Reason::Unknown.because(format!("{}: {why}", dir.path.display())))
            }
        }
    }
    let secrets = secrets_file(record.home.as_deref(), &settings.places);
    launch.remotes =
        record.remotes.iter().map(|session| Remote { session: session.clone(), secrets: secrets.clone() }).collect();
    if let Some(run) = &record.run {
        (launch.noun, launch.clients) = ("run", Clients::Ignored);
        launch.lineage = Some(Lineage { mark: run.mark, since: run.since, adopter: None });
        launch.socket_folders.clone_from(&run.socket_folders);
        launch.files.extend(run.namespace.iter().flat_map(|folder| agent_browser::namespace_leftovers(folder)));
    }
}

pub fn secrets_file(home: Option<&Path>, places: &Places) -> PathBuf {
    home.map_or_else(|| places.config_file().with_file_name("secrets.env"), |home| home.join(".env"))
}

/// Adds to a run's record the temp folders of the browsers that now run under `keeper`. Says whether any is new.
///
/// A tool that is killed leaves them, and by then nothing ties them to the run any more.
pub fn note_browsers(record: &mut Record, keeper: &Stat, settings: &Arc<Settings>) -> bool {
    let Some(run) = &mut record.run else { return false };
    let before = (record.dirs.len(), run.socket_folders.len());
    let (folders, socket_folders): (Vec<Entry>, Vec<PathBuf>) = strays::folders_under(keeper, &Context::new(settings));
    let is_the_runs = |entry: &&Entry| {
        entry.open().ok().and_then(|dir| dir.born()?.elapsed().ok()).is_some_and(|age| age <= run.since.elapsed())
    };
    let is_disposable =
        |dir: &TrackedDir| disposable::check(&dir.path, record.tmpdir.as_deref(), &settings.places).is_ok();
    let new: Vec<TrackedDir> = folders
        .iter()
        .filter(is_the_runs)
        .map(TrackedDir::of)
        .filter(|dir| is_disposable(dir) && !record.dirs.contains(dir))
        .collect();
    record.dirs.extend(new);
    run.socket_folders.extend(
        socket_folders.into_iter().filter(|folder| !run.socket_folders.contains(folder)).collect::<Vec<PathBuf>>(),
    );
    let grew = before != (record.dirs.len(), run.socket_folders.len());
    record.dirs.retain(|dir| crate::os::fs::Meta::of(&dir.path).is_ok());
    run.socket_folders.retain(|folder| crate::os::fs::Meta::of(folder).is_ok());
    grew
}
