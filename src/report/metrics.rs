//! A sweep's numbers, and the Prometheus textfile. Its labels are users, sources and states, so their number is bounded.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::ErrorKind;

use serde::{Deserialize, Serialize};

use crate::config::{Settings, SourceName};
use crate::os::host;
use crate::state::{Summary, Totals, unix_time, write_in_time};
use crate::sweep::{Case, Sweep, summarize};

/// A sweep boiled down to a few numbers: what the metrics show, and what a user's worker tells root.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Digest {
    pub at: u64,
    pub ms: u64,
    /// In the order of [`SourceName::DEFAULTS`]; names sent by a worker would be labels of its choosing.
    pub by_source: [Summary; SourceName::DEFAULTS.len()],
    #[serde(default)]
    pub reaped_by_source: [u64; SourceName::DEFAULTS.len()],
    #[serde(default)]
    pub waiting_by_source: [u64; SourceName::DEFAULTS.len()],
    pub problems: usize,
    pub totals: Totals,
}

impl Digest {
    pub fn of(sweep: &Sweep) -> Self {
        let of_source = |name: &'static str| sweep.cases.iter().filter(move |case| case.launch.label.source == name);
        let by_source = SourceName::DEFAULTS.map(|(name, _)| summarize(of_source(name.0)));
        let ms = sweep.took.as_millis() as u64;
        Self {
            at: unix_time(),
            ms,
            by_source,
            reaped_by_source: SourceName::DEFAULTS
                .map(|(name, _)| sweep.reaped_by_source.get(name.0).copied().unwrap_or(0)),
            waiting_by_source: SourceName::DEFAULTS
                .map(|(name, _)| of_source(name.0).filter_map(Case::due_in).count() as u64),
            problems: sweep.survey.problems.len(),
            totals: sweep.totals,
        }
    }
}

type Reading = fn(&Digest) -> f64;

const PER_USER: [(&str, &str, Reading); 9] = [
    ("last_sweep_timestamp_seconds", "When the last sweep ended.", |digest| digest.at as f64),
    ("last_sweep_duration_seconds", "How long the last sweep took.", |digest| digest.ms as f64 / 1000.0),
    ("problems", "Places that the last sweep could not read or trust.", |digest| digest.problems as f64),
    ("sweeps_total", "Sweeps that were not dry runs.", |digest| digest.totals.sweeps as f64),
    ("reaped_total", "Launches reaped and proved gone.", |digest| digest.totals.reaped as f64),
    ("failures_total", "Teardowns that left something behind.", |digest| digest.totals.failed as f64),
    ("reclaimed_processes_total", "Processes ended.", |digest| digest.totals.processes as f64),
    ("reclaimed_memory_bytes_total", "Private resident memory of the processes ended.", |digest| {
        digest.totals.memory_bytes as f64
    }),
    ("reclaimed_disk_bytes_total", "Disk space freed, at least.", |digest| digest.totals.disk_bytes as f64),
];

type BySource = fn(&Digest) -> &[u64];

const PER_SOURCE: [(&str, &str, BySource); 2] = [
    ("source_reaped_total", "Launches reaped and proved gone, by source.", |digest| &digest.reaped_by_source),
    ("waiting", "Kept launches that only have to wait before they count as leaks.", |digest| &digest.waiting_by_source),
];

/// Does nothing unless the settings name a file. `digests` are by user name.
pub fn write(settings: &Settings, digests: &BTreeMap<String, Digest>) -> Result<(), String> {
    let Some(path) = &settings.metrics_file else { return Ok(()) };
    let written = write_in_time(path, render(digests).into(), 0o644);
    written.map_err(|error| {
        // Root is denied only as the system service.
        let is_sandboxed = host::uid() == 0 && error.kind() == ErrorKind::PermissionDenied;
        let hint = if is_sandboxed { "; `reaper doctor` says how to allow it" } else { "" };
        format!("could not write the metrics to {}: {error}{hint}", path.display())
    })
}

fn render(digests: &BTreeMap<String, Digest>) -> String {
    let label = |user: &str| crate::text::printable(user).replace('\\', r"\\").replace('"', "\\\"");
    let mut text = String::new();
    let heading = |name: &str, help: &str| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        format!("# HELP reaper_{name} {help}\n# TYPE reaper_{name} {kind}\n")
    };
    for (name, help, reading) in PER_USER {
        text += &heading(name, help);
        for (user, digest) in digests {
            let _ = writeln!(text, "reaper_{name}{{user=\"{}\"}} {}", label(user), reading(digest));
        }
    }
    for (name, help, reading) in PER_SOURCE {
        text += &heading(name, help);
        for (user, digest) in digests {
            for ((SourceName(source), _), count) in SourceName::DEFAULTS.iter().zip(reading(digest)) {
                let _ = writeln!(text, "reaper_{name}{{user=\"{}\",source=\"{source}\"}} {count}", label(user));
            }
        }
    }
    text += &heading("launches", "Launches that the last sweep saw, by what became of them.");
    for (user, digest) in digests {
        let user = label(user);
        for ((SourceName(source), _), summary) in SourceName::DEFAULTS.iter().zip(&digest.by_source) {
            for (state, count) in summary.by_state().into_iter().filter(|(state, _)| *state != "planned") {
                let labels = format!("user=\"{user}\",source=\"{source}\",state=\"{state}\"");
                let _ = writeln!(text, "reaper_launches{{{labels}}} {count}");
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_name_stays_one_label() {
        let text = render(&[("DOMAIN\\a\"b\n".to_owned(), Digest::default())].into());
        assert!(text.contains(r#"reaper_problems{user="DOMAIN\\a\"b\\n"} 0"#), "{text}");
    }
}
