//! browser-harness: a detached daemon that is attached to the user's own browser or to one in the cloud.
//! That browser is never part of the launch.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::daemons::{self, Habits, Session};
use super::survey::Place;
use super::{Context, Survey};
use crate::launch::{Doubt, Launch, Owner, Parts, Request, Stop, Sure, Terms};
use crate::machine::{Entry, Fact, Fingerprint, Pid, Stat, Trust, View};
use crate::tools;

pub const NAME: &str = "browser-harness";

/// Releasing a cloud browser may take 15 s, and the daemon tries three times.
const PATIENCE: Duration = Duration::from_secs(20);
const CLOUD_PATIENCE: Duration = Duration::from_secs(50);
/// Its keep-alive is a masked WebSocket ping with four bytes in it.
const HABITS: Habits = Habits { ping_bytes: 10, starts_its_browser: false };

/// Where sockets are, and where logs are, by one environment.
fn folders(variable: impl Fn(&str) -> Option<PathBuf>) -> Option<(PathBuf, PathBuf)> {
    let config = || variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
    let home =
        variable("BH_HOME").or_else(|| variable("BROWSER_HARNESS_HOME")).or_else(|| Some(config()?.join(NAME)))?;
    let logs = variable("BH_TMP_DIR");
    let sockets = variable("BH_RUNTIME_DIR").or(logs.clone()).unwrap_or(home.join("runtime"));
    Some((sockets, logs.unwrap_or(home.join("tmp"))))
}

pub fn survey(_: &Context, survey: &mut Survey) {
    survey.visit(NAME, Place::Processes, |Context { settings, view }, _, survey| {
        let Some(running) = survey.known(running(view)) else { return };
        let places = &settings.places;
        let home = |name: &str| (name == "HOME").then(|| places.home.clone());
        let of_daemon = |daemon: &Stat| folders_of(view, daemon);
        // Older releases keep everything in /tmp.
        let older =
            places.temp_roots().into_iter().filter(|root| root == Path::new("/tmp")).map(|root| (root.clone(), root));
        let ours = [folders(home), folders(|name| home(name).or_else(|| places.variable(name)))].into_iter().flatten();
        let all: BTreeMap<PathBuf, PathBuf> = older.chain(ours).chain(running.iter().filter_map(of_daemon)).collect();
        for (sockets, logs) in all {
            let likely: Vec<Pid> = running.iter().map(|daemon| daemon.pid).collect();
            survey.visit(NAME, Place::Folder(sockets), move |context, sockets, survey| {
                read_folder(&context.view, sockets, &logs, &likely, survey)
            });
        }
    });
}

/// Adds to a launch whose owners are gone the daemons that were told to drive its browser, and do.
pub fn add_daemons(view: &View, Launch { terms, parts, .. }: &mut Launch) {
    let is_present = |owner: &Owner| view.seen(owner.pid).is_some_and(|process| owner.could_be(&process, 0));
    let named: Vec<Fingerprint> = parts.named_processes().collect();
    if named.is_empty() || parts.stop.alone || terms.owners.iter().any(is_present) {
        return;
    }
    let is_its = |server: Stat| named.iter().any(|it| server.fingerprint() == *it || view.descends(&server, *it));
    let drives_it = |daemon: &&Stat| {
        let environment = view.environment(daemon.pid).unwrap_or_default();
        let told = tools::HARNESS_TARGETS.iter().find_map(|name| tools::port_in(environment.text(name)?));
        daemons::attached_ports(view, daemon).is_ok_and(|ports| told.is_some_and(|told| ports.contains(&told)))
            && view
                .upstream(daemon.pid)
                .is_ok_and(|all| all.iter().all(|it| it.and_then(|it| view.seen(it)).is_some_and(is_its)))
    };
    for daemon in running(view).unwrap_or_default().iter().filter(drives_it) {
        parts.companions.push(daemon.fingerprint());
        parts.files.splice(..0, files_of(view, daemon).unwrap_or_default());
    }
}

fn running(view: &View) -> Fact<Arc<Vec<Stat>>> {
    let is_a_daemon = |process: &Stat| runs_daemon(view, process) && view.is_ours(process.pid);
    view.once(NAME, || Ok(view.named(tools::is_python)?.into_iter().filter(is_a_daemon).collect()))
}

fn folders_of(view: &View, daemon: &Stat) -> Option<(PathBuf, PathBuf)> {
    let environment = view.environment(daemon.pid).ok()?;
    folders(|name| environment.path(name)).map(|(sockets, logs)| (daemons::folder_of(view, daemon, sockets), logs))
}

fn files_of(view: &View, daemon: &Stat) -> Option<Vec<Entry>> {
    let (sockets, logs) = folders_of(view, daemon)?;
    let sessions = Session::all(view, &view.root(&sockets, Trust::Temp).ok()??, &mut Survey::default(), is_a_session);
    let is_its =
        |it: &&Session| it.socket.iter().any(|socket| view.listener_among(socket.meta(), [daemon.pid]).is_some());
    let session = sessions.iter().find(is_its)?;
    Some(log(view, session, &logs).map(|(log, _)| log.growing()).into_iter().chain(session.files(view, &[])).collect())
}

fn is_a_session(name: &str) -> bool {
    name == "bu" || name.starts_with("bu-")
}

