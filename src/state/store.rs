//! The ledger on disk: versioned, replaced by rename, and changed only under a lock.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Teardowns;
use super::ledger::Ledger;
use crate::config::Settings;
use crate::launch::{Problem, Reason};
use crate::os::fs::{self, Lock, Rejection, Root, Trust};
use crate::os::patience;
use crate::sources::{Unloadable, parse_versioned};

const VERSION: u32 = 1;
const FILE: &str = "ledger.json";
const SET_ASIDE: &str = "ledger.json.damaged";
const LARGEST: u64 = 16 << 20;
/// How long to wait for another sweep, beyond the grace.
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(10);

/// The ledger, and the right to write it if that could be had. A fault never stops a sweep: it becomes a warning.
#[derive(Default)]
pub struct Store {
    pub ledger: Ledger,
    pub warnings: Vec<Problem>,
    /// Another sweep held the lock for all the time that we waited.
    pub busy: bool,
    pub teardowns: Teardowns,
    path: PathBuf,
    lock: Option<Lock>,
    saved: Ledger,
}

impl Store {
    /// Reads the ledger, and touches nothing.
    pub fn peek(state_dir: &Path) -> Self {
        Self::guarded(state_dir, |store, dir| {
            if let Some(root) = Root::open(dir, Trust::Private)? {
                store.load(&root, false);
            }
            Ok(())
        })
    }

    /// [`Self::lock`], once the teardowns that are under way pass `is_clear`, or have had time enough.
    pub fn lock_when(settings: &Settings, is_clear: impl Fn(&Teardowns) -> bool) -> Self {
        let deadline = Instant::now() + settings.grace + WAIT_FOR_OTHERS;
        loop {
            let mut store =
                Self::lock(&settings.places.state_dir(), deadline.saturating_duration_since(Instant::now()));
            if is_clear(&store.teardowns) || Instant::now() >= deadline {
                return store;
            }
            // They need it to end.
            store.lock = None;
            while !is_clear(&store.teardowns) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
    }

    pub fn is_locked(&self) -> bool {
        self.lock.is_some()
    }

    /// Takes the lock that keeps the verdicts of sweeps apart, waiting up to `wait`, and reads the ledger.
    pub fn lock(state_dir: &Path, wait: Duration) -> Self {
        Self::guarded(state_dir, move |store, dir| {
            let root = Root::make(dir)?;
            store.lock = Lock::folder(&root, wait)?;
            store.busy = store.lock.is_none();
            store.load(&root, store.lock.is_some());
            Ok(())
        })
    }

    /// Writes the ledger if it has changed, and says whether the disk now has it.
    pub fn save(&mut self) -> bool {
        if self.lock.is_none() || self.ledger == self.saved {
            return self.lock.is_some();
        }
        let content = with_version(VERSION, &self.ledger);
        match content.and_then(|content| write_in_time(&self.path, content, 0o600)) {
            Ok(()) => self.saved = self.ledger.clone(),
            Err(error) => self.warn(format!("the ledger could not be written, so failures are not counted: {error}")),
        }
        self.ledger == self.saved
    }

    fn guarded(dir: &Path, open: impl FnOnce(&mut Self, &Path) -> Result<(), Rejection> + Send + 'static) -> Self {
        let empty = |dir: &Path| Self { path: dir.join(FILE), ..Self::default() };
        let opened = patience::at(dir, move |dir| {
            let mut store = empty(dir);
            let fault = open(&mut store, dir).err();
            (store, fault.map(|rejection| format!(", because of its folder: {rejection}")))
        });
        let (mut store, fault) = opened.unwrap_or((empty(dir), Some(": its file system does not answer".to_owned())));
        fault.into_iter().for_each(|fault| store.warn(format!("going on without the ledger{fault}")));
        store
    }

    fn load(&mut self, root: &Root, may_repair: bool) {
        self.teardowns = Teardowns::in_folder(root);
        if may_repair {
            remove_drafts(root, FILE);
        }
        let loaded = read(root, FILE, LARGEST, parse);
        let aside = self.path.with_file_name(SET_ASIDE);
        match loaded {
            Ok(ledger) => (self.saved, self.ledger) = (ledger.clone(), ledger),
            Err(Unloadable::Damaged(why)) if may_repair && std::fs::rename(&self.path, aside).is_ok() => {
                self.warn(format!("the ledger was damaged ({why}); it is set aside as {SET_ASIDE}"));
            }
            Err(Unloadable::Damaged(why)) => self.warn(format!("the ledger is damaged ({why}); going on without it")),
            Err(Unloadable::Unusable(why)) => {
                self.lock = None;
                self.warn(format!("going on without the ledger: {why}"));
            }
        }
    }

    fn warn(&mut self, message: String) {
        let (path, finding) = (self.path.clone(), Reason::Unknown.because(message));
        self.warnings.push(Problem { path, finding, fails_sweep: false });
        self.warnings.dedup();
    }
}

/// Replaces the file, but does not wait for ever on its file system.
pub fn write_in_time(path: &Path, content: Vec<u8>, mode: u32) -> io::Result<()> {
    patience::at(path, move |path| fs::write_atomically(path, &content, mode)).ok_or(io::ErrorKind::TimedOut)?
}

pub fn parse(bytes: &[u8]) -> Result<Ledger, Unloadable> {
    parse_versioned(bytes, VERSION)
}

pub(super) fn with_version(version: u32, content: &impl Serialize) -> io::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u32,
        #[serde(flatten)]
        content: T,
    }
    Ok(serde_json::to_vec(&Versioned { version, content })?)
}

/// A file that is not there is empty.
pub(super) fn read<T: Default>(
    root: &Root,
    name: &str,
    largest: u64,
    parse: fn(&[u8]) -> Result<T, Unloadable>,
) -> Result<T, Unloadable> {
    match root.record(name, largest) {
        Ok(found) => found.map_or(Ok(T::default()), |(_, bytes)| parse(&bytes)),
        Err(Rejection::Unreadable(error)) => Err(Unloadable::Unusable(error.to_string())),
        Err(rejection) => Err(Unloadable::Damaged(rejection.to_string())),
    }
}

/// For the file's only writer, to whom any draft is a crashed one's.
pub(super) fn remove_drafts(root: &Root, file: &str) {
    let drafts = root.dir().and_then(|dir| dir.names_where(|name| name.starts_with(&format!(".{file}."))));
    drafts.iter().flatten().filter_map(|name| root.entry(name).ok()?).for_each(|draft| drop(draft.unlink()));
}
