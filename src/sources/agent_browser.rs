//! agent-browser: a detached daemon for each session, with a browser under it.
//!
//! Every command on its socket resets its idle timer, so nothing is ever sent there. SIGTERM is its own way to stop.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::chain;

use super::daemons::{self, Habits, Session};
use super::survey::Place;
use super::{Context, Survey, browsers};
use crate::launch::{Doubt, Finding, Launch, Parts, Stop, Terms};
use crate::machine::{Entry, Environment, Fact, Kind, Root, Stat, Trust, View};
use crate::tools;

pub const NAME: &str = "agent-browser";

/// A session's files, besides its socket and its pid file. The folder also holds the user's saved data.
pub const EXTENSIONS: [&str; 7] = ["version", "config", "stream", "engine", "provider", "extensions", "log"];
/// Enough to release a cloud browser.
pub const CLOUD_PATIENCE: Duration = Duration::from_secs(20);
/// Its keep-alive is an empty, masked WebSocket ping.
const HABITS: Habits = Habits { ping_bytes: 6, starts_its_browser: true };

/// A running daemon, by its own environment.
pub struct Daemon {
    pub process: Stat,
    pub folder: PathBuf,
    pub session: String,
}

pub fn survey(_: &Context, survey: &mut Survey) {
    survey.visit(NAME, Place::Processes, |Context { settings, view }, _, survey| {
        let Some(running) = survey.known(running_daemons(view)) else { return };
        let places = &settings.places;
        let usual =
            chain(places.variable("XDG_RUNTIME_DIR").map(|dir| dir.join(NAME)), [places.home.join(".agent-browser")]);
        let chosen = chain(places.variable("AGENT_BROWSER_SOCKET_DIR"), running.iter().map(|it| it.folder.clone()));
        let folders: BTreeMap<PathBuf, bool> =
            chosen.map(|folder| (folder, false)).chain(usual.map(|folder| (folder, true))).collect();
        for (folder, is_its_own) in folders {
            let running = running.clone();
            survey.visit(NAME, Place::Folder(folder), move |context, folder, survey| {
                let namespaces = folder.join("namespaces");
                survey.watch(&namespaces, "");
                for name in context.view.names(&namespaces).ok().flatten().unwrap_or_default() {
                    read_folder(context, &namespaces.join(name).join("run"), true, &running, survey);
                }
                read_folder(context, folder, is_its_own, &running, survey);
            });
        }
    });
}

fn is_daemon(environment: &Environment) -> bool {
    environment.text(tools::DAEMON_MARKER).is_some()
}

pub fn running_daemons(view: &View) -> Fact<std::sync::Arc<Vec<Daemon>>> {
    let describe = |process: Stat| {
        let environment =
            view.environment(process.pid).ok().filter(|its| is_daemon(its) && view.is_ours(process.pid))?;
        let folder = daemons::folder_of(view, &process, socket_folder(&environment)?);
        Some(Daemon { process, folder, session: session_of(&environment).to_owned() })
    };
    view.once(NAME, || Ok(view.named(|name| name.starts_with(NAME))?.into_iter().filter_map(describe).collect()))
}

fn session_of(environment: &Environment) -> &str {
    environment.text("AGENT_BROWSER_SESSION").unwrap_or("default")
}

pub fn socket_folder(environment: &Environment) -> Option<PathBuf> {
    let base = match (environment.text("AGENT_BROWSER_SOCKET_DIR"), environment.path("XDG_RUNTIME_DIR")) {
        (Some(_), _) => environment.path("AGENT_BROWSER_SOCKET_DIR")?,
        (None, Some(runtime)) => runtime.join(NAME),
        (None, None) => environment.path("HOME")?.join(".agent-browser"),
    };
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
    let view = &context.view;
    if is_its_own {
        survey.watch(folder, "");
    }
    let Ok(root) = survey.root(view, folder, Trust::Temp) else { return };
    if let Some(root) = &root {
        let own_session = folder.file_name().and_then(|name| name.to_str()?.strip_prefix(NAME)?.strip_prefix('-'));
        if own_session.is_some_and(|name| has_owner(view, root, name)) {
            return;
        }
        let mut sessions = Session::all(view, root, survey, |name| name != "dashboard" && !has_owner(view, root, name));
        sessions.retain(|session| is_its_own || session.file(view, "version").is_some());
        survey.launches.extend(sessions.iter().map(|it| describe(context, it, identify(context, it, running))));
    }
    // The files of these were deleted or taken over.
    for daemon in running.iter().filter(|daemon| daemon.folder == folder) {
        let nearest = || folder.ancestors().find_map(|above| view.root(above, Trust::Temp).ok()?);
        let Some(root) = nearest().filter(|root| !has_owner(view, root, &daemon.session)) else { continue };
        if survey.launches.iter().all(|launch| launch.label.pid != Some(daemon.process.pid)) {
            let name = format!("{}@{}", daemon.session, daemon.process.pid);
            let session = Session { root, name, socket: None, pid_file: None, hint: None };
            survey.launches.push(describe(context, &session, Identified::Daemon(daemon.process.clone())));
        }
    }
}

/// Such a session is Hermes's, and goes by its owner.
pub fn has_owner(view: &View, folder: &Root, session: &str) -> bool {
    !matches!(view.entry(folder, format!("{session}.owner_pid").as_ref()), Ok(None))
}

