//! What the service notes of live agents: which servers and commands each runs, whatever becomes of their markers.

use super::origin::{self, Origin};
use super::{company, orphans};
use crate::launch::Kind;
use crate::machine::{Pid, Stat};
use crate::sources::Context;
use crate::sources::witnessed::sighting::SeenAgent;
use crate::tools::Agent;

const MOST_AGENTS: usize = 512;
const MOST_CHILDREN: usize = 256;

/// Notes those of `candidates` that a live agent runs. Says whether any other has already lost its agent.
pub fn look(context: &Context, seen: &mut Vec<SeenAgent>, candidates: &[Pid]) -> bool {
    let (view, mut has_orphans) = (&context.view, false);
    for child in candidates.iter().filter(|pid| view.is_ours(**pid)).filter_map(|pid| view.seen(*pid)) {
        if orphans::is_one(context, &child) {
            has_orphans |=
                Origin::of(context, &child, seen).is_some_and(|it| matches!(it.kind, Kind::Server | Kind::Command));
            continue;
        }
        let Some(parent) = child.parent.and_then(|parent| view.seen(parent)) else { continue };
        let Some((agent, kind)) = run_by(context, &parent, &child) else { continue };
        if seen.len() < MOST_AGENTS && seen.iter().all(|known| known.process != parent.fingerprint()) {
            let (servers, commands) = Default::default();
            seen.push(SeenAgent {
                agent: agent.name.to_owned(),
                process: parent.fingerprint(),
                ended: None,
                servers,
                commands,
            });
        }
        let Some(known) = seen.iter_mut().find(|known| known.process == parent.fingerprint()) else { continue };
        let children = if kind == Kind::Server { &mut known.servers } else { &mut known.commands };
        children.retain(|other| view.find(*other) != Ok(None) && *other != child.fingerprint());
        children.extend((children.len() < MOST_CHILDREN).then(|| child.fingerprint()));
    }
    has_orphans
}

/// The agent that `parent` is, if `child` is its server or its command.
fn run_by<'a>(context: &'a Context, parent: &Stat, child: &Stat) -> Option<(Agent<'a>, Kind)> {
    let view = &*context.view;
    let holds =
        |number: i32| matches!(view.far_end(child.pid, number), Ok(Some(far)) if view.has_open(parent.pid, far));
    let is_served = holds(0) && holds(1);
    if !is_served && child.session != Some(child.pid) {
        return None;
    }
    let [mut its, parents] = [child, parent].map(|process| origin::environment(context, process));
    // Only what the parent has added is the parent's word.
    let has_marked_it = |agent: &Agent<'_>| agent.mark(&its) != agent.mark(&parents);
    let agent = company::agent_that_is(context, parent)
        .or_else(|| origin::marking(context, &its).into_iter().find(has_marked_it))?;
    if !is_served {
        let is_awaited = agent.mark(&its).is_some()
            && !agent.marks_a_hook(&its)
            && view.descriptor(child.pid, 0) == Ok(None)
            && holds(1);
        let is_wrapped = agent.wraps_its_commands() && origin::is_a_command_of(view, &agent, child, &its);
        return (is_awaited || is_wrapped).then_some((agent, Kind::Command));
    }
    its.0.retain(|name, value| parents.0.get(name) != Some(value));
    (agent.marks_a_command(&its) != Some(true) && !agent.marks_a_hook(&its)).then_some((agent, Kind::Server))
}
