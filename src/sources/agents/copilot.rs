//! Copilot CLI names no pid. Each process that has a session open locks a file in that session's folder.

use std::path::PathBuf;

use super::life::{Child, Life};
use crate::launch::Kind;
use crate::machine::{Fact, Pid};

pub fn ask(child: &Child<'_>, life: &mut Life) -> Fact<()> {
    let session = child.folder("COPILOT_HOME", ".copilot").zip(child.id("COPILOT_AGENT_SESSION_ID"));
    let Some((sessions, id)) = session.map(|(home, id)| (home.join("session-state"), id)) else { return Ok(()) };
    let folder = sessions.join(id);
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
    for later in child.successors()?.iter().filter(|_| child.origin.kind != Kind::Server) {
        let hold = format!("inuse.{}.hold", later.pid);
        let has_it = |folder: PathBuf| {
            matches!(child.view.meta(&folder.join(&hold)), Ok(Some(_))) && child.may_go_on_in(&folder, later)
        };
        life.hold(
            child.view.names(&sessions)?.iter().flatten().map(|id| sessions.join(id)).any(has_it).then_some(later),
        );
    }
    Ok(())
}
