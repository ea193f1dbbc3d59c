//! What a Chromium's command line says.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use crate::os::argv::Argv;
use crate::os::fs::{FileId, Meta, real_path};
use crate::os::process::{self, Pid};

pub const DEBUGGING_PORT: &str = "--remote-debugging-port";
pub const DEBUGGING_PIPE: &str = "--remote-debugging-pipe";
/// The descriptor on which a browser with a debugging pipe writes.
pub const PIPE_OUTPUT: i32 = 4;

/// A folder as some process names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedFolder {
    pub path: PathBuf,
    /// What that path leads to for that process, which may have mounts of its own.
    pub id: Option<FileId>,
}

impl NamedFolder {
    pub fn is(&self, path: &Path, id: Option<FileId>) -> bool {
        match (self.id, id) {
            (Some(named), Some(id)) => named == id,
            _ => self.path == path,
        }
    }
}

/// The folder in `--user-data-dir=`. When a rewritten command line leaves a choice, it is the longest
/// reading that exists; if none does, all of them.
pub fn profile_of(pid: Pid, argv: &Argv) -> Vec<NamedFolder> {
    let absolute = |reading: &&OsStr| match Path::new(reading) {
        absolute if absolute.is_absolute() => Some(absolute.to_owned()),
        relative => Some(process::cwd(pid).ok()?.join(relative)),
    };
    let readings: Vec<PathBuf> =
        argv.readings("--user-data-dir").iter().filter(|reading| !reading.is_empty()).filter_map(absolute).collect();
    let existing = readings.iter().find_map(|path| {
        let meta = match Meta::of(&as_seen_by(pid, path)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Meta::of(path),
            seen => seen,
        };
        Some(NamedFolder { id: Some(meta.ok()?.id), path: real_path(path) })
    });
    existing.map_or_else(
        || readings.iter().map(|path| NamedFolder { path: real_path(path), id: None }).collect(),
        |existing| vec![existing],
    )
}

/// A path that leads to what `path` is for `pid`: a snap has a `/tmp` of its own.
pub fn as_seen_by(pid: Pid, path: &Path) -> PathBuf {
    process::root(pid).map_or_else(|| path.to_owned(), |root| root.join(path.strip_prefix("/").unwrap_or(path)))
}

/// A zygote, renderer or utility process, rather than the browser itself.
pub fn is_helper(argv: &Argv) -> bool {
    argv.has("--type")
}

/// Other programs have a `--type` too.
pub fn is_surely_a_helper(argv: &Argv) -> bool {
    matches!(argv.value("--type"), Some("zygote" | "renderer" | "gpu-process" | "utility"))
}

pub fn is_debuggable(argv: &Argv) -> bool {
    !is_helper(argv) && (argv.has(DEBUGGING_PORT) || argv.has(DEBUGGING_PIPE))
}

/// The debugging port, when it is fixed. Chromium then writes no `DevToolsActivePort`.
pub fn fixed_port(argv: &Argv) -> Option<u16> {
    argv.value(DEBUGGING_PORT)?.parse().ok().filter(|&port| port != 0)
}

/// By a process's short name, which the kernel cuts to 15 bytes.
pub fn is_crash_handler(name: &str) -> bool {
    name.contains("crashpad")
}

/// Whether a process's short name could be a Chromium's. It only says whose command line is worth reading.
pub fn is_browser_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["chrom", "headless", "msedge", "microsoft edge", "brave", "vivaldi", "opera"]
        .iter()
        .any(|part| name.contains(part))
        && !is_crash_handler(&name)
}

pub fn is_headless(argv: &Argv) -> bool {
    let program =
        argv.words().next().and_then(|program| Path::new(program).file_name()).unwrap_or_default().to_string_lossy();
    argv.has("--headless") || ["headless_shell", "headless-shell"].iter().any(|name| program.contains(name))
}
