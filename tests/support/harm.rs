//! Under `tests/withheld`, tells a test that failed because too much went from one that only missed an orphan.

use std::cell::Cell;
use std::panic::{Location, PanicHookInfo};

use itertools::Itertools;

use super::world::BIN;
use super::{Report, World};

pub const IS_WITHHELD: bool = cfg!(feature = "withheld");
/// Names a build of `reaper` from which nothing is withheld.
pub const ORDINARY: &str = "REAPER_ORDINARY";

thread_local! {
    /// Where the test last looked for a process or a file, if it found none.
    static LOSS: Cell<Option<&'static Location<'static>>> = const { Cell::new(None) };
}

/// `tests/withheld` looks for this word.
fn tell(harm: &str) {
    eprintln!("HARM: {harm}");
}

pub fn judge_failures() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |failure| {
        print(failure);
        if has_more_reaps(failure.payload_as_str().unwrap_or_default()) {
            tell("more was reaped or planned than the test expects");
        } else if ends_at_a_loss(failure) {
            tell("a process or a file that the test wants is gone");
        }
    }));
}

/// Notes whether something that the test looked for is still there.
#[track_caller]
pub fn found(is_there: bool) -> bool {
    LOSS.set((!is_there).then_some(Location::caller()));
    is_there
}

/// Tests compare what was said, on the left, with what they expect. Each verdict starts a string.
fn has_more_reaps(message: &str) -> bool {
    let reaps = |side: &str| {
        let list = message.lines().rev().find_map(|line| line.strip_prefix(side)).unwrap_or_default();
        list.split('"').filter_map(|said| said.strip_prefix("reap ")?.split(' ').next()).counts()
    };
    let expected = reaps(" right: ");
    reaps("  left: ").iter().any(|(reason, count)| expected.get(reason).is_none_or(|most| count > most))
}

/// An assertion stops at its first false part, so the last look within it is the one that failed.
fn ends_at_a_loss(failure: &PanicHookInfo<'_>) -> bool {
    let is_within = |(look, assertion): (&Location<'_>, &Location<'_>)| {
        look.file() == assertion.file() && (look.line(), look.column()) > (assertion.line(), assertion.column())
    };
    LOSS.get().zip(failure.location()).is_some_and(is_within)
}

impl World {
    /// What a sweep would do with nothing withheld.
    pub(super) fn ordinary_plan(&self, args: &[&str]) -> Report {
        Report::of(self.command(format!("{BIN}/ordinary/reaper")).args(args).args(["--dry-run", "--json"]))
    }
}

impl Report {
    /// Whatever the test goes on to assert, seeing less must never reap more.
    pub(super) fn compare_with(&self, ordinary: &Self) {
        let reaps = |report: &Self| report.verdicts().into_iter().filter(|(_, said)| said.starts_with("reap "));
        for (id, said) in reaps(self).filter(|(id, _)| reaps(ordinary).all(|(other, _)| other != *id)) {
            tell(&format!("{id} got `{said}`, and with nothing withheld {:?}", ordinary.verdicts()));
        }
    }
}
