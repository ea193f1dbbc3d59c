//! The end of a run: its record goes through the same judge and teardown as in a sweep.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Ending, Plan};
use crate::os::fs::{self, Entry, Root};
use crate::os::spawn;
use crate::report::journal::Journal;
use crate::report::{events, json, terminal};
use crate::sources::tracked;
use crate::sweep;
use crate::teardown::Proof;

/// How the run ended. The wrapper tells the user or, if it is dead, the keeper.
#[derive(Serialize, Deserialize)]
pub struct Farewell {
    ending: Ending,
    pub troubles: Vec<String>,
    report: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finisher {
    Keeper {
        has_children: bool,
    },
    /// The keeper is dead, or was never born.
    Wrapper,
}

pub fn finish(plan: &Plan, finisher: Finisher, ending: Ending) -> Farewell {
    let (ended_by, code) = ending.name_and_code();
    let mut launch = tracked::blank(plan.record_path.as_deref().unwrap_or(Path::new(&plan.identity)));
    tracked::describe(&mut launch, &plan.record, &plan.settings);
    launch.files.extend(plan.record_entry());
    launch.cause.message = format!("its run has ended ({ended_by})");
    // A subreaper without children has no descendants to look for.
    launch.lineage.take_if(|_| spawn::CAN_ADOPT && finisher == Finisher::Keeper { has_children: false });
    let adopter = super::own_fingerprint().ok().filter(|_| finisher != Finisher::Wrapper);
    launch.lineage.iter_mut().for_each(|lineage| lineage.adopter = adopter);

    let case = sweep::finish_one(launch, &plan.settings);
    let proof = case
        .proof
        .clone()
        .unwrap_or_else(|| Proof { left_behind: vec![case.ruling.finding.message.clone()], ..Proof::default() });
    if case.proof.is_some() && (!proof.proved || proof.freed.processes > 0) {
        let journal = Journal::new(false);
        journal.log(events::of_case(&case));
        journal.flush();
    }
    let (dir, ports) = plan
        .isolation
        .as_ref()
        .map(|isolation| (isolation.folder.path().display().to_string(), isolation.ports))
        .unzip();
    let report = json!({
        "schema": json::SCHEMA, "id": case.launch.id, "identity": plan.identity, "exit_code": code, "ended_by": ended_by,
        "dir": dir, "kept": plan.request.keep, "ports": ports, "proved": proof.proved, "proof": proof,
    });
    Farewell { ending, troubles: proof.left_behind.iter().map(|left| format!("left behind: {left}")).collect(), report }
}

impl Farewell {
    /// Says what there is to say, writes the report, and returns the exit code.
    pub fn deliver(self, plan: &Plan) -> u8 {
        if self.ending == Ending::Timeout {
            terminal::warn("the run has timed out");
        }
        self.troubles.iter().for_each(terminal::warn);
        for isolation in plan.isolation.iter().filter(|_| plan.request.keep) {
            terminal::warn(format_args!("kept {}", isolation.folder.path().display()));
        }
        if let Some(path) = &plan.request.report
            && let Err(error) = fs::write_atomically(path, (json::render(&self.report) + "\n").as_bytes(), 0o644)
        {
            terminal::warn(format_args!("could not write the report to {}: {error}", path.display()));
        }
        self.ending.name_and_code().1
    }
}

impl Plan {
    fn record_entry(&self) -> Option<Entry> {
        let path = self.record_path.as_ref()?;
        Root::private(path.parent()?).ok()??.entry(path.file_name()?).ok()?
    }

    /// Takes up what the keeper had noted before it died.
    pub(super) fn reread_record(&mut self) {
        let noted = self
            .record_path
            .as_ref()
            .and_then(|path| serde_json::from_slice(&fs::read_bounded(path, 1 << 16).ok()?.0).ok());
        self.record = noted.unwrap_or_else(|| self.record.clone());
    }
}
