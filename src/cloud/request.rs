//! The request that releases a session. No message made here holds a key, a URL or a reply's body.

use std::io::Read;
use std::net::IpAddr;
use std::time::{Duration, Instant, SystemTime};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{HeaderMap, HeaderValue, Request, Response, Uri};

use super::{Answer, Remote, dotenv};
use crate::os::fs::{self, Kind, Meta};
use crate::os::{host, net};

const TIMEOUT: Duration = Duration::from_secs(10);
/// No attempt starts later than this after the first.
const BUDGET: Duration = Duration::from_secs(15);
const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_BODY: u64 = 64 * 1024;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Asks the provider to end the session.
pub fn release(remote: &Remote) -> Answer {
    let requests = match prepare(remote) {
        Ok(requests) => requests,
        Err(why) => return Answer::Failed(why),
    };
    let began = Instant::now();
    let first = ask(&requests[0], remote, began);
    if !matches!(first, Answer::NoSuchRoute | Answer::Unknown) {
        return first;
    }
    // A further route is a guess, so its errors say nothing about the key or the provider.
    let mut further = requests[1..].iter().take_while(|_| began.elapsed() <= BUDGET).map(|it| ask(it, remote, began));
    further.find(|answer| matches!(answer, Answer::Released | Answer::NoSuchSession | Answer::Unknown)).unwrap_or(first)
}

/// Retries through an outage: releasing twice does no harm.
fn ask(request: &Request<String>, remote: &Remote, began: Instant) -> Answer {
    let config = ureq::Agent::config_builder()
        .timeout_global(Some(TIMEOUT))
        .max_redirects(0)
        .http_status_as_error(false)
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_loopback(request.uri())))
        .user_agent(concat!("reaper/", env!("CARGO_PKG_VERSION")))
        .tls_config(net::tls_with_system_roots());
    let agent = ureq::Agent::new_with_config(config.build());
    let mut attempt = 0;
    loop {
        let (answer, asked_pause) = match send_unless_ended(&agent, request, remote) {
            Ok(None) => (Answer::NoSuchSession, None),
            Ok(Some(mut reply)) => {
                let body = start_of(reply.body_mut());
                (Answer::of(reply.status().as_u16(), &body, remote), retry_after(reply.headers()))
            }
            Err(error) => (Answer::Outage(format!("the provider could not be reached: {error}")), None),
        };
        let pause = asked_pause.unwrap_or(FIRST_PAUSE * 2_u32.pow(attempt));
        attempt += 1;
        if !matches!(answer, Answer::Outage(_)) || attempt == ATTEMPTS || began.elapsed().saturating_add(pause) > BUDGET
        {
            return answer;
        }
        std::thread::sleep(pause);
    }
}

/// `None` if the provider has said that the session is over, and the request might have ended a later one.
/// While it cannot say, the reply is that to the question.
fn send_unless_ended(
    agent: &ureq::Agent,
    request: &Request<String>,
    remote: &Remote,
) -> Result<Option<Response<ureq::Body>>, ureq::Error> {
    let url = request.uri().to_string();
    if let Some((session, _)) = url.rsplit_once('/').filter(|_| remote.session.provider.may_ignore_the_id) {
        let mut question = Request::get(session).body(())?;
        *question.headers_mut() = request.headers().clone();
        let mut reply = agent.run(question)?;
        // With 501, it is another kind of server.
        if matches!(Answer::of(reply.status().as_u16(), "", remote), Answer::Outage(_)) && reply.status() != 501 {
            return Ok(Some(reply));
        }
        let details = serde_json::from_slice::<serde_json::Value>(&reply.body_mut().read_to_vec()?);
        if details.is_ok_and(|details| details["status"] == "released") {
            return Ok(None);
        }
    }
    agent.run(request.clone()).map(Some)
}

/// A body that breaks off leaves the status standing, and is judged by what arrived.
fn start_of(body: &mut ureq::Body) -> String {
    let mut bytes = Vec::new();
    let _ = body.as_reader().take(LONGEST_BODY).read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A request for each route to try, if they could be made now. None is.
pub fn prepare(Remote { session, secrets }: &Remote) -> Result<Vec<Request<String>>, String> {
    let (provider, file) = (session.provider, secrets.display());
    let variables = read_secrets(secrets)
        .map_err(|error| format!("{} could not be read from {file}: {error}", provider.key_variable))?;
    let variable = |name: &str| variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
    let key =
        variable(provider.key_variable).ok_or_else(|| format!("{file} does not set {}", provider.key_variable))?;
    let mut key = HeaderValue::from_str(&format!("{}{key}", provider.key_header.1))
        .map_err(|_| format!("{} in {file} is not one line of text", provider.key_variable))?;
    key.set_sensitive(true);

    let given = provider.base_variables.iter().find_map(|&name| Some((name, variable(name)?)));
    let (base_variable, base) = given.unwrap_or((provider.base_variables[0], provider.default_base));
    let is_safe = |url: &Uri| {
        !base.contains(['@', '?', '#'])
            && (url.scheme_str() == Some("https") || (url.scheme_str() == Some("http") && is_loopback(url)))
    };
    let urls = provider.route.urls(base, &utf8_percent_encode(&session.id, ESCAPED).to_string());
    let urls: Option<Vec<Uri>> = urls.iter().map(|url| url.parse().ok().filter(is_safe)).collect();
    let urls =
        urls.ok_or_else(|| format!("{base_variable} in {file} must be a plain https URL, or an http one on loopback"))?;

    let optional = provider.optional_field.and_then(|(field, name)| Some((field, variable(name)?)));
    let fields: serde_json::Value = optional.into_iter().chain(provider.body).collect();
    let request = |url: Uri| {
        Request::builder()
            .method(provider.method)
            .uri(url)
            .header(provider.key_header.0, key.clone())
            .header("Content-Type", "application/json")
            .body(provider.body.map_or_else(String::new, |_| fields.to_string()))
    };
    urls.into_iter().map(request).collect::<Result<_, _>>().map_err(|_| format!("no request can be made from {file}"))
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
