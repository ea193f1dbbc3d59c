//! Released Hermes: a folder for each agent-browser session, with its owner's bare pid in it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{NAME, bare_owner};
use crate::chromium::command;
use crate::launch::{Evidence, Finding, Folder, Launch, Measure, Reason};
use crate::os::fs::{Entry, Root, real_path};
use crate::os::process::{self, Fingerprint, Stat};
use crate::sources::agent_browser::{self, Daemon};
use crate::sources::daemons::{self, Session};
use crate::sources::{Context, PROCESSES, Survey, record_file, unsafe_dir};

pub const IN_HOME: &str = "cache/scratch";

const PREFIX: &str = "agent-browser-";
/// What Hermes itself allows a folder that names no owner.
const UNCLAIMED_AGE: Duration = Duration::from_secs(3600);
const DAEMON_START: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Local,
    Cloud,
    UsersBrowser,
    RealProfile,
}

impl Kind {
    fn of(folder: &str) -> Option<(Self, &str)> {
        let session = folder.strip_prefix(PREFIX)?;
        let kinds = [
            ("h_", Self::Local),
            ("hermes_", Self::Cloud),
            ("cdp_", Self::UsersBrowser),
            ("rp_", Self::RealProfile),
            ("hermes-real-profile", Self::RealProfile),
        ];
        kinds.into_iter().find(|(start, _)| session.starts_with(start)).map(|(_, kind)| (kind, session))
    }
}

/// The temp roots, and those in which a running daemon says that its session is.
pub fn survey(context: &Context, survey: &mut Survey) {
    let usual = context.settings.places.temp_roots();
    if usual.is_empty() {
        return;
    }
    let visit = |root: PathBuf, survey: &mut Survey| {
        survey.visit(NAME, root, false, |context, root, survey| read_root(context, root, None, survey));
    };
    usual.iter().for_each(|root| visit(root.clone(), survey));
    survey.visit(NAME, PROCESSES.into(), false, move |context, _, survey| {
        let running = agent_browser::running_daemons(context).unwrap_or_default();
        let is_session =
            |folder: &&Path| folder.file_name().is_some_and(|name| Kind::of(&name.to_string_lossy()).is_some());
        let theirs = running
            .iter()
            .map(|daemon| daemon.folder.as_path())
            .filter(is_session)
            .filter_map(Path::parent)
            .filter(|root| !root.ends_with(IN_HOME));
        let roots: BTreeSet<PathBuf> = theirs.map(Path::to_owned).filter(|root| !usual.contains(root)).collect();
        roots.into_iter().for_each(|root| visit(root, survey));
    });
}

pub fn read_root(context: &Context, path: &Path, home: Option<&Path>, survey: &mut Survey) {
    survey.watch(path, PREFIX);
    let Ok(Some(root)) = survey.trusted(path, Root::temp(path)) else { return };
    let folders = survey.own_entries(&root, |name| Kind::of(name).is_some());
    let running = if folders.is_empty() { Ok(Vec::new()) } else { agent_browser::running_daemons(context) };
    let Some(running) = survey.known(running) else { return };
    for (name, folder) in folders.iter().filter(|(_, entry)| entry.meta().is_dir()) {
        let Some((kind, name)) = Kind::of(name) else { continue };
        let inside = match folder.as_root() {
            Ok(inside) => inside,
            Err(rejection) => {
                survey.problem(&folder.path(), unsafe_dir(&folder.path(), &rejection));
                continue;
            }
        };
        // Hermes writes the owner's file a moment after it has made the folder, and again for each command.
        survey.watch(folder.path(), name);
        let named = Session::read(&inside, name);
        let mut launch = Launch {
            evidence: Evidence::Record,
            home: home.map(Path::to_owned),
            record: Some(named.path("owner_pid")),
            ..named.launch(NAME)
        };
        // With `--cdp`, Hermes tells agent-browser the folder, but not the session's name.
        let session = if named.has_files() { named } else { any_session(&inside).unwrap_or(named) };
        match describe(&mut launch, &session, (kind, name), folder, &running, context) {
            Ok(Served::No) => continue,
            Ok(Served::Yes) => {}
            Err(finding) => launch.object(finding),
        }
        survey.launches.push(launch);
    }
}

fn any_session(folder: &Root) -> Option<Session> {
    let files = folder.dir().names_where(|name| Session::name_in(name).is_some()).ok()?;
    Some(Session::read(folder, Session::name_in(files.iter().min()?)?))
}

enum Served {
    Yes,
    No,
}

