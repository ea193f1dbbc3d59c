//! Chromium and its forks: the roles of its processes, its command line, and what it leaves in a profile.

use std::path::{Path, PathBuf};

use crate::os::argv::Argv;
use crate::os::process::Pid;

pub const PROFILE_OPTION: &str = "--user-data-dir";
const DEBUGGING_PORT: &str = "--remote-debugging-port";
const DEBUGGING_PIPE: &str = "--remote-debugging-pipe";
const CRASH_FOLDER: &str = "--database";
const CRASH_SOCKET: &str = "--initial-client-fd";
const HELPERS: [&str; 5] = ["zygote", "renderer", "gpu-process", "utility", "broker"];
/// In the name of each thread that takes commands, from a port or from a pipe.
pub const COMMAND_THREADS: &str = "DevTools";

/// In a profile: a symlink that names the browser's host and pid.
pub const LOCK: &str = "SingletonLock";
/// In a profile: the port that was chosen, unless it is fixed.
pub const PORT_FILE: &str = "DevToolsActivePort";
/// A socket and a symlink, alone in a temp folder. The profile links to the socket.
pub const SOCKET: &str = "SingletonSocket";
pub const COOKIE: &str = "SingletonCookie";
/// A profile has one of these from the moment at which it has anything.
pub const PROFILE_ENTRIES: [&str; 5] = ["Default", "Local State", "First Run", LOCK, PORT_FILE];
/// It is among the last to be made as a browser starts.
pub const READY_FILE: &str = "Default/shared_proto_db/LOCK";

pub const NAME: &str = "Chromium";
pub const PROGRAMS: [&str; 4] = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];

/// The arguments for a headless browser that stays off the network.
pub fn quiet_arguments(as_root: bool) -> impl Iterator<Item = &'static str> {
    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --remote-debugging-port=0 about:blank";
    quiet.split_whitespace().chain(as_root.then_some("--no-sandbox"))
}

/// Whether a process's short name could be a browser's. It only says whose command line is worth reading.
pub fn is_browser_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let parts = ["chrom", "headless", "msedge", "microsoft edge", "brave", "vivaldi", "opera"];
    parts.iter().any(|part| name.contains(part)) && !is_crash_handler(&name) && !name.contains("driver")
}

/// By a process's short name, which the kernel cuts to 15 bytes.
pub fn is_crash_handler(name: &str) -> bool {
    name.contains("crashpad")
}

/// The folders in which a crash handler may keep its reports, and the descriptor that its browser gave it.
pub fn crash_handler_ties(argv: &Argv) -> (Vec<&Path>, Option<i32>) {
    let folders = argv.readings(CRASH_FOLDER).into_iter().map(Path::new).collect();
    (folders, argv.value(CRASH_SOCKET).and_then(|number| number.parse().ok()))
}

/// A zygote, renderer or utility process, rather than the browser itself. Other programs have a `--type` too.
pub fn is_helper(argv: &Argv) -> bool {
    let is_known = argv.value("--type").is_some_and(|role| HELPERS.contains(&role));
    is_known || (argv.has("--type") && argv.has(PROFILE_OPTION))
}

/// A browser, a helper or a crash handler, by both its name and its command line.
pub fn is_part_of_a_browser(name: &str, argv: &Argv) -> bool {
    (is_browser_name(name) && (is_helper(argv) || argv.has(PROFILE_OPTION)))
        || (is_crash_handler(name) && argv.has(CRASH_SOCKET))
}

/// Whether a verdict may rest on this value, so that it is no secret.
pub fn is_public_option(option: &str, value: &str) -> bool {
    match option {
        "--type" => HELPERS.contains(&value),
        DEBUGGING_PORT | CRASH_SOCKET => value.parse::<u16>().is_ok(),
        _ => option == CRASH_FOLDER && value.starts_with('/'),
    }
}

pub fn is_debuggable(argv: &Argv) -> bool {
    !is_helper(argv) && (has_debugging_port(argv) || argv.has(DEBUGGING_PIPE))
}

pub fn has_debugging_port(argv: &Argv) -> bool {
    argv.has(DEBUGGING_PORT)
}

pub fn fixed_port(argv: &Argv) -> Option<u16> {
    argv.value(DEBUGGING_PORT)?.parse().ok().filter(|&port| port != 0)
}

/// The descriptor on which a browser with a debugging pipe answers.
pub fn debugging_pipe(argv: &Argv) -> Option<i32> {
    argv.has(DEBUGGING_PIPE).then_some(4)
}

pub fn is_headless(argv: &Argv) -> bool {
    let program =
        argv.words().next().and_then(|program| Path::new(program).file_name()).unwrap_or_default().to_string_lossy();
    argv.has("--headless") || ["headless_shell", "headless-shell"].iter().any(|name| program.contains(name))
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
