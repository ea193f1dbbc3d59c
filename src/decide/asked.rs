//! A person's word that a launch may go. It stands in for the evidence of a leak, and for nothing else.

use std::collections::HashSet;
use std::time::Duration;

use super::judge::{self, Circumstances};
use super::{Decider, Decision, overlap};
use crate::config::Policy;
use crate::launch::{Cause, Doubt, Finding, Launch, Reason, Terms};

impl Decider<'_> {
    /// `listed` is every launch on the machine, by this same view.
    pub fn decide_as_asked(&self, launches: Vec<Launch>, listed: &[&Decision]) -> Vec<Decision> {
        let (protect, mut decisions) = self.first_looks(launches.into_iter().map(without_waiting).collect());
        for Decision { policy, history, facts, .. } in &mut decisions {
            (*policy, facts.owners) = (Policy::Reap, Vec::new());
            history.hold.take_if(|hold| matches!(hold.reason, Reason::Untracked | Reason::RetryLater));
        }
        self.look_closer(&protect, &mut decisions);
        for decision in &mut decisions {
            let shared = overlap::kept_even_if_asked(self.view, listed, decision, &protect);
            let (history, doomed) = (&decision.history, &HashSet::new());
            let circumstances =
                Circumstances { protect: &protect, history, doomed, shared: shared.as_ref(), unread: None };
            decision.ruling = judge::judge_as_asked(&decision.launch, &decision.facts, &circumstances);
        }
        decisions
    }
}

/// A doubt about whether it is wanted falls away. One about what a record names stays.
fn without_waiting(mut launch: Launch) -> Launch {
    let is_about_its_parts = |doubt: &Finding<Doubt>| {
        !launch.label.kind.is_any_program() && !matches!(doubt.reason, Doubt::Visible | Doubt::PartialMatch)
    };
    // Files from another namespace have their wait as their only proof.
    let is_foreign = matches!(launch.terms.cause.reason, Cause::Foreign);
    let foreign = is_foreign.then(|| Doubt::Foreign.because("what it names cannot be seen from here"));
    let Terms { owners, doubt, lock, .. } = launch.terms;
    let doubt = doubt.filter(is_about_its_parts).or(foreign);
    launch.terms = Terms { owners, doubt, lock, ..Terms::of(Cause::Asked.because("it was ended on request")) };
    launch.parts.stop.time_to_exit = Duration::ZERO;
    launch
}
