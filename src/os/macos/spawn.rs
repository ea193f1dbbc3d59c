//! macOS's part in starting a command, and in keeping track of all that it starts.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::OwnedFd;
use std::process::Command;

use nix::libc;

use crate::os::process::{Pid, environment};

const MARK: &str = "REAPER_RUN_MARK";

/// The mark is a variable, so a descendant that empties its environment loses it.
pub fn mark_descendants(mark: u64, command: &mut Command) {
    command.env(MARK, mark.to_string());
}

pub fn mark_of(pid: Pid) -> Option<u64> {
    environment(pid, |name| name == MARK).ok()?.text(MARK)?.parse().ok()
}

/// Keeps every other run, of any user, off this port for as long as the result is open. The TCP port stays free.
pub fn reserve_port(port: u16) -> io::Result<OwnedFd> {
    Ok(UdpSocket::bind((Ipv4Addr::LOCALHOST, port))?.into())
}

/// The pid that sent a signal; `None` when the kernel did. `si_code` does not tell them apart here.
pub fn sender(info: &libc::siginfo_t) -> Option<i32> {
    Some(info.si_pid).filter(|&pid| pid > 0)
}
