//! What dead coding agents have left. Their stdio servers and the commands that they still managed are `agents`; what
//! may have been meant to stay is `leftovers`.

mod claude;
mod codex;
mod company;
mod copilot;
mod hermes;
mod life;
pub mod notes;
mod origin;
mod orphans;
mod qwen;
mod state_file;
mod unseen;

use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;

use super::strays::{self, LEFTOVERS};
use super::survey::Place;
use super::{Context, Survey, witnessed};
use crate::config::Policy;
use crate::launch::{Application, Cause, Evidence, Folder, Gauge, Kind, Label, Launch, Parts, Terms, WorkGauge};
use crate::machine::{Fact, Stat};
use crate::text;
use crate::tools::Agent;
use company::Company;
pub use company::agent_that_is;
use life::Life;
use origin::Origin;

pub const NAME: &str = "agents";

/// For a server to see the end of its input, and exit by itself.
const TIME_TO_EXIT: Duration = Duration::from_secs(2);
/// Even with no waiting asked for, what is at work this very moment stays.
const SHORTEST_REST: Duration = Duration::from_millis(250);

pub fn survey(Context { settings, .. }: &Context, survey: &mut Survey) {
    let source = std::cmp::max_by_key(LEFTOVERS, NAME, |source| settings.policy(source));
    survey.visit(source, Place::Processes, |context, _, survey| {
        let Some(orphans) = survey.known(orphans::worth_a_look(context)) else { return };
        // `witnessed` says what is wrong with that file.
        let stored = (!orphans.is_empty()).then(|| witnessed::stored(context).ok()?).flatten();
        let seen = stored.map(|stored| stored.agents).unwrap_or_default();
        let origins = orphans.iter().filter_map(|orphan| Some((orphan, Origin::of(context, orphan, &seen)?)));
        let mut origins: Vec<(&Stat, Origin<'_>)> = origins.collect();
        let leaders: Vec<_> = origins.iter().map(|(top, _)| top.pid).collect();
        // One in a session that another leads goes with that.
        origins.retain(|(top, _)| top.session.is_none_or(|leader| leader == top.pid || !leaders.contains(&leader)));
        origins.extend(orphans.iter().filter_map(|it| Some((it, Origin::of_spinning(context, it)?))));
        for (top, origin) in origins {
            // A verdict needs all of it, and a process that has just exited needs none.
            let launch = describe(context, top, &origin).map(Some);
            let launch = launch.or_else(|why| if context.view.is_exiting(top.pid)? { Ok(None) } else { Err(why) });
            let launch = survey.known(launch).flatten();
            survey.launches.extend(launch);
        }
    });
}

fn describe(context: &Context, top: &Stat, origin: &Origin<'_>) -> Fact<Launch> {
    let settings = &context.settings;
    let (life, company) = (Life::of(context, top, origin), Company::of(context, top, origin.kind)?);
    let untried = origin.agents.iter().find(|agent| !agent.has_been_run);
    let untried = untried.map(|agent| format!("reaper has never been run against {}", agent.name));
    let reservation = untried.or(life.may_return).or(company.may_be_meant_to_stay);
    let is_sure = matches!(origin.kind, Kind::Server | Kind::Command) && reservation.is_none();
    let is_a_sure_server = is_sure && origin.kind == Kind::Server;
    let is_coarse = is_a_sure_server || origin.kind == Kind::Agent;
    let what = origin.in_words(top) + &reservation.map_or_else(String::new, |why| format!(" ({why})"));
    let wait = if is_sure { settings.min_age } else { settings.idle_after };
    let (cause, period) = match (is_sure, text::span(wait)) {
        _ if is_a_sure_server => (Cause::OwnerDead.because(format!("{what}, and nobody can reach it")), TIME_TO_EXIT),
        (true, span) => {
            (Cause::OwnerDead.because(format!("{what}, and has had no client and no work for {span}")), wait)
        }
        (false, span) => (Cause::Idle.because(format!("{what}, and has had no use for {span}")), wait),
    };
    let (mut terms, mut parts) = (Terms::of(cause), Parts::of(top.fingerprint()));
    let ended = origin.seen.and_then(|agent| agent.ended);
    if is_a_sure_server && ended.is_none() {
        // Nothing says when its input ended.
        parts.stop.time_to_exit = TIME_TO_EXIT;
    } else {
        let gauge = Gauge::Work(WorkGauge { not_before: ended, is_coarse });
        let until_then = format!("{what}, but has not rested for long enough");
        terms = terms.after(if is_coarse { period } else { period.max(SHORTEST_REST) }, gauge, until_then);
    }
    // A job that a server has started with pipes has a server's shape and markers.
    let is_known = origin.seen.is_some() || context.view.call(top.pid)?.says_mcp;
    terms.may_spin = origin.kind == Kind::Agent || (is_a_sure_server && is_known);
    if matches!(origin.kind, Kind::Command | Kind::Job) && !wait.is_zero() {
        let mut folders = origin.folders(&context.view, top);
        // Nearly every shell has been in the home, which is a project only for what works there.
        let home = origin.environment.path("HOME").filter(|home| context.view.cwd(top.pid).as_ref() != Ok(home));
        folders.retain(|folder| Some(folder) != home.as_ref());
        let keys = sibling_keys(origin, &folders);
        let is_watched = settings.is_service;
        terms.application = Some(Application { keys, named_ports: company.named_ports, folders, is_watched });
    }
    if company.has_a_browser {
        let (folders, socket_folders) = strays::under(context, top, &[])?;
        (parts.folders, parts.socket_folders) = (folders.into_iter().map(Folder::SingleUse).collect(), socket_folders);
    }
    let grounds = [origin.grounds.clone(), life.grounds].concat();
    let terms = Terms { owners: life.owners, doubt: life.doubt.or(company.doubt), grounds, ..terms };
    let agent = origin.agents.first().filter(|_| origin.kind != Kind::Agent);
    let owner_name = agent.map(|agent| agent.short_name().to_owned());
    Ok(Launch { label: Label { owner_name, ..label(context, top, origin.kind, is_sure) }, terms, parts })
}

/// A resume changes an agent's pid, and a new conversation or a sub-agent its session, so any one tie will do.
fn sibling_keys(origin: &Origin<'_>, folders: &[PathBuf]) -> Vec<String> {
    let keys = |agent: &Agent<'_>| {
        let ties = agent.mark(&origin.environment).into_iter().flatten().chain(folders.to_vec());
        ties.map(|tie| format!("{} {}", agent.name, tie.display())).collect_vec()
    };
    origin.agents.iter().flat_map(keys).chain(origin.seen.map(|seen| format!("{:?}", seen.process))).collect()
}

fn label(Context { settings, .. }: &Context, top: &Stat, kind: Kind, is_sure: bool) -> Label {
    let gives_way = match settings.policy(NAME) {
        Policy::Off => true,
        Policy::Report => strays::may_be_reaped(settings),
        Policy::Reap => false,
    };
    let evidence = if is_sure && !gives_way { Evidence::Marker } else { Evidence::Remark };
    // Not the key of a stray, which may be a leftover too.
    let key = PathBuf::from(format!("{}-{}-{kind}", top.pid, top.start.0));
    Label { pid: Some(top.pid), ..Label::new(if is_sure { NAME } else { LEFTOVERS }, evidence, kind, &key) }
}
