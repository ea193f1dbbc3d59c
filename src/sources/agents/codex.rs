//! Codex names no pid. It locks a folder for as long as it runs, and a file for each thread that it has loaded.

use itertools::Itertools;

use super::life::{Child, Life};
use crate::machine::Fact;
use crate::tools;

pub fn ask(child: &Child<'_>, life: &mut Life) -> Fact<()> {
    let of_run = tools::codex_folder(&child.origin.environment).map(|folder| folder.join(".lock"));
    // A sub-agent has a thread of its own, in its parent's session.
    let ids = ["CODEX_THREAD_ID", "CODEX_SESSION_ID"].into_iter().filter_map(|name| child.id(name)).dedup();
    let of_threads =
        ids.filter_map(|id| Some(child.folder("CODEX_HOME", ".codex")?.join(format!("thread-writer-locks/{id}.lock"))));
    life.knows_its_session = true;
    of_run.into_iter().chain(of_threads).try_for_each(|lock| life.ask_lock(child.view, &lock))
}
