//! Sends events to journald, or to stderr without it, from a thread of its own: a stalled journal holds up no sweep.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use tracing::{Dispatch, Level};
use tracing_journald::PriorityMappings;
use tracing_subscriber::layer::SubscriberExt;

use super::events::{Event, Kind};
use super::terminal;
use crate::os::patience;
use crate::text::printable;

const MOST_WAITING: usize = 20_000;
/// At exit, a journal that takes no entry for this long is given up on.
const STALL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Journal {
    to_stderr: bool,
    backlog: Arc<(Mutex<Backlog>, Condvar)>,
}

#[derive(Default)]
struct Backlog {
    /// A thread writes them for as long as there are any. The first is being written.
    waiting: VecDeque<Arc<Event>>,
    dropped: usize,
    /// By topic: the trouble that was told last, unless it has cleared.
    complaints: HashMap<String, Option<String>>,
}

impl Journal {
    /// `to_stderr` says whether events go there when there is no journal.
    pub fn new(to_stderr: bool) -> Self {
        Self { to_stderr, backlog: Arc::default() }
    }

    pub fn log(&self, event: Event) {
        let (mut backlog, journal) = (patience::lock(&self.backlog.0), self.clone());
        let start_writer = || std::thread::Builder::new().spawn(move || journal.write());
        if backlog.waiting.len() >= MOST_WAITING || (backlog.waiting.is_empty() && start_writer().is_err()) {
            backlog.dropped += 1;
            return;
        }
        if let dropped @ 1.. = std::mem::take(&mut backlog.dropped) {
            let loss = format!("{dropped} entries were dropped while the journal was stalled");
            backlog.waiting.push_back(Kind::Degraded.saying(loss).into());
        }
        backlog.waiting.push_back(event.into());
    }

    /// Says a topic's trouble once, until it has cleared or changed.
    pub fn complain_once(&self, topic: &str, trouble: Option<String>) {
        let before = patience::lock(&self.backlog.0).complaints.insert(topic.to_owned(), trouble.clone());
        if let Some(trouble) = trouble.filter(|trouble| before.flatten().as_ref() != Some(trouble)) {
            self.log(Kind::Degraded.saying(trouble));
        }
    }

    /// Waits until every event has been sent, for as long as the journal keeps taking them.
    pub fn flush(&self) {
        let mut backlog = patience::lock(&self.backlog.0);
        while let before @ 1.. = backlog.waiting.len() {
            match self.backlog.1.wait_timeout_while(backlog, STALL, |backlog| backlog.waiting.len() == before) {
                Ok((fewer, wait)) if !wait.timed_out() => backlog = fewer,
                _ => {
                    // Not through `terminal`: the writer may be stuck holding the lock of a stalled stderr.
                    let warning = format!("reaper: the journal is stalled; {before} entries were not written\n");
                    patience::one("stderr".to_owned(), STALL / 4, move || io::stderr().write_all(warning.as_bytes()));
                    return;
                }
            }
        }
    }

    fn write(&self) {
        // Asked anew for each burst: sending fails silently once journald has gone.
        let journal = connect();
        let mut next = patience::lock(&self.backlog.0).waiting.front().cloned();
        while let Some(event) = next {
            match &journal {
                Some(journal) => tracing::dispatcher::with_default(journal, || emit(&event)),
                None if self.to_stderr => terminal::warn(&event.message),
                None => {}
            }
            let mut backlog = patience::lock(&self.backlog.0);
            backlog.waiting.pop_front();
            next = backlog.waiting.front().cloned();
            self.backlog.1.notify_all();
        }
    }
}

/// `None` unless journald is listening.
pub fn connect() -> Option<Dispatch> {
    // The default prefix would turn `MESSAGE_ID` into a field that the catalog does not know.
    let layer = tracing_journald::layer().ok()?.with_field_prefix(None).with_syslog_identifier("reaper".to_owned());
    Some(Dispatch::new(tracing_subscriber::registry().with(layer.with_priority_mappings(PriorityMappings::new()))))
}

fn emit(event: &Event) {
    let (name, message_id, level) = event.kind.identity();
    let Event { reason, label, description, path, reclaimed, ports, .. } = event;
    let (label, shown) = (label.as_ref(), |path: &std::path::PathBuf| printable(&path.to_string_lossy()));
    macro_rules! entry {
        ($level:expr) => {
            tracing::event!(
                $level,
                message_id,
                reaper_event = name,
                reaper_id = label.map(|label| &*label.id),
                reaper_reason = reason.map(|reason| reason.name()),
                reaper_source = label.map(|label| label.source),
                reaper_home = label.and_then(|label| label.home.as_ref()).map(shown),
                reaper_pid = label.and_then(|label| label.pid).map(|pid| pid.raw()),
                reaper_program = description.as_ref().map(|it| printable(&it.program())),
                reaper_project = description.as_ref().and_then(|it| it.project.as_ref()).map(shown),
                reaper_owner = description.as_ref().map(|it| printable(&it.owner.to_string())),
                reaper_path = path.as_ref().map(shown),
                reaper_processes = reclaimed.map(|size| size.processes),
                reaper_memory_bytes = reclaimed.map(|size| size.memory),
                reaper_disk_bytes = reclaimed.map(|size| size.disk),
                reaper_ports = ports.as_deref(),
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
