//! A thread that watches jobs while they live: which browser each drives, what each agent runs, and how each ends.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::starts::{self, Starts};
use super::survivors;
use crate::config::{Policy, Settings};
use crate::os::exits::{Exit, Exits};
use crate::os::process::{self, Fingerprint, Pid};
use crate::os::{host, patience, table};
use crate::report::journal::Journal;
use crate::sources::witnessed::sighting::{Hold, Part, Sighting, Sightings};
use crate::sources::{self, Context, agents};
use crate::state::witnessed;

/// Between two looks at the known launches, while one is starting and after that.
const EAGER: Duration = Duration::from_millis(50);
const CALM: Duration = Duration::from_millis(400);
const JUST_NOW: Duration = Duration::from_millis(20);
const TOPIC: &str = "witness";

/// Dropping it ends the thread.
pub struct Witness {
    shared: Arc<Shared>,
    pokes: UnixStream,
}

struct Shared {
    settings: Mutex<Arc<Settings>>,
    wants_a_sweep: Notify,
    /// The look that led to that wish.
    look: Mutex<Option<Arc<Context>>>,
    is_watching: AtomicBool,
    has_an_unclaimed_command: AtomicBool,
}

struct WitnessThread {
    shared: Arc<Shared>,
    journal: Journal,
    starts: Starts,
    exits: Exits,
    sightings: Sightings,
    saved: Sightings,
    /// Those of the sighted processes that have ended.
    gone: HashSet<Fingerprint>,
    next_look: Instant,
    /// The kernel's count of connections at the last look.
    connections: Option<[u64; 2]>,
    has_seen_births: bool,
    /// Lasting processes that the table of all may not have.
    unread: usize,
}

impl Witness {
    /// Returns once it has seen what is running. `None`, with a complaint, if it cannot work.
    pub fn start(settings: &Arc<Settings>, journal: &Journal) -> Option<Self> {
        let started = witnessed::load(&settings.places.state_dir()).and_then(|(stored, warning)| {
            journal.complain_once("sightings", warning);
            Self::with(stored, settings, journal).map_err(|error| format!("nothing is witnessed: {error}"))
        });
        journal.complain_once(TOPIC, started.as_ref().err().cloned());
        started.ok()
    }

    fn with(stored: Sightings, settings: &Arc<Settings>, journal: &Journal) -> io::Result<Self> {
        let (near, far) = UnixStream::pair()?;
        near.set_nonblocking(true)?;
        let ns = Context::live(settings).view.scope_label();
        let sightings = if stored.ns == ns { stored } else { Sightings::new(ns) };
        let (settings, wants_a_sweep) = (Mutex::new(Arc::clone(settings)), Notify::new());
        let (look, is_watching, has_an_unclaimed_command) = Default::default();
        let shared = Arc::new(Shared { settings, wants_a_sweep, look, is_watching, has_an_unclaimed_command });
        let mut thread = WitnessThread {
            shared: Arc::clone(&shared),
            journal: journal.clone(),
            starts: Starts::new(),
            exits: Exits::new(),
            saved: sightings.clone(),
            sightings,
            gone: HashSet::new(),
            next_look: Instant::now(),
            connections: None,
            has_seen_births: false,
            unread: 0,
        };
        thread.look(starts::all(), survivors::all(), Vec::new(), true);
        std::thread::Builder::new().spawn(move || thread.serve(&far))?;
        Ok(Self { shared, pokes: near })
    }

    /// Has it look at every process again, with these settings.
    pub fn look_at_all(&mut self, settings: &Arc<Settings>) {
        *patience::lock(&self.shared.settings) = Arc::clone(settings);
        let _ = self.pokes.write(&[0]);
    }

    /// Safe to cancel.
    pub async fn wants_a_sweep(&self) {
        self.shared.wants_a_sweep.notified().await;
    }

