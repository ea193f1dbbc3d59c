//! The producers' locks, held through a teardown.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use itertools::Itertools;

use crate::decide::Locks;
use crate::launch::ProducerLock;
use crate::os::fs::{FileId, Lock};
use crate::os::{Fact, Unknown, patience};

/// Outlasts a dry run's probe, but not a producer's launch.
const WAIT: Duration = Duration::from_millis(10);
/// Teardowns that keep overlapping must let the producer have its turn.
const LONGEST_SHARED: Duration = Duration::from_secs(30);

/// The locks that this process holds, by folder. A later sweep shares one with an earlier teardown.
#[derive(Clone, Default)]
pub struct Producers(Arc<Mutex<HashMap<FileId, Held>>>);

/// And since when.
type Held = (Weak<Lock>, Instant);

/// Those that one sweep has asked for, by folder.
#[derive(Default)]
pub struct Taken(HashMap<FileId, Fact<Option<Arc<Lock>>>>);

impl Producers {
    pub fn lock<'a>(&self, wanted: impl Iterator<Item = &'a ProducerLock>) -> Taken {
        let wanted = wanted.unique_by(|(root, _)| root.meta.id).cloned();
        let (keyed, producers) = (wanted.map(|lock| (lock.0.path.display().to_string(), lock)).collect(), self.clone());
        let taken = patience::map(keyed, 1, patience::READING, move |lock| (lock.0.meta.id, producers.take(&lock)));
        Taken(taken.into_iter().flatten().collect())
    }

    fn take(&self, (root, name): &ProducerLock) -> Fact<Option<Arc<Lock>>> {
        let mut held = patience::lock(&self.0);
        held.retain(|_, (lock, since)| lock.strong_count() > 0 && since.elapsed() < LONGEST_SHARED);
        if let Some(shared) = held.get(&root.meta.id).and_then(|(lock, _)| lock.upgrade()) {
            return Ok(Some(shared));
        }
        drop(held);
        let taken = match Lock::file(root, name, WAIT) {
            // The file does not exist and cannot be made, so the producer cannot lock it either.
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                Lock::folder(root, WAIT)
            }
            taken => taken,
        };
        let unknown = |error| Unknown(format!("could not lock {}: {error}", root.path.join(name).display()));
        let taken = taken.map_err(unknown)?.map(Arc::new);
        patience::lock(&self.0).extend(taken.iter().map(|it| (root.meta.id, (Arc::downgrade(it), Instant::now()))));
        Ok(taken)
    }
}

impl Taken {
    /// What the decider is to know of them.
    pub fn for_verdicts(&self) -> Locks {
        let is_ours = |lock: &Fact<Option<Arc<Lock>>>| lock.as_ref().map(Option::is_some).map_err(Unknown::clone);
        Locks::Held(Arc::new(self.0.iter().map(|(folder, lock)| (*folder, is_ours(lock))).collect()))
    }

    pub fn keep_only<'a>(&mut self, needed: impl Iterator<Item = &'a ProducerLock>) {
        self.0 = needed.filter_map(|(root, _)| self.0.remove_entry(&root.meta.id)).collect();
    }
}
