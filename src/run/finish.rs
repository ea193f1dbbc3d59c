//! The end of a run: its record goes through the same judge and teardown as in a sweep.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Ending, Plan};
use crate::act::Proof;
use crate::launch::{Cause, Launch, Lineage, Parts, Terms};
use crate::os::process::Pid;
use crate::os::{fs, spawn};
use crate::report::journal::Journal;
use crate::report::{events, json, terminal};
use crate::sources::{Context, tracked};
use crate::sweep;

/// How the run ended. The wrapper tells the user or, if it is dead, the keeper.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunSummary {
    ending: Ending,
    pub troubles: Vec<String>,
    report: Value,
}

pub fn finish(plan: &mut Plan, ending: Ending) -> RunSummary {
    // The wrapper does this only if the keeper is dead, or was never born. As pid 1 it has others' children too.
    let adopter = Some(Pid::own()).filter(|own| *own != plan.wrapper.pid);
    let has_children = adopter.map(|_| spawn::collect_children().1);
    if has_children == Some(true) {
        plan.note_browsers();
    }
    let (ended_by, code) = ending.name_and_code();
    let path = plan.record_path.as_deref().unwrap_or(Path::new(&plan.identity));
    let Launch { label, terms, parts } =
        tracked::describe(&Context::live(&plan.settings), path, plan.record_entry().as_ref(), &plan.record);
    let cause = Cause::OwnerDead.because(format!("its run has ended ({ended_by})"));
    // A subreaper without children has no descendants to look for.
    let lineage = parts.lineage.filter(|_| !plan.can_adopt || has_children != Some(false));
    let parts = Parts { lineage: lineage.map(|lineage| Lineage { adopter, ..lineage }), ..parts };

    let terms = Terms { cause, owners: Vec::new(), ..terms };
    let case = sweep::finish_one(&Launch { label, terms, parts }, &plan.settings);
    let left_running = case.facts.family.as_ref().map_or(&[][..], |family| &family.left_running);
    // Where no teardown has begun, the record must still not end them once their client has left.
    plan.record_entry().iter().filter(|_| !left_running.is_empty()).for_each(|record| drop(record.unlink()));
    let not_begun = || Proof { left_behind: vec![case.finding().message.clone()], ..Proof::default() };
    let proof = case.proof.clone().unwrap_or_else(not_begun);
    if case.proof.is_some() && (!proof.proved || proof.freed.processes > 0) {
        let journal = Journal::new(false);
        journal.log(events::of_case(&case));
        journal.flush();
    }
    let dir = plan.isolation.as_ref().map(|isolation| isolation.folder.path().display().to_string());
    let ports = plan.isolation.as_ref().map(|isolation| isolation.ports);
    let report = json!({
        "id": case.launch.label.id, "identity": plan.identity, "exit_code": code, "ended_by": ended_by,
        "dir": dir, "kept": plan.job.keep, "ports": ports, "proved": proof.proved, "proof": proof,
    });
    let left = proof.left_behind.iter().map(|left| format!("left behind: {left}"));
    let servers = left_running.iter().map(|(it, why)| format!("left running: {} (pid {}): {why}", it.name, it.pid));
    RunSummary { ending, troubles: servers.chain(left).collect(), report }
}

impl RunSummary {
    /// Says what there is to say, writes the report, and returns the exit code.
    pub fn deliver(self, plan: &Plan) -> u8 {
        if self.ending == Ending::Timeout {
            terminal::warn("the run has timed out");
        }
        self.troubles.iter().for_each(terminal::warn);
        let stays = |folder: &&fs::Entry| plan.job.keep || (folder.name_is_taken() && plan.record_entry().is_none());
        let kept = plan.isolation.iter().map(|isolation| &isolation.folder).filter(stays);
        kept.for_each(|folder| terminal::warn(format_args!("kept {}", folder.path().display())));
        if let Some(path) = &plan.job.report
            && let Err(error) =
                fs::write_atomically(path, format!("{}\n", json::versioned(self.report)).as_bytes(), 0o644)
        {
            terminal::warn(format_args!("could not write the report to {}: {error}", path.display()));
        }
        self.ending.name_and_code().1
    }
}
