//! Reads one thing from every process, on several cores, and without waiting for one that is stuck.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::process::{self, Pid};
use super::{Fact, Unknown, host, is_exhaustion, patience};

const CHUNK: usize = 256;
const STUCK_PROCESS: Duration = Duration::from_secs(1);

/// In the order of their pids. A process that is gone, closed to us or stuck is left out, as on every real machine;
/// our own lack of descriptors makes the whole column unknown.
pub fn column<R: Send + 'static>(
    what: &str,
    read: impl Fn(Pid) -> io::Result<Option<R>> + Send + Sync + 'static,
) -> Fact<Vec<(Pid, R)>> {
    let mut pids = process::pids().map_err(|error| Unknown::reading("the list of processes", error))?;
    pids.sort_unstable();
    let read = Arc::new(read);
    let read_chunks = |pids: &[Pid], size: usize| {
        let read = Arc::clone(&read);
        let key = |chunk: &[Pid]| format!("{what} of {}+{}", chunk[0], chunk.len());
        let chunks: Vec<(String, Vec<Pid>)> = pids.chunks(size).map(|chunk| (key(chunk), chunk.to_vec())).collect();
        patience::map(chunks, host::cores().min(4), STUCK_PROCESS, move |chunk| read_each(&chunk, &*read))
    };
    let mut column: Vec<(Pid, R)> = Vec::new();
    for (chunk, rows) in pids.chunks(CHUNK).zip(read_chunks(&pids, CHUNK)) {
        let parts = if rows.is_some() { vec![rows] } else { read_chunks(chunk, 1) };
        for rows in parts.into_iter().flatten() {
            column.extend(rows.map_err(|error| Unknown::reading(format_args!("each process's {what}"), error))?);
        }
    }
    Ok(column)
}

fn read_each<R>(pids: &[Pid], read: &impl Fn(Pid) -> io::Result<Option<R>>) -> io::Result<Vec<(Pid, R)>> {
    let mut rows: Vec<(Pid, R)> = Vec::new();
    for &pid in pids {
        patience::progress()?;
        match read(pid) {
            Ok(Some(row)) => rows.push((pid, row)),
            Err(error) if is_exhaustion(&error) => return Err(error),
            _ => {}
        }
    }
    Ok(rows)
}
