//! The machine's users, and starting a child as one of them.
#![allow(unsafe_code, reason = "the user database, and the steps between fork and exec")]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::libc;
use nix::unistd::{Gid, Uid, User};

use super::column::column;
use super::{platform, process};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

/// Everybody who could have left something: those who can log in or have a home for data, and those who run a process.
/// No home is looked at.
pub fn all() -> Vec<Account> {
    const DATA_HOMES: [&str; 5] = ["/home", "/Users", "/var/lib", "/srv", "/opt"];
    let can_log_in = |user: &User| !["nologin", "false", "sync"].iter().any(|shell| user.shell.ends_with(shell));
    let mut users: BTreeMap<u32, Option<User>> = BTreeMap::new();
    let has_data_home = |user: &User| DATA_HOMES.iter().any(|place| user.dir.starts_with(place));
    for user in listed().into_iter().filter(|user| can_log_in(user) || has_data_home(user)) {
        users.entry(user.uid.as_raw()).or_insert(Some(user));
    }
    // A directory service may know users that it does not list.
    for (_, uid) in column("user", |pid| process::user(pid).map(Some)).unwrap_or_default() {
        users.entry(uid).or_insert_with(|| User::from_uid(Uid::from_raw(uid)).ok().flatten());
    }
    let account =
        |user: User| Account { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw(), home: user.dir };
    users.into_values().flatten().filter(|user| user.dir.is_absolute()).map(account).collect()
}

pub fn own_name() -> String {
    name_of(super::host::uid())
}

pub fn name_of(uid: u32) -> String {
    User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

fn listed() -> Vec<User> {
    static CURSOR: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _only_reader = super::patience::lock(&CURSOR);
    // SAFETY: the lock keeps the C library's cursor to this thread, and each entry is copied before the next call.
    unsafe {
        libc::setpwent();
        let users = std::iter::from_fn(|| libc::getpwent().as_ref().map(User::from)).collect();
        libc::endpwent();
        users
    }
}

impl Account {
    /// This program, to be run with this user's ids and groups, no capabilities, no terminal and a clean environment.
    pub fn reaper(&self) -> io::Result<Command> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let groups: Vec<libc::gid_t> = platform::spawn::groups(&CString::new(self.name.as_str())?, gid)?;
        // The link works when the binary has been upgraded, or lies where the user cannot look.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(program);
        command.arg0("reaper").current_dir("/").env_clear();
        command.env("HOME", &self.home).env("USER", &self.name).env("LOGNAME", &self.name).env("PATH", "/usr/bin:/bin");
        #[cfg(target_os = "linux")]
        command.env("XDG_RUNTIME_DIR", format!("/run/user/{uid}"));
        let become_user = move || {
            nix::unistd::setsid()?;
            // SAFETY: the pointer and the length are those of a live vector.
            nix::Error::result(unsafe { libc::setgroups(groups.len() as _, groups.as_ptr()) })?;
            nix::unistd::setgid(gid)?;
            nix::unistd::setuid(uid)?;
            shed_privileges()
        };
        // SAFETY: the closure only makes system calls; it neither allocates nor locks.
        unsafe { command.pre_exec(become_user) };
        Ok(command)
    }
}

/// Runs between fork and exec. Root's own child loses its capabilities too, and exec cannot bring them back.
fn shed_privileges() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        nix::sys::prctl::set_no_new_privs()?;
        // SAFETY: it only sets a flag on descriptors that root's own parent may have leaked.
        if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } == 0 {
            return Ok(());
        }
    }
    // SAFETY: these take no pointer, and set that flag on one descriptor at a time.
    unsafe {
        let end = if cfg!(target_os = "linux") { 1024 } else { libc::getdtablesize() };
        (3..end).for_each(|descriptor| _ = libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC));
    }
    Ok(())
}
