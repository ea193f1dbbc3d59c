//! Process facts from `/proc`. The files that a sweep reads by the thousand are read as bytes, with
//! one open and one read each.

use std::ffi::OsString;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use itertools::Itertools;
use procfs::process::{FDTarget, MountInfo, Process, StatFlags, Task};
pub use procfs::ticks_per_second;
use procfs::{FromRead, ProcError};
use rustix::fs::{Access, AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::os::argv::Argv;
use crate::os::host::Scope;
use crate::os::process::{Activity, Channel, Descriptors, Mount, Pid, Stat, Ticks, Work};
use crate::os::{Fact, Unknown};

/// Ticks since boot do not drift.
pub const START_SLACK: u64 = 0;

const LONGEST_BLOCK: usize = 1 << 20;

pub fn now() -> Ticks {
    use nix::time::{ClockId, clock_gettime};
    let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default();
    Ticks(0).plus(uptime)
}

pub fn scope() -> Fact<Scope> {
    let read = || -> io::Result<Scope> {
        let boot = procfs::sys::kernel::random::boot_id().map_err(to_io)?;
        proc_dir()?;
        Ok(Scope { namespace: Some(std::fs::metadata("/proc/self/ns/pid")?.ino()), boot: boot.trim().to_owned() })
    };
    read().map_err(|error| Unknown::reading("this PID namespace and boot from /proc", error))
}

pub fn pids() -> io::Result<Vec<Pid>> {
    let entries = rustix::fs::Dir::read_from(proc_dir()?)?;
    Ok(entries.filter_map_ok(|entry| Pid::parse(entry.file_name().to_str().ok()?)).try_collect()?)
}

pub fn stat(pid: Pid) -> io::Result<Option<Stat>> {
    match read(pid, "stat", 1024) {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::SRCH)) => Ok(None),
        line => parse_stat(&line?).map(Some),
    }
}

fn parse_stat(line: &[u8]) -> io::Result<Stat> {
    let stat = procfs::process::Stat::from_read(line).map_err(to_io)?;
    Ok(Stat {
        pid: Pid::new(stat.pid).ok_or(io::ErrorKind::InvalidData)?,
        start: Ticks(stat.starttime),
        parent: Pid::new(stat.ppid),
        group: Pid::new(stat.pgrp),
        session: Pid::new(stat.session),
        name: stat.comm,
        // A process whose first thread has exited shows as a zombie while its other threads run.
        zombie: matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1,
        stopped: matches!(stat.state, 'T' | 't'),
        running: matches!(stat.state, 'R' | 'D'),
        has_terminal: stat.tty_nr != 0,
        ignores_hang_up: stat.sigignore & (1 << (nix::libc::SIGHUP - 1)) != 0,
        is_a_mere_fork: stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0,
    })
}

/// The short name, which costs less than the rest of `stat`.
pub fn name(pid: Pid) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read(pid, "comm", 64)?).trim_end_matches('\n').to_owned())
}

/// Of all its threads, so far. It costs one call, and reads no file.
pub fn cpu_time(pid: Pid) -> Option<Duration> {
    /// As `clock_getcpuclockid` makes it, which spends a second call on checking the pid.
    const SCHEDULERS_CLOCK: i32 = 2;
    nix::time::ClockId::from_raw((!pid.raw() << 3) | SCHEDULERS_CLOCK).now().ok().map(Duration::from)
}

/// As far as they can be seen. One that is born or orphaned meanwhile may be missed.
pub fn children(pid: Pid) -> Vec<Pid> {
    let of_thread = |task: Task| task.children().ok();
    let threads = open(pid).ok().and_then(|process| process.tasks().ok()).into_iter().flatten().flatten();
    match threads.filter_map(of_thread).reduce(|all, more| [all, more].concat()) {
        Some(children) => children.into_iter().filter_map(Pid::new).collect(),
        // Not every kernel is built with that list.
        None if !Path::new("/proc/thread-self/children").exists() => {
            let is_a_child = |it: &Pid| stat(*it).is_ok_and(|it| it.is_some_and(|it| it.parent == Some(pid)));
            pids().unwrap_or_default().into_iter().filter(is_a_child).collect()
        }
        None => Vec::new(),
    }
}

