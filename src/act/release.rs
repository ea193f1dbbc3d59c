//! Releases cloud sessions on threads of their own, beside the local teardown and, in the daemon, beyond the sweep.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::cloud::{self, Remote, Trouble};
use crate::os::patience::lock;

const AT_ONCE: usize = 32;

#[derive(Clone)]
pub struct Releases {
    /// How long a sweep waits for the providers. What takes longer goes on behind it.
    wait: Duration,
    queue: Arc<(Mutex<Queue>, Condvar)>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Remote>,
    /// `None` while it is waiting or under way.
    results: HashMap<Remote, Option<Result<(), Trouble>>>,
    threads: usize,
}

impl Releases {
    pub fn waiting(wait: Duration) -> Self {
        Self { wait, queue: Arc::default() }
    }

    /// Starts the release, unless an earlier sweep has and nobody has collected its result.
    pub(super) fn begin(&self, remote: &Remote) {
        let (mut queue, releases) = (lock(&self.queue.0), self.clone());
        if !queue.results.contains_key(remote) {
            queue.results.insert(remote.clone(), None);
            queue.waiting.push_back(remote.clone());
        }
        if queue.threads < AT_ONCE
            && !queue.waiting.is_empty()
            && std::thread::Builder::new().spawn(move || releases.serve()).is_ok()
        {
            queue.threads += 1;
        }
    }

    /// The results, once all are in. `None` if one is still under way when the wait that `began` is over.
    pub(super) fn await_all(&self, remotes: &[Remote], began: Instant) -> Option<Vec<Trouble>> {
        let is_under_way =
            |queue: &mut Queue| remotes.iter().any(|remote| matches!(queue.results.get(remote), Some(None)));
        let time_left = self.wait.saturating_sub(began.elapsed());
        let waited = self.queue.1.wait_timeout_while(lock(&self.queue.0), time_left, is_under_way);
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        (!is_under_way(&mut queue))
            .then(|| remotes.iter().filter_map(|remote| queue.results.get(remote)?.clone()?.err()).collect())
    }

    /// Forgets the results, so that the next attempt asks the provider again.
    pub(super) fn forget(&self, remotes: &[Remote]) {
        lock(&self.queue.0).results.retain(|remote, _| !remotes.contains(remote));
    }

    fn serve(&self) {
        let mut queue = lock(&self.queue.0);
        while let Some(remote) = queue.waiting.pop_front() {
            drop(queue);
            let result = cloud::release(&remote);
            queue = lock(&self.queue.0);
            queue.results.insert(remote, Some(result));
            self.queue.1.notify_all();
        }
        queue.threads -= 1;
    }
}
