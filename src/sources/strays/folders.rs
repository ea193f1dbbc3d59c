//! What is left in one temp root: profiles that no process uses, and what the tools make beside them.

use std::collections::HashSet;

use super::NAME;
use super::sides::{self, Side};
use crate::chromium::profile;
use crate::launch::{Evidence, Folder, Launch, Measure, Owner, Reason};
use crate::os::fs::{Dir, Entry, FileId, Kind, Meta, Root};
use crate::os::unix::{self, Listener};
use crate::sources::{Context, Survey, browsers};

/// This user's folders with a known name, by kind.
#[derive(Default)]
struct Listing<'a> {
    /// Each with the tool that made it.
    profiles: Vec<(Entry, &'a str)>,
    socket_folders: Vec<Entry>,
    sides: Vec<Side>,
}

/// `launches` are the running browsers whose profiles are in `root`.
pub fn read(context: &Context, root: &Root, mut launches: Vec<Launch>, survey: &mut Survey) {
    survey.looked.push(root.path().to_owned());
    browsers::prefixes(&context.settings).for_each(|(_, prefix)| survey.watch(root.path(), prefix));
    let running = launches.iter().flat_map(|launch| &launch.folders).filter_map(|folder| folder.id).collect();
    let Listing { profiles, socket_folders, sides } = list(context, root, &running, survey);
    for (entry, tool) in profiles {
        launches.push(of_folder(entry, &format!("{tool} left this profile"), context));
    }
    let pairs = sides::pair(&sides, launches.iter().map(|launch| launch.folders.first()?.entry.as_ref()));
    for (side, profile) in sides.into_iter().zip(pairs) {
        match profile {
            Some(index) => launches[index].folders.push(Folder::ephemeral(side.entry)),
            None => launches.push(of_lone_side(side, context)),
        }
    }
    for entry in socket_folders.into_iter().filter(|entry| is_dead_socket_folder(entry, context)) {
        launches.push(of_folder(entry, "a browser left its socket's folder", context));
    }
    survey.launches.append(&mut launches);
}

/// The folder that the tool made beside `profile`, if one can be told.
pub fn beside(profile: &Entry, context: &Context) -> Option<Entry> {
    let listing = list(context, profile.root(), &[profile.meta().id].into(), &mut Survey::default());
    let profiles = [profile].into_iter().chain(listing.profiles.iter().map(|(entry, _)| entry));
    let position = sides::pair(&listing.sides, profiles.map(Some)).iter().position(|index| *index == Some(0))?;
    Some(listing.sides[position].entry.clone())
}

fn list<'a>(context: &'a Context, root: &Root, except: &HashSet<FileId>, survey: &mut Survey) -> Listing<'a> {
    let tool_of = |name: &str| browsers::tool_of(&context.settings, name);
    let is_known =
        |name: &str| name.starts_with(sides::ARTIFACTS) || profile::is_temp_name(name) || tool_of(name).is_some();
    let mut listing = Listing::default();
    for (name, entry) in survey.own_entries(root, is_known) {
        let Some(dir) = entry.open().ok().filter(|_| !except.contains(&entry.meta().id)) else { continue };
        if singleton_socket(&dir).is_some() {
            listing.socket_folders.push(entry);
        } else if let Some(side) = Side::of(&name, &entry, &dir) {
            listing.sides.push(side);
        } else if let Some(tool) = tool_of(&name) {
            listing.profiles.push((entry, tool));
        }
    }
    listing
}

fn of_lone_side(side: Side, context: &Context) -> Launch {
    let makers = sides::makers(&side, context);
    let mut launch = of_folder(side.entry, "a browser or its tool left this folder", context);
    match makers {
        Ok(makers) => launch.owners = makers.iter().map(|maker| Owner::exactly(maker.fingerprint())).collect(),
        Err(unknown) => launch.object(unknown),
    }
    launch
}

fn of_folder(entry: Entry, origin: &str, context: &Context) -> Launch {
    let cause = Reason::StrayDir.because(format!("{origin}, and nothing uses it"));
    let mut launch = Launch { evidence: Evidence::Guess, ..Launch::new(NAME, "folder", &entry.path(), cause) };
    launch.wait_for(
        context.settings.min_age,
        entry.meta().age(),
        Measure::FolderChanges,
        Reason::TooYoung.because("it has changed too recently"),
    );
    launch.folders.push(Folder::ephemeral(entry));
    launch
}

/// Every Chromium has such a folder, the user's own too, so one that is young or listened in is not even listed.
fn is_dead_socket_folder(entry: &Entry, context: &Context) -> bool {
    let (Ok(dir), Ok(browsers)) = (entry.open(), context.browsers()) else { return false };
    let Some(socket) = singleton_socket(&dir) else { return false };
    entry.meta().age() >= context.settings.min_age
        && context.settings.protect.covering(&entry.path()).is_none()
        && dir
            .names_where(|name| name != profile::SOCKET && name != profile::COOKIE)
            .is_ok_and(|others| others.is_empty())
        && unix::listener_among(&socket, browsers.iter().map(|browser| browser.process.pid)).is_none()
        && Meta::of(&entry.path()).is_ok_and(|reachable| reachable.id == entry.meta().id)
        && unix::listener(&entry.path().join(profile::SOCKET)).is_ok_and(|listener| listener == Listener::Nobody)
}

fn singleton_socket(dir: &Dir) -> Option<Meta> {
    dir.meta(profile::SOCKET).ok()?.filter(|socket| socket.kind == Kind::Socket)
}
