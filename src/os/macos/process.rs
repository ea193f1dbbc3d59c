//! Process facts from `sysctl`, which tells of every user's processes, and `libproc`, which tells only of ours.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use libproc::kinfo::KinfoProc;
use libproc::pid_rusage::{RUsageInfoV0, pidrusage};
use libproc::proc_pid::{PIDInfo, PidInfoFlavor, kproc_info_raw, pidinfo};
use libproc::processes::{ProcFilter, pids_by_type};
use nix::errno::Errno;
use nix::libc;

pub use super::descriptors::{descriptors, file_at, file_locks, open_files, read_files, reads_and_writes};
pub use super::private::{mapped_files, was_started_by};
pub use super::work::{activity, work};
use super::xnu::clock::centiseconds;
use super::xnu::strings;
use super::{sysctl, to_io, until_nul};
use crate::os::argv::Argv;
use crate::os::fs::real_path;
use crate::os::host::Scope;
use crate::os::process::{Mount, Pid, Stat, Ticks};
use crate::os::{Fact, Unknown, is_exhaustion};

/// Start times are on the wall clock, and other programs that record them may correct them when it is set.
pub const START_SLACK: u64 = 200;

/// From `sys/proc.h`; `libc` lacks them.
const P_WEXIT: i32 = 0x2000;
const P_EXEC: i32 = 0x4000;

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

/// A program reaches the window server through a Mach port, which is no descriptor.
pub fn shows_windows() -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "macOS does not show which programs have a window"))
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

/// Another user's arguments are withheld. It gets its name for them, since an empty command line means that it is exiting.
pub fn argv(pid: Pid) -> io::Result<Argv> {
    let arguments = block_of_strings(pid)
        .and_then(|block| Ok(strings::split(&block).ok_or(io::ErrorKind::InvalidData)?.arguments.to_vec()));
    match arguments.map(Argv::new) {
        Err(error) if is_exhaustion(&error) => Err(error),
        Ok(argv) if !argv.is_empty() => Ok(argv),
        _ if is_ending(pid) => Ok(Argv::default()),
        _ => Ok(Argv::new(name(pid)?.into_bytes())),
    }
}

/// The kernel leaves out the variables of a restricted program, which must not read as their being unset.
pub fn variables(pid: Pid) -> io::Result<Vec<u8>> {
    let block = block_of_strings(pid)?;
    let variables = strings::split(&block).ok_or(io::ErrorKind::InvalidData)?.variables;
    let withheld = || io::Error::new(io::ErrorKind::Unsupported, "macOS withholds that of a restricted program");
    variables.map(<[u8]>::to_vec).ok_or_else(withheld)
}

/// The link by which it was started. A restricted program shows no `PATH` to find that on.
pub(super) fn started_as(pid: Pid) -> Option<PathBuf> {
    let block = block_of_strings(pid).ok()?;
    let path = Some(Path::new(OsStr::from_bytes(strings::split(&block)?.program))).filter(|it| it.is_absolute())?;
    Some(real_path(path.parent()?).join(path.file_name()?))
}

/// It has begun to exit, or is a zombie.
pub(super) fn is_ending(pid: Pid) -> bool {
    record(pid).is_ok_and(|it| it.kp_proc.p_flag & P_WEXIT != 0)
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

pub fn shares_our_root(_pid: Pid) -> bool {
    true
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

fn block_of_strings(pid: Pid) -> io::Result<Vec<u8>> {
    sysctl::by_number([libc::CTL_KERN, libc::KERN_PROCARGS2, pid.raw()], 64)
}

pub fn name(pid: Pid) -> io::Result<String> {
    Ok(stat(pid)?.ok_or(io::ErrorKind::NotFound)?.name)
}

pub fn children(pid: Pid) -> Vec<Pid> {
    let children = pids_by_type(ProcFilter::ByParentProcess { ppid: pid.raw() as u32 });
    children.into_iter().flatten().filter_map(Pid::new).collect()
}

/// It would cost as much as reading the process again, and be closed for another user's.
pub fn cpu_time(_pid: Pid) -> Option<Duration> {
    None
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
}
