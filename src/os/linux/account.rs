//! Linux's part in becoming another user.
#![allow(unsafe_code, reason = "no crate wraps close_range")]

use std::ffi::CStr;
use std::io;
use std::path::PathBuf;

use nix::libc;
use nix::unistd::Gid;
use rustix::thread::{CapabilitySet, CapabilitySets};

/// It works when the binary has been upgraded, or lies where the user cannot look.
pub fn own_program() -> io::Result<PathBuf> {
    Ok(PathBuf::from("/proc/self/exe"))
}

/// A process that was started through [`own_program`] would be listed as `exe`.
pub fn take_own_name() {
    let _ = nix::sys::prctl::set_name(c"reaper");
}

pub fn groups(user: &CStr, gid: Gid) -> io::Result<Vec<libc::gid_t>> {
    Ok(nix::unistd::getgrouplist(user, gid)?.into_iter().map(Gid::as_raw).collect())
}

pub fn session_variables(uid: u32) -> Vec<(&'static str, String)> {
    vec![("XDG_RUNTIME_DIR", format!("/run/user/{uid}"))]
}

/// Runs between fork and exec. Root's own child loses its capabilities too, and exec cannot bring them back.
pub fn shed_privileges() -> io::Result<()> {
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: these only set a flag on descriptors that root's own parent may have leaked.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
            (3..1024).for_each(|descriptor| _ = libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC));
        }
    }
    Ok(())
}
