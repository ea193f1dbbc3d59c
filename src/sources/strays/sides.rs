//! The folders that a tool makes beside a profile. Nothing shows that one is in use, so each goes by who could have made it.

use std::ffi::OsStr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use itertools::Itertools;

use crate::engines;
use crate::machine::{Argv, CLOCK_MARGIN, Entry, Fact, Stat, View};
use crate::tools::{self, Purpose, Shape};

/// A tool makes a profile and the folder beside it within a few milliseconds.
const SAME_LAUNCH: Duration = Duration::from_millis(100);

pub struct Temp<'a> {
    pub entry: Entry,
    pub shape: Shape<'a>,
}

/// For each side folder, the indices of the profiles that were made in one burst with it. There are none unless that
/// burst has a profile for each of its side folders.
pub fn pair(view: &View, sides: &[Temp<'_>], profiles: &[Temp<'_>]) -> Vec<Vec<usize>> {
    struct Made {
        side_kind: Purpose,
        born: SystemTime,
        is_side: bool,
        index: usize,
    }
    if sides.is_empty() {
        return Vec::new();
    }
    let made = |is_side: bool, (index, temp): (usize, &Temp<'_>)| {
        let side_kind = if is_side { temp.shape.purpose } else { temp.shape.beside()? };
        Some(Made { side_kind, born: view.birth(&temp.entry).ok()?.time?, is_side, index })
    };
    let mut all: Vec<Made> = sides.iter().enumerate().filter_map(|side| made(true, side)).collect();
    all.extend(profiles.iter().enumerate().filter_map(|profile| made(false, profile)));
    all.sort_by_key(|made| (made.side_kind, made.born));
    let mut pairs = vec![Vec::new(); sides.len()];
    for burst in all.chunk_by(|a, b| a.side_kind == b.side_kind && b.born <= a.born + SAME_LAUNCH) {
        let (sides, profiles): (Vec<&Made>, Vec<&Made>) = burst.iter().partition(|made| made.is_side);
        for side in sides.iter().filter(|_| sides.len() == profiles.len()) {
            pairs[side.index] = profiles.iter().map(|profile| profile.index).collect();
        }
    }
    pairs
}

/// Whether a live process other than the driver of `own` could have made the folder. Playwright makes one with no profile
/// when it connects to a browser or is given a profile, and none in its test runner: so a burst may be two halves.
/// `own` are the profiles of the folder's burst, and `paired` those of every burst.
pub fn is_disputed(view: &View, side: &Temp<'_>, own: &[&Temp<'_>], paired: &[&Temp<'_>]) -> bool {
    let could_be_its_maker = |maker: &Stat| -> Fact<bool> {
        let children: Vec<_> = view.tree()?.children(maker.pid).map(|child| view.argv(child.pid)).try_collect()?;
        let runs_on = |argv: &Argv, profiles: &[&Temp<'_>]| {
            let is_named = |name: &OsStr| argv.words().any(|word| Path::new(word).ends_with(name));
            profiles.iter().any(|profile| profile.entry.path().file_name().is_some_and(is_named))
        };
        let has_a_lone_browser = children.iter().any(|argv| engines::is_debuggable(argv) && !runs_on(argv, paired));
        Ok(!children.iter().any(|argv| runs_on(argv, own))
            && (has_a_lone_browser || !view.connections(maker.pid)?.is_empty()))
    };
    side.shape.purpose == Purpose::Artifacts
        && !makers(view, side).is_ok_and(|makers| makers.iter().all(|maker| could_be_its_maker(maker) == Ok(false)))
}

/// The live processes, of any namespace, that could have made the folder and could still want it.
pub fn makers(view: &View, side: &Temp<'_>) -> Fact<Vec<Stat>> {
    let born = view.birth(&side.entry)?.time.map(|born| view.moment_of(born));
    let is_older = |process: &Stat| born.is_none_or(|born| process.start <= born.plus(CLOCK_MARGIN / 10));
    let is_younger = |process: &Stat| born.is_none_or(|born| process.start.plus(CLOCK_MARGIN / 10) >= born);
    if side.shape.purpose == Purpose::EngineTemp {
        let could_make_it = |name: &str| engines::is_browser_name(name) || tools::is_driver(name, &Argv::default());
        return Ok(view.named(could_make_it)?.into_iter().filter(is_older).collect());
    }
    // A runtime makes it just before it starts a browser, or connects to one.
    // A program may have renamed itself, so any parent of a browser that is young enough counts too.
    let is_automated = |browser: &Stat| view.argv(browser.pid).map_or(true, |argv| engines::is_debuggable(&argv));
    let browsers = view.named(engines::is_browser_name)?;
    let launched = browsers.into_iter().filter(|browser| is_younger(browser) && is_automated(browser));
    let parents = launched.filter_map(|browser| view.ancestors(&browser).next()).filter(|parent| !parent.pid.is_init());
    let (tree, programs) = (view.tree()?, view.programs()?);
    let is_its_runtime =
        if side.shape.purpose == Purpose::Downloads { tools::is_python } else { tools::is_script_runtime };
    // A script may give its process any title.
    let is_a_runtime = |process: &&Stat| {
        let program =
            programs.binary_search_by_key(&process.pid, |(pid, _)| *pid).map_or("", |index| &programs[index].1);
        [&process.name, program].into_iter().any(is_its_runtime) && view.is_this_users(process.pid)
    };
    let has_a_browser =
        |runtime: &&Stat| tree.children(runtime.pid).any(is_younger) || view.connections(runtime.pid) != Ok(Vec::new());
    Ok(parents.chain(tree.all().filter(is_a_runtime).filter(has_a_browser).cloned()).filter(is_older).collect())
}
