//! Stops a launch's processes: ask, wait, force, then collect what was born meanwhile.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::prove::{self, FRESH, Views};
use super::{Delay, Proof, Size};
use crate::decide::{Condemned, Draining};
use crate::launch::Kind;
use crate::machine::View;
use crate::os::exits::is_dying;
use crate::os::process::{self, Fingerprint, Pid, Stat, Ticks};
use crate::os::signal::{self, Signal, Verified};
use crate::os::{Fact, Unknown, unix};
use crate::{engines, tools};

/// How long SIGKILL may take. A process in uninterruptible sleep outlasts it.
const KILL_WAIT: Duration = Duration::from_secs(3);
/// Rounds of looking for new children before a launch counts as multiplying faster than it can be ended.
const ROUNDS: usize = 16;

pub struct Stopping {
    members: Vec<Stat>,
    asked: HashSet<Fingerprint>,
    forced: HashSet<Fingerprint>,
    /// Those that are asked with SIGHUP. Once they have been, when they will have saved without closing.
    saving: HashMap<Fingerprint, Option<Instant>>,
    /// What was born before this was judged.
    judged_at: Ticks,
    /// When it was last known that nobody uses it.
    unused_at: Instant,
    /// When a member was last known to be alive.
    last_seen: Ticks,
    deadline: Instant,
    size: Size,
    /// The connection on which the main process was asked in its own way.
    request: Option<io::Result<UnixStream>>,
    grace: Duration,
}

impl Stopping {
    /// Asks the main process alone, if there is one: a browser ends its own helpers, and takes their death for a crash.
    pub fn begin(condemned: &Condemned, judged_at: Ticks, grace: Duration) -> Self {
        let members = condemned.family().members.clone();
        let mut stopping = Self {
            asked: HashSet::new(),
            forced: HashSet::new(),
            saving: condemned.saving.iter().map(|&browser| (browser, None)).collect(),
            judged_at,
            unused_at: Instant::now(),
            last_seen: process::now(),
            deadline: Instant::now() + grace.max(condemned.launch().parts.stop.patience),
            request: None,
            grace,
            size: Size::of_processes(&members),
            members,
        };
        let (stop, named) = (&condemned.launch().parts.stop, stopping.living_named(condemned));
        match stop.request.as_ref().zip(named.first()) {
            Some((request, main)) => stopping.request = Some(unix::send_line(&request.socket, main.pid, request.line)),
            None if stop.never_signal || !condemned.displays.outsiders.is_empty() => {}
            None => named.into_iter().filter(|it| !is_held_back(condemned, *it)).for_each(|it| stopping.ask(it)),
        }
        stopping
    }

    pub fn finish(mut self, condemned: &Condemned, views: &Views) -> Proof {
        let (left_behind, delay) = self.end(condemned, views).map(|left| (left, None)).unwrap_or_else(|objection| {
            condemned.let_off();
            // The next attempt asks again, and many programs take a second signal as the order to stop saving.
            self.await_the_asked();
            self.let_save();
            (vec![objection.0], Some(Delay::Postponed))
        });
        let ended = self.members.iter().map(Stat::fingerprint).filter(|member| member.living() == Ok(None));
        let (forced, asked): (Vec<Fingerprint>, Vec<Fingerprint>) =
            ended.partition(|member| self.forced.contains(member));
        let freed = Size { processes: asked.len() + forced.len(), ..self.size };
        let strays = condemned.family().strays + self.members.len() - condemned.family().members.len();
        Proof { asked: asked.len(), forced: forced.len(), strays, left_behind, freed, delay, ..Proof::default() }
    }

