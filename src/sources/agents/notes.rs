//! What the service notes of live agents: which servers and commands each runs, whatever becomes of their markers.

use super::life::Life;
use super::origin::{self, Origin};
use super::{company, orphans};
use crate::launch::{Kind, Owner};
use crate::machine::{Pid, Stat, View};
use crate::sources::Context;
use crate::sources::strays::is_an_adopter;
use crate::sources::witnessed::sighting::SeenAgent;
use crate::tools::{self, Agent};

const MOST_AGENTS: usize = 512;
const MOST_CHILDREN: usize = 256;

/// Notes those of `candidates` that are a live agent's. Says whether any other has already lost its agent.
pub fn look(context: &Context, seen: &mut Vec<SeenAgent>, candidates: &[Pid]) -> bool {
    let (view, mut has_orphans) = (&context.view, false);
    let (orphans, children): (Vec<Stat>, Vec<Stat>) =
        ours(view, candidates).partition(|child| orphans::is_one(context, child));
    // One with no marker is known by a sibling that has, so it takes two rounds.
    for child in children.iter().chain(&children) {
        let Some(parent) = child.parent.and_then(|parent| view.seen(parent)) else { continue };
        if let Some((agent, kind)) = run_by(context, seen, &parent, child) {
            note(view, seen, (agent.name, &parent), kind, child);
        } else if let Some((agent, above)) = detached_under(context, &parent, child) {
            note(view, seen, (agent.name, &above), Kind::Job, child);
        }
    }
    for orphan in &orphans {
        let origin = Origin::of(context, orphan, seen).filter(|it| matches!(it.kind, Kind::Server | Kind::Command));
        let Some(origin) = origin else { continue };
        let is_alive =
            |owner: &Owner| view.seen(owner.pid).filter(|it| it.start <= orphan.start && owner.could_be(it, 0));
        let is_only_a_guess = origin.seen.is_none()
            && origin.kind == Kind::Command
            && !origin.agents.iter().any(Agent::wraps_its_commands);
        match (Life::of(context, orphan, &origin).owners.iter().find_map(is_alive), origin.agents.first()) {
            (Some(living), Some(agent)) if is_only_a_guess => {
                let name = agent.name.to_owned();
                note(view, seen, (&name, &living), Kind::Job, orphan);
            }
            _ => has_orphans = true,
        }
    }
    has_orphans
}

pub fn has_an_agent(context: &Context, pids: &[Pid]) -> bool {
    ours(&context.view, pids).any(|it| company::agent_that_is(context, &it).is_some())
}

fn ours(view: &View, pids: &[Pid]) -> impl Iterator<Item = Stat> {
    pids.iter().filter(|pid| view.is_ours(**pid)).filter_map(|pid| view.seen(*pid))
}

fn note(view: &View, seen: &mut Vec<SeenAgent>, (name, agent): (&str, &Stat), kind: Kind, child: &Stat) {
    let (process, child) = (agent.fingerprint(), child.fingerprint());
    if seen.len() < MOST_AGENTS && seen.iter().all(|known| known.process != process) {
        let (servers, commands, jobs) = Default::default();
        seen.push(SeenAgent { agent: name.to_owned(), process, ended: None, servers, commands, jobs });
    }
    let Some(known) = seen.iter_mut().find(|known| known.process == process) else { return };
    let children = match kind {
        Kind::Server => &mut known.servers,
        Kind::Command => &mut known.commands,
        _ => &mut known.jobs,
    };
    children.retain(|other| view.find(*other) != Ok(None));
    children.extend((children.len() < MOST_CHILDREN && !children.contains(&child)).then_some(child));
}

/// The agent that `parent` is, if `child` is its server or its command.
fn run_by<'a>(context: &'a Context, seen: &[SeenAgent], parent: &Stat, child: &Stat) -> Option<(Agent<'a>, Kind)> {
    let view = &*context.view;
    let holds =
        |number: i32| matches!(view.far_end(child.pid, number), Ok(Some(far)) if view.has_open(parent.pid, far));
    let is_served = holds(0) && holds(1);
    if !is_served && child.session != Some(child.pid) {
        return None;
    }
    let [mut its, parents] = [child, parent].map(|process| origin::environment(context, process));
    let is_known =
        |agent: &Agent<'_>| seen.iter().any(|it| it.process == parent.fingerprint() && it.agent == agent.name);
    // Only what the parent has added is the parent's word.
    let has_marked_it = |agent: &Agent<'_>| agent.mark(&its) != agent.mark(&parents);
    let agent = company::agent_that_is(context, parent)
        .or_else(|| tools::agents(&context.settings).into_iter().find(is_known))
        .or_else(|| origin::marking(context, &its).into_iter().find(has_marked_it))?;
    if is_served {
        its.0.retain(|name, value| parents.0.get(name) != Some(value));
        return (agent.marks_a_command(&its) != Some(true) && !agent.marks_a_hook(&its))
            .then_some((agent, Kind::Server));
    }
    let is_awaited = || {
        agent.mark(&its).is_some() && !agent.marks_a_hook(&its) && view.descriptor(child.pid, 0) == Ok(None) && holds(1)
    };
    let is_a_command =
        if agent.wraps_its_commands() { origin::is_a_command_of(view, &agent, child, &its) } else { is_awaited() };
    is_a_command.then_some((agent, Kind::Command))
}

/// The agent further up, if `child` would pass for its command once `parent`, which has the same markers, has exited.
fn detached_under<'a>(context: &'a Context, parent: &Stat, child: &Stat) -> Option<(Agent<'a>, Stat)> {
    if child.session != Some(child.pid) {
        return None;
    }
    let (view, its) = (&*context.view, origin::environment(context, child));
    let would_pass =
        |agent: &Agent<'_>| !agent.wraps_its_commands() && origin::is_a_command_of(view, agent, child, &its);
    let agent = origin::marking(context, &its).into_iter().find(would_pass)?;
    let above = view.ancestors(child).find(|it| agent.mark(&origin::environment(context, it)) != agent.mark(&its))?;
    (above.pid != parent.pid && !is_an_adopter(&above)).then_some((agent, above))
}
