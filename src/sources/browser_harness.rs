//! browser-harness: a detached daemon that is attached to the user's own Chrome or to a cloud browser.
//! That browser is never part of the launch.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::daemons::{self, Session};
use super::{Context, PROCESSES, Survey};
use crate::launch::{Finding, Launch, Reason, Request};
use crate::os::fs::{Entry, Root};
use crate::os::process::{self, Pid, Stat};
use crate::os::unix;

pub const NAME: &str = "browser-harness";

const ANSWER_TIME: Duration = Duration::from_secs(1);
/// Releasing a cloud browser may take 15 s, and the daemon tries three times.
const PATIENCE: Duration = Duration::from_secs(20);
const CLOUD_PATIENCE: Duration = Duration::from_secs(50);
/// A masked WebSocket ping with four bytes in it.
const PING_BYTES: u64 = 10;

/// Where sockets are, and where logs are, by one environment.
fn folders(variable: impl Fn(&str) -> Option<PathBuf>) -> Option<(PathBuf, PathBuf)> {
    let config = || variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
    let home =
        variable("BH_HOME").or_else(|| variable("BROWSER_HARNESS_HOME")).or_else(|| Some(config()?.join(NAME)))?;
    let logs = variable("BH_TMP_DIR");
    Some((
        variable("BH_RUNTIME_DIR").or(logs.clone()).unwrap_or(home.join("runtime")),
        logs.unwrap_or(home.join("tmp")),
    ))
}

pub fn survey(_: &Context, survey: &mut Survey) {
    survey.visit(NAME, PROCESSES.into(), false, |context, _, survey| {
        let Some(mut running) =
            survey.known(context.snapshot.named(|name| name.to_ascii_lowercase().starts_with("python")))
        else {
            return;
        };
        running.retain(|process| runs_daemon(process.pid));
        let places = &context.settings.places;
        let home = |name: &str| (name == "HOME").then(|| places.home.clone());
        let of_daemon = |daemon: &Stat| {
            let environment = process::environment(daemon.pid).ok()?;
            folders(|name| environment.path(name)).map(|(sockets, logs)| (daemons::folder_of(daemon, sockets), logs))
        };
        // Older releases keep everything in /tmp.
        let older =
            places.temp_roots().into_iter().filter(|root| root == Path::new("/tmp")).map(|root| (root.clone(), root));
        let ours = [folders(home), folders(|name| home(name).or_else(|| places.variable(name)))].into_iter().flatten();
        let all: BTreeMap<PathBuf, PathBuf> = older.chain(ours).chain(running.iter().filter_map(of_daemon)).collect();
        let likely: Vec<Pid> = running.iter().map(|daemon| daemon.pid).collect();
        for (sockets, logs) in all {
            let likely = likely.clone();
            survey.visit(NAME, sockets, false, move |_, sockets, survey| read_folder(sockets, &logs, &likely, survey));
        }
    });
}

pub fn runs_daemon(pid: Pid) -> bool {
    process::argv(pid).is_ok_and(|argv| argv.words().any(|word| word == "browser_harness.daemon"))
}

fn read_folder(sockets: &Path, logs: &Path, likely: &[Pid], survey: &mut Survey) {
    fn stem(file: &str) -> Option<&str> {
        Session::name_in(file).filter(|stem| *stem == "bu" || stem.starts_with("bu-"))
    }
    survey.watch(sockets, "bu");
    let Some(root) = daemons::open_folder(sockets, survey) else { return };
    let anchors = survey.own_entries(&root, |file| stem(file).is_some());
    for name in anchors.iter().filter_map(|(file, _)| stem(file)).collect::<BTreeSet<&str>>() {
        let (session, logs, likely) = (Session::read(&root, name), logs.to_owned(), likely.to_vec());
        if !session.has_files() {
            continue;
        }
        // Apart from the others, since it may take its time to answer.
        survey.visit(NAME, session.path("sock"), false, move |context, _, survey| {
            let mut launch = session.launch(NAME);
            if let Err(finding) = describe(&mut launch, &session, &likely, context) {
                launch.object(finding);
            }
            let log = log(&mut launch, &session, &logs);
            launch.files = log.into_iter().chain(session.files(&[])).collect();
            survey.launches.push(launch);
        });
    }
}

