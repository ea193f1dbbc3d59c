//! Automation browsers, their drivers, displays and temp folders, that no record speaks of. Those that may have been
//! meant to stay are `leftovers`, and the rest `strays`.

mod drivers;
mod folders;
mod sides;
mod stacks;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

pub use drivers::{Chain, is_a_link, is_an_adopter, was_adopted};
pub use folders::{beside, is_disputed, under};
use itertools::chain;

use super::survey::Place;
use super::{Context, Survey, browsers};
use crate::config::{Policy, Settings};
use crate::launch::{Folder, Launch};
use crate::machine::{FileId, Root, Trust};
use crate::{engines, tools};

pub const NAME: &str = "strays";
pub const LEFTOVERS: &str = "leftovers";

/// Whether a guess may act, and better evidence that may not has to give way to it.
pub fn may_be_reaped(settings: &Settings) -> bool {
    [NAME, LEFTOVERS].iter().any(|source| settings.policy(source) == Policy::Reap)
}

pub fn survey(Context { settings, .. }: &Context, survey: &mut Survey) {
    let source = std::cmp::max_by_key(LEFTOVERS, NAME, |source| settings.policy(source));
    survey.visit(source, Place::Processes, move |context, _, survey| {
        let Some(running) = survey.known(browsers::running(context)) else { return };
        let lone = survey.known(stacks::without_a_browser(context)).unwrap_or_default();
        let mut by_root: HashMap<FileId, (Root, Vec<Launch>)> = HashMap::new();
        for launch in chain(stacks::of_browsers(context, &running), lone) {
            match launch.parts.folders.first().and_then(Folder::entry).map(|profile| profile.root().clone()) {
                Some(root) => by_root.entry(root.meta.id).or_insert((root, Vec::new())).1.push(launch),
                None => survey.launches.push(launch),
            }
        }
        let automated = running.iter().filter(|browser| engines::is_debuggable(&browser.argv));
        let theirs = automated.filter_map(|browser| browser.environment.path("TMPDIR"));
        for path in chain(context.settings.places.temp_roots(), theirs).collect::<BTreeSet<PathBuf>>() {
            visit_root(source, path, by_root.keys().copied().collect(), survey);
        }
        for (root, launches) in by_root.into_values() {
            let place = Place::Folder(root.path.clone());
            survey.visit(source, place, move |context, _, survey| folders::read(context, &root, launches, survey));
        }
    });
}

/// And those of the snaps in it, which only root can enter. The roots that are `read` anyway are left out.
fn visit_root(source: &'static str, path: PathBuf, read: Vec<FileId>, survey: &mut Survey) {
    survey.visit(source, Place::Folder(path), move |context, path: &Path, survey| {
        let Ok(Some(root)) = survey.root(&context.view, path, Trust::Temp) else { return };
        let snaps = path.join(tools::SNAPS_IN_TEMP);
        let is_roots = context.view.host.uid == 0 && matches!(context.view.root(&snaps, Trust::Private), Ok(Some(_)));
        for snap in is_roots.then(|| context.view.names(&snaps).ok()?).flatten().unwrap_or_default() {
            visit_root(source, snaps.join(snap).join("tmp"), read.clone(), survey);
        }
        if !read.contains(&root.meta.id) {
            folders::read(context, &root, Vec::new(), survey);
        }
    });
}
