//! Which agent a process comes from, and as what. A marker is inherited, so it counts only with the shape that the
//! agent gives such a child.

use std::path::PathBuf;

use itertools::Itertools;

use super::{company, hermes, orphans};
use crate::launch::Kind;
use crate::machine::{Channel, Environment, Pid, Stat, View};
use crate::sources::Context;
use crate::sources::witnessed::sighting::SeenAgent;
use crate::tools::{self, Agent, Pane, RunAs, State};

pub struct Origin<'a> {
    pub kind: Kind,
    /// An agent may run another, so there can be several. Any that lives keeps it.
    pub agents: Vec<Agent<'a>>,
    pub environment: Environment,
    /// The agent that the service saw it under.
    pub seen: Option<&'a SeenAgent>,
    pub grounds: Vec<String>,
}

impl<'a> Origin<'a> {
    /// `None` for what is no orphan, is nobody's leak, or never goes without a record.
    pub fn of(context: &'a Context, top: &Stat, seen: &'a [SeenAgent]) -> Option<Self> {
        let view = &*context.view;
        if !orphans::is_one(context, top) || company::is_never_a_leak(context, top) {
            return None;
        }
        let (environment, is_cut) = (environment(context, top), view.is_cut(top.pid, 0) && view.is_cut(top.pid, 1));
        let all = marking(context, &environment);
        let is_its = |agent: &&SeenAgent| {
            agent.commands.contains(&top.fingerprint())
                || agent.jobs.contains(&top.fingerprint())
                || (is_cut && agent.servers.contains(&top.fingerprint()))
        };
        let seen = seen.iter().find(is_its);
        let of_seen =
            tools::agents(&context.settings).into_iter().filter(|it| seen.is_some_and(|seen| seen.agent == it.name));
        let serving =
            all.iter().copied().filter(|agent| is_cut && is_a_server_of(agent, top, &environment)).collect_vec();
        let manages = |agent: &Agent<'_>| {
            is_a_command_of(view, agent, top, &environment)
                && (agent.wraps_its_commands() || [1, 2].iter().all(|number| was_read_by(view, agent, top, *number)))
        };
        let (kind, agents) = match seen {
            Some(seen) if seen.servers.contains(&top.fingerprint()) => (Kind::Server, of_seen.collect()),
            Some(seen) if seen.jobs.contains(&top.fingerprint()) => (Kind::Job, all.clone()),
            Some(_) => (Kind::Command, of_seen.chain(all.clone()).unique_by(|agent| agent.name).collect()),
            None if !serving.is_empty() => (Kind::Server, serving),
            None if all.iter().any(manages) => (Kind::Command, all.clone()),
            None if !all.is_empty() => (Kind::Job, all.clone()),
            None if is_cut => (Kind::Process, Vec::new()),
            None => return None,
        };
        let marked = agents
            .iter()
            .filter(|it| all.contains(it))
            .map(|it| format!("it has the variables that {} gives its children", it.name));
        let watched = seen.map(|it| format!("the service saw {} (pid {}) run it", it.agent, it.process.pid));
        let shape = match kind {
            Kind::Server | Kind::Process => {
                "it has lost its parent, and the far ends of its input and its output are closed"
            }
            Kind::Command => "it is in the session that the agent made for a command, and has lost its parent",
            _ => "it has lost its parent, and is not a command that an agent waited for",
        };
        let grounds = marked.chain(watched).chain([shape.to_owned()]).collect();
        Some(Self { kind, agents, environment, seen, grounds })
    }

    /// An agent whose terminal has been closed, and that keeps a core busy.
    pub fn of_spinning(context: &'a Context, process: &Stat) -> Option<Self> {
        let view = &context.view;
        let is_hung_up =
            |number: i32| view.file_at(process.pid, number).is_ok_and(|file| tools::is_a_closed_terminal(&file));
        let spins = || view.stat_again(process.pid).is_ok_and(|now| now.is_some_and(|now| now.running));
        let is_lost = process.running && !process.has_terminal && is_hung_up(0) && is_hung_up(1) && spins();
        let agent = is_lost.then(|| company::agent_that_is(context, process))??;
        let grounds =
            vec![format!("it is {}, and the terminal that is its input and its output has been closed", agent.name)];
        Some(Self { kind: Kind::Agent, agents: vec![agent], environment: Environment::default(), seen: None, grounds })
    }

    /// Where it works, where it was before a `cd`, and the repository that it is in.
    pub fn folders(&self, view: &View, top: &Stat) -> Vec<PathBuf> {
        let earlier = ["PWD", "OLDPWD"].into_iter().filter_map(|name| self.environment.path(name));
        view.cwd(top.pid).iter().flat_map(|cwd| view.projects_of(cwd)).chain(earlier).unique().collect()
    }

    pub fn in_words(&self, top: &Stat) -> String {
        let (name, agent) = (tools::short_name(&top.name), self.agents.iter().map(|agent| agent.name).join(" or "));
        match self.kind {
            Kind::Server => format!("{name} is a stdio server of a dead {agent}"),
            Kind::Command => format!("{name} runs a command for a dead {agent}"),
            Kind::Job => format!("{name} was left running by a dead {agent}"),
            Kind::Agent => format!("{agent} has lost its terminal, and spins"),
            _ => format!("{name} has lost its parent, its input and its output"),
        }
    }
}

