//! Folders that others cannot tamper with, and the handles that can delete their direct children.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;

use super::dir::{DIRECTORY, open_unseen};
use super::{Dir, Kind, Meta, Removed, real_path, remove};
use crate::os::{host, patience};

const GROUP_WRITE: u32 = 0o020;
const OTHER_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;

/// A folder in which no other user can replace a name of ours. It was opened once, and checked by descriptor.
#[derive(Clone, Debug)]
pub struct Root(Arc<Opened>);

#[derive(Debug)]
struct Opened {
    dir: Dir,
    path: PathBuf,
    meta: Meta,
}

/// Why a folder or file cannot be trusted, or could not be checked.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("it is a symlink")]
    Symlink,
    #[error("it is not a {0}")]
    NotA(&'static str),
    #[error("it belongs to another user (uid {0})")]
    Owner(u32),
    #[error("others can write to it (mode {0:04o})")]
    Writable(u32),
    #[error("it could not be read: {0}")]
    Unreadable(#[from] io::Error),
}

impl Root {
    /// A real folder of this user that is closed to other writers. `None` when it does not exist.
    pub fn private(path: &Path) -> Result<Option<Self>, Rejection> {
        Self::open(path, OFlags::NOFOLLOW, |meta| closed_to_others(meta, false))
    }

    /// Like [`Self::private`], for a folder made with the user's umask: their own group of one may write.
    pub fn with_default_modes(path: &Path) -> Result<Option<Self>, Rejection> {
        Self::open(path, OFlags::NOFOLLOW, |meta| closed_to_others(meta, true))
    }

    /// A temp root: a folder of ours, or a sticky one of root's. It may be reached through a symlink.
    pub fn temp(path: &Path) -> Result<Option<Self>, Rejection> {
        Self::open(path, OFlags::empty(), |meta| match meta.uid {
            uid if uid != 0 && uid != host::uid() => Err(Rejection::Owner(uid)),
            _ if meta.mode & STICKY != 0 => Ok(()),
            _ => closed_to_others(meta, true),
        })
    }

    fn open(
        path: &Path,
        flags: OFlags,
        check: impl Fn(&Meta) -> Result<(), Rejection>,
    ) -> Result<Option<Self>, Rejection> {
        // A trailing slash would make the kernel follow a symlink.
        let path: PathBuf = path.components().collect();
        let dir = match open_unseen(CWD, &path, DIRECTORY | flags) {
            Ok(open) => Dir(open),
            Err(Errno::NOENT) => return Ok(None),
            Err(error) => {
                return Err(match rustix::fs::lstat(&path).map(Meta::from) {
                    Err(Errno::NOTDIR) => return Ok(None),
                    Ok(meta) if meta.kind == Kind::Symlink => Rejection::Symlink,
                    Ok(meta) if !meta.is_dir() => Rejection::NotA("folder"),
                    Ok(meta) if meta.uid != host::uid() => Rejection::Owner(meta.uid),
                    _ => Rejection::Unreadable(error.into()),
                });
            }
        };
        let meta = dir.own_meta()?;
        check(&meta)?;
        Ok(Some(Self(Arc::new(Opened { dir, path: real_path(&path), meta }))))
    }

    pub fn dir(&self) -> &Dir {
        &self.0.dir
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub fn meta(&self) -> &Meta {
        &self.0.meta
    }

    /// A direct child that belongs to this user. `None` when it does not exist.
    pub fn entry(&self, name: impl AsRef<OsStr>) -> Result<Option<Entry>, Rejection> {
        let name = name.as_ref();
        if Path::new(name).file_name() != Some(name) {
            return Err(Rejection::NotA("plain name"));
        }
        match self.dir().meta(name)? {
            Some(meta) if meta.uid != host::uid() => Err(Rejection::Owner(meta.uid)),
            meta => Ok(meta.map(|meta| Entry { root: self.clone(), name: name.to_owned(), meta, may_grow: false })),
        }
    }

    /// A direct child that is a real folder of this user.
    pub fn folder(&self, name: impl AsRef<OsStr>) -> Result<Option<Entry>, Rejection> {
        self.entry(name)?.map(|entry| entry.of_kind(Kind::Directory, "folder")).transpose()
    }

    /// Makes a new private folder whose name is `prefix` and eight random characters.
    pub fn make_folder(&self, prefix: &str) -> Result<Entry, Rejection> {
        let name = format!("{prefix}{:08x}", host::random() as u32);
        rustix::fs::mkdirat(self.dir(), &name, rustix::fs::Mode::RWXU).map_err(io::Error::from)?;
        self.folder(name)?.ok_or(Rejection::NotA("folder"))
    }

    /// A regular file of this user that no other user can change, and its first `limit` bytes.
    pub fn record(&self, name: &str, limit: u64) -> Result<Option<(Entry, Vec<u8>)>, Rejection> {
        let Some(entry) = self.entry(name)? else { return Ok(None) };
        let mut entry = entry.of_kind(Kind::RegularFile, "regular file")?;
        let (bytes, meta) = match self.dir().read(name, limit) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        entry.meta = meta;
        const OTHERS_ENTER: u32 = 0o011;
        let reachable = self.meta().mode & OTHERS_ENTER != 0 || meta.links > 1;
        match closed_to_others(&meta, true) {
            Err(Rejection::Writable(_)) if !reachable => {}
            checked => checked?,
        }
        Ok(Some((entry, bytes)))
    }
}

fn closed_to_others(meta: &Meta, allow_own_group: bool) -> Result<(), Rejection> {
    if meta.uid != host::uid() {
        return Err(Rejection::Owner(meta.uid));
    }
    let group_writes = meta.mode & GROUP_WRITE != 0 && !(allow_own_group && host::is_private_group(meta.gid));
    if group_writes || meta.mode & OTHER_WRITE != 0 {
        return Err(Rejection::Writable(meta.mode));
    }
    Ok(())
}

/// A direct child of a [`Root`], as it was when it was looked at. Whatever takes its name later is safe from it.
#[derive(Clone, Debug)]
pub struct Entry {
    root: Root,
    name: OsString,
    meta: Meta,
    may_grow: bool,
}

impl Entry {
    pub fn path(&self) -> PathBuf {
        self.root.path().join(&self.name)
    }

    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    /// Opens it, if it is still the same folder.
    pub fn open(&self) -> io::Result<Dir> {
        let dir = Dir(open_unseen(self.root.dir().as_fd(), Path::new(&self.name), DIRECTORY | OFlags::NOFOLLOW)?);
        if dir.own_meta()?.id == self.meta.id { Ok(dir) } else { Err(io::Error::other("it was replaced")) }
    }

    /// This folder as a root of its own, if it is closed to other writers.
    pub fn as_root(&self) -> Result<Root, Rejection> {
        let dir = self.open()?;
        let meta = dir.own_meta()?;
        closed_to_others(&meta, true)?;
        Ok(Root(Arc::new(Opened { dir, path: self.path(), meta })))
    }

    /// Whether anything has its name now.
    pub fn name_is_taken(&self) -> bool {
        !matches!(self.root.dir().meta(&self.name), Ok(None))
    }

    /// For a log: it is still the same file after it has been written to.
    pub fn growing(self) -> Self {
        Self { may_grow: true, ..self }
    }

    /// Removes a file, or a folder if it is empty. A file that was rewritten since is somebody's new one, and stays.
    pub fn unlink(&self) -> io::Result<()> {
        patience::progress()?;
        let is_same =
            |now: Meta| now.id == self.meta.id && (now.is_dir() || self.may_grow || now.modified == self.meta.modified);
        if !self.root.dir().meta(&self.name)?.is_some_and(is_same) {
            return Ok(());
        }
        let flags = if self.meta.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        match rustix::fs::unlinkat(self.root.dir(), &self.name, flags) {
            Err(Errno::NOENT | Errno::NOTEMPTY) => Ok(()),
            unlinked => Ok(unlinked?),
        }
    }

    /// Removes a folder with all that is in it.
    pub fn remove_tree(&self) -> Removed {
        remove::tree(self.root.dir(), &self.name, self.meta.id)
    }

    fn of_kind(self, kind: Kind, noun: &'static str) -> Result<Self, Rejection> {
        match self.meta.kind {
            actual if actual == kind => Ok(self),
            Kind::Symlink => Err(Rejection::Symlink),
            _ => Err(Rejection::NotA(noun)),
        }
    }
}
