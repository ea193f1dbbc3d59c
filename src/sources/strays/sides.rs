//! The folders that a tool makes beside a profile. Nothing shows that one is in use, so each goes by who could have made it.

use std::time::{Duration, SystemTime};

use super::drivers;
use crate::chromium::{command, profile};
use crate::os::Fact;
use crate::os::fs::{Dir, Entry};
use crate::os::process::{self, Stat, Ticks};
use crate::sources::Context;
use crate::sources::daemons::{self, CLOCK_MARGIN};

pub const ARTIFACTS: &str = "playwright-artifacts-";
/// A tool makes a profile and the folder beside it within a few milliseconds.
const SAME_LAUNCH: Duration = Duration::from_millis(100);

pub struct Side {
    pub entry: Entry,
    born: Option<SystemTime>,
    /// Playwright's, rather than ChromeDriver's or Chromium's own.
    is_artifacts: bool,
}

/// Whether a folder is Playwright's, and when it was made.
type Birth = (bool, SystemTime);

impl Side {
    /// `None` for a profile.
    pub fn of(name: &str, entry: &Entry, dir: &Dir) -> Option<Self> {
        let is_artifacts = name.starts_with(ARTIFACTS);
        let is_side = is_artifacts || (profile::is_temp_name(name) && !dir.has("Default") && !dir.has("Local State"));
        is_side.then(|| Self { entry: entry.clone(), born: dir.born(), is_artifacts })
    }

    fn birth(&self) -> Option<Birth> {
        Some((self.is_artifacts, self.born?))
    }
}

/// For each side folder, the index of its profile: each must be the only one of its kind made at the other's time.
pub fn pair<'a>(sides: &[Side], profiles: impl Iterator<Item = Option<&'a Entry>>) -> Vec<Option<usize>> {
    if sides.is_empty() {
        return Vec::new();
    }
    let profiles = by_birth(profiles.map(|profile| birth_of_profile(profile?)));
    let others = by_birth(sides.iter().map(Side::birth));
    let profile_of = |side: &Side| {
        let (birth, index) = only_near(&profiles, side.birth()?)?;
        only_near(&others, birth).map(|_| index)
    };
    sides.iter().map(profile_of).collect()
}

/// `None` for a tool that makes no side folder.
fn birth_of_profile(profile: &Entry) -> Option<Birth> {
    let name = profile.path().file_name()?.to_string_lossy().into_owned();
    let is_playwrights = name.starts_with("playwright_");
    (is_playwrights || name.contains("scoped_dir") || name.starts_with('.'))
        .then_some((is_playwrights, profile.open().ok()?.born()?))
}

fn by_birth(births: impl Iterator<Item = Option<Birth>>) -> Vec<(Birth, usize)> {
    let mut known: Vec<(Birth, usize)> =
        births.enumerate().filter_map(|(index, birth)| Some((birth?, index))).collect();
    known.sort();
    known
}

fn only_near(sorted: &[(Birth, usize)], (kind, time): Birth) -> Option<(Birth, usize)> {
    let first = sorted.partition_point(|(birth, _)| *birth < (kind, time - SAME_LAUNCH));
    let end = sorted.partition_point(|(birth, _)| *birth <= (kind, time + SAME_LAUNCH));
    if let [only] = sorted[first..end] { Some(only) } else { None }
}

/// The live processes that could have made the folder, and could still want it.
pub fn makers(side: &Side, context: &Context) -> Fact<Vec<Stat>> {
    let born = Ticks::ago(side.born.and_then(|born| born.elapsed().ok()).unwrap_or_default());
    let is_old_enough = |process: &Stat| process.start <= born.plus(CLOCK_MARGIN / 10);
    if !side.is_artifacts {
        return Ok(context.snapshot.named(command::is_browser_name)?.into_iter().filter(is_old_enough).collect());
    }
    // Playwright makes it just before it starts a browser, or connects to one.
    // A program may have renamed itself, so any parent of a browser that is young enough counts too.
    let launched = context.browsers()?.iter().filter(|browser| {
        command::is_debuggable(&browser.argv) && browser.process.start.plus(CLOCK_MARGIN / 10) >= born
    });
    let parents = launched.filter_map(|browser| process::ancestors(&browser.process).next());
    let mut makers: Vec<Stat> = parents.filter(|parent| is_old_enough(parent) && !parent.pid.is_init()).collect();
    for runtime in script_runtimes(context)?.into_iter().filter(is_old_enough) {
        let launched_since = context
            .snapshot
            .tree()?
            .children(runtime.pid)
            .any(|child| side.born.is_none() || child.start.plus(CLOCK_MARGIN / 10) >= born);
        if launched_since || daemons::connections(&runtime, context).map_or(true, |connections| !connections.is_empty())
        {
            makers.push(runtime);
        }
    }
    Ok(makers)
}

/// By name, or by program: a script may give its process any title.
fn script_runtimes(context: &Context) -> Fact<Vec<Stat>> {
    let mut runtimes = context.snapshot.named(drivers::is_script_runtime)?;
    let programs = context.snapshot.programs()?.iter();
    for (pid, _) in programs.filter(|(pid, program)| drivers::is_script_runtime(program) && process::is_ours(*pid)) {
        runtimes.extend(process::living(*pid)?.filter(|process| !drivers::is_script_runtime(&process.name)));
    }
    Ok(runtimes)
}
