//! Ends launches, all at once, and proves that they are gone.

mod prove;
mod release;
mod remove;
mod stop;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::cloud::Trouble;
use crate::facts::Family;
use crate::launch::{Clients, Launch};
use crate::os::{fs, host, patience, process};
use prove::Lookout;
use stop::Stopping;

/// A teardown that makes no progress for this long is stuck in the kernel.
const STALL: Duration = Duration::from_secs(10);

/// A condemned launch, and what was noted about it before anything was touched.
pub struct Order {
    pub launch: Arc<Launch>,
    pub family: Family,
    /// The inodes of the sockets that it listens on.
    pub listeners: Vec<u64>,
    /// A browser that exits cleanly removes the link to its socket folder, but not the folder.
    pub socket_folders: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Proof {
    pub proved: bool,
    /// Processes that ended when asked.
    pub asked: usize,
    /// Processes that took SIGKILL.
    pub forced: usize,
    /// How many of those two kinds were found outside the tree.
    pub strays: usize,
    pub ms: u64,
    pub left_behind: Vec<String>,
    /// Cloud sessions that their provider has confirmed closed.
    pub released: usize,
    #[serde(skip)]
    pub freed: Size,
    #[serde(skip)]
    pub excuse: Option<Excuse>,
}

/// Why a teardown that is not proved does not count as a failure yet. All that is left is a cloud session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excuse {
    UnderWay,
    Outage,
}

/// What a launch takes up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub processes: usize,
    pub memory: u64,
    pub disk: u64,
    /// `disk` is a lower bound.
    pub disk_is_partial: bool,
    pub sessions: usize,
}

/// One proof for each order. All are asked before any is waited for, so stubborn ones share one `grace`.
/// Providers are waited for up to `cloud_wait`.
pub fn execute(orders: Vec<Order>, grace: Duration, cloud_wait: Duration) -> Vec<Proof> {
    let began = Instant::now();
    let launches: Vec<Arc<Launch>> = orders.iter().map(|order| Arc::clone(&order.launch)).collect();
    launches.iter().flat_map(|launch| &launch.remotes).for_each(release::begin);
    let living = orders.iter().filter(|order| !order.family.members.is_empty()).count();
    let asked: Vec<(String, (Order, Stopping))> = orders
        .into_iter()
        .map(|order| {
            let stopping = Stopping::begin(&order, grace);
            (order.launch.id.clone(), (order, stopping))
        })
        .collect();
    let lookout = Lookout::default();
    let proofs = patience::map(asked, workers(living), STALL, move |(order, stopping)| {
        // A daemon or a driver removes its browser's profile as it stops, which leaves nothing to count later.
        let is_served = order.launch.clients == Clients::Sockets && order.family.members.len() > 1;
        let before = if is_served { Size::of_folders(&order.launch, fs::MEASURED_IN_PASSING) } else { Size::default() };
        let mut proof = stopping.finish(&order, &lookout);
        if proof.left_behind.is_empty() {
            remove::folders(&order, &lookout, &mut proof);
        }
        if proof.left_behind.is_empty() && before.disk > proof.freed.disk {
            (proof.freed.disk, proof.freed.disk_is_partial) = (before.disk, before.disk_is_partial);
        }
        if proof.left_behind.is_empty() && order.launch.remotes.is_empty() {
            remove::files(&order.launch, &mut proof);
        }
        Proof { proved: proof.left_behind.is_empty(), ms: began.elapsed().as_millis() as u64, ..proof }
    });
    let stuck = || Proof {
        left_behind: vec!["the teardown got stuck; is its file system hanging?".to_owned()],
        ..Proof::default()
    };
    let mut proofs: Vec<Proof> = proofs.into_iter().map(|proof| proof.unwrap_or_else(stuck)).collect();
    let mut answered: Vec<&Launch> = Vec::new();
    for (launch, proof) in launches.iter().zip(&mut proofs).filter(|(launch, _)| !launch.remotes.is_empty()) {
        let troubles = release::await_all(&launch.remotes, began + cloud_wait);
        answered.extend(troubles.as_ref().map(|_| &**launch));
        add_releases(launch, troubles, proof);
        proof.ms = began.elapsed().as_millis() as u64;
    }
    answered.iter().for_each(|launch| release::forget(&launch.remotes));
    proofs
}

/// `troubles` is `None` while a provider has yet to answer.
fn add_releases(launch: &Launch, troubles: Option<Vec<Trouble>>, proof: &mut Proof) {
    let is_done_locally = proof.left_behind.is_empty();
    match troubles {
        None => {
            proof.excuse = is_done_locally.then_some(Excuse::UnderWay);
            proof.left_behind.push("its cloud session is still being released".to_owned());
        }
        Some(troubles) => {
            proof.released = launch.remotes.len() - troubles.len();
            proof.freed.sessions = proof.released;
            proof.excuse =
                (is_done_locally && troubles.iter().any(|trouble| trouble.is_outage)).then_some(Excuse::Outage);
            proof.left_behind.extend(troubles.into_iter().map(|trouble| trouble.message));
        }
    }
    if proof.left_behind.is_empty() {
        remove::files(launch, proof);
    }
    proof.proved = proof.left_behind.is_empty();
}

/// One for each launch that may have to be waited for, as far as the descriptors go.
fn workers(living: usize) -> usize {
    const DESCRIPTORS_EACH: usize = 64;
    (living + host::cores()).min(host::descriptor_limit() / DESCRIPTORS_EACH).clamp(1, 64)
}

impl Size {
    pub fn of_processes(members: &[process::Stat]) -> Self {
        Self {
            processes: members.len(),
            memory: members.iter().filter_map(|member| process::memory(member.pid).ok()).sum(),
            ..Self::default()
        }
    }

    /// Of the folders that go with `launch`, looking at no more than `entries` in each.
    pub fn of_folders(launch: &Launch, entries: u64) -> Self {
        let mut size = Self::default();
        for dir in launch.folders.iter().filter_map(|folder| folder.entry.as_ref()?.open().ok()) {
            let (disk, disk_is_partial) = fs::disk_usage(&dir, entries);
            size += Self { disk, disk_is_partial, ..Self::default() };
        }
        size
    }
}

impl std::ops::AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.processes += other.processes;
        self.memory += other.memory;
        self.disk += other.disk;
        self.disk_is_partial |= other.disk_is_partial;
        self.sessions += other.sessions;
    }
}