/// With the variables that the config's agents name.
pub fn environment(Context { settings, view }: &Context, process: &Stat) -> Environment {
    let mut environment = view.environment(process.pid).unwrap_or_default();
    let agents = tools::agents(settings);
    let added = agents.iter().flat_map(Agent::variables).filter(|name| !tools::is_known_variable(name));
    let added: Vec<String> = added.map(str::to_owned).collect();
    if !added.is_empty() {
        environment.0.extend(view.numbers_in(process.pid, &added).unwrap_or_default().0);
    }
    environment
}

/// The agents whose markers it has, unless tmux or screen has handed those down to whatever anybody runs there.
pub fn marking<'a>(context: &'a Context, its: &Environment) -> Vec<Agent<'a>> {
    let screen = its.text("STY").and_then(|name| Pid::parse(name.split('.').next()?));
    let multiplexers = Pane::of(its).map(|pane| pane.server).into_iter().chain(screen).collect_vec();
    let is_handed_down = |agent: &Agent<'_>| {
        multiplexers.iter().any(|&server| match context.view.seen(server) {
            Some(server) => agent.mark(&environment(context, &server)) == agent.mark(its),
            None => agent.pid(its).is_some_and(|agent| agent < server),
        })
    };
    tools::agents(&context.settings)
        .into_iter()
        .filter(|agent| agent.mark(its).is_some() && !is_handed_down(agent))
        .collect()
}

/// A server stays in its agent's session, which is older than the agent or its own. A command gets a new one.
fn is_a_server_of(agent: &Agent<'_>, process: &Stat, its: &Environment) -> bool {
    let is_in_a_later_session = || agent.pid(its).zip(process.session).is_some_and(|(agent, leader)| agent < leader);
    process.session != Some(process.pid)
        && !agent.marks_a_hook(its)
        && !agent.marks_a_command(its).unwrap_or_else(is_in_a_later_session)
}

/// It is the shell that the agent started, or what that shell became; not what a command has detached in turn.
pub fn is_a_command_of(view: &View, agent: &Agent<'_>, process: &Stat, its: &Environment) -> bool {
    let has_no_input = || view.descriptor(process.pid, 0) == Ok(None);
    let is_in_its_group = agent.ends_groups && process.group == process.session;
    if (process.session != Some(process.pid) && !is_in_its_group)
        || agent.marks_a_command(its) == Some(false)
        || agent.marks_a_hook(its)
    {
        return false;
    }
    let call = view.call(process.pid).unwrap_or_default();
    match agent.wraps_its_commands() {
        true if call.shell_of.as_deref() == Some(agent.name) => true,
        true => agent.state == State::Hermes && hermes::lists(view, process, its),
        false if process.is_a_mere_fork || !has_no_input() => false,
        false if process.session == Some(process.pid) => call.run_as == RunAs::Command,
        false => call.run_as != RunAs::Detached,
    }
}

/// This output is of the sort that the agent reads, and nobody does any more.
fn was_read_by(view: &View, agent: &Agent<'_>, process: &Stat, number: i32) -> bool {
    let is_a_socket = matches!(view.descriptor(process.pid, number), Ok(Some(Channel::Socket(_))));
    view.is_cut(process.pid, number) && agent.reads_from_sockets.is_none_or(|sockets| sockets == is_a_socket)
}
