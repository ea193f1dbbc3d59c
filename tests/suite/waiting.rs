//! What waits its turn in a teardown may gain a user, and then stays with all that it uses.

use std::process::{Command, Stdio};

use crate::prelude::*;
use crate::support::agents::{OPENCODE, the};
use crate::track::{records, track};

const SOCKET: &str = "/tmp/.X11-unix/X7";
const ON_THE_DISPLAY: &str = "connect-unix=/tmp/.X11-unix/X7";
const ON_THE_PORT: &str = "connect=127.0.0.1:9222";
/// It has been asked, and takes until `/tmp/go` is there.
const SLOW_TO_STOP: &str = "on-term=touch /tmp/asked; until test -e /tmp/go; do sleep 0.1; done";

fn slow_browser(w: &World) -> Proc {
    Proc::announced_by(&mut w.standin("chromium", &format!("{ON_THE_DISPLAY},{SLOW_TO_STOP}")))
}

/// Sweeps, and calls `meanwhile` while something that is [`SLOW_TO_STOP`] is stopping.
fn sweep_with_a_pause(w: &World, meanwhile: impl FnOnce()) {
    with_a_pause(&mut w.reaper_command(&["--grace", "1h"]), meanwhile);
}

/// It ends once the job has written to `/tmp/up`.
fn run_that_leaves(w: &World, job: &str) -> Command {
    let command = "bash -c \"$JOB\" >/dev/null 2>&1 & until test -s /tmp/up; do sleep 0.1; done; sleep 0.2";
    let mut run = w.reaper_command(&["run", "--grace", "30s", "--", "sh", "-c", command]);
    run.env("JOB", job);
    run
}

fn with_a_pause(reaper: &mut Command, meanwhile: impl FnOnce()) {
    let mut sweep = reaper.stdout(Stdio::null()).spawn().unwrap();
    eventually("it has been asked", || exists("/tmp/asked"));
    meanwhile();
    std::thread::sleep(Duration::from_millis(300));
    write("/tmp/go", "");
    sweep.wait().unwrap();
    ["/tmp/asked", "/tmp/go"].iter().for_each(|file| fs::remove_file(file).unwrap());
}

#[test]
fn a_display_outlasts_the_browser_of_its_own_launch() {
    as_plain_user(|w| {
        let (owner, display) = (w.idler(""), w.xvfb());
        let browser = slow_browser(w);
        track(w, owner, &["--pid", &display.pid.to_string(), "--pid", &browser.pid.to_string()]);
        owner.kill();
        sweep_with_a_pause(w, || {
            std::thread::sleep(Duration::from_millis(500));
            assert!(display.is_alive());
        });
        assert!(!display.is_alive() && !browser.is_alive() && !exists("/tmp/.X7-lock"));
    });
}

#[test]
fn a_display_that_waits_for_a_browser_stays_if_it_gains_a_client_or_an_owner() {
    as_plain_user(|w| {
        let display = w.xvfb();
        let pid = display.pid.to_string();
        for (is_in_one_record, connects) in [(false, true), (false, false), (true, true), (true, false)] {
            let (owner, mut user) = (w.idler(""), None);
            let browser = slow_browser(w);
            let its = browser.pid.to_string();
            let groups = if is_in_one_record { vec![vec![&pid, &its]] } else { vec![vec![&pid], vec![&its]] };
            for pids in groups {
                track(w, owner, &Vec::from_iter(pids.into_iter().flat_map(|pid| ["--pid", pid])));
            }
            owner.kill();
            sweep_with_a_pause(w, || {
                let retry = *user.insert(w.idler(if connects { ON_THE_DISPLAY } else { "" }));
                (!connects).then(|| track(w, retry, &["--pid", &pid]));
            });
            assert!(display.is_alive() && !browser.is_alive(), "{is_in_one_record} {connects}");
            user.unwrap().kill();
            fs::remove_dir_all(records(w)).unwrap();
        }
    });
}

#[test]
fn a_launch_with_a_display_does_not_wait_for_a_client_of_its_browser() {
    as_plain_user(|w| {
        let (owner, display) = (w.idler(""), w.xvfb());
        let browser = Proc::announced_by(&mut w.standin("chromium", "listen=127.0.0.1:9222"));
        let worker = w.idler(&format!("{ON_THE_PORT},{SLOW_TO_STOP}"));
        track(w, owner, &["--pid", &display.pid.to_string(), "--pid", &browser.pid.to_string()]);
        track(w, owner, &["--pid", &worker.pid.to_string()]);
        owner.kill();
        sweep_with_a_pause(w, || eventually("the browser has gone", || !browser.is_alive() && !display.is_alive()));
    });
}

