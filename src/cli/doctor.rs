//! `reaper doctor`: what could keep `reaper` from doing its work here, each with its fix.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anstyle::AnsiColor;
use serde::Serialize;
use serde_json::json;

use super::args::Common;
use super::{Exit, FAILED, Failure};
use crate::config::{Fragment, Places, Settings};
use crate::daemon;
use crate::launch::{Finding, Kind, Launch, Reason, Verdict};
use crate::os::fs::{Dir, Meta};
use crate::os::{host, patience, unix};
use crate::report::terminal::paint;
use crate::report::{journal, json, terminal};
use crate::service::Service;
use crate::sources::{Context, Survey};
use crate::state::{Store, unix_time};
use crate::sweep::{self, Case, Sweep};
use crate::text::{self, printable, shell_word};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Advice,
    Problem,
}

#[derive(Serialize)]
pub(super) struct Check {
    topic: &'static str,
    status: Status,
    message: String,
    fix: Option<String>,
}

impl Check {
    pub(super) fn ok(topic: &'static str, message: impl ToString) -> Self {
        Self { topic, status: Status::Ok, message: message.to_string(), fix: None }
    }

    pub(super) fn advice(topic: &'static str, message: impl ToString, fix: impl ToString) -> Self {
        Self { status: Status::Advice, fix: Some(fix.to_string()), ..Self::ok(topic, message) }
    }

    fn problem(topic: &'static str, message: impl ToString, fix: impl ToString) -> Self {
        Self { status: Status::Problem, ..Self::advice(topic, message, fix) }
    }
}

pub fn run(common: &Common, capture: Option<&Path>) -> Exit {
    let (settings, mut checks, code) = match common.settings() {
        Ok(settings) => {
            let context = Context::live(&settings);
            let mut sweep = terminal::with_progress("looking", || sweep::dry_run(&context));
            if let Some(path) = capture {
                super::capture::write(path, &context).map_err(|error| Failure::at(path, error))?;
            }
            let mut checks: Vec<Check> =
                [places(&sweep), launches(&sweep), daemons(&sweep)].into_iter().flatten().collect();
            checks.extend(super::pressure::checks(&mut sweep));
            (settings, checks, FAILED)
        }
        // Without its protections, nothing may be probed.
        Err(Failure { message, code }) => {
            let check = Check::problem("config", message, "reaper doctor   # once that is mended");
            (Arc::new(Settings::defaults(Places::from_environment().map_err(Failure::usage)?)), vec![check], code)
        }
    };
    checks.extend(kernel());
    checks.extend([service(&settings), journal()]);
    checks.extend(metrics(&settings));
    checks.extend(ledger(&settings));
    let lines: Vec<String> = checks.iter().map(in_words).collect();
    common.print(json::versioned(json!({"checks": checks})), || lines.join("\n"));
    Ok(if checks.iter().any(|check| check.status == Status::Problem) { code } else { 0 })
}

fn in_words(check: &Check) -> String {
    let status = match check.status {
        Status::Ok => paint("ok     ", AnsiColor::Green.on_default()),
        Status::Advice => paint("advice ", AnsiColor::Yellow.on_default()),
        Status::Problem => paint("problem", AnsiColor::Red.on_default()),
    };
    let fix = check.fix.as_ref().map_or_else(String::new, |fix| format!("\n{:19}Run: {}", "", printable(fix)));
    format!("{status}  {:8}  {}{fix}", check.topic, printable(&check.message))
}

fn places(sweep: &Sweep) -> Vec<Check> {
    let Survey { looked, loose, problems, .. } = &sweep.survey;
    let sound = looked.iter().filter(|place| problems.iter().all(|problem| !problem.path.starts_with(place)));
    let sound = sound.map(|place| Check::ok("homes", format!("looking in {}", place.display())));
    let loose = loose.iter().map(|dir| {
        let fix = format!("chmod 700 {}", shell_word(dir));
        Check::advice("homes", format!("others can look into {}", dir.display()), fix)
    });
    let problems = problems.iter().map(|problem| {
        let Finding { message, fix, .. } = &problem.finding;
        let inspect = || format!("namei -l {}   # it must be a real folder of this user", shell_word(&problem.path));
        let fix = fix.clone().unwrap_or_else(inspect);
        Check::problem("homes", format!("{}: {message}", problem.path.display()), fix)
    });
    sound.chain(loose).chain(problems).collect()
}

fn launches(sweep: &Sweep) -> Vec<Check> {
    let count = |verdict: Verdict| sweep.cases.iter().filter(|case| case.verdict() == verdict).count();
    let orphans = sweep.cases.iter().filter(|case| case.verdict() == Verdict::Reap || case.due_in().is_some()).count();
    let mut checks = vec![match (orphans, count(Verdict::Refuse)) {
        (0, 0) => Check::ok("launches", format!("{} kept, and nothing to reap", count(Verdict::Keep))),
        (orphans, refused) => {
            let message = format!("{}, {refused} refused", text::count(orphans, "orphan"));
            Check::advice("launches", message, "reaper --dry-run")
        }
    }];
    for case in sweep.cases.iter().filter(|case| case.finding().reason == Reason::PartialMatch) {
        let (id, why) = (&case.launch.label.id, &case.finding().message);
        checks.push(Check::advice("launches", format!("{id} is kept: {why}"), format!("reaper explain {id}")));
    }
    for case in sweep.cases.iter().filter(|case| case.finding().reason == Reason::Untracked) {
        let id = &case.launch.label.id;
        let message = format!("{id} was given up on; `reaper status` says why");
        checks.push(Check::problem("launches", message, format!("reaper retry {id}")));
    }
    checks
}

