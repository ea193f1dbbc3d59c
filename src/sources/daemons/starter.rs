//! Whether what started a detached daemon is provably gone. A tmux pane can be shown to be.

use std::path::Path;

use crate::engines;
use crate::machine::{Environment, Fingerprint, Listener, Pid, Stat, Ticks, View};
use crate::tools::{self, Pane};

/// The processes that remain of the pane that started `daemon`. `None` when it cannot be told.
pub fn remains_of(view: &View, pane: &Pane, daemon: &Stat) -> Option<Vec<Fingerprint>> {
    // Without the socket, the variables may have come from another machine or container.
    let socket = view.meta(Path::new(&pane.socket)).ok()??;
    match view.living(pane.server).ok()?.filter(|server| server.start <= daemon.start) {
        Some(server) => {
            view.listener_among(&socket, [server.pid])?;
            // A shell that has wiped its environment could be this pane's; a job of the server's has no pane.
            let could_be_its_shell = |shell: &&Stat| {
                let environment = view.environment(shell.pid).unwrap_or_default();
                Pane::of(&environment).map_or(environment.text("TMUX").is_none(), |other| other == *pane)
            };
            let shells: Vec<Fingerprint> =
                view.tree().ok()?.children(server.pid).filter(could_be_its_shell).map(Stat::fingerprint).collect();
            if !shells.is_empty() {
                return Some(shells);
            }
        }
        None => match view.listener(Path::new(&pane.socket)).ok()? {
            Listener::Nobody => {}
            Listener::Process(server) if server.start > daemon.start => {}
            _ => return None,
        },
    }
    let server = view.seen(pane.server).filter(|server| server.start <= daemon.start);
    survivors_of(view, pane, daemon, server.map(|server| server.start))
}

/// An agent under `nohup` outlives its pane, and still uses the daemon. None is older than the server.
fn survivors_of(view: &View, pane: &Pane, daemon: &Stat, server: Option<Ticks>) -> Option<Vec<Fingerprint>> {
    let has_lost_its_shell = |process: &Stat| {
        (server.unwrap_or(Ticks(0))..=daemon.start).contains(&process.start)
            && process.session.is_some_and(|leader| view.living(leader) == Ok(None))
            && view.is_ours(process.pid)
    };
    let survivor = |(pid, environment): &(Pid, Environment)| match Pane::of(environment) {
        Some(other) if other == *pane && environment.text(tools::DAEMON_MARKER).is_none() => view.seen(*pid),
        // A process that sets its title overwrites its environment.
        None if environment.text("PATH").is_none() => view.seen(*pid).filter(has_lost_its_shell),
        _ => None,
    };
    let could_be_a_user =
        |survivor: &Stat| ![daemon.pid, view.host.reaper].contains(&survivor.pid) && !is_passive(view, survivor);
    let variables = view.pane_variables().ok()?;
    Some(variables.iter().filter_map(survivor).filter(could_be_a_user).map(|user| user.fingerprint()).collect())
}

/// A browser, a driver, a display or another daemon gives no commands.
fn is_passive(view: &View, process: &Stat) -> bool {
    let argv = view.argv(process.pid).unwrap_or_default();
    engines::is_part_of_a_browser(&process.name, &argv)
        || tools::is_harness_daemon(&argv)
        || tools::is_webdriver(&process.name)
        || engines::is_display(&process.name)
}
