//! The owners that Hermes names, and what can be known of each from what it wrote.

use crate::launch::{Owner, Role, Start};
use crate::machine::{Entry, Fact, Pid, Stat, Ticks, View};
use crate::{engines, tools};

/// Hermes holds this file of a records folder while it changes owners or holders.
pub const LOCK: &str = ".holders.lock";

pub fn recorded(role: Role, pid: Pid, start: Option<Ticks>) -> Owner {
    Owner { role, pid, start: start.map_or(Start::Unrecorded, Start::MaybeMisread) }
}

/// Of this one there is nothing but the pid. It is another process only if it started after its file was written.
/// The wall clock can jump, so it must also have started after what it launched.
pub fn bare(view: &View, pid: Pid, file: &Entry, launched: Option<Ticks>) -> Owner {
    let latest = view.latest_writer(file.meta().modified).max(launched.unwrap_or(Ticks(0)));
    Owner { role: Role::Owner, pid, start: Start::NoLaterThan(latest) }
}

/// With no process of the launch to show whose pids these are: this user's processes that have it in a container.
pub fn in_containers(view: &View, pid: Pid, file: &Entry) -> Fact<Vec<Owner>> {
    // A browser's sandbox makes namespaces too.
    let could_have_written = |process: &Stat| {
        process.start <= view.latest_writer(file.meta().modified)
            && !engines::is_browser_name(&process.name)
            && view.is_this_users(process.pid)
    };
    let inner_pids = view.inner_pids()?;
    as_owners(view, inner_pids.iter().filter(|(_, inner)| *inner == pid).map(|(outer, _)| *outer), could_have_written)
}

/// A forked worker writes its own pid over its parent's. So an owner that got its pid after the daemon did, or whose
/// daemon is not the session's first, may not be the only one: the session's maker is then among the older Pythons that
/// were started, or work, where the daemon does.
pub fn overwritten(view: &View, owner: Pid, daemon: &Stat, session: &Entry) -> Fact<Vec<Owner>> {
    // Pids go round.
    let steps_to = |pid: Pid| pid.raw().wrapping_sub(daemon.pid.raw()) as u32;
    let is_older = view.last_pid().map_or(owner < daemon.pid, |last| steps_to(owner) > steps_to(last));
    if is_older && view.birth(session)?.time.is_none_or(|born| daemon.start <= view.latest_writer(born)) {
        return Ok(Vec::new());
    }
    let started_in = |pid: Pid| view.environment(pid).ok()?.path("PWD");
    let is_beside = |pid: Pid| view.cwd(pid) == view.cwd(daemon.pid) || started_in(pid) == started_in(daemon.pid);
    let programs = view.programs()?;
    let pythons =
        programs.iter().filter(|(pid, program)| tools::is_python(program) && view.is_ours(*pid) && is_beside(*pid));
    as_owners(view, pythons.map(|(pid, _)| *pid), |python| python.start < daemon.start)
}

fn as_owners(view: &View, pids: impl Iterator<Item = Pid>, wanted: impl Fn(&Stat) -> bool) -> Fact<Vec<Owner>> {
    let living = pids.filter_map(|pid| view.living(pid).map(|living| living.filter(&wanted)).transpose());
    living.map(|owner| Ok(Owner::exactly(owner?.fingerprint()))).collect()
}
