//! A thread of root's that starts one user's worker when there is work. Whatever that worker does holds up only this thread.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::worker::Message;
use crate::config::Settings;
use crate::os::account::Account;
use crate::os::watch::{Filters, News, folder_news};
use crate::os::{child, mailbox, patience};
use crate::report::journal::Journal;
use crate::report::metrics::Digest;

pub const POKE_SWEEP: u8 = b's';
pub const POKE_RESTART: u8 = b'r';
/// A worker that is running notices by itself.
pub const POKE_WAKE: u8 = b'w';

/// The least time between two starts of a worker, and between two of its messages.
const PACE: Duration = Duration::from_millis(100);
/// A worker that has not answered a poke for this long, beyond the grace, is replaced.
const OVERDUE: Duration = Duration::from_secs(600);
const LONGEST_COMPLAINT: usize = 2048;

/// What all these threads share.
#[derive(Clone)]
pub struct WorkerSetup {
    pub arguments: Vec<OsString>,
    pub settings: Arc<Mutex<Arc<Settings>>>,
    pub journal: Journal,
    pub digests: tokio::sync::mpsc::Sender<(String, Digest)>,
}

/// Dropping it ends the thread and its worker.
pub struct WorkerHandle {
    pub account: Account,
    pokes: UnixStream,
}

struct WorkerThread {
    account: Account,
    setup: WorkerSetup,
    parked: Option<(OwnedFd, Filters)>,
    next_start: Instant,
}

/// Dropping it ends the process.
struct Worker {
    process: Child,
    inbox: UnixDatagram,
    pokes: UnixStream,
    unanswered: Option<Instant>,
    /// What it has written to stderr since the last end of a line.
    unfinished: Vec<u8>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        child::end(&mut self.process);
    }
}

impl WorkerHandle {
    pub fn start(account: Account, setup: WorkerSetup) -> io::Result<Self> {
        let (near, far) = UnixStream::pair()?;
        near.set_nonblocking(true)?;
        let thread = WorkerThread { account: account.clone(), setup, parked: None, next_start: Instant::now() };
        std::thread::Builder::new().spawn(move || thread.serve(far))?;
        Ok(Self { account, pokes: near })
    }

    pub fn poke(&mut self, poke: u8) {
        let _ = self.pokes.write(&[poke]);
    }
}

impl WorkerThread {
    fn serve(mut self, mut pokes: UnixStream) {
        let mut worker = self.replace(None);
        // The running worker may have been about to leave.
        let mut is_wanted = false;
        loop {
            if worker.is_none() && std::mem::take(&mut is_wanted) {
                worker = self.replace(None);
            }
            let inbox = worker.as_ref().map(|worker| worker.inbox.as_fd());
            let stderr = worker.as_ref().and_then(|worker| worker.process.stderr.as_ref()).map(AsFd::as_fd);
            let queue = self.parked.as_ref().filter(|_| worker.is_none()).map(|(queue, _)| queue.as_fd());
            let [is_poked, has_message, ..] = mailbox::await_any([Some(pokes.as_fd()), inbox, stderr, queue], None);
            let mut waiting = [0; 256];
            if is_poked && !matches!(pokes.read(&mut waiting), Ok(1..)) {
                return;
            }
            is_wanted |= worker.is_some() && waiting.contains(&POKE_WAKE);
            worker = match worker {
                Some(_) if waiting.contains(&POKE_RESTART) => self.replace(worker),
                Some(worker) if waiting.contains(&POKE_SWEEP) => self.poke(worker),
                Some(worker) if is_poked => Some(worker),
                Some(worker) if has_message => self.take_message(worker),
                Some(worker) => self.relay(worker),
                None if is_poked || self.has_news() => self.replace(None),
                None => None,
            };
        }
    }

    fn replace(&mut self, old: Option<Worker>) -> Option<Worker> {
        drop((old, self.parked.take()));
        std::thread::sleep(self.next_start.saturating_duration_since(Instant::now()));
        self.next_start = Instant::now() + PACE;
        self.start().map_err(|error| self.complain(&format!("could not start a worker: {error}"))).ok()
    }

    /// Of the folders that a parked worker has left with us. A queue that is none is dropped.
    fn has_news(&mut self) -> bool {
        let Some((queue, filters)) = &self.parked else { return false };
        let news = folder_news(queue, filters);
        if news.as_ref().is_ok_and(|news| *news == News::default()) {
            std::thread::sleep(PACE);
            return false;
        }
        self.parked = None;
        news.is_ok()
    }

    fn start(&self) -> io::Result<Worker> {
        let ((inbox, far), (pokes, theirs)) = (UnixDatagram::pair()?, UnixStream::pair()?);
        pokes.set_nonblocking(true)?;
        let mut command = self.account.reaper()?;
        command.args(&self.setup.arguments).envs([patience::lock(&self.setup.settings).handover()]);
        let process = command.stdin(OwnedFd::from(theirs)).stdout(OwnedFd::from(far)).stderr(Stdio::piped()).spawn()?;
        Ok(Worker { process, inbox, pokes, unanswered: Some(Instant::now()), unfinished: Vec::new() })
    }

    fn poke(&mut self, mut worker: Worker) -> Option<Worker> {
        let limit = patience::lock(&self.setup.settings).grace + OVERDUE;
        if child::is_stopped(&worker.process) || worker.unanswered.get_or_insert_with(Instant::now).elapsed() > limit {
            self.complain("its worker was stopped or stalled, and is replaced");
            return self.replace(Some(worker));
        }
        if worker.pokes.write(&[POKE_SWEEP]).is_ok() { Some(worker) } else { self.replace(Some(worker)) }
    }

    fn take_message(&mut self, mut worker: Worker) -> Option<Worker> {
        let (message, descriptor) = mailbox::receive(&worker.inbox).unwrap_or_default();
        worker.unanswered = None;
        match serde_json::from_slice(&message) {
            Ok(Message::Swept(digest)) => drop(self.setup.digests.blocking_send((self.account.name.clone(), *digest))),
            Ok(Message::Parked(filters)) => self.parked = descriptor.map(|queue| (queue, filters)),
            Err(_) => {}
        }
        std::thread::sleep(PACE / 100);
        Some(worker)
    }

    /// A worker writes to stderr when there is no journal, and when it cannot start. `None` once it has ended.
    fn relay(&mut self, mut worker: Worker) -> Option<Worker> {
        let mut words = [0; LONGEST_COMPLAINT];
        let length = worker.process.stderr.as_mut()?.read(&mut words).unwrap_or(0);
        let words = if length == 0 && !worker.unfinished.is_empty() { b"\n" } else { &words[..length] };
        for part in words.split_inclusive(|&byte| byte == b'\n') {
            worker.unfinished.extend(part.iter().take(LONGEST_COMPLAINT - worker.unfinished.len()));
            let line = if part.ends_with(b"\n") { std::mem::take(&mut worker.unfinished) } else { Vec::new() };
            String::from_utf8_lossy(&line).lines().for_each(|line| self.complain(line.trim_start_matches("reaper: ")));
        }
        std::thread::sleep(PACE / 10);
        (length > 0).then_some(worker)
    }

    fn complain(&self, complaint: &str) {
        let user = format!("user {}", self.account.name);
        self.setup.journal.complain_once(&user, Some(format!("{user}: {complaint}")));
    }
}