    /// The look in which it has just seen a crash. A sweep would ask much the same.
    pub fn take_look(&self) -> Option<Arc<Context>> {
        let (look, settings) = (patience::lock(&self.shared.look).take()?, patience::lock(&self.shared.settings));
        (look.view.taken.elapsed() < JUST_NOW && Arc::ptr_eq(&look.settings, &settings)).then_some(look)
    }

    /// While there is one, each agent that starts is worth a sweep: it may take that up, and be gone before the next.
    pub fn note_unclaimed_commands(&self, are_any: bool) {
        self.shared.has_an_unclaimed_command.store(are_any, SeqCst);
    }

    /// Whether it waits for any process to end.
    pub fn is_watching(&self) -> bool {
        self.shared.is_watching.load(SeqCst)
    }
}

impl WitnessThread {
    fn serve(mut self, mut pokes: &UnixStream) {
        let mut next_tick = Instant::now();
        loop {
            let is_eager = self.is_eager();
            let deadline = if is_eager { next_tick.min(self.next_look) } else { next_tick };
            let (mut ended, is_poked) = self.exits.wait(pokes.as_fd(), deadline);
            if !ended.is_empty() {
                ended.extend(self.exits.of_the_ending(self.sightings.owners()));
            }
            if is_poked && !matches!(pokes.read(&mut [0; 64]), Ok(1..)) {
                return;
            }
            let (mut started, mut lasting) =
                if is_poked { (starts::all(), survivors::all()) } else { Default::default() };
            // An orphan is waiting, and the next tick will do for what is new.
            if ended.is_empty() && Instant::now() >= next_tick {
                started.extend(self.starts.take());
                let survivors = self.starts.survivors.take();
                if self.call_for_a_sweep(&survivors) {
                    self.shared.wants_a_sweep.notify_one();
                }
                // A script may take its time before it becomes the browser.
                started.extend(starts::among(&survivors));
                self.keep_up_the_table(survivors.len());
                lasting.extend(survivors::among(survivors));
                self.has_seen_births |= self.starts.is_busy;
                next_tick = Instant::now() + self.starts.pause(self.open().next().is_some());
            }
            started.retain(|pid| is_poked || self.is_new(*pid));
            lasting.retain(|pid| self.is_new(*pid));
            if is_poked || !ended.is_empty() || !started.is_empty() || !lasting.is_empty() || self.is_due(is_eager) {
                self.look(started, lasting, ended, is_poked);
                self.starts.pass_over_own_threads();
            }
        }
    }

    fn is_new(&self, pid: Pid) -> bool {
        let is_known = |process: Fingerprint| self.sightings.of(process).is_some();
        process::user(pid).is_ok_and(|user| user == host::uid()) && !Fingerprint::of(pid).is_ok_and(is_known)
    }

    fn call_for_a_sweep(&self, lasting: &[Pid]) -> bool {
        lasting.iter().any(|pid| survivors::is_a_sessions_daemon(*pid) && self.is_new(*pid))
            || (self.shared.has_an_unclaimed_command.load(SeqCst) && self.has_an_agent(lasting))
    }

    /// So that the sweep after a crash need not read a crowd that has gathered since the last one.
    fn keep_up_the_table(&mut self, lasting: usize) {
        const MOST_UNREAD: usize = 256;
        self.unread += lasting;
        if self.unread > MOST_UNREAD {
            self.unread = 0;
            let _ = table::processes();
        }
    }

    fn has_an_agent(&self, pids: &[Pid]) -> bool {
        let settings = Arc::clone(&patience::lock(&self.shared.settings));
        let named = survivors::named_like_an_agent(pids, &settings);
        if named.is_empty() {
            return false;
        }
        let is_any = move || agents::notes::has_an_agent(&Context::live(&settings), &named);
        patience::one("new agents".to_owned(), patience::READING, is_any).unwrap_or(true)
    }

    /// Those that may still gain a user.
    fn open(&self) -> impl Iterator<Item = &Sighting> {
        self.sightings.sightings.iter().filter(|it| !it.is_shared && !self.gone.contains(&it.process))
    }

    fn is_eager(&self) -> bool {
        self.open().any(|sighting| sighting.is_unsettled(process::now()))
    }

