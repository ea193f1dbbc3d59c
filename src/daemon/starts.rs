//! Notices each browser, driver and display that starts. Any other new process costs two reads of its name.

use std::time::Duration;

use crate::os::births::Births;
use crate::os::patience;
use crate::os::process::{self, Pid};
use crate::sources::witnessed::sighting::Part;
use crate::{engines, tools};

/// Between two looks, while processes are being started and while none is.
const BUSY_PAUSE: Duration = Duration::from_millis(100);
const IDLE_PAUSE: Duration = Duration::from_millis(500);

pub struct Starts {
    pub births: Births,
    /// A child has its parent's name until it runs its own program, so each is read again at the next look.
    recent: Vec<Pid>,
    pub is_busy: bool,
}

impl Starts {
    pub fn new() -> Self {
        Self { births: Births::new(), recent: Vec::new(), is_busy: false }
    }

    pub fn pause(&self) -> Duration {
        if self.is_busy { BUSY_PAUSE } else { IDLE_PAUSE }
    }

    /// Those of any user since the last call. One may be given more than once.
    pub fn take(&mut self) -> Vec<Pid> {
        let (earlier, born) = (std::mem::take(&mut self.recent), self.births.take());
        self.is_busy = !born.is_empty();
        let mut signs: Vec<Pid> = earlier.into_iter().filter(|pid| is_a_sign(*pid) == Some(true)).collect();
        for (pid, is_a_sign) in born.into_iter().filter_map(|pid| Some((pid, is_a_sign(pid)?))) {
            self.recent.push(pid);
            signs.extend(is_a_sign.then_some(pid));
        }
        let started = started_by(signs);
        self.pass_over_own_threads();
        started
    }

    /// So that the threads of a look are not the reason for the next.
    pub fn pass_over_own_threads(&mut self) {
        let born = if self.is_busy { Vec::new() } else { self.births.take() };
        self.recent.extend(born);
    }
}

/// All that are running.
pub fn all() -> Vec<Pid> {
    started_by(process::pids().unwrap_or_default().into_iter().filter(|pid| is_a_sign(*pid) == Some(true)).collect())
}

/// `None` once it is gone.
fn is_a_sign(pid: Pid) -> Option<bool> {
    let name = process::name(pid).ok()?;
    Some((Part::of(&name).is_some() || engines::is_sign_of_a_start(&name)) && !process::is_a_thread(pid))
}

/// A helper stands for its browser, whose own start may have looked like any script's.
fn started_by(signs: Vec<Pid>) -> Vec<Pid> {
    const DEEPEST: usize = 4;
    let started = |sign: Pid| {
        let stat = |pid: Pid| process::living(pid).ok()?;
        let mut lineage = std::iter::successors(stat(sign), |child| stat(child.parent?)).take(DEEPEST);
        let with_argv = |process: process::Stat| Some((process::argv(process.pid).ok()?, process));
        let (argv, main) = lineage.by_ref().filter_map(with_argv).find(|(argv, _)| !engines::is_helper(argv))?;
        let is_automated = engines::is_debuggable(&argv) && !tools::is_shell(&argv);
        (Part::of(&main.name)? != Part::Browser || is_automated).then_some(main.pid)
    };
    if signs.is_empty() {
        return signs;
    }
    let keyed = signs.into_iter().map(|pid| (format!("start of {pid}"), pid)).collect();
    let mut started: Vec<Pid> =
        patience::map(keyed, 1, patience::READING, started).into_iter().flatten().flatten().collect();
    started.sort_unstable();
    started.dedup();
    started
}
