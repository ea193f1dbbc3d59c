//! What is left in one temp root: profiles that no process uses, and what the tools make beside them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::NAME;
use super::sides::{self, Temp};
use crate::engines;
use crate::launch::{Cause, Doubt, Evidence, Folder, Gauge, Kind, Label, Launch, Owner, Parts, Terms};
use crate::machine::{Date, Entry, Fact, Root, Stat, View};
use crate::sources::browsers::{self, Browser};
use crate::sources::{Context, Survey, displays};
use crate::tools::{self, Purpose, Shape};

/// This user's folders with a known tool's shape and contents, by kind.
#[derive(Default)]
struct Listing<'a> {
    profiles: Vec<Temp<'a>>,
    sides: Vec<Temp<'a>>,
    socket_folders: Vec<Entry>,
}

impl Listing<'_> {
    /// As [`sides::pair`], but with no profiles for a folder that another live process could have made.
    fn sure_pairs(&self, view: &View) -> Vec<Vec<usize>> {
        let pairs = sides::pair(view, &self.sides, &self.profiles);
        let at = |indices: &[usize]| indices.iter().map(|index| &self.profiles[*index]).collect_vec();
        let paired = at(&pairs.concat());
        let if_sure = |(side, own): (&Temp<'_>, Vec<usize>)| {
            if own.is_empty() || sides::is_disputed(view, side, &at(&own), &paired) { Vec::new() } else { own }
        };
        self.sides.iter().zip(pairs).map(if_sure).collect()
    }
}

/// `launches` are the running browsers whose profiles are in `root`.
pub fn read(context: &Context, root: &Root, mut launches: Vec<Launch>, survey: &mut Survey) {
    survey.looked.insert(root.path.clone());
    tools::shapes(&context.settings).for_each(|shape| survey.watch(root.path.clone(), shape.prefix));
    let listing = list(context, root, survey);
    let Listing { profiles, sides, socket_folders } = &listing;
    let running: Vec<_> =
        launches.iter().map(|launch| launch.parts.folders.iter().map(Folder::path).collect_vec()).collect();
    let mut launch_of = |profile: &Temp<'_>| {
        running.iter().position(|folders| folders.contains(&profile.entry.path())).unwrap_or_else(|| {
            launches.push(of_folder(context, &profile.entry, &format!("{} left this folder", profile.shape.tool)));
            launches.len() - 1
        })
    };
    let indices: Vec<usize> = profiles.iter().map(&mut launch_of).collect();
    for (side, made_with) in sides.iter().zip(listing.sure_pairs(&context.view)) {
        match made_with[..] {
            [profile] => launches[indices[profile]].parts.folders.push(Folder::SingleUse(side.entry.clone())),
            _ => launches.push(of_lone_side(context, side)),
        }
    }
    let dead = socket_folders.iter().filter(|entry| is_dead_socket_folder(context, entry));
    launches.extend(dead.map(|entry| of_folder(context, entry, "a browser left its socket's folder")));
    let listed: HashSet<PathBuf> = launches.iter().flat_map(|it| &it.parts.folders).map(Folder::path).collect();
    let unknown = context.view.profiles_in(root).unwrap_or_default();
    let unknown = unknown.iter().filter(|entry| !listed.contains(&entry.path()) && is_dead_profile(context, entry));
    launches.extend(unknown.map(|entry| {
        let doubt = Doubt::PartialMatch.because("a browser left this profile, but its name is no known tool's");
        Launch { terms: Terms::doubtful(doubt), ..of_folder(context, entry, "") }
    }));
    survey.launches.append(&mut launches);
}

fn is_dead_profile(context: &Context, entry: &Entry) -> bool {
    let runs_on_it = |it: &Browser| it.profile.as_ref().is_some_and(|it| it.named().id == Some(entry.meta().id));
    let lock = context.view.profile(&entry.way()).unwrap_or_default().lock;
    browsers::running(context).is_ok_and(|running| !running.iter().any(runs_on_it))
        && lock.is_none_or(|(_, pid, _)| context.view.living(pid) == Ok(None))
}

/// The folders that were made in one burst with `profile`, each with the other profiles of that burst.
pub fn beside(context: &Context, profile: &Entry) -> Vec<(Entry, Vec<PathBuf>)> {
    let Listing { profiles, sides, .. } = list(context, profile.root(), &mut Survey::default());
    let with_rivals = |(side, made_with): (&Temp<'_>, Vec<usize>)| {
        let mut rivals: Vec<PathBuf> = made_with.into_iter().map(|index| profiles[index].entry.path()).collect();
        rivals.swap_remove(rivals.iter().position(|rival| *rival == profile.path())?);
        Some((side.entry.clone(), rivals))
    };
    sides.iter().zip(sides::pair(&context.view, &sides, &profiles)).filter_map(with_rivals).collect()
}

