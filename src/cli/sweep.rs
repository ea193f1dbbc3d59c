//! `reaper` and `reaper sweep`: for this user, or for each user in a child that has dropped to that user.

use std::sync::Arc;

use serde_json::json;

use super::args::{Common, SweepArgs};
use super::{Exit, FAILED, Failure, ORPHANS_FOUND, all_users};
use crate::config::Settings;
use crate::launch::{Reason, Verdict};
use crate::os::{account, host};
use crate::report::merged::{Answer, Merged};
use crate::report::metrics::{self, Digest};
use crate::report::{events, json, table, terminal};
use crate::sources::Context;
use crate::sweep::{self, Case, Meter, Outcome, Sweep};
use crate::text;

pub fn run(common: &Common, args: SweepArgs) -> Exit {
    if args.exit_code && !args.dry_run {
        return Err(Failure::usage("--exit-code needs --dry-run"));
    }
    if args.all_users {
        return for_all_users(common, args);
    }
    let settings = common.settings()?;
    host::allow_more_descriptors();
    let work = || if args.dry_run { sweep::dry_run(&Context::live(&settings)) } else { act(common, &settings) };
    let sweep = terminal::with_progress("sweeping", || measured(work(), common));
    let has_orphans = sweep.cases.iter().any(|case| case.verdict() == Verdict::Reap);
    let code = match () {
        () if sweep.has_failed() => FAILED,
        () if args.exit_code && has_orphans => ORPHANS_FOUND,
        () => 0,
    };
    let table = || table::render(&sweep, &command_to_repeat(common, &sweep));
    if common.worker {
        let answer = Answer { json: json::sweep(&sweep), table: table(), digest: Digest::of(&sweep), code };
        terminal::print(json!(answer));
    } else {
        common.print(json::sweep(&sweep), table);
    }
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

/// Only a person's audit waits for a sample of CPU, and only a table for the size of folders that are in use.
fn measured(mut sweep: Sweep, common: &Common) -> Sweep {
    let (meter, dry_run) = (&mut Meter::default(), sweep.dry_run);
    if dry_run && !common.json {
        sweep.sample(meter);
    }
    let is_litter = |case: &Case| case.is_an_orphan() || case.finding().reason == Reason::PartialMatch;
    sweep.measure(meter, |case| !common.json || (dry_run && is_litter(case)));
    sweep
}

fn act(common: &Common, settings: &Arc<Settings>) -> Sweep {
    let mut sweep = sweep::one_shot(settings);
    metrics::write(settings, &[(account::name_of(host::uid()), Digest::of(&sweep))].into())
        .unwrap_or_else(terminal::warn);
    // The table already says all that the log would.
    events::log(&mut sweep, common.json);
    sweep
}

fn for_all_users(common: &Common, args: SweepArgs) -> Exit {
    let flags = [args.dry_run.then_some("--dry-run"), args.exit_code.then_some("--exit-code")];
    let answers = all_users::ask(common, flags.into_iter().flatten().map(Into::into).collect())?;
    let (users, mut merged) = (answers.len(), Merged::default());
    answers.into_iter().for_each(|(account, answer)| merged.add(&account, answer));
    if !args.dry_run {
        metrics::write(&*common.settings()?, &merged.digests).unwrap_or_else(terminal::warn);
    }
    let Merged { launches, problems, summary, .. } = &merged;
    let report = json!({"dry_run": args.dry_run, "launches": launches, "problems": problems, "summary": summary});
    common.print(json::versioned(report), || all_users::with_the_rest(&merged.tables, users));
    Ok([FAILED, ORPHANS_FOUND].into_iter().find(|code| merged.codes.contains(code)).unwrap_or(0))
}
