//! An open folder that can be read, leaving no trace, but not changed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use itertools::Itertools;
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

    /// Every name in the folder, one at a time.
    pub(super) fn items(&self) -> io::Result<impl Iterator<Item = io::Result<Item>>> {
        let items = rustix::fs::Dir::new(open_unseen(self.as_fd(), Path::new("."), DIRECTORY)?)?.map(move |entry| {
            let entry = patience::progress().and_then(|()| Ok(entry?))?;
            let (name, listed) = (OsStr::from_bytes(entry.file_name().to_bytes()), entry.file_type());
            // Not every file system lists the kind.
            let asked =
                (listed == FileType::Unknown).then(|| rustix::fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW));
            let kind = asked.and_then(Result::ok).map_or(listed, |stat| FileType::from_raw_mode(stat.st_mode));
            Ok(Item { name: name.into(), inode: entry.ino(), kind })
        });
        Ok(items.filter_ok(|item| item.name != "." && item.name != ".."))
    }

    /// The names that are text and pass `wanted`, sorted.
    pub fn names_where(&self, mut wanted: impl FnMut(&str) -> bool) -> io::Result<Vec<String>> {
        let names = self.items()?.filter_map_ok(|item| item.name.into_string().ok().filter(|name| wanted(name)));
        names.process_results(|names| names.sorted_unstable().collect())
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

    /// Opens a regular file for reading. Opening a FIFO or a device could block, or set something off.
    pub(super) fn open_file(&self, name: &Path) -> io::Result<File> {
        if self.meta(name)?.ok_or(io::ErrorKind::NotFound)?.kind() != Kind::RegularFile {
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

/// Opens without changing the access time, where that is allowed.
pub(super) fn open_unseen(parent: BorrowedFd<'_>, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    match rustix::fs::openat(parent, path, flags | platform::fs::UNSEEN, Mode::empty()) {
        Err(Errno::PERM) => rustix::fs::openat(parent, path, flags, Mode::empty()),
        opened => opened,
    }
}
