//! Linux: `/proc`, pidfds, `openat2` and socket diagnostics.

pub mod account;
mod activity;
pub mod diag;
pub mod fs;
pub mod handle;
pub mod health;
pub mod net;
pub mod process;
pub mod spawn;
pub mod stat;
pub mod watch;

/// A descriptor that arrives with this flag is not inherited by children.
pub const RECEIVE_PRIVATELY: rustix::net::RecvFlags = rustix::net::RecvFlags::CMSG_CLOEXEC;

pub fn cores() -> usize {
    rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count() as usize)
}
