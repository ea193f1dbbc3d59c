//! proc-janitor. It kills by pattern, so its variables are set only here, inside a private world.

use std::process::{Command, Stdio};

use crate::support::world::is_inside;
use crate::support::{Proc, World};

/// What somebody with this problem would tell it, or `pgrep -f`, to look for.
pub const PATTERN: &str = "chromium|chromedriver|agent-browser|browser_harness|playwright-mcp";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tuning {
    Defaults,
    Fastest,
}

impl Tuning {
    pub fn name(self) -> &'static str {
        if self == Self::Defaults { "proc-janitor, defaults" } else { "proc-janitor, fastest" }
    }
}

pub fn command(w: &World, tuning: Tuning) -> Command {
    assert!(is_inside());
    let mut command = w.command("proc-janitor");
    command
        .env("PROC_JANITOR_TARGETS", PATTERN)
        .env("PROC_JANITOR_ALLOW_CONTAINER", "1")
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    if tuning == Tuning::Fastest {
        command
            .env("PROC_JANITOR_SCAN_INTERVAL", "1")
            .env("PROC_JANITOR_GRACE_PERIOD", "0")
            .env("PROC_JANITOR_SIGTERM_TIMEOUT", "1");
    }
    command
}

pub fn daemon(w: &World, tuning: Tuning) -> Proc {
    let mut child = command(w, tuning).args(["start", "--foreground"]).spawn().unwrap();
    let daemon = Proc::of(child.id());
    std::thread::spawn(move || child.wait());
    daemon
}
