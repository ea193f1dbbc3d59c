//! Who and where this process is.

use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use uzers::os::unix::GroupExt;

pub use super::platform::features;
pub use super::platform::process::scope;
use crate::text;

/// The PID namespace and the boot within which a fingerprint means something.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Scope {
    pub namespace: Option<u64>,
    pub boot: String,
}

impl Scope {
    /// `<namespace inode>:<boot id>`, or nothing on a system without PID namespaces.
    pub fn label(&self) -> Option<String> {
        self.namespace.map(|namespace| format!("{namespace}:{}", self.boot))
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
    let Some((user, group)) = uzers::get_user_by_uid(uid()).zip(uzers::get_group_by_gid(gid)) else { return false };
    let is_alone = group.members().iter().all(|member| member == user.name());
    user.primary_group_id() == gid && user.name() == group.name() && is_alone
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
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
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
    pub(super) const LEAVE_SANDBOX: &str = "run reaper outside any sandbox";

    pub(super) fn new(name: &'static str, probe: std::io::Result<()>, without: &str, fix: &str) -> Self {
        Self { name, lack: probe.err().map(|error| format!("{error}; {without}")), fix: fix.to_owned() }
    }
}

#[derive(derive_more::Display)]
#[display("load {load:.1} on {} cores; {} of {} of memory available", cores(), text::bytes(*free), text::bytes(*total))]
pub struct Load {
    /// Over the last minute.
    pub load: f64,
    /// In bytes of memory.
    pub free: u64,
    pub total: u64,
}

pub fn load() -> Option<Load> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    Some(Load {
        load: sysinfo::System::load_average().ok()?.one,
        free: system.available_memory(),
        total: system.total_memory(),
    })
}

/// Of the file system that has `path`: the parts of its space and of its inodes that are in use, and its size in bytes.
pub fn fullness(path: &std::path::Path) -> std::io::Result<(f64, f64, u64)> {
    let books = rustix::fs::statvfs(path)?;
    let used = |free: u64, all: u64| if all == 0 { 0.0 } else { 1.0 - free as f64 / all as f64 };
    Ok((used(books.f_bavail, books.f_blocks), used(books.f_favail, books.f_files), books.f_blocks * books.f_frsize))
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

/// A process that was started through `/proc/self/exe` would be listed as `exe`.
pub fn take_own_name() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_name(c"reaper");
}

/// glibc gives each thread a heap of its own, whose end [`release_memory`] cannot hand back. Call it before any starts.
#[allow(unsafe_code, reason = "no crate wraps mallopt")]
pub fn share_one_heap() {
    // SAFETY: it takes no pointer.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1)
    };
}

/// Hands freed heap back to the kernel, so that an idle daemon is small again after a large sweep.
#[allow(unsafe_code, reason = "no crate wraps malloc_trim")]
pub fn release_memory() {
    // SAFETY: it takes no pointer, and may be called at any time.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0)
    };
}

/// Unmaps the program's own code, so that what only its start has needed is not resident for good. The rest comes back
/// from the page cache as it is used.
#[allow(unsafe_code, reason = "no crate gives the bounds of the program's code")]
pub fn release_code() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        unsafe extern "C" {
            static __executable_start: u8;
            static etext: u8;
        }
        let (start, end) = (&raw const __executable_start, &raw const etext);
        // SAFETY: the linker puts only read-only parts of the file between the two, so no change is lost.
        unsafe { nix::libc::madvise(start.cast_mut().cast(), end.addr() - start.addr(), nix::libc::MADV_DONTNEED) };
    }
}
