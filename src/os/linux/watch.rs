//! Pidfds, and one epoll set over an inotify queue and a pidfd for each watched process.

use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, pidfd_open, pidfd_send_signal};

use crate::os::process::Pid;
use crate::os::signal::Signal;
use crate::os::watch::Event;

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

    pub fn events(&self) -> Vec<Event> {
        let mut events: Vec<Event> = self.folders.iter().flat_map(|folders| read(folders, usize::MAX)).collect();
        let mut ready = [EpollEvent::empty(); 64];
        loop {
            let count = self.epoll.wait(&mut ready, EpollTimeout::ZERO).unwrap_or(0);
            events.extend(ready[..count].iter().any(|event| event.data() == EXIT).then_some(Event::Exit));
            if count < ready.len() {
                return events;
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

/// Reads a queue that came from a less trusted process.
pub fn folder_events(queue: &OwnedFd) -> io::Result<Vec<Event>> {
    if std::fs::read_link(format!("/proc/self/fd/{}", queue.as_raw_fd()))? != Path::new("anon_inode:inotify") {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    Ok(read(queue, 16_384))
}

fn read(queue: &OwnedFd, most: usize) -> Vec<Event> {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut reader = inotify::Reader::new(queue, &mut buffer);
    let mut events: Vec<Event> = Vec::new();
    while events.len() < most || !reader.is_buffer_empty() {
        let Ok(event) = reader.next() else { break };
        let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned());
        let overflow = event.events().contains(ReadFlags::QUEUE_OVERFLOW);
        events.push(if overflow { Event::Overflow } else { Event::Change(event.wd(), name) });
    }
    events
}