    /// Returns what is left, in words. Fails if it has gained a user while a part of it waited.
    fn end(&mut self, condemned: &Condemned, views: &Views) -> Fact<Vec<String>> {
        self.outlast_other_launches(condemned, views)?;
        self.let_drain(condemned, views)?;
        let kind = condemned.launch().label.kind;
        if matches!(kind, Kind::Run | Kind::Tracked) || kind.is_any_program() {
            self.ask_from_the_top(condemned, views, &[])?;
        }
        if self.members.is_empty() && condemned.launch().parts.lineage.is_none() {
            return Ok(Vec::new());
        }
        if let Err(unknown) = self.see_request_through(condemned) {
            return Ok(vec![unknown.to_string()]);
        }
        let in_time = self.await_the_asked() && self.end_saving_browsers(condemned, views)?;
        self.let_save();
        self.check_unused(condemned, views)?;
        Ok(match self.end_the_rest(condemned, views, in_time) {
            Ok(view) => prove::processes_gone(condemned, &self.members, &view),
            Err(unknown) => vec![unknown.to_string()],
        })
    }

    /// None of it is asked while they draw on its display, since a wrapper ends the display as it stops.
    fn outlast_other_launches(&mut self, condemned: &Condemned, views: &Views) -> Fact<()> {
        let others = &condemned.displays.outsiders;
        if others.is_empty() {
            return Ok(());
        }
        let wait = if condemned.shows_a_saving_browser { engines::TIME_TO_SAVE } else { self.grace / 2 };
        let until = Instant::now() + wait;
        others.iter().for_each(|&other| _ = signal::await_exit(other, until));
        if condemned.shows_a_saving_browser {
            self.deadline = Instant::now() + self.grace;
        }
        self.check_unused(condemned, views)
    }

    /// Its displays are asked once its own browsers have gone, or have had their time.
    fn ask_displays(&mut self, condemned: &Condemned, views: &Views, displays: &[Fingerprint]) -> Fact<()> {
        if displays.is_empty() {
            return Ok(());
        }
        self.await_exits(&condemned.displays.browsers, self.deadline - self.grace / 2);
        self.let_save();
        self.check_unused(condemned, views)?;
        displays.iter().for_each(|&display| self.ask(display));
        // One that is killed leaves its lock and socket.
        self.await_exits(displays, Instant::now() + self.grace / 2);
        Ok(())
    }

    /// Signals that follow a wait rest on a recent look. Fails if it has gained a user.
    fn check_unused(&mut self, condemned: &Condemned, views: &Views) -> Fact<()> {
        let mut recently = Instant::now().checked_sub(FRESH).unwrap_or(self.unused_at);
        while condemned.servers.iter().any(|server| server.living() != Ok(None)) {
            condemned.use_by_one_let_off().map_or(Ok(()), |objection| Err(Unknown(objection)))?;
            if self.unused_at >= recently {
                break;
            }
            let look = views.since(recently);
            let objection = prove::new_use(condemned, &look, &self.members, &self.asked);
            match objection.unwrap_or_else(|unknown| Some(unknown.0)) {
                None => self.unused_at = look.view.taken,
                Some(_) if self.outlast_the_dying(&look.view) => recently = Instant::now(),
                Some(objection) => return Err(Unknown(objection)),
            }
        }
        Ok(())
    }

    /// A dying process hides its descriptors before it closes them, so its connections pass for an outsider's.
    /// Says whether a member that `view` shows has gone.
    fn outlast_the_dying(&self, view: &View) -> bool {
        let mut seen = self.members.iter().map(Stat::fingerprint).filter(|it| matches!(view.find(*it), Ok(Some(_))));
        let until = Instant::now() + KILL_WAIT;
        seen.any(|it| is_dying(it) && signal::await_exit(it, until))
    }

    /// Says whether they have gone in time.
    fn await_the_asked(&mut self) -> bool {
        self.await_exits(&Vec::from_iter(self.asked.iter().copied()), self.deadline)
    }

    /// Their helpers do the writing, so those are not asked before these have gone. Says whether that was in time.
    fn end_saving_browsers(&mut self, condemned: &Condemned, views: &Views) -> Fact<bool> {
        self.check_unused(condemned, views)?;
        not_dead(condemned.saving.iter().copied()).into_iter().for_each(|browser| self.ask(browser));
        Ok(self.await_exits(&condemned.saving, self.deadline))
    }

