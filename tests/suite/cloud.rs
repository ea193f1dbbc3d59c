//! Cloud sessions, against stand-ins on the world's own loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::prelude::*;
use crate::support::daemon::{journal, journald};
use crate::track::{records, track};

const PROVIDERS: [(&str, &str, &str, &str); 6] = [
    (
        "browserbase",
        "BROWSERBASE_API_KEY",
        "BROWSERBASE_BASE_URL",
        r#"POST /v1/sessions/ID x-bb-api-key: KEY {"projectId":"p","status":"REQUEST_RELEASE"}"#,
    ),
    (
        "browser-use",
        "BROWSER_USE_API_KEY",
        "BROWSER_USE_BASE_URL",
        r#"PATCH /api/v3/browsers/ID x-browser-use-api-key: KEY {"action":"stop"}"#,
    ),
    ("firecrawl", "FIRECRAWL_API_KEY", "FIRECRAWL_API_URL", "DELETE /v2/browser/ID authorization: Bearer KEY "),
    ("kernel", "KERNEL_API_KEY", "KERNEL_BASE_URL", "DELETE /browsers/ID authorization: Bearer KEY "),
    ("kernel", "KERNEL_API_KEY", "KERNEL_ENDPOINT", "DELETE /browsers/ID authorization: Bearer KEY "),
    ("steel", "STEEL_API_KEY", "STEEL_BASE_URL", "POST /v1/sessions/ID/release steel-api-key: KEY "),
];

struct Provider {
    url: String,
    heard: Arc<Mutex<Vec<(String, Instant)>>>,
}

impl Provider {
    /// Gives these replies in turn, and then the last for ever. One without a body echoes the request, key and all.
    /// Asked how a session stands, it says that only `past` is released, and fails for `unsure`.
    fn start(replies: &'static [&'static str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let provider = Self { url: format!("http://{}", listener.local_addr().unwrap()), heard: Arc::default() };
        let heard = Arc::clone(&provider.heard);
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let head: Vec<String> =
                    stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
                let mut body =
                    vec![
                        0;
                        head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)
                    ];
                stream.read_exact(&mut body).unwrap();
                let key =
                    head.iter().find(|line| line.contains("api-key") || line.starts_with("authorization")).unwrap();
                let request =
                    format!("{} {key} {}", head[0].trim_end_matches(" HTTP/1.1"), String::from_utf8(body).unwrap());
                let turn = heard.lock().unwrap().len();
                let reply = match request.strip_prefix("GET /v1/sessions/") {
                    Some(rest) if rest.starts_with("past ") => "200 OK\r\n\r\n{\"status\":\"released\"}",
                    Some(rest) if rest.starts_with("unsure ") => "503 Busy\r\nretry-after: 0",
                    Some(_) => "200 OK\r\n\r\n{\"status\":\"live\"}",
                    None => replies[turn.min(replies.len() - 1)],
                };
                heard.lock().unwrap().extend((!request.starts_with("GET")).then(|| (request.clone(), Instant::now())));
                let (reply, body) = reply.split_once("\r\n\r\n").unwrap_or((reply, &request));
                if reply.ends_with("when told") {
                    eventually("it may answer", || exists("/tmp/answer"));
                }
                let _ = write!(
                    stream.get_mut(),
                    "HTTP/1.1 {reply}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        });
        provider
    }

    fn requests(&self) -> Vec<String> {
        let mut requests: Vec<_> = self.heard.lock().unwrap().iter().map(|(request, _)| request.clone()).collect();
        requests.sort();
        requests
    }
}

/// A firecrawl session whose owner is dead, with its key in `secrets.env`.
fn abandoned_session(w: &World, url: &str, more: &[&str]) {
    write(w.home.join(".config/reaper/secrets.env"), format!("FIRECRAWL_API_KEY=secret\nFIRECRAWL_API_URL={url}/"));
    let owner = w.idler("");
    track(w, owner, &[&["--remote", "firecrawl:s1"], more].concat());
    owner.kill();
}

fn let_hours_pass(w: &World, hours: u64) {
    let edit = format!(".launches[].first_failure -= {}", hours * 3600);
    w.sh(&format!("jq '{edit}' {0:?} >/tmp/older; cat /tmp/older >{0:?}", w.ledger()));
}