#[test]
fn a_server_that_is_still_at_work_keeps_the_browser_that_it_works_on_and_that_its_display() {
    as_plain_user(|w| {
        let (display, profile) = (w.xvfb(), private_dir("/tmp/profile"));
        let browser = w.browser(&profile, &format!("listen=127.0.0.1:9222,{ON_THE_DISPLAY}"));
        let call =
            "import socket, sys, time\npage = socket.create_connection(('127.0.0.1', 9222)); open('/tmp/up', 'w')
sys.stdin.read()\nwhile True: time.sleep(1); page.send(b'step')";
        write("/tmp/mcp.py", call);
        let agent = w.pretender(OPENCODE, &["server:python3 /tmp/mcp.py"]);
        eventually("it has connected", || exists("/tmp/up"));
        track(w, agent, &["--pid", &browser.pid.to_string(), "--dir", "/tmp/profile"]);
        track(w, agent, &["--pid", &display.pid.to_string()]);
        let server = the("python3 /tmp/mcp.py");
        agent.kill();
        let report = w.json(&[]);
        assert!(server.is_alive() && browser.is_alive() && display.is_alive() && exists(&profile), "{report}");
        report.assert(&["keep busy none"; 3]);
        server.kill();
        w.sweep(&[]).assert(&[REAPED; 2]);
    });
}

#[test]
fn the_display_of_a_run_stays_if_it_gains_a_client_or_an_owner_while_the_browser_closes() {
    as_plain_user(|w| {
        root_sh("mkdir -p -m 1777 /tmp/.X11-unix");
        w.standin("chromium", "");
        let browser = format!("STANDIN_HABITS='attached,{ON_THE_DISPLAY},{SLOW_TO_STOP}' /run/bin/as/chromium");
        let start = format!("Xvfb :7 -noreset & until test -e {SOCKET}; do sleep 0.1; done; {browser} >/tmp/up &");
        let lingering = "trap 'kill $!; wait $!; sleep 3; exit' TERM; wait";
        for (then, connects) in [("", true), ("", false), (lingering, true), (lingering, false)] {
            w.sh(&format!("rm -f /tmp/up /tmp/.X7-lock {SOCKET}"));
            let mut both = None;
            with_a_pause(&mut run_that_leaves(w, &format!("{start} {then}")), || {
                let (display, user) = *both.insert((the("Xvfb"), w.idler(if connects { ON_THE_DISPLAY } else { "" })));
                (!connects).then(|| track(w, user, &["--pid", &display.pid.to_string()]));
            });
            let (display, user) = both.unwrap();
            assert!(display.is_alive(), "{then} {connects}");
            let _ = (user.kill(), display.kill());
            fs::remove_dir_all(records(w)).unwrap();
        }
    });
}

#[test]
fn a_display_below_a_browser_stays_if_it_gains_a_client_while_that_closes() {
    as_plain_user(|w| {
        root_sh("mkdir -p -m 1777 /tmp/.X11-unix");
        let slowly = SLOW_TO_STOP.strip_prefix("on-term=").unwrap();
        let browser = format!("trap '{slowly}; exit' TERM; Xvfb :7 -noreset & wait");
        w.scripted_orphan(&format!("({browser}) >/dev/null 2>&1 & echo $!"));
        eventually("X is up", || exists(SOCKET));
        let display = the("Xvfb");
        sweep_with_a_pause(w, || _ = w.idler(ON_THE_DISPLAY));
        assert!(display.is_alive());
    });
}

#[test]
fn a_launch_that_stays_after_all_keeps_a_folder_that_another_names_too() {
    as_plain_user(|w| {
        let (owner, display, dir) = (w.idler(""), w.xvfb(), private_dir("/tmp/work"));
        let (browser, slower) = (slow_browser(w), w.idler(&format!("{SLOW_TO_STOP}; sleep 2")));
        let [shown, drawing, other] = [display, browser, slower].map(|it| it.pid.to_string());
        track(w, owner, &["--pid", &shown, "--pid", &drawing, "--dir", "/tmp/work"]);
        track(w, owner, &["--pid", &other, "--dir", "/tmp/work"]);
        owner.kill();
        sweep_with_a_pause(w, || _ = w.idler(ON_THE_DISPLAY));
        assert!(display.is_alive() && !slower.is_alive() && exists(dir));
    });
}

