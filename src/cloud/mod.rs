//! Cloud browser sessions: who provides them, and how each is released.

mod answer;
pub mod dotenv;
mod request;
mod route;

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use derive_more::Display;
use itertools::Itertools;
use serde_with::{DeserializeFromStr, SerializeDisplay};

pub use answer::Answer;
pub use request::{prepare, release};
use route::Route;

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Provider {
    pub name: &'static str,
    key_variable: &'static str,
    /// The header that carries the key, and what stands before the key in it.
    key_header: (&'static str, &'static str),
    /// The first that is set counts.
    base_variables: &'static [&'static str],
    default_base: &'static str,
    method: &'static str,
    route: Route,
    /// The JSON body's one fixed field.
    body: Option<(&'static str, &'static str)>,
    /// A further field of the body, and the variable that it comes from if that is set.
    optional_field: Option<(&'static str, &'static str)>,
    /// By then the provider has itself ended a session that nobody uses.
    longest_life: Duration,
    /// Its self-hosted server ends whichever session is current, so it is first asked how this one stands.
    may_ignore_the_id: bool,
}

static PROVIDERS: [Provider; 5] = [
    Provider {
        name: "browserbase",
        key_variable: "BROWSERBASE_API_KEY",
        key_header: ("X-BB-API-Key", ""),
        base_variables: &["BROWSERBASE_BASE_URL"],
        default_base: "https://api.browserbase.com",
        method: "POST",
        route: Route { prefix: "", versions: &["v1"], path: "/sessions/{id}" },
        body: Some(("status", "REQUEST_RELEASE")),
        optional_field: Some(("projectId", "BROWSERBASE_PROJECT_ID")),
        longest_life: DAY,
        may_ignore_the_id: false,
    },
    Provider {
        name: "browser-use",
        key_variable: "BROWSER_USE_API_KEY",
        key_header: ("X-Browser-Use-API-Key", ""),
        base_variables: &["BROWSER_USE_BASE_URL"],
        default_base: "https://api.browser-use.com",
        method: "PATCH",
        route: Route { prefix: "api", versions: &["v3", "v2", "v4"], path: "/browsers/{id}" },
        body: Some(("action", "stop")),
        optional_field: None,
        longest_life: DAY,
        may_ignore_the_id: false,
    },
    Provider {
        name: "firecrawl",
        key_variable: "FIRECRAWL_API_KEY",
        key_header: ("Authorization", "Bearer "),
        base_variables: &["FIRECRAWL_API_URL"],
        default_base: "https://api.firecrawl.dev",
        method: "DELETE",
        route: Route { prefix: "", versions: &["v2"], path: "/browser/{id}" },
        body: None,
        optional_field: None,
        longest_life: DAY,
        may_ignore_the_id: false,
    },
    Provider {
        name: "kernel",
        key_variable: "KERNEL_API_KEY",
        key_header: ("Authorization", "Bearer "),
        // Kernel's SDK reads the first, and agent-browser the second.
        base_variables: &["KERNEL_BASE_URL", "KERNEL_ENDPOINT"],
        default_base: "https://api.onkernel.com",
        method: "DELETE",
        route: Route { prefix: "", versions: &[], path: "/browsers/{id}" },
        body: None,
        optional_field: None,
        longest_life: DAY.saturating_mul(3),
        may_ignore_the_id: false,
    },
    Provider {
        name: "steel",
        key_variable: "STEEL_API_KEY",
        key_header: ("steel-api-key", ""),
        base_variables: &["STEEL_BASE_URL"],
        default_base: "https://api.steel.dev",
        method: "POST",
        route: Route { prefix: "", versions: &["v1"], path: "/sessions/{id}/release" },
        body: None,
        optional_field: None,
        longest_life: DAY,
        may_ignore_the_id: true,
    },
];

/// `PROVIDER:ID`
#[derive(Clone, Debug, PartialEq, Eq, Hash, Display, SerializeDisplay, DeserializeFromStr)]
#[display("{}:{id}", provider.name)]
pub struct Session {
    provider: &'static Provider,
    id: String,
}

/// A session, and the one file that its key may come from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Remote {
    pub session: Session,
    pub secrets: PathBuf,
}

impl Session {
    /// Whether the provider's own time limit has ended it, if it was abandoned at least this long ago.
    pub fn has_timed_out(&self, abandoned_for: Duration) -> bool {
        abandoned_for >= self.provider.longest_life
    }
}

impl FromStr for Session {
    type Err = String;

    fn from_str(spelled: &str) -> Result<Self, String> {
        let (name, id) = spelled.split_once(':').ok_or("expected PROVIDER:ID")?;
        let provider = PROVIDERS.iter().find(|provider| provider.name == name);
        let known = || PROVIDERS.iter().map(|provider| provider.name).join(", ");
        let provider = provider.ok_or_else(|| format!("unknown provider `{name:.40}`, expected one of {}", known()))?;
        if id.contains("://") {
            return Err("that is a URL, which may hold a key; give the session's id".to_owned());
        }
        // No escaping makes `.` or `..` a path segment of its own.
        if id.trim_matches('.').is_empty() || id.len() > 256 || id.contains(char::is_control) {
            return Err("a session id has 1 to 256 printable characters, and is not just dots".to_owned());
        }
        Ok(Self { provider, id: id.to_owned() })
    }
}
