//! A job owns only what it started itself, and did not set free.

use crate::prelude::*;
use crate::witness::{Browser, Job};

const BROWSER: &str = "/run/bin/as/chromium --headless --remote-debugging-port=0 --user-data-dir=";

/// Connects the job to the browser on this profile, once that is up.
fn attach(job: &mut Job, profile: &Path) -> Browser {
    eventually("it listens", || fs::read(profile.join("DevToolsActivePort")).is_ok_and(|port| !port.is_empty()));
    let port = devtools_port(profile).to_string();
    job.eval(&format!("globals().setdefault('links', []).append(socket.create_connection(('127.0.0.1', {port})))"));
    let is_it = |it: &Proc| it.command_line().starts_with("/run/bin/as/chromium");
    let process = running(&format!("--user-data-dir={}", profile.display())).into_iter().find(is_it).unwrap();
    Browser { process, port, profile: profile.into() }
}

/// Has the service look at every process again, and waits until it has seen a later launch of the job's.
fn crash_once_all_is_seen(w: &World, daemon: &crate::support::daemon::Daemon, mut job: Job) {
    daemon.reload();
    let own = job.drive(w, "launch(profile())");
    job.crash();
    own.await_gone();
}

#[test]
fn what_a_shell_started_is_not_owned_by_the_program_that_the_shell_becomes() {
    as_plain_user(|w| {
        root_sh("mkdir -m 1777 /tmp/.X11-unix");
        let daemon = w.daemon("");
        let tools = "/tmp/puppeteer_dev_chrome_profile-Ab12Cd";
        for (number, shell, profile, pause) in
            [(7, "bash", "/tmp/a", 0), (8, "dash", "/tmp/b", 0), (9, "bash", tools, 2)]
        {
            let script = format!(
                "mkdir {profile}; STANDIN_HABITS=attached,listen {BROWSER}{profile} >/dev/null 2>&1 &
                Xvfb :{number} -noreset >/dev/null & sleep {pause}; exec \"$@\""
            );
            let mut job = Job::of(&mut Job::command(w, &[shell, "-c", &script, "-"]));
            let (browser, socket) = (attach(&mut job, profile.as_ref()), format!("/tmp/.X11-unix/X{number}"));
            eventually("X is up", || exists(&socket));
            job.eval(&format!("(globals().update(x=socket.socket(socket.AF_UNIX)), x.connect('{socket}'))"));
            let started = job.process.children();
            crash_once_all_is_seen(w, &daemon, job);
            browser.assert_spared(w);
            assert!(started.len() == 2 && started.iter().all(|process| process.is_alive()), "{script}");
        }
    });
}

#[test]
fn a_browser_with_no_pipe_is_owned_unless_it_was_detached_on_a_profile_of_its_users() {
    as_plain_user(|w| {
        let daemon = w.daemon("");
        let mut job = Job::start(w);
        let mut start = |profile: &str, is_detached: u8| {
            job.eval(&format!(
                "subprocess.Popen('{BROWSER}{}'.split(), env={{'STANDIN_HABITS': 'attached,listen'}}, \
                stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session={is_detached}).pid",
                private_dir(profile).display()
            ));
            attach(&mut job, profile.as_ref())
        };
        let (set_free, plain, of_a_tool) =
            (start("/tmp/a", 1), start("/tmp/b", 0), start("/tmp/lighthouse.zq8RwT1", 1));
        crash_once_all_is_seen(w, &daemon, job);
        of_a_tool.await_gone();
        eventually("the plain one is gone", || !plain.process.is_alive());
        assert_eq!(set_free.assert_spared(w).at(&set_free.profile)["source"], "leftovers");
    });
}
