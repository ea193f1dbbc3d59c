//! Linux's part in starting a command, and in keeping track of all that it starts.

use std::io;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;

use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use procfs::process::LimitValue;

use crate::os::process::Pid;

/// Marks this process, which is about to become `_command`. The mark is the limit on file locks: the kernel has
/// not enforced it since 2.4.25, and it is inherited through `fork`, `setsid` and an emptied environment.
pub fn mark_descendants(mark: u64, _command: &mut Command) {
    let _ = getrlimit(Resource::RLIMIT_LOCKS).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_LOCKS, mark, hard));
}

pub fn mark_of(pid: Pid) -> Option<u64> {
    match super::process::open(pid).ok()?.limits().ok()?.max_file_locks.soft_limit {
        LimitValue::Value(mark) => Some(mark),
        LimitValue::Unlimited => None,
    }
}

/// Keeps every other run, of any user, off this port for as long as the result is open.
pub fn reserve_port(port: u16) -> io::Result<OwnedFd> {
    Ok(UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("reaper-port-{port}"))?)?.into())
}

/// The pid that sent a signal; `None` when the kernel did.
#[allow(unsafe_code, reason = "the field is in a union")]
pub fn sender(info: &libc::siginfo_t) -> Option<i32> {
    // SAFETY: the codes up to SI_USER are those that come with a pid.
    (info.si_code <= libc::SI_USER).then(|| unsafe { info.si_pid() }.max(0))
}
