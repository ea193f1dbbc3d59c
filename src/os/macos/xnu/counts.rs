//! Readings that every use of a process moves, from what XNU counts.

use std::time::Duration;

use crate::os::process::{Activity, Work};

/// From `proc_taskinfo` and `rusage_info_v4`.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// With that of the children that it has waited for, in Mach's units.
    pub time: u64,
    /// Unix and Mach ones.
    pub calls: [i32; 2],
    pub switches: i32,
    pub bytes_stored: u64,
    /// For how long the children that it has waited for have lived.
    pub lives_of_children: u64,
}

pub struct Thread {
    pub name: String,
    pub nanoseconds: u64,
}

/// Bytes that are read and written are not counted, so each system call stands for one.
pub fn work(counts: Counts) -> Option<Work> {
    Some(Work {
        // Never less than the truth: this is Apple silicon's unit, and Intel's is a nanosecond.
        cpu: Duration::from_nanos(counts.time.saturating_mul(125) / 3),
        bytes_moved: moving(counts.calls[0])? + moving(counts.calls[1])?,
        bytes_stored: counts.bytes_stored,
        faults_of_children: counts.lives_of_children,
    })
}

/// Of the threads that have `wanted` in their names or, if there are none, of all. Nothing dates a thread's last run.
pub fn activity(counts: Counts, threads: &[Thread], wanted: &str) -> Option<Activity> {
    let named = threads.iter().filter(|thread| !wanted.is_empty() && thread.name.contains(wanted));
    let wakeups = named.map(|thread| thread.nanoseconds).reduce(u64::wrapping_add).or(moving(counts.switches))?;
    Some(Activity { wakeups, bytes_read: 0, asleep_for: Duration::ZERO })
}

/// The kernel's counts stop at their largest value, where any use would look like rest.
fn moving(count: i32) -> Option<u64> {
    u64::try_from(count).ok().filter(|_| count < i32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_has_stopped_is_no_reading() {
        let moved = |calls| work(Counts { calls, ..Counts::default() }).map(|work| work.bytes_moved);
        assert_eq!([[5, 2], [i32::MAX, 2], [5, i32::MAX], [-1, 2]].map(moved), [Some(7), None, None, None]);
        assert!(activity(Counts { switches: i32::MAX, ..Counts::default() }, &[], "").is_none());
    }

    #[test]
    fn a_second_of_computing_is_never_less() {
        assert_eq!(work(Counts { time: 24_000_000, ..Counts::default() }).unwrap().cpu, Duration::from_secs(1));
    }

    #[test]
    fn the_threads_that_take_commands_are_read_or_else_all() {
        let threads = [("main", 900), ("CommandReader", 20), ("CommandWriter", 3)];
        let threads = threads.map(|(name, nanoseconds)| Thread { name: name.to_owned(), nanoseconds });
        let read = |wanted| activity(Counts { switches: 7, ..Counts::default() }, &threads, wanted).unwrap();
        assert_eq!(["Command", "Socket", ""].map(|wanted| read(wanted).wakeups), [23, 7, 7]);
        assert_eq!(read("Command").asleep_for, Duration::ZERO);
    }
}
