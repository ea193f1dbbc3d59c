//! Settings: the defaults, under the system's file, under the user's, under the flags.

mod file;
mod places;
mod schedule;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use file::{ConfigText, Fragment};
pub use places::Places;
pub use schedule::Schedule;
pub use values::{AgentRow, ConfigPath, Policy, SourceName, Span, Tool};

use crate::os::fs::{Dir, real_path};
use crate::os::patience;
use crate::os::process::Fingerprint;

const HANDOVER: &str = "REAPER_WORKER_CONFIG";

/// Reads the settings again.
pub type Reload = Arc<dyn Fn() -> Result<Arc<Settings>, String> + Send + Sync>;
const SYSTEM_FILE: &str = "/etc/reaper/config.toml";

/// Complete and valid: nothing downstream checks a setting again.
#[derive(Clone, Debug, Serialize, Deserialize, smart_default::SmartDefault)]
pub struct Settings {
    #[serde(skip)]
    pub schedule: Schedule,
    /// `None` means the usual homes.
    pub homes: Option<Vec<PathBuf>>,
    /// They come from `--home`, which also leaves out the tracked launches of other homes.
    pub only_these_homes: bool,
    #[default(Duration::from_secs(5))]
    pub grace: Duration,
    #[default = 3]
    pub max_failures: u32,
    #[default(Duration::from_secs(600))]
    pub min_age: Duration,
    #[default(Duration::from_secs(3600))]
    pub idle_after: Duration,
    pub metrics_file: Option<PathBuf>,
    #[default(SourceName::DEFAULTS.into())]
    pub sources: BTreeMap<SourceName, Policy>,
    pub protect: Protect,
    pub tools: Vec<Tool>,
    #[serde(default)]
    pub agents: Vec<AgentRow>,
    pub places: Places,
    /// This is one user's part of `--all-users`.
    pub is_worker: bool,
    /// This is `reaper daemon`.
    #[serde(skip)]
    pub is_service: bool,
    /// The system's file, and the one that `--config` named.
    #[serde(skip)]
    operator_files: [ConfigText; 2],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Protect {
    pub ports: Vec<u16>,
    /// Each as written, and with its symlinks resolved.
    pub paths: Vec<PathBuf>,
    /// What `reaper keep` has added: the ids of launches, and processes.
    #[serde(skip)]
    pub launches: Vec<String>,
    #[serde(skip)]
    pub processes: BTreeSet<Fingerprint>,
}

impl Protect {
    /// The protected path that `path` is, lies in, or holds.
    pub fn covering(&self, path: &Path) -> Option<&Path> {
        let overlaps = |protected: &&Path| path.starts_with(protected) || protected.starts_with(path);
        self.paths.iter().map(PathBuf::as_path).find(overlaps)
    }
}

impl Settings {
    /// Reads the config files. `named` takes the place of the user's own, except for a worker, whose user's file
    /// goes between the two that root has read and checked.
    pub fn load(named: Option<&Path>, flags: Fragment, is_worker: bool) -> Result<Self, String> {
        let places = Places::from_environment()?;
        let operator_files: [ConfigText; 2] = if is_worker {
            std::env::var(HANDOVER).ok().and_then(|texts| serde_json::from_str(&texts).ok()).unwrap_or_default()
        } else {
            let system = ConfigText::read(Path::new(SYSTEM_FILE), false)?;
            [system, named.map(|path| ConfigText::read(path, true)).transpose()?.unwrap_or_default()]
        };
        // Many a system account may not enter its own home.
        let reads_own = if is_worker { Dir::open(&places.home).is_ok() } else { named.is_none() };
        let own = reads_own.then(|| ConfigText::read(&places.config_dir().join("config.toml"), false)).transpose()?;
        let only_these_homes = flags.homes.is_some() && !is_worker;
        let layers = [operator_files[0].parse()?, own.unwrap_or_default().parse()?, operator_files[1].parse()?, flags];
        let chosen = layers.iter().flat_map(|layer| layer.sources.clone()).collect();
        let layered = layers.into_iter().fold(Self::defaults(places), Self::under);
        let sources = SourceName::policies(&chosen, layered.homes.is_some());
        let metrics_file = layered.metrics_file.filter(|_| !is_worker);
        Ok(Self { operator_files, only_these_homes, is_worker, metrics_file, sources, ..layered })
    }

    /// The variable through which a worker gets the operator's files, which its user may not be able to read.
    pub fn handover(&self) -> (&'static str, String) {
        (HANDOVER, serde_json::to_string(&self.operator_files).unwrap_or_default())
    }

    pub fn defaults(places: Places) -> Self {
        Self { places, ..Self::default() }
    }

    pub fn policy(&self, source: &str) -> Policy {
        self.sources.iter().find(|(name, _)| name.0 == source).map_or(Policy::Off, |(_, policy)| *policy)
    }

    /// Later values replace earlier ones, except that protections, tools and agents add up.
    fn under(mut self, top: Fragment) -> Self {
        let expand = |path: ConfigPath| path.expand(&self.places.home);
        self.schedule = top.schedule.unwrap_or(self.schedule);
        self.homes = top.homes.map(|homes| homes.into_iter().map(expand).collect()).or(self.homes);
        self.grace = top.grace.map_or(self.grace, |span| span.0);
        self.max_failures = top.max_failures.map_or(self.max_failures, u32::from);
        self.min_age = top.min_age.map_or(self.min_age, |span| span.0);
        self.idle_after = top.idle_after.map_or(self.idle_after, |span| span.0);
        self.metrics_file = top.metrics_file.map(expand).or(self.metrics_file);
        self.tools.extend(top.tools);
        self.agents.extend(top.agents);
        self.protect.ports.extend(top.protect.ports.into_iter().map(u16::from));
        for path in top.protect.paths.into_iter().map(expand) {
            self.protect.paths.extend([path.clone()].into_iter().chain(patience::at(&path, real_path)));
        }
        self
    }
}
