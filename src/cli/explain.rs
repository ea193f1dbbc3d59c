//! `reaper explain`.

use std::ffi::OsStr;
use std::path::Path;

use serde_json::json;

use super::args::Common;
use super::{Exit, Failure};
use crate::machine::View;
use crate::os::fs::real_path;
use crate::os::process::{self, Pid};
use crate::os::{account, host};
use crate::report::{explain, json};
use crate::sources::Context;
use crate::sweep::{self, Case};
use crate::text::shell_word;

pub fn run(common: &Common, what: &OsStr) -> Exit {
    let context = Context::live(&common.settings()?);
    let mut sweep = sweep::dry_run(&context);
    let path = real_path(&std::path::absolute(what).map_err(Failure::usage)?);
    let pid = what.to_str().and_then(Pid::parse);
    sweep.cases.retain(|case| {
        *case.launch.label.id == *what
            || pid.map_or_else(|| has_path(case, &path), |pid| has_process(&context.view, case, pid))
    });
    if sweep.cases.is_empty() {
        let refused = sweep.survey.problems.iter().find(|problem| path.starts_with(real_path(&problem.path)));
        let other_user = pid.and_then(|pid| process::user(pid).ok()).filter(|user| *user != host::uid());
        let what = what.display();
        return Err(Failure::new(match (refused, other_user.map(account::name_of)) {
            (Some(problem), _) => format!("refused {}: {}", problem.path.display(), problem.finding),
            (_, Some(user)) => {
                format!("pid {what} is {user}'s. Run: sudo -iu {} reaper explain {what}", shell_word(&user))
            }
            _ => format!("none of this user's launches has the pid, path or id {what}"),
        }));
    }
    sweep.measure(|_| true);
    let launches: Vec<_> = sweep.cases.iter().map(explain::as_json).collect();
    let in_words = || sweep.cases.iter().map(explain::in_words).collect::<Vec<String>>().join("\n\n");
    common.print(json::versioned(json!({"launches": launches})), in_words);
    Ok(0)
}

fn has_path(case: &Case, path: &Path) -> bool {
    let launch = &case.launch;
    launch.parts.folders.iter().any(|folder| path.starts_with(folder.path()))
        || launch.label.record.as_deref().is_some_and(|record| real_path(record) == path)
        || launch.parts.files.iter().any(|file| file.path() == path)
}

fn has_process(view: &View, case: &Case, pid: Pid) -> bool {
    let launch = &case.launch;
    launch.label.pid == Some(pid)
        || case.facts.owners.iter().any(|(owner, _)| owner.pid == pid)
        || case.facts.members().iter().any(|member| member.pid == pid)
        || view.seen(pid).is_some_and(|it| launch.parts.named_processes().any(|named| view.descends(&it, named)))
}
