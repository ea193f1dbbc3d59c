//! For `reaper doctor`: whether the cores, the memory or a temp folder are short, and how much of that is leaks.

use std::path::Path;

use itertools::Itertools;

use super::doctor::Check;
use crate::act::Size;
use crate::os::fs::{Meta, real_path};
use crate::os::{host, patience};
use crate::sweep::{Case, Meter, Sweep};
use crate::text;

/// Past this many for each core, work waits for longer than it runs.
const HIGH_LOAD: f64 = 2.0;
const NEARLY_FULL: f64 = 0.9;
const FIX: &str = "reaper ps   # then `reaper end` what should go";

pub fn checks(sweep: &mut Sweep) -> Vec<Check> {
    let (load, roots) = (host::load(), sweep.context.settings.places.temp_roots());
    let is_short = |it: &host::Load| {
        it.load > HIGH_LOAD * host::cores() as f64 || (it.free as f64) < (1.0 - NEARLY_FULL) * it.total as f64
    };
    let books = |root: &Path| Some((Meta::of(root).ok()?.id.device, real_path(root), host::fullness(root).ok()?));
    let temps =
        roots.iter().filter_map(|root| patience::at(root, books)?).unique_by(|(device, ..)| *device).collect_vec();
    let is_full = |(space, inodes, _): (f64, f64, u64)| space.max(inodes) >= NEARLY_FULL;
    if load.as_ref().is_some_and(is_short) || temps.iter().any(|(_, _, books)| is_full(*books)) {
        let meter = &mut Meter::default();
        sweep.sample(meter);
        sweep.measure(meter, Case::is_an_orphan);
    }
    let orphans = || sweep.cases.iter().filter(|case| case.is_an_orphan());
    let machine = load.map(|load| {
        let size: Size = orphans().filter_map(|case| case.size).sum();
        let share =
            format!("orphans take {:.0}% of a core and {} of memory", size.cpu_percent(), text::bytes(size.memory));
        if is_short(&load) {
            Check::advice("machine", format!("{load}; {share}"), FIX)
        } else {
            Check::ok("machine", load)
        }
    });
    let temp = |(device, root, books @ (space, inodes, bytes)): (u64, std::path::PathBuf, (f64, f64, u64))| {
        let (part, what) =
            if inodes >= NEARLY_FULL { (inodes, "its inodes".to_owned()) } else { (space, text::bytes(bytes)) };
        let state = format!("{} has used {:.0}% of {what}", root.display(), part * 100.0);
        let is_there = |case: &&Case| {
            case.launch.parts.folders.iter().any(|it| it.entry().is_some_and(|it| it.meta().id.device == device))
        };
        let size: Size = orphans().filter(is_there).filter_map(|case| case.size).sum();
        let share =
            format!("orphans take {}{}", if size.partial > 0 { "at least " } else { "" }, text::bytes(size.disk));
        if is_full(books) { Check::advice("temp", format!("{state}; {share}"), FIX) } else { Check::ok("temp", state) }
    };
    machine.into_iter().chain(temps.into_iter().map(temp)).collect()
}
