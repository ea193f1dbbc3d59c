//! Who and where this process is.

use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Gid, Group, Uid, User};

pub use super::platform::account::take_own_name;
pub use super::platform::health::{features, release_memory, share_one_heap};
pub use super::platform::process::scope;

/// The PID namespace and the boot within which a fingerprint means something.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Scope {
    pub namespace: Option<u64>,
    pub boot: String,
}

/// Where a record was written, seen from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Here,
    OtherNamespace,
    OtherBoot,
}

impl Scope {
    /// `<namespace inode>:<boot id>`, or nothing on a system without PID namespaces.
    pub fn label(&self) -> Option<String> {
        self.namespace.map(|namespace| format!("{namespace}:{}", self.boot))
    }

    pub fn origin_of(&self, label: Option<&str>) -> Origin {
        if label == self.label().as_deref() {
            return Origin::Here;
        }
        match label.and_then(|label| label.split_once(':')) {
            Some((_, boot)) if boot != self.boot => Origin::OtherBoot,
            _ => Origin::OtherNamespace,
        }
    }
}

pub fn uid() -> u32 {
    static UID: LazyLock<u32> = LazyLock::new(|| nix::unistd::geteuid().as_raw());
    *UID
}

pub fn name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// Never less than the truth.
pub fn uptime() -> Duration {
    sysinfo::System::uptime().map_or(Duration::MAX, |seconds| Duration::from_secs(seconds + 1))
}

/// Whether `gid` is the group of one that systems with a umask of 002 give each user.
pub fn is_private_group(gid: u32) -> bool {
    let (Ok(Some(user)), Ok(Some(group))) = (User::from_uid(Uid::from_raw(uid())), Group::from_gid(Gid::from_raw(gid)))
    else {
        return false;
    };
    user.gid == group.gid && user.name == group.name && group.mem.iter().all(|member| *member == user.name)
}

/// Raises the soft limit on descriptors as far as is useful and allowed.
pub fn allow_more_descriptors() {
    const USEFUL: u64 = 10_240;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(USEFUL)), hard);
    }
}

pub fn descriptor_limit() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(256, |(soft, _)| soft.min(1 << 20) as usize)
}

pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(super::platform::cores);
    *CORES
}

/// Bits that no other process can guess.
pub fn random() -> u64 {
    getrandom::u64().expect("the kernel gives random bits")
}

/// Something that the kernel may lack, and what to do then.
pub struct Feature {
    pub name: &'static str,
    pub lack: Option<String>,
    pub fix: String,
}

impl Feature {
    pub(super) fn new(name: &'static str, probe: std::io::Result<()>, without: &str, fix: String) -> Self {
        Self { name, lack: probe.err().map(|error| format!("{error}; {without}")), fix }
    }
}

/// The load and the free memory, in words.
pub fn load() -> Option<String> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    let megabytes = |bytes: u64| bytes / 1_000_000;
    let (free, total) = (megabytes(system.available_memory()), megabytes(system.total_memory()));
    Some(format!(
        "load {:.1} on {} cores; {free} of {total} MB of memory available",
        sysinfo::System::load_average().ok()?.one,
        cores()
    ))
}

/// Runs a program to its end. If it fails, the error has what it said.
pub fn run(command: &[String]) -> std::io::Result<()> {
    let (program, arguments) = command.split_first().ok_or(std::io::ErrorKind::InvalidInput)?;
    let output = std::process::Command::new(program).args(arguments).output()?;
    if output.status.success() {
        Ok(())
    } else {
        Err(std::io::Error::other(String::from_utf8_lossy(&output.stderr).trim()))
    }
}
