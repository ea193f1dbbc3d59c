//! Removes a launch's folders and files, once its processes are gone.

use std::path::Path;
use std::time::Instant;

use super::prove::Lookout;
use super::{Order, Proof};
use crate::chromium::profile::{COOKIE, SOCKET};
use crate::facts;
use crate::launch::Launch;
use crate::os::fs::{Entry, Kind, Rejection, Root};
use crate::os::snapshot::FRESH;
use crate::os::unix;

pub fn folders(order: &Order, lookout: &Lookout, proof: &mut Proof) {
    let launch = &order.launch;
    if launch.folders.iter().any(|folder| folder.entry.is_some()) {
        let now = Instant::now();
        match facts::users_of(launch, &lookout.after(now.checked_sub(FRESH).unwrap_or(now))) {
            Ok(users) => {
                proof.left_behind.extend(users.first().map(|user| format!("the folder stays: {}", user.doing)))
            }
            Err(unknown) => proof.left_behind.push(format!("the folder stays: {unknown}")),
        }
        if !proof.left_behind.is_empty() {
            return;
        }
    }
    for path in &order.socket_folders {
        if let Err(Rejection::Unreadable(error)) = socket_folder(path, launch) {
            proof.left_behind.push(format!("{}: {error}", path.display()));
        }
    }
    for folder in launch.folders.iter().filter(|folder| folder.ephemeral) {
        let is_there = || {
            folder
                .entry
                .as_ref()
                .map_or_else(|| folder.open().map_or(true, |dir| dir.is_some()), |entry| entry.name_is_taken())
        };
        let removed = folder.entry.as_ref().map(|entry| entry.remove_tree()).unwrap_or_default();
        proof.freed.disk += removed.bytes;
        proof.freed.disk_is_partial |= removed.bytes_are_partial;
        match removed.failure {
            Some((inside, error)) => {
                proof.left_behind.push(format!("{}: {error}", folder.path.with_file_name(inside).display()))
            }
            None if is_there() => proof.left_behind.push(format!("{} is back", folder.path.display())),
            None => {}
        }
    }
}

/// Stops at the first that stays, so that the record outlives the rest.
pub fn files(launch: &Launch, proof: &mut Proof) {
    let failure =
        launch.files.iter().find_map(|file| Some(format!("{}: {}", file.path().display(), file.unlink().err()?)));
    proof.left_behind.extend(failure);
}

/// Only a link in the profile says that this folder is the browser's, so only its two known entries go.
/// One that is not ours, is listened in, or holds anything else is left alone.
fn socket_folder(path: &Path, launch: &Launch) -> Result<(), Rejection> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    // A temp root that only the browser could see is reached through the one that holds its profile.
    let beside = launch
        .folders
        .iter()
        .find(|folder| folder.path.parent() == Some(parent))
        .and_then(|folder| folder.entry.as_ref());
    let root = beside.map_or_else(|| Root::temp(parent), |entry| Ok(Some(entry.root().clone())))?;
    let Some(folder) = root.map(|root| root.folder(name)).transpose()?.flatten() else { return Ok(()) };
    let inside = folder.as_root()?;
    let (socket, cookie) = (inside.entry(SOCKET)?, inside.entry(COOKIE)?);
    let is_chromiums = socket.iter().all(|socket| socket.meta().kind == Kind::Socket)
        && cookie.iter().all(|cookie| cookie.meta().kind == Kind::Symlink)
        && (socket.is_some() || crate::chromium::profile::is_temp_name(&name.to_string_lossy()));
    if !is_chromiums || !matches!(unix::connect(&path.join(SOCKET)), Ok(None)) {
        return Ok(());
    }
    Ok([cookie, socket, Some(folder)].iter().flatten().try_for_each(Entry::unlink)?)
}
