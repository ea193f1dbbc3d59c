//! What the machine says about a launch: the judge's only window on it.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::PathBuf;

use itertools::Itertools;

use super::displays::{self, Displays};
use super::family::{self, Family};
use super::identity::{self, Identity, Presence};
use super::idle::{self, Idleness};
use super::ports::{self, Port, Server};
use super::{History, clients, folder_use, work};
use crate::engines;
use crate::launch::{Cause, Kind, Launch, Owner};
use crate::machine::{Fact, Fingerprint, Pid, Stat, Unknown, View};

#[derive(Clone, Debug)]
pub struct Facts {
    /// Those that it names, then those that its record named before.
    pub owners: Vec<(Owner, Fact<Presence>)>,
    pub identity: Fact<Identity>,
    pub family: Fact<Family>,
    pub ports: Fact<Vec<Port>>,
    /// The profiles that its browsers run on, whether or not its source knows of them.
    pub profiles: Fact<Vec<PathBuf>>,
    /// Its browsers whose profile stays, and which write that only on SIGHUP.
    pub saving: Vec<Fingerprint>,
    /// The producer, or another sweep, holds the lock.
    pub busy: Fact<bool>,
    pub clients: Fact<Vec<Outsider>>,
    /// The members that could have one.
    pub servers: Vec<Fingerprint>,
    pub displays: Displays,
    /// Whom it may be waiting for.
    pub counterparts: Fact<Vec<Outsider>>,
    /// One of its processes that has asked to be kept.
    pub kept_on_purpose: Option<Stat>,
    /// Of its first process, for the report: after a teardown it cannot be read.
    pub working_folder: Option<PathBuf>,
    /// Where its processes work, if nothing else says which paths are its.
    pub working_folders: Vec<PathBuf>,
    /// Who uses its folders. Teardown asks again before it deletes.
    pub users: Fact<Vec<Outsider>>,
    pub idle: Fact<Idleness>,
    /// For one that gets time to exit: a reading of its work before that.
    pub work: Fact<Option<u64>>,
    pub socket_folders: Vec<PathBuf>,
}

/// Somebody outside the launch who uses it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outsider {
    /// `None` when they cannot be identified.
    pub process: Option<Fingerprint>,
    /// A sentence that says who does what.
    pub doing: String,
}

impl Outsider {
    /// `None` for a process that has exited since it was seen.
    pub(super) fn named(view: &View, pid: Pid, does: impl Display) -> Option<Self> {
        let Ok(living) = view.living(pid) else { return Some(Self::unnamed(does)) };
        living
            .map(|user| Self { process: Some(user.fingerprint()), doing: format!("{} (pid {pid}) {does}", user.name) })
    }

    /// The owners of these records, apart from those that are known to be gone.
    pub(super) fn owners_of<'a>(view: &View, records: impl Iterator<Item = &'a Launch>, does: &str) -> Vec<Self> {
        let owners = records.flat_map(|record| &record.terms.owners);
        let present = owners.filter(|owner| identity::presence(view, owner) != Ok(Presence::Replaced));
        present.filter_map(|owner| Self::named(view, owner.pid, does)).collect()
    }

    /// For a use that outlasts the process that was seen with it.
    pub(super) fn named_if_alive(view: &View, pid: Option<Pid>, does: &str) -> Self {
        pid.and_then(|pid| Self::named(view, pid, does)).unwrap_or_else(|| Self::unnamed(does))
    }

    pub(super) fn unnamed(does: impl Display) -> Self {
        Self { process: None, doing: format!("a process that cannot be identified {does}") }
    }

    /// One that cannot be named still counts; one that is part of the leak does not.
    pub(super) fn stays(&self, doomed: &HashSet<Fingerprint>) -> bool {
        self.process.is_none_or(|process| !doomed.contains(&process))
    }
}

impl Facts {
    /// Nothing but the owners, which is all that a healthy launch costs.
    pub(super) fn of_owners(view: &View, launch: &Launch, history: &History) -> Self {
        let named = &launch.terms.owners;
        let earlier = history.owners.iter().filter(|earlier| named.iter().all(|owner| owner.pid != earlier.pid));
        let owners = named.iter().copied().chain(earlier.copied().map(Owner::exactly));
        let unknown = || Unknown("it was not looked at".to_owned());
        Self {
            owners: owners.map(|owner| (owner, identity::presence(view, &owner))).collect(),
            identity: Err(unknown()),
            family: Err(unknown()),
            ports: Err(unknown()),
            profiles: Err(unknown()),
            saving: Vec::new(),
            busy: Err(unknown()),
            clients: Err(unknown()),
            servers: Vec::new(),
            displays: Displays::default(),
            counterparts: Ok(Vec::new()),
            kept_on_purpose: None,
            working_folder: None,
            working_folders: Vec::new(),
            users: Err(unknown()),
            idle: Err(unknown()),
            work: Ok(None),
            socket_folders: Vec::new(),
        }
    }

