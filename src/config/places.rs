//! Where things are for this user, by the XDG rules on every system.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Places {
    pub home: PathBuf,
    /// Those that hold an absolute path, with `~` expanded.
    pub variables: BTreeMap<String, PathBuf>,
    system_temp: Vec<PathBuf>,
}

impl Places {
    pub fn from_environment() -> Result<Self, String> {
        let home = directories::BaseDirs::new().ok_or("this user has no home folder; set HOME")?.home_dir().to_owned();
        let as_path = |(name, value): (OsString, OsString)| {
            let path = super::values::ConfigPath::try_from(PathBuf::from(value)).ok()?;
            Some((name.into_string().ok()?, path.expand(&home)))
        };
        let variables = std::env::vars_os().filter_map(as_path).collect();
        Ok(Self { variables, home, system_temp: vec!["/tmp".into(), "/var/tmp".into()] })
    }

    /// Places that all lie in `home`, with no temp root.
    pub fn within(home: PathBuf) -> Self {
        Self { home, ..Self::default() }
    }

    /// An empty or relative one counts as unset.
    pub fn variable(&self, name: &str) -> Option<PathBuf> {
        self.variables.get(name).cloned()
    }

    pub fn config_home(&self) -> PathBuf {
        self.variable("XDG_CONFIG_HOME").unwrap_or_else(|| self.home.join(".config"))
    }

    pub fn state_home(&self) -> PathBuf {
        self.variable("XDG_STATE_HOME").unwrap_or_else(|| self.home.join(".local/state"))
    }

    pub fn config_dir(&self) -> PathBuf {
        self.variable("REAPER_CONFIG_DIR").unwrap_or_else(|| self.config_home().join("reaper"))
    }

    pub fn state_dir(&self) -> PathBuf {
        self.variable("REAPER_STATE_DIR").unwrap_or_else(|| self.state_home().join("reaper"))
    }

    /// `$TMPDIR` first, if it is set.
    pub fn temp_roots(&self) -> Vec<PathBuf> {
        let own = self.variable("TMPDIR");
        own.iter().chain(self.system_temp.iter().filter(|root| Some(*root) != own.as_ref())).cloned().collect()
    }
}
