//! Read-only walks over a tree: how large it is, when it last changed, and what is held in it.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::lock::is_locked;
use super::{Dir, Meta};
use crate::os::platform::fs::is_open_elsewhere;
use crate::os::{host, is_exhaustion, unix};

const DEEPEST: usize = 64;

/// The bytes that a tree takes on disk, and whether it was too large or too closed to measure whole.
pub fn disk_usage(dir: &Dir, most_entries: u64) -> (u64, bool) {
    let (mut bytes, mut seen): (u64, u64) = (0, 0);
    let walked = walk(dir, 0, &mut |meta| {
        bytes += meta.disk;
        seen += 1;
        seen < most_entries
    });
    (bytes, !walked.unwrap_or(false))
}

/// The latest `date` of anything in a tree. The walk ends at the first that is past `enough`.
pub fn last_change(dir: &Dir, date: fn(&Meta) -> SystemTime, enough: SystemTime) -> io::Result<SystemTime> {
    let mut last = date(&dir.own_meta()?);
    if last <= enough {
        walk(dir, 0, &mut |meta| {
            last = last.max(date(meta));
            last <= enough
        })?;
    }
    Ok(last)
}

/// Something in the tree at `path` that is open, is locked or has a socket bound to it, whoever holds it. Another
/// user's file cannot be tried, and counts if that user `may_hold` it.
pub fn find_held(top: &Dir, path: &Path, may_hold: impl Fn(u32) -> bool) -> io::Result<Option<PathBuf>> {
    // Each is opened anew from the top, so that depth costs no descriptors.
    let mut folders = vec![PathBuf::from(".")];
    while let Some(inside) = folders.pop() {
        let opened = inside.iter().skip(1).try_fold(top.child(".".as_ref())?, |above, name| above.child(name));
        let Some(dir) = unless_closed(opened.map_err(io::Error::from))? else { continue };
        let shown: PathBuf = path.join(&inside).components().collect();
        for item in dir.items()? {
            let item = item?;
            let held = match dir.kind(&item) {
                FileType::Socket => unix::is_bound(dir.as_fd(), &shown, &item.name),
                // Twice, since another sweep has it open for just an instant.
                FileType::RegularFile => is_held(&dir, &item.name, &may_hold)
                    .and_then(|once| Ok(once && is_held(&dir, &item.name, &may_hold)?)),
                kind => {
                    folders.extend(
                        (kind == FileType::Directory && inside.iter().count() < DEEPEST)
                            .then(|| inside.join(&item.name)),
                    );
                    continue;
                }
            };
            if unless_closed(held)? == Some(true) {
                return Ok(Some(shown.join(item.name)));
            }
        }
        if is_locked(dir)? {
            return Ok(Some(shown));
        }
    }
    Ok(None)
}

fn is_held(dir: &Dir, name: &OsStr, may_hold: impl Fn(u32) -> bool) -> io::Result<bool> {
    let file = unless_closed(dir.open_file(name.as_ref()))?;
    if let Some(is_open) = file.as_ref().and_then(|file| is_open_elsewhere(file.as_fd())) {
        return Ok(is_open);
    }
    Ok(file.map_or(Ok(false), is_locked)?
        || dir.meta(name)?.is_some_and(|meta| meta.uid != host::uid() && may_hold(meta.uid)))
}

/// What has gone, cannot be opened or is a mount is for the removal to deal with.
fn unless_closed<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    read.map(Some).or_else(|error| if is_exhaustion(&error) { Err(error) } else { Ok(None) })
}

/// Goes on for as long as `visit` says so, and says whether it came to the end.
fn walk(dir: &Dir, depth: usize, visit: &mut impl FnMut(&Meta) -> bool) -> io::Result<bool> {
    if depth == DEEPEST {
        return Err(io::Error::other(format!("it is more than {DEEPEST} folders deep")));
    }
    for item in dir.items()? {
        let name = item?.name;
        let Some(meta) = dir.meta(&name)? else { continue };
        let goes_on = visit(&meta)
            && match meta.is_dir().then(|| dir.child(&name)) {
                None | Some(Err(Errno::NOENT | Errno::XDEV)) => true,
                Some(child) => walk(&child?, depth + 1, visit)?,
            };
        if !goes_on {
            return Ok(false);
        }
    }
    Ok(true)
}
