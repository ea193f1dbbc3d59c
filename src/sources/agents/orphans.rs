//! Picks out, of thousands of processes, the few that an agent may have left.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::machine::{Fact, Pid, Stat};
use crate::sources::Context;
use crate::sources::strays::{is_an_adopter, was_adopted};
use crate::tools;

/// Those with a new parent and either a marker or a pipe for their input, and whatever runs with no terminal.
pub fn worth_a_look(Context { settings, view }: &Context) -> Fact<Vec<Stat>> {
    let tree = view.tree()?;
    let mut orphans: Vec<&Stat> = Vec::new();
    for parent in tree.all().filter(|parent| tree.children(parent.pid).next().is_some()) {
        let adopts = is_an_adopter(parent);
        let has_moved = |child: &&Stat| adopts || (child.session != parent.session && child.session != Some(child.pid));
        orphans.extend(tree.children(parent.pid).filter(has_moved));
    }
    let piped: FxHashSet<Pid> = view.with_piped_input(orphans.iter().map(|it| it.pid).collect())?.into_iter().collect();
    // Namesakes in one process group come from one command, so one of them speaks for all.
    let mut kinds: FxHashMap<_, Vec<&Stat>> = FxHashMap::default();
    orphans.into_iter().for_each(|it| kinds.entry((it.group, &it.name)).or_default().push(it));
    let markers = tools::agents(settings).iter().flat_map(|it| it.markers.split(' ')).map(str::to_owned).collect_vec();
    let samples = kinds.values().map(|namesakes| namesakes[0].pid).sorted().collect();
    let marked: FxHashSet<Pid> = view.with_any_variable(samples, &markers)?.into_iter().collect();
    let is_wanted = |all: &[&Stat], it: &Stat| marked.contains(&all[0].pid) || piped.contains(&it.pid);
    let wanted = kinds.values().flat_map(|all| all.iter().copied().filter(|it| is_wanted(all, it)));
    let busy = tree.all().filter(|it| it.running && !it.has_terminal && it.pid != view.host.reaper);
    Ok(wanted.chain(busy).sorted_by_key(|it| it.pid).dedup().filter(|it| view.is_ours(it.pid)).cloned().collect())
}

/// Whether what started it has gone, and left it to another parent.
pub fn is_one(Context { view, .. }: &Context, process: &Stat) -> bool {
    let Some(parent) = process.parent.and_then(|parent| view.seen(parent)) else { return false };
    view.argv(parent.pid).and_then(|argv| was_adopted(view, process, &parent, &argv)) == Ok(true)
}
