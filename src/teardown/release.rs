//! Releases cloud sessions on threads of their own, beside the local teardown and, in the daemon, beyond the sweep.

use std::collections::{HashMap, VecDeque};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::time::Instant;

use crate::cloud::{self, Remote, Trouble};
use crate::os::patience;

const AT_ONCE: usize = 32;

#[derive(Default)]
struct Desk {
    queue: VecDeque<Remote>,
    /// `None` while it is queued or under way.
    results: HashMap<Remote, Option<Result<(), Trouble>>>,
    clerks: usize,
}

static DESK: LazyLock<Mutex<Desk>> = LazyLock::new(Mutex::default);
static ANSWERED: Condvar = Condvar::new();

/// Starts the release, unless an earlier sweep has and nobody has collected its result.
pub fn begin(remote: &Remote) {
    let mut desk = patience::lock(&DESK);
    if !desk.results.contains_key(remote) {
        desk.results.insert(remote.clone(), None);
        desk.queue.push_back(remote.clone());
    }
    if desk.clerks < AT_ONCE && !desk.queue.is_empty() && std::thread::Builder::new().spawn(serve).is_ok() {
        desk.clerks += 1;
    }
}

/// The results, once all are in. `None` if one is still under way at `deadline`.
pub fn await_all(remotes: &[Remote], deadline: Instant) -> Option<Vec<Trouble>> {
    let is_under_way = |desk: &mut Desk| remotes.iter().any(|remote| matches!(desk.results.get(remote), Some(None)));
    let time = deadline.saturating_duration_since(Instant::now());
    let (mut desk, _) =
        ANSWERED.wait_timeout_while(patience::lock(&DESK), time, is_under_way).unwrap_or_else(PoisonError::into_inner);
    (!is_under_way(&mut desk))
        .then(|| remotes.iter().filter_map(|remote| desk.results.get(remote)?.clone()?.err()).collect())
}

/// Forgets the results, so that the next attempt asks the provider again.
pub fn forget(remotes: &[Remote]) {
    let mut desk = patience::lock(&DESK);
    remotes.iter().for_each(|remote| drop(desk.results.remove(remote)));
}

fn serve() {
    let mut desk = patience::lock(&DESK);
    while let Some(remote) = desk.queue.pop_front() {
        drop(desk);
        let result = cloud::release(&remote);
        desk = patience::lock(&DESK);
        desk.results.insert(remote, Some(result));
        ANSWERED.notify_all();
    }
    desk.clerks -= 1;
}
