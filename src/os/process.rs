//! Process identities, and what can be read about one process.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use super::platform::process::{
    START_SLACK, activity, argv, caught_signals, children, clock_offset, cpu_time, cwd, descriptors, file_at,
    file_locks, has_piped_input, inner_pid, is_a_thread, mapped_files, memory, mount_table_id, mounts, name, now,
    open_files, pids, program, read_files, reads_and_writes, seen_by, shares_our_root, shows_windows,
    stat as visible_stat, ticks_per_second, user, was_started_by, work,
};
pub use super::platform::spawn::mark_of;
use super::{Fact, Unknown};

/// A process id in this PID namespace. Always positive, so it can never name a process group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
#[serde(try_from = "i64")]
pub struct Pid(i32);

impl Pid {
    pub fn new(raw: impl TryInto<i32>) -> Option<Self> {
        raw.try_into().ok().filter(|&raw| raw > 0).map(Self)
    }

    pub fn parse(digits: &str) -> Option<Self> {
        Self::new(digits.trim().parse::<u32>().ok()?)
    }

    pub fn own() -> Self {
        Self(nix::unistd::getpid().as_raw())
    }

    pub fn raw(self) -> i32 {
        self.0
    }

    pub fn is_init(self) -> bool {
        self.0 == 1
    }

    pub(super) fn for_nix(self) -> nix::unistd::Pid {
        nix::unistd::Pid::from_raw(self.0)
    }
}

impl TryFrom<i64> for Pid {
    type Error = String;

    fn try_from(raw: i64) -> Result<Self, String> {
        Self::new(raw).ok_or_else(|| format!("{raw} is not a pid"))
    }
}

/// A moment on the clock that process start times use: on Linux, clock ticks since boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ticks(pub u64);

impl Ticks {
    pub fn until(self, later: Self) -> Duration {
        Duration::from_millis(later.0.saturating_sub(self.0).saturating_mul(1000) / ticks_per_second())
    }

    pub fn minus(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(Self(0).plus(time).0))
    }

    pub fn plus(self, time: Duration) -> Self {
        Self(self.0 + time.as_millis() as u64 * ticks_per_second() / 1000)
    }
}

/// One process, for as long as this PID namespace and this boot last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint {
    pub pid: Pid,
    #[serde(rename = "start_time")]
    pub start: Ticks,
}

impl Fingerprint {
    /// Of this process or a child of ours, whose pid cannot be reused meanwhile.
    pub fn of(pid: Pid) -> std::io::Result<Self> {
        Ok(visible_stat(pid)?.ok_or(std::io::ErrorKind::NotFound)?.fingerprint())
    }

    /// The process's current state, or `None` once it is dead or its pid is another's.
    pub fn living(self) -> Fact<Option<Stat>> {
        Ok(living(self.pid)?.filter(|stat| stat.start == self.start))
    }

    /// Whether its pid still means this process, be it a zombie.
    pub fn has_its_pid(self) -> Fact<bool> {
        Ok(stat(self.pid)?.is_some_and(|now| now.start == self.start))
    }
}

/// A process's place in the tree, and its state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub pid: Pid,
    pub start: Ticks,
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    pub session: Option<Pid>,
    pub name: String,
    /// All its threads have exited.
    pub zombie: bool,
    pub stopped: bool,
    /// It is neither stopped nor waiting for anything but a core or a disk.
    pub running: bool,
    /// It has a controlling terminal, which it loses when that hangs up.
    pub has_terminal: bool,
    pub ignores_hang_up: bool,
    /// It has run no program of its own, as a daemon that has forked itself into the background.
    #[serde(default)]
    pub is_a_mere_fork: bool,
}

impl Stat {
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint { pid: self.pid, start: self.start }
    }
}

/// The process with this pid, zombies included. `None` only when the kernel confirms that there is none.
pub fn stat(pid: Pid) -> Fact<Option<Stat>> {
    // A second look tells a hidden process from one that has only just taken the pid.
    for _ in 0..2 {
        let stat = visible_stat(pid).map_err(|error| Unknown::reading(format_args!("process {pid}"), error))?;
        // `hidepid` makes a live process look absent; this call sees through it and signals nothing.
        if stat.is_some() || nix::unistd::getpgid(Some(pid.for_nix())) == Err(nix::Error::ESRCH) {
            return Ok(stat);
        }
    }
    Err(Unknown(format!("process {pid} exists but is hidden from this user (hidepid?)")))
}

/// `None` once it is gone. It reads no file.
pub fn leads_a_session(pid: Pid) -> Option<bool> {
    Some(nix::unistd::getsid(Some(pid.for_nix())).ok()? == pid.for_nix())
}

/// As [`cpu_time`], by a dearer means where there is no such clock.
pub fn time_on_a_core(pid: Pid) -> Option<Duration> {
    cpu_time(pid).or_else(|| Some(work(pid).ok()?.cpu))
}

/// Whether [`cpu_time`] moves with even the briefest run. Some kernels count in whole ticks.
pub fn has_exact_clocks() -> bool {
    [(); 4].map(|()| cpu_time(Pid::own())).is_sorted_by(|before, after| before.is_some() && before < after)
}

/// The users that have a process.
pub fn users() -> Fact<BTreeSet<u32>> {
    Ok(super::column::column("user", |pid| user(pid).map(Some))?.into_iter().map(|(_, user)| user).collect())
}

/// Like [`stat`], but a zombie is dead.
pub fn living(pid: Pid) -> Fact<Option<Stat>> {
    Ok(stat(pid)?.filter(|stat| !stat.zombie))
}

/// What an open descriptor leads to, as far as a verdict cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Channel {
    Socket(u64),
    Pipe { id: u64, writes: bool },
}

/// By their numbers.
pub type Descriptors = BTreeMap<i32, Channel>;

/// What some of a process's threads have done, by the scheduler's books.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Activity {
    pub wakeups: u64,
    pub bytes_read: u64,
    /// None of them has run for at least this long.
    pub asleep_for: Duration,
}

/// What a process has done so far, with the children that it has waited for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    pub cpu: Duration,
    /// By `read` and `write`, on anything.
    pub bytes_moved: u64,
    pub bytes_stored: u64,
    /// It moves with each child that ends.
    pub faults_of_children: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub device: String,
    /// The folder of that device that is shown.
    pub root: PathBuf,
    pub place: PathBuf,
    /// The folders that an overlay is made of.
    pub layers: Vec<PathBuf>,
}

/// Some of the variables that a process was started with.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Environment(pub BTreeMap<String, OsString>);

/// The variables whose names pass `wanted`. Of two with one name the first counts, as for `getenv`.
pub fn environment(pid: Pid, wanted: impl Fn(&str) -> bool) -> std::io::Result<Environment> {
    let variable = |pair: &[u8]| {
        let (name, value) = pair.splitn(2, |&byte| byte == b'=').collect_tuple()?;
        let name = str::from_utf8(name).ok().filter(|name| wanted(name))?;
        Some((name.to_owned(), OsStr::from_bytes(value).to_owned()))
    };
    Ok(Environment(super::platform::process::variables(pid)?.rsplit(|&byte| byte == 0).filter_map(variable).collect()))
}

impl Environment {
    /// What `command` will be started with.
    pub fn of(command: &std::process::Command) -> Self {
        let own = command.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
        Self(std::env::vars_os().chain(own).map(|(name, value)| (name.display().to_string(), value)).collect())
    }

    /// An absolute path; an empty or relative one counts as unset.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.0.get(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().filter(|value| !value.is_empty())
    }
}
