//! `reaper --all-users`: one sweep for each user, each in a child that has dropped to that user.

use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::json;

use super::args::{Common, SweepArgs};
use super::{Exit, FAILED, ORPHANS_FOUND, Stop};
use crate::config::Settings;
use crate::os::account::{self, Account};
use crate::os::{child, host, patience};
use crate::report::merged::{Answer, Merged};
use crate::report::{json, metrics, terminal};
use crate::text;

/// How long one user's sweep may take, beyond the grace. The next sweep finishes what it began.
const DEADLINE: Duration = Duration::from_secs(120);
const AT_ONCE: usize = 64;

pub fn check(common: &Common) -> Result<(), Stop> {
    if !common.home.is_empty() {
        return Err(Stop::usage("--home does not go with --all-users; set `homes` in /etc/reaper/config.toml"));
    }
    if host::uid() == 0 { Ok(()) } else { Err(Stop::usage("--all-users needs root")) }
}

pub fn sweep(common: &Common, args: SweepArgs) -> Exit {
    check(common)?;
    let settings = common.settings()?;
    let mut arguments = common.for_worker();
    arguments.extend(args.dry_run.then(|| "--dry-run".into()));
    arguments.extend(args.exit_code.then(|| "--exit-code".into()));
    let accounts = account::all();
    let (shared, keyed) =
        (settings.clone(), accounts.iter().map(|account| (account.name.clone(), account.clone())).collect());
    let answers = terminal::with_progress("sweeping", || {
        patience::map(keyed, AT_ONCE, DEADLINE, move |account| ask(&account, &arguments, &shared))
    });

    let mut merged = Merged::default();
    for (account, answer) in accounts.iter().zip(answers) {
        merged.add(account, answer.unwrap_or(Err(io::ErrorKind::TimedOut.into())));
    }
    if let Some(Err(error)) =
        settings.metrics_file.as_ref().filter(|_| !args.dry_run).map(|path| metrics::write(path, &merged.digests))
    {
        terminal::warn(error);
    }
    terminal::print(if common.json {
        let Merged { launches, problems, summary, .. } = &merged;
        json::render(
            &json!({"schema": json::SCHEMA, "dry_run": args.dry_run, "launches": launches, "problems": problems, "summary": summary}),
        )
    } else {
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
