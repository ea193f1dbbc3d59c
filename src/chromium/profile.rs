//! What Chromium leaves in a profile folder: its port, its locks, and the way to its singleton socket.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::os::fs::Dir;
use crate::os::process::Pid;

pub const SOCKET: &str = "SingletonSocket";
pub const COOKIE: &str = "SingletonCookie";
const LOCK: &str = "SingletonLock";
const DEVTOOLS_PORT: &str = "DevToolsActivePort";
const DATABASE_LOCKS: [&str; 2] = ["Default/Local Storage/leveldb/LOCK", "Default/shared_proto_db/LOCK"];

pub struct SingletonLock {
    pub host: String,
    pub pid: Pid,
    pub age: Duration,
}

pub fn singleton_lock(profile: &Dir) -> io::Result<Option<SingletonLock>> {
    let (Some(target), Some(meta)) = (profile.link(LOCK)?, profile.meta(LOCK)?) else { return Ok(None) };
    let target = target.to_string_lossy();
    // Host names have hyphens too.
    let parts = target.rsplit_once('-').and_then(|(host, pid)| Some((host.to_owned(), Pid::parse(pid)?)));
    Ok(parts.map(|(host, pid)| SingletonLock { host, pid, age: meta.age() }))
}

/// The holders of the locks that a live browser keeps; `None` for one in another PID namespace.
pub fn lock_holders(profile: &Dir) -> io::Result<Vec<Option<Pid>>> {
    let holder = |lock: &&str| match profile.posix_lock(lock) {
        // No browser of this user could have opened it either.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
        held => held.transpose(),
    };
    DATABASE_LOCKS.iter().filter_map(holder).collect()
}

pub fn devtools_port(profile: &Dir) -> Option<u16> {
    let (bytes, _) = profile.read(DEVTOOLS_PORT, 256).ok()?;
    crate::text::decode(&bytes)?.lines().next()?.trim().parse().ok()
}

/// The folder under the temp root that holds this profile's singleton socket.
pub fn socket_folder(profile: &Dir) -> Option<PathBuf> {
    let socket = profile.link(SOCKET).ok()??;
    socket.parent().filter(|_| socket.is_absolute() && socket.ends_with(SOCKET)).map(Path::to_owned)
}

/// Whether Chromium could have given this name to a temp folder: `org.chromium.Chromium.Ab12Cd`.
pub fn is_temp_name(name: &str) -> bool {
    const VENDORS: [&str; 4] =
        ["org.chromium.Chromium.", "com.google.Chrome.", "com.microsoft.Edge.", "com.brave.Browser."];
    VENDORS.iter().any(|vendor| name.trim_start_matches('.').starts_with(vendor))
}
