//! What daemons with a socket and no owner have in common: how one is identified, and when it is an orphan.

mod session;
mod starter;

use std::path::PathBuf;

pub use session::{Session, parse_pid_file};

use super::browsers::{self, Browser};
use super::{Context, displays};
use crate::launch::{Cause, DaemonGauge, Doubt, Gauge, Sure, Terms};
use crate::machine::{Fact, Pid, Stat, View, seen_by};
use crate::tools::Pane;
use crate::{engines, text};

/// How a kind of daemon treats its browser.
pub struct Habits {
    /// The size of the keep-alive that it sends.
    pub ping_bytes: u64,
    /// Otherwise it only attaches to one.
    pub starts_its_browser: bool,
}

/// `path` as `daemon` sees it, which under `PrivateTmp=` is not what we do.
pub fn folder_of(view: &View, daemon: &Stat, path: PathBuf) -> PathBuf {
    let theirs = seen_by(daemon.pid, &path);
    if view.id_of(&theirs).is_none_or(|theirs| Some(theirs) == view.id_of(&path)) { path } else { theirs }
}

/// They count as its own for `[protect]`.
pub fn attached_ports(view: &View, daemon: &Stat) -> Fact<Vec<u16>> {
    Ok(view.connections(daemon.pid)?.iter().map(|connection| connection.remote.port()).collect())
}

/// When an ownerless daemon may go: when what started it is gone, or when it has long been idle.
pub fn terms(context: &Context, daemon: &Stat, session: &Session, habits: &Habits) -> Sure<Terms> {
    let (view, running) = (&*context.view, browsers::running(context)?);
    let own: Vec<&Browser> = browsers::under(&running, daemon, view).filter(|_| habits.starts_its_browser).collect();
    // A fork of a browser may have any name.
    let is_visible = |browser: &Stat| displays::is_visible(view, browser.pid);
    let has_a_window = |it: &Stat| view.argv(it.pid).is_ok_and(|argv| engines::is_debuggable(&argv)) && is_visible(it);
    if own.iter().any(|browser| is_visible(&browser.process))
        || (habits.starts_its_browser && view.tree()?.children(daemon.pid).any(has_a_window))
    {
        return Err(Doubt::Visible.because("its browser has a window"));
    }
    let pane = Pane::of(&view.environment(daemon.pid).unwrap_or_default());
    let remains = pane.as_ref().and_then(|pane| starter::remains_of(view, pane, daemon));
    if let (Some(Pane { id, .. }), Some([])) = (pane, remains.as_deref()) {
        return Ok(Terms::of(Cause::StarterGone.because(format!("the tmux pane that started it ({id}) is gone"))));
    }
    let watched = remains.unwrap_or_default();
    let windows: Vec<Pid> = running.iter().filter(|it| is_visible(&it.process)).map(|it| it.process.pid).collect();
    if !windows.is_empty() && view.upstream(daemon.pid)?.iter().flatten().any(|pid| windows.contains(pid)) {
        let doubt = Doubt::Visible.because("it is attached to a browser that has a window");
        return Ok(Terms { watched, ..Terms::doubtful(doubt) });
    }
    let period = context.settings.idle_after;
    let dates = session.socket.iter().chain(&session.pid_file).map(|file| file.meta().modified);
    let gauge = Gauge::Daemon(Box::new(DaemonGauge {
        pid: daemon.pid,
        ping_bytes: habits.ping_bytes,
        browsers: own.iter().map(|browser| browser.process.fingerprint()).collect(),
        socket: session.socket.clone(),
        files_written: dates.fold(std::time::UNIX_EPOCH, Ord::max),
    }));
    let cause = Cause::Idle.because(format!("it has had no client and no use for {}", text::span(period)));
    Ok(Terms { watched, ..Terms::of(cause) }.after(period, gauge, "it has not been provably idle for long enough"))
}
