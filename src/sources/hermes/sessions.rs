//! Released Hermes: a folder for each agent-browser session, with its owner's bare pid in it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::chain;

use super::{NAME, owners};
use crate::engines;
use crate::launch::{Cause, Doubt, Evidence, Finding, Folder, Gauge, Kind, Label, Launch, Parts, Stop, Sure, Terms};
use crate::machine::{Date, Entry, Fact, Pid, Stat, Trust, View};
use crate::sources::agent_browser::{self, Daemon, Identified};
use crate::sources::daemons::{self, Session};
use crate::sources::survey::{Place, unsafe_dir};
use crate::sources::{Context, Survey, browser_harness, browsers, record_file};

pub const IN_HOME: &str = "cache/scratch";

const PREFIX: &str = "agent-browser-";
/// What Hermes itself allows a folder that names no owner, by the date of its last write.
const UNCLAIMED_AGE: Duration = Duration::from_secs(3600);
const DAEMON_START: Duration = Duration::from_secs(60);

/// What a session's browser is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Local,
    Cloud,
    UsersBrowser,
    RealProfile,
}

impl Target {
    fn of(folder: &str) -> Option<(Self, &str)> {
        let session = folder.strip_prefix(PREFIX)?;
        let targets = [
            ("h_", Self::Local),
            ("hermes_", Self::Cloud),
            ("cdp_", Self::UsersBrowser),
            ("rp_", Self::RealProfile),
            ("hermes-real-profile", Self::RealProfile),
        ];
        targets.into_iter().find(|(start, _)| session.starts_with(start)).map(|(_, target)| (target, session))
    }
}

/// One session's folder, and what is in it.
struct SessionFolder<'a> {
    entry: &'a Entry,
    target: Target,
    names: Vec<String>,
    session: Session,
    owner_file: String,
}

/// The temp roots, and those in which a running daemon says that its session is.
pub fn survey(context: &Context, survey: &mut Survey) {
    let usual = context.settings.places.temp_roots();
    if usual.is_empty() {
        return;
    }
    let visit = |root: PathBuf, survey: &mut Survey| {
        survey.visit(NAME, Place::Folder(root), |context, root, survey| read_root(context, root, None, survey));
    };
    usual.iter().for_each(|root| visit(root.clone(), survey));
    survey.visit(NAME, Place::Processes, move |context, _, survey| {
        let running = agent_browser::running_daemons(&context.view).unwrap_or_default();
        let is_session =
            |folder: &&Path| folder.file_name().is_some_and(|name| Target::of(&name.to_string_lossy()).is_some());
        let theirs = running.iter().map(|daemon| daemon.folder.as_path()).filter(is_session).filter_map(Path::parent);
        let roots: BTreeSet<PathBuf> =
            theirs.map(Path::to_owned).filter(|root| !root.ends_with(IN_HOME) && !usual.contains(root)).collect();
        roots.into_iter().for_each(|root| visit(root, survey));
    });
}

pub fn read_root(context: &Context, path: &Path, home: Option<&Path>, survey: &mut Survey) {
    let view = &context.view;
    survey.watch(path, PREFIX);
    let Ok(Some(root)) = survey.root(view, path, Trust::Temp) else { return };
    for (name, entry) in
        survey.own_entries(view, &root, &[PREFIX]).iter().filter(|(_, entry)| entry.meta().kind().is_dir())
    {
        let Some((target, name)) = Target::of(name) else { continue };
        let Some(running) = survey.known(agent_browser::running_daemons(view)) else { return };
        let refused = |rejection| survey.problem(&entry.path(), unsafe_dir(&entry.path(), &rejection));
        let Ok(inside) = view.as_root(entry).map_err(refused) else { continue };
        let Some(names) = survey.names(view, &inside.way) else { continue };
        // Hermes writes the owner's file a moment after it has made the folder, and again for each command.
        survey.watch(entry.path(), name);
        let named = Session::read(view, &inside, name);
        let (home, record) = (home.map(Path::to_owned), Some(named.path("owner_pid")));
        let label = Label { home, record, ..Label::new(NAME, Evidence::Record, Kind::Session, &named.path("sock")) };
        // With `--cdp`, Hermes tells agent-browser the folder, but not the session's name.
        let other = names.iter().find_map(|file| Session::name_in(file)).filter(|_| !named.has_files());
        let session = other.map_or(named, |other| Session::read(view, &inside, other));
        let folder = SessionFolder { entry, target, names, session, owner_file: format!("{name}.owner_pid") };
        survey.launches.extend(describe(context, label, &folder, &running));
    }
}

/// `None` for a session that is not this sweep's to serve.
fn describe(context: &Context, label: Label, folder: &SessionFolder<'_>, running: &[Daemon]) -> Option<Launch> {
    let (view, session) = (&*context.view, &folder.session);
    let identified = agent_browser::identify(context, session, running);
    let daemon = if let Identified::Daemon(daemon) = &identified { Some(daemon) } else { None };
    let processes = match &identified {
        Identified::Daemon(daemon) if !is_of_a_served_home(context, daemon) => return None,
        Identified::Doubtful(doubt, _) => Err(doubt.clone()),
        _ => processes(context, folder, daemon, running).map_err(Into::into),
    };
    let doubt: Option<Finding<Doubt>> = processes.as_ref().err().cloned();
    let mut parts = processes.unwrap_or_else(|_| daemon.map(Stat::fingerprint).map(Parts::of).unwrap_or_default());
    if folder.target == Target::RealProfile {
        let owner_file = view.entry(&session.root, folder.owner_file.as_ref()).ok().flatten();
        parts.files =
            chain!(session.files(view, &agent_browser::EXTENSIONS), owner_file, [folder.entry.clone()]).collect();
    } else {
        parts.folders.insert(0, Folder::Reusable(folder.entry.clone()));
    }
    let terms = match terms(view, folder, daemon, &parts) {
        Ok(terms) => terms.or(doubt.clone().map(Terms::doubtful))?,
        Err(doubt) => Terms::doubtful(doubt),
    };
    let (kind, pid) = match (identified.process(), parts.companions.first()) {
        (Some(daemon), _) => (Kind::Daemon, Some(daemon.pid)),
        (None, Some(browser)) => (Kind::Browser, Some(browser.pid)),
        (None, None) => (Kind::Session, None),
    };
    let terms = Terms { doubt: doubt.or(terms.doubt), ..terms };
    let mut launch = Launch { label: Label { kind, pid, ..label }, terms, parts };
    browser_harness::add_daemons(view, &mut launch);
    Some(launch)
}

