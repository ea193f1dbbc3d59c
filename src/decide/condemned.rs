//! The permission to tear a launch down. Only a verdict of `reap` under the policy `reap` yields one.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use itertools::Itertools;

use super::displays::Displays;
use super::facts::Outsider;
use super::family::{self, Family};
use super::{Decision, clients, folder_use, left_running, ports, work};
use crate::cloud::Remote;
use crate::launch::{Cause, Launch};
use crate::machine::{Fact, Fingerprint, Stat, View, patience};

/// A launch, and what was noted about it before anything was touched.
pub struct Condemned {
    launch: Arc<Launch>,
    family: Family,
    /// Its own processes, and those of all that are condemned with it and have not been let off.
    doomed: Arc<Mutex<HashSet<Fingerprint>>>,
    /// Those of them that have been let off.
    staying: Arc<Mutex<Vec<Arc<Launch>>>>,
    /// Those that would have kept it, had they not been condemned too.
    doomed_users: Vec<Outsider>,
    work: Fact<Option<u64>>,
    /// Another that goes with it is its client, or uses its folder.
    pub is_used_by_the_doomed: bool,
    /// Its outsiders are the main processes of the others that go with it.
    pub displays: Displays,
    /// One of those may take long over saving its profile.
    pub shows_a_saving_browser: bool,
    /// Its processes that could gain a client: all but the helpers of its browsers.
    pub servers: Vec<Fingerprint>,
    /// Its browsers that are to be asked with SIGHUP, so that they write a profile which stays.
    pub saving: Vec<Fingerprint>,
    /// The inodes of the sockets that it listens on.
    pub listeners: Vec<u64>,
    /// Their ports, in order.
    pub ports: Vec<u16>,
    /// A browser that exits cleanly removes the link to its socket folder, but not the folder.
    pub socket_folders: Vec<PathBuf>,
    pub failing_for: Duration,
}

