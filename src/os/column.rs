//! Reads one thing from every process, on several cores, and without waiting for one that is stuck.

use std::time::Duration;
use std::{fmt, io};

use itertools::Itertools;

use super::process::{self, Pid};
use super::{Fact, Unknown, fence, host, patience, visible};

const STUCK_PROCESS: Duration = Duration::from_secs(1);

/// It is put into words only if it gets stuck.
#[derive(Clone, Copy)]
struct Cell(&'static str, Pid);

impl fmt::Display for Cell {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of {}", self.0, self.1)
    }
}

/// In the order of their pids. A process that is gone, closed to us or stuck is left out, as on every real machine;
/// our own lack of descriptors makes the whole column unknown.
pub fn column<R: Send + 'static>(
    what: &'static str,
    read: impl Fn(Pid) -> io::Result<Option<R>> + Send + Sync + 'static,
) -> Fact<Vec<(Pid, R)>> {
    column_of(listing()?, what, read)
}

pub fn listing() -> Fact<Vec<Pid>> {
    let pids = process::pids().map_err(|error| Unknown::reading("the list of processes", error))?;
    Ok(pids.into_iter().filter(|pid| fence::shows(*pid)).collect())
}

pub fn column_of<R: Send + 'static>(
    pids: Vec<Pid>,
    what: &'static str,
    read: impl Fn(Pid) -> io::Result<Option<R>> + Send + Sync + 'static,
) -> Fact<Vec<(Pid, R)>> {
    let keyed = pids.into_iter().sorted_unstable().map(|pid| (Cell(what, pid), pid)).collect();
    let row =
        move |pid: Pid| Ok(visible(format_args!("each process's {what}"), read(pid))?.flatten().map(|it| (pid, it)));
    patience::map(keyed, host::cores().min(4), STUCK_PROCESS, row).into_iter().flatten().flatten_ok().collect()
}

/// For a test that never waits, which spares each pid the cost of being watched.
pub fn those_that(pids: &[Pid], pass: fn(Pid) -> bool) -> Vec<Pid> {
    const LEAST_FOR_A_THREAD: usize = 256;
    let mut shares = pids.chunks(pids.len().div_ceil(host::cores().min(4)).max(LEAST_FOR_A_THREAD));
    let sift = move |share: &[Pid]| share.iter().copied().filter(|pid| pass(*pid)).collect_vec();
    std::thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let helpers = shares.map(|share| (share, std::thread::Builder::new().spawn_scoped(scope, move || sift(share))));
        let helpers = helpers.collect_vec();
        let theirs = helpers
            .into_iter()
            .flat_map(|(share, helper)| helper.ok().and_then(|it| it.join().ok()).unwrap_or_else(|| sift(share)));
        sift(own).into_iter().chain(theirs).collect()
    })
}
