//! The producers' locks, held through a teardown.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use crate::decide::Locks;
use crate::launch::Launch;
use crate::os::fs::{FileId, Lock, Root};
use crate::os::{Unknown, patience};

/// Outlasts a dry run's probe, but not a producer's launch.
const WAIT: Duration = Duration::from_millis(10);

/// The locks that could be had, and what the decider is to know of them.
pub fn lock_producers(launches: &[&Launch]) -> (Vec<Lock>, Locks) {
    let wanted: HashMap<FileId, (Root, &str)> =
        launches.iter().filter_map(|launch| launch.terms.lock.clone()).map(|lock| (lock.0.meta().id, lock)).collect();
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
    let is_ours = taken
        .iter()
        .map(|lock| lock.as_ref().map_or(Ok(false), |lock| lock.as_ref().map(Option::is_some).map_err(Unknown::clone)));
    let locks = Locks::Held(Arc::new(ids.into_iter().zip(is_ours).collect()));
    (taken.into_iter().flatten().flatten().flatten().collect(), locks)
}
