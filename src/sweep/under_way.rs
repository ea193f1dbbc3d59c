//! This process's own teardowns. Their marks on the state folder go with that folder, should it be deleted.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, Weak};

use crate::decide::Condemned;
use crate::machine::{Fingerprint, Stat};
use crate::os::patience::lock;

#[derive(Default)]
pub struct UnderWay(Mutex<Vec<Weak<Batch>>>);

/// It is under way until it is dropped.
#[derive(Default)]
pub struct Batch {
    ids: HashSet<String>,
    processes: HashSet<Fingerprint>,
}

impl UnderWay {
    pub(super) fn begin(&self, condemned: &[Condemned]) -> Arc<Batch> {
        let ids = condemned.iter().map(|one| one.launch().label.id.clone()).collect();
        let processes = condemned.iter().flat_map(|one| &one.family().members).map(Stat::fingerprint).collect();
        let (batch, mut batches) = (Arc::new(Batch { ids, processes }), lock(&self.0));
        batches.retain(|batch| batch.strong_count() > 0);
        batches.push(Arc::downgrade(&batch));
        batch
    }

    pub(super) fn has_id(&self, id: &str) -> bool {
        lock(&self.0).iter().filter_map(Weak::upgrade).any(|batch| batch.ids.contains(id))
    }

    pub(super) fn has_process(&self, process: Fingerprint) -> bool {
        lock(&self.0).iter().filter_map(Weak::upgrade).any(|batch| batch.processes.contains(&process))
    }
}
