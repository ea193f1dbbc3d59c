//! The table of all processes. A service keeps it between looks, and reads again only what can have changed: a process
//! that has not run since is as it was, unless another has done something to it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::column::{column_of, listing};
use super::process::{self, Pid, Stat};
use super::{Fact, patience};

const WORTH_A_THREAD: usize = 512;

/// In the order of their pids. A zombie is left out.
pub type Processes = Arc<Vec<(Pid, Stat)>>;

#[derive(Clone, Default)]
struct Table {
    processes: Processes,
    /// For each of them: its time on a core, just before it was read.
    clocks: Arc<[Option<Duration>]>,
}

/// `None` while each look reads all.
static KEPT: Mutex<Option<Table>> = Mutex::new(None);

/// For a process that will look more than once. It has no effect where the clocks would not show a brief run.
pub fn keep_between_looks() {
    if process::has_exact_clocks() {
        patience::lock(&KEPT).get_or_insert_default();
    }
}

pub fn processes() -> Fact<Processes> {
    let Some(earlier) = patience::lock(&KEPT).clone() else {
        return Ok(Arc::new(column_of(listing()?, "stat", living)?));
    };
    let (pids, unchanged) = match earlier.processes.len() {
        ..WORTH_A_THREAD => (listing(), earlier.unchanged()),
        _ => patience::beside(listing, || earlier.unchanged()),
    };
    let (mut rows, mut unread) = (Vec::<(Option<Duration>, Stat)>::new(), Vec::<Pid>::new());
    for pid in pids? {
        match earlier.index_of(pid).filter(|&index| unchanged[index]) {
            Some(index) => rows.push((earlier.clocks[index], earlier.processes[index].1.clone())),
            None => unread.push(pid),
        }
    }
    let read = |pid: Pid| {
        let clock = process::cpu_time(pid);
        Ok(living(pid)?.map(|stat| (clock, stat)))
    };
    rows.extend(column_of(unread, "stat", read)?.into_iter().map(|(_, row)| row));
    rows.sort_by_key(|(_, stat)| stat.pid);
    let clocks = rows.iter().map(|(clock, _)| *clock).collect();
    let processes: Processes = Arc::new(rows.into_iter().map(|(_, stat)| (stat.pid, stat)).collect());
    *patience::lock(&KEPT) = Some(Table { processes: Arc::clone(&processes), clocks });
    Ok(processes)
}

fn living(pid: Pid) -> std::io::Result<Option<Stat>> {
    Ok(process::visible_stat(pid)?.filter(|stat| !stat.zombie))
}

impl Table {
    fn index_of(&self, pid: Pid) -> Option<usize> {
        self.processes.binary_search_by_key(&pid, |(pid, _)| *pid).ok()
    }

    /// For each process, whether its row still holds.
    fn unchanged(&self) -> Vec<bool> {
        let is_still =
            |((pid, _), then): (&(Pid, Stat), &Option<Duration>)| then.is_some() && process::cpu_time(*pid) == *then;
        let still: Vec<bool> = self.processes.iter().zip(&*self.clocks).map(is_still).collect();
        let mut has_died: Vec<Option<bool>> = vec![None; still.len()];
        let mut is_left_alone = |child: &Stat, parent: Pid| match self.index_of(parent) {
            Some(parent) if still[parent] => true,
            // Until a child runs a program of its own, its parent can move it to another process group.
            Some(parent) if !child.is_a_mere_fork => {
                let is_gone = || !matches!(self.processes[parent].1.fingerprint().living(), Ok(Some(_)));
                !*has_died[parent].get_or_insert_with(is_gone)
            }
            _ => false,
        };
        // A terminal can hang up, and one that was waiting for a core may have been stopped.
        let holds = |((_, stat), is_still): (&(Pid, Stat), &bool)| {
            *is_still && !stat.has_terminal && !stat.running && stat.parent.is_none_or(|it| is_left_alone(stat, it))
        };
        self.processes.iter().zip(&still).map(holds).collect()
    }
}
