//! Claude Code hands a command on to another process: on a resume, a respawn, or a move to the background.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Deserialize;

use super::life::{Child, Life};
use super::state_file;
use crate::launch::{Kind, Owner, Role, Start};
use crate::machine::{Fact, Pid, Stat, Ticks, Unknown, View};

const NEWEST_KNOWN: (u32, u32) = (2, 1);

/// `sessions/PID.json`, which stays after SIGKILL.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Session {
    pid: Pid,
    session_id: String,
    proc_start: Option<String>,
    pid_domain: Option<String>,
    version: Option<String>,
    job_id: Option<String>,
}

/// `jobs/ID/state.json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Job {
    state: String,
    session_id: Option<String>,
    resume_session_id: Option<String>,
    moved_from_session_id: Option<String>,
    cwd: Option<PathBuf>,
}

type Named<T> = Vec<(String, Fact<T>)>;

pub fn ask(child: &Child<'_>, life: &mut Life) -> Fact<()> {
    let (view, Some(home)) = (child.view, child.folder("CLAUDE_CONFIG_DIR", ".claude")) else { return Ok(()) };
    let sessions = view.once(&format!("sessions in {}", home.display()), || sessions(view, &home.join("sessions")))?;
    let own = sessions.iter().filter(|(name, _)| Pid::parse(name) == child.agent);
    own.map(|(_, session)| session.as_ref().map(drop)).try_collect::<_, (), _>().map_err(Clone::clone)?;
    if child.origin.kind == Kind::Server {
        return Ok(());
    }
    let (id, living) = (child.id("CLAUDE_CODE_SESSION_ID"), (child.living)()?);
    life.knows_its_session = true;
    let own_job = child.origin.environment.path("CLAUDE_JOB_DIR");
    let mut its_jobs: Vec<&str> = Vec::new();
    let jobs = view.once(&format!("jobs in {}", home.display()), || jobs(view, &home.join("jobs")))?;
    for (name, job) in jobs.iter() {
        let Job { state, session_id, resume_session_id, moved_from_session_id, cwd } =
            job.as_ref().map_err(Clone::clone)?;
        // A job takes a conversation over under a new id, and names the old one only until its next message, if at all.
        let may_have_taken_it = || {
            let began = view.created(&home.join("jobs").join(name)).ok().flatten();
            cwd.as_ref().is_none_or(|cwd| child.is_in(view.projects_of(cwd)))
                && began.is_none_or(|began| view.latest_writer(began) >= child.process.start)
        };
        let is_its = own_job.as_ref().is_some_and(|own| own.ends_with(name))
            || [session_id, resume_session_id, moved_from_session_id]
                .iter()
                .any(|it| id.is_some() && it.as_deref() == id)
            || may_have_taken_it();
        its_jobs.extend(is_its.then_some(name.as_str()));
        if is_its && state != "stopped" {
            // The daemon starts a killed worker again.
            life.hold(living.iter().filter(|it| view.call(it.pid).is_ok_and(|call| call.is_daemon)));
            life.may_return = Some("a background job that may have its conversation has not been stopped".to_owned());
        }
    }
    for (name, session) in sessions.iter() {
        let session = match session {
            Err(why) if Pid::parse(name).is_some_and(|pid| view.living(pid) != Ok(None)) => return Err(why.clone()),
            Err(_) => continue,
            Ok(session) => session,
        };
        if Some(&*session.session_id) == id || session.job_id.as_deref().is_some_and(|job| its_jobs.contains(&job)) {
            life.owners.extend(Some(holder(view, session)?).filter(|holder| Some(holder.pid) != child.agent));
        }
    }
    let open = sessions.iter().flat_map(|(_, it)| it).filter(|it| living.iter().any(|live| live.pid == it.pid));
    let open: HashMap<&str, Pid> = open.map(|it| (&*it.session_id, it.pid)).collect();
    for other in living.iter().filter(|it| it.has_terminal && child.works_under(it)) {
        life.hold(may_have_picked_it(child, &home.join("projects"), other, &open)?.then_some(other));
    }
    // One that has taken it over still has the folder of its output open.
    let output = view.file_at(child.process.pid, 1).ok();
    if let Some(tasks) = output.as_deref().and_then(Path::parent).filter(|folder| folder.ends_with("tasks")) {
        life.hold(
            living.iter().filter(|it| view.read_files(it.pid).is_ok_and(|open| open.iter().any(|it| it == tasks))),
        );
    }
    life.grounds.push(format!("no live session or background job in {} has taken it over", home.display()));
    Ok(())
}

