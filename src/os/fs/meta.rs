//! What `stat` says about a file.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use rustix::fs::FileType as Kind;
use serde::{Deserialize, Serialize};

/// Tells two files apart for as long as both exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Meta {
    pub id: FileId,
    pub uid: u32,
    pub gid: u32,
    /// Its kind and its permissions.
    pub mode: u32,
    pub links: u64,
    pub size: u64,
    pub disk: u64,
    pub modified: SystemTime,
    /// Of its content or its status. Unlike `modified`, a copy cannot bring it along.
    pub changed: SystemTime,
    pub accessed: SystemTime,
}

impl Meta {
    /// Follows symlinks.
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(rustix::fs::stat(path)?.into())
    }

    pub fn kind(&self) -> Kind {
        Kind::from_raw_mode(self.mode as _)
    }
}

impl From<rustix::fs::Stat> for Meta {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    fn from(stat: rustix::fs::Stat) -> Self {
        let time =
            |seconds: i64, nanos: u32| SystemTime::UNIX_EPOCH + Duration::new(seconds.clamp(0, 1 << 37) as u64, nanos);
        Self {
            id: FileId { device: stat.st_dev as u64, inode: stat.st_ino as u64 },
            uid: stat.st_uid,
            gid: stat.st_gid,
            mode: stat.st_mode as u32,
            links: stat.st_nlink as u64,
            size: stat.st_size as u64,
            disk: stat.st_blocks as u64 * 512,
            modified: time(stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            changed: time(stat.st_ctime as i64, stat.st_ctime_nsec as u32),
            accessed: time(stat.st_atime as i64, stat.st_atime_nsec as u32),
        }
    }
}

/// `path` with the symlinks resolved in as much of it as exists.
pub fn real_path(path: &Path) -> PathBuf {
    let resolved_to = |head: &Path| Some(head.canonicalize().ok()?.join(path.strip_prefix(head).ok()?));
    path.ancestors().find_map(resolved_to).as_deref().unwrap_or(path).components().collect()
}
