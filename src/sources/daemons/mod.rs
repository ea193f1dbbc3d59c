//! What daemons with a socket and no owner have in common: how one is identified, and when it is an orphan.

mod activity;
mod starter;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use activity::{LINGERING, connecting_hides_nothing, connections, has_just_had_a_client};

use super::{Context, Survey};
use crate::chromium::command;
use crate::launch::{Clients, Command, Evidence, Finding, Launch, Measure, Reason};
use crate::os::fs::{Entry, Kind, Meta, Root};
use crate::os::process::{self, Channel, Environment, Pid, Stat, Ticks};
use crate::os::unix::{self, Listener};
use crate::text;

/// File times and start times come from different clocks, and a file is written a moment after its writer starts.
pub const CLOCK_MARGIN: Duration = Duration::from_secs(2);

/// The files of one daemon.
pub struct Session {
    pub root: Root,
    pub name: String,
    pub socket: Option<Entry>,
    pub pid_file: Option<Entry>,
    /// What the pid file says. It proves nothing.
    pub hint: Option<Pid>,
}

impl Session {
    pub fn read(root: &Root, name: &str) -> Self {
        let pid_file = root.record(&format!("{name}.pid"), 256).ok().flatten();
        let hint = pid_file.as_ref().and_then(|(_, bytes)| parse_pid_file(bytes));
        let socket =
            root.entry(format!("{name}.sock")).ok().flatten().filter(|entry| entry.meta().kind == Kind::Socket);
        Self { root: root.clone(), name: name.to_owned(), socket, pid_file: pid_file.map(|(entry, _)| entry), hint }
    }

    /// The session whose socket or pid file has this name.
    pub fn name_in(file: &str) -> Option<&str> {
        file.strip_suffix(".sock").or(file.strip_suffix(".pid"))
    }

    pub fn has_files(&self) -> bool {
        self.socket.is_some() || self.pid_file.is_some()
    }

    pub fn path(&self, extension: &str) -> PathBuf {
        self.root.path().join(format!("{}.{extension}", self.name))
    }

    /// One of its regular files.
    pub fn file(&self, extension: &str) -> Option<Entry> {
        let entry = self.root.entry(format!("{}.{extension}", self.name)).ok()??;
        (entry.meta().kind == Kind::RegularFile).then(|| if extension == "log" { entry.growing() } else { entry })
    }

    /// Those of `extensions`, then the socket and the pid file.
    pub fn files(&self, extensions: &[&str]) -> Vec<Entry> {
        extensions
            .iter()
            .filter_map(|extension| self.file(extension))
            .chain(self.socket.clone())
            .chain(self.pid_file.clone())
            .collect()
    }

    /// A launch that stands for these files, until a daemon is found for them.
    pub fn launch(&self, source: &'static str) -> Launch {
        let cause = Reason::AlreadyGone.because(format!("the daemon of the session {} is gone", self.name));
        let record = Some(self.path(if self.pid_file.is_some() { "pid" } else { "sock" }));
        Launch {
            evidence: Evidence::Session,
            clients: Clients::Sockets,
            record,
            ..Launch::new(source, "session", &self.path("sock"), cause)
        }
    }

    /// The process that the kernel says listens on the socket.
    pub fn listener(&self, context: &Context, likely: impl IntoIterator<Item = Pid>) -> Result<Option<Stat>, Finding> {
        match self.any_listener(context, likely)? {
            // Every pid in its files is another process here.
            Some(daemon) if !process::is_ours(daemon.pid) => Err(Reason::Foreign
                .because(format!("its daemon (pid {}) runs in a container, or as another user", daemon.pid))),
            daemon => Ok(daemon),
        }
    }

    fn any_listener(&self, context: &Context, likely: impl IntoIterator<Item = Pid>) -> Result<Option<Stat>, Finding> {
        let Some(socket) = &self.socket else { return Ok(None) };
        if let Some(daemon) = unix::listener_among(socket.meta(), self.hint.into_iter().chain(likely)) {
            return Ok(Some(daemon));
        }
        if let Some(path) = context.settings.protect.covering(&socket.path()) {
            return Err(Reason::Protected.because(format!("{} is protected", path.display())));
        }
        if Meta::of(&socket.path()).ok().map(|meta| meta.id) != Some(socket.meta().id) {
            return Err(Reason::Unidentified.because("its socket has just changed, or cannot be reached from here"));
        }
        match unix::listener(&socket.path()) {
            Ok(Listener::Nobody) => Ok(None),
            Ok(Listener::Process(daemon)) => Ok(Some(daemon)),
            Ok(Listener::Unidentified) => {
                Err(Reason::Unidentified.because("what listens on its socket cannot be seen from here"))
            }
            Err(error) => Err(Reason::Unidentified.because(format!("its socket takes no connection: {error}"))),
        }
    }

    /// A daemon that is starting has no socket yet, and one that is stopping has none any more.
    pub fn check_no_daemon(&self, could_be_daemon: impl Fn(&Stat) -> bool) -> Result<(), Finding> {
        if !self.root.dir().is_local().unwrap_or(false) {
            return Err(Reason::Foreign.because("its files are on a file system that other machines may share"));
        }
        let Some((pid, file)) = self.hint.zip(self.pid_file.as_ref()) else {
            let is_being_written = self.pid_file.as_ref().is_some_and(|file| file.meta().age() < CLOCK_MARGIN);
            return if is_being_written { Err(Reason::Busy.because("its pid file is being written")) } else { Ok(()) };
        };
        match process::living(pid)? {
            Some(named) if named.start <= latest_writer(file.meta()) && could_be_daemon(&named) => {
                Err(Reason::Unidentified
                    .because(format!("its pid file names {} (pid {pid}), which nothing else ties to it", named.name)))
            }
            _ => Ok(()),
        }
    }
}

