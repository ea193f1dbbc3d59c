//! Under `tests/withheld`, tells a test that failed because too much went from one that only missed an orphan.
#![macro_use]

use std::cell::Cell;

use itertools::Itertools;

use super::world::BIN;
use super::{Report, World};

pub const IS_WITHHELD: bool = cfg!(feature = "withheld");
/// Names a build of `reaper` from which nothing is withheld.
pub const ORDINARY: &str = "REAPER_ORDINARY";

/// The standard one, which also tells if it failed on something that is gone.
#[cfg(feature = "withheld")]
macro_rules! assert {
    ($condition:expr $(,)?) => { assert!($condition, "assertion failed: {}", stringify!($condition)) };
    ($condition:expr, $($message:tt)+) => {{
        $crate::support::harm::forget_losses();
        std::assert!($crate::support::harm::judge_condition($condition), $($message)+)
    }};
}

#[cfg(feature = "withheld")]
macro_rules! assert_eq {
    ($($arguments:tt)+) => {{
        $crate::support::harm::forget_losses();
        std::assert_eq!($($arguments)+)
    }};
}

/// What the present assertion has looked for, and not found.
#[derive(Clone, Copy, Default)]
struct Losses {
    any: bool,
    last: bool,
}

thread_local! {
    static LOSSES: Cell<Losses> = Cell::default();
}

const LOST: &str = "a process or a file that the test wants is gone";

/// `tests/withheld` looks for this word.
fn tell(harm: &str) {
    eprintln!("HARM: {harm}");
}

/// Notes whether a process or a file that the test looked for is there.
pub fn found(is_there: bool) -> bool {
    LOSSES.set(Losses { any: LOSSES.get().any || !is_there, last: !is_there });
    is_there
}

pub fn forget_losses() {
    LOSSES.take();
}

/// A condition stops at its first false part, so its last look is the one that failed.
pub fn judge_condition(holds: bool) -> bool {
    if !holds && LOSSES.get().last {
        tell(LOST);
    }
    holds
}

/// Tests compare what they got, on the left, with what they expect.
pub fn judge_comparisons() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |failure| {
        print(failure);
        let side = |label: &str| failure.payload_as_str()?.lines().rev().find_map(|line| line.strip_prefix(label));
        match side("  left: ").zip(side(" right: ")) {
            Some((got, expected)) if has_more_reaps(got, expected) => tell("more was reaped or planned than expected"),
            Some((got, expected)) if LOSSES.get().any && lacks_something(got, expected) => tell(LOST),
            _ => {}
        }
    }));
}

/// For any one reason, so that a miss cannot make up for it. Each verdict starts a string.
fn has_more_reaps(got: &str, expected: &str) -> bool {
    // A record gives the first where its process was not found.
    let [got, expected] = [got, expected].map(|list| list.replace("already_gone", "owner_dead"));
    let [got, expected] = [&got, &expected]
        .map(|list| list.split('"').filter_map(|it| it.strip_prefix("reap ")?.split(' ').next()).counts());
    got.iter().any(|(reason, count)| expected.get(reason).is_none_or(|most| count > most))
}

fn lacks_something(got: &str, expected: &str) -> bool {
    let is_nothing = |word: &str| ["false", "0"].contains(&word);
    let [got, expected] = [got, expected].map(|list| list.split(|it: char| !it.is_alphanumeric()));
    got.zip(expected).any(|(got, expected)| is_nothing(got) && !is_nothing(expected))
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
