//! What a launch is and whose, in the words that people use. No verdict rests on any of it.

use std::fmt;
use std::path::PathBuf;

use itertools::{Itertools, chain};

use crate::decide::{Decision, Presence, with_descendants};
use crate::launch::{Cause, Doubt, Evidence, Kind, Launch};
use crate::machine::{Pid, Stat, View, is_a_chosen_port, listening_ports};
use crate::sources::{Context, agents, hermes};
use crate::{engines, tools};

const MOST_PORTS_SHOWN: usize = 2;

#[derive(Clone, Debug, Default)]
pub struct Description {
    /// The program and its role.
    pub name: String,
    pub ports: Vec<u16>,
    pub project: Option<PathBuf>,
    pub owner: Ownership,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ownership {
    pub name: Option<String>,
    pub pid: Option<Pid>,
    pub state: OwnerState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum OwnerState {
    Alive,
    Dead,
    /// It detaches on purpose, or is only files.
    None,
    #[default]
    Unknown,
}

impl Description {
    /// The view may be older than a teardown: it remembers what the verdict has read.
    pub fn of(context: &Context, decision: &Decision) -> Self {
        let (view, Decision { launch, facts, .. }) = (&*context.view, decision);
        let main = launch.parts.named_processes().find_map(|process| view.find(process).ok()?);
        let main = main.or_else(|| facts.members().iter().find(|it| !engines::is_crash_handler(&it.name)).cloned());
        let ports = match &facts.ports {
            _ if !launch.label.kind.may_hold_any_program() => Vec::new(),
            Ok(ports) => ports.iter().filter(|it| it.is_listened_on).map(|it| it.number).sorted().dedup().collect(),
            Err(_) => ports_of(view, &processes_of(view, decision)),
        };
        let worker = main.iter().chain(facts.live_owners()).next();
        let folder = facts.working_folder.clone().or_else(|| view.cwd(worker?.pid).ok());
        let project = folder.and_then(|folder| project_of(context, folder));
        Self { name: name(context, launch, main.as_ref()), ports, project, owner: Ownership::of(context, decision) }
    }

    /// `vite :5173`. Of ports that it was handed by chance, one is enough.
    pub fn program(&self) -> String {
        let shown = self.ports.iter().filter(|port| is_a_chosen_port(**port)).count().clamp(1, MOST_PORTS_SHOWN);
        let more = self.ports.len().checked_sub(shown + 1).map(|rest| format!("+{}", rest + 1));
        let ports = self.ports.iter().take(shown).map(|port| format!(":{port}"));
        chain!([self.name.clone()], ports, more).join(" ")
    }
}

/// Those of the verdict or, where that needed none, the named ones with all below them.
pub fn processes_of(view: &View, Decision { launch, facts, .. }: &Decision) -> Vec<Stat> {
    let named = launch.parts.named_processes().filter_map(|process| view.find(process).ok()?);
    facts.family.clone().map(|family| family.members).or_else(|_| with_descendants(view, named)).unwrap_or_default()
}

/// The TCP ports that they listen on.
pub fn ports_of(view: &View, processes: &[Stat]) -> Vec<u16> {
    let servers = processes.iter().filter(|it| !is_a_browsers_helper(view, it));
    let sockets = servers.filter_map(|it| view.tcp_sockets_of(it.pid).ok()?);
    sockets.flat_map(|sockets| listening_ports(&sockets)).sorted().dedup().collect()
}

pub fn is_a_browsers_helper(view: &View, process: &Stat) -> bool {
    engines::is_crash_handler(&process.name) || view.argv(process.pid).is_ok_and(|argv| engines::is_helper(&argv))
}

/// A home that is a repository is no project, and nor is the root folder, to which daemons move.
pub fn project_of(Context { settings, view }: &Context, folder: PathBuf) -> Option<PathBuf> {
    let top = view.repository_of(&folder).filter(|top| *top != settings.places.home);
    Some(top.unwrap_or(&folder).to_owned()).filter(|project| project.parent().is_some())
}

/// An agent has the name of its command, whatever its version or its runtime.
pub fn program_of(context: &Context, process: &Stat) -> String {
    match agents::agent_that_is(context, process) {
        Some(agent) => agent.short_name().to_owned(),
        None => tools::program_name(&process.name, &context.view.argv(process.pid).unwrap_or_default()),
    }
}

fn name(context: &Context, launch: &Launch, main: Option<&Stat>) -> String {
    let Launch { label, parts, .. } = launch;
    let program = main.map(|main| below_its_launchers(context, main));
    let program = match (label.kind, program) {
        (Kind::Server, Some(program)) => return tools::server_name(&program),
        (kind, Some(program)) if kind.is_any_program() => return program,
        _ if label.evidence == Evidence::Session => {
            let session = label.record.as_deref().and_then(|file| file.file_stem()).unwrap_or_default();
            return format!("{} {}", label.source, session.display()).trim_end().to_owned();
        }
        (_, Some(program)) => program,
        (Kind::FlawedRecord | Kind::Lease | Kind::Session, None) => label.kind.to_string(),
        _ if parts.main.as_ref().is_some_and(|main| main.start.is_none()) => label.kind.to_string(),
        _ if !parts.remotes.is_empty() => "cloud session".to_owned(),
        _ if parts.folders.is_empty() => "files".to_owned(),
        _ => "folder".to_owned(),
    };
    [program].into_iter().chain(tool(context, launch)).join(", ")
}

/// `npm run dev` is the server that it has started.
fn below_its_launchers(context: &Context, top: &Stat) -> String {
    const DEEPEST: usize = 8;
    let first_child = |parent: &Stat| context.view.tree().ok()?.children(parent.pid).next().cloned();
    let line = std::iter::successors(Some(top.clone()), first_child).take(DEEPEST);
    line.map(|it| program_of(context, &it)).find_or_last(|it| !tools::is_only_a_launcher(it)).unwrap_or_default()
}

fn tool(context: &Context, launch: &Launch) -> Option<String> {
    if launch.label.source == hermes::NAME {
        let profile =
            launch.label.home.as_deref().filter(|home| home.parent().is_some_and(|it| it.ends_with("profiles")));
        let profile = profile.and_then(|home| home.file_name()).map(|name| format!(" {}", name.display()));
        return Some(format!("Hermes{}", profile.unwrap_or_default()));
    }
    let folder = launch.dir()?;
    let shape = tools::shapes(&context.settings)
        .find(|it| folder.file_name().is_some_and(|name| it.fits(&name.to_string_lossy())));
    shape.map(|shape| shape.tool).or(tools::of_lasting_profile(&folder)).map(str::to_owned)
}

impl Ownership {
    fn of(context: &Context, Decision { launch, facts, .. }: &Decision) -> Self {
        let Launch { label, terms, parts } = &**launch;
        if let Some(owner) = facts.live_owners().next() {
            let is_its_agent =
                label.kind.is_any_program() && terms.owners.first().is_some_and(|it| it.pid == owner.pid);
            let name = label.owner_name.clone().filter(|_| is_its_agent).unwrap_or_else(|| program_of(context, owner));
            return Self { name: Some(name), pid: Some(owner.pid), state: OwnerState::Alive };
        }
        let is_gone = |it: &Presence| matches!(it, Presence::Dead | Presence::Replaced);
        let state = match (terms.cause.reason, terms.doubt.as_ref().map(|doubt| doubt.reason)) {
            _ if !facts.owners.iter().all(|(_, it)| it.as_ref().is_ok_and(is_gone)) => OwnerState::Unknown,
            (_, Some(Doubt::HolderAlive | Doubt::Foreign | Doubt::Unknown)) => OwnerState::Unknown,
            (Cause::Foreign | Cause::BadRecord, _) => OwnerState::Unknown,
            _ if !facts.owners.is_empty() => OwnerState::Dead,
            (Cause::OwnerDead | Cause::StarterGone, _) => OwnerState::Dead,
            _ if label.kind == Kind::FlawedRecord => OwnerState::Unknown,
            _ if label.evidence == Evidence::Session || parts.main.is_none() => OwnerState::None,
            (_, None | Some(Doubt::Visible)) => OwnerState::Dead,
            (_, Some(_)) => OwnerState::Unknown,
        };
        let name = match label.kind {
            Kind::Run => Some("reaper run".to_owned()),
            _ if label.source == hermes::NAME => Some(hermes::NAME.to_owned()),
            _ => label.owner_name.clone(),
        };
        Self {
            name: name.filter(|_| state != OwnerState::None),
            pid: facts.owners.first().map(|(it, _)| it.pid),
            state,
        }
    }
}

/// `claude, dead`.
impl fmt::Display for Ownership {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, self.pid, self.state) {
            (Some(name), _, state) => write!(out, "{name}, {state}"),
            (None, Some(pid), state) => write!(out, "pid {pid}, {state}"),
            (None, None, OwnerState::Dead) => out.write_str("parent, dead"),
            (None, None, state) => write!(out, "{state}"),
        }
    }
}