    /// Returns the look at the machine that found nothing more of the launch.
    fn end_the_rest(&mut self, condemned: &Condemned, views: &Views, mut in_time: bool) -> Fact<Arc<View>> {
        for _ in 0..ROUNDS {
            if in_time {
                let rest = self.living();
                rest.iter().for_each(|&member| self.ask(member));
                in_time = self.await_exits(&rest, self.deadline);
            }
            let all_died = in_time || self.force(condemned, views);
            let view = views.of_processes();
            if !all_died || self.adopt_newcomers(condemned, &view)? == 0 {
                return Ok(view);
            }
        }
        self.force(condemned, views);
        Err(Unknown("it keeps starting new processes".to_owned()))
    }

    /// Waits for the process, not for its socket: that goes first, long before a cloud browser is released.
    fn see_request_through(&mut self, condemned: &Condemned) -> Fact<()> {
        let stop = &condemned.launch().parts.stop;
        if let Some((sent, request)) = self.request.take().zip(stop.request.as_ref()) {
            if let Ok(stream) = sent {
                let answer = unix::read_line(&stream, self.deadline).ok().map(|answer| (request.read_answer)(&answer));
                answer.transpose().map_err(|objection| Unknown(format!("it refused to stop: {objection}")))?;
                self.await_exits(&self.living_named(condemned), self.deadline);
            }
            self.deadline = Instant::now() + self.grace;
        }
        if stop.never_signal && !self.living().is_empty() {
            let why = "it did not stop when asked, and is not identified well enough for a signal";
            return Err(Unknown(why.to_owned()));
        }
        Ok(())
    }

    /// A filter ends by itself once those who write to it have. It gets the grace for that, counted from the exit of
    /// the last that was asked. Fails if an outsider may have begun to use a server meanwhile.
    fn let_drain(&mut self, condemned: &Condemned, views: &Views) -> Fact<()> {
        let Draining { filters, servers } = &condemned.family().draining;
        if filters.is_empty() {
            return Ok(());
        }
        self.ask_from_the_top(condemned, views, &[&filters[..], servers].concat())?;
        let filters: Vec<Fingerprint> = filters.iter().map(Stat::fingerprint).collect();
        for _ in 0..ROUNDS {
            if self.await_the_asked() {
                self.deadline = Instant::now() + self.grace;
            }
            let (is_drained, view) = (self.await_exits(&filters, self.deadline), View::live());
            self.deadline = Instant::now() + self.grace;
            self.adopt_newcomers(condemned, &view)?;
            if let Some(client) = condemned.new_client(&view, &self.members, &self.asked)? {
                return Err(Unknown(client));
            }
            self.let_save();
            match not_dead(self.asked.iter().copied()) {
                stubborn if !stubborn.is_empty() => _ = self.kill(&stubborn),
                _ if is_drained => break,
                _ => condemned.next_to_ask(&view, &self.members).iter().for_each(|it| self.ask(it.fingerprint())),
            }
        }
        Ok(())
    }

    /// Each process is asked once its parent has gone, so one stubborn tree holds up no other. A shell holds its trap
    /// back until its child has exited, so it gets only half of the grace to itself.
    fn ask_from_the_top(&mut self, condemned: &Condemned, views: &Views, except: &[Stat]) -> Fact<()> {
        const POLL: Duration = Duration::from_millis(10);
        let is_shell = |it: &Stat| process::argv(it.pid).is_ok_and(|argv| tools::is_shell(&argv));
        let mut except: HashSet<Pid> = except.iter().map(|member| member.pid).collect();
        let mut displays = self.living();
        displays.retain(|it| is_held_back(condemned, *it) && !self.asked.contains(it) && except.insert(it.pid));
        loop {
            let candidates = self.members.iter().filter(|member| !except.contains(&member.pid));
            let living: Vec<Stat> = candidates.filter_map(|member| member.fingerprint().living().ok()?).collect();
            let is_late = Instant::now() + self.grace / 2 >= self.deadline;
            let has_had_its_turn = |it: &Stat| is_late && self.asked.contains(&it.fingerprint()) && is_shell(it);
            let pids: HashSet<Pid> = living.iter().filter(|it| !has_had_its_turn(it)).map(|it| it.pid).collect();
            let is_top = |member: &&Stat| member.parent.is_none_or(|parent| !pids.contains(&parent));
            let tops: Vec<Fingerprint> = living.iter().filter(is_top).map(Stat::fingerprint).collect();
            if tops.iter().any(|top| !self.asked.contains(top)) {
                self.check_unused(condemned, views)?;
            }
            tops.iter().for_each(|&top| self.ask(top));
            if tops.len() == living.len() || Instant::now() >= self.deadline {
                return self.ask_displays(condemned, views, &displays);
            }
            self.await_exits(&tops, self.deadline.min(Instant::now() + POLL));
        }
    }

