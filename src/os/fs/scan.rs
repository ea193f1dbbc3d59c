//! Read-only walks over a tree: how large it is, and when it last changed.

use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

use rustix::io::Errno;

use super::{Dir, Meta};

const DEEPEST: usize = 64;

/// The bytes that a tree takes on disk, and whether it was too large or too closed to measure whole.
pub fn disk_usage(dir: &Dir, most_entries: u64) -> (u64, bool) {
    let (mut bytes, mut seen): (u64, u64) = (0, 0);
    let walked = walk(dir, 0, &mut |meta| {
        bytes += meta.disk;
        seen += 1;
        if seen < most_entries { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    (bytes, !matches!(walked, Ok(ControlFlow::Continue(()))))
}

/// The time since anything in a tree changed. The walk ends at the first change younger than `wanted`.
pub fn unchanged_for(dir: &Dir, wanted: Duration) -> io::Result<Duration> {
    let mut quiet = dir.own_meta()?.age();
    if quiet >= wanted {
        let _ = walk(dir, 0, &mut |meta| {
            quiet = quiet.min(meta.age());
            if quiet >= wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
    }
    Ok(quiet)
}

fn walk(dir: &Dir, depth: usize, visit: &mut impl FnMut(&Meta) -> ControlFlow<()>) -> io::Result<ControlFlow<()>> {
    if depth == DEEPEST {
        return Err(io::Error::other(format!("it is more than {DEEPEST} folders deep")));
    }
    for name in dir.names()? {
        let name = name?;
        let Some(meta) = dir.meta(&name)? else { continue };
        let mut flow = visit(&meta);
        if flow.is_continue() && meta.is_dir() {
            flow = match dir.child(&name) {
                Err(Errno::NOENT | Errno::XDEV) => continue,
                child => walk(&child?, depth + 1, visit)?,
            };
        }
        if flow.is_break() {
            return Ok(flow);
        }
    }
    Ok(ControlFlow::Continue(()))
}
