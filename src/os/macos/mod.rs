//! macOS: `libproc`, `sysctl` and kqueues.

mod descriptors;
pub mod exits;
pub mod fs;
pub mod net;
mod private;
pub mod process;
pub mod spawn;
mod sysctl;
pub mod watch;
mod work;
mod xnu;

use std::ffi::{OsString, c_char};
use std::io;
use std::os::unix::ffi::OsStringExt;

use libproc::proc_pid::{ListPIDInfo, listpidinfo};

use super::host::Feature;
use super::probe;
use super::process::Pid;

/// What this kernel offers, for `reaper doctor`.
pub fn features() -> Vec<Feature> {
    let (kqueue, sockets) = (watch::Handle::open(Pid::own()).map(drop), net::tcp_sockets(Pid::own()).map(drop));
    let fix = Feature::LEAVE_SANDBOX;
    vec![
        Feature::new("kqueue", kqueue, "owners' exits and new records are only seen on the schedule", fix),
        Feature::new("socket information", sockets, "browsers that could have a client are refused", fix),
        Feature::new("closed connections", net::probe_history(), "nothing that listens on a port is witnessed", fix),
        Feature::new("a view of open files", probe::processes(), "no folder is deleted", fix),
    ]
}

/// The kernel fills the room that it is given, and does not say that there is more.
fn list<T: ListPIDInfo>(pid: Pid) -> io::Result<Vec<T::Item>> {
    let mut room = 256;
    loop {
        // An empty list and a failure differ only in errno.
        nix::errno::Errno::clear();
        match listpidinfo::<T>(pid.raw(), room).map_err(to_io) {
            Ok(all) if all.len() == room => room *= 4,
            Err(error) if error.raw_os_error() == Some(0) => return Ok(Vec::new()),
            listed => return listed,
        }
    }
}

/// The `libproc` crate gives the error's number only inside its message. A process that is gone is not found, as on Linux.
fn to_io(message: String) -> io::Error {
    match message.split_once("errno = ").and_then(|(_, rest)| rest.split(',').next()?.parse().ok()) {
        Some(nix::libc::ESRCH) => io::Error::new(io::ErrorKind::NotFound, "no such process"),
        Some(code) => io::Error::from_raw_os_error(code),
        None => io::Error::other(message),
    }
}

/// A full field has no NUL.
fn until_nul(field: &[c_char]) -> OsString {
    OsString::from_vec(field.iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_its_number() {
        assert_eq!(to_io("return code = 0, errno = 9, message = 'Bad descriptor'".into()).raw_os_error(), Some(9));
        assert_eq!(to_io("return code = 0, errno = 3, message = 'Gone'".into()).kind(), io::ErrorKind::NotFound);
        assert_eq!(to_io("something else".into()).kind(), io::ErrorKind::Other);
    }
}
