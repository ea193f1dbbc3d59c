//! Picks out the new processes that last, and that could be an agent's servers or commands. Most cost one call.

use std::time::{Duration, Instant};

use crate::config::Settings;
use crate::os::process::{self, Pid};
use crate::sources::agent_browser;
use crate::sources::strays::is_an_adopter;
use crate::tools;

/// Each is looked at after one to two of these.
const GENERATION: Duration = Duration::from_secs(1);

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

    /// Those that have lasted. Most have gone by now.
    pub fn take(&mut self) -> Vec<Pid> {
        if self.turned.elapsed() < GENERATION {
            return Vec::new();
        }
        self.turned = Instant::now();
        let mut lasting = std::mem::replace(&mut self.old, std::mem::take(&mut self.young));
        lasting.retain(|pid| process::leads_a_session(*pid).is_some());
        lasting
    }
}

/// All that are running.
pub fn all() -> Vec<Pid> {
    among(process::pids().unwrap_or_default())
}

/// A command leads a session, and a server reads a pipe.
pub fn among(mut pids: Vec<Pid>) -> Vec<Pid> {
    let has_the_shape =
        |pid: Pid| process::leads_a_session(pid).is_some_and(|leads| leads || process::has_piped_input(pid));
    pids.retain(|pid| has_the_shape(*pid) && !process::is_a_thread(*pid));
    pids
}

/// Those whose name an agent could have.
pub fn named_like_an_agent(pids: &[Pid], settings: &Settings) -> Vec<Pid> {
    let agents = tools::agents(settings);
    let fits = |pid: Pid| process::name(pid).is_ok_and(|name| agents.iter().any(|agent| agent.may_be_named(&name)));
    pids.iter().copied().filter(|pid| fits(*pid) && !process::is_a_thread(*pid)).collect()
}

/// It may keep its session's files in a temp root that no sweep has been to, and so none watches.
pub fn is_a_sessions_daemon(pid: Pid) -> bool {
    process::leads_a_session(pid) == Some(true)
        && process::name(pid).is_ok_and(|it| it.starts_with(agent_browser::NAME))
}

/// Its user, if it is such a daemon, if its parent has the name that an agent could have, or if it has lost its parent
/// and runs a script. Root may read neither the descriptors nor the environment of another user's process.
pub fn user_of_a_possible_child(pid: Pid, settings: &Settings) -> Option<u32> {
    process::leads_a_session(pid).filter(|_| !process::is_a_thread(pid))?;
    let child = process::living(pid).ok()??;
    let parent = process::living(child.parent?).ok()??;
    let name = if is_an_adopter(&parent) { &child.name } else { &parent.name };
    (is_a_sessions_daemon(pid) || tools::agents(settings).iter().any(|agent| agent.may_be_named(name)))
        .then(|| process::user(pid).ok())?
}
