//! A stray is idle only if nothing has used it for `min_age`, whether or not anybody was looking.

use std::thread::sleep;

use crate::prelude::*;
use crate::strays::{STRAY, temp_profile};

const CONFIG: &str = "min_age = '4s'\nsources.strays = 'reap'";
const OVER_MIN_AGE: Duration = Duration::from_millis(4500);
const TOO_YOUNG: &str = "keep too_young none";
const LIST_PAGES: &str =
    r"client.sendall(b'GET /json/list HTTP/1.1\r\nHost: localhost\r\n\r\n'); assert b'200' in client.recv(99)";

fn detached_chromium(w: &World) -> (Proc, String) {
    let profile = temp_profile("a");
    (w.chromium(&profile), devtools_port(&profile).to_string())
}

/// It ends with a reset, as if the minute for which the kernel keeps a trace of a connection had passed.
fn job(w: &World, port: &str, work: &str) {
    w.client(&[], port, work).kill();
    eventually("no trace is left", || w.sh("ss -Htn state connected").is_empty());
}

#[track_caller]
fn assert_reaped_after_min_age(w: &World, browser: Proc) {
    sleep(OVER_MIN_AGE);
    w.json(&[]).assert(&[STRAY]);
    assert!(!browser.is_alive());
}

#[test]
fn an_unused_browser_is_reaped_on_the_first_look() {
    as_each_user(|w| {
        w.configure(CONFIG);
        let (browser, _) = detached_chromium(w);
        sleep(OVER_MIN_AGE);
        w.json(&["--dry-run"]).assert(&["reap stray planned"]);
        w.json(&[]).assert(&[STRAY]);
        assert!(!browser.is_alive());
    });
}

#[test]
fn a_job_before_the_first_look_counts() {
    as_each_user(|w| {
        w.configure(CONFIG);
        let (browser, port) = detached_chromium(w);
        sleep(OVER_MIN_AGE);
        job(w, &port, LIST_PAGES);
        w.sweep(&[]).assert(&[TOO_YOUNG]);
        assert_reaped_after_min_age(w, browser);
    });
}

#[test]
fn a_job_between_two_sweeps_counts_even_if_it_only_connects() {
    as_root(|w| {
        w.configure(CONFIG);
        let (browser, port) = detached_chromium(w);
        w.json(&["--min-age", "1h"]).assert(&[TOO_YOUNG]);
        for work in [LIST_PAGES, ""] {
            sleep(OVER_MIN_AGE);
            job(w, &port, work);
            w.sweep(&[]).assert(&[TOO_YOUNG]);
        }
        assert_reaped_after_min_age(w, browser);
    });
}

#[test]
fn the_daemon_keeps_a_browser_for_as_long_as_jobs_come() {
    as_root(|w| {
        let (browser, port) = detached_chromium(w);
        job(w, &port, LIST_PAGES);
        let daemon = w.daemon(CONFIG);
        for _ in 0..9 {
            assert!(browser.is_alive(), "{}", daemon.log());
            job(w, &port, LIST_PAGES);
            sleep(Duration::from_secs(1));
        }
        eventually("it is reaped", || !browser.is_alive());
    });
}

#[test]
fn jobs_that_leave_a_trace_count_when_min_age_is_shorter_than_the_trace() {
    as_root(|w| {
        w.configure(CONFIG);
        let (browser, port) = detached_chromium(w);
        sleep(OVER_MIN_AGE);
        w.sh(&format!("python3 -c 'import urllib.request as u; u.urlopen(\"http://127.0.0.1:{port}/json\").read()'"));
        sleep(Duration::from_millis(200));
        w.sweep(&[]).assert(&[TOO_YOUNG]);
        assert_reaped_after_min_age(w, browser);
    });
}
