//! A sweep for people: a table within 100 columns, the problems, and one line that sums it up.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::size_in_words;
use super::terminal::{Colour, paint};
use crate::launch::Verdict;
use crate::sweep::{Case, Outcome, Sweep};
use crate::teardown::Size;
use crate::text::{self, printable};

const WIDTH: usize = 100;
const WIDEST_PROFILE: usize = 20;

/// `command` is how the user would repeat this sweep for real; `user_home` is shown as `~`.
pub fn render(sweep: &Sweep, command: &str, user_home: &Path) -> String {
    let short = |path: &Path| shorten(path, user_home);
    let mut lines: Vec<String> = rows(sweep, user_home);
    for problem in &sweep.problems {
        let (trouble, fix) = problem.finding.trouble_and_fix();
        lines.extend(wrap(&format!("refused {}: {trouble}", short(&problem.path)), WIDTH));
        // Unbroken, so that it can be pasted.
        lines.extend(fix.map(|fix| format!("  Run: {}", printable(fix))));
    }
    if !lines.is_empty() {
        lines.push(String::new());
    }
    lines.extend(summary(sweep).iter().flat_map(|line| wrap(line, WIDTH)));
    if sweep.cases.iter().all(|case| case.outcome == Outcome::None) {
        let places: Vec<String> = sweep.looked.iter().map(|path| short(path)).collect();
        lines.extend(wrap(
            &format!(
                "Looked in: {}",
                if places.is_empty() { "nothing; every source is off".to_owned() } else { places.join(", ") }
            ),
            WIDTH,
        ));
    }
    let reporting: BTreeSet<&str> =
        sweep.cases.iter().filter(|case| case.outcome == Outcome::Reported).map(|case| case.launch.source).collect();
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
    let (launch, message) = (&case.launch, &case.ruling.finding.message);
    let is_unnamed = |path: &&Path| path.file_name().is_none_or(|name| !message.contains(&*name.to_string_lossy()));
    let record = launch.record.as_deref().filter(|_| launch.remotes.is_empty());
    let path = launch.dir().or(record).filter(|_| launch.pid.is_none()).filter(is_unnamed);
    let sessions = launch.remotes.iter().map(|remote| remote.session.to_string());
    let subject: Vec<String> = path.map(|path| shorten(path, user_home)).into_iter().chain(sessions).collect();
    let subject = if subject.is_empty() { String::new() } else { subject.join(", ") + ": " };
    let left = case.proof.iter().flat_map(|proof| &proof.left_behind).map(|left| format!("; left behind: {left}"));
    subject + message + &left.collect::<String>()
}

fn rows(sweep: &Sweep, user_home: &Path) -> Vec<String> {
    if sweep.cases.is_empty() {
        return Vec::new();
    }
    let mut cases: Vec<&Case> = sweep.cases.iter().collect();
    cases.sort_by_key(|case| case.ruling.verdict);
    let header = ["VERDICT", "PROFILE", "PID", "AGE", "MEMORY", "DISK"].map(str::to_owned);
    let cells: Vec<[String; 6]> = cases.iter().map(|case| cells(case)).collect();
    let widths: [usize; 6] =
        std::array::from_fn(|column| cells.iter().chain([&header]).map(|row| row[column].width()).max().unwrap_or(0));
    let indent = widths.iter().sum::<usize>() + 2 * widths.len();
    let lead = |row: &[String; 6], colour: Colour| -> String {
        let pad = |column: usize| " ".repeat(widths[column] - row[column].width());
        let figures: String = (2..6).map(|column| format!("{}{}  ", pad(column), row[column])).collect();
        format!("{}{}  {}{}  {figures}", paint(&row[0], colour), pad(0), row[1], pad(1))
    };
    let mut lines = vec![format!("{}REASON", lead(&header, Colour::Dim))];
    for (case, row) in cases.iter().zip(&cells) {
        for (index, line) in wrap(&reason(case, user_home), WIDTH - indent).into_iter().enumerate() {
            lines.push(if index == 0 { lead(row, colour(case)) } else { " ".repeat(indent) } + &line);
        }
    }
    lines
}

fn cells(case: &Case) -> [String; 6] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    let amount = |bytes: Option<u64>| or_dash(bytes.filter(|&bytes| bytes > 0).map(text::bytes));
    let verdict = match case.outcome {
        Outcome::None | Outcome::Planned => case.ruling.verdict.name(),
        Outcome::Reported => "report",
        done => done.name(),
    };
    let home = case.launch.home.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy());
    let profile = printable(home.as_deref().unwrap_or(case.launch.source));
    let profile = if profile.width() > WIDEST_PROFILE {
        format!("{}…", split_at_width(&profile, WIDEST_PROFILE - 1).0)
    } else {
        profile
    };
    [
        verdict.to_owned(),
        profile,
        or_dash(case.launch.pid.map(|pid| pid.to_string())),
        or_dash(case.age().map(text::span)),
        amount(case.size.map(|size| size.memory)),
        amount(case.size.map(|size| size.disk)),
    ]
}

fn colour(case: &Case) -> Colour {
    match (case.outcome, case.ruling.verdict) {
        (Outcome::Failed | Outcome::Untracked, _) | (_, Verdict::Refuse) => Colour::Red,
        (Outcome::Reaped, _) => Colour::Green,
        (_, Verdict::Reap) => Colour::Yellow,
        (_, Verdict::Keep) => Colour::Dim,
    }
}

/// One line, and a second for what was only reported.
fn summary(sweep: &Sweep) -> Vec<String> {
    let tally = |outcome: Outcome, verb: &str| {
        let mut nouns: BTreeMap<&str, usize> = BTreeMap::new();
        let mut size: Option<Size> = None;
        for case in sweep.cases.iter().filter(|case| case.outcome == outcome) {
            *nouns.entry(case.launch.noun).or_default() += 1;
            case.size.into_iter().for_each(|own| *size.get_or_insert_default() += own);
        }
        let nouns: Vec<String> = nouns.into_iter().map(|(noun, number)| text::count(number, noun)).collect();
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
    let words = printable(words);
    let mut rest = words.as_str();
    let mut lines: Vec<String> = Vec::new();
    while rest.width() > width {
        let (fits, _) = split_at_width(rest, width);
        let end = if rest[fits.len()..].starts_with(' ') {
            fits.len()
        } else {
            fits.rfind(' ').filter(|&space| space > 0).unwrap_or(fits.len())
        };
        lines.push(rest[..end].to_owned());
        rest = rest[end..].trim_start_matches(' ');
    }
    lines.push(rest.to_owned());
    lines
}

fn split_at_width(words: &str, width: usize) -> (&str, &str) {
    let mut used = 0;
    let overflows = |&(_, c): &(usize, char)| {
        used += c.width().unwrap_or(0);
        used > width
    };
    words.split_at(words.char_indices().find(overflows).map_or(words.len(), |(at, _)| at))
}
