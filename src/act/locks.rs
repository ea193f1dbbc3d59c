//! The producers' locks, held through a teardown.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use crate::decide::Locks;
use crate::launch::Launch;
use crate::os::fs::Lock;
use crate::os::{Fact, Unknown, patience};

/// Outlasts a dry run's probe, but not a producer's launch.
const WAIT: Duration = Duration::from_millis(10);

/// The locks that could be had, and what the decider is to know of them.
pub fn lock_producers(launches: &[&Launch]) -> (Vec<Lock>, Locks) {
    let wanted = launches.iter().filter_map(|launch| launch.terms.lock.clone()).unique_by(|(root, _)| root.meta.id);
    let keyed = wanted.map(|lock| (lock.0.path.display().to_string(), lock)).collect();
    let taken = patience::map(keyed, 1, patience::READING, |(root, name)| {
        let taken = match Lock::file(&root, name, WAIT) {
            // The file does not exist and cannot be made, so the producer cannot lock it either.
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                Lock::folder(&root, WAIT)
            }
            taken => taken,
        };
        let unknown = |error| Unknown(format!("could not lock {}: {error}", root.path.join(name).display()));
        (root.meta.id, taken.map_err(unknown))
    });
    let is_ours = |lock: &Fact<Option<Lock>>| lock.as_ref().map(Option::is_some).map_err(Unknown::clone);
    let locks = Locks::Held(Arc::new(taken.iter().flatten().map(|(folder, lock)| (*folder, is_ours(lock))).collect()));
    (taken.into_iter().flatten().filter_map(|(_, lock)| lock.ok()?).collect(), locks)
}
