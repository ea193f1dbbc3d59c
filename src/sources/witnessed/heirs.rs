//! Who else may want a launch once its owner has gone.

use std::ffi::OsStr;

use super::sighting::Sighting;
use crate::machine::{Fact, Fingerprint, Stat, View};

pub enum Kinship {
    /// A part of the launch, or the job that it is for.
    Own,
    /// With those between it and the owner, which may start another such.
    Heir(Vec<Stat>),
    Stranger,
}

pub fn kinship(view: &View, sighting: &Sighting, holder: &Stat, principal: Option<Fingerprint>) -> Kinship {
    let is_above = |process: Fingerprint| process == sighting.owner.process || Some(process) == principal;
    let lineage: Vec<Stat> = std::iter::once(holder.clone()).chain(view.ancestors(holder)).collect();
    if is_above(holder.fingerprint()) || lineage.iter().any(|it| it.fingerprint() == sighting.process) {
        return Kinship::Own;
    }
    let kin = lineage.iter().map(Stat::fingerprint).position(|it| is_above(it) || sighting.heirs.contains(&it));
    kin.map_or(Kinship::Stranger, |kin| Kinship::Heir(lineage[..kin.max(1)].to_vec()))
}

/// The owner's children, apart from the one that is `process` or its wrapper.
pub fn siblings(view: &View, sighting: &Sighting) -> Fact<Vec<Stat>> {
    let is_another =
        |it: &&Stat| it.fingerprint() != sighting.process && !sighting.wrappers.contains(&it.fingerprint());
    Ok(view.tree()?.children(sighting.owner.process.pid).filter(is_another).cloned().collect())
}

/// Those that were started after `process` with one of its `ports` in their arguments. They may connect at any time.
pub fn told_of(view: &View, process: &Stat, ports: &[u16]) -> Fact<Vec<Stat>> {
    let is_a_port = |digits: &str| digits.parse().is_ok_and(|number| ports.contains(&number));
    let names_a_port = |word: &OsStr| word.to_string_lossy().split(|it: char| !it.is_ascii_digit()).any(is_a_port);
    let mut told: Vec<Stat> = Vec::new();
    for later in view.tree()?.all().filter(|it| it.start >= process.start) {
        told.extend(view.argv(later.pid)?.words().any(names_a_port).then(|| later.clone()));
    }
    Ok(told)
}
