//! Automation Chromiums and temp profiles that no record speaks of.

mod disuse;
mod drivers;
mod folders;
mod sides;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::browsers::Browser;
use super::{Context, PROCESSES, Survey};
use crate::chromium::{command, profile};
use crate::launch::{Clients, Command, Evidence, Finding, Launch, Owner, Reason};
use crate::os::fs::{Entry, FileId, Root};
use crate::os::process::{Fingerprint, Stat};
use drivers::Chain;

pub const NAME: &str = "strays";

pub fn survey(_: &Context, survey: &mut Survey) {
    survey.visit(NAME, PROCESSES.into(), false, |context, _, survey| {
        let Some(browsers) = survey.known(context.browsers()) else { return };
        // Browsers that share a driver go together or not at all.
        let mut groups: BTreeMap<Fingerprint, (Chain, Vec<&Browser>)> = BTreeMap::new();
        for browser in browsers.iter().filter(|browser| command::is_debuggable(&browser.argv)) {
            let chain = Chain::above(&browser.process, context);
            let top = chain.links.last().filter(|_| chain.keeper == Ok(None)).unwrap_or(&browser.process);
            groups.entry(top.fingerprint()).or_insert((chain, Vec::new())).1.push(browser);
        }
        let mut by_root: HashMap<FileId, (Root, Vec<Launch>)> = HashMap::new();
        for (chain, group) in groups.values() {
            let launch = describe(chain, group, browsers, context);
            match &group[0].temp_root {
                Some(root) => by_root.entry(root.meta().id).or_insert((root.clone(), Vec::new())).1.push(launch),
                None => survey.launches.push(launch),
            }
        }
        let read: Vec<FileId> = by_root.keys().copied().collect();
        for (root, launches) in by_root.into_values() {
            survey.visit(NAME, root.path().to_owned(), false, move |context, _, survey| {
                folders::read(context, &root, launches, survey)
            });
        }
        let theirs = browsers
            .iter()
            .filter(|browser| command::is_debuggable(&browser.argv))
            .filter_map(|browser| browser.environment.path("TMPDIR"));
        let roots: BTreeSet<PathBuf> = context.settings.places.temp_roots().into_iter().chain(theirs).collect();
        for path in roots {
            let read = read.clone();
            survey.visit(NAME, path, false, move |context, path, survey| {
                match survey.trusted(path, Root::temp(path)) {
                    Ok(Some(root)) if !read.contains(&root.meta().id) => {
                        folders::read(context, &root, Vec::new(), survey)
                    }
                    _ => {}
                }
            });
        }
    });
}

/// The temp folders, and the singleton sockets' folders, of the browsers below `ancestor`.
pub fn folders_under(ancestor: &Stat, context: &Context) -> (Vec<Entry>, Vec<PathBuf>) {
    let (mut temp, mut sockets): (Vec<Entry>, Vec<PathBuf>) = Default::default();
    for browser in context.browsers().into_iter().flatten().filter(|browser| browser.descends_from(ancestor)) {
        let Some(folder) = &browser.profile else { continue };
        sockets.extend(folder.open().ok().flatten().and_then(|dir| profile::socket_folder(&dir)));
        if let Some(entry) = &folder.entry {
            temp.extend([entry.clone()].into_iter().chain(folders::beside(entry, context)));
        }
    }
    (temp, sockets)
}

fn describe(chain: &Chain, group: &[&Browser], all: &[Browser], context: &Context) -> Launch {
    let first = group[0];
    let tool = first.tool.as_deref().unwrap_or("an unknown tool");
    let cause = Reason::Stray.because(match chain.links.first() {
        Some(driver) => format!(
            "{tool} started it, and its driver {} (pid {}) is an orphan with no client",
            driver.name, driver.pid
        ),
        None => format!("{tool} started it, and what drove it is gone"),
    });
    // By its folder where it has one of its own, so that it keeps its id once its processes are gone.
    let by_process = PathBuf::from(format!("{}-{}", first.process.pid, first.process.start.0));
    let key: &Path =
        first.profile.as_ref().filter(|profile| profile.ephemeral).map_or(&by_process, |profile| &profile.path);
    let mut launch =
        Launch { evidence: Evidence::Guess, clients: Clients::Sockets, ..Launch::new(NAME, "browser", key, cause) };
    launch.set_main(first.process.pid, Some(first.process.start), Command::Any);
    launch.folders = group.iter().filter_map(|browser| browser.profile.clone()).collect();
    match &chain.keeper {
        Ok(Some(keeper)) => launch.owners.push(Owner::exactly(keeper.fingerprint())),
        Ok(None) => {
            launch.companions = chain
                .links
                .iter()
                .chain(group[1..].iter().map(|browser| &browser.process))
                .map(Stat::fingerprint)
                .collect()
        }
        Err(finding) => launch.object(finding.clone()),
    }
    let under_its_driver =
        all.iter().filter(|browser| chain.links.last().is_some_and(|top| browser.descends_from(top)));
    if let Err(finding) = group.iter().copied().chain(under_its_driver).try_for_each(check_fit) {
        launch.object(finding);
    }
    let can_ripen =
        launch.objection.as_ref().is_none_or(|why| !matches!(why.reason, Reason::PartialMatch | Reason::Visible));
    if launch.owners.is_empty() && can_ripen {
        let (passed, measure) = disuse::of(chain, group, context);
        let until_then = Reason::TooYoung.because("it was started, driven or connected to too recently");
        launch.wait_for(context.settings.min_age, passed, measure, until_then);
    }
    launch
}

fn check_fit(browser: &Browser) -> Result<(), Finding> {
    if !command::is_headless(&browser.argv) {
        return Err(Reason::Visible.because("it has a window"));
    }
    if browser.tool.is_none() || !command::is_debuggable(&browser.argv) {
        return Err(Reason::PartialMatch.because("what drove it is gone, but its profile is no known tool's"));
    }
    Ok(())
}
