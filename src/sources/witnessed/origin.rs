//! Whether a parent started its child. A shell that ends in `exec` hands its background jobs to a program that did not.

use itertools::chain;

use super::sighting::Part;
use crate::machine::{Stat, View};
use crate::sources::browsers::Browser;
use crate::{engines, tools};

/// It leads a process group, so that what ends its starter's group spares it.
pub fn is_detached(process: &Stat) -> bool {
    process.group == Some(process.pid)
}

/// `top` is the process itself, or the outermost of its wrappers.
pub fn shows_a_start(view: &View, owner: &Stat, top: &Stat, process: &Stat, browser: Option<&Browser>) -> bool {
    let profile = browser.and_then(|browser| browser.profile.as_ref()?.entry());
    Part::of(&owner.name) == Some(Part::Driver)
        || profile.is_some_and(|profile| tools::shape_of(&profile.path()).is_some())
        || has_a_pipe_to(view, owner, top, process)
        || (!is_detached(top) && has_streams_that_no_shell_gives(view, owner, top))
}

/// A start script may pass the output on through a child.
fn has_a_pipe_to(view: &View, owner: &Stat, top: &Stat, process: &Stat) -> bool {
    let leads_to_it = |holder: &Stat| {
        let numbers = chain(0..=2, engines::debugging_pipe(&view.argv(holder.pid).unwrap_or_default()));
        numbers.filter_map(|number| view.far_end(holder.pid, number).ok()?).any(|end| view.has_open(owner.pid, end))
    };
    [top, process].into_iter().any(leads_to_it)
        || view.tree().is_ok_and(|tree| tree.children(process.pid).any(leads_to_it))
}

/// A shell keeps the terminal from a job in its own group, and opens `/dev/null` only for writing an output.
fn has_streams_that_no_shell_gives(view: &View, owner: &Stat, child: &Stat) -> bool {
    let is_muted = |process: &Stat, number: i32| view.is_null_both_ways(process.pid, number) == Ok(true);
    let reads_a_terminal =
        || view.file_at(child.pid, 0).is_ok_and(|input| view.terminals(child.pid).is_ok_and(|it| it.contains(&input)));
    [1, 2].into_iter().any(|number| is_muted(child, number) && !is_muted(owner, number)) || reads_a_terminal()
}