/// Threads take their ids from the same numbers as processes.
pub fn is_a_thread(pid: Pid) -> bool {
    read(pid, "status", 512).is_ok_and(|status| field(&status, "Tgid:") != [i64::from(pid.raw())])
}

/// Files that are read several times a second, and so stay open.
pub struct Counters([Option<std::fs::File>; 2]);

impl Counters {
    pub fn open() -> Self {
        Self(["/proc/loadavg", "/proc/net/snmp"].map(|path| std::fs::File::open(path).ok()))
    }

    pub fn newest_pid(&self) -> Option<Pid> {
        Pid::parse(Self::read(self.0[0].as_ref()?, &mut [0; 128])?.rsplit(' ').next()?)
    }

    /// How many have been accepted, and how many are open.
    pub fn connections(&self) -> Option<[u64; 2]> {
        let mut buffer = [0; 4096];
        let lines = Self::read(self.0[1].as_ref()?, &mut buffer)?.lines().filter(|line| line.starts_with("Tcp:"));
        let (names, values) = lines.map(str::split_whitespace).collect_tuple()?;
        let wanted = names.zip(values).filter(|(name, _)| ["PassiveOpens", "CurrEstab"].contains(name));
        wanted.filter_map(|(_, value)| value.parse().ok()).collect_array()
    }

    fn read<'a>(file: &std::fs::File, buffer: &'a mut [u8]) -> Option<&'a str> {
        let length = file.read_at(buffer, 0).ok()?;
        str::from_utf8(&buffer[..length]).ok()
    }
}