impl Condemned {
    /// One for each decision that is planned, in their order.
    pub fn among<'a>(decisions: impl IntoIterator<Item = &'a Decision> + Clone) -> Vec<Self> {
        let doomed = super::doomed(decisions.clone());
        let (shared, staying) = (Arc::new(Mutex::new(doomed.clone())), Arc::default());
        let planned = || decisions.clone().into_iter().filter(|decision| decision.is_planned());
        let mains: HashSet<Fingerprint> = planned().flat_map(|it| it.launch.parts.named_processes()).collect();
        let saving: HashSet<Fingerprint> = planned().flat_map(|it| it.facts.saving.clone()).collect();
        let is_a_main = |client: &Fingerprint| mains.contains(client) || saving.contains(client);
        let condemn = |Decision { launch, facts, history, .. }: &Decision| {
            let users = [&facts.clients, &facts.counterparts, &facts.users].into_iter().flatten().flatten();
            let mut displays = facts.displays.clone();
            displays.outsiders.retain(is_a_main);
            Self {
                launch: Arc::clone(launch),
                family: facts.family.clone().unwrap_or_default(),
                doomed: Arc::clone(&shared),
                staying: Arc::clone(&staying),
                doomed_users: users.filter(|user| !user.stays(&doomed)).cloned().collect(),
                work: facts.work.clone(),
                is_used_by_the_doomed: facts.clients.iter().chain(&facts.users).any(|them| !them.is_empty()),
                shows_a_saving_browser: displays.outsiders.iter().any(|client| saving.contains(client)),
                displays,
                servers: facts.servers.clone(),
                saving: facts.saving.clone(),
                listeners: facts.ports.iter().flatten().filter_map(|port| port.socket).collect(),
                ports: facts
                    .ports
                    .iter()
                    .flatten()
                    .filter(|it| it.is_listened_on)
                    .map(|it| it.number)
                    .sorted()
                    .dedup()
                    .collect(),
                socket_folders: facts.socket_folders.clone(),
                failing_for: history.failing_for,
            }
        };
        planned().map(condemn).collect()
    }

    pub fn launch(&self) -> &Arc<Launch> {
        &self.launch
    }

    pub fn family(&self) -> &Family {
        &self.family
    }

    /// A person has said that it may go, whoever owns it or is connected to it.
    fn was_asked_for(&self) -> bool {
        self.launch.terms.cause.reason == Cause::Asked
    }

    pub fn is_doomed(&self, process: Fingerprint) -> bool {
        patience::lock(&self.doomed).contains(&process)
    }

    /// It stays after all, and so keeps what it uses.
    pub fn let_off(&self) {
        patience::lock(&self.staying).push(Arc::clone(&self.launch));
        let mut doomed = patience::lock(&self.doomed);
        self.family.members.iter().for_each(|member| _ = doomed.remove(&member.fingerprint()));
    }

    /// How one that was let off needs it, in words.
    pub fn use_by_one_let_off(&self) -> Option<String> {
        let doomed = patience::lock(&self.doomed);
        let shared = self.family.members.iter().find(|member| !doomed.contains(&member.fingerprint()));
        let shared = shared.map(|Stat { name, pid, .. }| format!("{name} (pid {pid}) stays with another launch"));
        let user = || self.doomed_users.iter().find(|user| user.stays(&doomed)).map(|user| user.doing.clone());
        shared.or_else(user).or_else(|| self.claim_of_one_let_off())
    }

    /// Which of those names one of its folders or cloud sessions, in words.
    fn claim_of_one_let_off(&self) -> Option<String> {
        let is_its = |theirs: &Remote| self.launch.parts.remotes.iter().any(|own| own.session == theirs.session);
        let (names_a_folder, staying) = (folder_use::names_a_folder_of(&self.launch), patience::lock(&self.staying));
        let other = staying.iter().find(|other| names_a_folder(other) || other.parts.remotes.iter().any(is_its))?;
        Some(format!("{} stays, and has its folder or its cloud session too", other.label.id))
    }

    /// By later `records`: who has taken one of its processes up, in words.
    pub fn new_owner(&self, view: &View, records: &[Launch]) -> Option<String> {
        let names_a_member = |record: &&Launch| self.family.members.iter().any(|member| record.parts.names(member));
        let records = records.iter().filter(names_a_member).filter(|_| !self.was_asked_for());
        self.first_that_stays(Outsider::owners_of(view, records, "owns it by a later record"))
    }

    /// By a later view: who has connected since the verdict, in words. It is too late for a run's server that was
    /// `asked`, unless that is a browser which is still saving.
    pub fn new_client(&self, view: &View, members: &[Stat], asked: &HashSet<Fingerprint>) -> Fact<Option<String>> {
        if self.was_asked_for() {
            return Ok(None);
        }
        let mut members = family::living(view, members);
        if self.launch.parts.lineage.is_some() {
            let served = left_running::spare(view, &self.launch, &mut members, asked)?;
            let is_in_time = |server: Fingerprint| !asked.contains(&server) || self.saving.contains(&server);
            return Ok(served.into_iter().find(|(server, _)| is_in_time(server.fingerprint())).map(|(_, why)| why));
        }
        let clients = clients::of(view, &self.launch, &self.family, &ports::servers(view, &members)?)?;
        Ok(self.first_that_stays(clients))
    }

    /// What that one does, in words.
    fn first_that_stays(&self, users: Vec<Outsider>) -> Option<String> {
        let doomed = patience::lock(&self.doomed);
        users.into_iter().find(|user| user.stays(&doomed)).map(|user| user.doing)
    }

    /// By a later view: whether it has used its time to exit for work, such as a tool call that was under way.
    pub fn has_worked(&self, view: &View) -> Fact<bool> {
        let Some(before) = self.work.clone()? else { return Ok(false) };
        let members = family::with_descendants(view, family::living(view, &self.family.members))?;
        let (now, meanwhile) = (work::glance(view, &self.launch, &members)?, self.launch.parts.stop.time_to_exit);
        Ok(!members.is_empty() && (now.counter != Some(before) || now.used.is_some_and(|ago| ago < meanwhile)))
    }

    /// The `records` are read again, and last: a job that is retried takes its folder up while the old server stops.
    pub fn folder_users(&self, view: &View, records: impl FnOnce() -> Arc<Vec<Launch>>) -> Fact<Vec<Outsider>> {
        let mut users = folder_use::of(view, &self.launch)?;
        let (records, own) = (records(), self.was_asked_for().then_some(&self.launch.label.id));
        users.extend(folder_use::owners(view, &self.launch, records.iter().filter(|it| Some(&it.label.id) != own)));
        users.extend(left_running::at_home(view, &self.launch, &self.family.left_running));
        users.extend(self.claim_of_one_let_off().map(|doing| Outsider { process: None, doing }));
        Ok(users)
    }
}
