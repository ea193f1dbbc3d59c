//! For each kind of evidence: its leak, its look-alike, and how to stage them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::part::AGENT_MARKER;
use super::stage::{Pair, Stage};
use crate::config::{Places, Policy, Settings};
use crate::machine::View;
use crate::os::exits::Exits;
use crate::os::fs::{self, Entry, Root};
use crate::os::host;
use crate::os::process::{self, Pid};
use crate::sources::tracked::record::{MARKS, Record, Run, TrackedDir};
use crate::sources::witnessed::sighting::Sightings;
use crate::sources::{Context, agent_browser, agents, strays, tracked, witnessed};
use crate::state::{self, records};
use crate::{engines, tools};

/// Stands for `min_age` and `idle_after`. With zero, no idleness would be read.
const REST: Duration = Duration::from_millis(100);
const GRACE: Duration = Duration::from_secs(1);
const SOCKET_FOLDER: &str = "AGENT_BROWSER_SOCKET_DIR";

pub struct Trial {
    pub kind: &'static str,
    pub source: &'static str,
    pub leak: &'static str,
    pub look_alike: &'static str,
    /// Starts both. Nothing is judged yet.
    stage: fn(&mut Stage, &Settings) -> io::Result<[Subject; 2]>,
    /// Ends the owners that are to end.
    pub abandon: fn(&mut Scene) -> io::Result<()>,
    /// Why this platform cannot have such evidence.
    pub limit: fn() -> Option<String>,
}

/// A trial that has been staged.
pub struct Scene {
    /// Only its source is on, and all its places are in a folder of its own.
    pub settings: Arc<Settings>,
    pub leak: Subject,
    pub look_alike: Subject,
}

/// A process, and the files that are to share its fate.
pub struct Subject {
    pub pair: Pair,
    pub paths: Vec<PathBuf>,
    /// The self-test's own connection to it.
    _client: Option<OwnedFd>,
}

pub const ALL: [Trial; 6] = [
    Trial {
        kind: "record",
        source: tracked::NAME,
        leak: "a tracked process and folder whose owner is dead",
        look_alike: "the same with a live owner",
        stage: |stage, settings| Ok([recorded(stage, settings)?, recorded(stage, settings)?]),
        abandon: crash_the_leaks_owner,
        limit: || None,
    },
    Trial {
        kind: "run",
        source: tracked::NAME,
        leak: "a detached descendant of a dead run",
        look_alike: "one of a live run",
        stage: |stage, settings| Ok([descendant(stage, settings)?, descendant(stage, settings)?]),
        abandon: crash_the_leaks_owner,
        limit: || None,
    },
    Trial {
        kind: "session",
        source: agent_browser::NAME,
        leak: "an idle daemon and its files",
        look_alike: "one with a client",
        stage: |stage, settings| {
            let [leak, twin] = [daemon(stage, settings, "leak")?, daemon(stage, settings, "twin")?];
            Ok([leak, Subject { _client: Some(UnixStream::connect(&twin.paths[0])?.into()), ..twin }])
        },
        abandon: crash_both_owners,
        limit: || None,
    },
    Trial {
        kind: "crash",
        source: witnessed::NAME,
        leak: "the browser and profile of a job that crashed",
        look_alike: "those of one that exited with 0",
        stage: |stage, settings| Ok([browser(stage, settings, &["--drive"])?, browser(stage, settings, &["--drive"])?]),
        abandon: witness_a_crash_and_an_exit,
        limit: || {
            let feature = host::features().into_iter().find(|feature| feature.name.starts_with("exit statuses"))?;
            Some(format!("before Linux 6.15, or 6.6 outside a container, {}", feature.lack?))
        },
    },
    Trial {
        kind: "marker",
        source: agents::NAME,
        leak: "a dead agent's stdio server",
        look_alike: "a dead agent's background job",
        stage: |stage, _| Ok([idler(stage, &["--agent", "--pipe"])?, idler(stage, &["--agent"])?]),
        abandon: crash_both_owners,
        limit: || if_unsupported(process::work(Pid::own())),
    },
    Trial {
        kind: "guess",
        source: strays::NAME,
        leak: "a stray browser and its profile",
        look_alike: "one with a client",
        stage: |stage, settings| {
            let [leak, twin] = [browser(stage, settings, &[])?, browser(stage, settings, &[])?];
            let client = twin.pair.child.connect()?;
            Ok([leak, Subject { _client: Some(client.into()), ..twin }])
        },
        abandon: crash_both_owners,
        limit: || if_unsupported(process::activity(Pid::own(), "")),
    },
];

impl Trial {
    pub fn set_on(&self, stage: &mut Stage) -> io::Result<Scene> {
        let home = stage.folder.join(self.kind);
        fs::make_private_dir(&home.join("tmp"))?;
        let mut settings = Settings::defaults(Places::within(home.clone()));
        settings.places.variables = [("TMPDIR".into(), home.join("tmp")), (SOCKET_FOLDER.into(), home)].into();
        settings.sources.retain(|name, _| name.0 == self.source);
        settings.sources.values_mut().for_each(|policy| *policy = Policy::Reap);
        (settings.grace, settings.min_age, settings.idle_after) = (GRACE, REST, REST);
        // No other reaper knows these, and no other trial this tool.
        let (tool, agent) = (
            json!([{"name": "the self-test", "prefixes": [format!("{}-profile-", self.kind)]}]),
            json!([{"name": "stand-in agent", "marker": AGENT_MARKER, "pid_variable": AGENT_MARKER}]),
        );
        (settings.tools, settings.agents) = (serde_json::from_value(tool)?, serde_json::from_value(agent)?);
        let [leak, look_alike] = (self.stage)(stage, &settings)?;
        Ok(Scene { settings: Arc::new(settings), leak, look_alike })
    }
}

