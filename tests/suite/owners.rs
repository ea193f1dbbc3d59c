//! Every owner that a sweep has seen a record name keeps it while it lives.

use crate::daemons::session;
use crate::prelude::*;
use crate::support::producers::Script;
use crate::support::world::TOOLS;
use crate::track::{records, track};

const OWNED: &str = "keep owner_alive none";

/// The record names `first` now. Two workers take it over in turn, and only the second dies at once.
#[track_caller]
fn assert_kept_by_each(w: &World, first: Proc, hand_to: impl Fn(Proc)) {
    w.sweep(&[]).assert(&[OWNED]);
    let worker = w.idler("");
    hand_to(worker);
    w.sweep(&[]).assert(&[OWNED]);
    hand_to(w.dead());
    for owner in [worker, first] {
        w.sweep(&[]).assert(&[OWNED]);
        owner.kill();
    }
    w.sweep(&[]).assert(&[REAPED]);
}

#[test]
fn a_hermes_session_that_is_rewritten() {
    as_each_user(|w| {
        let owner = w.idler("");
        let (folder, daemon) = session(w, Path::new("/tmp"), "h_0123456789", owner);
        assert_kept_by_each(w, owner, |next| write(folder.join("h_0123456789.owner_pid"), next.pid.to_string()));
        assert!(!daemon.is_alive() && !exists(folder));
    });
}

#[test]
fn a_hermes_record_that_is_rewritten() {
    as_each_user(|w| {
        let leak = w.launch("");
        assert_kept_by_each(w, leak.owner, |next| {
            _ = leak.set("owner_pid", next.pid).set("owner_start_time", next.start)
        });
        assert!(leak.is_gone());
    });
}

#[test]
fn a_tracked_record_that_is_rewritten() {
    as_each_user(|w| {
        let (owner, dir) = (w.idler(""), private_dir("/tmp/job"));
        track(w, owner, &["--dir", "/tmp/job"]);
        let file = records(w).join(&names_in(records(w))[0]);
        assert_kept_by_each(w, owner, |next| {
            let mut record: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
            record["owners"] = json!([{"pid": next.pid, "start_time": next.start}]);
            write(&file, record.to_string());
        });
        assert!(!exists(dir));
    });
}

#[test]
fn a_newcomer_with_an_earlier_owners_pid_keeps_nothing() {
    as_root(|w| {
        let (leak, worker) = (w.launch(""), w.dead());
        w.sweep(&[]).assert(&[OWNED]);
        leak.set("owner_pid", worker.pid).set("owner_start_time", worker.start);
        w.reuse_pid(leak.owner.kill(), "");
        w.sweep(&[]).assert(&[REAPED]);
    });
}

/// Hermes writes the pid of whoever gave the last command. The second line has a forked worker give one.
const FORKING_HERMES: &str = "
import multiprocessing, sys
from tools import browser_tool
def evaluate(code): return browser_tool._run_browser_command('task', 'eval', [code])['data']['result']
evaluate('window.state = 42')
for line, _ in enumerate(sys.stdin):
    if line == 1:
        worker = multiprocessing.get_context('fork').Process(target=evaluate, args=['1'])
        worker.start(); worker.join(); print(42 + worker.exitcode, flush=True)
    else: print(evaluate('window.state'), flush=True)
";

fn hermes_running(w: &World, script: &str) -> std::process::Command {
    let mut command = w.tool("python3");
    command.args(["-c", script]).env("PYTHONPATH", format!("{TOOLS}/hermes"));
    command
}

#[track_caller]
fn assert_kept_while_it_lives(w: &World, mut hermes: Script) {
    w.sweep(&[]).assert(&[OWNED]);
    hermes.assert_works();
    hermes.process.kill();
    w.sweep(&[]).assert(&[REAPED]);
}

#[test]
fn released_hermes_whose_forked_worker_has_come_and_gone() {
    as_root(|w| {
        let mut hermes = Script::start(&mut hermes_running(w, FORKING_HERMES));
        let daemon = w.daemon("");
        hermes.assert_works();
        daemon.reload();
        assert!(!running("agent-browser-linux").is_empty(), "{}", daemon.log());
        w.sweep(&[]).assert(&[OWNED]);
        hermes.assert_works();

        hermes.process.kill();
        eventually("it is reaped", || {
            running("agent-browser-linux").is_empty() && running("/usr/lib/chromium").is_empty()
        });
    });
}

#[test]
fn released_hermes_that_no_sweep_saw_before_its_worker() {
    as_root(|w| {
        let script = FORKING_HERMES.replace("for line", "import os; os.chdir('/home')\nfor line");
        let mut hermes = Script::start(hermes_running(w, &script).env("PWD", "/"));
        hermes.assert_works();
        assert_kept_while_it_lives(w, hermes);
    });
}

#[test]
fn released_hermes_whose_forked_worker_has_started_the_daemon_again() {
    as_root(|w| {
        let restart = "import time; browser_tool._run_browser_command('task', 'close', []); time.sleep(2)
worker = multiprocessing.get_context('fork').Process(target=evaluate, args=['window.state = 42'])
worker.start(); worker.join()
for line in sys.stdin: print(evaluate('window.state'), flush=True)";
        let script = FORKING_HERMES.split("for line").next().unwrap().to_owned() + restart;
        assert_kept_while_it_lives(w, Script::start(&mut hermes_running(w, &script)));
    });
}

#[test]
fn released_hermes_whose_first_daemon_was_killed_leaves_neither_browser() {
    as_root(|w| {
        let mut hermes = w.released_hermes(&[]);
        running("agent-browser-linux")[0].kill();
        hermes.assert_works();
        hermes.process.kill();
        w.sweep(&[]).assert(&[REAPED]);
        assert_eq!(running("/usr/lib/chromium"), []);
    });
}

#[test]
fn a_lease_with_no_record_keeps_a_tracked_browser_and_never_ends_one() {
    as_each_user(|w| {
        for is_tracked in [true, false] {
            let (leak, owner, holder) = (w.orphan(""), w.idler(""), w.idler(""));
            let lease = leak.lease(holder, &namespace());
            fs::remove_file(&leak.record).unwrap();
            is_tracked.then(|| crate::track::track(w, owner, &["--pid", &leak.browser.pid.to_string()]));
            owner.kill();
            let report = w.sweep(&[]);
            assert!(leak.browser.is_alive() && exists(&lease), "{report}");
            holder.kill();
            let report = w.sweep(&[]);
            assert!(leak.browser.is_alive() != is_tracked && !exists(lease), "{report}");
        }
    });
}