/// Whether `folder` is one beside a profile, and could be a live job's other than the one that drives `profile`.
pub fn is_disputed(context: &Context, folder: &Entry, profile: &Path) -> bool {
    if tools::purpose_of(&folder.path()) != Some(Purpose::Artifacts) {
        return false;
    }
    let (view, Listing { profiles, sides, .. }) = (&context.view, list(context, folder.root(), &mut Survey::default()));
    let paired = sides::pair(view, &sides, &profiles).concat().into_iter().map(|index| &profiles[index]).collect_vec();
    let own = profiles.iter().filter(|it| it.entry.path() == profile).collect_vec();
    let side = sides.iter().find(|side| side.entry.path() == folder.path());
    side.is_none_or(|side| sides::is_disputed(view, side, &own, &paired))
}

/// The temp folders, and the singleton sockets' folders, of the browsers and displays below `ancestor`.
/// `known` are profiles of earlier ones.
pub fn under(context: &Context, ancestor: &Stat, known: &[PathBuf]) -> Fact<(Vec<Entry>, Vec<PathBuf>)> {
    let (view, running) = (&context.view, browsers::running(context)?);
    let own: Vec<&Folder> =
        browsers::under(&running, ancestor, view).filter_map(|browser| browser.profile.as_ref()).collect();
    let is_own = |path: PathBuf| known.contains(&path) || own.iter().any(|profile| profile.path() == path);
    let mut temp: Vec<Entry> = own.iter().filter_map(|profile| profile.entry()).cloned().collect();
    for root in temp.iter().map(|profile| profile.root().clone()).unique().collect_vec() {
        let listing = list(context, &root, &mut Survey::default());
        let Listing { profiles, sides, .. } = &listing;
        for (side, made_with) in sides.iter().zip(listing.sure_pairs(view)) {
            if !made_with.is_empty() && made_with.iter().all(|&profile| is_own(profiles[profile].entry.path())) {
                temp.push(side.entry.clone());
            }
        }
    }
    let own_displays = displays::running(view)?.into_iter().filter(|it| view.descends(it, ancestor.fingerprint()));
    temp.extend(own_displays.filter_map(|display| displays::folder(context, display.pid)));
    Ok((temp, own.iter().filter_map(|profile| view.profile(&profile.way()).ok()?.socket_folder).collect()))
}

fn list<'a>(Context { settings, view }: &'a Context, root: &Root, survey: &mut Survey) -> Listing<'a> {
    let shapes: Vec<Shape<'_>> = tools::shapes(settings).collect();
    let mut listing = Listing::default();
    for (name, entry) in survey.own_entries(view, root, &shapes.iter().map(|shape| shape.prefix).collect_vec()) {
        let Some(&shape) = shapes.iter().find(|shape| shape.fits(&name) && entry.meta().kind().is_dir()) else {
            continue;
        };
        let Some(names) = view.names(&entry.way()).ok().flatten().filter(|names| shape.explains(names)) else {
            continue;
        };
        match shape.purpose {
            Purpose::EngineTemp if engines::is_profile(&names) => listing.profiles.push(Temp { entry, shape }),
            Purpose::EngineTemp if names.iter().any(|name| name == engines::SOCKET) => {
                listing.socket_folders.push(entry)
            }
            Purpose::EngineTemp | Purpose::Artifacts | Purpose::Downloads => listing.sides.push(Temp { entry, shape }),
            Purpose::Profile | Purpose::Cookie => listing.profiles.push(Temp { entry, shape }),
        }
    }
    listing
}

fn of_lone_side(context: &Context, side: &Temp<'_>) -> Launch {
    let (launch, makers) =
        (of_folder(context, &side.entry, "a browser or its tool left this folder"), sides::makers(&context.view, side));
    let owners = makers.iter().flatten().map(|maker| Owner::exactly(maker.fingerprint())).collect();
    Launch { terms: Terms { owners, doubt: makers.err().map(Into::into), ..launch.terms }, ..launch }
}

fn of_folder(context: &Context, entry: &Entry, origin: &str) -> Launch {
    let cause = Cause::StrayDir.because(format!("{origin}, and nothing uses it"));
    let gauge = Gauge::Folders(entry.meta().changed, Date::Touched);
    Launch {
        label: Label::new(NAME, Evidence::Guess, Kind::Folder, &entry.path()),
        terms: Terms::of(cause).after(context.settings.min_age, gauge, "it has changed too recently"),
        parts: Parts { folders: vec![Folder::SingleUse(entry.clone())], ..Parts::default() },
    }
}

/// Every browser has such a folder, the user's own too, so one that is young or listened in is not even listed.
fn is_dead_socket_folder(Context { settings, view }: &Context, entry: &Entry) -> bool {
    view.age(entry.meta().changed) >= settings.min_age
        && settings.protect.covering(&entry.path()).is_none()
        && view.held_in(entry) == Ok(None)
}
