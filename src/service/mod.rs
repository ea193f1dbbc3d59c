//! The shipped units and plists, filled in for this machine, and the commands that start them.

mod launchd;
mod systemd;

use std::ffi::OsString;
use std::path::PathBuf;

use crate::config::Places;
use crate::os::fs::Meta;
use crate::os::host;
use crate::text;

/// The service for one user, or for the system.
pub struct Service {
    manager: Box<dyn Manager>,
    is_the_systems: bool,
}

/// How the service is to run `reaper`.
pub struct Invocation {
    pub program: OsString,
    pub flags: Vec<OsString>,
    pub variables: Vec<(&'static str, OsString)>,
}

pub struct File {
    pub path: PathBuf,
    pub content: String,
}

/// An [`Invocation`] that is known to be plain text.
struct Words<'a> {
    program: &'a str,
    flags: Vec<&'a str>,
    variables: Vec<(&'static str, &'a str)>,
}

type Commands = Vec<Vec<String>>;

trait Manager {
    /// The daemon's own file comes first.
    fn files(&self, words: &Words<'_>) -> Result<Vec<File>, String>;
    /// Where it is when it is installed, by `reaper` or by a package.
    fn places(&self) -> Vec<PathBuf>;
    fn is_running(&self) -> bool;
    fn query(&self) -> Vec<String>;
    fn activation(&self) -> Commands;
    fn deactivation(&self) -> Commands;
    fn forgetting(&self) -> Commands;
}

impl Service {
    pub fn for_user(places: &Places) -> Self {
        Self::of(Some(places))
    }

    pub fn for_system() -> Self {
        Self::of(None)
    }

    fn of(user: Option<&Places>) -> Self {
        let manager: Box<dyn Manager> = if cfg!(target_os = "macos") {
            Box::new(launchd::Launchd::new(user))
        } else {
            Box::new(systemd::Systemd::new(user))
        };
        Self { manager, is_the_systems: user.is_none() }
    }

    pub fn files(&self, invocation: &Invocation) -> Result<Vec<File>, String> {
        fn plain(word: &OsString) -> Result<&str, String> {
            let text = word.to_str().filter(|text| !text.contains(char::is_control));
            text.ok_or_else(|| {
                format!("{} cannot be written into a service file: it is not plain text", word.display())
            })
        }
        self.manager.files(&Words {
            program: plain(&invocation.program)?,
            flags: invocation.flags.iter().map(plain).collect::<Result<_, _>>()?,
            variables: invocation
                .variables
                .iter()
                .map(|(name, value)| Ok((*name, plain(value)?)))
                .collect::<Result<_, String>>()?,
        })
    }

    pub fn is_installed(&self) -> bool {
        self.manager.places().iter().any(|path| Meta::of(path).is_ok())
    }

    pub fn has_manager(&self) -> bool {
        self.manager.is_running()
    }

    pub fn is_active(&self) -> bool {
        self.has_manager() && host::run(&self.manager.query()).is_ok()
    }

    pub fn activation(&self) -> Commands {
        self.manager.activation()
    }

    pub fn deactivation(&self) -> Commands {
        self.manager.deactivation()
    }

    /// To run once the files are gone.
    pub fn forgetting(&self) -> Commands {
        self.manager.forgetting()
    }

    pub fn start_command(&self) -> String {
        let sudo = if self.is_the_systems && host::uid() != 0 { "sudo " } else { "" };
        let spelled = |command: &Vec<String>| format!("{sudo}{}", text::shell_line(command));
        self.activation().iter().map(spelled).collect::<Vec<String>>().join(" && ")
    }
}
