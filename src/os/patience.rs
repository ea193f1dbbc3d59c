//! Runs work that may never return (a dead mount, a process stuck in the kernel), and gives up on it.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How long a read may make no progress.
pub const READING: Duration = Duration::from_secs(3);

/// Silence is counted in checks rather than in time, so a suspend or a SIGSTOP is not a stall.
const CHECKS: u32 = 10;

/// Most work is done by one thread sooner than a second could be started.
const ALONE: Duration = Duration::from_millis(1);
const TOO_MUCH_FOR_ONE: usize = 512;

/// Work that is still stuck from an earlier call, by key. It is not started again, so threads cannot pile up.
static STUCK: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

thread_local!(static PULSE: OnceCell<Arc<Pulse>> = const { OnceCell::new() });

/// Applies `work` to each item on up to `workers` threads. An item that goes `stall` without calling
/// [`progress`] yields `None`, and the others go on.
pub fn map<K: Display + Clone + Send + 'static, T: Send + 'static, R: Send + 'static>(
    items: Vec<(K, T)>,
    workers: usize,
    stall: Duration,
    work: impl Fn(T) -> R + Send + Sync + 'static,
) -> Vec<Option<R>> {
    let results: Vec<Option<R>> = items.iter().map(|_| None).collect();
    let stuck = lock(&STUCK).clone();
    let is_free = |key: &K| stuck.is_empty() || !stuck.contains(&key.to_string());
    let queue: Vec<(usize, (K, T))> =
        items.into_iter().enumerate().filter(|(_, (key, _))| is_free(key)).rev().collect();
    let alone = if queue.len() < TOO_MUCH_FOR_ONE { ALONE } else { Duration::ZERO };
    let workers = workers.min(queue.len());
    let board = Board { queue, results, busy: Vec::new() };
    let pool = Arc::new(Pool { board: Mutex::new(board), finished: Condvar::new(), work: Box::new(work) });
    (0..workers.min(1)).for_each(|_| pool.hire());
    let alone = pool.finished.wait_timeout_while(lock(&pool.board), alone, |board| !board.is_done());
    let waiting = alone.unwrap_or_else(PoisonError::into_inner).0.queue.len();
    (1..workers).take(waiting).for_each(|_| pool.hire());

    let mut board = lock(&pool.board);
    while !board.is_done() {
        let (guard, wait) = pool.finished.wait_timeout(board, stall / CHECKS).unwrap_or_else(PoisonError::into_inner);
        board = guard;
        let _ = progress();
        if wait.timed_out() && board.abandon_the_silent() {
            drop(board);
            pool.hire();
            board = lock(&pool.board);
        }
    }
    std::mem::take(&mut board.results)
}

/// [`map`] for one piece of work.
pub fn one<R: Send + 'static>(key: String, stall: Duration, work: impl FnOnce() -> R + Send + 'static) -> Option<R> {
    map(vec![(key, work)], 1, stall, |work| work()).pop().flatten()
}

/// [`one`] for work on a file, whose file system may hang.
pub fn at<R: Send + 'static>(path: &Path, work: impl FnOnce(&Path) -> R + Send + 'static) -> Option<R> {
    let path = path.to_owned();
    one(path.display().to_string(), READING, move || work(&path))
}

/// Does `first` here, and `second` on a thread of its own or, if there is none to be had, afterwards.
pub fn beside<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    let second = Mutex::new(Some(second));
    let take_up = || lock(&second).take().map(|second| second());
    std::thread::scope(|scope| {
        let (helper, first) = (std::thread::Builder::new().spawn_scoped(scope, inherit(take_up)), first());
        let second = helper.map_or_else(|_| take_up(), |it| it.join().unwrap_or_else(|panic| resume_unwind(panic)));
        (first, second.expect("it is taken up once"))
    })
}

/// Says that this thread is not stuck. Fails once it has been given up on: it must then change nothing more.
pub fn progress() -> io::Result<()> {
    PULSE.with(|pulse| match pulse.get() {
        Some(pulse) if !pulse.beat() => Err(io::ErrorKind::TimedOut.into()),
        _ => Ok(()),
    })
}

/// Wraps `work` for another thread, whose progress then counts as this one's.
pub fn inherit<R>(work: impl FnOnce() -> R + Send) -> impl FnOnce() -> R + Send {
    let inherited: Option<Arc<Pulse>> = PULSE.with(|pulse| pulse.get().cloned());
    move || {
        PULSE.with(|pulse| inherited.map(|inherited| pulse.set(inherited)));
        work()
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The checks since a thread last made progress. Past [`CHECKS`] it has been given up on, for good.
#[derive(Default)]
struct Pulse(AtomicU32);

impl Pulse {
    fn beat(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |silent| (silent <= CHECKS).then_some(0)).is_ok()
    }
}

struct Pool<K, T, R> {
    board: Mutex<Board<K, T, R>>,
    finished: Condvar,
    work: Box<dyn Fn(T) -> R + Send + Sync>,
}

struct Board<K, T, R> {
    queue: Vec<(usize, (K, T))>,
    results: Vec<Option<R>>,
    busy: Vec<(K, Arc<Pulse>)>,
}

impl<K: Display + Clone + Send + 'static, T: Send + 'static, R: Send + 'static> Pool<K, T, R> {
    fn hire(self: &Arc<Self>) {
        let pool = Arc::clone(self);
        let spawned = std::thread::Builder::new().spawn(move || {
            pool.serve(&PULSE.with(|pulse| Arc::clone(pulse.get_or_init(Arc::default))));
        });
        if spawned.is_err() {
            // A machine that is out of threads needs its janitor most.
            self.serve(&Arc::default());
        }
    }

    fn serve(&self, pulse: &Arc<Pulse>) {
        let mut board = lock(&self.board);
        while let Some((index, (key, item))) = board.queue.pop() {
            board.busy.push((key.clone(), Arc::clone(pulse)));
            drop(board);
            let result = catch_unwind(AssertUnwindSafe(|| (self.work)(item))).ok();
            board = lock(&self.board);
            if !pulse.beat() {
                lock(&STUCK).remove(&key.to_string());
                return;
            }
            board.busy.retain(|(_, busy)| !Arc::ptr_eq(busy, pulse));
            board.results[index] = result;
        }
        if board.is_done() {
            self.finished.notify_all();
        }
    }
}

impl<K: Display, T, R> Board<K, T, R> {
    fn is_done(&self) -> bool {
        self.queue.is_empty() && self.busy.is_empty()
    }

    fn abandon_the_silent(&mut self) -> bool {
        let before = self.busy.len();
        let silent = self.busy.extract_if(.., |(_, pulse)| pulse.0.fetch_add(1, Relaxed) >= CHECKS);
        lock(&STUCK).extend(silent.map(|(key, _)| key.to_string()));
        before > self.busy.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc;

    #[test]
    fn stuck_work_is_given_up_on_is_not_started_again_and_may_not_go_on() {
        let (release, gate) = mpsc::channel::<()>();
        let (tell, told) = mpsc::channel();
        let items = vec![("stuck".to_owned(), Some(gate)), ("fine".to_owned(), None)];
        let results = map(items, 1, Duration::from_millis(500), move |gate| {
            if let Some(gate) = gate {
                gate.recv().unwrap();
                tell.send(progress().is_ok()).unwrap();
            }
            7
        });
        assert_eq!(results, [None, Some(7)]);
        assert_eq!(one("stuck".into(), READING, || 1), None);
        release.send(()).unwrap();
        assert!(!told.recv().unwrap());
    }
}