/// The real user id. The owner of `/proc/<pid>` would not do: it is root for a sandboxed renderer's files.
pub fn user(pid: Pid) -> io::Result<u32> {
    let uids = field(&read(pid, "status", 512)?, "Uid:");
    uids.first().map(|&uid| uid as u32).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Those that it has a handler for. The lowest bit is signal 1.
pub fn caught_signals(pid: Pid) -> io::Result<u64> {
    Ok(Process::new(pid.raw()).and_then(|process| process.stat()).map_err(to_io)?.sigcatch)
}

/// The pid by which a process in a container knows itself. `None` for one of our own namespace.
pub fn inner_pid(pid: Pid) -> io::Result<Option<Pid>> {
    let pids = field(&read(pid, "status", LONGEST_BLOCK)?, "NSpid:");
    Ok(pids.into_iter().skip(1).next_back().and_then(Pid::new))
}

/// The id of its first mount, which no other mount namespace has. Unlike `ns/mnt`, anybody may read it.
pub fn mount_table_id(pid: Pid) -> io::Result<Option<i64>> {
    of_a_live_thread(pid, |thread| Ok(field(&read(thread, "mountinfo", 16)?, "").first().copied()), Option::is_none)
}

pub fn mounts(pid: Pid) -> io::Result<Vec<Mount>> {
    let mut table: Vec<u8> = Vec::new();
    open_file(live_thread(pid), "mountinfo")?.read_to_end(&mut table)?;
    let table = String::from_utf8_lossy(&table);
    let mounts = table.lines().filter_map(|line| MountInfo::from_line(line).ok());
    let unescaped =
        |path: &str| path.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\");
    let layers = |info: &MountInfo| {
        let options = info.super_options.iter().filter(|(name, _)| info.fs_type == "overlay" && name.contains("dir"));
        options.flat_map(|(_, list)| list).flat_map(|list| list.split(':')).map(|it| unescaped(it).into()).collect()
    };
    let describe = |info: MountInfo| Mount {
        layers: layers(&info),
        root: unescaped(&info.root).into(),
        place: unescaped(&info.mount_point.to_string_lossy()).into(),
        device: info.majmin,
    };
    Ok(mounts.filter(|info| !info.root.ends_with("//deleted")).map(describe).collect())
}

pub fn argv(pid: Pid) -> io::Result<Argv> {
    of_a_live_thread(pid, |thread| read(thread, "cmdline", LONGEST_BLOCK), Vec::is_empty).map(Argv::new)
}

pub fn variables(pid: Pid) -> io::Result<Vec<u8>> {
    of_a_live_thread(pid, |thread| read(thread, "environ", LONGEST_BLOCK), Vec::is_empty)
}

pub fn cwd(pid: Pid) -> io::Result<PathBuf> {
    read_link(pid, "cwd")
}

/// Under which `/proc` shows the memory, files and namespaces of a process: a first thread that has exited has none.
pub(super) fn live_thread(pid: Pid) -> Pid {
    let is_live = |thread: &Pid| rustix::fs::access(format!("/proc/{thread}/net/unix"), Access::EXISTS).is_ok();
    let later = || open(pid).ok()?.tasks().ok()?.flatten().filter_map(|task| Pid::new(task.tid)).find(is_live);
    if is_live(&pid) { pid } else { later().unwrap_or(pid) }
}

/// Finding that thread costs as much as most reads, so the first one is tried first.
fn of_a_live_thread<T>(pid: Pid, read: impl Fn(Pid) -> io::Result<T>, is_empty: fn(&T) -> bool) -> io::Result<T> {
    let first = read(pid);
    let later = (!first.as_ref().is_ok_and(|read| !is_empty(read))).then(|| live_thread(pid));
    later.filter(|later| *later != pid).map_or(first, read)
}

pub fn program(pid: Pid) -> io::Result<PathBuf> {
    read_link(pid, "exe")
}

pub fn file_at(pid: Pid, number: i32) -> io::Result<PathBuf> {
    read_link(pid, &format!("fd/{number}"))
}

/// A path that leads to what `path` is for `pid`: a snap has a `/tmp` of its own.
pub fn seen_by(pid: Pid, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{}/root", live_thread(pid))).join(path.strip_prefix("/").unwrap_or(path))
}

/// Whether every path leads to the same for it as for us. No two mount namespaces have a mount in common.
pub fn shares_our_root(pid: Pid) -> bool {
    let root = |of: &str| {
        let wanted = StatxFlags::MNT_ID | StatxFlags::INO;
        let root = rustix::fs::statx(proc_dir().ok()?, format!("{of}/root"), AtFlags::STATX_DONT_SYNC, wanted).ok()?;
        StatxFlags::from_bits_retain(root.stx_mask).contains(wanted).then_some((root.stx_mnt_id, root.stx_ino))
    };
    static OURS: OnceLock<Option<(u64, u64)>> = OnceLock::new();
    OURS.get_or_init(|| root("self")).is_some_and(|ours| root(&pid.to_string()) == Some(ours))
}

/// By how many ticks its time namespace shifts the start times that it reads. Rounded down, so that a start time
/// that is worked back from it is never too early, which would look like a reused pid.
pub fn clock_offset(pid: Pid) -> io::Result<i64> {
    let parts = field(&read(live_thread(pid), "timens_offsets", 512)?, "boottime");
    let [seconds, nanos] = parts[..] else { return Err(io::ErrorKind::InvalidData.into()) };
    Ok(seconds * ticks_per_second() as i64 + nanos * ticks_per_second() as i64 / 1_000_000_000)
}

/// Resident bytes that are backed by no file: what ending the process gives back for sure.
pub fn memory(pid: Pid) -> io::Result<u64> {
    let pages = open(live_thread(pid))?.statm().map_err(to_io)?;
    Ok(pages.resident.saturating_sub(pages.shared) * procfs::page_size())
}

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

pub fn work(pid: Pid) -> io::Result<Work> {
    let (stat, io) = open(pid).and_then(|it| Ok((it.stat().map_err(to_io)?, it.io().map_err(to_io)?)))?;
    let ticks = (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime);
    Ok(Work {
        cpu: Ticks(0).until(Ticks(ticks)),
        bytes_moved: io.rchar + io.wchar,
        bytes_stored: io.write_bytes,
        faults_of_children: stat.cminflt,
    })
}

/// The inode of each file that is locked, and who took that lock.
pub fn file_locks() -> io::Result<Vec<(u64, Option<Pid>)>> {
    Ok(procfs::locks().map_err(to_io)?.into_iter().map(|lock| (lock.inode, lock.pid.and_then(Pid::new))).collect())
}

pub fn was_started_by(_pid: Pid, _parent: Pid) -> io::Result<bool> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "Linux keeps only the present parent"))
}

