//! `reaper doctor --self-test`: what it says, and that it touches nothing else.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::libc;

use crate::daemons::fake_daemon;
use crate::kernel::{without, without_pidfd_info};
use crate::prelude::*;
use crate::strays::{stray, temp_profile};
use crate::support::daemon::{Daemon, YEARLY, journal, journald};
use crate::track::track;

const KINDS: [&str; 6] = ["record", "run", "session", "crash", "marker", "guess"];
const RUTHLESS: &str = "min_age = '0s'\nidle_after = '0s'\nsources.all = 'reap'\n";
const UNIT: &str = ".config/systemd/user/reaper.service";

fn self_test(w: &World) -> Command {
    w.reaper_command(&["doctor", "--self-test", "--json"])
}

/// Asserts the exit code, and `kind status` of each kind that does not work.
#[track_caller]
fn assert_says(report: &Report, code: i32, exceptions: &[&str]) {
    let rows = report.json["kinds"].as_array().unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["kind"])), KINDS, "{report}");
    let others = rows.iter().filter(|row| row["status"] != "works");
    let others = others.map(|row| format!("{} {}", row["kind"], row["status"]).replace('"', ""));
    assert_eq!(Vec::from_iter(others), exceptions, "{report}");
    assert_eq!((report.code, &*report.stderr), (code, ""), "{report}");
}

fn has_left_nothing() -> bool {
    running("self-test-part").is_empty() && names_in("/tmp").iter().all(|name| !name.starts_with("reaper-self-test"))
}

/// Returns once the last trial's browsers run. The dead agent's server then has two seconds to go.
fn start(command: &mut Command) -> Child {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let is_an_orphan = |it: &&Proc| it.parent() == Some(child.id() as i32) && !it.command_line().contains("owner");
    eventually("it has begun to sweep", || running("/crash/tmp/").iter().any(|it| is_an_orphan(&it)));
    child
}

#[test]
fn every_kind_works_and_nothing_is_left() {
    as_each_user(|w| {
        // It reads no config.
        w.configure("foo = 1");
        assert_says(&Report::of(&mut self_test(w)), 0, &[]);
        assert!(has_left_nothing() && !exists(w.home.join(".local")));
        let text = w.sh("script -qec 'NO_COLOR=1 reaper doctor --self-test' /dev/null");
        assert_eq!(text.lines().filter(|line| line.starts_with("works ")).count(), 6, "{text}");
        assert!(text.contains("Self-test: 6 of 6 kinds work here") && has_left_nothing(), "{text}");
    });
}

#[test]
fn it_works_as_init_in_a_run_and_with_a_temp_root_that_will_not_do() {
    as_root(|w| {
        let long = private_dir(format!("/tmp/{}", "x".repeat(90)));
        for (wrapper, temp) in [
            ("unshare --pid --fork --mount-proc", Path::new("/missing")),
            ("reaper run --", &long),
            ("nohup", &private_dir("/tmp/it's a\nfolder")),
        ] {
            let script = format!("{wrapper} reaper doctor --self-test --json");
            assert_says(&Report::of(w.command("sh").args(["-c", &script]).env("TMPDIR", temp)), 0, &[]);
            assert!(has_left_nothing() && names_in(temp).is_empty());
        }
    });
}

#[test]
fn real_orphans_folders_and_state_beside_it_are_untouched() {
    as_each_user(|w| {
        journald();
        w.configure(&format!("metrics_file = '/tmp/reaper.prom'\n{RUTHLESS}"));
        w.sweep(&[]);
        let decoy = "decoy=/tmp/signals";
        let (leak, owner, tracked) = (w.orphan(decoy), w.idler(""), w.idler(decoy));
        track(w, owner, &["--pid", &tracked.pid.to_string(), "--dir", private_dir("/tmp/job").to_str().unwrap()]);
        owner.kill();
        temp_profile("left");
        let browser = stray(w, &temp_profile("stray"), &format!("listen,{decoy}"));
        // A sweep finds this one by its name, wherever its files are.
        let mut named = w.standin("agent-browser", decoy);
        let named = Proc::announced_by(named.env("AGENT_BROWSER_DAEMON", "1"));
        let variables = [("AGENT_BROWSER_DAEMON", "1"), ("AGENT_BROWSER_SESSION", "idle")];
        let daemon = fake_daemon(w, &w.home.join(".agent-browser/idle.sock"), "pass", "pass", &variables);
        let server = "setsid sh -c 'true | OPENCODE_PID=99999 sleep 600 & echo $!' | head -1";
        let server = Proc::announced_by(w.command("sh").args(["-c", server]));
        let orphans = [leak.browser, tracked, browser, named, daemon, server];

        let files = || w.sh("find ~ /tmp /var/tmp -mindepth 1 -printf '%p %m %s %T@ %C@\\n'");
        let before = (files(), journal(""));
        assert_says(&Report::of(&mut self_test(w)), 0, &[]);
        assert_eq!((files(), journal("")), before);
        assert!(orphans.iter().all(|it| it.is_alive()) && fs::read("/tmp/signals").unwrap().is_empty());

        let report = w.json(&["--grace", "100ms"]);
        assert!(!orphans.iter().any(|it| it.is_alive()), "they were no orphans: {report}");
    });
}

