//! Read-only walks over a tree: how large it is, when it last changed, and what is held in it.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::dir::Item;
use super::lock::is_locked;
use super::{Dir, Meta};
use crate::os::platform::fs::is_open_elsewhere;
use crate::os::{host, is_exhaustion, unix};

const DEEPEST: usize = 64;

/// The bytes that a tree takes on disk, and whether it was too large or too closed to measure whole.
pub fn disk_usage(top: &Dir, most_entries: u64) -> (u64, bool) {
    let (mut bytes, mut seen): (u64, u64) = (0, 0);
    let is_one_too_many = |dir: &Dir, _: &Path, item: &Item| {
        bytes += dir.meta(&item.name)?.map_or(0, |meta| meta.disk);
        seen += 1;
        Ok(seen >= most_entries)
    };
    let is_partial = !matches!(find(top, Path::new(""), |_| true, is_one_too_many), Ok(None));
    (bytes, is_partial)
}

/// The latest `date` of anything in a tree. The walk ends at the first that is past `enough`.
pub fn last_change(top: &Dir, date: fn(&Meta) -> SystemTime, enough: SystemTime) -> io::Result<SystemTime> {
    let mut last = date(&top.own_meta()?);
    let is_recent = |dir: &Dir, _: &Path, item: &Item| {
        last = dir.meta(&item.name)?.map_or(last, |meta| last.max(date(&meta)));
        Ok(last > enough)
    };
    find(top, Path::new(""), |_| true, is_recent).map(|_| last)
}

/// Something in the tree at `path` that is open, is locked or has a socket bound to it, whoever holds it. Another
/// user's file cannot be tried, and counts if that user `may_hold` it.
pub fn find_held(top: &Dir, path: &Path, may_hold: impl Fn(u32) -> bool) -> io::Result<Option<PathBuf>> {
    let is_in_use = |dir: &Dir, place: &Path, Item { name, kind, .. }: &Item| match kind {
        FileType::Socket => unix::is_bound(dir.as_fd(), place, name),
        // Twice, since another sweep has it open for just an instant.
        FileType::RegularFile => Ok(is_held(dir, name, &may_hold)? && is_held(dir, name, &may_hold)?),
        FileType::Directory => is_locked(dir.child(name)?),
        _ => Ok(false),
    };
    // What cannot be opened is for the removal to deal with.
    if is_locked(top.child(".".as_ref())?)? {
        Ok(Some(path.to_owned()))
    } else {
        find(top, path, is_exhaustion, is_in_use)
    }
}

fn is_held(dir: &Dir, name: &OsStr, may_hold: impl Fn(u32) -> bool) -> io::Result<bool> {
    let file = passing_over(is_exhaustion, dir.open_file(name.as_ref()))?;
    if let Some(is_open) = file.as_ref().and_then(|file| is_open_elsewhere(file.as_fd())) {
        return Ok(is_open);
    }
    Ok(file.map_or(Ok(false), is_locked)?
        || dir.meta(name)?.is_some_and(|meta| meta.uid != host::uid() && may_hold(meta.uid)))
}

/// The first thing in the tree at `path` that passes `test`, which gets its folder and that folder's path.
/// Each folder is opened anew from the top, so that depth costs no descriptors.
fn find(
    top: &Dir,
    path: &Path,
    is_fatal: fn(&io::Error) -> bool,
    mut test: impl FnMut(&Dir, &Path, &Item) -> io::Result<bool>,
) -> io::Result<Option<PathBuf>> {
    let mut folders = vec![PathBuf::new()];
    while let Some(inside) = folders.pop() {
        let opened = match inside.iter().try_fold(top.child(".".as_ref())?, |above, name| above.child(name)) {
            Err(Errno::NOENT | Errno::XDEV) => continue,
            Ok(_) if inside.iter().count() == DEEPEST => {
                Err(io::Error::other(format!("it is more than {DEEPEST} folders deep")))
            }
            opened => opened.map_err(io::Error::from),
        };
        let (Some(dir), place) = (passing_over(is_fatal, opened)?, path.join(&inside)) else { continue };
        for item in dir.items()? {
            let item = item?;
            if passing_over(is_fatal, test(&dir, &place, &item))? == Some(true) {
                return Ok(Some(place.join(item.name)));
            }
            folders.extend(item.kind.is_dir().then(|| inside.join(item.name)));
        }
    }
    Ok(None)
}

fn passing_over<T>(is_fatal: fn(&io::Error) -> bool, read: io::Result<T>) -> io::Result<Option<T>> {
    read.map(Some).or_else(|error| if is_fatal(&error) { Err(error) } else { Ok(None) })
}
