//! A folder of Chromium launch records: a home's own, or a shared profile's.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::ephemeral::EphemeralRoot;
use super::{NAME, leases};
use crate::launch::{Command, Folder, Launch, Owner, Reason, Role, Start};
use crate::os::fs::{Root, real_path};
use crate::os::host::Origin;
use crate::os::process::{Pid, Ticks};
use crate::sources::record_file::{self, Fields, Flaw, Record};
use crate::sources::{Context, Survey};
use crate::text;

pub const LOCK: &str = ".holders.lock";

pub enum Place<'a> {
    Home(&'a Path, &'a EphemeralRoot),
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
    scope: Option<String>,
}

/// `None` when the folder cannot be listed.
pub fn read_folder(context: &Context, state: &Root, place: &Place<'_>, survey: &mut Survey) -> Option<Recorded> {
    let names = survey.names(state, |name| name.ends_with(".json") || name.ends_with(leases::SUFFIX))?;
    let mut leases = leases::by_record(&names);
    let mut recorded = Recorded::default();
    for (name, stem) in names.iter().filter_map(|name| Some((name, name.strip_suffix(".json")?))) {
        let lease_names = leases.remove(stem).unwrap_or_default();
        let Some(read) = record_file::read(state, name) else { continue };
        let field = |key: &str| read.as_ref().ok().and_then(|record| record.fields.text(key).ok()?).map(Path::new);
        recorded.names.extend(field("user_data_dir").and_then(Path::file_name).map(OsString::from));
        recorded.digests.extend(name.get(..16).map(str::to_owned));
        let home = match *place {
            Place::Home(home, _) => Some(home),
            Place::Shared(None) => field("home_key"),
            Place::Shared(Some(only)) if field("home_key").is_some_and(|home| real_path(home) == real_path(only)) => {
                Some(only)
            }
            Place::Shared(Some(_)) => continue,
        };
        let mut launch = in_folder(state, name, "browser", home);
        let parsed = read.and_then(|record| {
            let browser = parse(&record.fields).map_err(|why| Flaw::Refused(record_file::bad_record(name, why)))?;
            Ok((record, browser))
        });
        match parsed {
            Ok((record, browser)) => describe(&mut launch, context, record, browser, place, &lease_names),
            Err(flaw) => flaw.apply(&mut launch),
        }
        survey.launches.push(launch);
    }
    let home = match *place {
        Place::Home(home, _) => Some(home),
        Place::Shared(None) => None,
        Place::Shared(Some(_)) => return Some(recorded),
    };
    for name in leases.into_values().flatten() {
        survey.launches.extend(leases::without_record(context, state, name, in_folder(state, name, "lease", home)));
    }
    Some(recorded)
}

fn in_folder(state: &Root, name: &str, noun: &'static str, home: Option<&Path>) -> Launch {
    let path = state.path().join(name);
    let launch = Launch::new(NAME, noun, &path, Reason::OwnerDead.because("its owner is dead"));
    Launch { home: home.map(Path::to_owned), record: Some(path), lock: Some((state.clone(), LOCK)), ..launch }
}

fn parse(fields: &Fields) -> Result<BrowserRecord, String> {
    let profile = fields.text("user_data_dir")?.map(PathBuf::from).filter(|path| path.is_absolute());
    Ok(BrowserRecord {
        pid: fields.target("pid")?,
        start: fields.start("start_time")?,
        owner: owner(Role::Owner, fields.owner("owner_pid")?, fields.start("owner_start_time")?),
        profile: profile.ok_or("`user_data_dir` is not an absolute path")?,
        home: fields.text("home_key").ok().flatten().map(PathBuf::from),
        ephemeral: fields.flag("ephemeral")?,
        scope: fields.text("ns")?.map(str::to_owned),
    })
}

pub fn owner(role: Role, pid: Pid, start: Option<Ticks>) -> Owner {
    Owner { role, pid, start: start.map_or(Start::Unrecorded, Start::MaybeMisread) }
}

fn describe(
    launch: &mut Launch,
    context: &Context,
    record: Record,
    browser: BrowserRecord,
    place: &Place<'_>,
    leases: &[&str],
) {
    launch.set_main(browser.pid, browser.start, Command::Profile);
    launch.cause = Reason::OwnerDead.because(format!("its owner (pid {}) is dead", browser.owner.pid));
    let origin = match &context.scope {
        Ok(scope) => scope.origin_of(browser.scope.as_deref()),
        Err(unknown) => return launch.object(unknown.clone()),
    };
    if origin == Origin::Here {
        launch.owners.push(browser.owner);
    }
    for name in leases {
        leases::add(launch, context, record.entry.root(), name, origin);
    }
    let folder = match place {
        _ if !browser.ephemeral => Ok(Folder::persistent(&browser.profile)),
        // A container knows the same home by another path.
        Place::Home(home, root) => {
            match browser.home.iter().find_map(|theirs| browser.profile.strip_prefix(theirs).ok()) {
                Some(inside) if origin != Origin::Here => root.child(&home.join(inside)),
                _ => root.child(&browser.profile),
            }
        }
        Place::Shared(_) => Err(Reason::OutsideRoot.because("it says ephemeral, but a shared profile never is")),
    };
    let folder = folder.unwrap_or_else(|finding| {
        launch.object(finding);
        Folder::persistent(&browser.profile)
    });
    launch.folders.push(folder);
    record_file::treat_as_foreign(launch, origin, &record.entry);
    launch.files.push(record.entry);
}
