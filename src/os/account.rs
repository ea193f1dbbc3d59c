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
    for user in listed()
        .into_iter()
        .filter(|user| can_log_in(user) || DATA_HOMES.iter().any(|place| user.dir.starts_with(place)))
    {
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
        let groups: Vec<libc::gid_t> = platform::account::groups(&CString::new(self.name.as_str())?, gid)?;
        let mut command = Command::new(platform::account::own_program()?);
        command.arg0("reaper").current_dir("/").env_clear();
        command.env("HOME", &self.home).env("USER", &self.name).env("LOGNAME", &self.name).env("PATH", "/usr/bin:/bin");
        command.envs(platform::account::session_variables(self.uid));
        let become_user = move || {
            nix::unistd::setsid()?;
            // SAFETY: the pointer and the length are those of a live vector.
            nix::Error::result(unsafe { libc::setgroups(groups.len() as _, groups.as_ptr()) })?;
            nix::unistd::setgid(gid)?;
            nix::unistd::setuid(uid)?;
            platform::account::shed_privileges()
        };
        // SAFETY: the closure only makes system calls; it neither allocates nor locks.
        unsafe { command.pre_exec(become_user) };
        Ok(command)
    }
}