#[test]
fn a_service_that_reaps_all_it_can_leaves_the_stand_ins_alone() {
    as_each_user(|w| {
        let daemon = w.daemon(&format!("schedule = '* * * * * *'\n{RUTHLESS}"));
        let healthy = w.launch("");
        let child = start(&mut self_test(w));
        w.json(&[]).assert(&["keep owner_alive none"]);
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && stdout(&output).matches("\"works\"").count() == 6, "{output:?}");
        daemon.reload();
        let log = daemon.stop();
        assert!(healthy.is_untouched() && has_left_nothing() && log.lines().count() == 3, "{log}");
        assert!(!exists(w.witnessed_file()));
    });
}

#[test]
fn so_does_the_system_service() {
    as_root(|w| {
        write("/etc/reaper/config.toml", format!("{YEARLY}{RUTHLESS}"));
        let daemon = Daemon::start(&mut w.reaper_command(&["daemon", "--all-users"]));
        for user in [w, &World::of("ada")] {
            let child = start(&mut self_test(user));
            daemon.reload();
            let output = child.wait_with_output().unwrap();
            assert!(output.status.success() && stdout(&output).matches("\"works\"").count() == 6, "{output:?}");
        }
        let log = daemon.stop();
        assert!(!log.contains("reaped"), "{log}");
    });
}

#[test]
fn a_kind_that_is_blind_is_reported() {
    as_plain_user(|w| {
        let old_kernel = Report::of(without_pidfd_info(&mut self_test(w)));
        assert_says(&old_kernel, 0, &["crash unsupported"]);
        assert!(old_kernel.json["kinds"][3]["message"].as_str().unwrap().contains("Linux 6.15"));

        // A run's mark is a limit on locks.
        let unmarked = Report::of(w.command("bash").args(["-c", "ulimit -x 100; reaper doctor --self-test --json"]));
        assert_says(&unmarked, 1, &["run broken"]);

        // Socket diagnostics are asked for with this call.
        let no_diagnostics = Report::of(without(&mut self_test(w), &[libc::SYS_sendto], libc::EPERM));
        assert_says(&no_diagnostics, 1, &["session broken"]);

        // With no way to tell when a thread last ran, two sweeps prove the rest.
        assert_says(&Report::of(without(&mut self_test(w), &[libc::SYS_sched_setaffinity], libc::EPERM)), 0, &[]);

        root_sh("ip link set lo down");
        let offline = Report::of(&mut self_test(w));
        assert_says(&offline, 1, &["crash broken", "guess broken"]);
        assert!(offline.json["ms"].as_u64().unwrap() < 20_000, "{offline}");
        assert!(has_left_nothing());
    });
}

#[test]
fn a_harmed_look_alike_fails_it_and_stops_an_install() {
    as_plain_user(|w| {
        let with_harm = |args: &[&str]| {
            let child = start(&mut w.reaper_command(args));
            running("/session/twin.sock").into_iter().for_each(|twin| _ = twin.kill());
            child.wait_with_output().unwrap()
        };
        for args in [["doctor", "--self-test"], ["service", "install"]] {
            let output = with_harm(&args);
            assert!(output.status.code() == Some(1) && stdout(&output).contains("harmful      session"), "{output:?}");
            assert!(!exists(w.home.join(UNIT)) && has_left_nothing());
        }
        assert!(!w.sh("reaper service install --print").contains("Self-test"));
        let installed = w.sh("ulimit -x 100; reaper service install");
        assert!(installed.contains("5 of 6 kinds work") && exists(w.home.join(UNIT)), "{installed}");
    });
}

#[test]
fn it_cleans_up_after_ctrl_c_and_after_sigkill_at_any_moment() {
    as_plain_user(|w| {
        for signal in [Signal::SIGINT, Signal::SIGKILL] {
            for delay in [5, 10, 20, 30, 45, 60, 90, 150, 600] {
                let mut child = self_test(w).process_group(0).spawn().unwrap();
                std::thread::sleep(Duration::from_millis(delay));
                nix::sys::signal::killpg(nix::unistd::Pid::from_raw(child.id() as i32), signal).unwrap();
                assert!(!child.wait().unwrap().success());
                eventually("nothing is left", has_left_nothing);
            }
        }
    });
}
