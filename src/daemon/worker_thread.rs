//! A thread of root's that starts one user's worker when there is work. Whatever that worker does holds up only this thread.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::worker::{Message, POKE_RESTART, POKE_SWEEP};
use crate::config::Settings;
use crate::os::account::Account;
use crate::os::watch::Filters;
use crate::os::{child, mailbox, patience};
use crate::report::events::Kind;
use crate::report::journal::Journal;
use crate::report::metrics::Digest;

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
    pokes: UnixStream,
    parked: Option<(OwnedFd, Filters)>,
    last_complaint: String,
}

enum Ended {
    ByItself,
    ToRestart,
    HandleDropped,
}

impl WorkerHandle {
    pub fn start(account: Account, setup: WorkerSetup) -> io::Result<Self> {
        let (near, far) = UnixStream::pair()?;
        near.set_nonblocking(true)?;
        let thread =
            WorkerThread { account: account.clone(), setup, pokes: far, parked: None, last_complaint: String::new() };
        std::thread::Builder::new().spawn(move || thread.serve())?;
        Ok(Self { account, pokes: near })
    }

    pub fn poke(&mut self, poke: u8) {
        let _ = self.pokes.write(&[poke]);
    }
}

impl WorkerThread {
    fn serve(mut self) {
        loop {
            self.parked = None;
            let ended = self.run_worker().unwrap_or_else(|error| {
                self.complain(&format!("could not start a worker: {error}"));
                Ended::ByItself
            });
            std::thread::sleep(PACE);
            match ended {
                Ended::ToRestart => {}
                Ended::ByItself if self.await_work() => {}
                Ended::ByItself | Ended::HandleDropped => return,
            }
        }
    }

    fn run_worker(&mut self) -> io::Result<Ended> {
        let settings = Arc::clone(&patience::lock(&self.setup.settings));
        let (inbox, far) = UnixDatagram::pair()?;
        let (pokes, theirs) = UnixStream::pair()?;
        pokes.set_nonblocking(true)?;
        let mut command = self.account.reaper()?;
        command.args(&self.setup.arguments).envs([settings.handover()]);
        let mut worker =
            command.stdin(OwnedFd::from(theirs)).stdout(OwnedFd::from(far)).stderr(Stdio::piped()).spawn()?;
        drop(command);
        let ended = self.monitor(&mut worker, &inbox, &pokes, settings.grace + OVERDUE);
        child::end(&mut worker);
        Ok(ended)
    }

    fn monitor(&mut self, worker: &mut Child, inbox: &UnixDatagram, mut pokes: &UnixStream, limit: Duration) -> Ended {
        let Some(mut stderr) = worker.stderr.take() else { return Ended::ByItself };
        let mut unanswered: Option<Instant> = Some(Instant::now());
        loop {
            let [has_message, has_words, poked] =
                mailbox::await_any([Some(inbox.as_fd()), Some(stderr.as_fd()), Some(self.pokes.as_fd())], None);
            if poked {
                match self.next_poke() {
                    None => return Ended::HandleDropped,
                    Some(POKE_SWEEP)
                        if child::is_stopped(worker)
                            || unanswered.get_or_insert_with(Instant::now).elapsed() > limit =>
                    {
                        self.complain("its worker was stopped or stalled, and is replaced");
                        return Ended::ToRestart;
                    }
                    Some(POKE_SWEEP) => drop(pokes.write(&[POKE_SWEEP])),
                    Some(_) => return Ended::ToRestart,
                }
            } else if has_message {
                unanswered = None;
                self.take_message(inbox);
            } else if has_words {
                let mut words = [0; LONGEST_COMPLAINT];
                match stderr.read(&mut words) {
                    Ok(length @ 1..) => self.relay(&String::from_utf8_lossy(&words[..length])),
                    _ => return Ended::ByItself,
                }
                std::thread::sleep(PACE / 10);
            }
        }
    }

    fn take_message(&mut self, inbox: &UnixDatagram) {
        let Some((message, descriptor)) = mailbox::receive(inbox) else { return };
        match serde_json::from_slice(&message) {
            Ok(Message::Swept(digest)) => drop(self.setup.digests.blocking_send((self.account.name.clone(), *digest))),
            Ok(Message::Parked(filters)) => self.parked = descriptor.map(|queue| (queue, filters)),
            Err(_) => {}
        }
        std::thread::sleep(PACE / 100);
    }

    /// Waits for a poke or a new file, and says whether to go on.
    fn await_work(&mut self) -> bool {
        loop {
            let queue = self.parked.as_ref().map(|(queue, _)| queue.as_fd());
            let [poked, _] = mailbox::await_any([Some(self.pokes.as_fd()), queue], None);
            if poked {
                return self.next_poke().is_some();
            }
            match self.parked.as_ref().map(|(queue, filters)| filters.has_news(queue)) {
                Some(Ok(true)) => return true,
                Some(Ok(false)) | None => std::thread::sleep(PACE),
                Some(Err(_)) => self.parked = None,
            }
        }
    }

    /// All waiting pokes as one. `None` when the supervisor has let go.
    fn next_poke(&mut self) -> Option<u8> {
        let mut pokes = [0; 256];
        let count = self.pokes.read(&mut pokes).ok().filter(|&count| count > 0)?;
        Some(if pokes[..count].contains(&POKE_RESTART) { POKE_RESTART } else { POKE_SWEEP })
    }

    /// A worker writes to stderr when there is no journal, and when it cannot start.
    fn relay(&mut self, words: &str) {
        words.lines().for_each(|line| self.complain(line.trim_start_matches("reaper: ")));
    }

    fn complain(&mut self, complaint: &str) {
        if self.last_complaint != complaint {
            complaint.clone_into(&mut self.last_complaint);
            self.setup.journal.log(Kind::Degraded.saying(format!("user {}: {complaint}", self.account.name)));
        }
    }
}