/// Every daemon in the folder, with its browser. One that was killed leaves a browser with the folder in its environment.
fn processes(context: &Context, folder: &SessionFolder<'_>, daemon: Option<&Stat>, running: &[Daemon]) -> Fact<Parts> {
    let (view, session) = (&context.view, &folder.session);
    let alone = matches!(folder.target, Target::UsersBrowser | Target::RealProfile);
    let is_here = |path: &Path| view.real_path(path) == session.root.path;
    let mut parts = match daemon {
        Some(daemon) => agent_browser::parts_of(context, daemon, session, alone)?,
        None => Parts { stop: Stop { alone, ..Stop::default() }, ..Parts::default() },
    };
    for browser in browsers::running(context)?.iter().filter(|_| folder.target == Target::Local) {
        let is_automated =
            matches!(browser.profile, Some(Folder::SingleUse(_))) && engines::is_debuggable(&browser.argv);
        if is_automated
            && agent_browser::socket_folder(&browser.environment).is_some_and(|path| is_here(&path))
            && daemon.is_none_or(|daemon| !view.descends(&browser.process, daemon.fingerprint()))
        {
            parts.companions.push(browser.process.fingerprint());
            parts.folders.extend(browser.profile.clone());
        }
    }
    let is_further = |other: &&Daemon| {
        daemon.is_none_or(|first| first.pid != other.process.pid)
            && is_here(&other.folder)
            && !agent_browser::has_owner(view, &session.root, &other.session)
    };
    parts.companions.extend(running.iter().filter(is_further).map(|other| other.process.fingerprint()));
    if folder.target == Target::Cloud {
        parts.stop.patience = agent_browser::CLOUD_PATIENCE;
    }
    Ok(parts)
}

/// `None` without an owner to go by: a daemon is then one like any other, and a folder may be anybody's.
fn terms(view: &View, folder: &SessionFolder<'_>, daemon: Option<&Stat>, parts: &Parts) -> Sure<Option<Terms>> {
    let name = &folder.owner_file;
    let file = view.record(&folder.session.root, name, 64).map_err(|why| record_file::unsafe_record(name, &why))?;
    let owner: Option<(Pid, &Entry)> =
        file.as_ref().and_then(|(file, bytes)| Some((daemons::parse_pid_file(bytes)?, file)));
    let (launched, written) =
        (parts.named_processes().map(|process| process.start).min(), folder.entry.meta().modified);
    let is_output = |name: &String| name.starts_with("_stdout_") || name.starts_with("_stderr_");
    let Some((pid, owner_file)) = owner else {
        if launched.is_some() && file.is_some() {
            return Err(Doubt::BadRecord.because(format!("{name}: it holds no pid")));
        }
        let is_hermes = |file: &String| file == name || is_output(file) || agent_browser::is_a_sessions_file(file);
        let cause = Cause::AlreadyGone.because("it names no owner, has no daemon, and has long been unchanged");
        let terms =
            Terms::of(cause).after(UNCLAIMED_AGE, Gauge::Folders(written, Date::Written), "it names no owner yet");
        return Ok((launched.is_none() && folder.names.iter().all(is_hermes)).then_some(terms));
    };
    let owner = owners::bare(view, pid, owner_file, launched);
    let is_dead = view.living(pid)?.is_none_or(|now| !owner.could_be(&now, 0));
    let others = match daemon {
        Some(daemon) if is_dead => owners::overwritten(view, pid, daemon, folder.entry)?,
        None if is_dead && launched.is_none() => owners::in_containers(view, pid, owner_file)?,
        _ => Vec::new(),
    };
    let cause = if launched.is_some() { Cause::OwnerDead } else { Cause::AlreadyGone };
    let owners = [owner].into_iter().chain(others).collect();
    let terms = Terms { owners, ..Terms::of(cause.because(format!("its owner (pid {pid}) is dead"))) };
    // A Hermes in a namespace that we cannot see has a command's output here from before its daemon starts.
    if launched.is_none() && folder.names.iter().any(is_output) {
        return Ok(Some(terms.after(DAEMON_START, Gauge::Since(written), "a command may be starting its daemon")));
    }
    Ok(Some(terms))
}

fn is_of_a_served_home(Context { settings, view }: &Context, daemon: &Stat) -> bool {
    let theirs = view.environment(daemon.pid).ok().and_then(|environment| environment.path("HERMES_HOME"));
    settings.homes.as_ref().zip(theirs).is_none_or(|(homes, theirs)| {
        homes.iter().any(|home| theirs.starts_with(home) || view.real_path(&theirs).starts_with(view.real_path(home)))
    })
}
