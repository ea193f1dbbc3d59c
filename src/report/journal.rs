//! Sends events to journald, or to stderr without it, from a thread of its own: a stalled journal holds up no sweep.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock, mpsc};
use std::time::Duration;

use tracing::{Dispatch, Level};
use tracing_journald::PriorityMappings;
use tracing_subscriber::layer::SubscriberExt;

use super::events::{Event, Kind, Subject};
use super::terminal;
use crate::os::patience;
use crate::text::printable;

const MOST_WAITING: usize = 20_000;
/// At exit, a journal that takes no entry for this long is given up on.
const STALL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Journal {
    to_stderr: bool,
    /// Started by the first event, which most one-shot sweeps never have.
    writer: Arc<OnceLock<mpsc::Sender<Event>>>,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    waiting: Mutex<usize>,
    shrunk: Condvar,
    dropped: AtomicUsize,
}

/// Whether journald is listening.
pub fn is_available() -> bool {
    connect().is_some()
}

impl Journal {
    /// `to_stderr` says whether events go there when there is no journal.
    pub fn new(to_stderr: bool) -> Self {
        Self { to_stderr, writer: Arc::default(), backlog: Arc::default() }
    }

    pub fn log(&self, event: Event) {
        if *patience::lock(&self.backlog.waiting) >= MOST_WAITING {
            self.backlog.dropped.fetch_add(1, Relaxed);
            return;
        }
        if let dropped @ 1.. = self.backlog.dropped.swap(0, Relaxed) {
            self.log(Kind::Degraded.saying(format!("{dropped} entries were dropped while the journal was stalled")));
        }
        *patience::lock(&self.backlog.waiting) += 1;
        let _ = self.writer.get_or_init(|| self.start_writer()).send(event);
    }

    /// Waits until every event has been sent, for as long as the journal keeps taking them.
    pub fn flush(&self) {
        let mut waiting = patience::lock(&self.backlog.waiting);
        while let before @ 1.. = *waiting {
            match self.backlog.shrunk.wait_timeout_while(waiting, STALL, |waiting| *waiting == before) {
                Ok((fewer, wait)) if !wait.timed_out() => waiting = fewer,
                _ => {
                    // Not through `terminal`: the writer may be stuck holding the lock of a stalled stderr.
                    let warning = format!("reaper: the journal is stalled; {before} entries were not written\n");
                    patience::one("stderr".to_owned(), STALL / 4, move || io::stderr().write_all(warning.as_bytes()));
                    return;
                }
            }
        }
    }

    fn start_writer(&self) -> mpsc::Sender<Event> {
        let (sender, events) = mpsc::channel::<Event>();
        let (to_stderr, backlog) = (self.to_stderr, Arc::clone(&self.backlog));
        let _ = std::thread::Builder::new().spawn(move || {
            while let Ok(first) = events.recv() {
                // Asked anew for each burst: sending fails silently once journald has gone.
                let journal = connect();
                for event in std::iter::once(first).chain(events.try_iter()) {
                    match &journal {
                        Some(journal) => tracing::dispatcher::with_default(journal, || emit(&event)),
                        None if to_stderr => terminal::warn(&event.message),
                        None => {}
                    }
                    *patience::lock(&backlog.waiting) -= 1;
                    backlog.shrunk.notify_all();
                }
            }
        });
        sender
    }
}

fn connect() -> Option<Dispatch> {
    // The default prefix would turn `MESSAGE_ID` into a field that the catalog does not know.
    let layer = tracing_journald::layer().ok()?.with_field_prefix(None).with_syslog_identifier("reaper".to_owned());
    Some(Dispatch::new(tracing_subscriber::registry().with(layer.with_priority_mappings(PriorityMappings::new()))))
}

fn emit(event: &Event) {
    let (name, message_id, level) = event.kind.identity();
    let Subject { id, reason, source, home, pid, path, reclaimed } = &event.subject;
    let (home, path) = (home.as_deref().map(printable), path.as_deref().map(printable));
    macro_rules! entry {
        ($level:expr) => {
            tracing::event!(
                $level,
                message_id,
                reaper_event = name,
                reaper_id = id.as_deref(),
                reaper_reason = *reason,
                reaper_source = *source,
                reaper_home = home.as_deref(),
                reaper_pid = *pid,
                reaper_path = path.as_deref(),
                reaper_processes = reclaimed.map(|size| size.processes),
                reaper_memory_bytes = reclaimed.map(|size| size.memory),
                reaper_disk_bytes = reclaimed.map(|size| size.disk),
                "{}",
                printable(&event.message)
            )
        };
    }
    // The macro takes only a constant.
    match level {
        Level::ERROR => entry!(Level::ERROR),
        Level::WARN => entry!(Level::WARN),
        Level::INFO => entry!(Level::INFO),
        _ => entry!(Level::DEBUG),
    }
}
