//! Launch records as Hermes writes them.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::world::{chmod, exists, privileged, write};
use super::{Proc, World};

pub const RECORDS: &str = "cache/browser/chromium-records";
pub const EPHEMERAL: &str = "cache/browser/chromium";

/// A recorded launch.
#[derive(Clone)]
pub struct Leak {
    pub owner: Proc,
    pub browser: Proc,
    pub dir: PathBuf,
    pub record: PathBuf,
}

pub fn namespace() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    format!("{}:{}", privileged(|| fs::metadata("/proc/self/ns/pid")).unwrap().ino(), boot.trim())
}

pub fn digest(text: &str, digits: usize) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect::<String>()[..digits].to_owned()
}

pub fn private_dir(path: impl Into<PathBuf>) -> PathBuf {
    let path = path.into();
    DirBuilder::new().recursive(true).mode(0o700).create(&path).unwrap();
    path
}

/// A new ephemeral folder with a file in it, named for its owner.
pub fn ephemeral_dir(home: &Path, owner: Proc) -> PathBuf {
    static KEY: AtomicU64 = AtomicU64::new(0);
    let name =
        format!("{:016x}-{}-{}-n{}", KEY.fetch_add(1, Relaxed), owner.pid, owner.start, digest(&namespace(), 12));
    let dir = private_dir(home.join(EPHEMERAL).join(name));
    write(dir.join("Default/Cookies"), "cookies");
    dir
}

fn write_json(path: &Path, content: &Value) {
    let draft = path.with_extension("tmp");
    fs::write(&draft, content.to_string()).unwrap();
    chmod(&draft, 0o600);
    fs::rename(draft, path).unwrap();
}

impl Leak {
    pub fn record(home: &Path, owner: Proc, browser: Proc, dir: PathBuf) -> Self {
        Self::record_in(&home.join(RECORDS), home, owner, browser, dir)
    }

    pub fn record_in(state: &Path, home: &Path, owner: Proc, browser: Proc, dir: PathBuf) -> Self {
        let name = format!("{}-{}-n{}.json", digest(dir.to_str().unwrap(), 16), browser.pid, digest(&namespace(), 12));
        let leak = Self { owner, browser, record: private_dir(state).join(name), dir };
        let content = json!({
            "owner_pid": owner.pid, "owner_start_time": owner.start, "pid": browser.pid, "start_time": browser.start,
            "user_data_dir": leak.dir, "home_key": home, "ephemeral": leak.dir.starts_with(home.join(EPHEMERAL)),
            "ns": namespace(), "devtools": null,
        });
        write_json(&leak.record, &content);
        leak
    }

    pub fn set(&self, key: &str, value: impl Into<Value>) -> &Self {
        let mut content: Value = serde_json::from_slice(&fs::read(&self.record).unwrap()).unwrap();
        content[key] = value.into();
        write_json(&self.record, &content);
        self
    }

    pub fn lease(&self, holder: Proc, namespace: &str) -> PathBuf {
        let stem = self.record.file_stem().unwrap().to_str().unwrap();
        let path = self.record.with_file_name(format!("{stem}@{}-n{}.lease", holder.pid, digest(namespace, 12)));
        let content = json!({
            "holder_pid": holder.pid, "holder_start_time": holder.start, "pid": self.browser.pid,
            "start_time": self.browser.start, "user_data_dir": self.dir, "ns": namespace,
        });
        write_json(&path, &content);
        path
    }

    /// Whether its browser, its folder's content and its record are there.
    pub fn left(&self) -> [bool; 3] {
        [self.browser.is_alive(), exists(self.dir.join("Default/Cookies")), exists(&self.record)]
    }

    pub fn is_gone(&self) -> bool {
        !self.browser.is_alive() && !exists(&self.dir) && !exists(&self.record)
    }

    pub fn is_untouched(&self) -> bool {
        super::harm::found(self.left() == [true; 3])
    }
}

impl World {
    pub fn hermes(&self) -> PathBuf {
        self.home.join(".hermes")
    }

    pub fn browser(&self, dir: &Path, habits: &str) -> Proc {
        Proc::announced_by(self.standin("browser", habits).arg(format!("--user-data-dir={}", dir.display())))
    }

    /// A recorded stand-in browser with an ephemeral folder.
    pub fn launch_in(&self, home: &Path, owner: Proc, habits: &str) -> Leak {
        let dir = ephemeral_dir(home, owner);
        Leak::record(home, owner, self.browser(&dir, habits), dir)
    }

    /// One whose owner lives.
    pub fn launch(&self, habits: &str) -> Leak {
        self.launch_in(&self.hermes(), self.idler(""), habits)
    }

    /// One whose owner is dead.
    pub fn orphan(&self, habits: &str) -> Leak {
        self.launch_in(&self.hermes(), self.dead(), habits)
    }

    /// An orphan whose browser is a shell script, which must print its pid.
    pub fn scripted_orphan(&self, script: &str) -> Leak {
        let dir = ephemeral_dir(&self.hermes(), self.dead());
        let profile = format!("--user-data-dir={}", dir.display());
        let shell = Proc::announced_by(self.command("bash").args(["-c", script, &profile]));
        Leak::record(&self.hermes(), self.dead(), shell, dir)
    }

    /// A record and a folder whose owner and browser are dead.
    pub fn litter(&self) -> Leak {
        let leak = self.orphan("");
        leak.browser.kill();
        leak
    }

    /// A recorded real Chromium whose owner lives.
    pub fn real_launch(&self, home: &Path) -> Leak {
        let owner = self.idler("");
        let dir = ephemeral_dir(home, owner);
        Leak::record(home, owner, self.chromium(&dir), dir)
    }

    /// An orphan on a shared, persistent profile.
    pub fn shared_orphan(&self, name: &str) -> Leak {
        let dir = private_dir(self.home.join(name));
        write(dir.join("Default/Cookies"), "cookies");
        let state = self
            .home
            .join(".local/state/hermes/gateway-locks/browser-shared-profiles")
            .join(digest(dir.to_str().unwrap(), 32));
        Leak::record_in(&state, &self.hermes(), self.dead(), self.browser(&dir, ""), dir)
    }
}
