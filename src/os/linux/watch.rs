//! Pidfds, and one epoll set over an inotify queue and a pidfd for each watched process.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, pidfd_open, pidfd_send_signal};

use crate::os::process::Pid;
use crate::os::signal::Signal;
use crate::os::watch::{Filters, News};

const FOLDERS: u64 = 0;
const EXIT: u64 = 1;

/// A pidfd: it names one process even after that process's pid has been reused.
pub struct Handle(pub OwnedFd);

impl Handle {
    pub fn open(pid: Pid) -> io::Result<Self> {
        let pid = rustix::process::Pid::from_raw(pid.raw()).ok_or(Errno::SRCH)?;
        Ok(Self(pidfd_open(pid, PidfdFlags::empty())?))
    }

    /// `None` where the call is missing or filtered out.
    pub fn send(&self, signal: Signal) -> Option<io::Result<()>> {
        match pidfd_send_signal(&self.0, rustix::process::Signal::from_named_raw(signal as i32)?) {
            Err(Errno::NOSYS | Errno::PERM) => None,
            sent => Some(sent.map_err(io::Error::from)),
        }
    }
}

/// Dropping it ends the watch.
pub type ExitWatch = Handle;

pub struct Queue {
    epoll: Epoll,
    /// Exits are still watched when the user's inotify instances have run out.
    folders: Result<OwnedFd, Errno>,
}

impl Queue {
    pub fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let folders = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        if let Ok(folders) = &folders {
            epoll.add(folders, EpollEvent::new(EpollFlags::EPOLLIN, FOLDERS))?;
        }
        Ok(Self { epoll, folders })
    }

    pub fn watch_exit(&self, pid: Pid) -> io::Result<ExitWatch> {
        let handle = Handle::open(pid)?;
        self.epoll.add(&handle.0, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, EXIT))?;
        Ok(handle)
    }

    /// Returns the same number for as long as `dir` is the same folder.
    pub fn watch_folder(&self, dir: &Path, every_change: bool) -> io::Result<i32> {
        let mut flags = WatchFlags::CREATE
            | WatchFlags::MOVED_TO
            | WatchFlags::MOVE_SELF
            | WatchFlags::ONLYDIR
            | WatchFlags::MASK_ADD;
        if every_change {
            flags |= WatchFlags::CLOSE_WRITE | WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::ATTRIB;
        }
        Ok(inotify::add_watch(self.folders.as_ref().map_err(|error| *error)?, dir, flags)?)
    }

    pub fn forget_folder(&self, folder: i32) {
        let _ = self.folders.as_ref().map(|folders| inotify::remove_watch(folders, folder));
    }

    /// An empty mask would not do: inotify wakes each of its waiters, whatever they wait for.
    pub fn mute_folders(&self, is_muted: bool) {
        let _ = self.folders.as_ref().map(|folders| match is_muted {
            true => self.epoll.delete(folders),
            false => self.epoll.add(folders, EpollEvent::new(EpollFlags::EPOLLIN, FOLDERS)),
        });
    }

    pub fn news(&self, filters: &Filters) -> News {
        let mut news = self.folders.as_ref().map(|folders| read(folders, filters, usize::MAX)).unwrap_or_default();
        let mut ready = [EpollEvent::empty(); 64];
        loop {
            let count = self.epoll.wait(&mut ready, EpollTimeout::ZERO).unwrap_or(0);
            news.exit |= ready[..count].iter().any(|event| event.data() == EXIT);
            if count < ready.len() {
                return news;
            }
        }
    }

    pub fn folder_queue(&self) -> Option<OwnedFd> {
        self.folders.as_ref().ok()?.try_clone().ok()
    }

    pub fn raw_fd(&self) -> RawFd {
        self.epoll.0.as_raw_fd()
    }
}

/// Empties a queue that a less trusted process has handed over.
pub fn folder_news(queue: &OwnedFd, filters: &Filters) -> io::Result<News> {
    if std::fs::read_link(format!("/proc/self/fd/{}", queue.as_raw_fd()))? != Path::new("anon_inode:inotify") {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    Ok(read(queue, filters, 16_384))
}

fn read(queue: &OwnedFd, filters: &Filters, most: usize) -> News {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let (mut reader, mut news) = (inotify::Reader::new(queue, &mut buffer), News::default());
    for count in 0.. {
        let Some(Ok(event)) = (count < most || !reader.is_buffer_empty()).then(|| reader.next()) else { break };
        news.overflow |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
        news.change |= filters.matter(event.wd(), event.file_name().map(CStr::to_bytes));
    }
    news
}
