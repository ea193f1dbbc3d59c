//! A sweep for people: a table within 100 columns, the problems, and one line that sums it up.

use std::collections::BTreeSet;
use std::path::Path;

use anstyle::{AnsiColor, Effects};
use itertools::Itertools;
use tabled::settings::{Alignment, Padding, Style, object::Columns};
use textwrap::{Options, WordSplitter, core::Word};
use unicode_width::UnicodeWidthStr;

use super::terminal::paint;
use super::{ports_in_words, size_in_words, unreleased_in_words};
use crate::act::Size;
use crate::launch::{Finding, Verdict};
use crate::sweep::{Case, Outcome, Sweep};
use crate::text::{self, printable};

const WIDTH: usize = 100;
const WIDEST_PROFILE: usize = 20;

/// `command` is how the user would repeat this sweep for real; `user_home` is shown as `~`.
pub fn render(sweep: &Sweep, command: &str, user_home: &Path) -> String {
    let short = |path: &Path| shorten(path, user_home);
    let mut lines: Vec<String> = rows(sweep, user_home);
    for problem in &sweep.survey.problems {
        let Finding { message: trouble, fix, .. } = &problem.finding;
        lines.extend(wrap(&format!("refused {}: {trouble}", short(&problem.path)), WIDTH));
        // Unbroken, so that it can be pasted.
        lines.extend(fix.as_ref().map(|fix| format!("  Run: {}", printable(fix))));
    }
    if !lines.is_empty() {
        lines.push(String::new());
    }
    lines.extend(summary(sweep).iter().flat_map(|line| wrap(line, WIDTH)));
    if sweep.cases.iter().all(|case| case.outcome == Outcome::None) {
        let places: Vec<String> = sweep.survey.looked.iter().map(|path| short(path)).collect();
        let places = if places.is_empty() { "nothing; every source is off".to_owned() } else { places.join(", ") };
        lines.extend(wrap(&format!("Looked in: {places}"), WIDTH));
    }
    let reported = sweep.cases.iter().filter(|case| case.outcome == Outcome::Reported);
    let reporting: BTreeSet<&str> = reported.map(|case| case.launch.label.source).collect();
    if !reporting.is_empty() {
        let flags: String = reporting.iter().map(|source| format!(" --source {source}=reap")).collect();
        lines.push(format!("To reap what was only reported, run: {}{flags}", printable(command)));
    }
    lines.join("\n")
}

fn shorten(path: &Path, user_home: &Path) -> String {
    match path.strip_prefix(user_home) {
        Ok(rest) if user_home.parent().is_some() => Path::new("~").join(rest).display().to_string(),
        _ => path.display().to_string(),
    }
}

/// With what it is about, where the pid does not say: a folder, a record, cloud sessions.
fn reason(case: &Case, user_home: &Path) -> String {
    let (launch, message) = (&case.launch, case.finding().to_string());
    let is_unnamed = |path: &&Path| path.file_name().is_none_or(|name| !message.contains(&*name.to_string_lossy()));
    let record = launch.label.record.as_deref().filter(|_| launch.parts.remotes.is_empty());
    let dir = launch.dir();
    let path = dir.as_deref().or(record).filter(|_| launch.label.pid.is_none()).filter(is_unnamed);
    let sessions = launch.parts.remotes.iter().map(|remote| remote.session.to_string());
    let subject: Vec<String> = path.map(|path| shorten(path, user_home)).into_iter().chain(sessions).collect();
    let subject = if subject.is_empty() { String::new() } else { subject.join(", ") + ": " };
    let left = case.proof.iter().flat_map(|proof| &proof.left_behind).map(|left| format!("; left behind: {left}"));
    let ports = case.proof.as_ref().and_then(ports_in_words).unwrap_or_default();
    let unreleased = case.proof.as_ref().map(unreleased_in_words).unwrap_or_default();
    subject + &message + &ports + &unreleased + &left.collect::<String>()
}

