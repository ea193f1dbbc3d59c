//! What a reply says about a session. No message made here holds a key, a URL or a reply's body.

use regex_lite::Regex;
use serde_json::Value;

use super::Remote;

/// The whole of an error's text, less the session's id.
const NO_SUCH_SESSION: &str = r"(?i)^(browser|session|browser session) +not found\.?$";
/// What Express, Fastify and FastAPI say when no route matches.
const NO_SUCH_ROUTE: &str =
    r#"Cannot (POST|PATCH|DELETE) /|"Route (POST|PATCH|DELETE):/|^\{\s*"detail":\s*"Not Found"\s*\}$"#;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Released,
    /// The provider's API says in so many words that it has no such session.
    NoSuchSession,
    /// The base URL does not lead to the API.
    NoSuchRoute,
    /// A "not found" that may mean either of those two.
    Unknown,
    /// The network or the provider is down, and that may pass by itself.
    Outage(String),
    /// Something that a person must mend.
    Failed(String),
}

impl Answer {
    /// An outage is whatever any of the providers' SDKs retries.
    pub(super) fn of(status: u16, body: &str, remote: &Remote) -> Self {
        let (body, json) = (body.trim(), serde_json::from_str::<Value>(body).unwrap_or_default());
        let matches = |pattern: &str, text: &str| Regex::new(pattern).expect("it is valid").is_match(text);
        let id = format!(" {} ", remote.session.id);
        let mut errors = ["detail", "error", "message"].into_iter().filter_map(|field| json[field].as_str());
        let denies_session = errors.any(|error| matches(NO_SUCH_SESSION, &error.replace(&id, " ")));
        let failed = |how: &str| Self::Failed(format!("the provider answered HTTP {status} {how}"));
        match status {
            // A sign-in page or a site's catch-all.
            200 | 201 if body.starts_with('<') => failed(&format!("with a web page; {}", check_base(remote))),
            200 | 201 if json["success"] == false => failed("and said that it did not succeed"),
            200 | 201 | 204 => Self::Released,
            404 | 410 if denies_session => Self::NoSuchSession,
            404 if matches(NO_SUCH_ROUTE, body) => Self::NoSuchRoute,
            405 => Self::NoSuchRoute,
            404 | 410 => Self::Unknown,
            300..400 => failed(&format!("with a redirect, which is never followed; {}", check_base(remote))),
            408 | 409 | 429 | 500.. => Self::Outage(format!("the provider answered HTTP {status}")),
            _ => failed(&format!("to the key from {}", remote.secrets.display())),
        }
    }

    /// Why the session may still be billing. `None` if the provider has said that it is not.
    pub fn trouble(&self, remote: &Remote) -> Option<String> {
        let why = match self {
            Self::Released | Self::NoSuchSession => return None,
            Self::NoSuchRoute => format!("the provider has no such route; {}", check_base(remote)),
            Self::Unknown => format!(
                "it is unknown to the provider, so either it has ended or the route is wrong; {}",
                check_base(remote)
            ),
            Self::Outage(why) | Self::Failed(why) => why.clone(),
        };
        Some(format!("the cloud session {} may still be billing: {why}", remote.session))
    }
}

fn check_base(Remote { session, secrets }: &Remote) -> String {
    format!("check {} in {}", session.provider.base_variables.join(" or "), secrets.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, body: &str) -> Answer {
        Answer::of(status, body, &Remote { session: "steel:s".parse().unwrap(), secrets: "/.env".into() })
    }

    #[test]
    fn a_404_means_no_such_session_only_if_the_api_says_so() {
        for (body, expected) in [
            (r#"{"detail":"Session not found"}"#, Answer::NoSuchSession),
            (r#"{"success":false,"error":"Browser session not found."}"#, Answer::NoSuchSession),
            (r#"{"code":"not_found","message":"browser not found"}"#, Answer::NoSuchSession),
            (r#"{"error":"Not Found","message":"Session s not found"}"#, Answer::NoSuchSession),
            (r#"{"detail": "Not Found"}"#, Answer::NoSuchRoute),
            (r#"{"message":"Route POST:/v2/sessions/s not found","error":"Not Found"}"#, Answer::NoSuchRoute),
            ("<pre>Cannot DELETE /v1/browser/s</pre>", Answer::NoSuchRoute),
            (r#"{"message":"Session other not found"}"#, Answer::Unknown),
            (r#"{"code":"not_found","message":"browser pool not found"}"#, Answer::Unknown),
            (r#"{"message":"/v1/session not found"}"#, Answer::Unknown),
            (r#"{"error":"Not Found"}"#, Answer::Unknown),
            ("<h1>Session not found</h1>", Answer::Unknown),
            ("[]", Answer::Unknown),
            ("", Answer::Unknown),
        ] {
            assert_eq!(answer(404, body), expected, "{body}");
        }
    }

    #[test]
    fn a_success_is_a_release_unless_its_body_says_otherwise() {
        for (status, body) in [(200, r#"{"success":true}"#), (200, r#"{"status":"stopped"}"#), (204, "")] {
            assert_eq!(answer(status, body), Answer::Released, "{body}");
        }
        for (status, body) in [(200, "\n<!doctype html>"), (200, r#"{"success":false}"#), (308, "")] {
            assert!(matches!(answer(status, body), Answer::Failed(_)), "{status} {body}");
        }
    }
}
