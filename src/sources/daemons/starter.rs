//! Whether what started a detached daemon is provably gone. A tmux pane can be shown to be.

use std::path::Path;

use crate::chromium::command;
use crate::os::fs::Meta;
use crate::os::is_exhaustion;
use crate::os::process::{self, Environment, Fingerprint, Pid, Stat};
use crate::os::unix::{self, Listener};
use crate::sources::{Context, agent_browser, browser_harness};

pub enum Starter {
    Gone(String),
    /// Or not provably gone. With the processes that are known to remain of it.
    Alive(Vec<Fingerprint>),
}

/// A pane, by its server's socket and pid, and its own id.
#[derive(Clone, PartialEq, Eq)]
struct Pane {
    socket: String,
    server: Pid,
    id: String,
}

impl Pane {
    /// `TMUX` is `<socket>,<server pid>,<session>`; a pane can move to another session.
    fn of(environment: &Environment) -> Option<Self> {
        let (socket, server) = environment.text("TMUX")?.rsplit_once(',')?.0.rsplit_once(',')?;
        Some(Self {
            socket: socket.to_owned(),
            server: Pid::parse(server)?,
            id: environment.text("TMUX_PANE")?.to_owned(),
        })
    }
}

pub fn of(daemon: &Stat, environment: &Environment, context: &Context) -> Starter {
    let Some(pane) = Pane::of(environment) else { return Starter::Alive(Vec::new()) };
    match remains_of(&pane, daemon, context) {
        Some(remains) if remains.is_empty() => Starter::Gone(format!("the tmux pane that started it ({})", pane.id)),
        remains => Starter::Alive(remains.unwrap_or_default()),
    }
}

/// `None` when it cannot be told.
fn remains_of(pane: &Pane, daemon: &Stat, context: &Context) -> Option<Vec<Fingerprint>> {
    // Without the socket, the variables may have come from another machine or container.
    let socket = Meta::of(Path::new(&pane.socket)).ok()?;
    match process::living(pane.server).ok()?.filter(|server| server.start <= daemon.start) {
        Some(server) => {
            unix::listener_among(&socket, [server.pid])?;
            let shells: Vec<&Stat> = context.snapshot.tree().ok()?.children(server.pid).collect();
            // A shell that has wiped its environment could be this pane's; a job of the server's has no pane.
            let could_be_its_shell = |shell: &&Stat| {
                let environment = process::environment(shell.pid).unwrap_or_default();
                Pane::of(&environment).map_or(environment.text("TMUX").is_none(), |other| other == *pane)
            };
            let shells: Vec<Fingerprint> =
                shells.into_iter().filter(could_be_its_shell).map(Stat::fingerprint).collect();
            if !shells.is_empty() {
                return Some(shells);
            }
        }
        None => match unix::listener(Path::new(&pane.socket)).ok()? {
            Listener::Nobody => {}
            Listener::Process(server) if server.start > daemon.start => {}
            _ => return None,
        },
    }
    survivors_of(pane, daemon, context)
}

/// An agent under `nohup` outlives its pane, and still uses the daemon.
fn survivors_of(pane: &Pane, daemon: &Stat, context: &Context) -> Option<Vec<Fingerprint>> {
    let wanted = pane.clone();
    // `Some(false)` where it cannot be told: a process that sets its title overwrites its environment.
    let is_from_pane = move |pid: Pid| {
        let environment = match process::environment(pid) {
            Err(error) if is_exhaustion(&error) => return Err(error),
            read => read.unwrap_or_default(),
        };
        Ok(match Pane::of(&environment) {
            Some(pane) => (pane == wanted && !agent_browser::is_daemon(&environment)).then_some(true),
            None => environment.text("PATH").is_none().then_some(false),
        })
    };
    let has_lost_its_shell = |process: &Stat| {
        process.start <= daemon.start
            && process.session.is_some_and(|leader| process::living(leader) == Ok(None))
            && process::is_ours(process.pid)
    };
    let column = context.snapshot.column("environment", is_from_pane).ok()?;
    let survivors = column
        .into_iter()
        .filter_map(|(pid, surely)| process::living(pid).ok()?.filter(|process| surely || has_lost_its_shell(process)));
    let could_be_a_user =
        |survivor: &Stat| survivor.pid != daemon.pid && survivor.pid != Pid::own() && !is_passive(survivor);
    Some(survivors.filter(could_be_a_user).map(|survivor| survivor.fingerprint()).collect())
}

/// A browser or another daemon gives no commands.
fn is_passive(process: &Stat) -> bool {
    let argv = process::argv(process.pid).unwrap_or_default();
    (command::is_browser_name(&process.name) && (command::is_helper(&argv) || argv.has("--user-data-dir")))
        || (command::is_crash_handler(&process.name) && argv.has("--initial-client-fd"))
        || browser_harness::runs_daemon(process.pid)
}
