//! Releases cloud sessions on threads of their own, beside the local teardown and, in the daemon, beyond the sweep.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Delay, Proof};
use crate::cloud::{self, Answer, Remote};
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
    results: HashMap<Remote, Option<Answer>>,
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

    /// The answers, once all are in. `None` if one is still under way when the wait that `began` is over.
    pub(super) fn await_all<'a>(&self, remotes: &'a [Remote], began: Instant) -> Option<Vec<(&'a Remote, Answer)>> {
        let is_under_way =
            |queue: &mut Queue| remotes.iter().any(|remote| matches!(queue.results.get(remote), Some(None)));
        let time_left = self.wait.saturating_sub(began.elapsed());
        let waited = self.queue.1.wait_timeout_while(lock(&self.queue.0), time_left, is_under_way);
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        (!is_under_way(&mut queue))
            .then(|| remotes.iter().filter_map(|remote| Some((remote, queue.results.get(remote)?.clone()?))).collect())
    }

    /// Forgets the results, so that the next attempt asks the provider again.
    pub(super) fn forget(&self, remotes: &[Remote]) {
        lock(&self.queue.0).results.retain(|remote, _| !remotes.contains(remote));
    }

    fn serve(&self) {
        let mut queue = lock(&self.queue.0);
        while let Some(remote) = queue.waiting.pop_front() {
            drop(queue);
            let answer = cloud::release(&remote);
            queue = lock(&self.queue.0);
            queue.results.insert(remote, Some(answer));
            self.queue.1.notify_all();
        }
        queue.threads -= 1;
    }
}

/// Adds the providers' answers to the proof of the local teardown. They are `None` while one has yet to come.
/// The launch was abandoned before its first failure, which was `failing_for` ago.
pub(super) fn add_answers(answers: Option<Vec<(&Remote, Answer)>>, failing_for: Duration, proof: &mut Proof) {
    let is_done_locally = proof.left_behind.is_empty();
    let Some(answers) = answers else {
        proof.delay = is_done_locally.then_some(Delay::Postponed);
        return proof.left_behind.push("its cloud session is still being released".to_owned());
    };
    let mut open: Vec<Answer> = Vec::new();
    for (remote @ Remote { session, .. }, answer) in answers {
        match answer {
            Answer::Released => proof.released += 1,
            Answer::NoSuchSession => proof.absent.push(session.clone()),
            Answer::Unknown if session.has_timed_out(failing_for) => proof.timed_out.push(session.clone()),
            _ => {
                proof.left_behind.extend(answer.trouble(remote));
                open.push(answer);
            }
        }
    }
    proof.freed.sessions = proof.released;
    proof.delay = match () {
        () if !is_done_locally || open.is_empty() => None,
        () if open.iter().any(|answer| matches!(answer, Answer::Outage(_))) => Some(Delay::Outage),
        () => open.iter().all(|answer| *answer == Answer::Unknown).then_some(Delay::UnknownSession),
    };
}
