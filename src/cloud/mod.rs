//! Cloud browser sessions: who provides them, and how each is released.

pub mod dotenv;
mod request;

use std::path::PathBuf;
use std::str::FromStr;

use derive_more::Display;
use serde_with::{DeserializeFromStr, SerializeDisplay};

pub use request::{Trouble, prepare, release};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Provider {
    pub name: &'static str,
    key_variable: &'static str,
    /// The header that carries the key, and what stands before the key in it.
    key_header: (&'static str, &'static str),
    base_variable: &'static str,
    default_base: &'static str,
    method: &'static str,
    /// The id follows it.
    path: &'static str,
    /// The JSON body's one fixed field.
    body: Option<(&'static str, &'static str)>,
    /// A further field of the body, and the variable that it comes from if that is set.
    optional_field: Option<(&'static str, &'static str)>,
}

static PROVIDERS: [Provider; 3] = [
    Provider {
        name: "browserbase",
        key_variable: "BROWSERBASE_API_KEY",
        key_header: ("X-BB-API-Key", ""),
        base_variable: "BROWSERBASE_BASE_URL",
        default_base: "https://api.browserbase.com",
        method: "POST",
        path: "/v1/sessions/",
        body: Some(("status", "REQUEST_RELEASE")),
        optional_field: Some(("projectId", "BROWSERBASE_PROJECT_ID")),
    },
    Provider {
        name: "browser-use",
        key_variable: "BROWSER_USE_API_KEY",
        key_header: ("X-Browser-Use-API-Key", ""),
        base_variable: "BROWSER_USE_BASE_URL",
        default_base: "https://api.browser-use.com",
        method: "PATCH",
        path: "/api/v3/browsers/",
        body: Some(("action", "stop")),
        optional_field: None,
    },
    Provider {
        name: "firecrawl",
        key_variable: "FIRECRAWL_API_KEY",
        key_header: ("Authorization", "Bearer "),
        base_variable: "FIRECRAWL_API_URL",
        default_base: "https://api.firecrawl.dev",
        method: "DELETE",
        path: "/v2/browser/",
        body: None,
        optional_field: None,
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

impl FromStr for Session {
    type Err = String;

    fn from_str(spelled: &str) -> Result<Self, String> {
        let (name, id) = spelled.split_once(':').ok_or("expected PROVIDER:ID")?;
        let provider = PROVIDERS.iter().find(|provider| provider.name == name);
        let provider = provider
            .ok_or_else(|| format!("unknown provider `{name:.40}`, expected browserbase, browser-use or firecrawl"))?;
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
