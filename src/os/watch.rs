//! Being told by the kernel when a process exits or a folder changes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::platform::watch::{self as kernel, ExitWatch, Queue};
use super::process::Fingerprint;
use super::{host, patience};

/// A folder in which a change to a name with this prefix could change a verdict. It need not exist yet.
///
/// With an empty prefix, every change counts, except to hidden names (locks and drafts). With another, only new names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch {
    pub dir: PathBuf,
    pub prefix: String,
}

/// What the kernel reports, before it is filtered.
pub enum Event {
    Exit,
    /// The folder, and the name in it. `None` when the folder itself changed, or the kernel does not say what did.
    Change(i32, Option<std::ffi::OsString>),
    Overflow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct News {
    pub exit: bool,
    pub change: bool,
    pub overflow: bool,
}

/// The prefixes that matter, by the kernel's number for each watched folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filters(BTreeMap<i32, Vec<String>>);

pub struct Watcher {
    queue: Arc<Queue>,
    filters: Mutex<Filters>,
    exits: Mutex<HashMap<Fingerprint, ExitWatch>>,
}

/// What came of bringing the watches up to date.
#[derive(Default)]
pub struct Armed {
    /// Something may have happened between the sweep's look and the watch.
    pub missed: News,
    pub shortage: Option<io::Error>,
}

impl Watcher {
    /// One that the current tokio runtime can wait on.
    #[allow(unsafe_code, reason = "tokio cannot know that the descriptor stays open")]
    pub fn new() -> io::Result<AsyncFd<Arc<Self>>> {
        let watcher = Self { queue: Arc::new(Queue::new()?), filters: Mutex::default(), exits: Mutex::default() };
        // SAFETY: a watcher owns its queue's descriptor, and never closes or replaces it before it is dropped.
        Ok(unsafe { AsyncFd::register_with_interest(Arc::new(watcher), Interest::READABLE) }?)
    }

    /// Watches exactly these processes and folders from now on.
    pub fn arm(&self, processes: &HashSet<Fingerprint>, watches: impl IntoIterator<Item = Watch>) -> Armed {
        let mut armed = Armed::default();
        self.arm_exits(processes, &mut armed);
        let queue = Arc::clone(&self.queue);
        let keyed = watches.into_iter().map(|watch| (format!("watch {}", watch.dir.display()), watch)).collect();
        let mut filters = Filters::default();
        let added = patience::map(keyed, 1, patience::READING, move |watch| add_nearest(&queue, &watch));
        for added in added.into_iter().flatten() {
            match added {
                Ok(Some((folder, prefix))) => filters.0.entry(folder).or_default().push(prefix),
                Ok(None) => {}
                Err(error) => armed.shortage = Some(error),
            }
        }
        let mut current = patience::lock(&self.filters);
        let is_known =
            |folder: &i32, prefix: &String| current.0.get(folder).is_some_and(|known| known.contains(prefix));
        armed.missed.change =
            filters.0.iter().any(|(folder, prefixes)| prefixes.iter().any(|prefix| !is_known(folder, prefix)));
        for &folder in current.0.keys().filter(|folder| !filters.0.contains_key(folder)) {
            self.queue.forget_folder(folder);
        }
        *current = filters;
        armed
    }

    fn arm_exits(&self, processes: &HashSet<Fingerprint>, armed: &mut Armed) {
        let mut exits = patience::lock(&self.exits);
        exits.retain(|process, _| processes.contains(process));
        // Sweeps need the other half.
        let budget = host::descriptor_limit() / 2;
        for &process in processes {
            if exits.contains_key(&process) {
                continue;
            }
            let watch =
                if exits.len() < budget { self.queue.watch_exit(process.pid) } else { Err(nix::Error::EMFILE.into()) };
            match watch {
                _ if process.living() == Ok(None) => armed.missed.exit = true,
                Ok(watch) => drop(exits.insert(process, watch)),
                Err(error) => armed.shortage = Some(error),
            }
        }
    }

    /// Empties the kernel's queue.
    pub fn news(&self) -> News {
        let events = self.queue.events();
        patience::lock(&self.filters).sift(events)
    }

    /// The folder watches, for another process to wait on. `None` where they cannot be handed over.
    pub fn hand_over(&self) -> Option<(OwnedFd, Filters)> {
        Some((self.queue.folder_queue()?, patience::lock(&self.filters).clone()))
    }
}

impl AsRawFd for Watcher {
    fn as_raw_fd(&self) -> RawFd {
        self.queue.raw_fd()
    }
}

impl Filters {
    /// Empties a queue that [`Watcher::hand_over`] gave, and says whether anything in it matters.
    pub fn has_news(&self, queue: &OwnedFd) -> io::Result<bool> {
        Ok(self.sift(kernel::folder_events(queue)?) != News::default())
    }

    fn sift(&self, events: Vec<Event>) -> News {
        let mut news = News::default();
        for event in events {
            match event {
                Event::Exit => news.exit = true,
                Event::Overflow => news.overflow = true,
                Event::Change(folder, name) => {
                    let matters =
                        |prefix: &String| name.as_ref().is_none_or(|name| is_watched(name.as_bytes(), prefix));
                    news.change |= self.0.get(&folder).is_some_and(|prefixes| prefixes.iter().any(matters));
                }
            }
        }
        news
    }
}

fn is_watched(name: &[u8], prefix: &str) -> bool {
    if prefix.is_empty() { !name.starts_with(b".") } else { name.starts_with(prefix.as_bytes()) }
}

/// Watches the folder or, until it exists, the nearest one above it. A folder that is closed to us is no shortage.
fn add_nearest(queue: &Queue, watch: &Watch) -> io::Result<Option<(i32, String)>> {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    let (mut dir, mut prefix): (&Path, String) = (&watch.dir, watch.prefix.clone());
    loop {
        match (queue.watch_folder(dir, prefix.is_empty()), dir.parent().zip(dir.file_name())) {
            (Ok(folder), _) => return Ok(Some((folder, prefix))),
            (Err(error), Some((parent, name))) if matches!(error.kind(), NotFound | NotADirectory) => {
                (dir, prefix) = (parent, name.to_str().unwrap_or_default().to_owned());
            }
            (Err(error), _) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => return Ok(None),
            (Err(error), _) => return Err(error),
        }
    }
}
