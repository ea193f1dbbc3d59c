//! Process facts from `sysctl`, which tells of every user's processes, and `libproc`, which tells only of ours.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use libproc::kinfo::KinfoProc;
use libproc::pid_rusage::{RUsageInfoV0, pidrusage};
use libproc::proc_pid::{PIDInfo, PidInfoFlavor, kproc_info_raw, pidinfo};
use libproc::processes::{ProcFilter, pids_by_type};
use nix::errno::Errno;
use nix::libc;

pub use super::descriptors::{descriptors, file_at, open_files, open_files as read_files, reads_and_writes};
use super::xnu::clock::centiseconds;
use super::{sysctl, to_io, until_nul};
use crate::os::argv::Argv;
use crate::os::host::Scope;
use crate::os::process::{Activity, Mount, Pid, Stat, Ticks, Work};
use crate::os::{Fact, Unknown};

/// Start times are on the wall clock, and other programs that record them may correct them when it is set.
pub const START_SLACK: u64 = 200;

pub fn ticks_per_second() -> u64 {
    100
}

pub fn now() -> Ticks {
    centiseconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// Not by the time of the boot, which moves whenever the clock is set.
pub fn scope() -> Fact<Scope> {
    let id = sysctl::by_name(c"kern.bootsessionuuid", 1).map_err(|error| Unknown::reading("this boot's id", error))?;
    Ok(Scope { namespace: None, boot: String::from_utf8_lossy(&id).trim_end_matches('\0').to_owned() })
}

/// Not through `sysinfo`, which leaves out what it cannot read, and gives an empty list for an error.
pub fn pids() -> io::Result<Vec<Pid>> {
    let pids: Vec<Pid> = pids_by_type(ProcFilter::All)?.into_iter().filter_map(Pid::new).collect();
    if pids.contains(&Pid::own()) { Ok(pids) } else { Err(io::Error::other("it is incomplete")) }
}

pub fn stat(pid: Pid) -> io::Result<Option<Stat>> {
    const P_WEXIT: i32 = 0x2000;
    const P_EXEC: i32 = 0x4000;
    let session = nix::unistd::getsid(Some(pid.for_nix()));
    let KinfoProc { kp_proc: process, kp_eproc: more } = match record(pid) {
        Err(_) if nix::unistd::getpgid(Some(pid.for_nix())) == Err(Errno::ESRCH) => return Ok(None),
        record => record?,
    };
    // `getsid` stops finding a process a little before that becomes a zombie.
    let is_leaving = session == Err(Errno::ESRCH) && process.p_flag & P_WEXIT != 0;
    let zombie = process.p_stat as u32 == libc::SZOMB || is_leaving;
    // This member of the union is `p_starttime`.
    let start = Duration::from_secs(process.p_un.tv_sec as u64) + Duration::from_micros(process.p_un.tv_usec as u64);
    Ok(Some(Stat {
        pid,
        start: centiseconds(start),
        parent: Pid::new(more.e_ppid),
        group: Pid::new(more.e_pgid),
        session: if zombie { None } else { Pid::new(session?.as_raw()) },
        name: short_name(&process.p_comm),
        zombie,
        stopped: process.p_stat as u32 == libc::SSTOP,
        // The kernel calls every live process running.
        running: false,
        has_terminal: more.e_tdev != -1,
        ignores_hang_up: process.p_sigignore & (1 << (libc::SIGHUP - 1)) != 0,
        is_a_mere_fork: process.p_flag & P_EXEC == 0,
    }))
}

pub fn program(pid: Pid) -> io::Result<PathBuf> {
    libproc::proc_pid::pidpath(pid.raw()).map(PathBuf::from).map_err(to_io)
}

/// Its program alone: its libraries are not looked for.
pub fn mapped_files(pid: Pid) -> io::Result<Vec<PathBuf>> {
    program(pid).map(|program| vec![program])
}

pub fn activity(_pid: Pid, _threads: &str) -> io::Result<Activity> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "macOS does not show when a thread last ran"))
}

pub fn work(_pid: Pid) -> io::Result<Work> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "macOS does not count what a process reads and writes"))
}

pub fn file_locks() -> io::Result<Vec<(u64, Option<Pid>)>> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "macOS does not list them"))
}

/// Or a socket.
pub fn has_piped_input(pid: Pid) -> bool {
    descriptors(pid).is_ok_and(|open| open.contains_key(&0))
}

/// The real user id.
pub fn user(pid: Pid) -> io::Result<u32> {
    Ok(record(pid)?.kp_eproc.e_pcred.p_ruid)
}

/// Those that it has a handler for. The lowest bit is signal 1.
pub fn caught_signals(pid: Pid) -> io::Result<u64> {
    Ok(record(pid)?.kp_proc.p_sigcatch.into())
}

/// There is only one PID namespace.
pub fn inner_pid(_pid: Pid) -> io::Result<Option<Pid>> {
    Ok(None)
}

/// There are no mount namespaces, and no bind mounts.
pub fn mount_table_id(_pid: Pid) -> io::Result<Option<i64>> {
    Ok(None)
}

pub fn mounts(_pid: Pid) -> io::Result<Vec<Mount>> {
    Ok(Vec::new())
}

pub fn argv(pid: Pid) -> io::Result<Argv> {
    Ok(Argv::new(strings(pid)?.0))
}

