//! Virtual displays: whose each is, who may still want it, and whether a window on it is a person's.

use crate::prelude::*;
use crate::strays::temp_profile;
use crate::support::producers::EAGER;
use crate::witness::Job;

const FILES: [&str; 2] = ["/tmp/.X7-lock", "/tmp/.X11-unix/X7"];

#[test]
fn a_display_is_a_stray_once_nobody_is_on_it_or_was_told_to_use_it() {
    as_each_user(|w| {
        w.configure(EAGER);
        let display = w.xvfb();
        for user in
            [w.client(&[], "@/tmp/.X11-unix/X7", ""), Proc::announced_by(w.standin("job", "").env("DISPLAY", ":7.0"))]
        {
            w.sweep(&[]).assert(&["keep client_connected none"]);
            user.kill();
        }
        Proc::announced_by(w.standin("job", "").env("DISPLAY", ":77"));
        w.sweep(&["--min-age", "1h"]).assert(&["keep too_young none"]);
        // It cannot remove its own files then.
        display.signal(Signal::SIGSTOP);
        w.sweep(&["--grace", "0s"]).assert(&["reap stray reaped"]);
        assert!(!display.is_alive() && !FILES.iter().any(exists));
    });
}

#[test]
fn a_window_on_a_virtual_display_is_a_persons_only_while_a_vnc_server_is_on_that() {
    as_plain_user(|w| {
        w.configure(EAGER);
        // Another user's display hides its descriptors.
        let (display, profile) = (World::of("bob").xvfb(), temp_profile("a"));
        let mut command = w.chromium_command(&profile);
        let browser = w.start_chromium(command.arg("--remote-debugging-port=0").env("DISPLAY", ":7"), &profile);
        let script = "x11vnc -display :7 -localhost -forever -noshm >/dev/null 2>&1 & echo $!";
        let vnc = Proc::announced_by(w.command("sh").args(["-c", script]));
        eventually("it serves the display", || w.sh("ss -ltn").contains(":5900"));
        w.sweep(&[]).assert(&["keep visible none"]);
        vnc.kill();
        w.sweep(&[]).assert(&["reap stray reaped"]);
        assert!(!browser.is_alive() && display.is_alive());
    });
}

#[test]
fn the_display_of_a_killed_xvfb_run_stays_until_its_command_has_ended() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        // The command no longer shows which display it was given.
        let job = Job::of(&mut Job::command(w, &["xvfb-run", "-n", "7", "env", "-u", "DISPLAY"]));
        let (runner, display) = (Proc::of(job.child.id()), running("Xvfb :7")[0]);
        eventually("the command is noted", || w.sightings().iter().any(|it| it["heirs"][0]["pid"] == job.process.pid));
        runner.kill();
        eventually("the crash is noted", || w.sightings()[0]["owner"]["exit"]["signal"] == 9);
        w.json(&[]).assert(&["keep holder_alive none"]);
        // Nobody but reaper removes the files of one that is killed.
        display.kill();
        job.process.kill();
        eventually("its files are gone", || names_in("/tmp") == [".X11-unix"] && !FILES.iter().any(exists));
    });
}

#[test]
fn a_display_goes_with_a_crashed_job_only_if_that_job_alone_used_it_and_knew_its_number() {
    as_plain_user(|w| {
        root_sh("mkdir -m 1777 /tmp/.X11-unix");
        let _daemon = w.daemon("");
        let mut job = Job::start(w);
        let [used, shared, only_started, well_known] = [0, 1, 2, 7].map(|number| {
            let choice = if number == 7 { "':7'" } else { "'-displayfd', '1'" };
            let pid =
                job.eval(&format!("subprocess.Popen(['Xvfb', {choice}, '-noreset'], stdout=subprocess.DEVNULL).pid"));
            eventually("X is up", || exists(format!("/tmp/.X11-unix/X{number}")));
            Proc::of(pid.parse::<i32>().unwrap())
        });
        job.eval("globals().update(links=[socket.socket(socket.AF_UNIX) for _ in '701'])");
        job.eval("[link.connect('/tmp/.X11-unix/X' + number) for link, number in zip(links, '701')]");
        let other = w.client(&[], "/tmp/.X11-unix/X1", "");
        let noted = |field: &str, value: Value| w.sightings().iter().filter(|it| it[field] == value).count();
        eventually("both uses are noted", || {
            noted("hold", json!("drives")) >= 2 && noted("is_shared", json!(true)) == 1
        });
        other.kill();
        job.crash();
        eventually("its own display is gone", || !used.is_alive() && !exists("/tmp/.X11-unix/X0"));
        w.json(&[]);
        assert!(shared.is_alive() && only_started.is_alive() && well_known.is_alive());
    });
}

#[test]
fn a_dead_displays_lock_goes_without_the_socket_of_the_next_server_on_that_number() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        let job = Job::of(&mut Job::command(w, &["xvfb-run", "-n", "0"]));
        eventually("the command is noted", || w.sightings().iter().any(|it| it["heirs"][0]["pid"] == job.process.pid));
        std::thread::sleep(Duration::from_millis(600));
        running("Xvfb :0")[0].kill();
        let next =
            Proc::announced_by(w.command("sh").args(["-c", "Xvfb -displayfd 1 >~/number 2>/dev/null & echo $!"]));
        eventually("it has the number", || fs::read_to_string(w.home.join("number")).is_ok_and(|it| it == "0\n"));
        Proc::of(job.child.id()).kill();
        job.process.kill();
        eventually("the lock is gone", || !exists("/tmp/.X0-lock"));
        assert!(next.is_alive() && exists("/tmp/.X11-unix/X0"));
    });
}

#[test]
fn a_display_whose_live_parent_has_closed_its_input_is_no_stray() {
    as_plain_user(|w| {
        w.configure(EAGER);
        root_sh("mkdir -m 1777 /tmp/.X11-unix");
        let mut job = Job::start(w);
        job.eval("subprocess.Popen(['Xvfb', ':7'], stdin=-1, stdout=-3, stderr=-3).stdin.close()");
        eventually("X is up", || FILES.iter().all(exists));
        w.sweep(&[]).assert(&["keep owner_alive none"]);
        job.crash();
        w.sweep(&[]).assert(&["reap stray reaped"]);
    });
}
