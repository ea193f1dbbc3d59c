//! `reaper explain`.

use std::ffi::OsStr;
use std::path::Path;

use itertools::{Itertools, chain};
use serde_json::{Value, json};

use super::args::Common;
use super::{Exit, FAILED, Failure, all_users};
use crate::inventory::{self, Inventory};
use crate::machine::{Stat, View};
use crate::os::fs::real_path;
use crate::os::process::{self, Pid};
use crate::os::{account, host};
use crate::report::columns::wrap;
use crate::report::{self, explain, json, terminal, tree};
use crate::sweep::description::{ports_of, program_of, project_of};
use crate::sweep::{Case, Description, Meter};
use crate::text;

pub fn run(common: &Common, what: &OsStr, for_all_users: bool) -> Exit {
    let (path, pid) = (inventory::as_path(what), what.to_str().and_then(Pid::parse));
    if for_all_users {
        // A user's child works in another folder.
        let what = path.as_ref().map_or(what, |path| path.as_os_str());
        return all_users::show(common, vec!["explain".into(), "--".into(), what.into()], FAILED);
    }
    let meter = &mut Meter::default();
    let inventory = Inventory::measured(&common.settings()?, meter);
    let (sweep, view) = (&inventory.sweep, &inventory.sweep.context.view);
    let lies_in = |folder: &Path| path.as_ref().is_some_and(|path| path.starts_with(folder));
    let is_meant = |case: &&Case| {
        *case.launch.label.id == *what
            || path.as_ref().is_some_and(|path| inventory::has_path(case, path))
            || case.launch.parts.folders.iter().any(|folder| lies_in(&folder.path()))
            || pid.is_some_and(|pid| has_process(view, case, pid))
    };
    let cases = sweep.cases.iter().filter(is_meant).collect_vec();
    let own = pid.filter(|pid| view.is_this_users(*pid)).and_then(|pid| view.stat(pid).ok()?);
    let process = match (inventory.find(what).first(), own) {
        (Some(&index), _) if inventory.case_of(&inventory.rows[index]).is_some() => None,
        (Some(&index), _) => Some(listed(&inventory, index)),
        (None, Some(process)) if cases.is_empty() => Some(unlisted(&inventory, &process, meter)),
        (None, _) => None,
    };
    if cases.is_empty() && process.is_none() && !common.worker {
        let refused = sweep.survey.problems.iter().find(|problem| lies_in(&real_path(&problem.path)));
        let other_user = pid.and_then(|pid| process::user(pid).ok()).filter(|user| *user != host::uid());
        let (what, others) = (what.display(), report::other_users(&sweep.context.settings).unwrap_or_default());
        return Err(Failure::new(match (refused, other_user.map(account::name_of)) {
            (Some(problem), _) => format!("refused {}: {}", problem.path.display(), problem.finding),
            (_, Some(user)) => format!("pid {what} is {user}'s. Run: sudo reaper explain --all-users {what}"),
            _ if pid.is_some() => format!("no process has the pid {what}"),
            _ => format!("none of this user's launches has the path or id {what}. {others}").trim_end().to_owned(),
        }));
    }
    let (fields, sentences) = process.unzip();
    let about = sentences.map(|all| all.iter().flat_map(|it| wrap(it, terminal::width())).join("\n"));
    let explained = cases.iter().map(|case| explain::in_words(case));
    let others = report::other_users(&sweep.context.settings).map(str::to_owned);
    let in_words = || chain!(about, explained, others).join("\n\n");
    let launches = cases.iter().map(|case| explain::as_json(case)).collect_vec();
    let code = if cases.is_empty() { FAILED } else { 0 };
    Ok(common.answer(json::versioned(json!({"launches": launches, "process": fields})), in_words, code))
}

fn listed(inventory: &Inventory, index: usize) -> (Value, Vec<String>) {
    let parent = inventory.above(index).next().map(|row| &*row.id);
    let (mut fields, sentences) =
        (tree::row_as_json(inventory, &inventory.rows[index], parent), explain::of_row(inventory, index));
    fields["message"] = json!(sentences.last());
    (fields, sentences)
}

fn unlisted(inventory: &Inventory, process: &Stat, meter: &mut Meter) -> (Value, Vec<String>) {
    let (context, view, alone) =
        (&inventory.sweep.context, &inventory.sweep.context.view, std::slice::from_ref(process));
    let project = view.cwd(process.pid).ok().and_then(|folder| project_of(context, folder));
    let it = Description {
        name: program_of(context, process),
        ports: ports_of(view, alone),
        project,
        ..Description::default()
    };
    *meter = Meter::default();
    meter.sample(alone.iter());
    let (size, message) = (meter.of_processes(alone), explain::of_unlisted(context, process));
    let place = it.project.iter().map(|project| format!("in {}; ", project.display())).join("");
    let (age, cpu, memory) = (text::span(view.since(process.start)), size.cpu_percent(), text::bytes(size.memory));
    let heading =
        format!("{} (pid {}): {place}up {age}; {cpu:.0}% of a core, {memory} of memory.", it.program(), process.pid);
    let mut fields = json!({"pid": process.pid, "ports": it.ports, "cpu_percent": cpu, "memory_bytes": size.memory, "message": message});
    json::add_description(&mut fields, &it);
    (fields, vec![heading, message])
}

fn has_process(view: &View, case: &Case, pid: Pid) -> bool {
    let launch = &case.launch;
    launch.label.pid == Some(pid)
        || case.facts.owners.iter().any(|(owner, _)| owner.pid == pid)
        || case.facts.members().iter().any(|member| member.pid == pid)
        || view.seen(pid).is_some_and(|it| launch.parts.named_processes().any(|named| view.descends(&it, named)))
}
