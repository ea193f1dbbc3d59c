//! A folder of launch records: a home's own, or a shared profile's.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{NAME, leases, owners};
use crate::launch::{Cause, Command, Doubt, Finding, Folder, Kind, Label, Launch, Main, Owner, Parts, Role, Terms};
use crate::machine::{self, Entry, NamedFolder, Origin, Pid, Rejection, Root, Ticks, Trust, View};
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

/// The folders that the records speak of, the flawed records included.
#[derive(Default)]
pub struct Recorded {
    names: HashSet<OsString>,
    /// A record's name starts with a digest of its folder's path.
    digests: HashSet<String>,
}

impl Recorded {
    pub fn has(&self, folder: &Path) -> bool {
        folder.file_name().is_some_and(|name| self.names.contains(name))
            || self.digests.contains(&text::digest(folder.as_os_str().as_bytes(), 16))
    }
}

struct BrowserRecord {
    owner: Owner,
    pid: Pid,
    start: Option<Ticks>,
    profile: PathBuf,
    home: Option<PathBuf>,
    ephemeral: bool,
    origin: Origin,
}

/// `None` when the folder cannot be listed.
pub fn read_folder(view: &View, state: &Root, whose: Whose<'_>, survey: &mut Survey) -> Option<Recorded> {
    let names = survey.names(view, state.way())?;
    let mut leases = leases::by_record(&names);
    let (mut recorded, mut launches): (Recorded, Vec<Launch>) = Default::default();
    let label =
        |kind: Kind, name: &str, home: Option<&Path>| Label::of_record(NAME, kind, state.path().join(name), home);
    for (name, stem) in names.iter().filter_map(|name| Some((name, name.strip_suffix(".json")?))) {
        let (lease_names, mut home) = (leases.remove(stem).unwrap_or_default(), None);
        let read = record_file::read(view, state, name, |fields| {
            let profile: Option<PathBuf> = fields.get("user_data_dir").ok();
            recorded.names.extend(profile.as_deref().and_then(Path::file_name).map(OsString::from));
            home = fields.get::<PathBuf>("home_key").ok();
            parse(view, &fields)
        });
        recorded.digests.extend(name.get(..16).map(str::to_owned));
        let home = match whose {
            Whose::Home(home) => Some(home),
            Whose::Shared(None) => home.as_deref(),
            Whose::Shared(Some(only)) if home.is_some_and(|home| view.real_path(&home) == view.real_path(only)) => {
                Some(only)
            }
            Whose::Shared(Some(_)) => continue,
        };
        launches.extend(read.map(|read| match read {
            Ok((file, record)) => describe(view, label(Kind::Browser, name, home), &file, &record, whose, &lease_names),
            Err(flaw) => flaw.launch(label(Kind::Browser, name, home)),
        }));
    }
    for name in leases.into_values().flatten() {
        launches.extend(match whose {
            Whose::Home(home) => leases::without_record(view, state, name, label(Kind::Lease, name, Some(home))),
            Whose::Shared(None) => leases::without_record(view, state, name, label(Kind::Lease, name, None)),
            Whose::Shared(Some(_)) => None,
        });
    }
    let locked = |launch: Launch| Launch {
        terms: Terms { lock: Some((state.clone(), owners::LOCK)), ..launch.terms },
        ..launch
    };
    survey.launches.extend(launches.into_iter().map(locked));
    Some(recorded)
}

fn parse(view: &View, fields: &Fields) -> Result<BrowserRecord, String> {
    let profile = fields.get::<PathBuf>("user_data_dir").ok().filter(|path| path.is_absolute());
    Ok(BrowserRecord {
        pid: fields.target("pid")?,
        start: fields.get("start_time")?,
        owner: owners::recorded(Role::Owner, fields.get("owner_pid")?, fields.get("owner_start_time")?),
        profile: profile.ok_or("`user_data_dir` is not an absolute path")?,
        home: fields.get("home_key").ok(),
        ephemeral: fields.get::<Option<bool>>("ephemeral")? == Some(true),
        origin: view.origin_of(fields.get::<Option<String>>("ns")?.as_deref()),
    })
}

fn describe(
    view: &View,
    label: Label,
    file: &Entry,
    record: &BrowserRecord,
    whose: Whose<'_>,
    leases: &[&str],
) -> Launch {
    let (label, origin) = (Label { pid: Some(record.pid), ..label }, record.origin);
    let leases = leases::of_record(view, file.root(), leases, origin);
    let lasting =
        || Folder::Lasting(NamedFolder { path: view.real_path(&record.profile), id: view.id_of(&record.profile) });
    let folder = match whose {
        _ if !record.ephemeral => Ok(lasting()),
        // A container knows the same home by another path.
        Whose::Home(home) => match record.home.iter().find_map(|theirs| record.profile.strip_prefix(theirs).ok()) {
            Some(inside) if origin != Origin::Here => ephemeral(view, home, &home.join(inside)),
            _ => ephemeral(view, home, &record.profile),
        },
        Whose::Shared(_) => Err(Doubt::OutsideRoot.because("it says ephemeral, but a shared profile never is")),
    };
    let terms = Terms {
        doubt: leases.doubt.or(folder.clone().err()),
        ..Terms::of(Cause::OwnerDead.because(format!("its owner (pid {}) is dead", record.owner.pid)))
    };
    let folder = folder.unwrap_or_else(|_| lasting());
    let parts = Parts {
        main: Some(Main { pid: record.pid, start: record.start, command: Command::Profile(folder.named()) }),
        folders: vec![folder],
        files: leases.files.into_iter().chain([file.clone()]).collect(),
        ..Parts::default()
    };
    let launch = record_file::from_origin(view, origin, file, Launch { label, terms, parts });
    // A holder in this namespace keeps even a foreign record.
    let owners = (origin == Origin::Here).then_some(record.owner).into_iter().chain(leases.holders).collect();
    Launch { terms: Terms { owners, ..launch.terms }, ..launch }
}

/// The folder at `path`, if that is a direct child of the home's ephemeral root.
fn ephemeral(view: &View, home: &Path, path: &Path) -> Result<Folder, Finding<Doubt>> {
    let (spelled, real) = (home.join(HERMES_PROFILES), view.real_path(&home.join(HERMES_PROFILES)));
    let outside = || {
        Doubt::OutsideRoot.because(format!(
            "it says ephemeral, but {} is no folder directly in {}",
            path.display(),
            real.display()
        ))
    };
    let (_, name) =
        path.parent().zip(path.file_name()).filter(|(parent, _)| view.real_path(parent) == real).ok_or_else(outside)?;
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
