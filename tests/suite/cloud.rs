//! Cloud sessions, against stand-ins on the world's own loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::prelude::*;
use crate::support::daemon::{journal, journald};
use crate::track::{records, track};

const PROVIDERS: [(&str, &str, &str, &str); 3] = [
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
];

struct Provider {
    url: String,
    heard: Arc<Mutex<Vec<(String, Instant)>>>,
}

impl Provider {
    /// Gives these replies in turn, and then the last for ever. Each echoes the request, key and all.
    fn start(replies: &'static [&'static str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let provider = Self { url: format!("http://{}", listener.local_addr().unwrap()), heard: Arc::default() };
        let heard = Arc::clone(&provider.heard);
        std::thread::spawn(move || {
            for (turn, stream) in listener.incoming().enumerate() {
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
                heard.lock().unwrap().push((request.clone(), Instant::now()));
                let reply = replies[turn.min(replies.len() - 1)];
                if reply.ends_with("when told") {
                    eventually("it may answer", || exists("/tmp/answer"));
                }
                let _ = write!(
                    stream.get_mut(),
                    "HTTP/1.1 {reply}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{request}",
                    request.len()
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
fn what_the_sdks_retry_is_retried_when_the_provider_says_and_no_such_session_is_done() {
    as_root(|w| {
        let provider = Provider::start(&[
            "429 Slow\r\nretry-after: 2",
            "502 Bad\r\nretry-after-ms: 1",
            "409 Busy\r\nretry-after: 0",
            "404 Gone",
        ]);
        abandoned_session(w, &provider.url, &[]);
        assert_eq!(w.sweep(&[]).assert(&[REAPED]).launches()[0]["proof"]["released"], 1);
        let heard = provider.heard.lock().unwrap();
        assert!(heard.len() == 4 && heard[1].1 - heard[0].1 >= Duration::from_secs(2));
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
        w.sh(&format!("jq '.launches[].first_failure -= 86400' {0:?} >/tmp/older; cat /tmp/older >{0:?}", w.ledger()));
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
