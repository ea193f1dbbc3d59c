//! One config file, or the flags: a fragment in which every key is optional.

use std::collections::BTreeMap;
use std::io;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Schedule;
use super::values::{ConfigPath, Policy, SourceName, Span, Tool, Version};
use crate::os::fs::{Kind, read_bounded};
use crate::text;

const LARGEST: u64 = 48 * 1024;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fragment {
    pub(super) version: Version,
    pub(super) schedule: Option<Schedule>,
    pub(super) homes: Option<Vec<ConfigPath>>,
    pub(super) grace: Option<Span>,
    pub(super) max_failures: Option<NonZeroU32>,
    pub(super) min_age: Option<Span>,
    pub(super) idle_after: Option<Span>,
    pub(super) metrics_file: Option<ConfigPath>,
    pub(super) sources: BTreeMap<SourceName, Policy>,
    pub(super) protect: ProtectFragment,
    pub(super) tools: Vec<Tool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ProtectFragment {
    pub ports: Vec<NonZeroU16>,
    pub paths: Vec<ConfigPath>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {cause} (in `{text}`)", .path.display())]
    Invalid { path: PathBuf, line: usize, text: String, cause: String },
    #[error("this user has no home folder; set HOME")]
    NoHome,
}

/// A config file's text, as it was when it was read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConfigText {
    name: String,
    text: String,
}

impl ConfigText {
    pub fn read_if_present(path: &Path) -> Result<Self, ConfigError> {
        use io::ErrorKind::{NotADirectory, NotFound};
        match Self::read(path) {
            Err(ConfigError::Unreadable { cause, .. }) if matches!(cause.kind(), NotFound | NotADirectory) => {
                Ok(Self::default())
            }
            read => read,
        }
    }

    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let unreadable = |cause: io::Error| ConfigError::Unreadable { path: path.to_owned(), cause };
        let (bytes, meta) = read_bounded(path, LARGEST).map_err(unreadable)?;
        if meta.kind == Kind::RegularFile && meta.mode & 0o002 != 0 {
            let fix = text::shell_word(path);
            return Err(unreadable(io::Error::other(format!("anyone can write to it. Run: chmod o-w {fix}"))));
        }
        let text = text::decode(&bytes).ok_or_else(|| unreadable(io::Error::other("it is not text in UTF-8")))?;
        Ok(Self { name: path.display().to_string(), text: text.into_owned() })
    }

    pub fn parse(&self) -> Result<Fragment, ConfigError> {
        Fragment::parse(Path::new(&self.name), &self.text)
    }
}

impl Fragment {
    /// What the flags say. `homes` are absolute.
    pub fn from_flags(
        homes: Vec<PathBuf>,
        [grace, min_age, idle_after]: [Option<Span>; 3],
        sources: &[(SourceName, Policy)],
    ) -> Self {
        let homes = (!homes.is_empty()).then(|| homes.into_iter().map(ConfigPath).collect());
        Self { homes, grace, min_age, idle_after, sources: sources.iter().copied().collect(), ..Self::default() }
    }

    pub fn parse(path: &Path, source: &str) -> Result<Self, ConfigError> {
        toml::from_str(source).map_err(|error| {
            let before = &source.as_bytes()[..error.span().map_or(0, |span| span.start).min(source.len())];
            let index = before.iter().filter(|&&byte| byte == b'\n').count();
            let text: String = source.lines().nth(index).unwrap_or_default().trim().chars().take(80).collect();
            ConfigError::Invalid { path: path.to_owned(), line: index + 1, text, cause: error.message().to_owned() }
        })
    }
}
