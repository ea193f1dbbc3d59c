//! Which live processes are agents and jobs.

use std::collections::HashMap;

use itertools::chain;

use super::Role;
use crate::machine::{Pid, Stat, View};
use crate::sources::Context;
use crate::sources::agents::agent_that_is;
use crate::sources::strays::is_an_adopter;
use crate::sweep::Sweep;
use crate::sweep::description::{ports_of, program_of};
use crate::tools;

/// A job owns a launch, or is a script that runs tests or listens on a port.
pub fn of(sweep: &Sweep) -> HashMap<Pid, Role> {
    let (context, view) = (&*sweep.context, &*sweep.context.view);
    let known = tools::agents(&context.settings);
    let may_be_one = |name: &str| tools::is_a_test_runner(name) || known.iter().any(|agent| agent.may_be_named(name));
    let named = view.named(may_be_one).unwrap_or_default().into_iter().filter(|it| view.is_ours(it.pid));
    let (agents, scripts): (Vec<Stat>, Vec<Stat>) = named.partition(|it| agent_that_is(context, it).is_some());
    let is_a_job = |script: &&Stat| {
        let listens = || !ports_of(view, std::slice::from_ref(script)).is_empty();
        tools::is_a_test_runner(&program_of(context, script)) || (listens() && !hosts_terminals(view, script))
    };
    let owners = sweep.cases.iter().filter_map(|case| case.facts.live_owners().next());
    let jobs = chain(owners, scripts.iter().filter(is_a_job)).filter(|it| may_be_a_job(view, it));
    let jobs = jobs.filter(|it| !agents.contains(it)).map(|job| (outermost(view, job, &agents).pid, Role::Job));
    let with_launchers = agents.iter().flat_map(|agent| chain([agent.pid], launcher_of(context, agent)));
    jobs.chain(with_launchers.map(|pid| (pid, Role::Agent))).collect()
}

/// Its parent, if it is an agent that knows itself by that one's pid.
pub fn launcher_of(context: &Context, process: &Stat) -> Option<Pid> {
    let (agent, its) = (agent_that_is(context, process)?, context.view.environment(process.pid).ok()?);
    process.parent.filter(|parent| agent.pid(&its) == Some(*parent) && agent.mark(&its).is_none())
}

/// Not init, and not a person's shell.
fn may_be_a_job(view: &View, process: &Stat) -> bool {
    let argv = view.argv(process.pid).unwrap_or_default();
    let is_a_prompt =
        tools::is_shell(&argv) && argv.words().skip(1).all(|word| word.to_string_lossy().starts_with('-'));
    view.is_ours(process.pid) && !is_an_adopter(process) && !is_a_prompt
}

/// As an editor's server does. What a person runs in those is no part of it.
fn hosts_terminals(view: &View, process: &Stat) -> bool {
    let below = crate::decide::with_descendants(view, [process.clone()]).unwrap_or_default();
    below.iter().any(|it| it.has_terminal && it.session != process.session)
}

/// A test's worker is a part of its runner, and that of the `npm test` above it.
fn outermost(view: &View, job: &Stat, agents: &[Stat]) -> Stat {
    let is_part_of_it = |above: &Stat| {
        let program = tools::program_name(&above.name, &view.argv(above.pid).unwrap_or_default());
        let has_one_child = || view.tree().is_ok_and(|tree| tree.children(above.pid).count() == 1);
        let is_a_part = tools::is_a_test_runner(&program) || (tools::is_only_a_launcher(&program) && has_one_child());
        is_a_part && may_be_a_job(view, above) && !agents.contains(above)
    };
    view.ancestors(job).take_while(is_part_of_it).last().unwrap_or(job.clone())
}