fn describe(context: &Context, session: &Session, identified: Identified) -> Launch {
    let (view, label) = (&context.view, session.label(NAME, identified.process()));
    let provider = || view.record(&session.root, &format!("{}.provider", session.name), 64).ok()?;
    let is_on_screen = || provider().is_some_and(|(_, name)| tools::is_on_screen(&name));
    let (terms, parts) = match identified {
        Identified::Gone(terms) => (Ok(*terms), Parts::default()),
        Identified::Doubtful(doubt, _) => (Err(doubt), Parts::default()),
        Identified::Daemon(daemon) => match parts_of(context, &daemon, session, false) {
            Err(unknown) => (Err(unknown.into()), Parts::of(daemon.fingerprint())),
            Ok(parts) if is_on_screen() => {
                (Err(Doubt::Visible.because("it drives a desktop browser or a simulator")), parts)
            }
            Ok(parts) => (daemons::terms(context, &daemon, session, &HABITS), parts),
        },
    };
    let files = session.files(view, &EXTENSIONS);
    Launch { label, terms: terms.unwrap_or_else(Terms::doubtful), parts: Parts { files, ..parts } }
}

/// What a session's files lead to.
pub enum Identified {
    Daemon(Stat),
    Gone(Box<Terms>),
    /// With what listens on its socket, if that is known.
    Doubtful(Finding<Doubt>, Option<Stat>),
}

impl Identified {
    pub fn process(&self) -> Option<&Stat> {
        match self {
            Self::Daemon(process) | Self::Doubtful(_, Some(process)) => Some(process),
            _ => None,
        }
    }
}

/// The session's daemon: what listens on its socket or, without that, the process whose environment names the session.
pub fn identify(context: &Context, session: &Session, running: &[Daemon]) -> Identified {
    let view = &*context.view;
    let is_this_session = |environment: &Environment| is_daemon(environment) && session_of(environment) == session.name;
    let is_bound = |process: &Stat| {
        view.environment(process.pid)
            .is_ok_and(|its| names_folder(view, &its, session) && (!is_daemon(&its) || is_this_session(&its)))
    };
    let look = || {
        let likely = running.iter().filter(|daemon| daemon.session == session.name).map(|daemon| daemon.process.pid);
        if let Some(listener) = session.listener(context, likely)? {
            let Stat { name, pid, .. } = &listener;
            let stranger = format!("{name} (pid {pid}) listens on its socket, and is no agent-browser daemon");
            return Ok(match view.environment(listener.pid) {
                Ok(its) if is_this_session(&its) || names_folder(view, &its, session) => Identified::Daemon(listener),
                Ok(_) => Identified::Doubtful(Doubt::Unidentified.because(stranger), Some(listener)),
                Err(unknown) => Identified::Doubtful(unknown.into(), Some(listener)),
            });
        }
        if let Some(daemon) = session.named_process(view)?.filter(is_bound) {
            return Ok(Identified::Daemon(daemon));
        }
        let could_be_daemon = |named: &Stat| view.environment(named.pid).map_or(true, |its| is_daemon(&its));
        Ok(Identified::Gone(Box::new(session.terms_without_daemon(view, could_be_daemon)?)))
    };
    look().unwrap_or_else(|doubt| Identified::Doubtful(doubt, None))
}

/// The variable alone binds a process to a folder that was made for one session. Elsewhere a shell may have it too.
fn names_folder(view: &View, environment: &Environment, session: &Session) -> bool {
    let is_dedicated = session.root.path.ends_with(format!("{NAME}-{}", session.name));
    (is_daemon(environment) || is_dedicated)
        && socket_folder(environment).is_some_and(|folder| view.real_path(&folder) == session.root.path)
}

/// The daemon and, unless it goes `alone`, the profiles of the browsers that it started.
pub fn parts_of(context: &Context, daemon: &Stat, session: &Session, alone: bool) -> Fact<Parts> {
    let (view, running) = (&context.view, browsers::running(context)?);
    let patience = if session.file(view, "provider").is_some() { CLOUD_PATIENCE } else { Duration::ZERO };
    let own = browsers::under(&running, daemon, view).filter(|_| !alone);
    let folders = own.filter_map(|browser| browser.profile.clone()).collect();
    let (stop, ports) = (Stop { patience, alone, ..Stop::default() }, daemons::attached_ports(view, daemon)?);
    Ok(Parts { stop, ports, folders, ..Parts::of(daemon.fingerprint()) })
}

/// Whether this is the name of one of a session's own files.
pub fn is_a_sessions_file(name: &str) -> bool {
    Session::name_in(name).is_some()
        || name.rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension))
}

/// The sessions' files in `…/namespaces/<name>/run`, then that folder and the namespace's, which go if they are empty.
pub fn namespace_leftovers(view: &View, run: &Path) -> Option<Vec<Entry>> {
    let namespace = run.parent().filter(|_| run.ends_with("run"))?;
    let namespaces =
        view.root(namespace.parent().filter(|all| all.ends_with("namespaces"))?, Trust::DefaultModes).ok()??;
    let namespace = view.child(&namespaces, namespace.file_name()?, Kind::Directory).ok()??;
    let run = view.child(&view.as_root(&namespace).ok()?, "run", Kind::Directory).ok()??;
    let root = view.as_root(&run).ok()?;
    let names = view.names(&root.way).ok()??.into_iter().filter(|name| is_a_sessions_file(name));
    let files = names.filter_map(|name| view.entry(&root, name.as_ref()).ok()?).map(Entry::growing);
    Some(files.chain([run, namespace]).collect())
}
