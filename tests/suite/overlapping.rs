//! Teardowns go on beside new verdicts: no launch waits for another, and none is torn down twice.

use std::process::Stdio;

use crate::prelude::*;
use crate::support::agents::{OPENCODE, the};
use crate::track::track;
use crate::witness::Job;

/// It outlasts SIGTERM, and notes each signal that it gets.
const NOTES_SIGNALS: &str = "decoy=/tmp/signals";

fn await_the_request() -> String {
    eventually("it has been asked", || fs::read(Path::new("/tmp/signals")).is_ok_and(|noted| noted.len() == 14));
    fs::read_to_string("/tmp/signals").unwrap()
}

#[test]
fn an_orphan_that_ignores_sigterm_holds_up_no_other_of_any_source_and_is_asked_once() {
    as_each_user(|w| {
        let (stubborn, known) = (w.launch(NOTES_SIGNALS), w.launch(""));
        let daemon = w.daemon("grace = '1h'");
        stubborn.owner.kill();
        let asked = await_the_request();

        known.owner.kill();
        let (later, owner, server) = (w.orphan(""), w.idler(""), w.idler(""));
        let dir = private_dir("/tmp/job");
        track(w, owner, &["--pid", &server.pid.to_string(), "--dir", "/tmp/job"]);
        let dropped = track(w, owner, &["--pid", &owner.pid.to_string()]);
        assert!(w.reaper(&["untrack", &dropped]).status.success());
        owner.kill();
        let (job, browser) = Job::witnessed(w);
        job.crash();
        browser.await_gone();
        eventually("the others are gone", || known.is_gone() && later.is_gone() && !server.is_alive() && !exists(&dir));
        daemon.reload();
        assert!(stubborn.is_untouched() && await_the_request() == asked);

        stubborn.browser.kill();
        eventually("each is logged", || daemon.log().matches("reaper: reaped").count() == 5);
        assert!(stubborn.is_gone() && !daemon.stop().contains("could not"));
        assert_eq!(w.json(&["status"]).json["totals"]["reaped"], 5);
    });
}

#[test]
fn a_one_shot_sweep_track_and_untrack_wait_for_the_teardown_that_concerns_them() {
    as_plain_user(|w| {
        let (owner, server, heir) = (w.idler(""), w.idler(NOTES_SIGNALS), w.idler(""));
        private_dir("/tmp/job");
        let id = track(w, owner, &["--pid", &server.pid.to_string(), "--dir", "/tmp/job"]);
        let _daemon = w.daemon("grace = '1h'");
        owner.kill();
        let asked = await_the_request();
        let start = |args: &[&str]| w.reaper_command(args).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut waiting = [
            start(&[]),
            start(&["track", "--owner", &heir.pid.to_string(), "--dir", "/tmp/job"]),
            start(&["untrack", &id]),
        ];
        std::thread::sleep(Duration::from_secs(1));
        assert!(waiting.iter_mut().all(|it| it.try_wait().unwrap().is_none()) && await_the_request() == asked);
        server.kill();
        // The later record has saved the folder, so the first one is still there to be dropped.
        assert_eq!(waiting.map(|mut it| it.wait().unwrap().code())[1..], [Some(0), Some(0)]);
        assert!(exists("/tmp/job"));
    });
}

#[test]
fn the_producer_is_kept_out_until_the_last_of_two_teardowns_has_ended() {
    as_root(|w| {
        let (first, second) = (w.launch(NOTES_SIGNALS), w.launch("on-term=touch /tmp/asked; exec sleep 600"));
        let lock = first.record.with_file_name(".holders.lock");
        let is_free = || w.command("flock").arg("-n").arg(&lock).arg("true").status().unwrap().success();
        let _daemon = w.daemon("grace = '1h'");
        first.owner.kill();
        await_the_request();
        second.owner.kill();
        eventually("the second has been asked", || exists("/tmp/asked"));
        first.browser.kill();
        eventually("the first is gone", || first.is_gone());
        assert!((0..20).all(|_| !is_free()));
        second.browser.kill();
        eventually("the lock is free", || second.is_gone() && is_free());
    });
}

/// None of these processes runs between the daemon's last look and the owner's death, or only for an instant.
#[test]
fn what_has_changed_since_the_daemons_last_look_is_seen() {
    as_plain_user(|w| {
        let script = "import os, signal, subprocess, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]); os.setsid() if not os.fork() else os._exit(0)
middle = subprocess.Popen(['sh', '-c', 'setsid sleep 601 & wait']); print(os.getpid(), flush=True)
signal.sigwait([signal.SIGUSR1]); subprocess.Popen(['setsid', 'sleep', '602']); time.sleep(600)";
        let (owner, server) = (w.idler(""), Proc::announced_by(w.command("python3").args(["-c", script])));
        let sleeper = |seconds: &str| {
            let find = || everyone().into_iter().find(|it| it.command_line() == format!("sleep {seconds} "));
            eventually("it sleeps", || find().is_some());
            find().unwrap()
        };
        let handed_on = sleeper("601");
        track(w, owner, &["--pid", &server.pid.to_string()]);
        let daemon = w.daemon("");
        daemon.reload();
        std::thread::sleep(Duration::from_millis(500));
        Proc::of(handed_on.parent().unwrap()).kill();
        server.signal(Signal::SIGUSR1);
        let newborn = sleeper("602");
        owner.kill();
        eventually("it is reaped", || daemon.log().contains("reaped"));
        assert_eq!([server, newborn, handed_on].map(Proc::is_alive), [false, false, true]);
    });
}

