//! Linux: `/proc`, pidfds, `openat2` and socket diagnostics.

pub mod diag;
pub mod exits;
pub mod fs;
pub mod net;
pub mod process;
pub mod spawn;
pub mod watch;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::host::Feature;
use super::probe;
use super::process::Pid;
use watch::{Handle, Queue};

/// What this kernel offers, for `reaper doctor`.
pub fn features() -> Vec<Feature> {
    let upgrade =
        |version: &str| format!("uname -r   # needs Linux {version}, and a seccomp profile that allows the call");
    let pidfd = Handle::open(Pid::own()).map(drop);
    let openat2 = rustix::fs::openat2(CWD, "/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::empty());
    let inotify = Queue::new().and_then(|queue| queue.watch_folder("/proc".as_ref(), false)).map(drop);
    vec![
        Feature::new("pidfd", pidfd, "owners' exits are only seen on the schedule", &upgrade("5.3")),
        exits::Statuses::feature(),
        Feature::new(
            "openat2",
            openat2.map(drop).map_err(Into::into),
            "mounts are told apart through /proc, which is slower",
            &upgrade("5.6"),
        ),
        Feature::new(
            "inotify",
            inotify,
            "new records are only seen on the schedule",
            "sudo sysctl fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=524288",
        ),
        Feature::new(
            "socket diagnostics",
            probe::sockets(),
            "what could have a client on a Unix socket is refused",
            "sudo modprobe -a unix_diag tcp_diag",
        ),
        Feature::new("a view of open files", probe::processes(), "no folder is deleted", Feature::LEAVE_SANDBOX),
        Feature::new(
            "a full view of /proc",
            hidepid(),
            "a launch whose owner is hidden is refused",
            "sudo mount -o remount,hidepid=0 /proc",
        ),
    ]
}

fn hidepid() -> std::io::Result<()> {
    let mounts = procfs::process::Process::myself().and_then(|own| own.mountinfo()).map_err(process::to_io)?;
    let proc = mounts.iter().rfind(|mount| mount.mount_point == std::path::Path::new("/proc"));
    match proc.and_then(|mount| mount.super_options.get("hidepid")?.as_deref()) {
        None | Some("0" | "off") => Ok(()),
        Some(mode) => Err(std::io::Error::other(format!("it is mounted with hidepid={mode}"))),
    }
}
