//! Hermes lists its background commands in `processes.json`, and a gateway that starts again adopts them.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::Deserialize;

use super::life::{Child, Life};
use super::state_file;
use crate::launch::Kind;
use crate::machine::{Environment, Fact, Stat, Ticks, View, Way};
use crate::tools;

#[derive(Deserialize)]
struct Listed {
    pid: Option<i64>,
    host_start_time: Option<Ticks>,
}

pub fn lists(view: &View, process: &Stat, its: &Environment) -> bool {
    listed_at(view, process, its).is_ok_and(|written| written.is_some())
}

pub fn ask(Child { view, process, origin, living, .. }: &Child<'_>, life: &mut Life) -> Fact<()> {
    let Some(home) = home(&origin.environment) else { return Ok(()) };
    let pythons = view.once("pythons", || view.named(|name| tools::is_python(name) || name.starts_with("hermes")))?;
    let session = origin.environment.text("HERMES_SESSION_ID");
    let is_a_sibling = |it: &Stat| {
        let is_of_its_session =
            view.environment(it.pid).is_ok_and(|its| session.is_some() && its.text("HERMES_SESSION_ID") == session);
        is_of_its_session && view.call(it.pid).is_ok_and(|call| call.agent.is_none())
    };
    let outside = || {
        pythons
            .iter()
            .filter(|it| it.pid != process.pid && !view.descends(it, process.fingerprint()) && !is_a_sibling(it))
    };
    // Any Hermes of the home writes the list over, so a gateway may have adopted what it lacks.
    let is_a_gateway = |it: &&Stat| view.call(it.pid).is_ok_and(|call| call.is_daemon);
    life.hold(
        living()?.iter().filter(|it| origin.kind == Kind::Command && it.start > process.start).filter(is_a_gateway),
    );
    if let Some(written) = listed_at(view, process, &origin.environment)? {
        // Whoever adopts it writes the list again.
        life.hold(outside().filter(|it| it.start > process.start && it.start <= view.moment_of(written)));
        life.may_return =
            view.meta(&home.join("gateway.pid"))?.map(|_| "a gateway that starts again adopts it".to_owned());
        life.grounds.push(format!("no later Hermes has listed it in {}", home.display()));
    }
    // As a library, Hermes runs under any name, and may have no file of its home open.
    if origin.kind == Kind::Job {
        let references = view.references()?;
        let has_it_open = |it: &&Stat| references.within(&home).any(|user| user == (it.pid, Way::Descriptor));
        let places = ["PWD", "OLDPWD"].map(|name| origin.environment.path(name));
        let works_there = |it: &&Stat| view.cwd(it.pid).is_ok_and(|cwd| places.contains(&Some(cwd)));
        life.hold(outside().filter(|it| it.start <= process.start).filter(|it| has_it_open(it) || works_there(it)));
    }
    Ok(())
}

fn home(its: &Environment) -> Option<PathBuf> {
    its.path("HERMES_HOME").or_else(|| Some(its.path("HERMES_REAL_HOME").or(its.path("HOME"))?.join(".hermes")))
}

/// When the list that has it was written.
fn listed_at(view: &View, process: &Stat, its: &Environment) -> Fact<Option<SystemTime>> {
    let list = home(its).map(|home| state_file::read::<Vec<Listed>>(view, &home, "processes.json")).transpose()?;
    let is_it = |it: &Listed| it.pid == Some(process.pid.raw().into()) && it.host_start_time == Some(process.start);
    Ok(list.flatten().filter(|(list, _)| list.iter().any(is_it)).map(|(_, written)| written))
}
