//! Tells people and programs what a sweep found.

pub mod columns;
pub mod ending;
pub mod events;
pub mod explain;
pub mod journal;
pub mod json;
pub mod merged;
pub mod metrics;
pub mod table;
pub mod terminal;
pub mod tree;

use itertools::Itertools;

use crate::act::{Proof, Size};
use crate::config::Settings;
use crate::os::host;
use crate::text;

/// Root may well take its own view for the whole machine's.
pub fn other_users(settings: &Settings) -> Option<&'static str> {
    (host::uid() == 0 && !settings.is_worker).then_some("Other users were not looked at; --all-users does that.")
}

/// `27 processes, 1.2 GB of memory, 340 MB of disk`, leaving out what there is little or none of. `None` if that is all.
fn size_in_words(size: Size) -> Option<String> {
    let at_least = if size.partial > 0 { "at least " } else { "" };
    let parts = [
        (size.processes > 0).then(|| text::count(size.processes, "process")),
        (size.cpu >= 50).then(|| format!("{:.0}% of a core", size.cpu_percent())),
        (size.memory > 0).then(|| format!("{} of memory", text::bytes(size.memory))),
        (size.disk > 0).then(|| format!("{at_least}{} of disk", text::bytes(size.disk))),
        (size.sessions > 0).then(|| text::count(size.sessions, "cloud session")),
    ];
    parts.into_iter().flatten().reduce(|all, part| format!("{all}, {part}"))
}

/// `; nothing to release: the provider has no session kernel:a`, to follow a sentence.
fn unreleased_in_words(Proof { absent, timed_out, .. }: &Proof) -> String {
    let absent = absent.iter().map(|it| format!("; nothing to release: the provider has no session {it}"));
    let timed_out =
        timed_out.iter().map(|it| format!("; {it} stayed unknown to the provider, and has passed its time limit"));
    absent.chain(timed_out).collect()
}

/// `; port 5173 is free`, to follow a sentence.
fn ports_in_words(Proof { ports, .. }: &Proof) -> Option<String> {
    let (noun, verb) = if ports.len() == 1 { ("port", "is") } else { ("ports", "are") };
    (!ports.is_empty()).then(|| format!("; {noun} {} {verb} free", ports.iter().join(", ")))
}
