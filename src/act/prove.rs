//! The later looks at the machine: that a launch is still unused, and that its processes are gone.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::config::Settings;
use crate::decide::Condemned;
use crate::machine::{Channel, EarlyReferences, Fact, Fingerprint, Stat, TcpState, View};
use crate::os::signal::{self, Verified};
use crate::os::{net, patience};
use crate::sources::{Context, owned_records};

/// The oldest look at the machine on which a signal or a delete may begin to rest.
pub const FRESH: Duration = Duration::from_millis(250);

/// Hands out looks at the machine, so that launches that end together share one.
pub struct Views {
    settings: Arc<Settings>,
    latest: Mutex<Option<Arc<Context>>>,
    /// The last one whose processes were asked for.
    listed: Mutex<Option<Arc<View>>>,
    early: OnceLock<Option<EarlyReferences>>,
    is_early_one_taken_up: AtomicBool,
}

impl Views {
    pub fn new(settings: &Arc<Settings>) -> Self {
        let (latest, listed, early, is_early_one_taken_up) = Default::default();
        Self { settings: Arc::clone(settings), latest, listed, early, is_early_one_taken_up }
    }

    /// Waits with `stop`. Meanwhile, the first launch with a folder reads what all other processes refer to.
    pub fn while_stopping<R>(&self, condemned: &Condemned, stop: impl FnOnce() -> R) -> R {
        /// Nothing is gained beside a process that exits at once.
        const AT_ONCE: Duration = Duration::from_millis(2);
        let (members, folders) = (&condemned.family().members, &condemned.launch().parts.folders);
        let has_both = !members.is_empty() && folders.iter().any(|folder| folder.entry().is_some());
        if !has_both || self.is_early_one_taken_up.swap(true, Relaxed) {
            return stop();
        }
        let read = || EarlyReferences::read(members.iter().map(|member| member.pid).collect());
        let is_slow = || !signal::await_exit(members[0].fingerprint(), Instant::now() + AT_ONCE);
        patience::beside(stop, || self.early.get_or_init(|| is_slow().then(read).flatten())).0
    }

    /// One that began no earlier than `moment`, for asking who uses a folder.
    pub fn of_references(&self, moment: Instant) -> Arc<Context> {
        let early = self.early.get_or_init(|| None).as_ref().filter(|early| early.finished.elapsed() < FRESH);
        let look = self.since(moment);
        early.into_iter().for_each(|early| look.view.build_on(early));
        look
    }

    /// One that began no earlier than `moment`.
    pub fn since(&self, moment: Instant) -> Arc<Context> {
        let mut latest = patience::lock(&self.latest);
        latest.take_if(|look| look.view.taken < moment);
        Arc::clone(latest.get_or_insert_with(|| Context::live(&self.settings)))
    }

    /// A new one. All who come while processes are being listed wait for that to end, and then share the next one.
    pub fn of_processes(&self) -> Arc<View> {
        let (moment, under_way) = (Instant::now(), patience::lock(&self.listed).clone());
        let _ = under_way.map(|view| view.tree());
        let view = Arc::clone(&self.since(moment).view);
        *patience::lock(&self.listed) = Some(Arc::clone(&view));
        let _ = view.tree();
        view
    }
}

/// Who has begun to use it since its verdict, in words.
pub fn new_use(
    condemned: &Condemned,
    later: &Arc<Context>,
    members: &[Stat],
    asked: &HashSet<Fingerprint>,
) -> Fact<Option<String>> {
    let client = condemned.new_client(&later.view, members, asked)?;
    Ok(client.or_else(|| condemned.new_owner(&later.view, &owned_records(later))))
}

/// What is left of the launch's processes and listening sockets, in words.
pub fn processes_gone(condemned: &Condemned, members: &[Stat], view: &View) -> Vec<String> {
    let survivor = |member: &Stat| match Verified::new(member.fingerprint()) {
        Ok(None) => None,
        Ok(Some(_)) => Some(format!("{} (pid {}) is still there after SIGKILL", member.name, member.pid)),
        Err(why) => Some(format!("{} was not signalled: {why}", member.name)),
    };
    let mut left: Vec<String> = members.iter().filter_map(survivor).collect();
    if !left.is_empty() || condemned.listeners.is_empty() {
        return left;
    }
    // The same socket, not the same port: somebody else may have taken the port since.
    let sockets = match net::tcp_listeners() {
        Ok(sockets) => sockets,
        Err(error) => return vec![format!("its ports could not be checked: {error}")],
    };
    for socket in sockets.iter().filter(|socket| socket.state == TcpState::Listening) {
        if condemned.listeners.contains(&socket.inode) {
            let holder = view.holders(Channel::Socket(socket.inode)).ok().and_then(|holders| holders.first().copied());
            let by = holder.map_or_else(String::new, |pid| format!(", by pid {pid}"));
            left.push(format!("its port {} is still listened on{by}", socket.local.port()));
        }
    }
    left
}
