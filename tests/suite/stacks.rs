//! Real tools and browsers under the default service: a crash leaves nothing, and a healthy job beside it goes on.

use crate::prelude::*;
use crate::support::producers::{EAGER, Script, Stack};

fn temp_files() -> Vec<String> {
    let mut names = [names_in("/tmp"), names_in("/tmp/.X11-unix")].concat();
    names.retain(|name| name != ".X11-unix");
    names
}

/// The job, and the processes and temp files that came with it.
fn start(w: &World, stack: Stack) -> (Script, Vec<Proc>, Vec<String>) {
    let (processes, files) = (everyone(), temp_files());
    let job = Script::start(&mut w.stack_command(stack));
    let handlers = [running("crashpad_handler"), running("crashhelper")].concat();
    let own = job.process.family().into_iter().chain(handlers).filter(|it| !processes.contains(it)).collect();
    (job, own, temp_files().into_iter().filter(|name| !files.contains(name)).collect())
}

fn crash_beside_a_healthy_job(w: &World, stack: Stack) {
    root_sh("mkdir -m 1777 /tmp/.X11-unix");
    // The healthy one is older than the service.
    let (mut healthy, _, its_files) = start(w, stack);
    let daemon = w.daemon("");
    let (crashing, processes, files) = start(w, stack);
    assert!(processes.len() > 3 && !files.is_empty(), "{processes:?} {files:?}");
    w.await_driving(&[healthy.owners(), crashing.owners()].concat());
    crashing.owners().iter().for_each(|owner| owner.signal(Signal::SIGKILL));
    eventually("the stack is gone", || processes.iter().all(|process| !process.is_alive()));
    eventually("its files are gone", || temp_files().iter().all(|name| !files.contains(name)));
    healthy.assert_works();
    // A running Chromium makes a hidden file now and then, and removes it at once.
    assert!(its_files.iter().all(|name| temp_files().contains(name) || name.starts_with(".org.")), "{its_files:?}");

    healthy.owners().iter().for_each(|owner| owner.signal(Signal::SIGKILL));
    eventually("nothing is left", || temp_files().is_empty() && everyone().len() == 3);
    let log = daemon.stop();
    assert!(log.contains(" witnessed-") && !log.contains("left behind"), "{log}");
}

#[test]
fn puppeteer_on_chromium() {
    as_plain_user(|w| crash_beside_a_healthy_job(w, Stack::PuppeteerChromium));
}

#[test]
fn puppeteer_on_the_headless_shell() {
    as_root(|w| crash_beside_a_healthy_job(w, Stack::PuppeteerHeadlessShell));
}

#[test]
fn puppeteer_on_firefox() {
    as_plain_user(|w| crash_beside_a_healthy_job(w, Stack::PuppeteerFirefox));
}

#[test]
fn playwright() {
    as_plain_user(|w| crash_beside_a_healthy_job(w, Stack::Playwright));
}

#[test]
fn selenium_on_chromium() {
    as_root(|w| crash_beside_a_healthy_job(w, Stack::SeleniumChromium));
}

#[test]
fn selenium_on_firefox() {
    as_plain_user(|w| crash_beside_a_healthy_job(w, Stack::SeleniumFirefox));
}

#[test]
fn puppeteer_with_a_window_under_xvfb_run() {
    as_plain_user(|w| crash_beside_a_healthy_job(w, Stack::PuppeteerUnderXvfbRun));
}

#[test]
fn a_display_is_asked_to_stop_once_its_browser_has() {
    as_plain_user(|w| {
        let _daemon = w.daemon("grace = '60s'");
        let (job, processes, _) = start(w, Stack::PuppeteerUnderXvfbRun);
        let first = |start: &str| *processes.iter().find(|it| it.command_line().starts_with(start)).unwrap();
        let (display, browser) = (first("Xvfb"), first("/usr/lib/chromium/chromium "));
        w.await_driving(&job.owners());
        job.owners().iter().for_each(|owner| owner.signal(Signal::SIGKILL));
        eventually("the display is gone", || !display.is_alive());
        assert!(!browser.is_alive());
    });
}

#[test]
fn selenium_on_webkit_under_xvfb_run() {
    as_plain_user(|w| crash_beside_a_healthy_job(w, Stack::SeleniumWebKitUnderXvfbRun));
}

#[test]
fn with_no_service_the_stacks_of_the_other_engines_are_strays() {
    as_plain_user(|w| {
        w.configure(EAGER);
        for stack in [Stack::SeleniumFirefox, Stack::SeleniumWebKitUnderXvfbRun] {
            let (job, processes, _) = start(w, stack);
            assert!(w.sweep(&[]).all().iter().all(|said| said == "keep owner_alive none"));
            job.owners().into_iter().for_each(|owner| _ = owner.kill());
            let report = w.sweep(&[]);
            assert!(report.all().iter().all(|said| said == "reap stray reaped"), "{report}");
            assert!(processes.iter().all(|process| !process.is_alive()) && temp_files().is_empty(), "{report}");
        }
    });
}

#[test]
fn a_run_removes_the_folders_of_firefox_and_of_xvfb_run() {
    as_plain_user(|w| {
        for stack in [Stack::SeleniumFirefox, Stack::PuppeteerUnderXvfbRun] {
            let (job, mut run) = (w.stack_command(stack), w.tool("reaper"));
            run.args(["run", "--", "env", "NODE_DISABLE_COMPILE_CACHE=1"]).args(job.get_args());
            let run = Script::start(&mut run);
            let is_an_owner = |it: &Proc| {
                ["/bin/sh /usr/bin/xvfb", "node ", "python3 "].iter().any(|start| it.command_line().starts_with(start))
            };
            let owners: Vec<Proc> = run.process.family().into_iter().filter(is_an_owner).collect();
            owners.iter().for_each(|owner| owner.signal(Signal::SIGKILL));
            eventually("the run has ended", || !run.process.is_alive());
            assert_eq!(temp_files(), [""; 0]);
        }
    });
}

#[test]
fn a_harness_that_holds_a_dead_hermess_browser_goes_with_it_and_any_other_keeps_it() {
    as_plain_user(|w| {
        let leak = w.real_launch(&w.hermes());
        let port = devtools_port(&leak.dir);
        let harness = w.browser_harness("default", port);
        let runtime = w.home.join(".config/browser-harness/runtime");
        let client = w.client(&[], runtime.join("bu-default.sock").to_str().unwrap(), "");
        assert_eq!(said(w.sweep(&[]).at(&leak.record)), "keep owner_alive none");
        leak.owner.kill();
        w.sweep(&[]).assert(&["keep client_connected none"]);
        client.kill();
        eventually("the harness has hung up", || w.json(&["--dry-run"]).all() == ["reap owner_dead planned"]);
        w.sweep(&[]).assert(&[REAPED]);
        assert!(leak.is_gone() && !harness.is_alive() && !exists(runtime.join("bu-default.pid")));
    });
}
