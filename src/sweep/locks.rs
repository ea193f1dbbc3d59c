//! The producers' locks: probed in an audit, held through a teardown.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use crate::launch::Launch;
use crate::os::fs::{FileId, Lock};
use crate::os::{Fact, Unknown, patience};

/// Outlasts a dry run's probe, but not a producer's launch.
const WAIT: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub enum Locks {
    /// None is held, and each is looked at.
    Probing,
    /// Another sweep is at work, so nothing may be touched.
    Denied,
    /// By the folder that each lock file is in. One that was not asked for counts as busy.
    Held(Arc<HashMap<FileId, Fact<Option<Lock>>>>),
}

impl Locks {
    pub fn take<'a>(launches: impl Iterator<Item = &'a Launch>) -> Self {
        let wanted: HashMap<FileId, _> =
            launches.filter_map(|launch| launch.lock.clone()).map(|lock| (lock.0.meta().id, lock)).collect();
        let (ids, files): (Vec<FileId>, Vec<_>) =
            wanted.into_iter().map(|(id, lock)| (id, (lock.0.path().display().to_string(), lock))).unzip();
        let taken = patience::map(files, 1, patience::READING, |(root, name)| {
            let taken = match Lock::file(&root, name, WAIT) {
                // The file does not exist and cannot be made, so the producer cannot lock it either.
                Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                    Lock::folder(&root, WAIT)
                }
                taken => taken,
            };
            taken.map_err(|error| Unknown(format!("could not lock {}: {error}", root.path().join(name).display())))
        });
        Self::Held(Arc::new(ids.into_iter().zip(taken.into_iter().map(|lock| lock.unwrap_or(Ok(None)))).collect()))
    }

    pub fn is_busy(&self, launch: &Launch) -> Fact<bool> {
        match (self, &launch.lock) {
            (Self::Denied, _) => Ok(true),
            (_, None) => Ok(false),
            (Self::Probing, Some((root, name))) => {
                root.dir().is_flocked(name).map_err(|error| Unknown::reading(root.path().join(name).display(), error))
            }
            (Self::Held(held), Some((root, _))) => held
                .get(&root.meta().id)
                .map_or(Ok(true), |lock| lock.as_ref().map(Option::is_none).map_err(Unknown::clone)),
        }
    }
}
