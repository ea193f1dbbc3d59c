//! `--all-users`: root has a child ask as each user, and reads no user's files itself.

use std::ffi::OsString;
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::args::Common;
use super::{Exit, FAILED, Failure};
use crate::config::Settings;
use crate::os::account::{self, Account};
use crate::os::{child, host, patience};
use crate::report::merged::{Answer, of_user};
use crate::report::{json, terminal};
use crate::text;

/// How long one user's part may take, beyond the grace. The next sweep finishes what it began.
const DEADLINE: Duration = Duration::from_secs(120);
const AT_ONCE: usize = 64;

pub fn check(common: &Common) -> Result<(), Failure> {
    if !common.home.is_empty() {
        return Err(Failure::usage("--home does not go with --all-users; set `homes` in /etc/reaper/config.toml"));
    }
    if host::uid() == 0 { Ok(()) } else { Err(Failure::usage("--all-users needs root")) }
}

/// Each user's answer to `reaper` with these words.
pub fn ask(common: &Common, words: Vec<OsString>) -> Result<Vec<(Account, io::Result<Answer>)>, Failure> {
    check(common)?;
    let (settings, arguments, accounts) = (common.settings()?, [common.for_worker(), words].concat(), account::all());
    let keyed = accounts.iter().map(|account| (account.name.clone(), account.clone())).collect();
    let answers = terminal::with_progress("asking for each user", || {
        patience::map(keyed, AT_ONCE, DEADLINE, move |account| ask_one(&account, &arguments, &settings))
    });
    let answers = answers.into_iter().map(|answer| answer.unwrap_or(Err(io::ErrorKind::TimedOut.into())));
    Ok(accounts.into_iter().zip(answers).collect())
}

/// For a command that only looks. Its lists are joined, and its other fields go under `users`. A user with nothing to
/// say is left out. The exit code is the best of the others', or `if_none`.
pub fn show(common: &Common, words: Vec<OsString>, if_none: u8) -> Exit {
    let answers = ask(common, words)?;
    let (mut lists, mut texts, mut codes) = (Map::from_iter([("users".to_owned(), json!([]))]), Vec::new(), Vec::new());
    let mut has_failed = false;
    for (account, answer) in &answers {
        let said = answer.as_ref().inspect_err(|error| terminal::warn(format_args!("user {}: {error}", account.name)));
        has_failed |= said.is_err();
        let Ok(Answer { json, table, code, .. }) = said else { continue };
        let (theirs, others): (Map<_, _>, Map<_, _>) = json
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, it)| (key.clone(), it.clone()))
            .partition(|(_, it)| it.is_array());
        let own = (!table.is_empty()).then(|| ("users".to_owned(), json!([others])));
        for (key, list) in theirs.into_iter().chain(own) {
            lists
                .entry(key)
                .or_insert(json!([]))
                .as_array_mut()
                .into_iter()
                .for_each(|all| all.extend(of_user(account, &list)));
        }
        if !table.is_empty() {
            texts.push(crate::report::merged::headed(account, table));
            codes.push(*code);
        }
    }
    common.print(json::versioned(Value::Object(lists)), || with_the_rest(&texts, answers.len()));
    Ok(if has_failed { FAILED } else { codes.into_iter().min().unwrap_or(if_none) })
}

/// What some of `users` had to say, and that the others had nothing.
pub fn with_the_rest(texts: &[String], users: usize) -> String {
    let noun = if texts.is_empty() { "user" } else { "other user" };
    texts.iter().chain([&format!("Nothing found for {}.", text::count(users - texts.len(), noun))]).join("\n\n")
}

fn ask_one(account: &Account, arguments: &[OsString], settings: &Arc<Settings>) -> io::Result<Answer> {
    let mut command = account.reaper()?;
    command.args(arguments).envs([settings.handover(), ("COLUMNS", terminal::width().to_string())]);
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
