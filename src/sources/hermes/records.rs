//! A folder of launch records: a home's own, or a shared profile's.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{NAME, leases, owners};
use crate::launch::{Cause, Command, Doubt, Finding, Folder, Kind, Label, Launch, Main, Parts, Role, Sure, Terms};
use crate::machine::{self, Entry, NamedFolder, Origin, Rejection, Root, Trust, View};
use crate::sources::Survey;
use crate::sources::record_file::{self, Fields};
use crate::sources::survey::unsafe_dir;
use crate::text;
use crate::tools::HERMES_PROFILES;

#[derive(Clone, Copy)]
pub enum Whose<'a> {
    Home(&'a Path),
    /// With a home, only that home's launches are served.
    Shared(Option<&'a Path>),
}

/// The folders that the records speak of: by name and, as a flawed record's own name does, by a digest of the path.
#[derive(Default)]
pub struct Recorded(HashSet<OsString>);

impl Recorded {
    pub fn has(&self, folder: &Path) -> bool {
        let digest = OsString::from(text::digest(folder.as_os_str().as_bytes(), 16));
        self.0.contains(&digest) || folder.file_name().is_some_and(|name| self.0.contains(name))
    }
}

/// `None` when the folder cannot be listed.
pub fn read_folder(view: &View, state: &Root, whose: Whose<'_>, survey: &mut Survey) -> Option<Recorded> {
    let names = survey.names(view, &state.way)?;
    let mut leases = leases::by_record(&names);
    let (mut recorded, mut launches): (Recorded, Vec<Launch>) = Default::default();
    let label = |kind: Kind, name: &str, home: Option<&Path>| Label::of_record(NAME, kind, state.path.join(name), home);
    for (name, stem) in names.iter().filter_map(|name| Some((name, name.strip_suffix(".json")?))) {
        let paths = |_: &Entry, fields: Fields| Ok(["user_data_dir", "home_key"].map(|key| fields.get(key).ok()));
        let [profile, theirs]: [Option<PathBuf>; 2] =
            record_file::read(view, state, name, paths).and_then(Result::ok).unwrap_or_default();
        recorded.0.extend(profile.as_deref().and_then(Path::file_name).map(OsString::from));
        recorded.0.extend(name.get(..16).map(OsString::from));
        let leases = leases.remove(stem).unwrap_or_default();
        let is_theirs = |only: &Path| theirs.as_ref().is_some_and(|it| view.real_path(it) == view.real_path(only));
        let home = match whose {
            Whose::Shared(Some(only)) if !is_theirs(only) => continue,
            Whose::Home(home) | Whose::Shared(Some(home)) => Some(home),
            Whose::Shared(None) => theirs.as_deref(),
        };
        let describe =
            |label: Label, file: &Entry, fields: Fields| describe(view, label, file, &fields, whose, &leases);
        launches.extend(record_file::launch(view, state, label(Kind::Browser, name, home), describe));
    }
    for name in leases.into_values().flatten().sorted().filter(|_| !matches!(whose, Whose::Shared(Some(_)))) {
        let home = if let Whose::Home(home) = whose { Some(home) } else { None };
        let describe = |label: Label, file: &Entry, fields: Fields| leases::without_record(view, label, file, &fields);
        launches.extend(record_file::launch(view, state, label(Kind::Lease, name, home), describe));
    }
    launches.iter_mut().for_each(|launch| launch.terms.lock = Some((state.clone(), owners::LOCK)));
    survey.launches.append(&mut launches);
    Some(recorded)
}

fn describe(
    view: &View,
    label: Label,
    file: &Entry,
    fields: &Fields,
    whose: Whose<'_>,
    leases: &[&str],
) -> Result<Launch, String> {
    let (pid, start) = (fields.target("pid")?, fields.get("start_time")?);
    let owner = owners::recorded(Role::Owner, fields.get("owner_pid")?, fields.get("owner_start_time")?);
    let profile = fields.get::<PathBuf>("user_data_dir").ok().filter(|path| path.is_absolute());
    let profile = profile.ok_or("`user_data_dir` is not an absolute path")?;
    let origin = view.origin_of(fields.get::<Option<String>>("ns")?.as_deref());
    let leases = leases::of_record(view, file.root(), leases, origin);
    let lasting = || Folder::Lasting(NamedFolder { path: view.real_path(&profile), id: view.id_of(&profile) });
    // A container knows the same home by another path.
    let theirs = fields.get::<PathBuf>("home_key").ok().filter(|_| origin != Origin::Here);
    let inside = theirs.and_then(|theirs| profile.strip_prefix(theirs).ok()).unwrap_or(&profile);
    let folder = match whose {
        _ if fields.get::<Option<bool>>("ephemeral")? != Some(true) => Ok(lasting()),
        Whose::Home(home) => ephemeral(view, home, &home.join(inside)),
        Whose::Shared(_) => Err(Doubt::OutsideRoot.because("it says ephemeral, but a shared profile never is")),
    };
    let cause = Cause::OwnerDead.because(format!("its owner (pid {}) is dead", owner.pid));
    let terms = Terms { owners: vec![owner], doubt: leases.doubt.or(folder.clone().err()), ..Terms::of(cause) };
    let folder = folder.unwrap_or_else(|_| lasting());
    let parts = Parts {
        main: Some(Main { pid, start, command: Command::Profile(folder.named()) }),
        folders: vec![folder],
        files: leases.files.into_iter().chain([file.clone()]).collect(),
        ..Parts::default()
    };
    let label = Label { pid: Some(pid), ..label };
    let mut launch = record_file::from_origin(view, origin, file, Launch { label, terms, parts });
    // A holder in this namespace keeps even a foreign record.
    launch.terms.owners.extend(leases.holders);
    crate::sources::browser_harness::add_daemons(view, &mut launch);
    Ok(launch)
}

/// The folder at `path`, if that is a direct child of the home's ephemeral root.
fn ephemeral(view: &View, home: &Path, path: &Path) -> Sure<Folder> {
    let spelled = home.join(HERMES_PROFILES);
    let real = view.real_path(&spelled);
    let why = || format!("it says ephemeral, but {} is no folder directly in {}", path.display(), real.display());
    let outside = || Doubt::OutsideRoot.because(why());
    let is_in_it = path.parent().is_some_and(|parent| view.real_path(parent) == real);
    let name = path.file_name().filter(|_| is_in_it).ok_or_else(outside)?;
    let root = view.root(&spelled, Trust::Private).map_err(|rejection| {
        let doubt = unsafe_dir(&spelled, &rejection);
        Finding { message: format!("{}: {}", real.display(), doubt.message), ..doubt }
    })?;
    match root.map_or(Ok(None), |root| view.child(&root, name, machine::Kind::Directory)) {
        Ok(entry) => Ok(entry.map_or_else(|| Folder::Absent(real.join(name)), Folder::SingleUse)),
        Err(Rejection::Symlink | Rejection::NotA(_)) => Err(outside()),
        Err(rejection) => Err(unsafe_dir(path, &rejection)),
    }
}
