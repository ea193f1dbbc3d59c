//! Running browsers, drivers and displays, each with the chain above it, as launches.

use std::collections::BTreeMap;

use super::drivers::Chain;
use super::{LEFTOVERS, NAME};
use crate::config::Policy;
use crate::launch::{Cause, Doubt, Evidence, Finding, Folder, Gauge, Kind, Label, Launch, Owner, Parts, Terms};
use crate::machine::{Fact, Fingerprint, Stat, View};
use crate::sources::browsers::{self, Browser};
use crate::sources::{Context, displays};
use crate::{engines, text, tools};

const TOO_RECENT: &str = "it was started, driven or connected to too recently";

pub fn of_browsers(context: &Context, running: &[Browser]) -> Vec<Launch> {
    // Browsers that share a driver go together or not at all.
    let mut groups: BTreeMap<Fingerprint, (Chain, Vec<&Browser>)> = BTreeMap::new();
    for browser in running.iter().filter(|browser| engines::is_debuggable(&browser.argv)) {
        let chain = Chain::above(&context.view, &browser.process);
        let top = chain.links.last().filter(|_| chain.holder == Ok(None)).unwrap_or(&browser.process);
        groups.entry(top.fingerprint()).or_insert((chain, Vec::new())).1.push(browser);
    }
    groups.values().map(|(chain, group)| of_group(context, chain, group, running)).collect()
}

/// Drivers, daemons of a browser's command-line tool, and displays, that have nothing under them.
pub fn without_a_browser(context: &Context) -> Fact<Vec<Launch>> {
    let (view, tree) = (&context.view, context.view.tree()?);
    let mut drivers = view.named(|name| tools::is_webdriver(name) || tools::is_script_runtime(name))?;
    drivers.retain(|it| tools::is_webdriver(&it.name) || is_cli_daemon(view, it));
    drivers.retain(|it| tree.children(it.pid).next().is_none() && view.is_ours(it.pid));
    let of_driver = |driver: &Stat| match is_cli_daemon(view, driver) {
        true => as_leftover(context, alone(context, driver, Kind::Daemon)),
        false => alone(context, driver, Kind::Driver),
    };
    let of_display = |display: &Stat| {
        let mut launch = alone(context, display, Kind::Display);
        let files = view.display_number(display.pid).and_then(|number| displays::files(view, display.pid, number));
        launch.parts.files = files.unwrap_or_default();
        launch.parts.folders.extend(displays::folder(context, display.pid).map(Folder::SingleUse));
        launch.terms.doubt = launch.terms.doubt.or(displays::if_shown(view, display.pid));
        launch
    };
    Ok(drivers.iter().map(of_driver).chain(displays::running(view)?.iter().map(of_display)).collect())
}

fn alone(context: &Context, process: &Stat, kind: Kind) -> Launch {
    let cause = Cause::Stray.because(format!("what started {} is gone, and it has no client", process.name));
    describe(context, &Chain::above(&context.view, process), vec![process.fingerprint()], kind, cause)
}

fn of_group(context: &Context, chain: &Chain, group: &[&Browser], running: &[Browser]) -> Launch {
    let (view, first) = (&context.view, group[0]);
    let tool = first.tool.as_deref().unwrap_or("an unknown tool");
    let cause = Cause::Stray.because(match chain.links.first() {
        Some(Stat { name, pid, .. }) => {
            format!("{tool} started it, and its driver {name} (pid {pid}) is an orphan with no client")
        }
        None => format!("{tool} started it, and what drove it is gone"),
    });
    let processes = group.iter().map(|browser| browser.process.fingerprint()).collect();
    let mut launch = describe(context, chain, processes, Kind::Browser, cause);
    launch.parts.folders = group.iter().filter_map(|browser| browser.profile.clone()).collect();
    // By its folder where it has one of its own, so that it keeps its id once its processes are gone.
    if let Some(profile) = first.profile.as_ref().filter(|profile| profile.is_disposable()) {
        launch.label.id = Label::new(NAME, Evidence::Guess, Kind::Browser, &profile.path()).id;
    }
    if chain.holder != Ok(None) {
        return launch;
    }
    let under_its_driver = chain.links.last().into_iter().flat_map(|top| browsers::under(running, top, view));
    let all: Vec<&Browser> = group.iter().copied().chain(under_its_driver).collect();
    launch.terms.doubt = all.iter().find_map(|browser| misfit(view, browser));
    // Under a driver, one engine has no profile at all.
    let is_a_tools = |it: &&Browser| it.tool.is_some() || (it.profile.is_none() && !chain.links.is_empty());
    let may_be_meant = !all.iter().all(is_a_tools) || chain.links.iter().any(|link| is_cli_daemon(view, link));
    if may_be_meant { as_leftover(context, launch) } else { launch }
}

fn describe(context: &Context, chain: &Chain, own: Vec<Fingerprint>, kind: Kind, cause: Finding<Cause>) -> Launch {
    let (first, links) = (own[0], chain.links.iter().filter(|_| chain.holder == Ok(None)).map(Stat::fingerprint));
    let parts = Parts { companions: links.chain(own[1..].iter().copied()).collect(), ..Parts::of(first) };
    let terms = Terms {
        owners: chain.holder.iter().flatten().map(|holder| Owner::exactly(holder.fingerprint())).collect(),
        doubt: chain.holder.clone().err(),
        ..Terms::of(cause).after(context.settings.min_age, Gauge::Browsers(own), TOO_RECENT)
    };
    Launch { label: Label::of_process(NAME, Evidence::Guess, kind, first), terms, parts }
}

/// It may have been meant to stay, so it has a policy of its own, and a longer wait.
fn as_leftover(Context { settings, .. }: &Context, mut launch: Launch) -> Launch {
    let Launch { label, terms, .. } = &mut launch;
    if settings.policy(LEFTOVERS) == Policy::Off {
        let why = "what drove it is gone, but it is no known tool's, or may be meant to stay";
        terms.doubt.get_or_insert(Doubt::PartialMatch.because(why));
        return launch;
    }
    (label.source, label.id) = (LEFTOVERS, label.id.replacen(NAME, LEFTOVERS, 1));
    let unused_for = text::span(settings.idle_after);
    terms.cause = Cause::Idle.because(format!("what started it is gone, and it has had no use for {unused_for}"));
    terms.wait.iter_mut().for_each(|wait| wait.period = settings.idle_after);
    launch
}

fn misfit(view: &View, browser: &Browser) -> Option<Finding<Doubt>> {
    if displays::is_visible(view, browser.process.pid) {
        return Some(Doubt::Visible.because("it has a window"));
    }
    let why = "its driver has a browser that takes no commands";
    (!engines::is_debuggable(&browser.argv)).then(|| Doubt::PartialMatch.because(why))
}

fn is_cli_daemon(view: &View, process: &Stat) -> bool {
    view.argv(process.pid).is_ok_and(|argv| tools::is_cli_daemon(&process.name, &argv))
}
