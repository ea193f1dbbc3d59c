//! Folders that others cannot tamper with, and the handles that can delete their direct children.

use std::ffi::OsStr;
use std::hash::{Hash, Hasher};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::dir::{DIRECTORY, open_unseen};
use super::{Dir, Kind, Meta, Removed, real_path, remove};
use crate::os::{Unknown, fence, host, patience};

const GROUP_WRITE: u32 = 0o020;
const OTHER_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;

/// A folder in which no other user can replace a name of ours. It was checked by descriptor, and each use opens that
/// same folder or fails: so ten thousand roots hold no descriptor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Deref)]
pub struct Root(Arc<Checked>);

#[derive(Debug, derive_more::PartialEq, derive_more::Eq, Serialize, Deserialize)]
pub struct Checked {
    pub path: PathBuf,
    /// The way to it, which for a private `/tmp` leads through a process.
    pub way: PathBuf,
    /// Such a way ends with that process.
    #[serde(skip)]
    #[partial_eq(skip)]
    held: Option<Arc<Dir>>,
    pub meta: Meta,
}

/// What a folder must be to count as a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Trust {
    /// A real folder of this user that is closed to other writers.
    Private,
    /// The same, but made with the user's umask: their own group of one may write.
    DefaultModes,
    /// A folder of ours, or a sticky one of root's. It may be reached through a symlink.
    Temp,
}

/// Why a folder or file cannot be trusted, or could not be checked.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Rejection {
    #[error("it is a symlink")]
    Symlink,
    #[error("it is not a {0}")]
    NotA(String),
    #[error("it belongs to another user (uid {0})")]
    Owner(u32),
    #[error("others can write to it (mode {0:04o})")]
    Writable(u32),
    #[error("it could not be read: {0}")]
    Unreadable(#[from] Unknown),
}

impl From<io::Error> for Rejection {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(Unknown(error.to_string()))
    }
}

impl Root {
    /// `None` when it does not exist.
    pub fn open(path: &Path, trust: Trust) -> Result<Option<Self>, Rejection> {
        // A trailing slash would make the kernel follow a symlink.
        let way: PathBuf = path.components().collect();
        let flags = if trust == Trust::Temp { DIRECTORY } else { DIRECTORY | OFlags::NOFOLLOW };
        let dir = match open_unseen(CWD, &way, flags) {
            Ok(open) => Dir(open),
            Err(Errno::NOENT) => return Ok(None),
            Err(error) => {
                return Err(match rustix::fs::lstat(&way).map(Meta::from) {
                    Err(Errno::NOTDIR) => return Ok(None),
                    Ok(meta) if meta.kind() == Kind::Symlink => Rejection::Symlink,
                    Ok(meta) if !meta.kind().is_dir() => Rejection::NotA("folder".into()),
                    Ok(meta) if meta.uid != host::uid() => Rejection::Owner(meta.uid),
                    _ => io::Error::from(error).into(),
                });
            }
        };
        let meta = dir.own_meta()?;
        if !(trust == Trust::Temp && [0, host::uid()].contains(&meta.uid) && meta.mode & STICKY != 0) {
            closed_to_others(&meta, trust != Trust::Private)?;
        }
        let path = real_path(&way);
        let held = (!Meta::of(&path).is_ok_and(|there| there.id == meta.id)).then(|| Arc::new(dir));
        Ok(Some(Self(Arc::new(Checked { way: if held.is_some() { way } else { path.clone() }, path, held, meta }))))
    }

    /// A private root at `path`, which is made if need be.
    pub fn make(path: &Path) -> Result<Self, Rejection> {
        super::make_private_dir(path)?;
        Self::open(path, Trust::Private)?.ok_or_else(|| io::Error::from(io::ErrorKind::NotFound).into())
    }

    pub fn dir(&self) -> io::Result<Arc<Dir>> {
        // Inodes are reused at once, so whose it is and who may write are compared too.
        let checked = |meta: &Meta| (meta.id, meta.uid, meta.gid, meta.mode);
        let reopen = || same(Dir::open(&self.path)?, |now| checked(now) == checked(&self.meta)).map(Arc::new);
        self.held.clone().map_or_else(reopen, Ok)
    }

    /// A direct child, whoever's it is. `None` also when this folder has gone.
    fn child(&self, name: &OsStr) -> io::Result<Option<(Arc<Dir>, Meta)>> {
        match self.dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            dir => dir.and_then(|dir| Ok(dir.meta(name)?.map(|meta| (dir, meta)))),
        }
    }

    /// A direct child that belongs to this user. `None` when it does not exist.
    pub fn entry(&self, name: impl AsRef<OsStr>) -> Result<Option<Entry>, Rejection> {
        let name = name.as_ref();
        if Path::new(name).file_name() != Some(name) {
            return Err(Rejection::NotA("plain name".into()));
        }
        let Some((_, meta)) = self.child(name)? else { return Ok(None) };
        let born = meta.kind().is_dir().then(|| birth(&self.way.join(name))).flatten();
        let entry = Entry { root: self.clone(), name: name.into(), meta, born, may_grow: false };
        if meta.uid == host::uid() { Ok(Some(entry)) } else { Err(Rejection::Owner(meta.uid)) }
    }

    /// Makes a new private folder whose name is `prefix` and eight random characters.
    pub fn make_folder(&self, prefix: &str) -> Result<Entry, Rejection> {
        let name = format!("{prefix}{:08x}", host::random() as u32);
        rustix::fs::mkdirat(&*self.dir()?, &name, rustix::fs::Mode::RWXU).map_err(io::Error::from)?;
        self.entry(name)?.ok_or(Rejection::NotA("folder".into()))?.of_kind(Kind::Directory)
    }

    /// A regular file of this user that no other user can change, and its first `limit` bytes.
    pub fn record(&self, name: &str, limit: u64) -> Result<Option<(Entry, Vec<u8>)>, Rejection> {
        let Some(entry) = self.entry(name)? else { return Ok(None) };
        let mut entry = entry.of_kind(Kind::RegularFile)?;
        let (bytes, meta) = match self.dir()?.read(name, limit) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        entry.meta = meta;
        const OTHERS_ENTER: u32 = 0o011;
        let reachable = self.meta.mode & OTHERS_ENTER != 0 || meta.links > 1;
        match closed_to_others(&meta, true) {
            Err(Rejection::Writable(_)) if !reachable => {}
            checked => checked?,
        }
        Ok(Some((entry, bytes)))
    }
}