fn runs_daemon(view: &View, process: &Stat) -> bool {
    view.argv(process.pid).is_ok_and(|argv| tools::is_harness_daemon(&argv))
}

fn read_folder(view: &View, sockets: &Path, logs: &Path, likely: &[Pid], survey: &mut Survey) {
    survey.watch(sockets, "bu");
    let Ok(Some(root)) = survey.root(view, sockets, Trust::Temp) else { return };
    for session in Session::all(view, &root, survey, is_a_session) {
        let (logs, likely) = (logs.to_owned(), likely.to_vec());
        // Apart from the others, since it may take its time to answer.
        survey.visit(NAME, Place::Folder(session.path("sock")), move |context, _, survey| {
            survey.launches.push(describe(context, &session, &logs, likely));
        });
    }
}

fn describe(context: &Context, session: &Session, logs: &Path, likely: Vec<Pid>) -> Launch {
    let (view, listener) = (&context.view, session.listener(context, likely));
    let daemon = listener.clone().ok().flatten();
    let ports = daemon.as_ref().map_or(Ok(Vec::new()), |daemon| daemons::attached_ports(view, daemon));
    let read = || match listener? {
        None => Ok((session.terms_without_daemon(view, |_| true)?, Stop::default())),
        Some(daemon) => {
            let stop = how_to_stop(context, session, &daemon, &ports.clone()?)?;
            Ok((daemons::terms(context, &daemon, session, &HABITS).unwrap_or_else(Terms::doubtful), stop))
        }
    };
    let (mut terms, stop) = read().unwrap_or_else(|doubt| (Terms::doubtful(doubt), Stop::default()));
    let log = match log(view, session, logs) {
        Some((log, Some(id))) if daemon.is_none() => {
            terms.cause.message +=
                &format!("; its cloud browser {id:.64} may still be billing, so {} stays", log.path().display());
            None
        }
        log => log.map(|(log, _)| log.growing()),
    };
    let checkup = |stop: Request| Request { line: r#"{"meta":"connection_status"}"#, read_answer: read_status, ..stop };
    let parts = Parts {
        checkup: stop.request.clone().map(checkup),
        stop: Stop { alone: true, ..stop },
        ports: ports.unwrap_or_default(),
        files: log.into_iter().chain(session.files(view, &[])).collect(),
        ..daemon.as_ref().map(Stat::fingerprint).map(Parts::of).unwrap_or_default()
    };
    Launch { label: session.label(NAME, daemon.as_ref()), terms, parts }
}

/// Only a daemon that confirms its pid may get a signal. An older one answers a ping without.
fn how_to_stop(Context { settings, view }: &Context, session: &Session, daemon: &Stat, ports: &[u16]) -> Sure<Stop> {
    let (socket, pid) = (session.path("sock"), daemon.pid);
    if settings.protect.covering(&socket).is_some() || ports.iter().any(|port| settings.protect.ports.contains(port)) {
        return Err(Doubt::Unidentified.because("it may not be probed"));
    }
    // Connecting would wipe out the evidence that nobody has for over a day.
    let is_unvisited = view.access_time_lag(&session.root)? != Some(Duration::ZERO)
        && session.socket.as_ref().is_some_and(|socket| view.unvisited_for(socket).is_some());
    let ping = || {
        let answer = view.ask(&socket, pid, r#"{"meta":"ping"}"#).map_err(|why| why.0);
        let confirmed = answer.and_then(|answer| read_pong(&answer, pid));
        confirmed.map_err(|why| Doubt::Unidentified.because(format!("pid {pid} listens on its socket, but {why}")))
    };
    let never_signal = (is_unvisited && runs_daemon(view, daemon)) || !ping()?;
    let is_in_the_cloud = view.environment(pid).is_ok_and(|environment| environment.text("BU_BROWSER_ID").is_some());
    let request = Some(Request { socket, line: r#"{"meta":"shutdown"}"#, read_answer: read_shutdown });
    Ok(Stop {
        request,
        patience: if is_in_the_cloud { CLOUD_PATIENCE } else { PATIENCE },
        never_signal,
        alone: true,
        ..Stop::default()
    })
}

pub fn read_pong(answer: &[u8], listener: Pid) -> Result<bool, String> {
    let pong: Value = serde_json::from_slice(answer).unwrap_or_default();
    match pong.get("pid") {
        _ if pong["pong"] != true => Err("it does not answer as browser-harness does".to_owned()),
        None => Ok(false),
        Some(pid) if pid.as_u64().and_then(Pid::new) == Some(listener) => Ok(true),
        Some(_) => Err("it answers with another pid".to_owned()),
    }
}

/// A daemon that could not release its cloud browser says so, and stays: only it can try again.
fn read_shutdown(answer: &[u8]) -> Result<String, String> {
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

/// The log, and the cloud browser of which it is the last trace unless the daemon still releases that.
fn log(view: &View, session: &Session, logs: &Path) -> Option<(Entry, Option<String>)> {
    let (entry, bytes) =
        view.record(&view.root(logs, Trust::Temp).ok()??, &format!("{}.log", session.name), 64 * 1024).ok()??;
    let text = String::from_utf8_lossy(&bytes);
    let remote = text.split_once("remote=").and_then(|(_, rest)| rest.split([')', '\n']).next());
    Some((entry, remote.filter(|id| *id != "local" && !text.contains("stopped remote browser")).map(str::to_owned)))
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
