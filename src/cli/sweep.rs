//! `reaper` and `reaper sweep`: for this user, or for each user in a child that has dropped to that user.

use std::collections::BTreeSet;
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::args::{Common, SweepArgs};
use super::{Exit, FAILED, Failure, ORPHANS_FOUND};
use crate::config::Settings;
use crate::launch::{Reason, Verdict};
use crate::os::account::{self, Account};
use crate::os::{child, host, patience};
use crate::report::journal::Journal;
use crate::report::merged::{Answer, Merged};
use crate::report::metrics::{self, Digest};
use crate::report::{events, json, table, terminal};
use crate::sources::Context;
use crate::sweep::{self, Case, Outcome, Sweep};
use crate::text;

/// How long one user's sweep may take, beyond the grace. The next sweep finishes what it began.
const DEADLINE: Duration = Duration::from_secs(120);
const AT_ONCE: usize = 64;

pub fn run(common: &Common, args: SweepArgs) -> Exit {
    if args.exit_code && !args.dry_run {
        return Err(Failure::usage("--exit-code needs --dry-run"));
    }
    if args.all_users {
        return for_all_users(common, args);
    }
    let settings = common.settings()?;
    host::allow_more_descriptors();
    let work = if args.dry_run { audit } else { act };
    let sweep = terminal::with_progress("sweeping", || work(common, &settings));
    let has_orphans = sweep.cases.iter().any(|case| case.verdict() == Verdict::Reap);
    let code = match () {
        () if sweep.has_failed() => FAILED,
        () if args.exit_code && has_orphans => ORPHANS_FOUND,
        () => 0,
    };
    let table = || table::render(&sweep, &command_to_repeat(common, &sweep), &settings.places.home);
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

fn audit(common: &Common, settings: &Arc<Settings>) -> Sweep {
    let mut sweep = sweep::dry_run(&Context::live(settings));
    let is_litter = |case: &Case| case.verdict() == Verdict::Reap || case.finding().reason == Reason::PartialMatch;
    sweep.measure(|case| !common.json || is_litter(case));
    sweep
}

fn act(common: &Common, settings: &Arc<Settings>) -> Sweep {
    let sweep = sweep::one_shot(settings);
    // The table already says all that the log would.
    let journal = Journal::new(common.json);
    events::of(&sweep, &BTreeSet::new()).into_iter().for_each(|event| journal.log(event));
    metrics::write(settings, &[(account::name_of(host::uid()), Digest::of(&sweep))].into())
        .unwrap_or_else(terminal::warn);
    journal.flush();
    sweep
}

pub fn check_all_users(common: &Common) -> Result<(), Failure> {
    if !common.home.is_empty() {
        return Err(Failure::usage("--home does not go with --all-users; set `homes` in /etc/reaper/config.toml"));
    }
    if host::uid() == 0 { Ok(()) } else { Err(Failure::usage("--all-users needs root")) }
}

fn for_all_users(common: &Common, args: SweepArgs) -> Exit {
    check_all_users(common)?;
    let settings = common.settings()?;
    let mut arguments = common.for_worker();
    arguments.extend(args.dry_run.then(|| "--dry-run".into()));
    arguments.extend(args.exit_code.then(|| "--exit-code".into()));
    let accounts = account::all();
    let keyed = accounts.iter().map(|account| (account.name.clone(), account.clone())).collect();
    let shared = Arc::clone(&settings);
    let answers = terminal::with_progress("sweeping", || {
        patience::map(keyed, AT_ONCE, DEADLINE, move |account| ask(&account, &arguments, &shared))
    });

    let mut merged = Merged::default();
    for (account, answer) in accounts.iter().zip(answers) {
        merged.add(account, answer.unwrap_or(Err(io::ErrorKind::TimedOut.into())));
    }
    if !args.dry_run {
        metrics::write(&settings, &merged.digests).unwrap_or_else(terminal::warn);
    }
    let Merged { launches, problems, summary, .. } = &merged;
    let report = json!({"dry_run": args.dry_run, "launches": launches, "problems": problems, "summary": summary});
    common.print(json::versioned(report), || {
        let noun = if merged.tables.is_empty() { "user" } else { "other user" };
        let tables: String = merged.tables.iter().map(|table| format!("{table}\n\n")).collect();
        format!("{tables}Nothing found for {}.", text::count(accounts.len() - merged.tables.len(), noun))
    });
    Ok([FAILED, ORPHANS_FOUND].into_iter().find(|code| merged.codes.contains(code)).unwrap_or(0))
}

fn ask(account: &Account, arguments: &[std::ffi::OsString], settings: &Settings) -> io::Result<Answer> {
    let mut command = account.reaper()?;
    command.args(arguments).envs([settings.handover()]);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let output = child::collect(&mut child, Instant::now() + settings.grace + DEADLINE);
    child::end(&mut child);
    let [stdout, stderr] = output?;
    let stderr = String::from_utf8_lossy(&stderr);
    let mut words = stderr.lines().map(|line| line.trim_start_matches("reaper: "));
    let answer = serde_json::from_slice(&stdout)
        .map_err(|_| io::Error::other(words.next_back().unwrap_or("it was killed").to_owned()));
    words.for_each(|line| terminal::warn(format_args!("user {}: {line}", account.name)));
    answer
}
