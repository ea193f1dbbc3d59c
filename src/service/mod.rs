//! The shipped units and plists, filled in for this machine, and the commands that start them.

pub mod lasting;
mod launchctl;
mod launchd;
mod systemd;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use crate::config::Places;
use crate::os::fs::Meta;
use crate::os::host;
use crate::text;

/// The service for one user, or for the system.
pub struct Service {
    /// `None` for the system's.
    home: Option<PathBuf>,
    /// The daemon's own file, as `reaper` installs it.
    path: PathBuf,
    /// The same, as a package installs it.
    packaged: Option<PathBuf>,
    manager: Manager,
    pub has_manager: bool,
    query: Command,
    start: Vec<Command>,
    stop: Command,
    /// Makes the manager notice files that were written or removed.
    pub reload: Vec<Command>,
}

/// How the service is to run `reaper`, in plain text.
pub struct Invocation {
    program: String,
    flags: Vec<String>,
    variables: Vec<(&'static str, String)>,
}

pub struct File {
    pub path: PathBuf,
    pub content: String,
}

type Command = Vec<String>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Manager {
    Systemd,
    Launchd,
}

impl Service {
    /// Without a user, the system's.
    pub fn of(user: Option<&Places>) -> Self {
        if cfg!(target_os = "macos") {
            launchd::service(user.map(|places| &*places.home))
        } else {
            systemd::service(user)
        }
    }

    /// The daemon's own file comes first.
    pub fn files(&self, invocation: &Invocation) -> Result<Vec<File>, String> {
        match self.manager {
            Manager::Systemd => systemd::files(self, invocation),
            Manager::Launchd => launchd::files(self, invocation),
        }
    }

    pub fn is_installed(&self) -> bool {
        self.packaged.iter().chain([&self.path]).any(|path| Meta::of(path).is_ok())
    }

    pub fn is_active(&self) -> bool {
        self.has_manager && host::run(&self.query).is_ok()
    }

    /// launchd reads a plist only when it is bootstrapped, and refuses to do that twice.
    pub fn activation(&self) -> Vec<Command> {
        let first = if self.manager == Manager::Launchd { self.deactivation() } else { self.reload.clone() };
        [first, self.start.clone()].concat()
    }

    /// launchd refuses to stop what it has not loaded.
    pub fn deactivation(&self) -> Vec<Command> {
        if self.manager == Manager::Launchd && !self.is_active() { Vec::new() } else { vec![self.stop.clone()] }
    }

    /// Runs one of its commands, and returns when that has taken effect.
    pub fn run(&self, command: &[String]) -> io::Result<()> {
        match self.manager {
            Manager::Systemd => host::run(command),
            Manager::Launchd => launchctl::run(self, command, launchctl::PAUSE),
        }
    }

    pub fn start_command(&self) -> String {
        let sudo = if self.home.is_none() && host::uid() != 0 { "sudo " } else { "" };
        let spelled = |command: &Command| format!("{sudo}{}", text::shell_line(command));
        self.activation().iter().map(spelled).collect::<Vec<String>>().join(" && ")
    }
}

impl Invocation {
    pub fn new(program: &Path, flags: &[OsString], variables: &[(&'static str, PathBuf)]) -> Result<Self, String> {
        let plain = |word: &OsStr| match word.to_str() {
            Some(text) if !text.contains(char::is_control) => Ok(text.to_owned()),
            _ => Err(format!("{} cannot be written into a service file: it is not plain text", word.display())),
        };
        let variables = variables.iter().map(|(name, value)| Ok((*name, plain(value.as_os_str())?)));
        Ok(Self {
            program: plain(program.as_os_str())?,
            flags: flags.iter().map(|flag| plain(flag)).collect::<Result<_, _>>()?,
            variables: variables.collect::<Result<_, String>>()?,
        })
    }
}

fn command(words: &[&str]) -> Command {
    words.iter().copied().map(String::from).collect()
}
