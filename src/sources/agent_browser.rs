//! agent-browser: a detached daemon for each session, with a Chromium under it.
//!
//! Every command on its socket resets its idle timer, so nothing is ever sent there. SIGTERM is its own way to stop.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::daemons::{self, Session};
use super::{Context, PROCESSES, Survey};
use crate::launch::{Finding, Launch, Reason};
use crate::os::fs::{Dir, Entry, Meta, Root, real_path};
use crate::os::process::{self, Environment, Stat};
use crate::os::{Fact, Unknown};

pub const NAME: &str = "agent-browser";

/// A session's files, besides its socket and its pid file. The folder also holds the user's saved data.
pub const EXTENSIONS: [&str; 7] = ["version", "config", "stream", "engine", "provider", "extensions", "log"];
/// Enough to release a cloud browser.
pub const CLOUD_PATIENCE: Duration = Duration::from_secs(20);
/// An empty, masked WebSocket ping.
const PING_BYTES: u64 = 6;

/// A running daemon, by its own environment.
#[derive(Clone)]
pub struct Daemon {
    pub process: Stat,
    pub folder: PathBuf,
    pub session: String,
}

pub fn survey(_: &Context, survey: &mut Survey) {
    survey.visit(NAME, PROCESSES.into(), false, |context, _, survey| {
        let Some(running) = survey.known(running_daemons(context)) else { return };
        let places = &context.settings.places;
        let usual = places
            .variable("XDG_RUNTIME_DIR")
            .map(|dir| dir.join(NAME))
            .into_iter()
            .chain([places.home.join(".agent-browser")]);
        let chosen = places
            .variable("AGENT_BROWSER_SOCKET_DIR")
            .into_iter()
            .chain(running.iter().map(|daemon| daemon.folder.clone()));
        let folders: BTreeMap<PathBuf, bool> =
            chosen.map(|folder| (folder, false)).chain(usual.map(|folder| (folder, true))).collect();
        for (folder, is_its_own) in folders {
            let running = running.clone();
            survey.visit(NAME, folder, false, move |context, folder, survey| {
                let namespaces = folder.join("namespaces");
                survey.watch(&namespaces, "");
                for name in Dir::open(&namespaces).and_then(|dir| dir.names_where(|_| true)).unwrap_or_default() {
                    read_folder(context, &namespaces.join(name).join("run"), true, &running, survey);
                }
                read_folder(context, folder, is_its_own, &running, survey);
            });
        }
    });
}

/// It holds for the daemon's children too.
pub fn is_daemon(environment: &Environment) -> bool {
    environment.text("AGENT_BROWSER_DAEMON").is_some()
}

pub fn running_daemons(context: &Context) -> Fact<Vec<Daemon>> {
    let describe = |process: Stat| {
        let environment = process::environment(process.pid).ok().filter(is_daemon)?;
        let folder = daemons::folder_of(&process, socket_folder(&environment)?);
        process.fingerprint().living().ok()??;
        Some(Daemon { process, folder, session: session_of(&environment).to_owned() })
    };
    Ok(context.snapshot.named(|name| name.starts_with(NAME))?.into_iter().filter_map(describe).collect())
}

fn session_of(environment: &Environment) -> &str {
    environment.text("AGENT_BROWSER_SESSION").unwrap_or("default")
}

pub fn socket_folder(environment: &Environment) -> Option<PathBuf> {
    if environment.text("AGENT_BROWSER_SOCKET_DIR").is_some() && environment.path("AGENT_BROWSER_SOCKET_DIR").is_none()
    {
        return None;
    }
    let usual = || {
        environment
            .path("XDG_RUNTIME_DIR")
            .map(|dir| dir.join(NAME))
            .or_else(|| Some(environment.path("HOME")?.join(".agent-browser")))
    };
    let base = environment.path("AGENT_BROWSER_SOCKET_DIR").or_else(usual)?;
    match environment.text("AGENT_BROWSER_NAMESPACE") {
        None => Some(base),
        // It cleans up any other name; such a daemon is still found through its socket.
        Some(name) if name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_')) => {
            Some(base.join("namespaces").join(name).join("run"))
        }
        Some(_) => None,
    }
}