/// The latest start time that the writer of a file can have.
pub fn latest_writer(file: &Meta) -> Ticks {
    Ticks::ago(file.age()).plus(CLOCK_MARGIN)
}

/// A bare number, or an object with a `pid`.
pub fn parse_pid_file(bytes: &[u8]) -> Option<Pid> {
    let value: serde_json::Value = serde_json::from_str(&text::decode(bytes)?).ok()?;
    Pid::new(value.get("pid").unwrap_or(&value).as_u64()?)
}

/// Opens a folder of sockets, which is the user's own or a temp root.
pub fn open_folder(path: &Path, survey: &mut Survey) -> Option<Root> {
    let root = survey.trusted(path, Root::temp(path)).ok()??;
    survey.looked.push(root.path().to_owned());
    Some(root)
}

/// `path` as `daemon` sees it, which under `PrivateTmp=` is not what we do.
pub fn folder_of(daemon: &Stat, path: PathBuf) -> PathBuf {
    let theirs = command::as_seen_by(daemon.pid, &path);
    let id = |path: &Path| Meta::of(path).ok().map(|meta| meta.id);
    if id(&theirs).is_none_or(|theirs| Some(theirs) == id(&path)) { path } else { theirs }
}

/// Makes `daemon` the launch's main process. The ports that it is attached to count as its own for `[protect]`.
pub fn adopt(launch: &mut Launch, daemon: &Stat, context: &Context) {
    launch.noun = "daemon";
    launch.set_main(daemon.pid, Some(daemon.start), Command::Any);
    match connections(daemon, context) {
        Ok(connections) => launch.ports.extend(connections.iter().map(|connection| connection.remote.port())),
        Err(unknown) => launch.object(unknown),
    }
}

/// Says when an ownerless daemon may go: when what started it is gone, or when it has long been idle.
/// `ping_bytes` is the size of the keep-alive that it sends its browser.
pub fn set_terms(
    launch: &mut Launch,
    daemon: &Stat,
    environment: &Environment,
    session: &Session,
    ping_bytes: u64,
    context: &Context,
) -> Result<(), Finding> {
    let browsers = context.browsers()?;
    let mut visible = browsers.iter().filter(|browser| !command::is_headless(&browser.argv));
    // A fork of Chromium may have any name.
    let has_a_window = |child: &Stat| {
        process::argv(child.pid).is_ok_and(|argv| command::is_debuggable(&argv) && !command::is_headless(&argv))
    };
    let is_on_screen = visible.clone().any(|browser| browser.descends_from(daemon))
        || context.snapshot.tree()?.children(daemon.pid).any(has_a_window);
    if is_on_screen && !launch.stop.alone {
        return Err(Reason::Visible.because("its browser has a window"));
    }
    match starter::of(daemon, environment, context) {
        starter::Starter::Gone(what) => {
            launch.cause = Reason::StarterGone.because(format!("{what} is gone"));
            return Ok(());
        }
        starter::Starter::Alive(processes) => launch.vitals = processes,
    }
    let connections = connections(daemon, context)?;
    let sockets = if connections.is_empty() { Default::default() } else { context.snapshot.tcp_sockets(daemon.pid)? };
    let far_ends: Vec<Channel> = sockets
        .iter()
        .filter(|far| connections.iter().any(|near| near.remote == far.local))
        .map(|far| Channel::Socket(far.inode))
        .collect();
    if visible.any(|browser| {
        process::descriptors(browser.process.pid).is_ok_and(|open| far_ends.iter().any(|far| open.contains(far)))
    }) {
        return Err(Reason::Visible.because("it is attached to a browser that has a window"));
    }
    let (mut idle, mut counter) = activity::idleness(daemon, session, &connections, ping_bytes)?;
    let period = context.settings.idle_after;
    // Jobs may drive its browser directly, one after another. The daemon's own start leaves such a trace too.
    let mut own = browsers.iter().filter(|browser| !launch.stop.alone && browser.descends_from(daemon));
    if period > LINGERING && own.any(|browser| has_just_had_a_client(&browser.process, context)) {
        (idle, counter) = (idle.min(LINGERING), Some(process::now().0));
    }
    launch.cause =
        Reason::Idle.because(format!("it has had no client and no use for {}", text::span(period.max(idle))));
    launch.wait_for(
        period,
        idle,
        counter.map_or(Measure::Given, Measure::Counter),
        Reason::RecentlyUsed.because("it has not been provably idle for long enough"),
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_pid_file_is_a_positive_integer_in_either_form(pid in prop_oneof![-2..3_i64, any::<i64>(), 1..1_i64 << 31], ending in "(\r?\n)?") {
            for file in [format!("{pid}{ending}"), format!("\u{feff}{{\"pid\": {pid}, \"started\": 1.5}}{ending}")] {
                prop_assert_eq!(parse_pid_file(file.as_bytes()), Pid::new(pid));
            }
            prop_assert_eq!(parse_pid_file(format!("{pid}x").as_bytes()).or(parse_pid_file(b"true")), None);
        }
    }
}