fn rows(sweep: &Sweep, user_home: &Path) -> Vec<String> {
    if sweep.cases.is_empty() {
        return Vec::new();
    }
    let mut cases: Vec<&Case> = sweep.cases.iter().collect();
    cases.sort_by_key(|case| case.verdict());
    let header = ["VERDICT", "PROFILE", "PID", "AGE", "MEMORY", "DISK"].map(str::to_owned);
    let mut table: tabled::Table = [header].into_iter().chain(cases.iter().copied().map(cells)).collect();
    table.with(Style::empty()).with(Padding::new(0, 2, 0, 0)).modify(Columns::new(2..), Alignment::right());
    // The reasons get the width that the other columns leave.
    let indent = table.total_width();
    let reasons = cases.iter().map(|case| (wrap(&reason(case, user_home), WIDTH - indent), colour(case)));
    let reasons = [(vec!["REASON".to_owned()], Effects::DIMMED.into())].into_iter().chain(reasons);
    let complete = |(row, (reason, colour)): (&str, (Vec<String>, anstyle::Style))| {
        let (verdict, rest) = row.split_once(' ').unwrap_or_default();
        format!("{} {rest}{}", paint(verdict, colour), reason.join(&format!("\n{:indent$}", "")))
    };
    table.to_string().lines().zip(reasons).map(complete).collect()
}

fn cells(case: &Case) -> [String; 6] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    let amount = |bytes: Option<u64>| or_dash(bytes.filter(|&bytes| bytes > 0).map(text::bytes));
    let verdict = match case.outcome {
        Outcome::None | Outcome::Planned => case.verdict().into(),
        Outcome::Reported => "report",
        done => done.into(),
    };
    let home = case.launch.label.home.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy());
    let profile = printable(home.as_deref().unwrap_or(case.launch.label.source));
    let cut = Word::from(&profile).break_apart(WIDEST_PROFILE - 1).next().filter(|_| profile.width() > WIDEST_PROFILE);
    [
        verdict.to_owned(),
        cut.map_or_else(|| profile.clone(), |start| format!("{}…", start.word)),
        or_dash(case.launch.label.pid.map(|pid| pid.to_string())),
        or_dash(case.age().map(text::span)),
        amount(case.size.map(|size| size.memory)),
        amount(case.size.map(|size| size.disk)),
    ]
}

fn colour(case: &Case) -> anstyle::Style {
    match (case.outcome, case.verdict()) {
        (Outcome::Failed | Outcome::Untracked, _) | (_, Verdict::Refuse) => AnsiColor::Red.on_default(),
        (Outcome::Reaped, _) => AnsiColor::Green.on_default(),
        (_, Verdict::Reap) => AnsiColor::Yellow.on_default(),
        (_, Verdict::Keep) => Effects::DIMMED.into(),
    }
}

/// One line, and a second for what was only reported.
fn summary(sweep: &Sweep) -> Vec<String> {
    let tally = |outcome: Outcome, verb: &str| {
        let cases = || sweep.cases.iter().filter(|case| case.outcome == outcome);
        let kinds = cases().map(|case| <&str>::from(case.launch.label.kind)).sorted().dedup_with_count();
        let nouns: Vec<String> = kinds.map(|(number, noun)| text::count(number, noun)).collect();
        let size: Option<Size> = cases().filter_map(|case| case.size).sum1();
        let size = size.and_then(size_in_words).map_or_else(String::new, |size| format!(": {size}"));
        (!nouns.is_empty()).then(|| format!("{verb} {}{size}.", nouns.join(", ")))
    };
    let counts = sweep.summary();
    let done = tally(Outcome::Planned, "Would reap").or_else(|| tally(Outcome::Reaped, "Reaped"));
    let idle = (counts.failed + counts.untracked + counts.reported == 0).then(|| "Nothing to reap.".to_owned());
    let others = [
        ("Failed", counts.failed),
        ("Untracked", counts.untracked),
        ("Refused", counts.refused),
        ("Kept", counts.kept),
    ];
    let others = others.into_iter().filter(|(_, number)| *number > 0).map(|(verb, number)| format!("{verb} {number}."));
    let first = done.or(idle).into_iter().chain(others).collect::<Vec<String>>().join(" ");
    [first].into_iter().filter(|line| !line.is_empty()).chain(tally(Outcome::Reported, "Reported")).collect()
}

/// Breaks `words` into printable lines of at most `width` columns.
pub fn wrap(words: &str, width: usize) -> Vec<String> {
    // A path or a flag is not broken at its hyphens.
    let options = Options::new(width).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(&printable(words), options).into_iter().map(String::from).collect()
}
