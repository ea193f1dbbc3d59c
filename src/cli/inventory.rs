//! `reaper ps` and `reaper top`, and the commands that act on their rows: `reaper end` and `reaper keep`.

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::sync::Arc;

use itertools::Itertools;
use serde_json::json;

use super::args::Common;
use super::{Exit, FAILED, Failure, all_users};
use crate::inventory::{Ending, Inventory};
use crate::os::host;
use crate::report::columns::{wrap, wrap_after};
use crate::report::{ending, events, json, table, terminal, tree};
use crate::sweep::{Meter, Outcome};
use crate::text;

pub fn ps(common: &Common, for_all_users: bool) -> Exit {
    if for_all_users {
        return all_users::show(common, vec!["ps".into()], 0);
    }
    let inventory = take(common)?;
    let has_nothing_to_say = common.worker && inventory.rows.is_empty() && inventory.sweep.survey.problems.is_empty();
    let in_words = || if has_nothing_to_say { String::new() } else { tree::render(&inventory) };
    Ok(common.answer(tree::as_json(&inventory), in_words, 0))
}

pub fn top(common: &Common) -> Exit {
    let is_dumb = std::env::var_os("TERM").is_some_and(|kind| kind == "dumb");
    if common.json || is_dumb || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Failure::usage("`top` needs a terminal; `reaper ps` prints the same tree once"));
    }
    let flags = common.clone();
    let reload = Arc::new(move || flags.settings().map_err(|failure| failure.message));
    crate::top::run(common.settings()?, reload).map(|()| 0).map_err(Failure::new)
}

pub fn end(common: &Common, names: &[OsString], has_said_yes: bool) -> Exit {
    if common.json && !has_said_yes {
        return Err(Failure::usage("--json cannot ask, so it needs --yes"));
    }
    host::allow_more_descriptors();
    let inventory = take(common)?;
    let ending = inventory.ending(&find(&inventory, names)?.into_iter().map(|(_, index)| index).collect_vec());
    if !common.json {
        terminal::print(plan_in_words(&ending));
    }
    if !ending.is_empty() && !has_said_yes && !is_confirmed() {
        return Err(Failure::new(if io::stdin().is_terminal() {
            "nothing was ended"
        } else {
            "nothing was ended; --yes ends without asking"
        }));
    }
    // Anything may have been protected while the question stood.
    let mut done = if ending.is_empty() {
        crate::sweep::Sweep::of(&ending.plan.context, Vec::new())
    } else {
        ending.carry_out(&common.settings()?)
    };
    events::log(&mut done, common.json);
    if !common.json && !done.cases.is_empty() {
        let summary = table::summary(&done).into_iter().flat_map(|line| wrap(&line, terminal::width()));
        terminal::print(format_args!("\n{}\n\n{}", table::rows(&done).join("\n"), summary.format("\n")));
    }
    done.cases.extend(ending.plan.cases.into_iter().filter(|case| !case.is_planned()));
    if common.json {
        terminal::print(json::sweep(&done));
    }
    Ok(if done.cases.iter().all(|case| case.outcome == Outcome::Reaped) { 0 } else { FAILED })
}

pub fn keep(common: &Common, names: &[OsString], undo: bool) -> Exit {
    let settings = common.settings()?;
    let inventory = terminal::with_progress("looking", || Inventory::unmeasured(&settings));
    let (mut ids, mut lines, mut code) = (Vec::<&str>::new(), Vec::<String>::new(), 0);
    for (what, index) in find(&inventory, names)? {
        let (row, pid) = (&inventory.rows[index], inventory.pid_of(&inventory.rows[index]));
        let (program, name) = (row.description.program(), pid.map_or(row.id.clone(), |pid| pid.to_string()));
        let folder = inventory.named_folder(index, what).filter(|folder| !undo || inventory.is_folder_kept(folder));
        let (done, said) = match (folder.as_deref().map(|it| (it, text::shell_word(it))), undo) {
            (None, false) => {
                (inventory.keep(index), format!("Keeping {program} until it ends. To undo: reaper keep --undo {name}"))
            }
            (None, true) => (inventory.undo_keep(index), format!("{program} ({name}) is no longer kept.")),
            (Some((folder, word)), false) => (
                inventory.keep_folder(folder),
                format!("Keeping it for as long as it exists. To undo: reaper keep --undo {word}"),
            ),
            (Some((folder, word)), true) => {
                (inventory.undo_keep_folder(folder), format!("{word} is no longer kept by its path."))
            }
        };
        match done {
            Ok(()) => lines.push(said),
            Err(why) => {
                terminal::warn(format_args!("{program} ({name}): {why}"));
                code = FAILED;
                continue;
            }
        }
        ids.push(&row.id);
    }
    if common.json || !lines.is_empty() {
        let in_words = || lines.iter().flat_map(|line| wrap(line, terminal::width())).join("\n");
        common.print(json::versioned(json!({"ids": ids, "kept": !undo})), in_words);
    }
    Ok(code)
}

fn take(common: &Common) -> Result<Inventory, Failure> {
    let settings = common.settings()?;
    Ok(terminal::with_progress("looking", || Inventory::measured(&settings, &mut Meter::default())))
}

/// Each row with the name that it fits. One name that fits nothing may be a slip in all of them.
fn find<'a>(inventory: &Inventory, names: &'a [OsString]) -> Result<Vec<(&'a OsString, usize)>, Failure> {
    let rows = |name: &'a OsString| match inventory.find(name) {
        rows if rows.is_empty() => {
            let name = name.display();
            Err(Failure::new(format!(
                "`reaper ps` lists nothing with the id, pid or path {name}. Try: reaper explain {name}"
            )))
        }
        rows => Ok(rows.into_iter().map(move |index| (name, index))),
    };
    names.iter().map(rows).flatten_ok().collect()
}

fn plan_in_words(ending: &Ending) -> String {
    let (width, plan) = (terminal::width(), ending::plan(ending));
    let lines = |(heading, details): &(String, Vec<String>)| {
        wrap(heading, width)
            .into_iter()
            .chain(details.iter().flat_map(|it| wrap_after("  - ", it, width)))
            .collect_vec()
    };
    plan.iter().flat_map(lines).join("\n")
}

fn is_confirmed() -> bool {
    const LONGEST_ANSWER: u64 = 64;
    let _ = io::stderr().write_all(b"Go ahead? [y/N] ");
    let mut answer = String::new();
    let is_read = io::stdin().lock().take(LONGEST_ANSWER).read_line(&mut answer).is_ok();
    if !io::stdin().is_terminal() || !answer.ends_with('\n') {
        let _ = io::stderr().write_all(b"\n");
    }
    is_read && ["y", "yes"].contains(&&*answer.trim().to_ascii_lowercase())
}
