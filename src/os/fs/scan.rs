//! Read-only walks over a tree: how large it is, when it last changed, and what is held in it.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::lock::is_locked;
use super::{Dir, Meta};
use crate::os::platform::fs::is_open_elsewhere;
use crate::os::{is_exhaustion, unix};

const DEEPEST: usize = 64;
/// Trying a file costs eight calls. Past this many, only files with "lock" in their names are tried.
const MOST_TRIED: usize = 1_000;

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

/// Something in the tree at `path` that is open, is locked or has a socket bound to it, whoever holds it.
pub fn find_held(dir: Dir, path: &Path, depth: usize, tried: &mut usize) -> io::Result<Option<PathBuf>> {
    /// Each level holds two descriptors.
    const DEEPEST: usize = 8;
    for item in dir.items()? {
        let item = item?;
        let (kind, name) = (dir.kind(&item), item.name);
        let held = |is_held: bool| is_held.then(|| path.join(&name));
        let is_open =
            || dir.open_file(name.as_ref()).and_then(|file| Ok(is_open_elsewhere(file.as_fd()) || is_locked(file)?));
        let found = match kind {
            FileType::Directory if depth < DEEPEST => dir
                .child(&name)
                .map_err(io::Error::from)
                .and_then(|child| find_held(child, &path.join(&name), depth + 1, tried)),
            FileType::Socket => unix::is_bound(dir.as_fd(), path, &name).map(held),
            FileType::RegularFile
                if *tried < MOST_TRIED || name.to_string_lossy().to_ascii_lowercase().contains("lock") =>
            {
                *tried += 1;
                // Twice, since another sweep has it open for just an instant.
                is_open().and_then(|once| Ok(once && is_open()?)).map(held)
            }
            _ => continue,
        };
        // What its own user cannot open, or what is mounted here, is for the removal to deal with.
        if found.as_ref().map_or_else(is_exhaustion, Option::is_some) {
            return found;
        }
    }
    Ok(is_locked(dir)?.then(|| path.to_owned()))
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
