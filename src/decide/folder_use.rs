//! The rule for a folder: it is in use when any process refers to it or to anything in it, in any way.

use std::path::PathBuf;

use itertools::Itertools;

use super::exceptions;
use super::facts::Outsider;
use super::family::Family;
use super::ports::Server;
use crate::launch::{Cause, Folder, Launch};
use crate::machine::{CLOCK_MARGIN, Entry, Fact, Pid, References, Sight, Stat, Trust, View, Way};
use crate::tools;

/// Who uses the folders of a launch whose own processes are gone.
pub fn of(view: &View, launch: &Launch) -> Fact<Vec<Outsider>> {
    let mut users: Vec<Outsider> = Vec::new();
    for folder in &launch.parts.folders {
        let mut paths = vec![folder.path()];
        for sight in view.mounts()?.showing(&folder.path()) {
            match sight {
                Sight::At(alias) => paths.push(alias),
                Sight::Mounted(viewer, place) => {
                    let does = format!("has the folder mounted at {}", place.display());
                    users.push(Outsider::named_if_alive(view, viewer, &does));
                }
            }
        }
        users.extend(referrers(view, &*view.references()?, paths.iter().unique()));
        let held = folder.entry().map(|entry| view.held_in(entry)).transpose()?.flatten();
        users.extend(held.map(|file| Outsider::unnamed(format_args!("holds {}, or may", file.display()))));
        users.extend(locker(view, launch, folder)?);
    }
    Ok(users)
}

/// Tells whether another launch names a folder that would go with this one, or a folder in one.
pub fn names_a_folder_of(launch: &Launch) -> impl Fn(&Launch) -> bool {
    let own: Vec<PathBuf> = launch.parts.folders.iter().filter_map(Folder::entry).map(Entry::path).collect();
    move |Launch { parts, .. }| {
        let mut paths = parts.folders.iter().map(Folder::path).chain(parts.reserved.clone());
        paths.any(|path| own.iter().any(|own| path.starts_with(own)))
    }
}

/// The owners of those `records` that name one of its folders.
pub fn owners<'a>(view: &View, launch: &Launch, records: impl Iterator<Item = &'a Launch>) -> Vec<Outsider> {
    let names_a_folder = names_a_folder_of(launch);
    Outsider::owners_of(view, records.filter(|it| names_a_folder(it)), "owns the folder by a later record")
}

/// Whatever drives a browser removes its temp folders as it stops, so it may not even be asked while others use them.
pub fn while_running(view: &View, launch: &Launch, family: &Family, servers: &[Server<'_>]) -> Fact<Vec<Outsider>> {
    let own: Vec<PathBuf> = launch.parts.folders.iter().filter_map(Folder::entry).map(Entry::path).collect();
    let mut at_stake: Vec<PathBuf> = Vec::new();
    for Server { process, profiles, .. } in servers.iter().filter(|server| !server.profiles.is_empty()) {
        let Some(driver) = family.members.iter().find(|it| process.parent == Some(it.pid)) else { continue };
        let profiles = profiles.iter().map(|profile| profile.path.clone());
        at_stake.extend(profiles.filter(|profile| tools::purpose_of(profile).is_some() || own.contains(profile)));
        at_stake.extend(own.iter().filter(|folder| tools::purpose_of(folder).is_some()).cloned());
        at_stake.extend(artifacts(view, driver, process).unwrap_or_default());
    }
    if at_stake.is_empty() {
        return Ok(Vec::new());
    }
    // A browser's own processes are most of the reading. Only the first launch gets one to itself, so there are two at most.
    let members: Vec<Pid> = family.members.iter().map(|member| member.pid).collect();
    let is_first = *view.once("first running family", || Ok(members.clone()))? == members;
    let references = if is_first { view.references_besides(members)? } else { view.references()? };
    let mut users = referrers(view, &references, at_stake.iter().unique());
    users.retain(|user| !family.has(view, user));
    Ok(users)
}

/// The folders for downloads and videos that came to the driver's temp root between its start and its browser's.
fn artifacts(view: &View, driver: &Stat, browser: &Stat) -> Option<Vec<PathBuf>> {
    let temp = view.environment(driver.pid).unwrap_or_default().path("TMPDIR").unwrap_or("/tmp".into());
    let all = view.entries(&view.root(&temp, Trust::Temp).ok()??, &[tools::ARTIFACTS.to_owned()]).ok()?;
    let meanwhile = driver.start.minus(CLOCK_MARGIN)..=browser.start.plus(CLOCK_MARGIN);
    let born = |folder: &Entry| Some(view.moment_of(view.birth(folder).ok()?.time?));
    let may_be_its = |folder: &&Entry| born(folder).is_none_or(|at| meanwhile.contains(&at));
    Some(all.iter().map(|(_, folder)| folder).filter(may_be_its).map(Entry::path).collect())
}

fn referrers<'a>(view: &View, references: &References, folders: impl Iterator<Item = &'a PathBuf>) -> Vec<Outsider> {
    let does = |way: Way| match way {
        Way::WorkingDirectory => "has its working directory in the folder",
        Way::Descriptor | Way::Mapping => "runs or has open a file in the folder",
        Way::Argument | Way::Word => "has the folder in its command line",
    };
    let mut users: Vec<Outsider> = Vec::new();
    for folder in folders {
        let counts = |&(pid, way): &(Pid, Way)| !exceptions::cover_reference(view, pid, way, folder);
        let named = |(pid, way): (Pid, Way)| Outsider::named(view, pid, does(way));
        users.extend(references.within(folder).filter(counts).filter_map(named));
    }
    users
}

/// Whoever a browser's lock in the folder names. The host and the pid in a foreign one mean nothing here.
fn locker(view: &View, launch: &Launch, folder: &Folder) -> Fact<Option<Outsider>> {
    let lock = view.profile(&folder.way())?.lock.filter(|_| launch.terms.cause.reason != Cause::Foreign);
    let Some((host, pid, written)) = lock else { return Ok(None) };
    if host != view.host.name {
        let doing = format!("the profile is locked by pid {pid} on the host {host}");
        return Ok(Some(Outsider { process: None, doing }));
    }
    // The launch's own lock stays its own, whatever has that pid now; so does one that is older than the process.
    let is_its_own = launch.parts.is_main(pid);
    let could_have_written =
        !is_its_own && view.living(pid)?.is_some_and(|named| named.start <= view.latest_writer(written));
    Ok(Outsider::named(view, pid, "is named by the profile's lock").filter(|_| could_have_written))
}
