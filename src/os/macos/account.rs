//! macOS's part in becoming another user.
#![allow(unsafe_code, reason = "nix leaves out getgrouplist here, and these descriptors have no owner")]

use std::ffi::CStr;
use std::io;
use std::path::PathBuf;

use nix::libc;
use nix::unistd::Gid;

pub fn own_program() -> io::Result<PathBuf> {
    std::env::current_exe()
}

/// It has it already: [`own_program`] is the real path.
pub fn take_own_name() {}

/// The first 16, which is all that `setgroups` takes.
pub fn groups(user: &CStr, gid: Gid) -> io::Result<Vec<libc::gid_t>> {
    let own = gid.as_raw() as libc::c_int;
    let mut groups = [own; 16];
    let mut count = groups.len() as libc::c_int;
    // SAFETY: it writes at most `count` numbers. When it fails for lack of room, it has written those that fit.
    unsafe { libc::getgrouplist(user.as_ptr(), own, groups.as_mut_ptr(), &raw mut count) };
    Ok(groups.iter().take(count.max(1) as usize).map(|&group| group as libc::gid_t).collect())
}

pub fn session_variables(_uid: u32) -> Vec<(&'static str, String)> {
    Vec::new()
}

/// Runs between fork and exec. There are no capabilities to lose.
pub fn shed_privileges() -> io::Result<()> {
    // SAFETY: these only set a flag on descriptors that root's own parent may have leaked.
    unsafe {
        (3..libc::getdtablesize()).for_each(|descriptor| _ = libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC));
    }
    Ok(())
}