/// In a folder that is not agent-browser's own, a `.pid` may be any program's: a session there also has a `.version`.
fn read_folder(context: &Context, folder: &Path, is_its_own: bool, running: &[Daemon], survey: &mut Survey) {
    if is_its_own {
        survey.watch(folder, "");
    }
    let Some(root) = daemons::open_folder(folder, survey) else {
        let is_gone = Meta::of(folder).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        let above = || folder.ancestors().find_map(|above| Root::temp(above).ok()?);
        if let Some(above) = (is_gone && running.iter().any(|daemon| daemon.folder == folder)).then(above).flatten() {
            read_unreachable(context, folder, &above, running, survey);
        }
        return;
    };
    let own_session = folder.file_name().and_then(|name| name.to_str()?.strip_prefix(NAME)?.strip_prefix('-'));
    if own_session.is_some_and(|name| has_owner(&root, name)) {
        return;
    }
    let anchors = survey.own_entries(&root, |name| Session::name_in(name).is_some());
    let names: BTreeSet<&str> = anchors.iter().filter_map(|(name, _)| Session::name_in(name)).collect();
    let has_version = |name: &str| root.dir().has(format!("{name}.version"));
    for name in names
        .into_iter()
        .filter(|name| *name != "dashboard" && (is_its_own || has_version(name)) && !has_owner(&root, name))
    {
        let session = Session::read(&root, name);
        if session.has_files() {
            let mut launch = session.launch(NAME);
            launch.files = session.files(&EXTENSIONS);
            if let Err(finding) = describe(&mut launch, &session, running, context) {
                launch.object(finding);
            }
            survey.launches.push(launch);
        }
    }
    read_unreachable(context, folder, &root, running, survey);
}

/// Such a session is Hermes's, and goes by its owner.
pub fn has_owner(folder: &Root, session: &str) -> bool {
    folder.dir().has(format!("{session}.owner_pid"))
}

/// The daemons of `folder` whose files were deleted or taken over. `root` is that folder, or what is left above it.
fn read_unreachable(context: &Context, folder: &Path, root: &Root, running: &[Daemon], survey: &mut Survey) {
    for daemon in running.iter().filter(|daemon| daemon.folder == folder && !has_owner(root, &daemon.session)) {
        if survey.launches.iter().all(|launch| launch.pid != Some(daemon.process.pid)) {
            let session = Session {
                root: root.clone(),
                name: format!("{}@{}", daemon.session, daemon.process.pid),
                socket: None,
                pid_file: None,
                hint: None,
            };
            let mut launch = Launch { record: None, ..session.launch(NAME) };
            if let Err(finding) = set_terms(&mut launch, &daemon.process, &session, context) {
                launch.object(finding);
            }
            survey.launches.push(launch);
        }
    }
}

fn describe(launch: &mut Launch, session: &Session, running: &[Daemon], context: &Context) -> Result<(), Finding> {
    identify(launch, session, running, context)?.map_or(Ok(()), |daemon| set_terms(launch, &daemon, session, context))
}

fn set_terms(launch: &mut Launch, daemon: &Stat, session: &Session, context: &Context) -> Result<(), Finding> {
    adopt(launch, daemon, session, context)?;
    let provider =
        session.root.dir().read(format!("{}.provider", session.name), 64).map(|(bytes, _)| bytes).unwrap_or_default();
    if matches!(provider.trim_ascii(), b"ios" | b"safari") {
        return Err(Reason::Visible.because("it drives Safari or a simulator"));
    }
    daemons::set_terms(
        launch,
        daemon,
        &process::environment(daemon.pid).unwrap_or_default(),
        session,
        PING_BYTES,
        context,
    )
}

