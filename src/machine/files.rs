//! What the live machine says about files and folders.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::os::argv::Argv;
use crate::os::fs::{self, Dir, Entry, FileId, Meta, Root, real_path};
use crate::os::process::{self, Pid};
use crate::os::{Fact, Unknown, patience};
use crate::{engines, tools};

/// The most names that one sweep takes up from one temp root. The next sweep goes on with the rest.
pub const MOST_ENTRIES: usize = 20_000;
const LONGEST_SCRIPT: u64 = 1 << 20;

/// A folder as some process names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedFolder {
    pub path: PathBuf,
    /// What that path leads to for that process, which may have mounts of its own.
    pub id: Option<FileId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    pub port: Option<u16>,
    /// The host and the pid that its lock names, and when that was written.
    pub lock: Option<(String, Pid, SystemTime)>,
    pub socket_folder: Option<PathBuf>,
}

/// What tells a folder from an earlier one with the same inode, where the file system keeps it and we may read it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Birth {
    pub time: Option<SystemTime>,
    pub generation: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Date {
    Written,
    /// Or changed in status, as by being made, copied or moved.
    Touched,
}

impl Date {
    pub(super) fn reader(self) -> fn(&Meta) -> SystemTime {
        match self {
            Self::Written => |meta| meta.modified,
            Self::Touched => |meta| meta.modified.max(meta.changed),
        }
    }
}

impl NamedFolder {
    pub fn is(&self, other: &Self) -> bool {
        self.id.zip(other.id).map_or(self.path == other.path, |(one, other)| one == other)
    }
}

pub(super) fn found<T>(path: &Path, read: io::Result<T>) -> Fact<Option<T>> {
    match read {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        read => read.map(Some).map_err(|error| Unknown::reading(path.display(), error)),
    }
}

/// What `path` is for `pid` or, if that is hidden, for us.
fn meta_for(pid: Pid, path: &Path) -> io::Result<Meta> {
    match Meta::of(&process::seen_by(pid, path)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Meta::of(path),
        seen => seen,
    }
}

/// When a rewritten command line leaves a choice, it is the longest reading that exists.
pub(super) fn profiles_of(pid: Pid, argv: &Argv) -> Fact<Vec<NamedFolder>> {
    let absolute =
        |path: &Path| if path.is_absolute() { Some(path.into()) } else { Some(process::cwd(pid).ok()?.join(path)) };
    let readings = engines::profile_readings(argv).into_iter().filter(|reading| !reading.is_empty());
    let mut paths: Vec<PathBuf> = readings.filter_map(|reading| absolute(reading.as_ref())).collect();
    if let Some((path, meta)) = paths.iter().find_map(|path| Some((path, meta_for(pid, path).ok()?))) {
        return Ok(vec![NamedFolder { path: real_path(path), id: Some(meta.id) }]);
    }
    // A blank in the part that does not exist may have run on into the next arguments, which may be secret.
    let has_a_blank = |part: &Path| part.to_string_lossy().contains(' ');
    paths.retain(|path| {
        let existing = path.ancestors().find(|head| meta_for(pid, head).is_ok());
        existing.and_then(|head| path.strip_prefix(head).ok()).is_some_and(|rest| !has_a_blank(rest))
    });
    Ok(paths.iter().map(|path| NamedFolder { path: real_path(path), id: None }).collect())
}

pub(super) fn profile(folder: &Path) -> Fact<Profile> {
    let read = || {
        let dir = Dir::open(folder.join(tools::inner_profile(folder)).as_path())?;
        let lock =
            dir.link(engines::LOCK)?.and_then(|target| engines::parse_lock(&target)).zip(dir.meta(engines::LOCK)?);
        Ok(Profile {
            port: dir.read(engines::PORT_FILE, 256).ok().and_then(|(bytes, _)| engines::parse_port_file(&bytes)),
            lock: lock.map(|((host, pid), link)| (host, pid, link.modified)),
            socket_folder: dir.link(engines::SOCKET)?.and_then(|target| engines::socket_folder(&target)),
        })
    };
    unless_closed(folder, read())
}

pub(super) fn may_set_keep(pid: Pid, argv: &Argv) -> bool {
    let cwd = process::cwd(pid).unwrap_or_default();
    // To read a pipe or a terminal would take somebody's input.
    let sets_it = |script: &Path| {
        script.is_file() && fs::read_bounded(script, LONGEST_SCRIPT).is_ok_and(|(text, _)| tools::may_set_keep(&text))
    };
    tools::may_set_keep(argv) || argv.words().any(|word| patience::at(&cwd.join(word), sets_it).unwrap_or(true))
}

pub(super) fn held_in(folder: &Entry) -> Fact<Option<PathBuf>> {
    let users = std::cell::LazyCell::new(process::users);
    let has_a_process = |uid: u32| users.as_ref().map_or(true, |users| users.contains(&uid));
    unless_closed(&folder.path(), folder.open().and_then(|dir| fs::find_held(&dir, &folder.path(), has_a_process)))
}

pub(super) fn has_file(path: &Path) -> Fact<bool> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(false),
        found => unless_closed(path, found.map(|_| true)),
    }
}

/// A folder that is gone, or that its own user cannot enter, is no running program's.
fn unless_closed<T: Default>(folder: &Path, read: io::Result<T>) -> Fact<T> {
    match read {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => Ok(T::default()),
        read => read.map_err(|error| Unknown::reading(folder.display(), error)),
    }
}

pub(super) fn entries(root: &Root, affixes: &[String]) -> Fact<Vec<(String, Entry)>> {
    let mut entries: Vec<(String, Entry)> = Vec::new();
    let take = |name: &str| {
        if entries.len() <= MOST_ENTRIES && affixes.iter().any(|affix| name.starts_with(affix) || name.ends_with(affix))
        {
            entries.extend(root.entry(name).ok().flatten().map(|entry| (name.to_owned(), entry)));
        }
        false
    };
    found(&root.path, root.dir().and_then(|dir| dir.names_where(take)))?;
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(entries)
}

pub(super) fn profiles_in(root: &Root) -> Fact<Vec<Entry>> {
    let read = || {
        let (dir, mut tried) = (root.dir()?, 0..MOST_ENTRIES);
        let is_profile = |folder: Dir| engines::profile_markers().any(|name| matches!(folder.meta(name), Ok(Some(_))));
        dir.names_where(|name| tried.next().is_some() && dir.child(name.as_ref()).is_ok_and(is_profile))
    };
    Ok(found(&root.path, read())?.iter().flatten().filter_map(|name| root.entry(name).ok()?).collect())
}
