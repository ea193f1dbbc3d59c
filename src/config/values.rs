//! The values that a config file or a flag can hold. Each is checked as it is parsed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_with::DeserializeFromStr;

/// What a sweep does with a source's orphans.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    Off,
    Report,
    Reap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, DeserializeFromStr)]
pub struct SourceName(pub &'static str);

impl SourceName {
    /// The keys of `[sources]`. Those that rest on a record or on what was seen act by default; those that infer only report.
    pub const DEFAULTS: [(Self, Policy); 8] = [
        (Self("hermes"), Policy::Reap),
        (Self("tracked"), Policy::Reap),
        (Self("agent-browser"), Policy::Report),
        (Self("browser-harness"), Policy::Report),
        (Self::STRAYS, Policy::Report),
        (Self("witnessed"), Policy::Reap),
        (Self("leftovers"), Policy::Report),
        (Self("agents"), Policy::Reap),
    ];
    const ALL: Self = Self("all");
    const STRAYS: Self = Self("strays");
    /// Those that a config may be older than.
    const LATER: [&str; 3] = ["witnessed", "leftovers", "agents"];

    /// Each source's policy: its own if it was `chosen`, else that of `all`, else its default. A set-up that holds
    /// guesses back, or names homes, holds the later sources back too.
    pub(super) fn policies(chosen: &BTreeMap<Self, Policy>, names_homes: bool) -> BTreeMap<Self, Policy> {
        let of_strays = chosen.get(&Self::STRAYS).copied().unwrap_or(Policy::Reap);
        let most = if names_homes { of_strays.min(Policy::Report) } else { of_strays };
        let policy = |(name, default): (Self, Policy)| {
            let default = if Self::LATER.contains(&name.0) { default.min(most) } else { default };
            (name, chosen.get(&name).or(chosen.get(&Self::ALL)).copied().unwrap_or(default))
        };
        Self::DEFAULTS.map(policy).into()
    }
}

impl FromStr for SourceName {
    type Err = String;

    fn from_str(spelled: &str) -> Result<Self, String> {
        let names: Vec<&str> = Self::DEFAULTS.iter().map(|(name, _)| name.0).chain([Self::ALL.0]).collect();
        let unknown = || format!("unknown source `{spelled}`, expected one of {}", names.join(", "));
        names.iter().copied().find(|name| *name == spelled).map(Self).ok_or_else(unknown)
    }
}

/// A duration such as `5s` or `1h 30m`.
#[derive(Clone, Copy, Debug, DeserializeFromStr)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(spelled: &str) -> Result<Self, String> {
        const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 86_400);
        match humantime::parse_duration(spelled) {
            Ok(span) if span <= TEN_YEARS => Ok(Self(span)),
            Ok(_) => Err("a duration may be at most ten years".to_owned()),
            Err(error) => Err(format!("not a duration such as \"5s\" or \"10m\": {error}")),
        }
    }
}

/// An absolute path, or one under `~`. A relative one would mean something else to the service.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct ConfigPath(pub PathBuf);

impl ConfigPath {
    pub fn expand(self, home: &Path) -> PathBuf {
        self.0.strip_prefix("~").map_or_else(|_| self.0.clone(), |rest| home.join(rest)).components().collect()
    }
}

impl TryFrom<PathBuf> for ConfigPath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        if path.is_absolute() || path.starts_with("~") {
            return Ok(Self(path));
        }
        Err(format!("`{}` must start with / or ~/", path.display()))
    }
}

/// A tool whose temp profiles are recognised by how their names start.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub name: String,
    pub prefixes: Vec<Prefix>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prefix(#[serde(deserialize_with = "narrow_prefix")] pub String);

fn narrow_prefix<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let prefix = String::deserialize(input)?;
    if prefix.chars().count() < 6 || prefix.contains(['/', '*']) {
        return Err(D::Error::custom("a prefix is the start of a folder's name: 6 characters or more, without / or *"));
    }
    Ok(prefix)
}

/// A coding agent that the table lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentRow {
    pub name: String,
    pub marker: Variable,
    pub command_marker: Option<Variable>,
    pub pid_variable: Option<Variable>,
    pub program: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, derive_more::Deref)]
pub struct Variable(#[serde(deserialize_with = "own_variable")] String);

fn own_variable<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    const EVERYBODYS: &str = "PATH HOME USER LOGNAME SHELL SHLVL TERM LANG PWD TMPDIR DISPLAY TMUX CI _";
    let name = String::deserialize(input)?;
    if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_') {
        return Err(D::Error::custom("expected a variable's name, without a value: letters, digits and _"));
    }
    if EVERYBODYS.split(' ').any(|common| common == name) {
        return Err(D::Error::custom(format!("any process may have {name}; name a variable that only the agent sets")));
    }
    Ok(name)
}
