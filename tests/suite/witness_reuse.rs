//! A job may leave a browser or a driver running for its next run, also when it fails.

use crate::prelude::*;
use crate::witness::{Browser, DETACHED, Job, ask, open_a_session, start_a_driver_at};

#[test]
fn a_browser_that_was_driven_through_a_driver_is_let_go_with_that_connection() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        let mut job = Job::start(w);
        let browser = job.launch("launch(profile())");
        start_a_driver_at(&mut job, 0, "");
        job.eval(&ask(&format!("(globals().update(port={}), drive())", browser.port)));
        browser.await_note(w, |it| it["hold"] == "connected");
        job.eval(&ask("link.close()"));
        browser.await_note(w, |it| it["hold"]["let_go"].is_u64());
        std::thread::sleep(Duration::from_millis(600));
        job.crash();
        browser.assert_spared(w);
    });
}

#[test]
fn a_driver_that_others_can_find_stays_unless_it_has_a_session() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        for (port, options, has_quit, is_spared) in
            [(9515, "", true, true), (0, DETACHED, true, true), (0, "", true, false), (9516, DETACHED, false, false)]
        {
            let mut job = Job::start(w);
            start_a_driver_at(&mut job, port, options);
            let (driver, browser) = open_a_session(w, &mut job, "");
            if has_quit {
                job.eval(&ask("(browser.kill(), browser.wait())"));
            }
            job.end("os._exit(1)");
            if is_spared {
                Browser { process: driver, profile: "/tmp".into(), ..browser }.assert_spared(w);
            } else {
                eventually("the driver is gone", || !driver.is_alive());
            }
        }
    });
}

#[test]
fn a_failure_or_a_request_to_stop_spares_a_browser_that_is_kept_on_a_chosen_port() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        for (port, is_own, options, has_a_driver, end, is_spared) in [
            (9222, true, "", false, "os._exit(1)", true),
            (9223, true, "", true, "os._exit(1)", true),
            (9224, true, "", false, "os.abort()", false),
            (9225, false, "", false, "os._exit(1)", false),
            (9226, false, DETACHED, true, "os._exit(1)", true),
            (9227, true, DETACHED, true, "signal.raise_signal(signal.SIGINT)", true),
            (9228, true, "", false, "signal.raise_signal(signal.SIGTERM)", true),
            (9229, false, DETACHED, false, "signal.raise_signal(signal.SIGHUP)", true),
            (9230, false, "", false, "signal.raise_signal(signal.SIGINT)", false),
            (40_000, true, "", false, "os._exit(1)", false),
        ] {
            let mut job = Job::start(w);
            let own = || private_dir(w.home.join(port.to_string())).display().to_string();
            let profile = if is_own { own() } else { job.eval("profile()") };
            write(format!("{profile}/DevToolsActivePort"), port.to_string());
            // As with Marionette, the command line does not give the port.
            let launch = format!("(launch('{profile}', listen='listen=127.0.0.1:{port}', {options}), drive())[0]");
            let driver = has_a_driver.then(|| start_a_driver_at(&mut job, 0, ""));
            let browser = job.launch(&if has_a_driver { ask(&launch) } else { launch });
            w.await_driving(&Vec::from_iter(driver.into_iter().chain([job.process])));
            job.end(end);
            if is_spared {
                driver.iter().for_each(|&process| {
                    Browser { process, port: String::new(), profile: "/tmp".into() }
                        .await_note(w, |it| it["owner"]["exit"].is_object());
                });
                w.json(&[]);
                assert!(browser.process.is_alive() && driver.is_none_or(|it| it.is_alive()), "{port}");
            } else {
                eventually("the browser is gone", || !browser.process.is_alive());
            }
        }
    });
}
