//! The one way to signal a process: through a handle that only a verified fingerprint yields.

use std::io;
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use nix::sys::signal::Signal;

use super::platform::watch::Handle;
use super::process::{self, Fingerprint, Pid, Stat};
use super::{Fact, Unknown, fence, host, mailbox, patience};

/// A process whose identity was checked after its handle was opened.
pub struct Verified {
    process: Fingerprint,
    handle: Option<Handle>,
}

impl Verified {
    /// `None` when the process is gone. An error when it may not be signalled, or cannot be checked.
    pub fn new(process: Fingerprint) -> Fact<Option<Self>> {
        let pid = process.pid;
        let handle = Handle::open(pid).ok();
        let user = process::user(pid);
        if process.living()?.is_none() {
            return Ok(None);
        }
        if is_off_limits(process) {
            return Err(Unknown(format!("process {pid} is init, reaper itself or one of its ancestors")));
        }
        if !fence::may_signal(process) {
            return Err(Unknown(format!("the self-test has not staged process {pid}")));
        }
        if user.map_err(|error| Unknown::reading(format_args!("process {pid}"), error))? != host::uid() {
            return Err(Unknown(format!("process {pid} belongs to another user")));
        }
        Ok(Some(Self { process, handle }))
    }

    /// Sends `signal`. A process that has just exited is no error.
    pub fn send(&self, signal: Signal) -> io::Result<()> {
        patience::progress()?;
        let sent = match self.handle.as_ref().and_then(|handle| handle.send(signal)) {
            Some(sent) => sent,
            None if self.process.living().map_err(io::Error::other)?.is_none() => Ok(()),
            None => nix::sys::signal::kill(self.process.pid.for_nix(), signal).map_err(io::Error::from),
        };
        sent.or_else(|error| if error.raw_os_error() == Some(nix::libc::ESRCH) { Ok(()) } else { Err(error) })
    }
}

/// Init, this process and its ancestors are never signalled.
pub fn is_off_limits(candidate: Fingerprint) -> bool {
    static ANCESTORS: LazyLock<Option<Vec<Fingerprint>>> = LazyLock::new(|| {
        let parent = |child: &Stat| process::stat(child.parent?).ok()?.filter(|parent| parent.start <= child.start);
        let own = process::stat(Pid::own()).ok()??;
        Some(std::iter::successors(Some(own), parent).take(4096).map(|process| process.fingerprint()).collect())
    });
    candidate.pid.is_init()
        || candidate.pid == Pid::own()
        || ANCESTORS.as_ref().is_none_or(|ancestors| ancestors.contains(&candidate))
}

/// Whether it is known to have a handler for `signal` now.
pub fn is_caught(pid: Pid, signal: Signal) -> bool {
    process::caught_signals(pid).is_ok_and(|caught| (caught >> (signal as u32 - 1)) & 1 == 1)
}

/// Waits until `process` is dead or `deadline` has passed, and says whether it is dead.
pub fn await_exit(process: Fingerprint, deadline: Instant) -> bool {
    const HEARTBEAT: Duration = Duration::from_millis(500);
    const POLL: Duration = Duration::from_millis(5);
    let mut handle = Handle::open(process.pid).ok();
    while process.living() != Ok(None) {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() || patience::progress().is_err() {
            return false;
        }
        let pause = left.min(if handle.is_some() { HEARTBEAT } else { POLL });
        let [has_fired] = mailbox::await_any([handle.as_ref().map(|handle| handle.0.as_fd())], Some(pause));
        // It would fire again at once.
        handle.take_if(|_| has_fired);
    }
    true
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use std::process::Command;

    /// The judge refuses these first, so no sweep gets this far.
    #[test]
    fn init_reaper_and_its_ancestors_yield_no_handle() {
        if std::env::var_os("INSIDE").is_none() {
            // Init is no ancestor here, as under `docker exec`.
            let script =
                r#"sleep 60 & unshare --mount-proc sh -c '"$@"; exit $?' - "$@"; code=$?; kill -9 $!; exit $code"#;
            let mut world = Command::new("unshare");
            world.args(["--pid", "sh", "-c", script, "-"]).arg(std::env::current_exe().unwrap()).arg("yield_no_handle");
            let output = world.env_clear().env("PATH", "/usr/bin:/bin").env("INSIDE", "1").output().unwrap();
            return assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
        }
        let stat = |pid| process::stat(Pid::new(pid).unwrap()).unwrap().unwrap();
        let has_handle = |pid| matches!(Verified::new(stat(pid).fingerprint()), Ok(Some(_)));
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let pids = [1, std::os::unix::process::parent_id(), std::process::id(), child.id()];
        let handles = pids.map(|pid| has_handle(pid as i32));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(handles, [false, false, false, true]);
    }
}
