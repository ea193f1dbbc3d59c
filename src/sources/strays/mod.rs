//! Automation browsers and temp profiles that no record speaks of.

mod drivers;
mod folders;
mod sides;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

pub use folders::under;

use super::browsers::{self, Browser};
use super::survey::Place;
use super::{Context, Survey};
use crate::engines;
use crate::launch::{Cause, Doubt, Evidence, Finding, Folder, Gauge, Kind, Label, Launch, Owner, Parts, Terms};
use crate::machine::{FileId, Fingerprint, Root, Stat, Trust};
use drivers::Chain;

pub const NAME: &str = "strays";

pub fn survey(_: &Context, survey: &mut Survey) {
    survey.visit(NAME, Place::Processes, |context, _, survey| {
        let Some(running) = survey.known(browsers::running(context)) else { return };
        let automated = || running.iter().filter(|browser| engines::is_debuggable(&browser.argv));
        // Browsers that share a driver go together or not at all.
        let mut groups: BTreeMap<Fingerprint, (Chain, Vec<&Browser>)> = BTreeMap::new();
        for browser in automated() {
            let chain = Chain::above(&context.view, &browser.process);
            let top = chain.links.last().filter(|_| chain.holder == Ok(None)).unwrap_or(&browser.process);
            groups.entry(top.fingerprint()).or_insert((chain, Vec::new())).1.push(browser);
        }
        let mut by_root: HashMap<FileId, (Root, Vec<Launch>)> = HashMap::new();
        for launch in groups.values().map(|(chain, group)| describe(context, chain, group, &running)) {
            match launch.parts.folders.first().and_then(Folder::entry).map(|profile| profile.root().clone()) {
                Some(root) => by_root.entry(root.meta.id).or_insert((root, Vec::new())).1.push(launch),
                None => survey.launches.push(launch),
            }
        }
        let theirs = automated().filter_map(|browser| browser.environment.path("TMPDIR"));
        for path in context.settings.places.temp_roots().into_iter().chain(theirs).collect::<BTreeSet<PathBuf>>() {
            let read: Vec<FileId> = by_root.keys().copied().collect();
            survey.visit(NAME, Place::Folder(path), move |context, path, survey| {
                let root = survey.root(&context.view, path, Trust::Temp).ok().flatten();
                root.filter(|root| !read.contains(&root.meta.id))
                    .inspect(|root| folders::read(context, root, Vec::new(), survey));
            });
        }
        for (root, launches) in by_root.into_values() {
            let place = Place::Folder(root.path.clone());
            survey.visit(NAME, place, move |context, _, survey| folders::read(context, &root, launches, survey));
        }
    });
}

fn describe(context: &Context, chain: &Chain, group: &[&Browser], running: &[Browser]) -> Launch {
    const TOO_RECENT: &str = "it was started, driven or connected to too recently";
    let first = group[0];
    let tool = first.tool.as_deref().unwrap_or("an unknown tool");
    let cause = Cause::Stray.because(match chain.links.first() {
        Some(Stat { name, pid, .. }) => {
            format!("{tool} started it, and its driver {name} (pid {pid}) is an orphan with no client")
        }
        None => format!("{tool} started it, and what drove it is gone"),
    });
    let browsers: Vec<Fingerprint> = group.iter().map(|browser| browser.process.fingerprint()).collect();
    let links = chain.links.iter().filter(|_| chain.holder == Ok(None)).map(Stat::fingerprint);
    let parts = Parts {
        companions: links.chain(browsers[1..].iter().copied()).collect(),
        folders: group.iter().filter_map(|browser| browser.profile.clone()).collect(),
        ..Parts::of(browsers[0])
    };
    let under_its_driver = chain.links.last().into_iter().flat_map(|top| browsers::under(running, top, &context.view));
    let terms = Terms {
        owners: chain.holder.iter().flatten().map(|holder| Owner::exactly(holder.fingerprint())).collect(),
        doubt: chain.holder.clone().err().or_else(|| group.iter().copied().chain(under_its_driver).find_map(misfit)),
        ..Terms::of(cause).after(context.settings.min_age, Gauge::Browsers(browsers), TOO_RECENT)
    };
    // By its folder where it has one of its own, so that it keeps its id once its processes are gone.
    let by_process = || PathBuf::from(format!("{}-{}", first.process.pid, first.process.start.0));
    let key = first.profile.as_ref().filter(|profile| profile.is_disposable()).map_or_else(by_process, Folder::path);
    let label = Label { pid: Some(first.process.pid), ..Label::new(NAME, Evidence::Guess, Kind::Browser, &key) };
    Launch { label, terms, parts }
}

fn misfit(browser: &Browser) -> Option<Finding<Doubt>> {
    if !engines::is_headless(&browser.argv) {
        return Some(Doubt::Visible.because("it has a window"));
    }
    let is_known = browser.tool.is_some() && engines::is_debuggable(&browser.argv);
    (!is_known).then(|| Doubt::PartialMatch.because("what drove it is gone, but its profile is no known tool's"))
}
