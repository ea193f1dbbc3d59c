//! A browser that is ended on a profile that stays has the chance to write it.

use crate::prelude::*;
use crate::support::producers::Script;

/// Chromium writes cookies every half minute, and when it is closed.
const LOG_IN: &str = "START.then(async browser => {
  const page = await browser.newPage();
  await page.goto('http://127.0.0.1:8000/');
  for await (const _ of require('readline').createInterface({input: process.stdin})) console.log(await page.evaluate('document.cookie'));
})";
const SITE: &str =
    "http.createServer((_, answer) => answer.setHeader('set-cookie', 'login=42; Max-Age=9999').end('ok'))
  .listen(8000, '127.0.0.1', () => console.log(process.pid))";
const PUPPETEER: &str = "require('puppeteer-core').launch({executablePath: '/usr/bin/chromium', userDataDir: PROFILE})";
const PLAYWRIGHT: &str =
    "require('playwright-core').chromium.launchPersistentContext(PROFILE, {executablePath: '/usr/bin/chromium'})";

fn site(w: &World) -> Proc {
    Proc::announced_by(w.tool("node").args(["-e", SITE]))
}

fn log_in(start: &str, profile: &Path) -> String {
    LOG_IN.replace("START", start).replace("PROFILE", &format!("{profile:?}"))
}

#[track_caller]
fn assert_saved(w: &World, profile: &Path) {
    eventually("the browser is gone", || running(&format!("--user-data-dir={}", profile.display())).is_empty());
    let read = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('select name from cookies'))";
    let names = w.tool("python3").args(["-c", read]).arg(profile.join("Default/Cookies")).output().unwrap();
    assert_eq!(stdout(&names).trim(), "('login',)", "{profile:?}");
}

#[test]
fn the_newest_cookie_outlasts_a_crash() {
    as_plain_user(|w| {
        let (_daemon, _site) = (w.daemon("grace = '30s'"), site(w));
        for (round, start) in [PUPPETEER, PLAYWRIGHT].repeat(2).into_iter().enumerate() {
            let profile = w.home.join(format!("profile-{round}"));
            let job = Script::start(w.tool("node").args(["-e", &log_in(start, &profile)]));
            w.await_driving(&[job.process]);
            job.process.kill();
            assert_saved(w, &profile);
        }
    });
}

#[test]
fn the_newest_cookie_outlasts_the_end_of_a_run() {
    as_plain_user(|w| {
        w.configure("grace = '30s'");
        let (_site, profile) = (site(w), w.home.join("profile"));
        let run = Script::start(w.tool("reaper").args(["run", "--", "node", "-e", &log_in(PUPPETEER, &profile)]));
        run.process.family().into_iter().find(|it| it.command_line().starts_with("node ")).unwrap().kill();
        assert_saved(w, &profile);
    });
}

#[test]
fn a_browser_that_is_already_closing_gets_to_finish() {
    as_plain_user(|w| {
        let (_daemon, _site) = (w.daemon("grace = '30s'"), site(w));
        for signal in [Signal::SIGINT, Signal::SIGHUP] {
            let profile = w.home.join(signal.as_str());
            let job = Script::start(w.tool("node").args(["-e", &log_in(PUPPETEER, &profile)]));
            w.await_driving(&[job.process]);
            job.process.children()[0].signal(signal);
            job.process.kill();
            assert_saved(w, &profile);
        }
    });
}

#[test]
fn the_newest_cookie_outlasts_a_sweep_with_no_service() {
    as_plain_user(|w| {
        w.configure("grace = '30s'\nmin_age = '0s'\nidle_after = '0s'\nsources.all = 'reap'");
        let (_site, profile) = (site(w), w.home.join("profile"));
        Script::start(w.tool("node").args(["-e", &log_in(PUPPETEER, &profile)])).process.kill();
        eventually("it is reaped", || w.json(&[]).all().iter().any(|said| said.ends_with(" reaped")));
        assert_saved(w, &profile);
    });
}

#[test]
fn the_newest_cookie_and_stored_value_outlast_a_page_that_will_not_close() {
    as_plain_user(|w| {
        let (_daemon, _site) = (w.daemon(""), site(w));
        let profile = w.home.join("profile");
        // The first value is written after five seconds, and the second a minute after the first was set.
        let objects =
            "await page.evaluate('localStorage.token = `first`; onbeforeunload = event => event.preventDefault()');
          await page.click('body');
          await timers.promises.setTimeout(10000);
          await page.evaluate('localStorage.token = `renewed`');
          for await";
        let script =
            log_in(&PUPPETEER.replace("PROFILE", "PROFILE, headless: false"), &profile).replace("for await", objects);
        let job = Script::start(w.tool("xvfb-run").args(["-a", "node", "-e", &script]));
        w.await_driving(&job.owners());
        job.owners().iter().for_each(|owner| owner.signal(Signal::SIGKILL));
        eventually("the second value is written", || {
            std::thread::sleep(Duration::from_millis(200));
            w.tool("grep")
                .args(["-rqs", "renewed"])
                .arg(profile.join("Default/Local Storage"))
                .status()
                .unwrap()
                .success()
        });
        assert_saved(w, &profile);
        eventually("the display is gone", || running("Xvfb").is_empty());
    });
}
