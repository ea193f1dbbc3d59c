//! Picks out the new processes that last, and that could be an agent's servers or commands. Most cost one call.

use std::time::{Duration, Instant};

use crate::os::process::{self, Pid};

/// Each is looked at after one to two of these.
const GENERATION: Duration = Duration::from_millis(500);

pub struct Survivors {
    young: Vec<Pid>,
    old: Vec<Pid>,
    turned: Instant,
}

impl Survivors {
    pub fn new() -> Self {
        Self { young: Vec::new(), old: Vec::new(), turned: Instant::now() }
    }

    pub fn note(&mut self, born: &[Pid]) {
        self.young.extend(born);
    }

    pub fn take(&mut self) -> Vec<Pid> {
        if self.turned.elapsed() < GENERATION {
            return Vec::new();
        }
        self.turned = Instant::now();
        among(std::mem::replace(&mut self.old, std::mem::take(&mut self.young)))
    }
}

/// All that are running.
pub fn all() -> Vec<Pid> {
    among(process::pids().unwrap_or_default())
}

/// A command leads a session, and a server reads a pipe.
fn among(mut pids: Vec<Pid>) -> Vec<Pid> {
    let has_the_shape =
        |pid: Pid| process::leads_a_session(pid).is_some_and(|leads| leads || process::has_piped_input(pid));
    pids.retain(|pid| has_the_shape(*pid) && !process::is_a_thread(*pid));
    pids
}
