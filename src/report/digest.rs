//! A sweep boiled down to a few numbers: what the metrics show, and what a user's worker tells root.

use serde::{Deserialize, Serialize};

use crate::config::SourceName;
use crate::state::{Summary, Totals, unix_time};
use crate::sweep::{Sweep, summarize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Digest {
    pub at: u64,
    pub ms: u64,
    /// In the order of [`SourceName::DEFAULTS`]; names sent by a worker would be labels of its choosing.
    pub by_source: [Summary; SourceName::DEFAULTS.len()],
    pub problems: usize,
    pub totals: Totals,
}

impl Digest {
    pub fn of(sweep: &Sweep) -> Self {
        let mut by_source = [Summary::default(); SourceName::DEFAULTS.len()];
        for (summary, (name, _)) in by_source.iter_mut().zip(SourceName::DEFAULTS) {
            *summary = summarize(sweep.cases.iter().filter(|case| case.launch.label.source == name.0));
        }
        Self {
            at: unix_time(),
            ms: sweep.took.as_millis() as u64,
            by_source,
            problems: sweep.survey.problems.len(),
            totals: sweep.totals,
        }
    }
}
