//! Deletes a tree by descriptor: through no symlink, across no mount, in bounded memory and descriptors.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;

use super::dir::Item;
use super::{Dir, FileId};
use crate::os::{host, patience, platform};

/// Folders below this depth are moved up to the top and emptied there.
const DEEPEST: usize = 12;
/// Names held at once, for each open folder.
const BATCH: usize = 16_384;
/// Names removed between two checks that the folder is still where it was.
const STRIDE: usize = 128;
/// Sizes cost a call for each file, so only this many are added up.
pub const MEASURED_IN_PASSING: u64 = 1_000;
/// Passes over a folder that keeps filling up.
const PASSES: usize = 4;

/// What a removal freed, and the first thing that it could not remove.
#[derive(Debug, Default)]
pub struct Removed {
    pub bytes: u64,
    /// There were too many files to measure them all.
    pub bytes_are_partial: bool,
    pub failure: Option<(PathBuf, io::Error)>,
}

pub(super) fn tree(root: &Dir, name: &OsStr, expected: FileId) -> Removed {
    let walk = Walk {
        root,
        top: expected,
        seen: 0.into(),
        bytes: 0.into(),
        hoisted: 0.into(),
        spare_threads: (host::cores().min(4) - 1).into(),
        failure: Mutex::new(None),
    };
    walk.remove_dir(None, name);
    let failure = patience::lock(&walk.failure).take();
    Removed { bytes: walk.bytes.into_inner(), bytes_are_partial: walk.seen.into_inner() > MEASURED_IN_PASSING, failure }
}

struct Walk<'a> {
    root: &'a Dir,
    top: FileId,
    seen: AtomicU64,
    bytes: AtomicU64,
    hoisted: AtomicU64,
    spare_threads: AtomicUsize,
    failure: Mutex<Option<(PathBuf, io::Error)>>,
}

/// An open folder, and the way back up from it.
struct Level<'a> {
    dir: Dir,
    id: FileId,
    name: &'a OsStr,
    above: Option<&'a Level<'a>>,
}

impl Level<'_> {
    fn upwards(&self) -> impl Iterator<Item = &Level<'_>> {
        std::iter::successors(Some(self), |level| level.above)
    }
}