impl Hash for Root {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.meta.id.hash(state);
    }
}

fn birth(way: &Path) -> Option<SystemTime> {
    std::fs::symlink_metadata(way).ok()?.created().ok()
}

fn same(dir: Dir, is_same: impl Fn(&Meta) -> bool) -> io::Result<Dir> {
    if is_same(&dir.own_meta()?) { Ok(dir) } else { Err(io::Error::other("it was replaced")) }
}

fn closed_to_others(meta: &Meta, allow_own_group: bool) -> Result<(), Rejection> {
    if meta.uid != host::uid() {
        return Err(Rejection::Owner(meta.uid));
    }
    let group_writes = meta.mode & GROUP_WRITE != 0 && !(allow_own_group && host::is_private_group(meta.gid));
    if group_writes || meta.mode & OTHER_WRITE != 0 {
        return Err(Rejection::Writable(meta.mode & 0o7777));
    }
    Ok(())
}

/// A direct child of a [`Root`], as it was when it was looked at. Whatever takes its name later is safe from it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    root: Root,
    name: PathBuf,
    meta: Meta,
    /// Of a folder, where the file system keeps it.
    pub born: Option<SystemTime>,
    may_grow: bool,
}

impl Entry {
    pub fn path(&self) -> PathBuf {
        self.root.path.join(&self.name)
    }

    pub fn way(&self) -> PathBuf {
        self.root.way.join(&self.name)
    }

    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    /// Opens it, if it is still the same folder.
    pub fn open(&self) -> io::Result<Dir> {
        let dir = Dir(open_unseen(self.root.dir()?.as_fd(), &self.name, DIRECTORY | OFlags::NOFOLLOW)?);
        same(dir, |now| now.id == self.meta.id)
    }

    /// This folder as a root of its own, if it is closed to other writers.
    pub fn as_root(&self) -> Result<Root, Rejection> {
        let dir = self.open()?;
        let meta = dir.own_meta()?;
        closed_to_others(&meta, true)?;
        let held = self.root.held.as_ref().map(|_| Arc::new(dir));
        Ok(Root(Arc::new(Checked { path: self.path(), way: self.way(), held, meta })))
    }

    /// Whether anything has its name now.
    pub fn name_is_taken(&self) -> bool {
        !matches!(self.root.child(self.name.as_os_str()), Ok(None))
    }

    /// What has its name now, unless that was born later: inodes are reused at once.
    fn again(&self) -> io::Result<Option<(Arc<Dir>, Meta)>> {
        // Every delete comes through here.
        fence::may_delete_in(&self.root.path)?;
        let is_reborn = self.born.is_some_and(|then| birth(&self.way()).is_some_and(|now| now != then));
        Ok(self.root.child(self.name.as_os_str())?.filter(|_| !is_reborn))
    }

    /// For a log: it is still the same file after it has been written to.
    pub fn growing(self) -> Self {
        Self { may_grow: true, ..self }
    }

    /// Removes a file, or a folder if it is empty. A file that was rewritten since is somebody's new one, and stays.
    pub fn unlink(&self) -> io::Result<()> {
        patience::progress()?;
        let is_same = |now: Meta| {
            now.id == self.meta.id && (now.kind().is_dir() || self.may_grow || now.modified == self.meta.modified)
        };
        let Some((dir, _)) = self.again()?.filter(|(_, now)| is_same(*now)) else {
            return Ok(());
        };
        let flags = if self.meta.kind().is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        match rustix::fs::unlinkat(&*dir, &self.name, flags) {
            Err(Errno::NOENT | Errno::NOTEMPTY) => Ok(()),
            unlinked => Ok(unlinked?),
        }
    }

    /// Removes a folder with all that is in it.
    pub fn remove_tree(&self) -> Removed {
        match self.again() {
            Ok(Some((dir, _))) => remove::tree(&dir, self.name.as_os_str(), self.meta.id),
            gone => Removed { failure: gone.err().map(|error| (self.name.clone(), error)), ..Removed::default() },
        }
    }

    pub fn of_kind(self, kind: Kind) -> Result<Self, Rejection> {
        match self.meta.kind() {
            actual if actual == kind => Ok(self),
            Kind::Symlink => Err(Rejection::Symlink),
            _ => Err(Rejection::NotA(if kind == Kind::Directory { "folder" } else { "regular file" }.into())),
        }
    }
}
