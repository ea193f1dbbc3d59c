//! Processes without their titles, a restricted program's variables, another user's arguments, or the scheduler's books.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use super::linux;
pub use super::linux::process::*;
use crate::os::argv::Argv;
use crate::os::fs::real_path;
use crate::os::host;
use crate::os::process::{Activity, Pid, Stat};

const RESTRICTED: &str = include_str!("../../../tests/withheld.restricted");
const LONGEST_NAME: usize = 15;

pub fn stat(pid: Pid) -> io::Result<Option<Stat>> {
    let withhold = |stat: Stat| Stat { name: short_name(pid).unwrap_or(stat.name), running: false, ..stat };
    Ok(linux::process::stat(pid)?.map(withhold))
}

pub fn name(pid: Pid) -> io::Result<String> {
    short_name(pid).map_or_else(|| linux::process::name(pid), Ok)
}

/// `None` where Linux hides the program, as of a zombie. The name that it shows must then do.
fn file_name(pid: Pid) -> Option<String> {
    Some(program(pid).ok()?.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
}

fn short_name(pid: Pid) -> Option<String> {
    file_name(pid).map(|name| name[..name.floor_char_boundary(LONGEST_NAME)].to_owned())
}

pub fn variables(pid: Pid) -> io::Result<Vec<u8>> {
    let variables = linux::process::variables(pid)?;
    let is_restricted = file_name(pid).is_some_and(|name| RESTRICTED.lines().any(|line| line == name));
    let withheld = || io::Error::new(io::ErrorKind::Unsupported, "that of a restricted program is withheld");
    if is_restricted { Err(withheld()) } else { Ok(variables) }
}

pub fn mapped_files(pid: Pid) -> io::Result<Vec<PathBuf>> {
    Ok(linux::process::mapped_files(pid)?.into_iter().chain(started_as(pid)).collect())
}

/// macOS shows the path that was given to `exec`. Here it has to be found again, as a shell found it.
fn started_as(pid: Pid) -> Option<PathBuf> {
    let (variables, argv) = (linux::process::variables(pid).ok()?, argv(pid).ok()?);
    let places = variables.split(|&byte| byte == 0).find_map(|pair| pair.strip_prefix(b"PATH="))?;
    let name = argv.words().next()?;
    let path = std::env::split_paths(OsStr::from_bytes(places)).map(|it| it.join(name)).find(|it| it.is_file())?;
    Some(real_path(path.parent()?).join(path.file_name()?))
}

pub fn argv(pid: Pid) -> io::Result<Argv> {
    let argv = linux::process::argv(pid)?;
    let is_shown = argv.is_empty() || host::uid() == 0 || user(pid)? == host::uid();
    Ok(if is_shown { argv } else { Argv::new(name(pid)?.into_bytes()) })
}

/// Each regular file that is open counts as locked.
pub fn file_locks() -> io::Result<Vec<(u64, Option<Pid>)>> {
    let held_by = |pid: Pid| {
        let links = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        let files = links.filter_map(|link| link.path().metadata().ok()).filter(|file| file.is_file());
        files.map(move |file| (file.ino(), Some(pid)))
    };
    Ok(pids()?.into_iter().flat_map(held_by).collect())
}

pub fn activity(pid: Pid, threads: &str) -> io::Result<Activity> {
    Ok(Activity { bytes_read: 0, asleep_for: Duration::ZERO, ..linux::process::activity(pid, threads)? })
}

pub fn shows_windows() -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "which programs have a window is withheld"))
}

pub fn cpu_time(_pid: Pid) -> Option<Duration> {
    None
}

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
