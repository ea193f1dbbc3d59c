//! What in a leak's own tree speaks against ending it.

use std::collections::HashSet;

use itertools::{Itertools, chain};
use pathfinding::prelude::bfs_reach;

use super::unseen;
use crate::engines;
use crate::launch::{Doubt, Finding, Kind};
use crate::machine::{Fact, Pid, Stat, View, closed, is_a_chosen_port, listening_ports};
use crate::sources::{Context, displays};
use crate::tools::{self, Agent, RunAs, State};

#[derive(Default)]
pub struct Company {
    /// Something in it never goes without a record.
    pub doubt: Option<Finding<Doubt>>,
    pub may_be_meant_to_stay: Option<String>,
    /// Or a display.
    pub has_a_browser: bool,
    /// Those of this machine that its command lines name.
    pub named_ports: Vec<u16>,
}

impl Company {
    pub fn of(context: &Context, top: &Stat, kind: Kind) -> Fact<Self> {
        let (view, tree) = (&*context.view, context.view.tree()?);
        let below = |pid: &Pid| {
            chain(tree.children(*pid), tree.followers(*pid).filter(|it| it.session == Some(*pid)))
                .map(|it| it.pid)
                .collect_vec()
        };
        let pids: HashSet<Pid> = bfs_reach(top.pid, below).collect();
        let (mut company, mut members) = (Self::default(), Vec::new());
        for member in pids.iter().sorted().filter_map(|pid| view.seen(*pid)) {
            let argv = view.argv(member.pid)?;
            if argv.is_empty() || engines::is_helper(&argv) || engines::is_crash_handler(&member.name) {
                continue;
            }
            let is_a_browser = engines::is_any_browser(&member.name, &argv) || engines::is_display(&member.name);
            let is_for_a_browser = is_a_browser || tools::is_driver(&member.name, &argv);
            company.has_a_browser |= is_a_browser;
            company.named_ports.extend(view.call(member.pid)?.ports);
            company.doubt = company.doubt.or_else(|| untouchable(context, &member, top, kind));
            let why = match why_it_may_stay(view, &member, top, kind, &pids, is_for_a_browser) {
                Err(_) if view.is_exiting(member.pid)? => None,
                why => why.unwrap_or_else(|unknown| Some(unknown.0)),
            };
            company.may_be_meant_to_stay = company.may_be_meant_to_stay.or(why);
            members.push(member);
        }
        company.doubt = company.doubt.or_else(|| unseen::rule_out(view, top, kind, &members).err().map(Into::into));
        Ok(company)
    }
}

/// Browsers are for `strays`, whoever started them.
pub fn is_never_a_leak(context: &Context, process: &Stat) -> bool {
    let argv = context.view.argv(process.pid).unwrap_or_default();
    tools::keeps_sessions_or_keys(process)
        || tools::is_anothers_stand_in(process, context.view.host.reaper)
        || engines::is_part_of_a_browser(&process.name, &argv)
        || engines::is_debuggable(&argv)
        || agent_that_is(context, process).is_some()
}

pub fn agent_that_is<'a>(Context { settings, view }: &'a Context, process: &Stat) -> Option<Agent<'a>> {
    let mut agents = tools::agents(settings).into_iter().filter(|agent| agent.may_be_named(&process.name));
    agents.find(|agent| {
        agent.is_named(&process.name)
            || view.call(process.pid).is_ok_and(|call| call.agent.as_deref() == Some(agent.name))
            || (agent.state == State::Qwen
                && view
                    .environment(process.pid)
                    .is_ok_and(|its| agent.pid(&its).is_some() && agent.mark(&its).is_none()))
    })
}

fn untouchable(context: &Context, member: &Stat, top: &Stat, kind: Kind) -> Option<Finding<Doubt>> {
    let (view, Stat { name, pid, .. }) = (&*context.view, member);
    let is_shown = || match view.argv(*pid) {
        _ if engines::is_display(name) => displays::if_shown(view, *pid).is_some(),
        Ok(argv) if engines::is_debuggable(&argv) && !tools::is_shell(&argv) => displays::is_visible(view, *pid),
        _ => displays::has_a_watched_window(view, *pid),
    };
    let why = if tools::keeps_sessions_or_keys(member) {
        "keeps sessions or keys"
    } else if member.has_terminal && member.session != top.session {
        "is on a live terminal"
    } else if is_shown() {
        "has a window"
    } else if (kind != Kind::Agent || member.pid != top.pid) && agent_that_is(context, member).is_some() {
        "is an agent"
    } else {
        return None;
    };
    Some(Doubt::Visible.because(format!("{name} (pid {pid}) in it {why}")))
}

/// It is a `sleep`, and the scripts above it do not show that nothing follows.
fn is_a_pause(view: &View, member: &Stat, pids: &HashSet<Pid>) -> bool {
    let ends_there = |shell: Stat| view.call(shell.pid).is_ok_and(|call| call.ends_in_a_sleep);
    member.name == "sleep" && !view.ancestors(member).take_while(|it| pids.contains(&it.pid)).all(ends_there)
}

fn why_it_may_stay(
    view: &View,
    member: &Stat,
    top: &Stat,
    kind: Kind,
    pids: &HashSet<Pid>,
    is_for_a_browser: bool,
) -> Fact<Option<String>> {
    let (Stat { name, pid, .. }, run_as) = (member, |it: &Stat| view.call(it.pid).map(|call| call.run_as));
    let mut ports = listening_ports(&view.tcp_sockets_of(*pid)?.ok_or_else(|| closed(*pid))?);
    // A port that it was handed by chance is known only to what drives it.
    ports.retain(|port| !is_for_a_browser || is_a_chosen_port(*port));
    let listens = !ports.is_empty() || (!is_for_a_browser && view.unix_listeners(*pid).next().is_some());
    // How the agent itself was started is handed down until a shell runs a program.
    let is_from_a_shell =
        member.parent.and_then(|it| view.seen(it)).is_some_and(|it| ["bash", "zsh"].contains(&&*it.name));
    let is_its_own = run_as(top)? != RunAs::Detached || (is_from_a_shell && !member.is_a_mere_fork);
    let has_replaced_its_shell = kind == Kind::Command && !view.call(top.pid)?.has_a_script;
    let was_detached =
        run_as(member)? == RunAs::Detached && if member == top { has_replaced_its_shell } else { is_its_own };
    let has_left = member.session != top.session && member.session == Some(*pid) && view.descriptor(*pid, 0)?.is_none();
    let is_deaf = member.ignores_hang_up && !top.ignores_hang_up;
    // A shell that has become its last command leaves that with the jobs that it had started.
    let is_inherited = member.parent == Some(top.pid)
        && !tools::is_a_runner(tools::titled(&top.name, &view.argv(top.pid)?))
        && !member.is_a_mere_fork
        && run_as(member)? == RunAs::Command;
    let why = match kind {
        Kind::Command if is_inherited => "was started in the background",
        Kind::Command if view.call(*pid)?.detaches => "may have detached a job",
        Kind::Command if is_a_pause(view, member, pids) => "may be a pause between two steps",
        Kind::Server | Kind::Command if was_detached || (!is_for_a_browser && (has_left || is_deaf)) => "was detached",
        Kind::Server if listens => "listens",
        Kind::Command if listens && !view.counterparts(*pid, pids, false)?.is_empty() => {
            "is connected to another server"
        }
        _ => return Ok(None),
    };
    Ok(Some(format!("{name} (pid {pid}) {why}")))
}