fn idler(stage: &mut Stage, habits: &[&str]) -> io::Result<Subject> {
    let pair = stage.start(habits, &stage.program.clone(), &["idler"], &[])?;
    Ok(Subject { pair, paths: Vec::new(), _client: None })
}

fn recorded(stage: &mut Stage, settings: &Settings) -> io::Result<Subject> {
    let (mut subject, folder) = (idler(stage, &[])?, temp_folder(settings, "job-")?);
    let process = subject.pair.child.process;
    subject.paths.push(folder.path());
    with_record(subject, settings, |record, view| {
        (record.processes, record.dirs) = (vec![process], vec![TrackedDir::of(view, &folder)]);
    })
}

/// Its record names no process, so only the mark leads to it.
fn descendant(stage: &mut Stage, settings: &Settings) -> io::Result<Subject> {
    let mark = MARKS.start + host::random() % (MARKS.end - MARKS.start);
    let subject = idler(stage, &["--mark", &mark.to_string()])?;
    let run = Run {
        mark,
        since: subject.pair.owner.start,
        namespace: None,
        socket_folders: Vec::new(),
        descendants: Vec::new(),
    };
    with_record(subject, settings, |record, _| record.run = Some(run))
}

fn with_record(
    mut subject: Subject,
    settings: &Settings,
    fill: impl FnOnce(&mut Record, &View),
) -> io::Result<Subject> {
    let (view, path) = (View::live(), records::new_path(&settings.places)?);
    let mut record = Record::new(&view, vec![subject.pair.owner], &settings.places).map_err(io::Error::other)?;
    fill(&mut record, &view);
    records::save(&record, &path)?;
    subject.paths.push(path);
    Ok(subject)
}

/// Its socket is the first of its paths.
fn daemon(stage: &mut Stage, settings: &Settings, session: &str) -> io::Result<Subject> {
    let folder = &settings.places.home;
    let [socket, pid_file, version] = ["sock", "pid", "version"].map(|it| folder.join(session).with_extension(it));
    let variables = [
        (tools::DAEMON_MARKER, "1".as_ref()),
        ("AGENT_BROWSER_SESSION", session.as_ref()),
        (SOCKET_FOLDER, folder.as_os_str()),
    ];
    let pair = stage.start(&[], &stage.program.clone(), &["daemon", &socket.to_string_lossy()], &variables)?;
    fs::write_atomically(&pid_file, pair.child.process.pid.to_string().as_bytes(), 0o600)?;
    fs::write_atomically(&version, b"0", 0o600)?;
    Ok(Subject { pair, paths: vec![socket, pid_file, version], _client: None })
}

fn browser(stage: &mut Stage, settings: &Settings, habits: &[&str]) -> io::Result<Subject> {
    let profile = temp_folder(settings, &settings.tools[0].prefixes[0].0)?.path();
    let option = format!("{}={}", engines::PROFILE_OPTION, profile.display());
    let role =
        Vec::from_iter(["browser", &option].into_iter().chain(engines::quiet_arguments(false).map(|it| it as _)));
    let pair = stage.start(habits, &stage.browser.clone(), &role, &[])?;
    Ok(Subject { pair, paths: vec![profile], _client: None })
}

fn temp_folder(settings: &Settings, prefix: &str) -> io::Result<Entry> {
    let made = |root: &Path| Root::make(root)?.make_folder(prefix);
    let folder = made(&settings.places.temp_roots()[0]).map_err(io::Error::other)?;
    fs::write_atomically(&folder.path().join("data"), b"data", 0o600)?;
    Ok(folder)
}

fn crash_the_leaks_owner(scene: &mut Scene) -> io::Result<()> {
    scene.leak.pair.crash();
    Ok(())
}

fn crash_both_owners(scene: &mut Scene) -> io::Result<()> {
    scene.look_alike.pair.crash();
    crash_the_leaks_owner(scene)
}

/// The steps that the service's witness takes for a browser that it has noticed.
fn witness_a_crash_and_an_exit(Scene { settings, leak, look_alike }: &mut Scene) -> io::Result<()> {
    let (before, mut exits) = (Context::live(settings), Exits::new());
    let mut sightings = Sightings::new(before.view.scope_label());
    sightings.look(&before, &[&leak, &look_alike].map(|it| it.pair.child.process.pid));
    let mut ended = exits.watch(&sightings.owners().collect());
    leak.pair.crash();
    look_alike.pair.finish();
    let silent = io::pipe()?;
    ended.extend(exits.wait(silent.0.as_fd(), Instant::now()).0);
    sightings.look(&Context::live(settings), &[]);
    ended.into_iter().for_each(|(owner, exit)| sightings.note_exit(owner, exit, process::now()));
    state::witnessed::save(&settings.places.state_dir(), &sightings)
}

fn if_unsupported<T>(read: io::Result<T>) -> Option<String> {
    read.err().filter(|error| error.kind() == io::ErrorKind::Unsupported).map(|error| error.to_string())
}
