//! What the machine says about a launch right now: the judge's only window on it.

mod by_folder;
mod census;
mod clients;
mod family;
mod identity;
mod late;
mod openers;
mod profiles;
mod users;

use std::path::PathBuf;
use std::time::Duration;

pub use census::Census;
pub use clients::Port;
pub use family::{Family, with_descendants};
pub use identity::Identity;
pub use late::Departed;
pub use users::users_of;

use crate::chromium::command;
use crate::launch::{Launch, Measure};
use crate::os::process::{self, Fingerprint, Pid, Stat};
use crate::os::{Fact, Unknown, fs};

#[derive(Clone, Debug)]
pub struct Facts {
    /// The live process, if any, with each owner's pid.
    pub owners: Vec<Fact<Option<Stat>>>,
    pub identity: Fact<Identity>,
    pub family: Fact<Family>,
    pub ports: Fact<Vec<Port>>,
    /// The profiles that its browsers run on, whether or not its source knows of them.
    pub profiles: Fact<Vec<PathBuf>>,
    /// The producer, or another sweep, holds the lock.
    pub busy: Fact<bool>,
    pub clients: Fact<Vec<Outsider>>,
    /// Who uses its folders. Asked only of a launch that is nothing but files; teardown asks again in any case.
    pub users: Fact<Vec<Outsider>>,
    /// How much of its wait has passed.
    pub waited: Fact<Duration>,
}

/// Somebody outside the launch who uses it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outsider {
    /// `None` when they cannot be identified.
    pub pid: Option<Pid>,
    /// A sentence that says who does what.
    pub doing: String,
}

impl Outsider {
    fn new(pid: Option<Pid>, does: impl std::fmt::Display) -> Self {
        let who = match pid {
            Some(pid) => format!("{} (pid {pid})", process::name(pid).unwrap_or_else(|_| "a process".to_owned())),
            None => "a process that cannot be identified".to_owned(),
        };
        Self { pid, doing: format!("{who} {does}") }
    }
}

impl Facts {
    /// Nothing but the owners, which is all that a healthy launch costs.
    pub fn of_owners(launch: &Launch) -> Self {
        Self {
            owners: launch.owners.iter().map(|owner| process::living(owner.pid)).collect(),
            ..Self::unknown("it was not looked at")
        }
    }

    pub fn unknown(why: &str) -> Self {
        let unknown = || Unknown(why.to_owned());
        Self {
            owners: Vec::new(),
            identity: Err(unknown()),
            family: Err(unknown()),
            ports: Err(unknown()),
            profiles: Err(unknown()),
            busy: Err(unknown()),
            clients: Err(unknown()),
            users: Err(unknown()),
            waited: Err(unknown()),
        }
    }

    /// Adds the rest, apart from `busy`. `noted` are the processes that an unfinished teardown left.
    pub fn deepen(mut self, launch: &Launch, noted: &[Fingerprint], census: &Census) -> Self {
        self.identity = identity::of(launch);
        let main = match &self.identity {
            Ok(Identity::Verified(main)) => Some(main),
            Ok(Identity::Absent | Identity::Gone) => None,
            _ => return self,
        };
        self.family = Family::of(launch, main, noted, census);
        let Ok(family) = &self.family else { return self };
        let servers = match clients::servers(launch, family, census) {
            Ok(servers) => servers,
            Err(unknown) => return Self { ports: Err(unknown), ..self },
        };
        self.ports = Ok(servers.iter().flat_map(|server| &server.ports).copied().collect());
        self.clients = clients::of(launch, family, &servers, census);
        let profiles = servers.iter().flat_map(|server| command::profile_of(server.process.pid, &server.argv));
        self.profiles = Ok(profiles.map(|profile| profile.path).collect());
        let has_only_files = family.members.is_empty() && launch.remotes.is_empty();
        self.users = if has_only_files { users_of(launch, census) } else { Ok(Vec::new()) };
        self.waited = waited(launch);
        self
    }

    pub fn members(&self) -> &[Stat] {
        self.family.as_ref().map_or(&[], |family| &family.members)
    }
}

fn waited(launch: &Launch) -> Fact<Duration> {
    let Some(wait) = &launch.wait else { return Ok(Duration::ZERO) };
    let mut passed = wait.passed;
    for folder in launch.folders.iter().filter(|_| wait.measure == Measure::FolderChanges) {
        let quiet = folder.open().and_then(|dir| dir.map(|dir| fs::unchanged_for(&dir, wait.period)).transpose());
        passed = passed.min(quiet.map_err(|error| Unknown::reading(folder.path.display(), error))?.unwrap_or(passed));
    }
    Ok(passed)
}
