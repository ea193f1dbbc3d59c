//! Root's part of `reaper daemon --all-users`: it keeps the schedule, and a thread for each user. It reads no user's files.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::control::{self, Instruction};
use super::starts::Starts;
use super::worker_thread::{POKE_RESTART, POKE_SWEEP, POKE_WAKE, WorkerHandle, WorkerSetup};
use super::{Daemon, survivors};
use crate::config::Settings;
use crate::os::process::{self, Fingerprint};
use crate::os::{account, patience};
use crate::report::metrics::Digest;

pub const LOCK: &str = "all-users.lock";

impl Daemon {
    /// `arguments` start a worker.
    pub fn supervise(self, arguments: Vec<std::ffi::OsString>) -> io::Result<()> {
        self.run_as_service(LOCK, "is watching for all users", async |daemon, control, claim| {
            let (sender, mut swept) = mpsc::channel::<(String, Digest)>(64);
            let settings = Arc::new(Mutex::new(Arc::clone(&daemon.settings)));
            let setup = WorkerSetup { arguments, settings, journal: daemon.journal.clone(), digests: sender };
            let mut workers: Vec<WorkerHandle> = Vec::new();
            let mut digests: BTreeMap<String, Digest> = BTreeMap::new();
            poke_all(&mut workers, &setup, POKE_SWEEP);
            let mut starters = users_with_a_start(Arc::clone(&setup.settings));
            loop {
                tokio::select! {
                    instruction = control.next() => match instruction {
                        Instruction::Stop => return Ok(()),
                        Instruction::Sweep => poke_all(&mut workers, &setup, POKE_SWEEP),
                        Instruction::Reload => {
                            daemon.reread(control);
                            *patience::lock(&setup.settings) = Arc::clone(&daemon.settings);
                            poke_all(&mut workers, &setup, POKE_RESTART);
                        }
                    },
                    Some(user) = starters.recv() => {
                        workers.iter_mut().filter(|it| it.account.uid == user).for_each(|it| it.poke(POKE_WAKE));
                    }
                    Some(first) = swept.recv() => {
                        digests.extend(std::iter::once(first).chain(std::iter::from_fn(|| swept.try_recv().ok()).take(64)));
                        digests.retain(|user, _| workers.iter().any(|worker| worker.account.name == *user));
                        control::show_status(&format!("Serving {} users", workers.len()));
                        daemon.write_metrics(&digests);
                        claim.renew(&daemon.journal)?;
                    }
                }
            }
        })
    }
}

/// Gives the user of each browser, driver or display that starts, and of what may be an agent's child. That user's
/// worker has to witness it.
fn users_with_a_start(settings: Arc<Mutex<Arc<Settings>>>) -> mpsc::Receiver<u32> {
    /// Any script's children look like an agent's, and each wake costs a sweep.
    const BETWEEN_GUESSES: Duration = Duration::from_secs(5);
    let (mut guessed, mut next_guess) = (HashSet::<u32>::new(), Instant::now());
    let (sender, receiver) = mpsc::channel(64);
    let (mut starts, mut last) = (Starts::new(), VecDeque::<Fingerprint>::new());
    let _ = std::thread::Builder::new().spawn(move || {
        while !sender.is_closed() {
            std::thread::sleep(starts.pause(false));
            for started in starts.take().into_iter().filter_map(|pid| Fingerprint::of(pid).ok()) {
                // Each new tab gives its browser again.
                if !last.contains(&started) {
                    last.truncate(255);
                    last.push_front(started);
                    process::user(started.pid).into_iter().for_each(|user| _ = sender.blocking_send(user));
                }
            }
            let (lasting, settings) = (starts.survivors.take(), Arc::clone(&patience::lock(&settings)));
            guessed.extend(lasting.into_iter().filter_map(|pid| survivors::user_of_a_possible_child(pid, &settings)));
            if !guessed.is_empty() && Instant::now() >= next_guess {
                guessed.drain().for_each(|user| _ = sender.blocking_send(user));
                next_guess = Instant::now() + BETWEEN_GUESSES;
            }
        }
    });
    receiver
}

/// Pokes every user's thread, and starts one for each new user.
fn poke_all(workers: &mut Vec<WorkerHandle>, setup: &WorkerSetup, poke: u8) {
    let accounts = patience::one("accounts".to_owned(), 3 * patience::READING, account::all);
    // If the accounts cannot be read in time, the known ones stand.
    workers.retain(|worker| accounts.as_ref().is_none_or(|accounts| accounts.contains(&worker.account)));
    workers.iter_mut().for_each(|worker| worker.poke(poke));
    let mut new = accounts.unwrap_or_default();
    new.retain(|account| workers.iter().all(|worker| worker.account != *account));
    workers.extend(new.into_iter().filter_map(|account| WorkerHandle::start(account, setup.clone()).ok()));
}
