//! One config file, or the flags: a fragment in which every key is optional.

use std::collections::BTreeMap;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, de::Error};

use super::Schedule;
use super::values::{AgentRow, ConfigPath, Policy, SourceName, Span, Tool};
use crate::os::fs::{Kind, read_bounded};
use crate::text;

const LARGEST: u64 = 48 * 1024;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fragment {
    #[serde(deserialize_with = "known_version")]
    pub version: (),
    pub schedule: Option<Schedule>,
    pub homes: Option<Vec<ConfigPath>>,
    pub grace: Option<Span>,
    pub max_failures: Option<NonZeroU32>,
    pub min_age: Option<Span>,
    pub idle_after: Option<Span>,
    pub metrics_file: Option<ConfigPath>,
    pub sources: BTreeMap<SourceName, Policy>,
    pub protect: ProtectFragment,
    pub tools: Vec<Tool>,
    pub agents: Vec<AgentRow>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProtectFragment {
    pub ports: Vec<NonZeroU16>,
    pub paths: Vec<ConfigPath>,
}

/// A config file's text, as it was when it was read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConfigText {
    pub name: String,
    pub text: String,
}

impl ConfigText {
    /// A file that is not there is empty, unless it is `required`.
    pub fn read(path: &Path, required: bool) -> Result<Self, String> {
        let name = path.display().to_string();
        let (bytes, meta) = match read_bounded(path, LARGEST) {
            Err(error) if !required && matches!(error.kind(), NotFound | NotADirectory) => return Ok(Self::default()),
            read => read.map_err(|error| format!("{name}: {error}"))?,
        };
        if meta.kind() == Kind::RegularFile && meta.mode & 0o002 != 0 {
            return Err(format!("{name}: anyone can write to it. Run: chmod o-w {}", text::shell_word(path)));
        }
        let text = text::decode(&bytes).ok_or_else(|| format!("{name}: it is not text in UTF-8"))?;
        Ok(Self { name, text: text.into_owned() })
    }

    pub fn parse(&self) -> Result<Fragment, String> {
        let Self { name, text: source } = self;
        toml::from_str(source).map_err(|error| {
            let before = &source.as_bytes()[..error.span().map_or(0, |span| span.start).min(source.len())];
            let index = before.iter().filter(|&&byte| byte == b'\n').count();
            let line = source.lines().nth(index).unwrap_or_default().trim();
            format!("{name}, line {}: {} (in `{line:.80}`)", index + 1, error.message())
        })
    }
}

/// A file without a version is version 1.
fn known_version<'de, D: Deserializer<'de>>(input: D) -> Result<(), D::Error> {
    if i64::deserialize(input)? == 1 { Ok(()) } else { Err(D::Error::custom("this reaper reads config version 1")) }
}
