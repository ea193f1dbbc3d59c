//! Who draws on a launch's displays. A browser that loses its display is slow to end, and saves nothing.

use super::clients;
use super::family::{self, Family};
use super::ports;
use crate::engines;
use crate::launch::Launch;
use crate::machine::{Fact, Fingerprint, Stat, View};

/// All empty for a launch without a display.
#[derive(Clone, Debug, Default)]
pub struct Displays {
    pub servers: Vec<Fingerprint>,
    /// The launch's own.
    pub browsers: Vec<Fingerprint>,
    /// The other processes that use the servers.
    pub outsiders: Vec<Fingerprint>,
}

pub(super) fn of(view: &View, launch: &Launch, family: &Family) -> Fact<Displays> {
    let servers: Vec<Stat> = family.members.iter().filter(|it| engines::is_display(&it.name)).cloned().collect();
    if servers.is_empty() {
        return Ok(Displays::default());
    }
    let is_a_browser = |it: &&Stat| family::is_a_browser(view, it.pid) && !family::is_helper(view, it.pid);
    let clients = clients::of(view, launch, family, &ports::servers(view, &servers)?)?;
    Ok(Displays {
        servers: servers.iter().map(Stat::fingerprint).collect(),
        browsers: family.members.iter().filter(is_a_browser).map(Stat::fingerprint).collect(),
        outsiders: clients.into_iter().filter_map(|client| client.process).collect(),
    })
}
