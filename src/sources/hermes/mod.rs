//! Hermes: its homes and their profiles, and the state of the browser profiles that they share.

mod bare_owner;
pub mod ephemeral;
mod leases;
mod lightpanda;
mod records;
mod sessions;
pub mod staged;

use std::io;
use std::path::{Path, PathBuf};

use super::{Context, Survey};
use crate::config::Settings;
use crate::launch::Reason;
use crate::os::fs::{Dir, Meta, Root, real_path};

pub const NAME: &str = "hermes";

const RECORDS: &str = "cache/browser/chromium-records";
const EPHEMERAL_ROOT: &str = "cache/browser/chromium";
const LOCKS_IN_STATE: &str = "hermes/gateway-locks";
const SHARED_PROFILES: &str = "browser-shared-profiles";

pub fn survey(context: &Context, survey: &mut Survey) {
    let settings = &context.settings;
    let named = settings.homes.is_some();
    for home in homes(settings) {
        survey.visit(NAME, home, named, move |context, home, survey| {
            read_root(home, named && !context.settings.is_worker, survey)
        });
    }
    sessions::survey(context, survey);
    if !named {
        visit_shared(&lock_dir(settings), None, survey);
    }
}

fn homes(settings: &Settings) -> Vec<PathBuf> {
    let usual = || {
        let mut homes = vec![settings.places.home.join(".hermes")];
        if let Some(current) = settings.places.variable("HERMES_HOME") {
            let root = current
                .parent()
                .filter(|parent| parent.ends_with("profiles"))
                .and_then(Path::parent)
                .map(Path::to_owned);
            homes
                .extend([current].into_iter().chain(root).filter(|home| *home != settings.places.home.join(".hermes")));
        }
        homes
    };
    settings.homes.clone().unwrap_or_else(usual)
}

fn lock_dir(settings: &Settings) -> PathBuf {
    settings
        .places
        .variable("HERMES_GATEWAY_LOCK_DIR")
        .unwrap_or_else(|| settings.places.state_home().join(LOCKS_IN_STATE))
}

/// Finds a home's profiles. Each is read apart, since any of them may be a symlink to a mount that hangs.
fn read_root(home: &Path, named: bool, survey: &mut Survey) {
    let profiles = home.join("profiles");
    survey.looked.push(home.to_owned());
    survey.watch(&profiles, "");
    if let Some((parent, name)) = home.parent().zip(home.file_name()) {
        survey.watch(parent, &name.to_string_lossy());
    }
    let is_missing = |error: &io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
    let unreadable = |error: io::Error| Reason::Unknown.because(format!("it could not be read: {error}"));
    match Dir::open(home) {
        Err(error) if is_missing(&error) && !named => return survey.watch(home.join(RECORDS), ""),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !named && Meta::of(home).is_err() => return,
        Err(error) => return survey.problem(home, unreadable(error)),
        Ok(_) => {}
    }
    let names = match Dir::open(&profiles).and_then(|dir| dir.names_where(is_profile_name)) {
        Err(error) if is_missing(&error) => Vec::new(),
        names => names.map_err(|error| survey.problem(&profiles, unreadable(error))).unwrap_or_default(),
    };
    for home in [home.to_owned()].into_iter().chain(names.iter().map(|name| profiles.join(name))) {
        survey.visit(NAME, home, named, read_home);
    }
}

fn is_profile_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 64 && name.starts_with(plain) && name.chars().all(|c| plain(c) || c == '_' || c == '-')
}

fn read_home(context: &Context, home: &Path, survey: &mut Survey) {
    let (records, root) = (home.join(RECORDS), home.join(EPHEMERAL_ROOT));
    survey.looked.push(home.to_owned());
    survey.watch(&records, "");
    survey.watch(&root, "");
    let state = survey.trusted(&records, Root::private(&records));
    let root = ephemeral::EphemeralRoot { path: real_path(&root), opened: survey.trusted(&root, Root::private(&root)) };
    let open_to_view =
        [&state, &root.opened].into_iter().flatten().flatten().filter(|root| root.meta().mode & 0o077 != 0);
    survey.loose.extend(open_to_view.map(|root| root.path().to_owned()));
    // Without its records, no folder of this home can be called unrecorded.
    let recorded = match &state {
        Ok(Some(state)) => records::read_folder(context, state, &records::Place::Home(home, &root), survey),
        Ok(None) => Some(records::Recorded::default()),
        Err(_) => None,
    };
    if let (Some(recorded), Ok(Some(root))) = (recorded, &root.opened) {
        ephemeral::read_unrecorded(context, home, root, state.ok().flatten().as_ref(), &recorded, survey);
    }
    lightpanda::read(context, home, survey);
    sessions::read_root(context, &home.join(sessions::IN_HOME), Some(home), survey);
    visit_shared(&home.join("home/.local/state").join(LOCKS_IN_STATE), None, survey);
    if context.settings.homes.is_some() {
        visit_shared(&lock_dir(&context.settings), Some(home.to_owned()), survey);
    }
}

/// With `only`, serves just the launches that this home made.
fn visit_shared(lock_dir: &Path, only: Option<PathBuf>, survey: &mut Survey) {
    survey.visit(NAME, lock_dir.join(SHARED_PROFILES), false, move |context, path, survey| {
        survey.watch(path, "");
        let Ok(Some(shared)) = survey.trusted(path, Root::private(path)) else { return };
        survey.looked.push(path.to_owned());
        for name in survey.names(&shared, |name| !name.starts_with('.')).unwrap_or_default() {
            let opened = shared.folder(&name).and_then(|entry| entry.map(|entry| entry.as_root()).transpose());
            if let Ok(Some(state)) = survey.trusted(&path.join(&name), opened) {
                survey.watch(path.join(&name), "");
                records::read_folder(context, &state, &records::Place::Shared(only.as_deref()), survey);
            }
        }
    });
}