fn daemons(sweep: &Sweep) -> Vec<Check> {
    let is_live = |case: &&Case| case.launch.label.kind == Kind::Daemon && case.launch.label.pid.is_some();
    let live: Vec<&Case> = sweep.cases.iter().filter(is_live).collect();
    let questions = live.iter().map(|case| {
        let Launch { label, parts, .. } = &*case.launch;
        let question = parts.checkup.clone().zip(label.pid).filter(|_| case.finding().reason != Reason::Protected);
        (label.id.clone(), question)
    });
    let answers = patience::map(questions.collect(), 8, patience::READING, |question| {
        let (request, pid) = question?;
        let answer = unix::send_line(&request.socket, pid, request.line)
            .and_then(|stream| unix::read_line(&stream, Instant::now() + Duration::from_secs(2)));
        Some(answer.map_err(|error| error.to_string()).and_then(|answer| (request.read_answer)(&answer)))
    });
    let check = |(case, answer): (&&Case, Option<Option<Result<String, String>>>)| {
        let (source, answer) = (case.launch.label.source, answer.flatten());
        let pid = case.launch.label.pid.map_or_else(String::new, |pid| pid.to_string());
        let said: String = answer.iter().map(|(Ok(words) | Err(words))| format!("; {words}")).collect();
        let up = text::span(case.age().unwrap_or_default());
        let message = format!("{source} (pid {pid}, up {up}): {}{said}", case.finding().message);
        match (case.verdict(), answer) {
            (Verdict::Keep, None | Some(Ok(_))) => Check::ok("daemons", message),
            (Verdict::Reap, _) => Check::advice("daemons", message, format!("reaper --source {source}=reap")),
            _ => Check::advice("daemons", message, format!("reaper explain {pid}")),
        }
    };
    live.iter().zip(answers).map(check).collect()
}

fn kernel() -> impl Iterator<Item = Check> {
    host::features().into_iter().map(|feature| match feature.lack {
        None => Check::ok("kernel", format!("has {}", feature.name)),
        Some(lack) => Check::advice("kernel", format!("lacks {}: {lack}", feature.name), feature.fix),
    })
}

fn service(settings: &Settings) -> Check {
    let holds =
        |lock: &str| Dir::open(&settings.places.state_dir()).and_then(|dir| dir.is_locked(lock)).unwrap_or(false);
    let services = [Some(&settings.places), None].map(Service::of);
    if holds(daemon::LOCK) || holds(daemon::supervisor::LOCK) || services.iter().any(Service::is_active) {
        return Check::ok("service", "a daemon is running");
    }
    match services.iter().find(|service| service.is_installed()) {
        Some(service) => Check::advice("service", "it is installed, but no daemon is running", service.start_command()),
        None => {
            let message = "no daemon is running, so orphans wait for the next `reaper`";
            Check::advice("service", message, "reaper service install")
        }
    }
}

fn journal() -> Check {
    match () {
        () if journal::connect().is_some() => Check::ok("journal", "entries go to journald: journalctl -t reaper"),
        () if Meta::of(Path::new("/run/systemd/system")).is_ok() => {
            Check::advice("journal", "journald does not answer", "sudo systemctl restart systemd-journald")
        }
        () => Check::ok("journal", "there is no journald, so entries go to stderr"),
    }
}

fn metrics(settings: &Settings) -> Option<Check> {
    if !cfg!(target_os = "linux") || !Service::of(None).is_installed() {
        return None;
    }
    // The system service reads root's own config, and no other user's.
    let file = match host::uid() {
        0 => settings.metrics_file.clone()?,
        _ => Settings::load(Some(Path::new("/dev/null")), Fragment::default(), false).ok()?.metrics_file?,
    };
    Some(match super::metrics_access::obstacle(&file) {
        None => Check::ok("metrics", format!("the system service may write {}", file.display())),
        Some((why, fix)) => Check::advice(
            "metrics",
            format!("the system service may be unable to write {}: {why}", file.display()),
            fix,
        ),
    })
}

fn ledger(settings: &Settings) -> Option<Check> {
    let store = Store::peek(&settings.places.state_dir());
    let Some(last) = store.ledger.last_sweep else {
        return Some(Check::advice("sweeps", "no sweep has run yet", "reaper --dry-run && reaper"));
    };
    let ago = Duration::from_secs(unix_time().saturating_sub(last.at));
    let message = format!("the last sweep was {} ago", text::span(ago));
    let until_next = settings.schedule.next()?.duration_since(SystemTime::now()).unwrap_or_default();
    Some(match () {
        () if last.summary.failed > 0 => {
            Check::advice("sweeps", format!("{message}, and {} failed", last.summary.failed), "reaper status")
        }
        () if ago > until_next.max(Duration::from_secs(86_400)) => Check::advice("sweeps", message, "reaper"),
        () => Check::ok("sweeps", message),
    })
}