/// What others refer to is read while the browser is exiting. Only its arguments show this use.
#[test]
fn a_process_that_takes_the_folder_up_while_its_browser_exits_keeps_it_and_so_does_one_that_sleeps() {
    as_plain_user(|w| {
        for wait in ["until [ -e /tmp/asked ]; do sleep 0.005; done; sleep 0.05", ":"] {
            let last_words = "touch /tmp/asked; until [ -e /tmp/taken ]; do sleep 0.005; done; sleep 0.03";
            let leak = w.orphan(&format!("on-term={last_words}"));
            let script = format!(r#"echo $$; {wait}; touch /tmp/taken; exec sh -c 'sleep 600; :' "$DIR""#);
            let user = Proc::announced_by(w.command("sh").args(["-c", &script]).env("DIR", &leak.dir));
            let report = w.json(&[]);
            assert_eq!(leak.left(), [false, true, true], "{wait}: {report}");
            user.kill();
            w.sh("rm /tmp/asked /tmp/taken; reaper");
            assert!(leak.is_gone());
        }
    });
}

#[test]
fn a_server_that_gets_time_to_exit_holds_up_no_other_launch_of_its_sweep() {
    as_plain_user(|w| {
        let agent = w.pretender(OPENCODE, &["server:sleep 600"]);
        let server = the("sleep 600");
        let leak = w.orphan(&format!("on-term=sleep 0.1; kill -0 {} && touch /tmp/before", server.pid));
        agent.kill();
        let report = w.json(&[]);
        assert!(leak.is_gone() && !server.is_alive() && exists("/tmp/before"), "{report}");
    });
}

#[test]
fn a_launch_waits_for_the_teardown_of_one_of_its_own_processes() {
    as_plain_user(|w| {
        let standin = w.standin("inner", "");
        let script =
            format!("STANDIN_HABITS={NOTES_SIGNALS} {:?} >/tmp/inner; echo $$; exec sleep 600", standin.get_program());
        let outer = Proc::announced_by(w.command("setsid").args(["sh", "-c", &script]));
        eventually("the inner one is up", || fs::read_to_string("/tmp/inner").unwrap().ends_with('\n'));
        let inner = Proc::of(fs::read_to_string("/tmp/inner").unwrap().trim().parse::<i32>().unwrap());
        let (owners, _daemon) = ([w.idler(""), w.idler("")], w.daemon("grace = '1h'"));
        track(w, owners[0], &["--pid", &inner.pid.to_string()]);
        owners[0].kill();
        let asked = await_the_request();
        // Without its record, only the teardown itself speaks of it.
        w.sh("rm ~/.local/state/reaper/records/*");
        track(w, owners[1], &["--pid", &outer.pid.to_string()]);
        owners[1].kill();
        std::thread::sleep(Duration::from_secs(1));
        assert!(outer.is_alive() && fs::read_to_string("/tmp/signals").unwrap() == asked);
        inner.kill();
        eventually("the outer one is gone", || !outer.is_alive());
    });
}

#[test]
fn a_state_folder_that_is_deleted_during_a_teardown_leads_to_no_second_one() {
    as_plain_user(|w| {
        let (leak, daemon) = (w.launch(NOTES_SIGNALS), w.daemon("grace = '1h'"));
        leak.owner.kill();
        let asked = await_the_request();
        eventually("it is deleted", || fs::remove_dir_all(w.ledger().parent().unwrap()).is_ok());
        let later = w.orphan("");
        eventually("a later sweep has ended", || later.is_gone() && daemon.log().contains("reaped"));
        assert_eq!(fs::read_to_string("/tmp/signals").unwrap(), asked);
    });
}

#[test]
fn a_working_directory_that_is_moved_into_the_folder_while_its_browser_exits_keeps_it() {
    as_plain_user(|w| {
        w.idler(&format!("cd={}", private_dir(w.home.join("work")).display()));
        let leak = w.orphan("on-term=sleep 0.1; mv ~/work ~/.hermes/cache/browser/chromium/*/");
        let report = w.json(&[]);
        assert!(exists(leak.dir.join("work")) && !leak.browser.is_alive(), "{report}");
    });
}

#[test]
fn a_tracked_display_outlasts_the_browser_that_goes_with_it() {
    as_plain_user(|w| {
        let display = w.xvfb();
        let last_words = format!("sleep 0.5; test -S /tmp/.X11-unix/X7 && kill -0 {} && touch /tmp/shown", display.pid);
        let leak = w.launch(&format!("connect-unix=/tmp/.X11-unix/X7,on-term={last_words}"));
        track(w, leak.owner, &["--pid", &display.pid.to_string()]);
        leak.owner.kill();
        let report = w.json(&["--grace", "60s"]);
        assert!(leak.is_gone() && !display.is_alive() && exists("/tmp/shown"), "{report}");
    });
}
