//! `reaper` and `reaper sweep`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::all_users;
use super::args::{Common, SweepArgs};
use super::{Exit, FAILED, ORPHANS_FOUND, Stop};
use crate::config::Settings;
use crate::launch::Verdict;
use crate::os::{account, host};
use crate::report::digest::Digest;
use crate::report::journal::Journal;
use crate::report::merged::Answer;
use crate::report::{events, json, metrics, table, terminal};
use crate::sources::Context;
use crate::sweep::{self, Outcome, Pace, Sweep};
use crate::text;

pub fn run(common: &Common, args: SweepArgs) -> Exit {
    if args.exit_code && !args.dry_run {
        return Err(Stop::usage("--exit-code needs --dry-run"));
    }
    if args.all_users {
        return all_users::sweep(common, args);
    }
    let settings = common.settings()?;
    host::allow_more_descriptors();
    let sweep = terminal::with_progress("sweeping", || {
        if args.dry_run { audit(common, &settings) } else { act(common, &settings) }
    });
    let has_orphans = sweep.cases.iter().any(|case| case.verdict() == Verdict::Reap);
    let code = match () {
        () if sweep.has_failed() => FAILED,
        () if args.exit_code && has_orphans => ORPHANS_FOUND,
        () => 0,
    };
    let table = || table::render(&sweep, &command_to_repeat(common, &sweep), &settings.places.home);
    terminal::print(match common {
        Common { worker: true, .. } => json::render(&Answer {
            json: serde_json::json!(json::sweep(&sweep)),
            table: table(),
            digest: Digest::of(&sweep),
            code,
        }),
        Common { json: true, .. } => json::render(&json::sweep(&sweep)),
        _ => table(),
    });
    Ok(code)
}

/// As it was called, but with no policy for the sources that have something to report.
fn command_to_repeat(common: &Common, sweep: &Sweep) -> String {
    let mut common = common.clone();
    let reported = || sweep.cases.iter().filter(|case| case.outcome == Outcome::Reported);
    common.source.retain(|(name, _)| reported().all(|case| case.launch.label.source != name.0));
    let flags = common.repeat().into_iter().chain(common.worker.then(|| "--all-users".into()));
    text::shell_line(std::env::args_os().take(1).chain(flags))
}

fn audit(common: &Common, settings: &Arc<Settings>) -> Sweep {
    let mut sweep = sweep::dry_run(&Context::live(settings));
    sweep.measure(|case| !common.json || case.verdict() == Verdict::Reap);
    sweep
}

fn act(common: &Common, settings: &Arc<Settings>) -> Sweep {
    let sweep = sweep::run(settings, &Pace::one_shot());
    // The table already says all that the log would.
    let journal = Journal::new(common.json);
    events::of(&sweep, &BTreeSet::new()).into_iter().for_each(|event| journal.log(event));
    if let Some(Err(error)) = settings
        .metrics_file
        .as_ref()
        .map(|path| metrics::write(path, &[(account::own_name(), Digest::of(&sweep))].into()))
    {
        terminal::warn(error);
    }
    journal.flush();
    sweep
}
