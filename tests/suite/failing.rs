//! Teardowns that fail, and the ledger that ends them.

use crate::prelude::*;

fn outcome_and_code(w: &World) -> (String, i32) {
    let report = w.sweep(&[]);
    (report.launches()[0]["outcome"].as_str().unwrap().to_owned(), report.code)
}

pub fn undeletable(leak: &Leak, stuck: bool) {
    root_sh(&format!("chattr {}i {:?}", if stuck { '+' } else { '-' }, leak.dir.join("Default/Cookies")));
}

#[test]
fn three_failures_untrack_a_launch_until_it_is_retried() {
    as_each_user(|w| {
        let leak = w.orphan("");
        undeletable(&leak, true);
        let expected = [("failed", 1), ("failed", 1), ("untracked", 1), ("none", 0), ("none", 0)];
        assert_eq!([(); 5].map(|()| outcome_and_code(w)), expected.map(|(outcome, code)| (outcome.to_owned(), code)));
        assert_eq!(leak.left(), [false, true, true]);

        undeletable(&leak, false);
        w.json(&["--home", private_dir(w.home.join("other")).to_str().unwrap()]).assert(&[]);
        let id = w.sweep(&[]).assert(&["keep untracked none"]).launches()[0]["id"].clone();
        assert_eq!(w.json(&["status"]).json["untracked"][0]["id"], id);
        assert!(stdout(&w.reaper(&["status"])).contains("Cookies: Operation not permitted"));
        assert_eq!(w.reaper(&["retry", "hermes-0"]).status.code(), Some(2));
        assert_eq!(w.json(&["retry", "--all"]).json["retried"], json!([id]));
        w.sweep(&[]).assert(&[CLEARED]);
        assert!(leak.is_gone() && !fs::read_to_string(w.ledger()).unwrap().contains("hermes-"));
    });
}

#[test]
fn the_ledger_says_untracked_before_the_last_attempt() {
    as_root(|w| {
        w.configure("max_failures = 1");
        w.orphan(&format!("on-term=cp {} /tmp/ledger", w.ledger().display()));
        w.sweep(&[]).assert(&[REAPED]);
        assert!(fs::read_to_string("/tmp/ledger").unwrap().contains("\"untracked\":true"));
        assert_eq!(w.json(&["status"]).json["untracked"], json!([]));
    });
}

#[test]
fn a_last_attempt_that_was_cut_short_is_called_that() {
    as_root(|w| {
        w.configure("max_failures = 1\ngrace = '1m'");
        w.orphan("on-term=touch /tmp/asked; exec sleep 600");
        let mut sweep = w.reaper_command(&[]).spawn().unwrap();
        eventually("it has begun", || exists("/tmp/asked"));
        sweep.kill().and_then(|()| sweep.wait()).unwrap();
        for told in [stdout(&w.reaper(&["status"])), w.json(&["--dry-run"]).to_string()] {
            assert!(told.contains("after a teardown that did not finish") && !told.contains("provider"), "{told}");
        }
    });
}

#[test]
fn an_entry_goes_when_its_launch_does() {
    as_root(|w| {
        w.configure("max_failures = 1");
        let leak = w.litter();
        undeletable(&leak, true);
        assert_eq!(outcome_and_code(w), ("untracked".to_owned(), 1));
        undeletable(&leak, false);
        fs::remove_dir_all(w.hermes()).unwrap();
        w.sweep(&[]).assert(&[]);
        assert_eq!(w.json(&["status"]).json["untracked"], json!([]));
    });
}

#[test]
fn what_is_mounted_in_a_folder_or_on_it_is_untouched() {
    as_each_user(|w| {
        write(w.home.join("precious/file"), "mine");
        let leaks = [w.orphan(""), w.litter()];
        for place in [private_dir(leaks[0].dir.join("a/b")), leaks[1].dir.clone()] {
            root_sh(&format!("mount --bind {:?} {place:?}", w.home.join("precious")));
        }
        let report = w.sweep(&[]);
        assert!(report.code == 1 && report.to_string().contains("a/b: something is mounted there"), "{report}");
        assert_eq!(report.all(), ["reap already_gone failed", "reap owner_dead failed"]);
        assert!(exists(w.home.join("precious/file")) && leaks[0].left() == [false, false, true]);
    });
}

#[test]
fn a_folder_that_comes_back_or_a_port_that_stays_open_is_no_proof() {
    as_root(|w| {
        let leak = w.orphan("on-term=mkdir $(cat /tmp/dir)");
        write("/tmp/dir", leak.dir.to_str().unwrap());
        fs::remove_dir_all(&leak.dir).unwrap();
        assert!(w.json(&[]).to_string().contains("is back"));
        w.sweep(&[]).assert(&[CLEARED]);

        let listener = std::net::TcpListener::bind("127.0.0.1:9001").unwrap();
        let dir = ephemeral_dir(&w.hermes(), w.dead());
        let mut sharing = w.standin("browser", "");
        sharing.arg(format!("--user-data-dir={}", dir.display())).stdin(std::os::fd::OwnedFd::from(listener));
        Leak::record(&w.hermes(), w.dead(), Proc::announced_by(&mut sharing), dir);
        assert!(w.json(&[]).to_string().contains("its port 9001 is still listened on"));
    });
}

#[test]
fn a_damaged_ledger_is_set_aside_and_a_newer_one_is_left_alone() {
    as_each_user(|w| {
        private_dir(w.ledger().parent().unwrap());
        for (content, warning, kept_at) in [
            ("{\"version\":1,\"launches\":", "set aside", "ledger.json.damaged"),
            ("{\"version\":2}", "version 2", "ledger.json"),
        ] {
            write(w.ledger(), content);
            w.orphan("");
            let report = w.sweep(&[]);
            assert!(report.assert(&[REAPED]).problems()[0].contains(warning), "{report}");
            assert_eq!(fs::read_to_string(w.ledger().with_file_name(kept_at)).unwrap(), content);
        }
    });
}

#[test]
fn racing_sweeps_reap_each_launch_once() {
    as_each_user(|w| {
        let leaks = [(); 12].map(|()| w.orphan("child"));
        let reports = std::thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(|| w.json(&[]))).map(|sweep| sweep.join().unwrap())
        });
        assert!(reports.iter().all(|report| report.code == 0 && report.problems().is_empty()));
        assert_eq!(reports.iter().flat_map(Report::all).filter(|said| said.ends_with(" reaped")).count(), 12);
        assert!(leaks.iter().all(Leak::is_gone));
        assert_eq!(w.json(&["status"]).json["totals"]["reaped"], 12);
    });
}

#[test]
fn only_failures_in_a_row_count() {
    as_root(|w| {
        w.configure("max_failures = 2");
        let leak = w.litter();
        undeletable(&leak, true);
        assert_eq!(outcome_and_code(w).0, "failed");
        let shell = w.idler(&format!("cd={}", leak.dir.display()));
        assert_eq!(outcome_and_code(w).0, "none");
        shell.kill();
        assert_eq!([outcome_and_code(w).0, outcome_and_code(w).0], ["failed", "untracked"]);
    });
}
