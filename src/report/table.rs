//! A sweep for people: a table that fits the terminal, the problems, and what it all comes to.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;

use anstyle::{AnsiColor, Effects};
use itertools::{Itertools, chain};

use super::columns::{self, COSTS, Column, or_dash, shorten, wrap, wrap_after};
use super::terminal::{self, paint};
use super::{ports_in_words, size_in_words, unreleased_in_words};
use crate::act::Size;
use crate::config::Policy;
use crate::launch::{Finding, Verdict};
use crate::sweep::{Case, Outcome, OwnerState, Sweep};
use crate::text::{self, printable};

/// From this width on, the project and the age have columns of their own.
const ROOMY: usize = 100;
const INDENT: &str = "    ";

/// `command` is how the user would repeat this sweep for real.
pub fn render(sweep: &Sweep, command: &str) -> String {
    let (width, short) = (terminal::width(), |path: &Path| shorten(path, &sweep.context.settings.places.home));
    let mut lines = [rows(sweep), problems(sweep)].concat();
    if !lines.is_empty() {
        lines.push(String::new());
    }
    let mut sentences = summary(sweep);
    if sweep.cases.is_empty() {
        let places = sweep.survey.looked.iter().map(|path| short(path)).join(", ");
        sentences
            .push(format!("Looked in: {}", if places.is_empty() { "nothing; every source is off" } else { &places }));
    }
    sentences.extend(super::other_users(&sweep.context.settings).map(str::to_owned));
    if sweep.cases.iter().any(|case| case.is_an_orphan() && case.outcome != Outcome::Reaped) {
        sentences.push("To end one now: reaper end PID. To keep one: reaper keep PID.".to_owned());
    }
    lines.extend(sentences.iter().flat_map(|sentence| wrap(sentence, width)));
    let reported = sweep.cases.iter().filter(|case| case.outcome == Outcome::Reported);
    let reporting: BTreeSet<&str> = reported.map(|case| case.launch.label.source).collect();
    if !reporting.is_empty() {
        let flags: String = reporting.iter().map(|source| format!(" --source {source}=reap")).collect();
        lines.push(to_paste("To reap what was only reported, run:", &format!("{command}{flags}"), width));
    }
    lines.join("\n")
}

pub fn problems(sweep: &Sweep) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for problem in &sweep.survey.problems {
        let (Finding { message, fix, .. }, home) = (&problem.finding, &sweep.context.settings.places.home);
        lines.extend(wrap(&format!("refused {}: {message}", shorten(&problem.path, home)), terminal::width()));
        lines.extend(fix.as_ref().map(|fix| to_paste("  Run:", fix, terminal::width())));
    }
    lines
}

/// The command is never broken, but gets a line of its own if that helps.
fn to_paste(lead: &str, command: &str, width: usize) -> String {
    let command = printable(command);
    format!("{lead}{}{command}", if lead.len() + command.len() < width { " " } else { "\n  " })
}

/// The costliest first. Each has a line, and its reason below that.
pub fn rows(sweep: &Sweep) -> Vec<String> {
    let (width, home) = (terminal::width(), &sweep.context.settings.places.home);
    let cases = sweep.cases.iter().sorted_by_key(|case| Reverse(case.size.unwrap_or_default().cost())).collect_vec();
    let is_roomy = width >= ROOMY;
    let first = [Column::Word("VERDICT"), Column::Number("PID"), Column::Text("PROGRAM"), Column::Text("OWNER")];
    let more = [Column::Text("PROJECT"), Column::Number("AGE")].into_iter().filter(|_| is_roomy);
    let project = |case: &Case| case.description().project.as_deref().map(|project| shorten(project, home));
    let cells = |case: &&Case| {
        let (description, pid) = (case.description(), case.launch.label.pid.filter(|_| has_a_process(case)));
        let first = [verdict(case).to_owned(), or_dash(pid), description.program(), description.owner.to_string()];
        let more = [or_dash(project(case)), or_dash(case.age().map(text::span))].into_iter().filter(|_| is_roomy);
        chain!(first, more, columns::costs(case.size.unwrap_or_default())).collect_vec()
    };
    let table =
        columns::lay_out(&chain!(first, more, COSTS).collect_vec(), &cases.iter().map(cells).collect_vec(), width);
    let mut lines = Vec::from_iter((!cases.is_empty()).then(|| paint(&table[0], Effects::DIMMED.into())));
    for (line, case) in table[1..].iter().zip(cases) {
        let (verdict, rest) = line.split_once(' ').unwrap_or_default();
        lines.push(format!("{} {rest}", paint(verdict, colour(case))));
        let place = project(case).filter(|_| !is_roomy).map(|it| format!("in {}: ", columns::cut(&printable(&it), 40)));
        let reason = wrap_after(INDENT, &(place.unwrap_or_default() + &reason(case, home)), width);
        lines.extend(reason.iter().map(|line| paint(line, Effects::DIMMED.into())));
    }
    lines
}

