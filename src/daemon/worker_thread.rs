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
use crate::os::watch::Filters;
use crate::os::{child, mailbox, patience};
use crate::report::events::Kind;
use crate::report::journal::Journal;
use crate::report::metrics::Digest;

pub const POKE_SWEEP: u8 = b's';
pub const POKE_RESTART: u8 = b'r';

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
    last_complaint: String,
}

/// Dropping it ends the process.
struct Worker {
    process: Child,
    inbox: UnixDatagram,
    pokes: UnixStream,
    unanswered_since: Option<Instant>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        child::end(&mut self.process);
        std::thread::sleep(PACE);
    }
}

impl WorkerHandle {
    pub fn start(account: Account, setup: WorkerSetup) -> io::Result<Self> {
        let (near, far) = UnixStream::pair()?;
        near.set_nonblocking(true)?;
        let thread = WorkerThread { account: account.clone(), setup, parked: None, last_complaint: String::new() };
        std::thread::Builder::new().spawn(move || thread.serve(far))?;
        Ok(Self { account, pokes: near })
    }

    pub fn poke(&mut self, poke: u8) {
        let _ = self.pokes.write(&[poke]);
    }
}

impl WorkerThread {
    fn serve(mut self, mut pokes: UnixStream) {
        let (mut worker, mut needs_a_new_one): (Option<Worker>, bool) = (None, true);
        loop {
            if std::mem::take(&mut needs_a_new_one) {
                drop((worker, self.parked.take()));
                worker =
                    self.start().map_err(|error| self.complain(&format!("could not start a worker: {error}"))).ok();
            }
            let inbox = worker.as_ref().map(|worker| worker.inbox.as_fd());
            let stderr = worker.as_ref().and_then(|worker| worker.process.stderr.as_ref()).map(AsFd::as_fd);
            let queue = self.parked.as_ref().filter(|_| worker.is_none()).map(|(queue, _)| queue.as_fd());
            match (mailbox::await_any([Some(pokes.as_fd()), inbox, stderr, queue], None), &mut worker) {
                ([true, ..], worker) => {
                    let mut all = [0; 256];
                    let Ok(1..) = pokes.read(&mut all) else { return };
                    needs_a_new_one = all.contains(&POKE_RESTART) || !worker.as_mut().is_some_and(|it| self.poke(it));
                }
                ([_, true, ..], Some(worker)) => self.take_message(worker),
                ([_, _, true, _], _) => drop(worker.take_if(|worker| !self.relay(worker))),
                _ => match self.parked.as_ref().map(|(queue, filters)| filters.has_news(queue)) {
                    Some(Ok(true)) => needs_a_new_one = true,
                    Some(Ok(false)) | None => std::thread::sleep(PACE),
                    Some(Err(_)) => self.parked = None,
                },
            }
        }
    }

    fn start(&self) -> io::Result<Worker> {
        let ((inbox, far), (pokes, theirs)) = (UnixDatagram::pair()?, UnixStream::pair()?);
        pokes.set_nonblocking(true)?;
        let mut command = self.account.reaper()?;
        command.args(&self.setup.arguments).envs([patience::lock(&self.setup.settings).handover()]);
        let process = command.stdin(OwnedFd::from(theirs)).stdout(OwnedFd::from(far)).stderr(Stdio::piped()).spawn()?;
        Ok(Worker { process, inbox, pokes, unanswered_since: Some(Instant::now()) })
    }

    /// Asks it for a sweep, and says whether it is still fit for one.
    fn poke(&mut self, Worker { process, pokes, unanswered_since, .. }: &mut Worker) -> bool {
        let limit = patience::lock(&self.setup.settings).grace + OVERDUE;
        if child::is_stopped(process) || unanswered_since.get_or_insert_with(Instant::now).elapsed() > limit {
            self.complain("its worker was stopped or stalled, and is replaced");
            return false;
        }
        pokes.write(&[POKE_SWEEP]).is_ok()
    }

    fn take_message(&mut self, worker: &mut Worker) {
        let Some((message, descriptor)) = mailbox::receive(&worker.inbox) else { return };
        worker.unanswered_since = None;
        match serde_json::from_slice(&message) {
            Ok(Message::Swept(digest)) => drop(self.setup.digests.blocking_send((self.account.name.clone(), *digest))),
            Ok(Message::Parked(filters)) => self.parked = descriptor.map(|queue| (queue, filters)),
            Err(_) => {}
        }
        std::thread::sleep(PACE / 100);
    }

    /// A worker writes to stderr when there is no journal, and when it cannot start. Says whether it still runs.
    fn relay(&mut self, worker: &mut Worker) -> bool {
        let mut words = [0; LONGEST_COMPLAINT];
        let length = worker.process.stderr.as_mut().and_then(|stderr| stderr.read(&mut words).ok()).unwrap_or(0);
        let words = String::from_utf8_lossy(&words[..length]);
        words.lines().for_each(|line| self.complain(line.trim_start_matches("reaper: ")));
        std::thread::sleep(PACE / 10);
        length > 0
    }

    fn complain(&mut self, complaint: &str) {
        if self.last_complaint != complaint {
            complaint.clone_into(&mut self.last_complaint);
            self.setup.journal.log(Kind::Degraded.saying(format!("user {}: {complaint}", self.account.name)));
        }
    }
}