/// Each is a connection to a display's socket.
pub fn shows_windows() -> io::Result<()> {
    Ok(())
}

/// Or a socket. It costs one call, which never waits for the process.
pub fn has_piped_input(pid: Pid) -> bool {
    let mut start = [0; 5];
    let read = |proc| Ok(rustix::fs::readlinkat_raw(proc, format!("{pid}/fd/0"), &mut start[..])?);
    proc_dir().and_then(read).is_ok() && matches!(&start, b"pipe:" | b"socke")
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

pub fn descriptors(pid: Pid) -> io::Result<Descriptors> {
    each_descriptor(pid, |thread, number, target| match str::from_utf8(target).ok()?.parse().ok()? {
        FDTarget::Socket(inode) => Some((number, Channel::Socket(inode))),
        FDTarget::Pipe(id) => Some((number, Channel::Pipe { id, writes: writes(thread, number)? })),
        _ => None,
    })
}

/// The files and folders that it has open. An unlinked one still shows in which folder it works.
pub fn open_files(pid: Pid) -> io::Result<Vec<PathBuf>> {
    each_descriptor(pid, |_, _, target| as_path(target))
}

/// Those of them that it cannot write to.
pub fn read_files(pid: Pid) -> io::Result<Vec<PathBuf>> {
    each_descriptor(pid, |thread, number, target| as_path(target).filter(|_| writes(thread, number) == Some(false)))
}

pub fn reads_and_writes(pid: Pid, number: i32) -> io::Result<bool> {
    Ok(access(live_thread(pid), number)? & 0o600 == 0o600)
}

fn writes(thread: Pid, number: i32) -> Option<bool> {
    Some(access(thread, number).ok()? & 0o200 != 0)
}

/// The link's own mode says how a descriptor was opened.
fn access(thread: Pid, number: i32) -> io::Result<u32> {
    Ok(rustix::fs::lstat(format!("/proc/{thread}/fd/{number}"))?.st_mode)
}

/// Its program, its libraries and whatever else it has mapped.
pub fn mapped_files(pid: Pid) -> io::Result<Vec<PathBuf>> {
    let read = |thread: Pid| {
        let mut lines: Vec<u8> = Vec::with_capacity(8192);
        // Through `take`, which spares the calls that would ask for its size.
        open_file(thread, "maps")?.take(u64::MAX).read_to_end(&mut lines).map(|_| lines)
    };
    let lines = of_a_live_thread(pid, read, Vec::is_empty)?;
    let paths = lines.split(|&byte| byte == b'\n').filter_map(|line| last_column(line, 5)).dedup();
    Ok(paths.filter_map(as_path).collect())
}

/// The rest of a line after `skipped` columns. It may have blanks in it, and bytes that are not UTF-8.
pub(super) fn last_column(line: &[u8], skipped: usize) -> Option<&[u8]> {
    (0..skipped).try_fold(line, |rest, _| Some(rest[rest.iter().position(|&byte| byte == b' ')?..].trim_ascii_start()))
}

/// The numbers on the line that starts with `label`.
fn field(text: &[u8], label: &str) -> Vec<i64> {
    let numbers = |line: &str| line.split_whitespace().map_while(|part| part.parse().ok()).collect();
    String::from_utf8_lossy(text).lines().find_map(|line| line.strip_prefix(label)).map(numbers).unwrap_or_default()
}

fn as_path(shown: &[u8]) -> Option<PathBuf> {
    shown.starts_with(b"/").then(|| OsString::from_vec(shown.to_vec()).into())
}

fn each_descriptor<T, C: FromIterator<T>>(pid: Pid, read: impl Fn(Pid, i32, &[u8]) -> Option<T>) -> io::Result<C> {
    let each = |thread: Pid| {
        let (folder, mut found) = (open_file(thread, "fd")?, Vec::<Option<T>>::new());
        let (mut names, mut target) = ([MaybeUninit::uninit(); 4096], [MaybeUninit::uninit(); 4096]);
        let mut listing = rustix::fs::RawDir::new(&folder, &mut names);
        while let Some(entry) = listing.next() {
            let entry = match entry {
                Err(Errno::NOENT) => break,
                entry => entry?,
            };
            let Some(number) = entry.file_name().to_str().ok().and_then(|name| name.parse().ok()) else { continue };
            match rustix::fs::readlinkat_raw(&folder, entry.file_name(), &mut target) {
                Ok((target, _)) => found.push(read(thread, number, target)),
                Err(Errno::NOENT | Errno::INVAL | Errno::NAMETOOLONG) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(found)
    };
    Ok(of_a_live_thread(pid, each, Vec::is_empty)?.into_iter().flatten().collect())
}

pub(super) fn open(pid: Pid) -> io::Result<Process> {
    Process::new(pid.raw()).map_err(to_io)
}

pub(super) fn to_io(error: ProcError) -> io::Error {
    match error {
        ProcError::Io(error, _) => error,
        ProcError::NotFound(_) => io::ErrorKind::NotFound.into(),
        ProcError::PermissionDenied(_) => io::ErrorKind::PermissionDenied.into(),
        other => io::Error::other(other),
    }
}

/// `/proc`, provided that it shows our own PID namespace: in another's, the same numbers are other processes.
fn proc_dir() -> io::Result<BorrowedFd<'static>> {
    static PROC: OnceLock<OwnedFd> = OnceLock::new();
    if let Some(open) = PROC.get() {
        return Ok(open.as_fd());
    }
    let open = rustix::fs::open("/proc", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let seen_as = rustix::fs::readlinkat(&open, "self", Vec::new()).ok();
    if seen_as.and_then(|name| Pid::parse(name.to_str().ok()?)) != Some(Pid::own()) {
        return Err(io::Error::other("/proc does not belong to this PID namespace"));
    }
    Ok(PROC.get_or_init(|| open).as_fd())
}

fn open_file(pid: Pid, file: &str) -> io::Result<std::fs::File> {
    Ok(rustix::fs::openat(proc_dir()?, format!("{pid}/{file}"), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?
        .into())
}

/// Up to `most` bytes. A first read that leaves room has got all, so it needs no second.
fn read(pid: Pid, file: &str, most: usize) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (open_file(pid, file)?, vec![0; most.min(4096)]);
    match file.read(&mut bytes)? {
        length if length < bytes.len() => bytes.truncate(length),
        length => _ = file.take((most - length) as u64).read_to_end(&mut bytes)?,
    }
    Ok(bytes)
}

fn read_link(pid: Pid, file: &str) -> io::Result<PathBuf> {
    let read = |thread: Pid| Ok(rustix::fs::readlinkat(proc_dir()?, format!("{thread}/{file}"), Vec::new())?);
    Ok(OsString::from_vec(of_a_live_thread(pid, read, |_| false)?.into_bytes()).into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn line(name: &[u8], state: &str, threads: u32, start: u64) -> Vec<u8> {
        let rest =
            format!(") {state} 7 8 9 0 -1 4194304 1 0 0 0 0 0 0 0 20 0 {threads} 0 {start} 100 5{}\n", " 0".repeat(28));
        [b"42 (", name, rest.as_bytes()].concat()
    }

    #[test]
    fn a_zombie_leader_with_running_threads_is_alive() {
        assert!(parse_stat(&line(b"a", "Z", 1, 5)).unwrap().zombie);
        assert!(!parse_stat(&line(b"a", "Z", 2, 5)).unwrap().zombie);
        assert!(parse_stat(&line(b"a", "T", 1, 5)).unwrap().stopped);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_name_shifts_the_fields(name in proptest::string::bytes_regex("(?-u:[ ()Z1\\n\\xff]{0,15})").unwrap(), start in any::<u64>()) {
            let stat = parse_stat(&line(&name, "S", 1, start)).unwrap();
            prop_assert_eq!((stat.start, stat.parent, stat.group, stat.session), (Ticks(start), Pid::new(7), Pid::new(8), Pid::new(9)));
        }
    }
}
