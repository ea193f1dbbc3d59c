//! The witness on an older kernel, across a restart, with a damaged store, and in a storm of forks.

use std::process::Command;

use nix::libc;

use crate::kernel::{without, without_pidfd_info};
use crate::prelude::*;
use crate::support::daemon::{Daemon, YEARLY, status};
use crate::witness::Job;

fn without_pidfds(command: &mut Command) -> &mut Command {
    without(command, &[libc::SYS_pidfd_open], libc::ENOSYS)
}

#[test]
fn where_only_a_zombie_tells_how_it_ended_the_rest_falls_to_the_waiting_rules() {
    as_plain_user(|w| {
        let says = |doctor: &mut Command| stdout(&doctor.output().unwrap());
        assert!(says(&mut w.reaper_command(&["doctor"])).contains("has exit statuses, from pidfds"));
        w.configure(YEARLY);
        for older in [without_pidfd_info, without_pidfds] {
            let advice = says(older(&mut w.reaper_command(&["doctor"])));
            assert!(advice.contains("lacks exit statuses: only a zombie shows how it ended"), "{advice}");
            let daemon = Daemon::start(older(&mut w.reaper_command(&["daemon"])));
            let (uncollected, browser) = Job::witnessed(w);
            uncollected.process.kill();
            browser.await_gone();

            let (job, browser) = Job::witnessed(w);
            daemon.process.signal(Signal::SIGSTOP);
            eventually("the service is stopped", || daemon.process.state().as_deref() == Some("T"));
            job.crash();
            daemon.process.signal(Signal::SIGCONT);
            browser.assert_spared(w).assert(&["keep too_young none"]);
            w.sweep(&["--source", "strays=reap", "--min-age", "0s"]).assert(&["reap stray reaped"]);
            daemon.stop();
        }
    });
}

#[test]
fn a_restart_loses_no_launch_and_calls_no_missed_exit_a_crash() {
    as_plain_user(|w| {
        let daemon = w.daemon("");
        let [(missed, spared), (later, reaped), (shared, in_use)] = [0; 3].map(|_| Job::witnessed(w));
        let client = w.client(&[], &in_use.port, "");
        in_use.await_note(w, |it| it["is_shared"] == true);
        client.kill();
        daemon.process.kill();
        // Its zombie would still tell.
        missed.process.kill();
        let _daemon = w.daemon("");
        spared.assert_spared(w);
        shared.crash();
        in_use.assert_spared(w);
        later.crash();
        reaped.await_gone();
    });
}

#[test]
fn a_crash_that_was_stored_is_reaped_by_any_sweep_however_the_file_was_saved() {
    as_plain_user(|w| {
        let daemon = w.daemon("sources.witnessed = 'report'");
        let (job, browser) = Job::witnessed(w);
        job.crash();
        browser.await_note(w, |it| it["owner"]["exit"]["signal"] == 9);
        daemon.stop();
        w.configure("");
        let stored: Value = serde_json::from_slice(&fs::read(w.witnessed_file()).unwrap()).unwrap();
        write(w.witnessed_file(), format!("\u{feff}{stored:#}\n").replace('\n', "\r\n"));
        assert!(stdout(&w.reaper(&["explain", &browser.process.pid.to_string()])).contains("was ended by signal 9"));
        w.reaper(&["doctor", "--capture", "/tmp/capture"]);
        Report::of(&mut w.reaper_command(&["replay", "/tmp/capture"])).assert(&["reap owner_dead planned"]);
        w.sweep(&[]).assert(&[REAPED]);
        assert!(!browser.process.is_alive() && !exists(&browser.profile));
    });
}

#[test]
fn a_damaged_store_is_set_aside_and_leads_to_no_signal() {
    as_plain_user(|w| {
        let daemon = w.daemon("sources.witnessed = 'report'");
        let (job, browser) = Job::witnessed(w);
        job.crash();
        browser.await_note(w, |it| it["owner"]["exit"]["signal"] == 9);
        daemon.stop();
        w.configure("");
        let (file, bystander) = (w.witnessed_file(), w.idler("decoy=/tmp/signals"));
        let sound = fs::read_to_string(&file).unwrap();
        let aside = file.with_extension("json.damaged");
        for damaged in [&sound[..sound.len() - 2], "", "[]", "\0\u{fffd}", &sound.replace("\"signal\":9", "\"code\":0")]
        {
            write(&file, damaged);
            let report = w.sweep(&[]);
            assert!(report.problems()[0].contains("witnessed.json what was witnessed is not used"), "{report}");
            assert!(w.daemon("").stop().contains("witnessed.json was damaged"));
            assert_eq!(fs::read_to_string(&aside).unwrap(), damaged);
        }
        let stored: Value = serde_json::from_str(&sound).unwrap();
        let changed = |pointer: &str, value: Value| {
            let mut changed = stored.clone();
            *changed.pointer_mut(pointer).unwrap() = value;
            changed.to_string()
        };
        let newer = changed("/version", json!(2));
        write(&file, &newer);
        assert!(w.daemon("").stop().contains("it has version 2"));
        assert_eq!(fs::read_to_string(&file).unwrap(), newer);
        let another = json!({"pid": bystander.pid, "start_time": bystander.start});
        for misleading in [changed("/ns", json!("1:another-boot")), changed("/sightings/0/process", another)] {
            write(&file, misleading);
            w.sweep(&[]).assert(&["keep too_young none"]);
        }
        assert!(browser.process.is_alive() && fs::read("/tmp/signals").unwrap().is_empty());
    });
}

#[test]
fn a_launch_is_seen_in_a_storm_of_forks_which_starts_no_sweep_and_leaves_nothing_open() {
    as_root(|w| {
        // The leap below must not be a whole turn between two looks, which would pass for a few new pids.
        root_sh("echo $(($(cat /proc/sys/kernel/pid_max) / 2)) >/proc/sys/kernel/ns_last_pid");
        let daemon = w.daemon("");
        let (sweeps, descriptors) = (w.sweeps(), || names_in(format!("/proc/{}/fd", daemon.process.pid)).len());
        let before = descriptors();
        let storm = Proc::announced_by(w.command("bash").args(["-c", "echo $$; while :; do (exit 1); done"]));
        // So that the pids go round.
        root_sh("echo $(($(cat /proc/sys/kernel/pid_max) - 200)) >/proc/sys/kernel/ns_last_pid");
        let (job, browser) = Job::witnessed(w);
        assert!(w.sweeps() <= sweeps + 2);
        job.crash();
        browser.await_gone();
        storm.kill();
        eventually("all is as before", || descriptors() <= before && w.sightings().len() <= 1);
        assert!(status(daemon.process, "Threads").parse::<u32>().unwrap() < 10);
    });
}

#[test]
fn an_exit_at_which_the_launch_could_not_be_read_is_no_crash() {
    as_root(|w| {
        let daemon = w.daemon("");
        let (mut job, browser) = Job::witnessed(w);
        job.eval(
            "subprocess.Popen(['ws://127.0.0.1:%d/' % port, '600'], executable='sleep', stdin=subprocess.DEVNULL)",
        );
        let limit = |files: u32| w.sh(&format!("prlimit --pid {} --nofile={files}:", daemon.process.pid));
        // The witness has to wait with more descriptors than this, so not none.
        limit(8);
        job.crash();
        eventually("the service has met the limit", || daemon.log().contains("cannot be stored"));
        limit(1024);
        daemon.reload();
        browser.assert_spared(w).assert(&["keep too_young none"]);
    });
}