    /// Adds the rest, apart from `busy`.
    pub(super) fn deepen(mut self, view: &View, launch: &Launch, history: &History) -> Self {
        self.socket_folders = socket_folders(view, launch, history);
        self.identity = identity::of(view, launch);
        let main = match &self.identity {
            Ok(Identity::Verified(main)) => Some(main),
            Ok(Identity::Absent | Identity::Gone) => None,
            _ => return self,
        };
        self.family = Family::of(view, launch, main, &history.processes);
        let Ok(family) = &self.family else { return self };
        let servers = match ports::servers(view, &family.members) {
            Ok(servers) => servers,
            Err(unknown) => return Self { ports: Err(unknown), ..self },
        };
        let ports: Vec<Port> = servers.iter().flat_map(|server| &server.ports).copied().collect();
        self.clients = clients::of(view, launch, family, &servers);
        self.servers = servers.iter().map(|server| server.process.fingerprint()).collect();
        match displays::of(view, launch, family) {
            Ok(displays) => self.displays = displays,
            Err(unknown) => self.clients = Err(unknown),
        }
        self.counterparts = work::counterparts(view, launch, family, &servers);
        // A run's command ends with the run.
        let has_run_out = launch.label.kind == Kind::Run && launch.terms.cause.reason != Cause::Asked;
        let may_ask = |member: &&Stat| !has_run_out && family::asks_to_be_kept(view, member);
        self.kept_on_purpose = family.members.iter().find(may_ask).cloned();
        self.working_folder = family.members.first().and_then(|first| view.cwd(first.pid).ok());
        let workers = family.members.iter().filter(|_| launch.label.kind.is_any_program());
        self.working_folders = workers.filter_map(|member| view.cwd(member.pid).ok()).collect();
        self.profiles =
            Ok(servers.iter().flat_map(|server| &server.profiles).map(|profile| profile.path.clone()).collect());
        self.saving =
            servers.iter().filter(|it| has_to_save(view, launch, it)).map(|it| it.process.fingerprint()).collect();
        self.users = if self.has_only_files(launch) {
            folder_use::of(view, launch)
        } else {
            folder_use::while_running(view, launch, family, &servers)
        };
        self.idle = idle::of(view, launch, &family.members, &ports, history);
        if !launch.parts.stop.time_to_exit.is_zero() {
            self.work = work::glance(view, launch, &family.members).map(|reading| reading.counter);
        }
        Self { ports: Ok(ports), ..self }
    }

    /// The teardown of any other launch has more to do, such as handing a server on, and only then looks at its folders.
    pub(super) fn has_only_files(&self, launch: &Launch) -> bool {
        let leaves_a_server = self.family.as_ref().is_ok_and(|family| !family.left_running.is_empty());
        self.members().is_empty() && !leaves_a_server && launch.parts.remotes.is_empty()
    }

    pub fn members(&self) -> &[Stat] {
        self.family.as_ref().map_or(&[], |family| &family.members)
    }

    pub fn live_owners(&self) -> impl Iterator<Item = &Stat> {
        self.owners
            .iter()
            .filter_map(|(_, presence)| if let Ok(Presence::Alive(owner)) = presence { Some(owner) } else { None })
    }
}

fn has_to_save(view: &View, launch: &Launch, Server { process, profiles, .. }: &Server<'_>) -> bool {
    let mut going = launch.parts.folders.iter().filter(|folder| folder.is_disposable());
    view.argv(process.pid).is_ok_and(|argv| engines::saves_on_hang_up(&process.name, &argv))
        && !going.any(|folder| profiles.iter().any(|profile| profile.path.starts_with(folder.path())))
}

fn socket_folders(view: &View, launch: &Launch, history: &History) -> Vec<PathBuf> {
    let own = launch.parts.folders.iter().filter(|_| launch.terms.cause.reason != Cause::Foreign);
    let linked = own.filter_map(|folder| view.profile(&folder.way()).ok()?.socket_folder);
    history.socket_folders.iter().chain(&launch.parts.socket_folders).cloned().chain(linked).unique().collect()
}
