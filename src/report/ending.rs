//! What `reaper end` would do, for a person to say yes to.

use std::cmp::Reverse;

use itertools::{Itertools, chain};

use super::columns::shorten;
use super::{size_in_words, table};
use crate::inventory::Ending;
use crate::sweep::Case;
use crate::sweep::description::{is_a_browsers_helper, program_of};
use crate::text;

const MOST_PROCESSES_NAMED: usize = 12;

/// For each launch, a heading and its details.
pub fn plan(Ending { plan, cautions }: &Ending) -> Vec<(String, Vec<String>)> {
    let (context, view) = (&plan.context, &plan.context.view);
    let of_case = |(case, caution): (&Case, &Option<String>)| {
        let (description, launch) = (case.description(), &case.launch);
        let pid = launch.label.pid.filter(|_| table::has_a_process(case)).map(|pid| format!(" (pid {pid})"));
        let place =
            description.project.as_ref().map(|it| format!(" in {}", shorten(it, &context.settings.places.home)));
        let what = format!("{}{}{}", description.program(), pid.unwrap_or_default(), place.unwrap_or_default());
        if !case.is_planned() {
            return (format!("Will not end {what}"), vec![case.finding().to_string()]);
        }
        let size = case.size.and_then(size_in_words).map(|size| format!(": {size}")).unwrap_or_default();
        let programs = case.facts.members().iter().filter(|it| !is_a_browsers_helper(view, it)).collect_vec();
        let named =
            programs.iter().take(MOST_PROCESSES_NAMED).map(|it| format!("{} ({})", program_of(context, it), it.pid));
        let more = programs.len().checked_sub(MOST_PROCESSES_NAMED + 1).map(|rest| format!("{} more", rest + 1));
        let stops = (programs.len() > 1).then(|| format!("stops {}", named.chain(more).join(", ")));
        let folders = launch.parts.folders.iter().sorted_by_key(|folder| Reverse(folder.is_disposable()));
        let folders = folders
            .map(|it| format!("{} {}", if it.is_disposable() { "deletes" } else { "leaves" }, it.path().display()));
        let files = match &launch.parts.files[..] {
            [] => None,
            [file] => Some(format!("deletes {}", file.path().display())),
            [first, rest @ ..] => {
                Some(format!("deletes {} and {}", first.path().display(), text::count(rest.len(), "other file")))
            }
        };
        let sessions = launch.parts.remotes.iter().map(|remote| format!("releases {}", remote.session));
        let clients = case.facts.clients.iter().flatten().map(|client| &client.doing);
        let cautions = chain(caution, clients).unique().take(3).map(|caution| format!("mind: {caution}"));
        (format!("Would end {what}{size}"), chain!(cautions, stops, folders, files, sessions).collect())
    };
    plan.cases.iter().zip(cautions).map(of_case).collect()
}