fn describe(launch: &mut Launch, session: &Session, likely: &[Pid], context: &Context) -> Result<(), Finding> {
    let Some(daemon) = session.listener(context, likely.iter().copied())? else {
        return session.check_no_daemon(|_| true);
    };
    daemons::adopt(launch, &daemon, context);
    launch.stop.alone = true;
    let (socket, protect) = (session.path("sock"), &context.settings.protect);
    if protect.covering(&socket).is_some() || launch.ports.iter().any(|port| protect.ports.contains(port)) {
        return Err(Reason::Protected.because("its socket, or the port that it is attached to, is protected"));
    }
    let may_ping = daemons::connecting_hides_nothing(session) || !runs_daemon(daemon.pid);
    launch.stop.never_signal = !(may_ping && ping(&socket, daemon.pid)?);
    let environment = process::environment(daemon.pid).unwrap_or_default();
    launch.stop.patience = if environment.text("BU_BROWSER_ID").is_some() { CLOUD_PATIENCE } else { PATIENCE };
    launch.stop.request =
        Some(Request { socket: socket.clone(), line: r#"{"meta":"shutdown"}"#, read_answer: read_farewell });
    launch.checkup = Some(Request { socket, line: r#"{"meta":"connection_status"}"#, read_answer: read_status });
    daemons::set_terms(launch, &daemon, &environment, session, PING_BYTES, context)
}

/// Says whether the daemon confirms its pid. An older one answers without.
fn ping(socket: &Path, listener: Pid) -> Result<bool, Finding> {
    let answer = unix::send_line(socket, listener, r#"{"meta":"ping"}"#)
        .and_then(|stream| unix::read_line(&stream, Instant::now() + ANSWER_TIME));
    let confirmed = answer.map_err(|error| error.to_string()).and_then(|answer| read_pong(&answer, listener));
    confirmed.map_err(|why| Reason::Unidentified.because(format!("pid {listener} listens on its socket, but {why}")))
}

pub fn read_pong(answer: &[u8], listener: Pid) -> Result<bool, String> {
    let pong = serde_json::from_slice::<Value>(answer)
        .ok()
        .filter(|pong| pong["pong"] == true)
        .ok_or("it does not answer as browser-harness does")?;
    match pong.get("pid") {
        None => Ok(false),
        Some(pid) if pid.as_u64().and_then(Pid::new) == Some(listener) => Ok(true),
        Some(_) => Err("it answers with another pid".to_owned()),
    }
}

/// A daemon that could not release its cloud browser says so, and stays: only it can try again.
fn read_farewell(answer: &[u8]) -> Result<String, String> {
    match serde_json::from_slice::<Value>(answer).unwrap_or_default()["error"].as_str() {
        Some(error) if !error.contains("already in progress") => {
            Err(format!("{error:.200}; its cloud browser may still be billing"))
        }
        _ => Ok(String::new()),
    }
}

fn read_status(answer: &[u8]) -> Result<String, String> {
    let status: Value = serde_json::from_slice(answer).map_err(|_| "its answer is no JSON".to_owned())?;
    match (status["error"].as_str(), status["page"]["title"].as_str().zip(status["page"]["url"].as_str())) {
        (Some(error), _) => Err(format!("unhealthy: {error:.100}")),
        (None, Some((title, url))) => Ok(format!("attached to \"{title:.100}\" at {url:.200}")),
        (None, None) => Ok("attached to a blank page".to_owned()),
    }
}

/// The log, unless it is the last trace of a cloud browser that its dead daemon never released.
fn log(launch: &mut Launch, session: &Session, logs: &Path) -> Option<Entry> {
    let (entry, bytes) = Root::temp(logs).ok()??.record(&format!("{}.log", session.name), 64 * 1024).ok()??;
    let text = String::from_utf8_lossy(&bytes);
    let remote =
        text.split_once("remote=").and_then(|(_, rest)| rest.split([')', '\n']).next()).filter(|id| *id != "local");
    match remote.filter(|_| launch.main.is_none() && !text.contains("stopped remote browser")) {
        Some(id) => {
            launch.cause.message +=
                &format!("; its cloud browser {id:.64} may still be billing, so {} stays", entry.path().display());
            None
        }
        None => Some(entry.growing()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn only_the_listeners_own_pid_confirms_it(pid in "(true|null|\"1\"|1\\.0|-1|0|1|2|4294967297|\\[1\\])", pong in "(true|false|1)") {
            let answer = read_pong(format!("{{\"pong\":{pong},\"pid\":{pid}}}").as_bytes(), Pid::new(1).unwrap());
            prop_assert_eq!(answer.ok(), (pid == "1" && pong == "true").then_some(true));
        }
    }
}
