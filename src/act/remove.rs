//! Removes a launch's folders and files, once its processes are gone.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::prove::{FRESH, Views};
use super::{Proof, Size};
use crate::decide::Condemned;
use crate::engines::{COOKIE, SOCKET};
use crate::launch::{Folder, Launch};
use crate::os::fs::{Entry, Kind, Meta, Rejection, Root, Trust};
use crate::os::{Fact, signal, unix};
use crate::sources::{Context, owned_records};
use crate::tools;

/// How long to wait for a user that is being stopped too.
const DOOMED_WAIT: Duration = Duration::from_secs(8);

pub fn folders(condemned: &Condemned, views: &Views, proof: &mut Proof) {
    let launch = condemned.launch();
    if launch.parts.folders.iter().any(|folder| folder.entry().is_some())
        && let Some(why) = user(condemned, views).unwrap_or_else(|unknown| Some(unknown.0))
    {
        return proof.left_behind.push(format!("the folder stays: {why}"));
    }
    for path in &condemned.socket_folders {
        if let Err(Rejection::Unreadable(error)) = socket_folder(path, launch) {
            proof.left_behind.push(format!("{}: {error}", path.display()));
        }
    }
    for folder in launch.parts.folders.iter().filter(|folder| folder.is_disposable()) {
        let (path, removed) = (folder.path(), folder.entry().map(Entry::remove_tree).unwrap_or_default());
        let is_missing = || Meta::of(&path).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        let is_there = || folder.entry().map_or_else(|| !is_missing(), Entry::name_is_taken);
        proof.freed += Size { disk: removed.bytes, partial: removed.bytes_are_partial.into(), ..Size::default() };
        let failure =
            removed.failure.map(|(inside, error)| format!("{}: {error}", path.with_file_name(inside).display()));
        proof.left_behind.extend(failure.or_else(|| is_there().then(|| format!("{} is back", path.display()))));
    }
}

/// Who uses one of its folders now, in words.
fn user(condemned: &Condemned, views: &Views) -> Fact<Option<String>> {
    let now = Instant::now();
    let users_in = |look: Arc<Context>| condemned.folder_users(&look.view, || owned_records(&look));
    let mut users = users_in(views.of_references(now.checked_sub(FRESH).unwrap_or(now)))?;
    let mut doomed = users.iter().filter_map(|user| user.process).filter(|user| condemned.is_doomed(*user)).peekable();
    if doomed.peek().is_some() && doomed.all(|user| signal::await_exit(user, now + DOOMED_WAIT)) {
        users = users_in(views.of_references(Instant::now()))?;
    }
    Ok(users.into_iter().next().map(|user| user.doing))
}

/// Stops at the first that stays, so that the record outlives the rest. If a daemon still listens among them, they
/// are that daemon's, and only the record goes.
pub fn files(Launch { label, parts, .. }: &Launch, proof: &mut Proof) {
    let is_served = |file: &Entry| file.meta().kind() == Kind::Socket && may_be_listened_on(&file.way());
    let are_in_use = parts.files.iter().any(is_served);
    let mut own = parts.files.iter().filter(|file| !are_in_use || Some(file.path()) == label.record);
    proof.left_behind.extend(own.find_map(|file| Some(format!("{}: {}", file.path().display(), file.unlink().err()?))));
}

/// Only a link in the profile says that this folder is the browser's, so only its two known entries go.
/// One that is not ours, is listened in, or holds anything else is left alone.
fn socket_folder(path: &Path, launch: &Launch) -> Result<(), Rejection> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    // A temp root that only the browser could see is reached through the one that holds its profile.
    let beside =
        launch.parts.folders.iter().filter_map(Folder::entry).map(Entry::root).find(|root| root.path == parent);
    let root = beside.map_or_else(|| Root::open(parent, Trust::Temp), |root| Ok(Some(root.clone())))?;
    let Some(folder) = root.map(|root| root.entry(name)).transpose()?.flatten() else { return Ok(()) };
    let inside = folder.clone().of_kind(Kind::Directory)?.as_root()?;
    let (socket, cookie) = (inside.entry(SOCKET)?, inside.entry(COOKIE)?);
    let is_a_browsers = socket.iter().all(|socket| socket.meta().kind() == Kind::Socket)
        && cookie.iter().all(|cookie| cookie.meta().kind() == Kind::Symlink)
        && (socket.is_some() || tools::purpose_of(path) == Some(tools::Purpose::EngineTemp));
    if !is_a_browsers || may_be_listened_on(&path.join(SOCKET)) {
        return Ok(());
    }
    Ok([cookie, socket, Some(folder)].iter().flatten().try_for_each(Entry::unlink)?)
}

fn may_be_listened_on(socket: &Path) -> bool {
    !matches!(unix::connect(socket), Ok(None))
}
