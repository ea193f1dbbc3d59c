//! X servers, and among them Xvfb, whose screen nobody sees unless a client passes it on.

use std::path::{Path, PathBuf};

use crate::os::argv::Argv;

/// Every X server keeps its lock here, whatever `TMPDIR` says.
pub const LOCKS: &str = "/tmp";
pub const SOCKETS: &str = "/tmp/.X11-unix";
pub const VARIABLE: &str = "DISPLAY";

/// An X server, by its short name.
pub fn is_display(name: &str) -> bool {
    is_virtual(name) || ["Xorg", "Xvnc", "Xtigervnc", "Xtightvnc", "Xephyr", "Xwayland"].contains(&name)
}

pub fn is_virtual(name: &str) -> bool {
    name == "Xvfb"
}

/// In `:99`, `:99.0` or `localhost:99`.
pub fn number_in(display: &str) -> Option<u32> {
    display.rsplit_once(':')?.1.split('.').next()?.parse().ok()
}

/// There is none where the server picks its own.
pub fn number_asked_for(argv: &Argv) -> Option<u32> {
    argv.words().filter_map(|word| word.to_str()).filter(|word| word.starts_with(':')).find_map(number_in)
}

/// Of the display that a socket with this path or abstract name belongs to.
pub fn number_of_socket(name: &str) -> Option<u32> {
    name.trim_start_matches('@').strip_prefix(SOCKETS)?.strip_prefix("/X")?.parse().ok()
}

/// A compositor shows its windows to a person.
pub fn is_compositors_socket(name: &str) -> bool {
    name.contains("wayland-")
}

/// The names of its lock in [`LOCKS`], and of its socket in [`SOCKETS`].
pub fn files(number: u32) -> (String, String) {
    (format!(".X{number}-lock"), format!("X{number}"))
}

/// The folder of the file with its cookie.
pub fn cookie_folder(argv: &Argv) -> Option<PathBuf> {
    Path::new(argv.after(&["-auth"])?).parent().filter(|folder| folder.is_absolute()).map(Path::to_owned)
}

/// It writes its screen to a file or to shared memory, which anything may show without being a client.
pub fn shares_its_screen(argv: &Argv) -> bool {
    argv.has("-fbdir") || argv.has("-shmem")
}

pub(super) fn is_public(word: &str, before: &str) -> bool {
    let is_number = word.strip_prefix(':').is_some_and(|number| number.parse::<u16>().is_ok());
    is_number || ["-auth", "-fbdir", "-shmem"].contains(&word) || (before == "-auth" && word.ends_with("/Xauthority"))
}
