//! macOS's part in starting a command, and in keeping track of all that it starts.

use std::ffi::CStr;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::OwnedFd;
use std::process::Command;

use nix::libc;
use nix::unistd::Gid;

use crate::os::process::Pid;

const MARK: &str = "REAPER_RUN_MARK";

/// The mark is a variable, so a descendant that empties its environment loses it.
pub fn mark_descendants(mark: u64, command: &mut Command) {
    command.env(MARK, mark.to_string());
}

pub fn mark_of(pid: Pid) -> Option<u64> {
    super::process::environment(pid).ok()?.text(MARK)?.parse().ok()
}

/// Keeps every other run, of any user, off this port for as long as the result is open. The TCP port stays free.
pub fn reserve_port(port: u16) -> io::Result<OwnedFd> {
    Ok(UdpSocket::bind((Ipv4Addr::LOCALHOST, port))?.into())
}

/// The pid that sent a signal; `None` when the kernel did. `si_code` does not tell them apart here.
pub fn sender(info: &libc::siginfo_t) -> Option<i32> {
    Some(info.si_pid).filter(|&pid| pid > 0)
}

/// The first 16, which is all that `setgroups` takes.
#[allow(unsafe_code, reason = "nix leaves out getgrouplist here")]
pub fn groups(user: &CStr, gid: Gid) -> io::Result<Vec<libc::gid_t>> {
    let own = gid.as_raw() as libc::c_int;
    let mut groups = [own; 16];
    let mut count = groups.len() as libc::c_int;
    // SAFETY: it writes at most `count` numbers. When it fails for lack of room, it has written those that fit.
    unsafe { libc::getgrouplist(user.as_ptr(), own, groups.as_mut_ptr(), &raw mut count) };
    Ok(groups.iter().take(count.max(1) as usize).map(|&group| group as libc::gid_t).collect())
}
