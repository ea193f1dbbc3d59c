//! Chromium and its forks: the roles of its processes, its command line, and what it leaves in a profile.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{DEBUGGING_PORT, Engine};
use crate::os::argv::Argv;
use crate::os::process::Pid;

pub const PROFILE_OPTION: &str = "--user-data-dir";
const CRASH_FOLDER: &str = "--database";
const CRASH_SOCKET: &str = "--initial-client-fd";
const HELPERS: [&str; 5] = ["zygote", "renderer", "gpu-process", "utility", "broker"];

/// In a profile: a symlink that names the browser's host and pid.
pub const LOCK: &str = "SingletonLock";
/// In a profile: the port that was chosen, unless it is fixed.
pub const PORT_FILE: &str = "DevToolsActivePort";
/// A socket and a symlink, alone in a temp folder. The profile links to the socket.
pub const SOCKET: &str = "SingletonSocket";
pub const COOKIE: &str = "SingletonCookie";
/// It is among the last to be made as a browser starts.
pub const READY_FILE: &str = "Default/shared_proto_db/LOCK";

/// It writes new cookies every 30 s and `localStorage` once a minute, also while a page or a download keeps it from closing.
pub const TIME_TO_SAVE: Duration = Duration::from_secs(65);

pub const NAME: &str = "Chromium";
pub const PROGRAMS: [&str; 4] = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];

pub(super) const ENGINE: Engine = Engine {
    names: &["chrom", "headless", "msedge", "microsoft edge", "brave", "vivaldi", "opera"],
    is_helper,
    first_helpers: &[],
    crash_handler: Some(("crashpad", crash_handler_ties)),
    port_options: &[DEBUGGING_PORT],
    pipe_option: "--remote-debugging-pipe",
    is_headless,
    headless_variable: None,
    profile_readings: |argv| argv.readings(PROFILE_OPTION),
    profile_entries: &["Default", "Local State", "First Run", LOCK, PORT_FILE],
    profile_marker: Some("Local State"),
    saves_on_hang_up: true,
    command_threads: Some("DevTools"),
    is_public,
};

/// The arguments for a headless browser that stays off the network.
pub fn quiet_arguments(as_root: bool) -> impl Iterator<Item = &'static str> {
    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --remote-debugging-port=0 about:blank";
    quiet.split_whitespace().chain(as_root.then_some("--no-sandbox"))
}

/// The folders in which a crash handler may keep its reports, and the descriptor that its browser gave it.
fn crash_handler_ties(argv: &Argv) -> (Vec<&Path>, Option<i32>) {
    let folders = argv.readings(CRASH_FOLDER).into_iter().map(Path::new).collect();
    (folders, argv.value(CRASH_SOCKET).and_then(|number| number.parse().ok()))
}

/// A zygote, renderer or utility process, rather than the browser itself. Other programs have a `--type` too.
fn is_helper(argv: &Argv) -> bool {
    let is_known = argv.value("--type").is_some_and(|role| HELPERS.contains(&role));
    is_known || (argv.has("--type") && argv.has(PROFILE_OPTION))
}

fn is_headless(argv: &Argv) -> bool {
    argv.has("--headless")
        || ["headless_shell", "headless-shell"].iter().any(|name| super::program(argv).contains(name))
}

fn is_public(word: &str) -> bool {
    match word.split_once('=') {
        Some(("--type", role)) => HELPERS.contains(&role),
        Some((DEBUGGING_PORT | CRASH_SOCKET, number)) => number.parse::<u16>().is_ok(),
        Some((CRASH_FOLDER, folder)) => folder.starts_with('/'),
        _ => false,
    }
}

/// The host and the pid that [`LOCK`] points to. Host names have hyphens too.
pub fn parse_lock(target: &Path) -> Option<(String, Pid)> {
    let target = target.to_string_lossy();
    let (host, pid) = target.rsplit_once('-')?;
    Some((host.to_owned(), Pid::parse(pid)?))
}

pub fn parse_port_file(bytes: &[u8]) -> Option<u16> {
    crate::text::decode(bytes)?.lines().next()?.trim().parse().ok()
}

/// The folder of the socket that a profile's [`SOCKET`] points to.
pub fn socket_folder(target: &Path) -> Option<PathBuf> {
    target.parent().filter(|_| target.is_absolute() && target.ends_with(SOCKET)).map(Path::to_owned)
}
