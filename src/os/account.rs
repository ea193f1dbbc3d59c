//! The machine's users, and starting a child as one of them.
#![allow(unsafe_code, reason = "the user database, and the steps between fork and exec")]

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use itertools::Itertools;
use nix::libc;
use uzers::User;
use uzers::os::unix::UserExt;

use super::process;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

/// Everybody who could have left something: those who can log in or have a home for data, and those who run a process.
/// No home is looked at. Only one thread at a time may ask.
pub fn all() -> Vec<Account> {
    const DATA_HOMES: [&str; 5] = ["/home", "/Users", "/var/lib", "/srv", "/opt"];
    let can_log_in = |user: &User| !["nologin", "false", "sync"].iter().any(|shell| user.shell().ends_with(shell));
    let has_data_home = |user: &User| DATA_HOMES.iter().any(|place| user.home_dir().starts_with(place));
    // SAFETY: nothing else moves the C library's cursor, and `patience` starts no work again while it is stuck.
    let listed = unsafe { uzers::all_users() }.filter(|user| can_log_in(user) || has_data_home(user));
    // A directory service may know users that it does not list.
    let running = process::users().unwrap_or_default().into_iter().filter_map(uzers::get_user_by_uid);
    let account = |user: User| {
        let name = user.name().to_string_lossy().into_owned();
        Account { name, uid: user.uid(), gid: user.primary_group_id(), home: user.home_dir().to_owned() }
    };
    let users = listed.chain(running).unique_by(User::uid).sorted_by_key(User::uid);
    users.map(account).filter(|account| account.home.is_absolute()).collect()
}

pub fn name_of(uid: u32) -> String {
    uzers::get_user_by_uid(uid).map_or_else(|| uid.to_string(), |user| user.name().to_string_lossy().into_owned())
}

/// The temp folder that the system keeps for this user. On macOS a login's `TMPDIR` names it, but a worker has none.
pub fn temp_folder() -> Option<PathBuf> {
    #[cfg(target_os = "linux")]
    return None;
    #[cfg(target_os = "macos")]
    {
        let mut path = [0_u8; libc::PATH_MAX as usize];
        // SAFETY: the pointer and the length are those of a live array.
        let length = unsafe { libc::confstr(libc::_CS_DARWIN_USER_TEMP_DIR, path.as_mut_ptr().cast(), path.len()) };
        // It is 0 for an error, and more than the room if the path was cut.
        let path = std::ffi::CStr::from_bytes_with_nul(path.get(..length)?).ok()?;
        Some(path.to_str().ok()?.into())
    }
}

impl Account {
    /// This program, to be run with this user's ids and groups, no capabilities, no terminal and a clean environment.
    pub fn reaper(&self) -> io::Result<Command> {
        const MOST_GROUPS: usize = if cfg!(target_os = "macos") { 16 } else { usize::MAX };
        let Self { uid, gid, .. } = *self;
        let groups = uzers::get_user_groups(&self.name, gid).unwrap_or_default();
        let groups: Vec<libc::gid_t> = groups.iter().map(uzers::Group::gid).take(MOST_GROUPS).collect();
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
            nix::unistd::setgid(gid.into())?;
            nix::unistd::setuid(uid.into())?;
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
    }
    // Root's own parent may have leaked some.
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    Ok(())
}