pub fn has_a_process(case: &Case) -> bool {
    case.size.is_none_or(|size| size.processes > 0) || case.verdict() == Verdict::Refuse
}

pub fn verdict(case: &Case) -> &'static str {
    match case.outcome {
        Outcome::None if case.due_in().is_some() => "wait",
        Outcome::None | Outcome::Planned => case.verdict().into(),
        Outcome::Reported => "report",
        done => done.into(),
    }
}

/// With what it is about, where no pid says: a folder, a record, cloud sessions.
pub fn reason(case: &Case, user_home: &Path) -> String {
    let (launch, message) = (&case.launch, wait_in_words(case).unwrap_or_else(|| case.finding().to_string()));
    let is_unnamed = |path: &&Path| path.file_name().is_none_or(|name| !message.contains(&*name.to_string_lossy()));
    let record = launch.label.record.as_deref().filter(|_| launch.parts.remotes.is_empty());
    let dir = launch.dir();
    let path =
        dir.as_deref().or(record).filter(|_| launch.label.pid.is_none() || !has_a_process(case)).filter(is_unnamed);
    let sessions = launch.parts.remotes.iter().map(|remote| remote.session.to_string());
    let subject: Vec<String> = path.map(|path| shorten(path, user_home)).into_iter().chain(sessions).collect();
    let subject = if subject.is_empty() { String::new() } else { subject.join(", ") + ": " };
    let left = case.proof.iter().flat_map(|proof| &proof.left_behind).map(|left| format!("; left behind: {left}"));
    let ports = case.proof.as_ref().and_then(ports_in_words).unwrap_or_default();
    let unreleased = case.proof.as_ref().map(unreleased_in_words).unwrap_or_default();
    subject + &message + &ports + &unreleased + &left.collect::<String>()
}

fn wait_in_words(case: &Case) -> Option<String> {
    let time = text::span(case.due_in()? + std::time::Duration::from_secs(1));
    let what = if case.description().owner.state == OwnerState::Dead { "an orphan" } else { "nobody's" };
    Some(match case.policy {
        Policy::Reap => format!("{what}; it goes in {time} if it stays unused"),
        _ => format!("{what}; due in {time} if unused, but {} only reports", case.launch.label.source),
    })
}

fn colour(case: &Case) -> anstyle::Style {
    match (case.outcome, case.verdict()) {
        (Outcome::Failed | Outcome::Untracked, _) | (_, Verdict::Refuse) => AnsiColor::Red.on_default(),
        (Outcome::Reaped, _) => AnsiColor::Green.on_default(),
        _ if case.is_an_orphan() => AnsiColor::Yellow.on_default(),
        _ => Effects::DIMMED.into(),
    }
}

/// A line for each end that launches have come to.
pub fn summary(sweep: &Sweep) -> Vec<String> {
    const VERBS: [(&str, &str); 8] = [
        ("reap", "Would reap"),
        ("reaped", "Reaped"),
        ("failed", "Failed on"),
        ("untracked", "Gave up on"),
        ("report", "Reported"),
        ("wait", "Waiting on"),
        ("refuse", "Refused"),
        ("keep", "Kept"),
    ];
    let tally = |(word, verb): (&str, &str)| {
        let cases = || sweep.cases.iter().filter(|case| verdict(case) == word);
        let kinds = cases().map(|case| <&str>::from(case.launch.label.kind)).sorted().dedup_with_count();
        let nouns: Vec<String> = kinds.map(|(number, noun)| text::count(number, noun)).collect();
        let size: Option<Size> = cases().filter_map(|case| case.size).sum1();
        let size = size.and_then(size_in_words).map_or_else(String::new, |size| format!(": {size}"));
        (!nouns.is_empty()).then(|| format!("{verb} {}{size}.", nouns.join(", ")))
    };
    let is_clean = sweep.cases.iter().all(|case| verdict(case) == "keep" && !case.is_an_orphan());
    is_clean.then(|| "Nothing to reap.".to_owned()).into_iter().chain(VERBS.into_iter().filter_map(tally)).collect()
}