    fn living_named(&self, condemned: &Condemned) -> Vec<Fingerprint> {
        not_dead(self.members.iter().filter(|member| condemned.launch().parts.names(member)).map(Stat::fingerprint))
    }

    /// Freezes the family until it has stopped growing, then kills it. Says whether all of it died.
    fn force(&mut self, condemned: &Condemned, views: &Views) -> bool {
        self.let_save();
        for _ in 0..ROUNDS {
            self.living().into_iter().for_each(|member| send(member, &[Signal::SIGSTOP]));
            self.last_seen = process::now();
            if !matches!(self.adopt_newcomers(condemned, &views.of_processes()), Ok(1..)) {
                break;
            }
        }
        self.kill(&self.living())
    }

    fn kill(&mut self, members: &[Fingerprint]) -> bool {
        members.iter().for_each(|&member| send(member, &[Signal::SIGKILL]));
        self.forced.extend(members);
        self.await_exits(members, Instant::now() + KILL_WAIT)
    }

    fn adopt_newcomers(&mut self, condemned: &Condemned, view: &View) -> Fact<usize> {
        let newcomers = condemned.newcomers(view, &self.members, self.judged_at..=self.last_seen)?;
        self.members.extend_from_slice(&newcomers);
        Ok(newcomers.len())
    }

    fn ask(&mut self, member: Fingerprint) {
        if self.asked.insert(member) {
            // A saving browser dies of any signal that it gets twice, and after Ctrl-C it has had SIGINT.
            let request = match self.saving.get_mut(&member) {
                Some(due) if signal::is_caught(member.pid, Signal::SIGHUP) => {
                    *due = Some(Instant::now() + engines::TIME_TO_SAVE);
                    Signal::SIGHUP
                }
                _ => Signal::SIGTERM,
            };
            // A stopped process cannot act on either.
            send(member, &[request, Signal::SIGCONT]);
        }
    }

    /// A page can hold up a closing browser with a question that nobody will answer. No signal but SIGKILL ends it then.
    fn let_save(&self) {
        self.saving.iter().for_each(|(&browser, saved)| _ = saved.map(|saved| signal::await_exit(browser, saved)));
    }

    fn await_exits(&mut self, processes: &[Fingerprint], deadline: Instant) -> bool {
        let waiting = not_dead(processes.iter().copied());
        let all_died = waiting.iter().all(|&process| signal::await_exit(process, deadline));
        if !waiting.is_empty() {
            self.last_seen = process::now();
        }
        all_died
    }

    fn living(&self) -> Vec<Fingerprint> {
        not_dead(self.members.iter().map(Stat::fingerprint))
    }
}

/// It is a display, and the launch has a browser to end first.
fn is_held_back(condemned: &Condemned, member: Fingerprint) -> bool {
    condemned.displays.servers.contains(&member) && !condemned.displays.browsers.is_empty()
}

/// Those that are not known to be dead.
fn not_dead(processes: impl Iterator<Item = Fingerprint>) -> Vec<Fingerprint> {
    processes.filter(|process| process.living() != Ok(None)).collect()
}

/// A signal that may not or cannot be sent leaves a survivor, and the proof says so.
fn send(process: Fingerprint, signals: &[Signal]) {
    if let Ok(Some(verified)) = Verified::new(process) {
        let _ = signals.iter().try_for_each(|&signal| verified.send(signal));
    }
}
