//! Tells people and programs what a sweep found.

pub mod events;
pub mod explain;
pub mod journal;
pub mod json;
pub mod merged;
pub mod metrics;
pub mod table;
pub mod terminal;

use crate::act::Size;
use crate::text;

/// `27 processes, 1.2 GB of memory, 340 MB of disk`, leaving out what there is none of. `None` if that is all.
fn size_in_words(size: Size) -> Option<String> {
    let at_least = if size.partial > 0 { "at least " } else { "" };
    let parts = [
        (size.processes > 0).then(|| text::count(size.processes, "process")),
        (size.memory > 0).then(|| format!("{} of memory", text::bytes(size.memory))),
        (size.disk > 0).then(|| format!("{at_least}{} of disk", text::bytes(size.disk))),
        (size.sessions > 0).then(|| text::count(size.sessions, "cloud session")),
    ];
    parts.into_iter().flatten().reduce(|all, part| format!("{all}, {part}"))
}
