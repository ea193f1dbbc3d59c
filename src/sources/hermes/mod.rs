//! Hermes: its homes and their profiles, and the state of the browser profiles that they share.

mod leases;
mod lightpanda;
mod owners;
mod records;
mod sessions;
pub mod unrecorded;

use std::path::{Path, PathBuf};

use itertools::{Itertools, chain};

use super::survey::{Place, unsafe_dir};
use super::{Context, Survey};
use crate::config::Settings;
use crate::machine::{Kind, Trust, Unknown, View};
use crate::tools::{HERMES_PROFILES, HERMES_RECORDS};

pub const NAME: &str = "hermes";

const LOCKS_IN_STATE: &str = "hermes/gateway-locks";
const SHARED_PROFILES: &str = "browser-shared-profiles";

pub fn survey(context: &Context, survey: &mut Survey) {
    let settings = &context.settings;
    let named = settings.homes.is_some();
    for home in homes(settings) {
        survey.visit(NAME, Place::Records { path: home, named }, move |context, home, survey| {
            read_root(&context.view, home, named && !context.settings.is_worker, survey)
        });
    }
    sessions::survey(context, survey);
    if !named {
        visit_shared(&lock_dir(settings), None, survey);
    }
}

fn homes(settings: &Settings) -> Vec<PathBuf> {
    let current = settings.places.variable("HERMES_HOME");
    let profiles = current.as_deref().and_then(Path::parent).filter(|parent| parent.ends_with("profiles"));
    let root = profiles.and_then(Path::parent).map(Path::to_owned);
    settings.homes.clone().unwrap_or(chain!([settings.places.home.join(".hermes")], root, current).dedup().collect())
}

fn lock_dir(Settings { places, .. }: &Settings) -> PathBuf {
    places.variable("HERMES_GATEWAY_LOCK_DIR").unwrap_or_else(|| places.state_home().join(LOCKS_IN_STATE))
}

/// Finds a home's profiles. Each is read apart, since any of them may be a symlink to a mount that hangs.
fn read_root(view: &View, home: &Path, named: bool, survey: &mut Survey) {
    let profiles = home.join("profiles");
    survey.looked.insert(home.to_owned());
    survey.watch(&profiles, "");
    match view.meta(home) {
        Ok(None) if named => {
            return survey.problem(home, Unknown("it could not be read: there is no such folder".to_owned()));
        }
        Ok(None) => return survey.watch(home.join(HERMES_RECORDS), ""),
        // Many a system account may not enter its own home.
        Err(_) if !named && home.parent().is_some_and(|above| view.names(above).is_err()) => return,
        _ if survey.names(view, home).is_none() => return,
        _ => {}
    }
    let names = survey.names(view, &profiles).into_iter().flatten().filter(|name| is_profile_name(name));
    for path in [home.to_owned()].into_iter().chain(names.map(|name| profiles.join(name))) {
        survey.visit(NAME, Place::Records { path, named }, read_home);
    }
}

fn is_profile_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 64 && name.starts_with(plain) && name.chars().all(|c| plain(c) || c == '_' || c == '-')
}

fn read_home(context: &Context, home: &Path, survey: &mut Survey) {
    let (view, records, profiles) = (&context.view, home.join(HERMES_RECORDS), home.join(HERMES_PROFILES));
    survey.looked.insert(home.to_owned());
    survey.watch(&records, "");
    survey.watch(&profiles, "");
    let (state, root) = (survey.root(view, &records, Trust::Private), survey.root(view, &profiles, Trust::Private));
    let open_to_view = [&state, &root].into_iter().flatten().flatten().filter(|root| root.meta.mode & 0o077 != 0);
    survey.loose.extend(open_to_view.map(|root| root.path.clone()));
    // Without its records, no folder of this home can be called unrecorded.
    let recorded = match &state {
        Ok(Some(state)) => records::read_folder(view, state, records::Whose::Home(home), survey),
        Ok(None) => Some(records::Recorded::default()),
        Err(_) => None,
    };
    if let (Some(recorded), Ok(Some(root))) = (recorded, &root) {
        unrecorded::read(view, home, root, state.ok().flatten().as_ref(), &recorded, survey);
    }
    lightpanda::read(view, home, survey);
    sessions::read_root(context, &home.join(sessions::IN_HOME), Some(home), survey);
    visit_shared(&home.join("home/.local/state").join(LOCKS_IN_STATE), None, survey);
    if context.settings.homes.is_some() {
        visit_shared(&lock_dir(&context.settings), Some(home.to_owned()), survey);
    }
}

/// With `only`, serves just the launches that this home made.
fn visit_shared(lock_dir: &Path, only: Option<PathBuf>, survey: &mut Survey) {
    let place = Place::Records { path: lock_dir.join(SHARED_PROFILES), named: false };
    survey.visit(NAME, place, move |Context { view, .. }, path, survey| {
        survey.watch(path, "");
        let Ok(Some(shared)) = survey.root(view, path, Trust::Private) else { return };
        survey.looked.insert(path.to_owned());
        for name in survey.names(view, &shared.way).into_iter().flatten().filter(|name| !name.starts_with('.')) {
            let path = path.join(&name);
            let entry = view.child(&shared, &name, Kind::Directory);
            match entry.and_then(|entry| entry.map(|entry| view.as_root(&entry)).transpose()) {
                Ok(Some(state)) => {
                    survey.watch(path, "");
                    records::read_folder(view, &state, records::Whose::Shared(only.as_deref()), survey);
                }
                Ok(None) => {}
                Err(rejection) => survey.problem(&path, unsafe_dir(&path, &rejection)),
            }
        }
    });
}
