//! What the service has seen of each browser, driver, display and agent: the stored format, version 1.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::contacts::Contact;
use crate::engines::{self, xvfb};
use crate::machine::{Exit, Fingerprint, Ticks};
use crate::sources::Unloadable;
use crate::sources::record_file::parse_versioned;
use crate::sources::tracked::record::TrackedDir;
use crate::tools;

pub const FILE: &str = "witnessed.json";
pub const VERSION: u32 = 1;
pub const LARGEST: u64 = 16 << 20;

#[derive(Clone, Debug, Default, derive_more::PartialEq, Serialize, Deserialize)]
pub struct Sightings {
    /// The PID namespace and the boot of all the processes.
    pub ns: Option<String>,
    pub sightings: Vec<Sighting>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<SeenAgent>,
    /// Those that were seen under a shell. They stay nobody's, whatever that shell becomes.
    #[serde(skip)]
    #[partial_eq(skip)]
    pub(super) from_shells: Vec<Fingerprint>,
}

#[derive(Clone, Debug, derive_more::PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub process: Fingerprint,
    pub part: Part,
    /// Between it and its owner. They only wait for it.
    pub wrappers: Vec<Fingerprint>,
    pub owner: Starter,
    /// It has a process group of its own or a fixed port, so it may be wanted without its driver, or without a session.
    pub is_meant_to_last: bool,
    pub hold: Hold,
    /// The owner's kin that were seen using it, or that may yet.
    pub heirs: Vec<Fingerprint>,
    /// Somebody else was seen using it.
    pub is_shared: bool,
    /// The profile comes first, if it is a tool's.
    pub folders: Vec<OwnFolder>,
    pub display: Option<u32>,
    /// The connections that have been accounted for. `None` before this service's first look.
    #[serde(skip)]
    #[partial_eq(skip)]
    pub(super) contacts: Option<Vec<Contact>>,
    /// The last look at it failed.
    #[serde(skip)]
    #[partial_eq(skip)]
    pub(super) is_unread: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Browser,
    Driver,
    Display,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Starter {
    pub process: Fingerprint,
    pub name: String,
    pub exit: Option<Exit>,
}

/// Whether its owner drives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    NotSeen,
    /// Over a connection that lasts for as long as it wants the browser.
    Connected,
    /// It was seen at this moment to have closed that connection, or to have no session on a driver that is meant to last.
    LetGo(Ticks),
    /// Over connections that come and go, or through a driver that has gone.
    Drives,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnFolder {
    #[serde(flatten)]
    pub dir: TrackedDir,
    /// The profiles of other launches that it could belong to as well. It stays while one of them does.
    pub rivals: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenAgent {
    /// Its name in the table.
    pub agent: String,
    pub process: Fingerprint,
    /// When it was seen to be gone.
    pub ended: Option<Ticks>,
    pub servers: Vec<Fingerprint>,
    pub commands: Vec<Fingerprint>,
    /// They look like commands, but it did not start them.
    pub jobs: Vec<Fingerprint>,
}

impl Sightings {
    pub fn new(ns: Option<String>) -> Self {
        Self { ns, ..Self::default() }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Unloadable> {
        parse_versioned(bytes, VERSION)
    }
}

impl Part {
    /// By a process's short name.
    pub fn of(name: &str) -> Option<Self> {
        let parts = [
            (Self::Driver, tools::is_webdriver(name)),
            (Self::Display, xvfb::is_virtual(name)),
            (Self::Browser, engines::is_browser_name(name)),
        ];
        parts.into_iter().find_map(|(part, fits)| fits.then_some(part))
    }
}

impl Sighting {
    /// Its owner was seen to drive it, and nobody else to use it.
    pub fn is_owned(&self) -> bool {
        self.hold != Hold::NotSeen && !self.is_shared
    }

    /// Its owner crashed while it still wanted it.
    pub fn has_lost_its_owner(&self) -> bool {
        matches!(self.hold, Hold::Connected | Hold::Drives) && self.owner.exit.is_some_and(|exit| exit != Exit::Quiet)
    }
}
