//! When a process's threads last ran, from the scheduler's books.

use std::io;
use std::time::Duration;

use procfs::process::Task;
use rustix::thread::{CpuSet, sched_setaffinity};

use super::process::{open, to_io};
use crate::os::process::{Activity, Pid};

/// Of the threads that have `threads` in their names or, if there are none, of all.
pub fn activity(pid: Pid, threads: &str) -> io::Result<Activity> {
    let all: Vec<Task> = open(pid)?.tasks().and_then(Iterator::collect).map_err(to_io)?;
    let (named, others): (Vec<Task>, Vec<Task>) =
        all.into_iter().partition(|task| task.stat().is_ok_and(|stat| stat.comm.contains(threads)));
    let mut activity = Activity { wakeups: 0, bytes_read: 0, asleep_for: Duration::MAX };
    for task in if named.is_empty() { others } else { named } {
        let (status, stat) = (task.status().map_err(to_io)?, task.stat().map_err(to_io)?);
        let switches = [status.voluntary_ctxt_switches, status.nonvoluntary_ctxt_switches];
        activity.wakeups += switches.into_iter().sum::<Option<u64>>().ok_or(io::ErrorKind::Unsupported)? + stat.utime;
        activity.bytes_read += task.io().map_or(0, |io| io.rchar);
        activity.asleep_for = activity.asleep_for.min(asleep_for(&task).unwrap_or_default());
    }
    Ok(activity)
}

/// Each core has a clock of its own, so a thread of ours reads it on the core on which that thread last ran.
fn asleep_for(task: &Task) -> Option<Duration> {
    let path = format!("/proc/{}/task/{}/sched", task.pid, task.tid);
    let (then, stat) = (last_ran(&path)?, task.stat().ok()?);
    let mut core = CpuSet::new();
    core.set(usize::try_from(stat.processor?).ok().filter(|&core| core < CpuSet::MAX_CPU)?);
    let read = move || sched_setaffinity(None, &core).ok().and_then(|()| last_ran("/proc/thread-self/sched"));
    let now = std::thread::Builder::new().spawn(read).ok()?.join().ok()??;
    let has_not_moved = stat.state != 'R' && last_ran(&path) == Some(then);
    now.checked_sub(then).filter(|_| has_not_moved)
}

fn last_ran(path: &str) -> Option<Duration> {
    let books = std::fs::read_to_string(path).ok()?;
    let (_, value) = books.lines().find(|line| line.starts_with("se.exec_start"))?.split_once(':')?;
    let millis: u64 = value.trim().split_once('.')?.0.parse().ok()?;
    (millis > 0).then(|| Duration::from_millis(millis))
}
