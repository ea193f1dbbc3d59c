//! The checks that show that a launch's processes are gone.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::Order;
use crate::facts::Census;
use crate::os::net::{self, TcpState};
use crate::os::patience;
use crate::os::process::{Channel, Stat};
use crate::os::signal::Verified;

/// Hands out looks at the machine, so that launches that end together share one.
#[derive(Default)]
pub struct Lookout(Mutex<Option<Arc<Census>>>);

impl Lookout {
    /// A look that began no earlier than `moment`.
    pub fn after(&self, moment: Instant) -> Arc<Census> {
        let mut latest = patience::lock(&self.0);
        latest.take_if(|census| census.snapshot.taken < moment);
        Arc::clone(latest.get_or_insert_with(|| Arc::new(Census::fresh())))
    }
}

/// What is left of the launch's processes and listening sockets, in words.
pub fn processes_gone(order: &Order, members: &[Stat], census: &Census) -> Vec<String> {
    let survivor = |member: &Stat| match Verified::new(member.fingerprint()) {
        Ok(None) => None,
        Ok(Some(_)) => Some(format!("{} (pid {}) is still there after SIGKILL", member.name, member.pid)),
        Err(why) => Some(format!("{} was not signalled: {why}", member.name)),
    };
    let mut left: Vec<String> = members.iter().filter_map(survivor).collect();
    if !left.is_empty() || order.listeners.is_empty() {
        return left;
    }
    // The same socket, not the same port: somebody else may have taken the port since.
    match net::tcp_listeners() {
        Ok(sockets) => {
            let open = sockets
                .iter()
                .filter(|socket| socket.state == TcpState::Listening && order.listeners.contains(&socket.inode));
            left.extend(open.map(|socket| {
                let holder =
                    census.snapshot.holders(Channel::Socket(socket.inode)).ok().and_then(|holders| holders.first());
                let by = holder.map_or_else(String::new, |pid| format!(", by pid {pid}"));
                format!("its port {} is still listened on{by}", socket.local.port())
            }));
        }
        Err(error) => left.push(format!("its ports could not be checked: {error}")),
    }
    left
}