#[test]
fn each_home_uses_its_own_key_one_without_makes_no_request_and_no_key_is_shown() {
    as_each_user(|w| {
        journald();
        for (name, key_variable, url_variable, expected) in PROVIDERS {
            let (provider, owner) = (Provider::start(&["200 OK"]), w.idler(""));
            let settings = format!("export {url_variable}='{}'\r\nBROWSERBASE_PROJECT_ID=p # é\r\n", provider.url);
            write(w.home.join("a/.env"), format!("\u{feff}{key_variable}=secret-a\r\n{settings}"));
            write(
                w.home.join("b/.env"),
                format!("\u{feff}{settings}{key_variable}=\"secret-b\"")
                    .encode_utf16()
                    .flat_map(u16::to_le_bytes)
                    .collect::<Vec<u8>>(),
            );
            write(w.home.join("c/.env"), format!("{settings}{key_variable}=${{{key_variable}}}"));
            write(w.home.join(".config/reaper/secrets.env"), format!("{settings}{key_variable}=secret-default"));
            let warnings = ["a", "b", "c"].map(|home| {
                stderr(&w.reaper(&[
                    "track",
                    "--owner",
                    &owner.pid.to_string(),
                    "--remote",
                    &format!("{name}:{home}/../?x"),
                    "--home",
                    w.home.join(home).to_str().unwrap(),
                ]))
            });
            let missing = format!("c/.env does not set {key_variable}");
            assert!(warnings[0].is_empty() && warnings[1].is_empty() && warnings[2].contains(&missing), "{warnings:?}");
            owner.kill();
            w.json(&["--dry-run"]).assert(&["reap owner_dead planned"; 3]);
            assert!(provider.requests().is_empty());

            let report = Report::of(
                w.reaper_command(&["--json"])
                    .env(key_variable, "secret-environment")
                    .env("HTTP_PROXY", "http://127.0.0.1:9"),
            );
            assert_eq!(report.all(), ["reap owner_dead failed", REAPED, REAPED], "{report}");
            assert_eq!(
                provider.requests(),
                ["a", "b"].map(|home| expected
                    .replace("ID", &format!("{home}%2F..%2F%3Fx"))
                    .replace("KEY", &format!("secret-{home}")))
            );
            let shown = format!(
                "{}{}{:?}{}",
                report.json,
                report.stderr,
                journal(""),
                w.sh("cat ~/.local/state/reaper/*.json ~/.local/state/reaper/records/*; reaper status; reaper -n")
            );
            assert!(shown.contains(&missing) && !shown.contains("secret-"), "{shown}");
            fs::remove_dir_all(records(w)).unwrap();
        }
    });
}

#[test]
fn what_the_sdks_retry_is_retried_when_the_provider_says() {
    as_root(|w| {
        let provider = Provider::start(&[
            "429 Slow\r\nretry-after: 2",
            "502 Bad\r\nretry-after-ms: 1",
            "409 Busy\r\nretry-after: 0",
            "200 OK",
        ]);
        abandoned_session(w, &provider.url, &[]);
        assert_eq!(w.sweep(&[]).assert(&[REAPED]).launches()[0]["proof"]["released"], 1);
        let heard = provider.heard.lock().unwrap();
        assert!(heard.len() == 4 && heard[1].1 - heard[0].1 >= Duration::from_secs(2));
    });
}

#[test]
fn no_such_session_ends_the_record_and_is_no_release() {
    as_root(|w| {
        let provider = Provider::start(&["404 No\r\n\r\n{\"success\":false,\"error\":\"Browser session not found.\"}"]);
        abandoned_session(w, &provider.url, &[]);
        let report = w.json(&[]);
        let proof = &report.assert(&[REAPED]).launches()[0]["proof"];
        assert_eq!((&proof["released"], &proof["absent"]), (&json!(0), &json!(["firecrawl:s1"])));
        assert!(report.stderr.ends_with("is dead; nothing to release: the provider has no session firecrawl:s1\n"));
        assert!(names_in(records(w)).is_empty());
    });
}