/// The kernel leaves out the variables of a protected program, which must not read as their being unset.
pub fn variables(pid: Pid) -> io::Result<Vec<u8>> {
    let (_, variables) = strings(pid)?;
    if variables.is_empty() { Err(io::Error::other("it shows no environment")) } else { Ok(variables) }
}

pub fn cwd(pid: Pid) -> io::Result<PathBuf> {
    #[repr(transparent)]
    struct Folders(libc::proc_vnodepathinfo);
    impl PIDInfo for Folders {
        fn flavor() -> PidInfoFlavor {
            PidInfoFlavor::VNodePathInfo
        }
    }
    path_of(&pidinfo::<Folders>(pid.raw(), 0).map_err(to_io)?.0.pvi_cdir)
}

/// All processes see one file system.
pub fn seen_by(_pid: Pid, path: &Path) -> PathBuf {
    path.to_owned()
}

/// There are no time namespaces.
pub fn clock_offset(_pid: Pid) -> io::Result<i64> {
    Ok(0)
}

/// The footprint: what ending the process gives back.
pub fn memory(pid: Pid) -> io::Result<u64> {
    Ok(pidrusage::<RUsageInfoV0>(pid.raw()).map_err(to_io)?.ri_phys_footprint)
}

pub(super) fn path_of(file: &libc::vnode_info_path) -> io::Result<PathBuf> {
    let path = PathBuf::from(until_nul(file.vip_path.as_flattened()));
    if path.is_absolute() { Ok(path) } else { Err(io::Error::other("the kernel knows no path to it")) }
}

fn record(pid: Pid) -> io::Result<KinfoProc> {
    const { assert!(size_of::<KinfoProc>() == 648) };
    kproc_info_raw(pid.raw()).map_err(to_io)
}

/// Cut to Linux's 15 bytes, so that one table of names serves both.
fn short_name(name: &[libc::c_char; 17]) -> String {
    until_nul(&name[..15]).to_string_lossy().into_owned()
}

fn strings(pid: Pid) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let block = sysctl::by_number([libc::CTL_KERN, libc::KERN_PROCARGS2, pid.raw()], 64)?;
    split(&block).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// `KERN_PROCARGS2` is a count, the program's path, padding, the arguments, and then the environment.
/// This gives the arguments and the variables, each of them followed by a NUL.
///
/// `sysinfo` does not count empty arguments, so it takes variables for arguments once a process has set its title.
fn split(block: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let (count, rest) = block.split_first_chunk()?;
    let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
    let is_empty = |string: &&[u8]| *string == b"\0";
    let mut strings = rest.split_inclusive(|&byte| byte == 0).skip(1).skip_while(is_empty);
    let arguments: Vec<&[u8]> = strings.by_ref().take(count).collect();
    let variables: Vec<&[u8]> = strings.skip_while(is_empty).take_while(|string| !is_empty(string)).collect();
    (arguments.len() == count).then(|| (arguments.concat(), variables.concat()))
}

pub fn name(pid: Pid) -> io::Result<String> {
    Ok(stat(pid)?.ok_or(io::ErrorKind::NotFound)?.name)
}

/// Threads have no pids here.
pub fn is_a_thread(_pid: Pid) -> bool {
    false
}

/// The kernel shows neither of them.
pub struct Counters;

impl Counters {
    pub fn open() -> Self {
        Self
    }

    pub fn newest_pid(&self) -> Option<Pid> {
        None
    }

    pub fn connections(&self) -> Option<[u64; 2]> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_process_is_read_as_it_knows_itself() {
        let own = stat(Pid::own()).unwrap().unwrap();
        assert_eq!(own.parent, Pid::new(std::os::unix::process::parent_id()));
        assert!(!own.zombie && own.start <= now() && own.start.until(now()) < Duration::from_secs(3600));
        assert_eq!(user(own.pid).unwrap(), nix::unistd::getuid().as_raw());
        assert_eq!(cwd(own.pid).unwrap(), std::env::current_dir().unwrap());
        assert_eq!(argv(own.pid).unwrap().words().next(), std::env::args_os().next().as_deref());
        let environment = crate::os::process::environment(own.pid, |_| true).unwrap();
        assert_eq!(environment.0.get("PATH"), std::env::var_os("PATH").as_ref());
    }

    fn parts(count: i32, strings: &str) -> Option<[String; 2]> {
        let (arguments, variables) = split(&[&count.to_ne_bytes(), strings.as_bytes()].concat())?;
        Some([arguments, variables].map(|bytes| String::from_utf8(bytes).unwrap()))
    }

    #[test]
    fn an_empty_argument_takes_no_variable() {
        assert_eq!(parts(3, "/bin/a\0\0\0a\0\0b\0X=1\0Y=2\0\0apple=1\0").unwrap(), ["a\0\0b\0", "X=1\0Y=2\0"]);
    }

    #[test]
    fn a_title_leaves_the_variables_in_place() {
        assert_eq!(parts(2, "/bin/node\0npm\0\0\0\0\0X=1\0").unwrap(), ["npm\0\0", "X=1\0"]);
    }

    #[test]
    fn a_short_block_is_refused() {
        assert_eq!(parts(2, "/bin/a\0a\0"), None);
        assert_eq!(parts(-1, "/bin/a\0a\0"), None);
        assert_eq!(split(b"\x01"), None);
    }
}