/// A command goes on through `/clear` and `/resume`, and nothing ties the next conversation to it. So this asks whether
/// a later `agent` has taken up any conversation, or an earlier one has one `open` that began after the command.
fn may_have_picked_it(child: &Child<'_>, projects: &Path, agent: &Stat, open: &HashMap<&str, Pid>) -> Fact<bool> {
    let (view, Some(own)) = (child.view, child.id("CLAUDE_CODE_SESSION_ID")) else { return Ok(false) };
    let folders = view.names(projects)?.unwrap_or_default();
    let folder_of =
        |id: &str| folders.iter().find(|it| view.id_of(&projects.join(it).join(format!("{id}.jsonl"))).is_some());
    // A transcript follows its conversation into a worktree, whose folder is named after the project's only if it lies in that.
    let project = |folder: &String| folder.split("--claude-worktrees-").next().map(str::to_owned);
    let agents_own = open.iter().filter(|(_, pid)| **pid == agent.pid).map(|(id, _)| *id);
    let near = agents_own.chain([own]).filter_map(folder_of).map(project).collect_vec();
    let folders = folders.iter().filter(|folder| near.contains(&project(folder))).map(|folder| projects.join(folder));
    let files =
        folders.flat_map(|it| view.names(&it).into_iter().flatten().flatten().map(move |name| (it.join(&name), name)));
    for (transcript, name) in files {
        let Some(id) = name.strip_suffix(".jsonl") else { continue };
        let Some(written) = view.meta(&transcript)?.map(|it| view.moment_of(it.modified)) else { continue };
        let Ok(Some(began)) = view.created(&transcript) else { return Ok(true) };
        let (began, is_later) = (view.moment_of(began), agent.start > child.process.start);
        let is_taken_up = match open.get(id) {
            Some(pid) if *pid != agent.pid => false,
            Some(_) if !is_later => began >= child.process.start,
            Some(_) => began < agent.start,
            None => is_later && (began..written).contains(&agent.start),
        };
        if is_taken_up {
            return Ok(true);
        }
    }
    Ok(false)
}

fn holder(view: &View, Session { pid, proc_start, pid_domain, .. }: &Session) -> Fact<Owner> {
    let here = view.host.scope.clone()?.namespace.map(|namespace| format!(":pid:[{namespace}]"));
    if here.zip(pid_domain.as_ref()).is_some_and(|(here, theirs)| !theirs.ends_with(&here)) {
        return Err(Unknown("its session has been opened in another PID namespace".to_owned()));
    }
    let start = proc_start.as_ref().and_then(|ticks| ticks.parse().ok()).map(Ticks);
    Ok(Owner { role: Role::Holder, pid: *pid, start: start.map_or(Start::Unrecorded, Start::Exactly) })
}

/// By the pid in their names.
fn sessions(view: &View, folder: &Path) -> Fact<Named<Session>> {
    let read = |name: &str| {
        let Some((session, _)) = state_file::read::<Session>(view, folder, name)? else { return Ok(None) };
        let release =
            |version: &str| version.split('.').map_while(|part| part.parse::<u32>().ok()).next_tuple::<(u32, u32)>();
        if session.version.as_deref().is_some_and(|it| release(it).is_none_or(|release| release > NEWEST_KNOWN)) {
            return Err(Unknown(format!(
                "{} is of a newer Claude Code than reaper knows",
                folder.join(name).display()
            )));
        }
        Ok(Some(session))
    };
    let names = view.names(folder)?.unwrap_or_default();
    Ok(names
        .iter()
        .filter_map(|name| Some((name.strip_suffix(".json")?.to_owned(), read(name).transpose()?)))
        .collect())
}

fn jobs(view: &View, folder: &Path) -> Fact<Named<Job>> {
    let read = |name: &str| Some(state_file::read(view, &folder.join(name), "state.json").transpose()?.map(|it| it.0));
    let is_a_folder = |name: &String| !matches!(view.meta(&folder.join(name)), Ok(Some(it)) if !it.kind().is_dir());
    let names = view.names(folder)?.unwrap_or_default().into_iter().filter(is_a_folder);
    Ok(names.filter_map(|name| read(&name).map(|job| (name, job))).collect())
}