/// The session's daemon: what listens on its socket or, without that, the process whose environment names the session.
pub fn identify(
    launch: &mut Launch,
    session: &Session,
    running: &[Daemon],
    context: &Context,
) -> Result<Option<Stat>, Finding> {
    let is_this_session = |environment: &Environment| is_daemon(environment) && session_of(environment) == session.name;
    if let Some(listener) = session.listener(
        context,
        running.iter().filter(|daemon| daemon.session == session.name).map(|daemon| daemon.process.pid),
    )? {
        (launch.noun, launch.pid) = ("daemon", Some(listener.pid));
        let environment = process::environment(listener.pid)
            .map_err(|error| Unknown::reading(format_args!("the environment of process {}", listener.pid), error))?;
        if is_this_session(&environment) || names_folder(&environment, session) {
            return Ok(Some(listener));
        }
        return Err(Reason::Unidentified.because(format!(
            "{} (pid {}) listens on its socket, and is no agent-browser daemon",
            listener.name, listener.pid
        )));
    }
    let wrote_pid_file = |process: &Stat| {
        session.pid_file.as_ref().is_some_and(|file| process.start <= daemons::latest_writer(file.meta()))
    };
    let named = session.hint.map(process::living).transpose()?.flatten().filter(wrote_pid_file);
    let is_bound = |process: &Stat| {
        process::environment(process.pid)
            .is_ok_and(|environment| names_folder(&environment, session) && !is_another_session(&environment, session))
    };
    if let Some(daemon) = named.filter(is_bound) {
        return Ok(Some(daemon));
    }
    session
        .check_no_daemon(|named| process::environment(named.pid).map_or(true, |environment| is_daemon(&environment)))
        .map(|()| None)
}

/// The variable alone binds a process to a folder that was made for one session. Elsewhere a shell may have it too.
fn names_folder(environment: &Environment, session: &Session) -> bool {
    let is_dedicated = session.root.path().ends_with(format!("{NAME}-{}", session.name));
    (is_daemon(environment) || is_dedicated)
        && socket_folder(environment).is_some_and(|folder| real_path(&folder) == session.root.path())
}

fn is_another_session(environment: &Environment, session: &Session) -> bool {
    is_daemon(environment) && session_of(environment) != session.name
}

/// Takes the daemon into the launch, with the profiles of the browsers that it started.
pub fn adopt(launch: &mut Launch, daemon: &Stat, session: &Session, context: &Context) -> Fact<()> {
    daemons::adopt(launch, daemon, context);
    if session.file("provider").is_some() {
        launch.stop.patience = CLOUD_PATIENCE;
    }
    if !launch.stop.alone {
        let own = context.browsers()?.iter().filter(|browser| browser.descends_from(daemon));
        launch.folders.extend(own.filter_map(|browser| browser.profile.clone()));
    }
    Ok(())
}

/// The variables that give a run daemons of its own, which stop by themselves if all else fails.
pub fn private_namespace(identity: &str) -> impl Iterator<Item = (&'static str, &str)> {
    const IDLE_TIMEOUT: &str = "AGENT_BROWSER_IDLE_TIMEOUT_MS";
    [("AGENT_BROWSER_NAMESPACE", identity)]
        .into_iter()
        .chain(std::env::var_os(IDLE_TIMEOUT).is_none().then_some((IDLE_TIMEOUT, "300000")))
}

/// The sessions' files in `…/namespaces/<name>/run`, then that folder and the namespace's, which go if they are empty.
pub fn namespace_leftovers(run: &Path) -> Vec<Entry> {
    let collect = || {
        let namespace = run.parent().filter(|_| run.ends_with("run"))?;
        let namespaces =
            Root::with_default_modes(namespace.parent().filter(|all| all.ends_with("namespaces"))?).ok()??;
        let namespace = namespaces.folder(namespace.file_name()?).ok()??;
        let run = namespace.as_root().ok()?.folder("run").ok()??;
        let root = run.as_root().ok()?;
        let is_a_sessions = |name: &str| {
            name.rsplit_once('.').is_some_and(|(_, extension)| {
                ["pid", "sock"].iter().chain(&EXTENSIONS).any(|known| *known == extension)
            })
        };
        let files = root.dir().names_where(is_a_sessions).ok()?.into_iter().filter_map(|name| root.entry(name).ok()?);
        Some(files.map(Entry::growing).chain([run, namespace]).collect())
    };
    collect().unwrap_or_default()
}
