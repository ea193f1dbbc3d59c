//! The request that releases a session. No message made here holds a key, a URL or a reply's body.

use std::net::IpAddr;
use std::time::{Duration, Instant, SystemTime};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{HeaderMap, HeaderValue, Request, Uri};

use super::{Remote, dotenv};
use crate::os::fs::{self, Kind, Meta};
use crate::os::{host, net};

const TIMEOUT: Duration = Duration::from_secs(10);
/// No attempt starts later than this after the first.
const BUDGET: Duration = Duration::from_secs(15);
const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone, Debug)]
pub struct Trouble {
    pub message: String,
    /// The network or the provider is down, and that may pass by itself.
    pub is_outage: bool,
}

/// Retries whatever any of the providers' SDKs retries: releasing twice does no harm.
pub fn release(remote: &Remote) -> Result<(), Trouble> {
    let trouble = |why: String, is_outage: bool| Trouble {
        message: format!("the cloud session {} may still be billing: {why}", remote.session),
        is_outage,
    };
    let request = prepare(remote).map_err(|why| trouble(why, false))?;
    let config = ureq::Agent::config_builder()
        .timeout_global(Some(TIMEOUT))
        .max_redirects(0)
        .http_status_as_error(false)
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_loopback(request.uri())))
        .user_agent(concat!("reaper/", env!("CARGO_PKG_VERSION")))
        .tls_config(net::tls_with_system_roots());
    let (agent, began) = (ureq::Agent::new_with_config(config.build()), Instant::now());
    let mut attempt = 0;
    loop {
        let reply = agent.run(request.clone()).map(|reply| (reply.status().as_u16(), retry_after(reply.headers())));
        let (why, asked_pause) = match reply {
            Ok((200 | 201 | 204 | 404, _)) => return Ok(()),
            Ok((status @ (408 | 409 | 429 | 500..), pause)) => (format!("the provider answered HTTP {status}"), pause),
            Ok((status, _)) => {
                let why = format!("the provider answered HTTP {status} to the key from {}", remote.secrets.display());
                return Err(trouble(why, false));
            }
            Err(error) => (format!("the provider could not be reached: {error}"), None),
        };
        let pause = asked_pause.unwrap_or(FIRST_PAUSE * 2_u32.pow(attempt));
        attempt += 1;
        if attempt == ATTEMPTS || began.elapsed().saturating_add(pause) > BUDGET {
            return Err(trouble(why, true));
        }
        std::thread::sleep(pause);
    }
}

/// The request, if one could be made now. None is.
pub fn prepare(Remote { session, secrets }: &Remote) -> Result<Request<String>, String> {
    let (provider, file) = (session.provider, secrets.display());
    let variables = read_secrets(secrets)
        .map_err(|error| format!("{} could not be read from {file}: {error}", provider.key_variable))?;
    let variable = |name: &str| variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
    let key =
        variable(provider.key_variable).ok_or_else(|| format!("{file} does not set {}", provider.key_variable))?;
    let mut key = HeaderValue::from_str(&format!("{}{key}", provider.key_header.1))
        .map_err(|_| format!("{} in {file} is not one line of text", provider.key_variable))?;
    key.set_sensitive(true);

    // A base may be given with its API version, as some SDKs take it.
    let version = provider.path.trim_end_matches('/').rsplit_once('/').map_or("", |(version, _)| version);
    let given = variable(provider.base_variable).unwrap_or(provider.default_base);
    let base = given.trim_end_matches('/').trim_end_matches(version);
    let url = format!("{base}{}{}", provider.path, utf8_percent_encode(&session.id, ESCAPED)).parse::<Uri>().ok();
    let is_safe = |url: &Uri| {
        !base.contains(['@', '?', '#'])
            && (url.scheme_str() == Some("https") || (url.scheme_str() == Some("http") && is_loopback(url)))
    };
    let url = url.filter(is_safe).ok_or_else(|| {
        format!("{} in {file} must be a plain https URL, or an http one on loopback", provider.base_variable)
    })?;

    let optional = provider.optional_field.and_then(|(field, name)| Some((field, variable(name)?)));
    let fields: serde_json::Value = optional.into_iter().chain(provider.body).collect();
    let request = Request::builder()
        .method(provider.method)
        .uri(url)
        .header(provider.key_header.0, key)
        .header("Content-Type", "application/json");
    let body = provider.body.map_or_else(String::new, |_| fields.to_string());
    request.body(body).map_err(|_| format!("no request can be made from {file}"))
}

/// Whoever can write the file can send the key elsewhere.
fn read_secrets(path: &std::path::Path) -> std::io::Result<std::collections::HashMap<String, String>> {
    let meta = Meta::of(path)?;
    if meta.kind() != Kind::RegularFile || ![0, host::uid()].contains(&meta.uid) || meta.mode & 0o002 != 0 {
        return Err(std::io::Error::other(
            "it must be a regular file of this user or of root, which not everyone can write",
        ));
    }
    Ok(dotenv::parse(&fs::read_bounded(path, 256 * 1024)?.0))
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let number = |name: &str, unit: f64| Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok();
    let date = header("retry-after").and_then(|date| chrono::DateTime::parse_from_rfc2822(date).ok());
    let until_date = date.and_then(|date| SystemTime::from(date).duration_since(SystemTime::now()).ok());
    number("retry-after-ms", 0.001).or_else(|| number("retry-after", 1.0)).or(until_date)
}
