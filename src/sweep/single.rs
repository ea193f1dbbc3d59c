//! The pipeline for one launch that is its caller's own, as at the end of a run.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::{Case, Sweep};
use crate::act::{self, Releases};
use crate::config::{Policy, Settings};
use crate::decide::{Condemned, Decider, Locks, with_descendants};
use crate::launch::{Launch, Reason};
use crate::machine::View;
use crate::os::exits::is_dying;
use crate::sources::{self, Context};

/// Decides on it, and tears it down whatever its source's policy. No lock or ledger is needed.
pub fn finish_one(launch: &Launch, settings: &Settings) -> Case {
    /// What gains a client or an owner while it waits its turn needs a new verdict.
    const ATTEMPTS: usize = 3;
    let mut settings = settings.clone();
    settings.sources.values_mut().for_each(|policy| *policy = Policy::Reap);
    let settings = Arc::new(settings);
    let attempts = (0..ATTEMPTS).map(|_| finish_first(&with_shields(launch, &settings), &settings));
    attempts.find_or_last(|case| case.finding().reason != Reason::Busy).expect("there was an attempt")
}

/// The launch, and then the records that may have a claim on a part of it.
fn with_shields(launch: &Launch, settings: &Arc<Settings>) -> Vec<Launch> {
    let mut launches = vec![launch.clone()];
    if launch.parts.lineage.is_some() || !launch.parts.folders.is_empty() {
        launches.extend_from_slice(&sources::owned_records(&Context::live(settings)));
        launches[1..].iter_mut().for_each(|shield| shield.label.is_served = false);
    }
    launches
}

fn finish_first(launches: &[Launch], settings: &Arc<Settings>) -> Case {
    /// Its processes may be exiting under our eyes, and no later sweep may come. One that is running may be about to
    /// open its input, or to take a filter's last step.
    const LONGEST_PAUSE: Duration = Duration::from_millis(256);
    let mut pause = Duration::from_millis(1);
    let (mut case, view) = loop {
        let view = View::live();
        let decider = Decider {
            view: &view,
            settings,
            history: &|_| Default::default(),
            is_being_ended: &|_| false,
            locks: Locks::Probing,
        };
        let case = Case::unacted(decider.decide(launches.to_vec(), None).remove(0));
        let is_at_rest = !case.facts.members().iter().any(|member| member.running) && !spares_the_dying(&view, &case);
        if pause > LONGEST_PAUSE || (is_at_rest && case.finding().reason != Reason::Unknown) {
            break (case, view);
        }
        std::thread::sleep(pause);
        pause *= 2;
    };
    let proofs = act::execute(Condemned::among([&*case]), &view, settings, &Releases::waiting(Duration::ZERO));
    proofs.into_iter().for_each(|proof| case.conclude(false, proof));
    let mut sweep = Sweep::of(&Arc::new(Context { settings: Arc::clone(settings), view }), vec![case]);
    sweep.describe(|case| !case.facts.members().is_empty());
    sweep.cases.remove(0)
}

/// A dying process hides its descriptors before it closes them, so its connections pass for an outsider's.
fn spares_the_dying(view: &View, case: &Case) -> bool {
    let servers = case.facts.family.iter().flat_map(|family| &family.left_running).map(|(server, _)| server.clone());
    servers.flat_map(|server| with_descendants(view, [server]).unwrap_or_default()).any(|it| is_dying(it.fingerprint()))
}