#[test]
fn a_steel_that_would_end_its_current_session_is_not_asked_to_release_a_past_one() {
    as_root(|w| {
        let (provider, owner) = (Provider::start(&["200 OK"]), w.idler(""));
        write(w.home.join(".config/reaper/secrets.env"), format!("STEEL_API_KEY=k\nSTEEL_BASE_URL={}", provider.url));
        track(w, owner, &["--remote", "steel:past"]);
        owner.kill();
        assert_eq!(w.json(&[]).assert(&[REAPED]).launches()[0]["proof"]["absent"], json!(["steel:past"]));
        let owner = w.idler("");
        track(w, owner, &["--remote", "steel:unsure"]);
        owner.kill();
        assert_eq!(w.json(&[]).all(), ["reap owner_dead failed"]);
        assert!(provider.requests().is_empty());
    });
}

#[test]
fn an_unknown_session_is_kept_until_its_provider_would_have_ended_it() {
    as_root(|w| {
        w.configure("max_failures = 1");
        for (name, key_variable, url_variable, _) in PROVIDERS {
            let provider = Provider::start(&["404 No\r\n\r\n", "404 No\r\n\r\n<h1>404 Not Found</h1>", "404 No"]);
            let (owner, session) = (w.idler(""), format!("{name}:s1"));
            let secrets = format!("{key_variable}=secret-key\n{url_variable}={}", provider.url);
            write(w.home.join(".config/reaper/secrets.env"), secrets);
            track(w, owner, &["--remote", &session]);
            owner.kill();
            for hours in [0, if name == "kernel" { 71 } else { 23 }, 1] {
                let report = w.json(&[]);
                assert_eq!(report.all(), ["reap owner_dead failed"], "{report}");
                assert_eq!((report.code, &report.launches()[0]["proof"]["released"]), (1, &json!(0)));
                assert!(report.stderr.contains("may still be billing: it is unknown to the provider"), "{report}");
                assert!(report.stderr.contains(url_variable) && !report.to_string().contains("secret-key"));
                let_hours_pass(w, hours);
            }
            let report = w.json(&[]);
            let proof = &report.assert(&[REAPED]).launches()[0]["proof"];
            assert_eq!((&proof["released"], &proof["timed_out"]), (&json!(0), &json!([session])));
            assert!(report.stderr.contains("stayed unknown to the provider") && names_in(records(w)).is_empty());
        }
    });
}

#[test]
fn a_corrected_base_url_releases_a_session_that_was_unknown() {
    as_root(|w| {
        let (wrong, right) = (Provider::start(&["404 No"]), Provider::start(&["200 OK"]));
        abandoned_session(w, &wrong.url, &[]);
        assert!((0..4).all(|_| w.json(&[]).all() == ["reap owner_dead failed"]));
        w.sh(&format!("echo '\nFIRECRAWL_API_URL={}' >>~/.config/reaper/secrets.env", right.url));
        assert_eq!(w.json(&[]).assert(&[REAPED]).launches()[0]["proof"]["released"], 1);
    });
}

#[test]
fn a_wrong_route_is_given_up_on_aloud_and_keeps_its_record() {
    as_root(|w| {
        let provider = Provider::start(&["200 OK\r\n\r\n<html>Sign in", "404 No\r\n\r\nCannot DELETE /v2/browser/s1"]);
        abandoned_session(w, &provider.url, &[]);
        for (outcome, why) in [("failed", "a web page"), ("failed", "no such route"), ("untracked", "no such route")] {
            let report = w.json(&[]);
            assert_eq!(report.launches()[0]["outcome"], outcome);
            assert!(report.stderr.contains(&format!("{why}; check FIRECRAWL_API_URL in ")), "{report}");
            let_hours_pass(w, 100);
        }
        assert_eq!(names_in(records(w)).len(), 1);
    });
}

#[test]
fn a_version_that_is_not_known_is_tried_after_the_known_one() {
    as_root(|w| {
        let provider = Provider::start(&["404 No", "401 No", "404 No", "200 OK"]);
        abandoned_session(w, &format!("{}/v3", provider.url), &[]);
        assert!(w.json(&[]).stderr.contains("unknown to the provider"));
        assert_eq!(w.json(&[]).assert(&[REAPED]).launches()[0]["proof"]["released"], 1);
        let heard = provider.heard.lock().unwrap();
        let paths: Vec<&str> = heard.iter().filter_map(|(request, _)| request.split(' ').nth(1)).collect();
        assert_eq!(paths, ["/v2/browser/s1", "/v3/browser/s1"].repeat(2));
    });
}

