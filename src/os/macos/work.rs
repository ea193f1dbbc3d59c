//! What `libproc` counts of a process and its threads.

use std::io;

use libproc::pid_rusage::{RUsageInfoV4, pidrusage};
use libproc::proc_pid::{ListThreads, pidinfo};
use libproc::task_info::TaskInfo;
use libproc::thread_info::ThreadInfo;

use super::xnu::counts::{self, Counts, Thread};
use super::{list, to_io, until_nul};
use crate::os::process::{Activity, Pid, Work};

pub fn work(pid: Pid) -> io::Result<Work> {
    counts::work(counts_of(pid)?).ok_or_else(stopped)
}

/// Of the threads that have `threads` in their names or, if there are none, of all.
pub fn activity(pid: Pid, threads: &str) -> io::Result<Activity> {
    let describe = |info: ThreadInfo| Thread {
        name: until_nul(&info.pth_name).to_string_lossy().into_owned(),
        nanoseconds: info.pth_user_time + info.pth_system_time,
    };
    let all =
        list::<ListThreads>(pid)?.into_iter().map(|thread| pidinfo(pid.raw(), thread).map(describe).map_err(to_io));
    // One may have exited since.
    let all = all.filter(|thread| !thread.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound));
    let all: Vec<Thread> = all.collect::<io::Result<_>>()?;
    counts::activity(counts_of(pid)?, &all, threads).ok_or_else(stopped)
}

fn counts_of(pid: Pid) -> io::Result<Counts> {
    let task = pidinfo::<TaskInfo>(pid.raw(), 0).map_err(to_io)?;
    let usage = pidrusage::<RUsageInfoV4>(pid.raw()).map_err(to_io)?;
    Ok(Counts {
        time: usage.ri_user_time + usage.ri_system_time + usage.ri_child_user_time + usage.ri_child_system_time,
        calls: [task.pti_syscalls_unix, task.pti_syscalls_mach],
        switches: task.pti_csw,
        // The first counts writes to the cache too, but only for internal disks.
        bytes_stored: usage.ri_logical_writes.wrapping_add(usage.ri_diskio_byteswritten),
        lives_of_children: usage.ri_child_elapsed_abstime,
    })
}

fn stopped() -> io::Error {
    io::Error::other("it has done more than macOS can count")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_a_child_and_a_sleep_each_move_a_reading() {
        let read = || (work(Pid::own()).unwrap(), activity(Pid::own(), "").unwrap());
        let before = read();
        std::process::Command::new("sleep").arg("0.05").status().unwrap();
        let after = read();
        assert!(after.0.bytes_moved > before.0.bytes_moved && after.0.faults_of_children > before.0.faults_of_children);
        assert!(after.1.wakeups > before.1.wakeups);
    }
}
