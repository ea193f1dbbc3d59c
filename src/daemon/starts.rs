//! Notices each browser, driver and display that starts. Any other new process costs two reads of its name.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::survivors::Survivors;
use crate::os::births::Births;
use crate::os::process::{self, Pid};
use crate::os::{host, patience};
use crate::sources::witnessed::sighting::Part;
use crate::{engines, tools};

/// Between two looks, while processes are being started and while none is.
const BUSY_PAUSE: Duration = Duration::from_millis(100);
const IDLE_PAUSE: Duration = Duration::from_millis(500);
/// Waking up is all that a still machine pays for, so there it is done less often.
const STILL_PAUSE: Duration = Duration::from_secs(2);
const UNTIL_STILL: Duration = Duration::from_secs(10);

pub struct Starts {
    pub births: Births,
    /// A child has its parent's name until it runs its own program, so each is read again at the next look.
    recent: Vec<Pid>,
    pub is_busy: bool,
    last_birth: Instant,
    pub survivors: Survivors,
}

impl Starts {
    pub fn new() -> Self {
        Self {
            births: Births::new(),
            recent: Vec::new(),
            is_busy: false,
            last_birth: Instant::now(),
            survivors: Survivors::new(),
        }
    }

    /// A machine is not still while `has_jobs` to watch.
    pub fn pause(&self, has_jobs: bool) -> Duration {
        match (self.is_busy, has_jobs || self.last_birth.elapsed() < UNTIL_STILL) {
            (true, _) => BUSY_PAUSE,
            (false, true) => IDLE_PAUSE,
            (false, false) => STILL_PAUSE,
        }
    }

    /// Those of any user since the last call. One may be given more than once.
    pub fn take(&mut self) -> Vec<Pid> {
        let (earlier, born) = (std::mem::take(&mut self.recent), self.births.take());
        self.is_busy = !born.is_empty();
        if self.is_busy {
            self.last_birth = Instant::now();
        } else if earlier.is_empty() {
            return Vec::new();
        }
        // Also those that do not show: on a busy machine, a fork can take longer than a look.
        self.survivors.note(&born);
        let mut signs: Vec<Pid> = earlier.into_iter().filter(|pid| is_a_sign(*pid) == Some(true)).collect();
        for (index, pid) in born.into_iter().rev().enumerate() {
            let is_a_sign = is_a_sign(pid);
            // A pid is given out a moment before its process shows.
            self.recent.extend((is_a_sign.is_some() || index < host::cores()).then_some(pid));
            signs.extend((is_a_sign == Some(true)).then_some(pid));
        }
        let started = started_by(signs);
        self.pass_over_own_threads();
        started
    }

    /// So that the threads of a look are not the reason for the next.
    pub fn pass_over_own_threads(&mut self) {
        let born = if self.is_busy { Vec::new() } else { self.births.take() };
        self.survivors.note(&born);
        self.recent.extend(born);
    }
}

/// All that are running.
pub fn all() -> Vec<Pid> {
    among(&process::pids().unwrap_or_default())
}

pub fn among(pids: &[Pid]) -> Vec<Pid> {
    started_by(pids.iter().copied().filter(|pid| is_a_sign(*pid) == Some(true)).collect())
}

/// `None` once it is gone.
fn is_a_sign(pid: Pid) -> Option<bool> {
    let name = process::name(pid).ok()?;
    Some((Part::of(&name).is_some() || engines::is_sign_of_a_start(&name)) && !process::is_a_thread(pid))
}

/// A helper stands for its browser, and that for its driver: their own starts may have looked like any script's.
fn started_by(signs: Vec<Pid>) -> Vec<Pid> {
    const DEEPEST: usize = 6;
    let started = |sign: Pid| {
        let stat = |pid: Pid| process::living(pid).ok()?;
        let lineage = std::iter::successors(stat(sign), |child| stat(child.parent?)).take(DEEPEST);
        let mut with_argv = lineage.filter_map(|process| Some((process::argv(process.pid).ok()?, process)));
        let (argv, main) = with_argv.find(|(argv, _)| !engines::is_helper(argv))?;
        let is_automated = engines::is_debuggable(&argv) && !tools::is_shell(&argv);
        let driver = || with_argv.take(2).find(|(_, above)| tools::is_webdriver(&above.name));
        match Part::of(&main.name)? {
            Part::Browser => is_automated.then(|| [main.pid].into_iter().chain(driver().map(|it| it.1.pid)).collect()),
            _ => Some(vec![main.pid]),
        }
    };
    if signs.is_empty() {
        return signs;
    }
    let keyed = signs.into_iter().map(|pid| (format!("start of {pid}"), pid)).collect();
    let started = patience::map(keyed, 1, patience::READING, started);
    started.into_iter().flatten().flatten().flatten().sorted_unstable().dedup().collect()
}