fn describe(
    launch: &mut Launch,
    session: &Session,
    (kind, name): (Kind, &str),
    folder: &Entry,
    running: &[Daemon],
    context: &Context,
) -> Result<Served, Finding> {
    let name = format!("{name}.owner_pid");
    launch.stop.alone = matches!(kind, Kind::UsersBrowser | Kind::RealProfile);
    if kind == Kind::RealProfile {
        launch.files = session
            .files(&agent_browser::EXTENSIONS)
            .into_iter()
            .chain(session.root.entry(&name).ok().flatten())
            .chain([folder.clone()])
            .collect();
    } else {
        launch.folders.push(Folder::reusable(folder.clone()));
    }
    let file = session.root.record(&name, 64).map_err(|rejection| record_file::unsafe_record(&name, &rejection))?;
    let owner = file
        .as_ref()
        .and_then(|(file, bytes)| Some(bare_owner::here(daemons::parse_pid_file(bytes)?, file.meta(), None)));
    launch.owners.extend(owner);

    let daemon = agent_browser::identify(launch, session, running, context)?;
    match &daemon {
        Some(daemon) if !is_of_a_served_home(daemon, context) => return Ok(Served::No),
        Some(daemon) => agent_browser::adopt(launch, daemon, session, context)?,
        None if kind == Kind::Local => adopt_abandoned_browsers(launch, session, context)?,
        None => {}
    }
    let is_further = |other: &&Daemon| {
        launch.pid != Some(other.process.pid)
            && real_path(&other.folder) == session.root.path()
            && !agent_browser::has_owner(&session.root, &other.session)
    };
    let further: Vec<Fingerprint> =
        running.iter().filter(is_further).map(|other| other.process.fingerprint()).collect();
    launch.companions.extend(further);
    if kind == Kind::Cloud {
        launch.stop.patience = agent_browser::CLOUD_PATIENCE;
    }
    let first_process = launch.named_processes().map(|process| process.start).min();
    match (owner.zip(file.as_ref()), first_process) {
        (Some((owner, (file, _))), _) => {
            launch.owners = vec![bare_owner::here(owner.pid, file.meta(), first_process)];
            if first_process.is_none() && process::living(owner.pid)?.is_none_or(|now| !owner.could_be(&now)) {
                launch.owners.extend(bare_owner::in_containers(owner.pid, file.meta(), context)?);
                allow_for_a_start(launch, session, folder);
            }
            let reason = if first_process.is_some() { Reason::OwnerDead } else { Reason::AlreadyGone };
            launch.cause = reason.because(format!("its owner (pid {}) is dead", owner.pid));
        }
        (None, Some(_)) if file.is_some() => return Err(record_file::bad_record(&name, "it holds no pid")),
        // With no owner to go by, it is a daemon like any other.
        (None, Some(_)) => return Ok(Served::No),
        (None, None) => {
            launch.cause = Reason::AlreadyGone.because("it names no owner, has no daemon, and has long been unchanged");
            launch.wait_for(
                UNCLAIMED_AGE,
                folder.meta().age(),
                Measure::FolderChanges,
                Reason::TooYoung.because("it names no owner yet"),
            );
        }
    }
    Ok(Served::Yes)
}

/// A Hermes in a namespace that we cannot see has a command's output here from before its daemon starts.
fn allow_for_a_start(launch: &mut Launch, session: &Session, folder: &Entry) {
    if session.root.dir().names_where(|name| name.starts_with("_stdout_")).is_ok_and(|outputs| !outputs.is_empty()) {
        let until_then = Reason::TooYoung.because("a command may be starting its daemon");
        launch.wait_for(DAEMON_START, folder.meta().age(), Measure::Given, until_then);
    }
}

fn is_of_a_served_home(daemon: &Stat, context: &Context) -> bool {
    let Some(homes) = &context.settings.homes else { return true };
    let theirs = process::environment(daemon.pid).ok().and_then(|environment| environment.path("HERMES_HOME"));
    theirs.is_none_or(|theirs| {
        homes.iter().any(|home| theirs.starts_with(home) || real_path(&theirs).starts_with(real_path(home)))
    })
}

/// A daemon that was killed leaves its Chromium, which still has the session's folder in its environment.
fn adopt_abandoned_browsers(launch: &mut Launch, session: &Session, context: &Context) -> Result<(), Finding> {
    for browser in context
        .browsers()?
        .iter()
        .filter(|browser| browser.temp_root.is_some() && command::is_debuggable(&browser.argv))
    {
        if agent_browser::socket_folder(&browser.environment)
            .is_some_and(|folder| real_path(&folder) == session.root.path())
        {
            (launch.noun, launch.pid) = ("browser", Some(browser.process.pid));
            launch.companions.push(browser.process.fingerprint());
            launch.folders.extend(browser.profile.clone());
        }
    }
    Ok(())
}
