//! Codex names no pid. It locks a folder for as long as it runs, and a file for each thread that it has loaded.

use super::life::{Child, Life};
use crate::machine::Fact;
use crate::tools;

pub fn ask(child: &Child<'_>, life: &mut Life) -> Fact<()> {
    let of_run = tools::codex_folder(&child.origin.environment).map(|folder| folder.join(".lock"));
    let thread = child.folder("CODEX_HOME", ".codex").zip(child.id("CODEX_THREAD_ID"));
    let of_thread = thread.map(|(home, id)| home.join(format!("thread-writer-locks/{id}.lock")));
    of_run.into_iter().chain(of_thread).try_for_each(|lock| life.ask_lock(child.view, &lock))
}
