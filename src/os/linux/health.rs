//! What this kernel offers, for `reaper doctor`.

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::handle::Handle;
use super::watch::Queue;
use crate::os::host::Feature;
use crate::os::probe;
use crate::os::process::Pid;

pub fn features() -> Vec<Feature> {
    let upgrade =
        |version: &str| format!("uname -r   # needs Linux {version}, and a seccomp profile that allows the call");
    let pidfd = Handle::open(Pid::own()).map(drop);
    let openat2 =
        rustix::fs::openat2(CWD, "/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::empty()).map(drop);
    let inotify = Queue::new().and_then(|queue| queue.watch_folder("/proc".as_ref(), false)).map(drop);
    vec![
        Feature::new("pidfd", pidfd, "owners' exits are only seen on the schedule", upgrade("5.3")),
        Feature::new(
            "openat2",
            openat2.map_err(Into::into),
            "mounts are told apart through /proc, which is slower",
            upgrade("5.6"),
        ),
        Feature::new(
            "inotify",
            inotify,
            "new records are only seen on the schedule",
            "sudo sysctl fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=524288".to_owned(),
        ),
        Feature::new(
            "socket diagnostics",
            probe::sockets(),
            "what could have a client on a Unix socket is refused",
            "sudo modprobe -a unix_diag tcp_diag".to_owned(),
        ),
        Feature::new(
            "a view of open files",
            probe::processes(),
            "no folder is deleted",
            "run reaper outside any sandbox".to_owned(),
        ),
        Feature::new(
            "a full view of /proc",
            hidepid(),
            "a launch whose owner is hidden is refused",
            "sudo mount -o remount,hidepid=0 /proc".to_owned(),
        ),
    ]
}

fn hidepid() -> std::io::Result<()> {
    let mounts = procfs::process::Process::myself().and_then(|own| own.mountinfo()).map_err(super::process::to_io)?;
    let proc = mounts.iter().rfind(|mount| mount.mount_point == std::path::Path::new("/proc"));
    match proc.and_then(|mount| mount.super_options.get("hidepid")?.as_deref()) {
        None | Some("0" | "off") => Ok(()),
        Some(mode) => Err(std::io::Error::other(format!("it is mounted with hidepid={mode}"))),
    }
}

/// glibc gives each thread a heap of its own, whose end [`release_memory`] cannot hand back. Call it before any starts.
#[allow(unsafe_code, reason = "no crate wraps mallopt")]
pub fn share_one_heap() {
    // SAFETY: it takes no pointer.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1)
    };
}

/// Hands freed heap back to the kernel, so that an idle daemon is small again after a large sweep.
#[allow(unsafe_code, reason = "no crate wraps malloc_trim")]
pub fn release_memory() {
    // SAFETY: it takes no pointer, and may be called at any time.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0)
    };
}