#[test]
fn what_waits_for_a_slow_parent_stays_if_it_gains_a_client() {
    as_plain_user(|w| {
        root_sh("mkdir -p -m 1777 /tmp/.X11-unix");
        w.standin("chromium", "");
        for (child, habit) in [("/run/bin/as/chromium", ON_THE_PORT), ("Xvfb :7 -noreset -displayfd 1", ON_THE_DISPLAY)]
        {
            w.sh("rm -f /tmp/up /tmp/child");
            let start = format!("STANDIN_HABITS=attached,listen=127.0.0.1:9222 {child} >/tmp/child &");
            let parent = format!("STANDIN_HABITS='attached,{SLOW_TO_STOP}' exec /run/bin/standin >/tmp/up");
            let job = format!("{start} until test -s /tmp/child; do sleep 0.1; done; {parent}");
            let mut waiting = None;
            with_a_pause(&mut run_that_leaves(w, &job), || waiting = Some((the(child), w.idler(habit))));
            assert!(waiting.unwrap().0.is_alive(), "{child}");
        }
    });
}

#[test]
fn what_was_asked_has_its_grace_before_a_second_attempt_asks_again() {
    as_plain_user(|w| {
        root_sh("mkdir -p -m 1777 /tmp/.X11-unix");
        let saver =
            "STANDIN_HABITS='attached,on-term=until test -e /tmp/go; do sleep 0.1; done; sleep 2; touch /tmp/saved'";
        let start = format!("({saver} /run/bin/standin >/tmp/saver &); Xvfb :7 -noreset -displayfd 1 >/tmp/child &");
        let parent = format!("STANDIN_HABITS='attached,{SLOW_TO_STOP}' exec /run/bin/standin >/tmp/up");
        let job = format!("{start} until test -s /tmp/child -a -s /tmp/saver; do sleep 0.1; done; {parent}");
        let mut display = None;
        with_a_pause(&mut run_that_leaves(w, &job), || display = Some((the("Xvfb"), w.idler(ON_THE_DISPLAY))));
        assert!(display.unwrap().0.is_alive() && exists("/tmp/saved"));
    });
}

/// It listens, and only takes note when it is asked to stop.
const WILL_NOT_CLOSE: &str = "/tmp/brave /tmp/browser.py";

fn write_a_browser_that_will_not_close() {
    let script = "import signal, socket, time
server = socket.create_server(('127.0.0.1', 9222))
for asked in signal.SIGTERM, signal.SIGHUP: signal.signal(asked, lambda *_: open('/tmp/asked', 'w'))
open('/tmp/up', 'w').write('up'); time.sleep(600)";
    write("/tmp/browser.py", script);
    fs::copy("/usr/bin/python3", "/tmp/brave").unwrap();
}

#[test]
fn a_browser_that_will_not_close_is_not_killed_under_a_new_client() {
    as_plain_user(|w| {
        write_a_browser_that_will_not_close();
        let (leak, mut client) = (w.scripted_orphan(&format!("{WILL_NOT_CLOSE} $0 >/dev/null & echo $!")), None);
        eventually("it is up", || exists("/tmp/up"));
        with_a_pause(&mut w.reaper_command(&["--grace", "3s"]), || client = Some(w.idler(ON_THE_PORT)));
        assert!(leak.is_untouched());
        client.unwrap().kill();
        w.sweep(&["--grace", "100ms"]).assert(&[REAPED]);
    });
}

#[test]
fn nor_is_that_of_a_run_once_it_has_had_its_time_to_save() {
    as_plain_user(|w| {
        write_a_browser_that_will_not_close();
        let mut browser = None;
        with_a_pause(&mut run_that_leaves(w, &format!("{WILL_NOT_CLOSE} --user-data-dir=$HOME/profile")), || {
            browser = Some((the(WILL_NOT_CLOSE), w.idler(ON_THE_PORT)));
        });
        assert!(browser.unwrap().0.is_alive());
    });
}
