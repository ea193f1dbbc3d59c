//! Being told by the kernel when a process exits or a folder changes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub use super::platform::watch::folder_news;
use super::platform::watch::{ExitWatch, Queue};
use super::process::Fingerprint;
use super::{host, patience};

/// A folder in which a change to a name with this prefix could change a verdict. It need not exist yet.
///
/// With an empty prefix, every change counts, except to hidden names (locks and drafts). With another, only new names.
/// One that ends in `/` is a whole name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch {
    pub dir: PathBuf,
    pub prefix: String,
}

impl Watch {
    /// Of this one file or folder.
    pub fn of(path: &Path) -> Option<Self> {
        let prefix = path.file_name()?.to_str().map_or_else(String::new, |name| format!("{name}/"));
        Some(Self { dir: path.parent()?.to_owned(), prefix })
    }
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

impl Watcher {
    /// One that the current tokio runtime can wait on.
    #[allow(unsafe_code, reason = "tokio cannot know that the descriptor stays open")]
    pub fn new() -> io::Result<AsyncFd<Arc<Self>>> {
        let watcher = Self { queue: Arc::new(Queue::new()?), filters: Mutex::default(), exits: Mutex::default() };
        // SAFETY: a watcher owns its queue's descriptor, and never closes or replaces it before it is dropped.
        Ok(unsafe { AsyncFd::register_with_interest(Arc::new(watcher), Interest::READABLE) }?)
    }

    /// Watches exactly these processes and folders from now on, and says if something has run out. `missed` gains what
    /// may have happened between the sweep's look and the watch.
    pub fn arm(&self, processes: &HashSet<Fingerprint>, watches: BTreeSet<Watch>, missed: &mut News) -> io::Result<()> {
        let mut armed = self.arm_exits(processes, missed);
        let queue = Arc::clone(&self.queue);
        // Any folder on the way may be made, moved or replaced.
        let above = watches.iter().flat_map(|watch| watch.dir.ancestors()).filter_map(Watch::of);
        let mut all: BTreeMap<Watch, bool> = above.map(|watch| (watch, false)).collect();
        all.extend(watches.into_iter().map(|it| (it.clone(), it.prefix.is_empty() || it.prefix.ends_with('/'))));
        let keyed = all.into_iter().map(|watch| (format!("watch {}", watch.0.dir.display()), watch)).collect();
        let mut filters = Filters::default();
        let added =
            patience::map(keyed, 1, patience::READING, move |(watch, every_change)| add(&queue, watch, every_change));
        for added in added.into_iter().flatten() {
            match added {
                Ok(Some((folder, prefix))) => filters.0.entry(folder).or_default().push(prefix),
                Ok(None) => {}
                Err(error) => armed = Err(error),
            }
        }
        let mut current = patience::lock(&self.filters);
        let is_known =
            |folder: &i32, prefix: &String| current.0.get(folder).is_some_and(|known| known.contains(prefix));
        missed.change =
            filters.0.iter().any(|(folder, prefixes)| prefixes.iter().any(|prefix| !is_known(folder, prefix)));
        for &folder in current.0.keys().filter(|folder| !filters.0.contains_key(folder)) {
            self.queue.forget_folder(folder);
        }
        *current = filters;
        armed
    }

    fn arm_exits(&self, processes: &HashSet<Fingerprint>, missed: &mut News) -> io::Result<()> {
        let (mut exits, mut armed) = (patience::lock(&self.exits), Ok(()));
        exits.retain(|process, _| processes.contains(process));
        // Sweeps need the other half.
        let budget = host::descriptor_limit() / 2;
        let unwatched: Vec<Fingerprint> = processes.iter().copied().filter(|it| !exits.contains_key(it)).collect();
        for process in unwatched {
            let watch =
                if exits.len() < budget { self.queue.watch_exit(process.pid) } else { Err(nix::Error::EMFILE.into()) };
            match watch {
                _ if process.living() == Ok(None) => missed.exit = true,
                Ok(watch) => drop(exits.insert(process, watch)),
                Err(error) => armed = Err(error),
            }
        }
        armed
    }

    /// Empties the kernel's queue.
    pub fn news(&self) -> News {
        self.queue.news(&patience::lock(&self.filters))
    }

    /// While it is set, changes to folders wait in the kernel's queue, and wake nobody.
    pub fn mute_folders(&self, is_muted: bool) {
        self.queue.mute_folders(is_muted);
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
    /// `name` is `None` when the folder itself has changed, or the kernel does not say what has.
    pub(super) fn matter(&self, folder: i32, name: Option<&[u8]>) -> bool {
        let fits = |name: &[u8], prefix: &str| match prefix.strip_suffix('/') {
            Some(whole) => name == whole.as_bytes(),
            None if prefix.is_empty() => !name.starts_with(b"."),
            None => name.starts_with(prefix.as_bytes()),
        };
        self.0.get(&folder).into_iter().flatten().any(|prefix| name.is_none_or(|name| fits(name, prefix)))
    }
}

/// A folder that is missing or closed to us is no shortage.
fn add(queue: &Queue, Watch { dir, prefix }: Watch, every_change: bool) -> io::Result<Option<(i32, String)>> {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match queue.watch_folder(&dir, every_change) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => Ok(None),
        folder => Ok(Some((folder?, prefix))),
    }
}
