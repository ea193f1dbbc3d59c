//! An open folder that can be read, leaving no trace, but not changed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::{Kind, Meta};
use crate::os::{patience, platform};

pub(super) const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

#[derive(Debug)]
pub struct Dir(pub(super) OwnedFd);

impl Dir {
    /// Follows symlinks.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(open_unseen(CWD, path, DIRECTORY)?))
    }

    /// A folder in this one, through no symlink and no mount.
    pub fn child(&self, name: &OsStr) -> Result<Self, Errno> {
        platform::fs::open_on_same_mount(self.as_fd(), name, DIRECTORY | OFlags::NOFOLLOW).map(Self)
    }

    pub fn own_meta(&self) -> io::Result<Meta> {
        Ok(rustix::fs::fstat(self)?.into())
    }

    /// `None` when there is no such name. A symlink is not followed.
    pub fn meta(&self, name: impl AsRef<Path>) -> io::Result<Option<Meta>> {
        match rustix::fs::statat(self, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            stat => Ok(Some(stat?.into())),
        }
    }

    /// Asks for the kind where the file system does not list it.
    pub(super) fn kind(&self, item: &Item) -> FileType {
        let stat = || rustix::fs::statat(self, &item.name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let asked = (item.kind == FileType::Unknown).then(stat).flatten();
        asked.map_or(item.kind, |stat| FileType::from_raw_mode(stat.st_mode))
    }

    /// Every name in the folder, one at a time.
    pub(super) fn items(&self) -> io::Result<impl Iterator<Item = io::Result<Item>> + use<>> {
        Ok(items(rustix::fs::Dir::new(open_unseen(self.as_fd(), Path::new("."), DIRECTORY)?)?))
    }

    /// The names that are text and pass `wanted`, sorted.
    pub fn names_where(&self, mut wanted: impl FnMut(&str) -> bool) -> io::Result<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        for item in self.items()? {
            names.extend(item?.name.into_string().ok().filter(|name| wanted(name)));
        }
        names.sort_unstable();
        Ok(names)
    }

    /// `None` when there is no such name, or it is no symlink.
    pub fn link(&self, name: &str) -> io::Result<Option<PathBuf>> {
        match rustix::fs::readlinkat(self, name, Vec::new()) {
            Err(Errno::NOENT | Errno::INVAL) => Ok(None),
            target => Ok(Some(OsString::from_vec(target?.into_bytes()).into())),
        }
    }

    /// The first `limit` bytes of a regular file, and what it was when opened.
    pub fn read(&self, name: impl AsRef<Path>, limit: u64) -> io::Result<(Vec<u8>, Meta)> {
        let file = self.open_file(name.as_ref())?;
        let meta = Meta::from(rustix::fs::fstat(&file)?);
        let mut bytes: Vec<u8> = Vec::with_capacity(meta.size.min(limit) as usize + 1);
        file.take(limit).read_to_end(&mut bytes)?;
        Ok((bytes, meta))
    }

    /// How long a file here can be used without its access time moving. `None` where it never moves.
    pub fn access_time_lag(&self) -> Option<Duration> {
        platform::fs::access_time_lag(self.as_fd())
    }

    /// Differs between two folders that had the same inode, where the file system keeps it.
    pub fn generation(&self) -> Option<u64> {
        platform::fs::generation(self.as_fd())
    }

    pub fn is_local(&self) -> io::Result<bool> {
        platform::fs::is_local(self.as_fd())
    }

    /// Opens a regular file for reading. Opening a FIFO or a device could block, or set something off.
    pub(super) fn open_file(&self, name: &Path) -> io::Result<File> {
        if self.meta(name)?.ok_or(io::ErrorKind::NotFound)?.kind != Kind::RegularFile {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(open_unseen(self.as_fd(), name, flags)?.into())
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(super) struct Item {
    pub name: OsString,
    pub inode: u64,
    pub kind: FileType,
}

pub(super) fn items(listing: rustix::fs::Dir) -> impl Iterator<Item = io::Result<Item>> {
    let items = listing.map(|entry| {
        let entry = patience::progress().and_then(|()| Ok(entry?))?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes()).into();
        Ok(Item { name, inode: entry.ino(), kind: entry.file_type() })
    });
    items.filter(|item| !item.as_ref().is_ok_and(|item| item.name == "." || item.name == ".."))
}

/// Opens without changing the access time, where that is allowed.
pub(super) fn open_unseen(parent: BorrowedFd<'_>, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    match rustix::fs::openat(parent, path, flags | platform::fs::UNSEEN, Mode::empty()) {
        Err(Errno::PERM) => rustix::fs::openat(parent, path, flags, Mode::empty()),
        opened => opened,
    }
}
