//! Where things are for this user, by the XDG rules on every system.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use itertools::Itertools;

use crate::os::account;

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
        Ok(Self { variables, home, system_temp: system_temp(account::temp_folder()) })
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

    /// Where `reaper keep` is heard: a shell and the system service may not agree on `XDG_STATE_HOME`.
    pub fn keep_dirs(&self) -> Vec<PathBuf> {
        let usual = self.home.join(".local/state/reaper");
        [self.state_dir(), self.variable("REAPER_STATE_DIR").unwrap_or(usual)].into_iter().dedup().collect()
    }

    /// `$TMPDIR` first, if it is set.
    pub fn temp_roots(&self) -> Vec<PathBuf> {
        let own = self.variable("TMPDIR");
        own.iter().chain(self.system_temp.iter().filter(|root| Some(*root) != own.as_ref())).cloned().collect()
    }
}

/// Where the system cannot name the user's `own`, it gives `$TMPDIR` or `/var/tmp/` for it.
fn system_temp(own: Option<PathBuf>) -> Vec<PathBuf> {
    let own = own.filter(|own| own.is_absolute()).map(|own| own.components().collect());
    ["/tmp".into(), "/var/tmp".into()].into_iter().chain(own).unique().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_own_temp_folder_is_a_root_once_with_or_without_tmpdir() {
        let roots = |own: Option<&str>, tmpdir: Option<&str>| {
            let variables = tmpdir.map(|it| ("TMPDIR".to_owned(), it.into())).into_iter().collect();
            let places = Places { variables, system_temp: system_temp(own.map(PathBuf::from)), ..Places::default() };
            places.temp_roots().iter().map(|root| root.display()).join(" ")
        };
        assert_eq!(roots(Some("/var/folders/a/T/"), None), "/tmp /var/tmp /var/folders/a/T");
        assert_eq!(roots(Some("/var/folders/a/T/"), Some("/var/folders/a/T/")), "/var/folders/a/T/ /tmp /var/tmp");
        assert_eq!([None, Some("/var/tmp/"), Some("here")].map(|own| roots(own, None)), ["/tmp /var/tmp"; 3]);
    }
}