    /// A launch gains a user only by a new connection, and a display's new client is as a rule a new process.
    fn is_due(&self, is_eager: bool) -> bool {
        if self.open().next().is_none() || Instant::now() < self.next_look {
            return false;
        }
        is_eager
            || (self.has_seen_births && self.open().any(|it| it.part == Part::Display))
            || self.connections.is_none_or(|before| Some(before) != self.starts.births.connections())
    }

    /// `started` may be browsers, drivers or displays, and `lasting` an agent's children.
    fn look(&mut self, started: Vec<Pid>, lasting: Vec<Pid>, mut ended: Vec<(Fingerprint, Exit)>, is_thorough: bool) {
        let (began, settings) = (Instant::now(), Arc::clone(&patience::lock(&self.shared.settings)));
        (self.connections, self.has_seen_births) = (self.starts.births.connections(), false);
        let (mut sightings, context) = (self.sightings.clone(), Context::live(&settings));
        let (exits, may_forget) = (ended.clone(), is_thorough || !ended.is_empty());
        let mut look = Some(Arc::clone(&context));
        let looked = patience::one(TOPIC.to_owned(), patience::READING, move || {
            let is_on = |source: &str| context.settings.policy(source) != Policy::Off;
            sightings.look(&context, if is_on(sources::witnessed::NAME) { &started } else { &[] });
            let came_too_late = is_on(agents::NAME) && agents::notes::look(&context, &mut sightings.agents, &lasting);
            exits.into_iter().for_each(|(process, exit)| sightings.note_exit(process, exit, context.view.host.ticks));
            may_forget.then(|| sightings.forget_the_gone(&context.view));
            (sightings, came_too_late && !is_thorough)
        });
        if looked.as_ref().is_some_and(|(_, has_orphans)| *has_orphans) {
            self.shared.wants_a_sweep.notify_one();
        }
        // With no look, somebody may have begun to use a launch unseen: so no exit counts as a crash.
        let mut unnoted = match looked.map(|(sightings, _)| self.sightings = sightings) {
            Some(()) => Vec::new(),
            None => ended.iter().map(|(process, _)| (*process, Exit::Quiet)).collect(),
        };
        loop {
            unnoted.iter().for_each(|(process, exit)| self.sightings.note_exit(*process, *exit, process::now()));
            ended.append(&mut unnoted);
            self.gone.extend(ended.iter().map(|(process, _)| *process));
            self.gone.retain(|process| self.sightings.of(*process).is_some());
            let awaited = self.sightings.awaited(&self.gone);
            unnoted = self.exits.watch(&awaited);
            if unnoted.is_empty() {
                break self.publish(&settings, look, !ended.is_empty(), !awaited.is_empty());
            }
            // It shows these alive.
            look = None;
        }
        let pause = if self.is_eager() { EAGER } else { CALM };
        self.next_look = Instant::now() + pause.max(began.elapsed() * 10).min(CALM * 4);
    }

    fn publish(&mut self, settings: &Settings, look: Option<Arc<Context>>, has_news: bool, is_watching: bool) {
        // What no owner was seen to drive is found again after a restart.
        let mut kept = self.sightings.clone();
        kept.sightings
            .retain(|it| it.hold != Hold::NotSeen || it.is_shared || self.sightings.of(it.owner.process).is_some());
        if kept != self.saved {
            let saved = witnessed::save(&settings.places.state_dir(), &kept).map(|()| self.saved = kept);
            let trouble =
                saved.err().map(|error| format!("what is witnessed cannot be stored, so it is not used: {error}"));
            self.journal.complain_once(TOPIC, trouble);
        }
        // A worker leaves after a sweep.
        let has_finished = self.shared.is_watching.swap(is_watching, SeqCst) && !is_watching && settings.is_worker;
        if has_finished || (has_news && self.sightings.has_orphans()) {
            *patience::lock(&self.shared.look) = look;
            self.shared.wants_a_sweep.notify_one();
        }
    }
}
