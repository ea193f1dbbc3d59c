//! Whether the agent that started a process still lives, or another has taken its place.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::origin::Origin;
use super::{claude, codex, company, copilot, hermes, qwen};
use crate::launch::{Doubt, Finding, Kind, Owner, Role, Start};
use crate::machine::{Fact, Stat, View};
use crate::sources::Context;
use crate::tools::{Agent, State};

#[derive(Default)]
pub struct Life {
    pub owners: Vec<Owner>,
    pub doubt: Option<Finding<Doubt>>,
    /// Why an agent that is not running may yet come back for it.
    pub may_return: Option<String>,
    /// The files of the agent in question would show one that has resumed its session.
    pub knows_its_session: bool,
    /// What shows that none has it.
    pub grounds: Vec<String>,
}

/// What each agent's own reader is asked about.
pub struct Child<'a> {
    pub view: &'a View,
    pub process: &'a Stat,
    pub origin: &'a Origin<'a>,
    /// The agent's pid, by its variables.
    pub agent: Option<crate::machine::Pid>,
    /// All of this kind that are running.
    pub living: &'a dyn Fn() -> Fact<Arc<Vec<Stat>>>,
}

impl Life {
    pub fn of(context: &Context, process: &Stat, origin: &Origin<'_>) -> Self {
        let mut life =
            Self { owners: Vec::from_iter(origin.seen.map(|it| Owner::exactly(it.process))), ..Self::default() };
        for agent in origin.agents.iter().filter(|_| origin.kind != Kind::Agent) {
            let living = || living(context, agent);
            let child =
                Child { view: &context.view, process, origin, agent: agent.pid(&origin.environment), living: &living };
            if let Err(unknown) = life.ask_about(agent, &child) {
                life.doubt.get_or_insert(unknown.into());
            }
        }
        life
    }

    fn ask_about(&mut self, agent: &Agent<'_>, child: &Child<'_>) -> Fact<()> {
        let Child { view, process, origin, .. } = child;
        let named = child.agent.filter(|pid| self.owners.iter().all(|owner| owner.pid != *pid));
        self.owners.extend(named.map(|pid| Owner { role: Role::Owner, pid, start: Start::NoLaterThan(process.start) }));
        self.knows_its_session = false;
        match agent.state {
            State::Claude => claude::ask(child, self)?,
            State::Codex => codex::ask(child, self)?,
            State::Copilot => copilot::ask(child, self)?,
            State::Hermes => hermes::ask(child, self)?,
            State::Qwen => qwen::ask(child, self)?,
            State::None => {}
        }
        // A server's channel cannot be opened again, so no other run of the agent can want it.
        if origin.kind == Kind::Server {
            // With neither a pid nor a lock, only its process group shows whose it is.
            if child.agent.is_none() && agent.state == State::None {
                self.hold((child.living)()?.iter().filter(|it| it.start <= process.start && it.group == process.group));
            }
            return Ok(());
        }
        // A job loses its parent while its agent lives, so only a pid could rule an older agent out.
        let may_be_an_elders = origin.kind == Kind::Job && child.agent.is_none();
        if may_be_an_elders && !agent.has_a_program() {
            let why = format!(
                "nothing shows whether {} lives: give it a program or a pid_variable in the config",
                agent.name
            );
            self.doubt.get_or_insert(Doubt::HolderAlive.because(why));
        }
        for other in (child.living)()?.iter() {
            let call = view.call(other.pid).unwrap_or_default();
            let is_elder = may_be_an_elders && other.start <= process.start && !call.is_daemon;
            // One that is older may have been told to since, which only a session's file could rule out.
            let has_resumed = call.resumes && (other.start > process.start || !self.knows_its_session);
            // On a terminal, a person can pick an earlier conversation from a menu. Only Claude Code's files show which.
            let may_have_picked = other.has_terminal && agent.state != State::Claude;
            // A shell that has become its command no longer says where the agent worked.
            let may_be_anywhere = has_resumed || (may_have_picked && !agent.wraps_its_commands());
            let is_resumed = (may_be_anywhere && !self.knows_its_session)
                || ((has_resumed || may_have_picked) && child.works_under(other));
            self.hold((is_elder || is_resumed).then_some(other));
        }
        self.grounds.extend(may_be_an_elders.then(|| format!("no {} that is older than it runs", agent.name)));
        Ok(())
    }

    pub fn hold<'a>(&mut self, holders: impl IntoIterator<Item = &'a Stat>) {
        self.owners
            .extend(holders.into_iter().map(|it| Owner { role: Role::Holder, ..Owner::exactly(it.fingerprint()) }));
    }

    /// An agent holds this lock for as long as it has the session. Trying it could make one that starts fail.
    pub fn ask_lock(&mut self, view: &View, path: &Path) -> Fact<()> {
        let Some(file) = view.meta(path)? else { return Ok(()) };
        // Some file systems give a lock another device than its file.
        let locks = view.file_locks()?;
        let Some((_, holder)) = locks.iter().find(|(inode, _)| *inode == file.id.inode) else {
            self.grounds.push(format!("nobody holds {}", path.display()));
            return Ok(());
        };
        match holder.and_then(|holder| view.seen(holder)) {
            Some(holder) => self.hold([&holder]),
            None => _ = self.doubt.get_or_insert(Doubt::HolderAlive.because(format!("{} is locked", path.display()))),
        }
        Ok(())
    }
}

impl Child<'_> {
    /// An agent's folder: where this variable says, or under the home.
    pub fn folder(&self, variable: &str, in_home: &str) -> Option<PathBuf> {
        let its = &self.origin.environment;
        its.path(variable).or_else(|| Some(its.path("HOME")?.join(in_home)))
    }

    /// A variable that is fit to be a file's name.
    pub fn id(&self, variable: &str) -> Option<&str> {
        self.origin
            .environment
            .text(variable)
            .filter(|id| id.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it)))
    }

    /// An agent may have moved on from where it was started, as into a worktree.
    pub fn works_under(&self, agent: &Stat) -> bool {
        let Ok(now) = self.view.cwd(agent.pid) else { return true };
        let first = self.view.environment(agent.pid).unwrap_or_default().path("PWD");
        self.is_in(self.view.projects_of(&now).into_iter().chain(first))
    }

    /// In any of these. One whose folder cannot be read may be.
    pub fn is_in(&self, projects: impl IntoIterator<Item = PathBuf>) -> bool {
        let own = self.origin.folders(self.view, self.process);
        self.view.cwd(self.process.pid).is_err()
            || projects.into_iter().any(|project| own.iter().any(|it| it.starts_with(&project)))
    }
}

fn living(context: &Context, agent: &Agent<'_>) -> Fact<Arc<Vec<Stat>>> {
    context.view.once(&format!("living {}", agent.name), || {
        let mut all = context.view.named(|name| agent.may_be_named(name))?;
        all.retain(|process| company::agent_that_is(context, process).is_some_and(|it| it.name == agent.name));
        Ok(all)
    })
}