#[test]
fn a_rejected_key_or_a_redirect_is_a_failure_that_ends_and_warns_of_the_bill() {
    as_root(|w| {
        let provider = Provider::start(&["401 No", "307 Elsewhere\r\nlocation: /other", "403 No"]);
        abandoned_session(w, &provider.url, &[]);
        let reports = [(); 3].map(|()| w.json(&[]));
        assert_eq!(
            reports.each_ref().map(|report| report.launches()[0]["outcome"].clone()),
            ["failed", "failed", "untracked"]
        );
        assert!(reports[2].stderr.contains("firecrawl:s1 may still be billing") && provider.requests().len() == 3);
        assert!(reports.iter().all(|report| !report.to_string().contains("Bearer")));
    });
}

#[test]
fn an_outage_spends_no_failures_for_a_day() {
    as_root(|w| {
        let provider = Provider::start(&["503 Down\r\nretry-after: 3600"]);
        abandoned_session(w, &provider.url, &[]);
        w.configure("max_failures = 1");
        assert!((0..5).all(|_| w.json(&[]).all() == ["reap owner_dead failed"]) && provider.requests().len() == 5);
        let_hours_pass(w, 24);
        assert_eq!(w.json(&[]).all(), ["reap owner_dead untracked"]);
    });
}

#[test]
fn a_slow_provider_delays_no_local_teardown_not_even_the_daemons_next() {
    as_root(|w| {
        let (provider, dir) = (Provider::start(&["200 when told"]), private_dir("/tmp/job"));
        abandoned_session(w, &provider.url, &["--dir", "/tmp/job"]);
        let daemon = w.daemon("");
        let next = w.orphan("");
        eventually("both are gone", || next.is_gone() && !exists(&dir));
        assert_eq!(names_in(records(w)).len(), 1);
        write("/tmp/answer", "");
        eventually("the record is gone", || names_in(records(w)).is_empty());
        assert!(provider.requests().len() == 1 && !daemon.stop().contains("could not reap"));
    });
}

#[test]
fn tls_needs_a_trusted_root_and_plain_http_needs_loopback() {
    as_root(|w| {
        w.sh("cd /run; key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
            openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=root
            openssl req -x509 $key -keyout key.pem -out cert.pem -subj /CN=localhost -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
        let script = "import http.server as h, os, ssl\nclass H(h.BaseHTTPRequestHandler):\n def do_DELETE(s): s.send_response(204); s.end_headers()\n\
            s = h.HTTPServer(('127.0.0.1', 8443), H); c = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); c.load_cert_chain('/run/cert.pem', '/run/key.pem')\n\
            s.socket = c.wrap_socket(s.socket, server_side=True); print(os.getpid(), flush=True); s.serve_forever()";
        Proc::announced_by(w.command("python3").args(["-c", script]));
        abandoned_session(w, "https://127.0.0.1:8443", &[]);
        assert!(w.json(&[]).to_string().contains("certificate"));
        w.sh("cat /run/ca.pem >>/etc/ssl/certs/ca-certificates.crt");
        w.json(&[]).assert(&[REAPED]);

        for url in ["http://provider.invalid", "http://127.0.0.1.invalid", "https://user:secret@127.0.0.1"] {
            write(
                w.home.join(".config/reaper/secrets.env"),
                format!("FIRECRAWL_API_KEY=secret\nFIRECRAWL_API_URL={url}"),
            );
            assert!(
                stderr(&w.reaper(&["track", "--owner", "1", "--remote", "firecrawl:s1"]))
                    .contains("must be a plain https URL"),
                "{url}"
            );
        }
    });
}

#[test]
fn a_session_that_a_live_owner_tracks_too_stays_open_and_its_key_may_not_be_doomed() {
    as_root(|w| {
        let provider = Provider::start(&["200 OK"]);
        abandoned_session(w, &provider.url, &[]);
        track(w, w.idler(""), &["--remote", "firecrawl:s1"]);
        w.sweep(&[]).assert(&["keep owner_alive none"; 2]);
        assert!(provider.requests().is_empty());
        private_dir("/tmp/job");
        for flags in
            ["--remote firecrawl:s2 --dir /tmp/job --home /tmp/job", "--remote browserbase:wss://host?apiKey=secret"]
        {
            assert_eq!(
                w.reaper(&["track", "--owner", "1"].into_iter().chain(flags.split(' ')).collect::<Vec<_>>())
                    .status
                    .code(),
                Some(2)
            );
        }
    });
}
