//! Copilot CLI names no pid. Each process that has a session open locks a file in that session's folder.

use super::life::{Child, Life};
use crate::launch::Kind;
use crate::machine::{Fact, Pid};

pub fn ask(child: &Child<'_>, life: &mut Life) -> Fact<()> {
    let session = child.folder("COPILOT_HOME", ".copilot").zip(child.id("COPILOT_AGENT_SESSION_ID"));
    let Some(folder) = session.map(|(home, id)| home.join("session-state").join(id)) else { return Ok(()) };
    for name in child.view.names(&folder)?.unwrap_or_default() {
        let Some(pid) = name.strip_prefix("inuse.").and_then(|rest| rest.strip_suffix(".hold")) else { continue };
        life.knows_its_session = true;
        // One that has resumed the session has servers of its own.
        let is_later =
            Pid::parse(pid).and_then(|pid| child.view.seen(pid)).is_some_and(|it| it.start > child.process.start);
        if !is_later || child.origin.kind != Kind::Server {
            life.ask_lock(child.view, &folder.join(&name))?;
        }
    }
    Ok(())
}
