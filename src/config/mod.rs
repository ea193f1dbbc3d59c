//! Settings: the defaults, under the system's file, under the user's, under the flags.

mod file;
mod places;
mod schedule;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use file::{ConfigError, Fragment};
pub use places::Places;
pub use schedule::Schedule;
pub use values::{Policy, SourceName, Span, Tool};

use crate::os::fs::{Dir, real_path};
use crate::os::patience;
use file::ConfigText;

const HANDOVER: &str = "REAPER_WORKER_CONFIG";
const SYSTEM_FILE: &str = "/etc/reaper/config.toml";

/// Complete and valid: nothing downstream checks a setting again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    #[serde(skip)]
    pub schedule: Schedule,
    /// `None` means the usual homes.
    pub homes: Option<Vec<PathBuf>>,
    /// They come from `--home`, which also leaves out the tracked launches of other homes.
    pub only_these_homes: bool,
    pub grace: Duration,
    pub max_failures: u32,
    pub min_age: Duration,
    pub idle_after: Duration,
    pub metrics_file: Option<PathBuf>,
    pub sources: BTreeMap<SourceName, Policy>,
    pub protect: Protect,
    pub tools: Vec<Tool>,
    pub places: Places,
    /// This is one user's part of `--all-users`.
    pub is_worker: bool,
    /// The system's file, and the one that `--config` named.
    #[serde(skip)]
    operator_files: [ConfigText; 2],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Protect {
    pub ports: Vec<u16>,
    /// Each as written, and with its symlinks resolved.
    pub paths: Vec<PathBuf>,
}

impl Protect {
    /// The protected path that `path` is, lies in, or holds.
    pub fn covering(&self, path: &Path) -> Option<&Path> {
        let overlaps = |protected: &&Path| path.starts_with(protected) || protected.starts_with(path);
        self.paths.iter().map(PathBuf::as_path).find(overlaps)
    }
}

impl Settings {
    /// Reads the config files. `named` takes the place of the user's own.
    pub fn load(named: Option<&Path>, flags: Fragment) -> Result<Self, ConfigError> {
        let places = Places::from_environment()?;
        let system = ConfigText::read_if_present(Path::new(SYSTEM_FILE))?;
        let user = named.map_or_else(|| ConfigText::read_if_present(&places.config_file()), ConfigText::read)?;
        let only_these_homes = flags.homes.is_some();
        let layers = [system.parse()?, user.parse()?, flags];
        let operator_files = [system, if named.is_some() { user } else { ConfigText::default() }];
        Ok(Self { operator_files, only_these_homes, ..layers.into_iter().fold(Self::defaults(places), Self::under) })
    }

    /// For one user's part of `--all-users`: that user's file, between the two that root has read and checked.
    pub fn load_as_worker(flags: Fragment) -> Result<Self, ConfigError> {
        let places = Places::from_environment()?;
        let [system, named]: [ConfigText; 2] =
            std::env::var(HANDOVER).ok().and_then(|texts| serde_json::from_str(&texts).ok()).unwrap_or_default();
        // Many a system account may not enter its own home.
        let may_enter = Dir::open(&places.home).is_ok();
        let user = if may_enter { ConfigText::read_if_present(&places.config_file())? } else { ConfigText::default() };
        let layers = [system.parse()?, user.parse()?, named.parse()?, flags];
        Ok(Self { is_worker: true, metrics_file: None, ..layers.into_iter().fold(Self::defaults(places), Self::under) })
    }

    /// The variable through which a worker gets the operator's files, which its user may not be able to read.
    pub fn handover(&self) -> (&'static str, String) {
        (HANDOVER, serde_json::to_string(&self.operator_files).unwrap_or_default())
    }

    pub fn defaults(places: Places) -> Self {
        Self {
            schedule: Schedule::default(),
            homes: None,
            only_these_homes: false,
            grace: Duration::from_secs(5),
            max_failures: 3,
            min_age: Duration::from_secs(600),
            idle_after: Duration::from_secs(3600),
            metrics_file: None,
            sources: SourceName::DEFAULTS.iter().copied().collect(),
            protect: Protect::default(),
            tools: Vec::new(),
            is_worker: false,
            operator_files: Default::default(),
            places,
        }
    }

    /// Without the other variables of this process, which may be secret.
    pub fn with_variables(&self, wanted: impl Fn(&str) -> bool) -> Self {
        let mut settings = self.clone();
        settings.places.variables.retain(|name, _| wanted(name));
        settings
    }

    pub fn policy(&self, source: &str) -> Policy {
        self.sources.get(source).copied().unwrap_or(Policy::Off)
    }

    /// Later values replace earlier ones, except that protections and tools add up.
    fn under(mut self, top: Fragment) -> Self {
        let expand = |path: values::ConfigPath| path.expand(&self.places.home);
        self.schedule = top.schedule.unwrap_or(self.schedule);
        self.homes = top.homes.map(|homes| homes.into_iter().map(expand).collect()).or(self.homes);
        self.grace = top.grace.map_or(self.grace, |span| span.0);
        self.max_failures = top.max_failures.map_or(self.max_failures, u32::from);
        self.min_age = top.min_age.map_or(self.min_age, |span| span.0);
        self.idle_after = top.idle_after.map_or(self.idle_after, |span| span.0);
        self.metrics_file = top.metrics_file.map(expand).or(self.metrics_file);
        self.sources.extend(top.sources);
        self.tools.extend(top.tools);
        self.protect.ports.extend(top.protect.ports.into_iter().map(u16::from));
        for path in top.protect.paths.into_iter().map(expand) {
            self.protect.paths.push(path.clone());
            let resolved = patience::one(path.display().to_string(), patience::READING, move || real_path(&path));
            self.protect.paths.extend(resolved);
        }
        self
    }
}
