//! One kqueue over the watched processes and a descriptor for each watched folder.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use nix::libc;
use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
use rustix::fs::{Mode, OFlags};

use crate::os::fs::{FileId, Meta};
use crate::os::patience::lock;
use crate::os::process::Pid;
use crate::os::signal::Signal;
use crate::os::watch::{Filters, News};

const GONE: FilterFlag = FilterFlag::NOTE_DELETE.union(FilterFlag::NOTE_RENAME).union(FilterFlag::NOTE_REVOKE);

/// Names with their inodes, so that a replaced file counts as new.
type Listing = HashSet<(OsString, u64)>;

/// A kqueue that waits for one process: it can tell of that process's exit, but cannot signal it.
pub struct Handle(pub Kqueue);

impl Handle {
    pub fn open(pid: Pid) -> io::Result<Self> {
        let queue = Kqueue::new()?;
        queue.kevent(&[exit_of(pid, EvFlags::EV_ADD)], &mut [], None)?;
        Ok(Self(queue))
    }

    /// Always `None`, so the caller compares start times again before each signal.
    pub fn send(&self, _signal: Signal) -> Option<io::Result<()>> {
        None
    }
}

fn exit_of(pid: Pid, action: EvFlags) -> KEvent {
    KEvent::new(pid.raw() as usize, EventFilter::EVFILT_PROC, action, FilterFlag::NOTE_EXIT, 0, 0)
}

/// Room for the kernel to write an event.
fn blank() -> KEvent {
    KEvent::new(0, EventFilter::EVFILT_PROC, EvFlags::empty(), FilterFlag::empty(), 0, 0)
}

/// Dropping it ends the watch.
pub struct ExitWatch(Arc<Kqueue>, Pid);

impl Drop for ExitWatch {
    fn drop(&mut self) {
        let _ = self.0.kevent(&[exit_of(self.1, EvFlags::EV_DELETE)], &mut [], None);
    }
}

pub struct Queue {
    kernel: Arc<Kqueue>,
    folders: Mutex<HashMap<RawFd, Folder>>,
}

/// The kernel does not say which name changed. Without a listing to compare, our own locks would start sweeps.
struct Folder {
    open: OwnedFd,
    id: FileId,
    every_change: bool,
    listing: Listing,
}

impl Queue {
    pub fn new() -> io::Result<Self> {
        Ok(Self { kernel: Arc::new(Kqueue::new()?), folders: Mutex::default() })
    }

    pub fn watch_exit(&self, pid: Pid) -> io::Result<ExitWatch> {
        self.kernel.kevent(&[exit_of(pid, EvFlags::EV_ADD | EvFlags::EV_ONESHOT)], &mut [], None)?;
        Ok(ExitWatch(Arc::clone(&self.kernel), pid))
    }

    /// Returns the same number for as long as `dir` is the same folder. A write to a file in it is not seen.
    pub fn watch_folder(&self, dir: &Path, every_change: bool) -> io::Result<i32> {
        // It does not keep the volume from being unmounted.
        let flags = OFlags::from_bits_retain(libc::O_EVTONLY as u32) | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let open = rustix::fs::open(dir, flags, Mode::empty())?;
        let id = Meta::from(rustix::fs::fstat(&open)?).id;
        if let Some((&number, known)) = lock(&self.folders).iter_mut().find(|(_, known)| known.id == id) {
            known.every_change |= every_change;
            return Ok(number);
        }
        // A name that comes between this and the watch is not lost: every new watch is followed by a sweep.
        let (number, listing) = (open.as_raw_fd(), list(&open)?);
        let (action, changes) = (EvFlags::EV_ADD | EvFlags::EV_CLEAR, FilterFlag::NOTE_WRITE | GONE);
        let mut folders = lock(&self.folders);
        let watch = KEvent::new(number as usize, EventFilter::EVFILT_VNODE, action, changes, 0, 0);
        self.kernel.kevent(&[watch], &mut [], None)?;
        folders.insert(number, Folder { open, id, every_change, listing });
        Ok(number)
    }

    /// Closing the descriptor ends its watch.
    pub fn forget_folder(&self, folder: i32) {
        lock(&self.folders).remove(&folder);
    }

    pub fn mute_folders(&self, is_muted: bool) {
        let action = if is_muted { EvFlags::EV_DISABLE } else { EvFlags::EV_ENABLE } | EvFlags::EV_CLEAR;
        for &folder in lock(&self.folders).keys() {
            // The kernel takes the changes to watch for from each request anew.
            let change =
                KEvent::new(folder as usize, EventFilter::EVFILT_VNODE, action, FilterFlag::NOTE_WRITE | GONE, 0, 0);
            let _ = self.kernel.kevent(&[change], &mut [], None);
        }
    }

    pub fn news(&self, filters: &Filters) -> News {
        let (mut news, mut ready) = (News::default(), [blank(); 64]);
        // A kqueue never overflows, but after an error too anything may have been missed.
        while let Ok(count) = self.kernel.kevent(&[], &mut ready, Some(libc::timespec { tv_sec: 0, tv_nsec: 0 })) {
            for event in &ready[..count] {
                let folder = event.ident() as RawFd;
                if event.filter() == Ok(EventFilter::EVFILT_PROC) {
                    news.exit = true;
                } else if let Some(known) = lock(&self.folders).get_mut(&folder) {
                    let matters = |name: &OsString| filters.matter(folder, Some(name.as_bytes()));
                    news.change |= event.fflags().intersects(GONE)
                        || known.changed_names().map_or(true, |names| names.iter().any(matters));
                }
            }
            if count < ready.len() {
                return news;
            }
        }
        News { overflow: true, ..news }
    }

    /// A kqueue cannot be sent to another process.
    pub fn folder_queue(&self) -> Option<OwnedFd> {
        None
    }

    pub fn raw_fd(&self) -> RawFd {
        self.kernel.as_fd().as_raw_fd()
    }
}

impl Folder {
    fn changed_names(&mut self) -> io::Result<Vec<OsString>> {
        let before = std::mem::replace(&mut self.listing, list(&self.open)?);
        let removed = before.difference(&self.listing).filter(|_| self.every_change);
        Ok(self.listing.difference(&before).chain(removed).map(|(name, _)| name.clone()).collect())
    }
}

pub fn folder_news(_queue: &OwnedFd, _filters: &Filters) -> io::Result<News> {
    Err(io::ErrorKind::Unsupported.into())
}

fn list(folder: &OwnedFd) -> io::Result<Listing> {
    let readable =
        rustix::fs::openat(folder, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let row = |entry: rustix::fs::DirEntry| (OsStr::from_bytes(entry.file_name().to_bytes()).to_owned(), entry.ino());
    rustix::fs::Dir::new(readable)?.map(|entry| Ok(row(entry?))).collect()
}
