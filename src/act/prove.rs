//! The checks that show that a launch's processes are gone.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::config::Settings;
use crate::decide::Condemned;
use crate::machine::{Channel, Stat, TcpState, View};
use crate::os::signal::Verified;
use crate::os::{net, patience};
use crate::sources::Context;

/// The oldest look at the machine on which a signal or a delete may begin to rest.
pub const FRESH: Duration = Duration::from_millis(250);

/// Hands out looks at the machine, so that launches that end together share one.
pub struct Views {
    settings: Arc<Settings>,
    latest: Mutex<Option<Arc<Context>>>,
    /// The last one whose processes were asked for.
    listed: Mutex<Option<Arc<View>>>,
}

impl Views {
    pub fn new(settings: &Arc<Settings>) -> Self {
        Self { settings: Arc::clone(settings), latest: Mutex::default(), listed: Mutex::default() }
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