impl Walk<'_> {
    /// Says whether the folder is gone.
    fn remove_dir(&self, above: Option<&Level<'_>>, name: &OsStr) -> bool {
        let removed = self.open(above, name).and_then(|level| {
            let mut passes = 0;
            loop {
                let hoisted = self.hoisted.load(Relaxed);
                let clean = self.empty(&level)?;
                self.check_in_place(&level)?;
                let more_to_do = above.is_none() && self.hoisted.load(Relaxed) != hoisted;
                passes += usize::from(!more_to_do);
                match rustix::fs::unlinkat(self.parent(above), name, AtFlags::REMOVEDIR) {
                    Err(Errno::NOTEMPTY | Errno::EXIST) if clean && passes < PASSES => {}
                    removed => return Ok(removed?),
                }
            }
        });
        self.note(above, name, removed)
    }

    fn open<'a>(&self, above: Option<&'a Level<'a>>, name: &'a OsStr) -> io::Result<Level<'a>> {
        let parent = self.parent(above);
        let opened = match parent.child(name) {
            Err(Errno::ACCESS) => platform::fs::unlock_dir(parent.as_fd(), name).and_then(|()| parent.child(name)),
            opened => opened,
        };
        let dir = opened.map_err(|error| match error {
            Errno::XDEV => io::Error::other("something is mounted there"),
            other => other.into(),
        })?;
        let meta = dir.own_meta()?;
        if above.is_none() && meta.id != self.top {
            return Err(io::Error::other("another folder has taken its place"));
        }
        if meta.mode & 0o700 != 0o700 {
            rustix::fs::fchmod(&dir, Mode::RWXU)?;
        }
        self.bytes.fetch_add(meta.disk, Relaxed);
        Ok(Level { dir, id: meta.id, name, above })
    }

    /// One pass over a folder. Says whether all that it met is gone.
    fn empty(&self, level: &Level<'_>) -> io::Result<bool> {
        let mut entries = level.dir.items()?;
        let mut clean = true;
        loop {
            let mut batch: Vec<Item> = entries.by_ref().take(BATCH).collect::<io::Result<_>>()?;
            if batch.is_empty() {
                return Ok(clean);
            }
            // Disks keep inodes in this order, and list names in another.
            batch.sort_unstable_by_key(|item| item.inode);
            clean &= self.remove_all(level, &batch)?;
        }
    }

    /// Removes `items`, sharing them with a spare thread once the tree has turned out to be large.
    fn remove_all(&self, level: &Level<'_>, mut items: &[Item]) -> io::Result<bool> {
        let mut clean = true;
        while let Some(first) = items.first() {
            let worth_sharing = self.seen.load(Relaxed) > MEASURED_IN_PASSING
                && items.len() > if first.kind.is_dir() { 1 } else { 4 * STRIDE };
            if worth_sharing && self.spare_threads.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(1)).is_ok()
            {
                return Ok(self.share(level, items)? && clean);
            }
            self.check_in_place(level)?;
            let files = items.iter().take(STRIDE).take_while(|item| !item.kind.is_dir()).count();
            let (now, later) = items.split_at(files.max(1));
            now.iter().for_each(|item| clean &= self.remove(level, item));
            items = later;
        }
        Ok(clean)
    }

    fn share(&self, level: &Level<'_>, items: &[Item]) -> io::Result<bool> {
        let (mine, theirs) = items.split_at(items.len() / 2);
        let help = patience::inherit(|| {
            let clean = self.remove_all(level, theirs);
            self.spare_threads.fetch_add(1, Relaxed);
            clean
        });
        std::thread::scope(|scope| {
            let helper = std::thread::Builder::new().spawn_scoped(scope, help);
            let clean = self.remove_all(level, mine)?;
            match helper {
                Ok(helper) => Ok(helper.join().map_err(|_| io::Error::other("a thread failed"))?? && clean),
                Err(_) => Ok(self.remove_all(level, theirs)? && clean),
            }
        })
    }

    fn remove(&self, level: &Level<'_>, item: &Item) -> bool {
        if self.seen.fetch_add(1, Relaxed) < MEASURED_IN_PASSING && !item.kind.is_dir() {
            let meta = level.dir.meta(&item.name).ok().flatten();
            self.bytes.fetch_add(meta.map_or(0, |meta| meta.disk), Relaxed);
        }
        let removed = match item.kind.is_dir() {
            true if level.upwards().count() < DEEPEST => return self.remove_dir(Some(level), &item.name),
            true => self.hoist(level, item),
            false => rustix::fs::unlinkat(&level.dir, &item.name, AtFlags::empty()).map_err(io::Error::from),
        };
        self.note(Some(level), &item.name, removed)
    }

    fn hoist(&self, level: &Level<'_>, item: &Item) -> io::Result<()> {
        // Moving a folder needs the right to write to it, which opening it grants.
        self.open(Some(level), &item.name)?;
        let top = level.upwards().last().unwrap_or(level);
        let name = format!(".deep-{}-{}", item.inode, self.hoisted.fetch_add(1, Relaxed));
        Ok(rustix::fs::renameat(&level.dir, &item.name, &top.dir, name)?)
    }

    /// A folder that was moved away while we hold it open is no longer ours to empty.
    fn check_in_place(&self, level: &Level<'_>) -> io::Result<()> {
        patience::progress()?;
        for level in level.upwards() {
            let now = self.parent(level.above).meta(level.name)?.ok_or(io::ErrorKind::NotFound)?;
            if now.id != level.id {
                return Err(io::Error::other("it was replaced during the removal"));
            }
        }
        Ok(())
    }

    fn parent<'a>(&'a self, above: Option<&'a Level<'_>>) -> &'a Dir {
        above.map_or(self.root, |above| &above.dir)
    }

    fn note(&self, above: Option<&Level<'_>>, name: &OsStr, removed: io::Result<()>) -> bool {
        let Some(error) = removed.err().filter(|error| error.kind() != io::ErrorKind::NotFound) else {
            return true;
        };
        patience::lock(&self.failure).get_or_insert_with(|| {
            let names: Vec<&OsStr> = above.into_iter().flat_map(Level::upwards).map(|level| level.name).collect();
            (names.into_iter().rev().chain([name]).collect(), error)
        });
        false
    }
}
