//! What this kernel offers, for `reaper doctor`.

use super::handle::Handle;
use crate::os::host::Feature;
use crate::os::process::Pid;

pub fn features() -> Vec<Feature> {
    let fix = || "run reaper outside any sandbox".to_owned();
    let kqueue = Handle::open(Pid::own()).map(drop);
    let sockets = super::net::tcp_sockets(Pid::own()).map(drop);
    vec![
        Feature::new("kqueue", kqueue, "owners' exits and new records are only seen on the schedule", fix()),
        Feature::new("socket information", sockets, "browsers that could have a client are refused", fix()),
    ]
}

/// The allocator hands freed pages back by itself.
pub fn release_memory() {}

pub fn share_one_heap() {}
