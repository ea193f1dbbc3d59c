//! A running `reaper daemon`, and a running journald.

use std::fs::{self, File};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::process::Signal;
use super::world::{exists, privileged, root_sh};
use super::{Proc, World, eventually};

pub const YEARLY: &str = "schedule = '0 0 29 2 *'\n";

pub struct Daemon {
    pub process: Proc,
    child: Child,
    log: PathBuf,
    notices: Arc<Mutex<String>>,
}

impl World {
    /// A daemon that has swept once, and whose schedule never comes due unless `config` starts with one.
    pub fn daemon(&self, config: &str) -> Daemon {
        self.configure(&if config.starts_with("schedule") { config.to_owned() } else { format!("{YEARLY}{config}") });
        Daemon::start(&mut self.reaper_command(&["daemon"]))
    }

    pub fn witnessed_file(&self) -> PathBuf {
        self.ledger().with_file_name("witnessed.json")
    }

    pub fn sightings(&self) -> Vec<Value> {
        let stored = privileged(|| fs::read(self.witnessed_file())).ok();
        let stored = stored.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        stored.and_then(|stored| stored["sightings"].as_array().cloned()).unwrap_or_default()
    }

    /// Waits until the service has stored that each of these processes drives something.
    #[track_caller]
    pub fn await_driving(&self, owners: &[Proc]) {
        let drives = |owner: &Proc| {
            self.sightings().iter().any(|it| it["owner"]["process"]["pid"] == owner.pid && it["hold"] != "not_seen")
        };
        eventually("the service has seen who drives what", || owners.iter().all(drives));
    }

    pub fn sweeps(&self) -> u64 {
        let ledger = fs::read(self.ledger()).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        ledger.map_or(0, |ledger| ledger["totals"]["sweeps"].as_u64().unwrap())
    }
}

impl Daemon {
    /// Returns once it has swept.
    pub fn start(command: &mut Command) -> Self {
        Self::launch(command).once_it_says("STATUS=")
    }

    /// Returns once it answers signals.
    pub fn launch(command: &mut Command) -> Self {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let log = PathBuf::from(format!("/dev/shm/daemon{}.log", STARTED.fetch_add(1, Relaxed)));
        let (socket, notices) =
            (UnixDatagram::bind(log.with_extension("notify")).unwrap(), Arc::<Mutex<String>>::default());
        let heard = Arc::clone(&notices);
        std::thread::spawn(move || {
            let mut notice = [0; 512];
            while let Ok(length) = socket.recv(&mut notice) {
                heard.lock().unwrap().push_str(&String::from_utf8_lossy(&notice[..length]));
            }
        });
        let child = command
            .env("NOTIFY_SOCKET", log.with_extension("notify"))
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        Self { process: Proc::of(child.id()), child, log, notices }.once_it_says("READY=1")
    }

    fn once_it_says(self, notice: &str) -> Self {
        eventually(&format!("the daemon says {notice}"), || {
            assert!(self.process.is_alive(), "{}", self.log());
            self.notices().contains(notice)
        });
        self
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// All that it has told systemd.
    pub fn notices(&self) -> String {
        self.notices.lock().unwrap().clone()
    }

    /// Waits until it holds a pidfd for `process`.
    #[track_caller]
    pub fn await_watch(&self, process: Proc) {
        eventually("the daemon watches the process", || watches(self.process, process));
    }

    /// Has it sweep once more.
    pub fn reload(&self) {
        let before = self.notices().matches("STATUS=").count();
        self.process.signal(Signal::SIGHUP);
        eventually("it has swept again", || self.notices().matches("STATUS=").count() > before);
    }

    pub fn stop(mut self) -> String {
        self.process.signal(Signal::SIGTERM);
        assert!(self.child.wait().unwrap().success());
        self.log()
    }
}

pub fn watches(watcher: Proc, process: Proc) -> bool {
    descriptor_notes(watcher).iter().any(|notes| notes.contains(&format!("\nPid:\t{}\n", process.pid)))
}

pub fn descriptor_notes(process: Proc) -> Vec<String> {
    let entries = || fs::read_dir(format!("/proc/{}/fdinfo", process.pid)).into_iter().flatten().flatten();
    privileged(|| entries().filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect())
}

/// `process`'s line of `/proc/<pid>/status`.
pub fn status(process: Proc, key: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid)).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))
        .unwrap()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

/// The real `systemd-journald`, cut off from the kernel's log.
pub fn journald() -> Proc {
    root_sh(
        "mkdir -p /run/systemd/journal; printf '[Journal]\\nStorage=volatile\\nReadKMsg=no\\nAudit=\\nRateLimitBurst=0\\n' >/etc/systemd/journald.conf; mount --bind /dev/null /dev/kmsg || true",
    );
    let journald = Proc::announced_by(
        World::of("root")
            .command("sh")
            .args(["-c", "/lib/systemd/systemd-journald >/dev/null & echo $!"])
            .stderr(Stdio::null()),
    );
    eventually("journald listens", || {
        exists("/run/systemd/journal/io.systemd.journal") && exists("/run/systemd/journal/socket")
    });
    journald
}

/// `reaper`'s entries that also match `matches`.
pub fn journal(matches: &str) -> Vec<Value> {
    let lines = root_sh(&format!("journalctl --sync; journalctl -t reaper -o json --all {matches}"));
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
