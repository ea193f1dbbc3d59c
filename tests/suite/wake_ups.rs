//! Places that move or are unusual. With a schedule that never comes due, only an event can lead to these reaps.

use crate::prelude::*;
use crate::support::daemon::{Daemon, YEARLY, watches};
use crate::track::track;

fn assert_a_new_launch_is_reaped(w: &World) {
    let (owner, server, leak) = (w.idler(""), w.idler(""), w.orphan(""));
    track(w, owner, &["--pid", &server.pid.to_string()]);
    eventually("the record of Hermes is seen", || leak.is_gone());
    owner.kill();
    eventually("the tracked one is seen", || !server.is_alive());
}

#[test]
fn a_folder_on_the_way_to_the_records_may_be_deleted_moved_or_linked_anew_and_no_second_daemon_starts() {
    as_each_user(|w| {
        let (_daemon, lock) = (w.daemon(""), w.ledger().with_file_name("daemon.lock"));
        for change in [
            "rm -rf .local/state/reaper || rm -rf .local/state/reaper",
            "mv .local/state/reaper old1",
            "mv .local old2; mv .hermes/cache old3",
            "mkdir -p other/state; mv .local old4; ln -sfT other .local || { rm -rf .local; ln -s other .local; }",
            "rm .local/state/reaper/daemon.lock",
        ] {
            std::thread::sleep(Duration::from_millis(500));
            w.sh(&format!("cd; {change}"));
            eventually("the lock is taken again", || {
                exists(&lock) && !w.sh(&format!("flock -n {lock:?} echo free || true")).contains("free")
            });
            assert!(stderr(&w.reaper(&["daemon"])).contains("already running"), "{change}");
            assert_a_new_launch_is_reaped(w);
        }
    });
}

#[test]
fn a_daemon_whose_lock_another_has_taken_meanwhile_leaves() {
    as_plain_user(|w| {
        let first = w.daemon("");
        first.process.signal(Signal::SIGSTOP);
        w.sh("rm -rf ~/.local/state/reaper");
        let _second = w.daemon("");
        first.process.signal(Signal::SIGCONT);
        eventually("the first has left", || !first.process.is_alive());
        assert!(first.log().contains("already running"));
        assert_a_new_launch_is_reaped(w);
    });
}

#[test]
fn a_hermes_with_a_temp_folder_of_its_own_is_watched_also_for_all_users() {
    as_root(|root| {
        write("/etc/reaper/config.toml", YEARLY);
        let ada = World::of("ada");
        for (user, arguments) in [(&ada, &["daemon"][..]), (root, &["daemon", "--all-users"])] {
            user.own_new_files();
            let daemon = Daemon::start(&mut user.reaper_command(arguments));
            ada.sh("mkdir -p ~/t");
            let hermes = ada.released_hermes(&[("TMPDIR", "/home/ada/t")]).process;
            let is_watched = || running("reaper").into_iter().any(|it| watches(it, hermes));
            eventually("its owner is watched", is_watched);
            hermes.kill();
            eventually("all of it is gone", || running("chromium").is_empty() && running("agent-browser").is_empty());
            daemon.stop();
        }
    });
}

#[test]
fn a_record_is_seen_beside_a_temp_folder_that_never_rests() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        let noise = "import threading, tempfile\ndef churn():\n    while True: tempfile.NamedTemporaryFile().close(); time.sleep(0.002)\nthreading.Thread(target=churn).start()";
        Proc::announced_by(&mut w.python(&[], noise));
        for _ in 0..3 {
            std::thread::sleep(Duration::from_millis(300));
            assert_a_new_launch_is_reaped(w);
        }
    });
}

#[test]
fn a_browser_is_witnessed_although_its_start_script_took_seconds() {
    as_plain_user(|w| {
        let (_daemon, mut job) = (w.daemon(""), crate::witness::Job::start(w));
        job.eval("globals().update(Popen=subprocess.Popen)");
        job.eval("setattr(subprocess, 'Popen', lambda words, **more: Popen(['/bin/sh', '-c', 'sleep 0.8; exec \"$@\"', '-', *words], **more))");
        let browser = job.drive(w, "launch(profile())");
        job.crash();
        browser.await_gone();
    });
}
