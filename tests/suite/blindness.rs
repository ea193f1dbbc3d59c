//! What cannot be seen is not taken for unused or dead, and stops only the work that it bears on.

use crate::prelude::*;
use crate::strays::{STRAY, STRAY_DIR, stray, temp_profile};
use crate::support::producers::{EAGER, Script};
use crate::track::{records, track};

/// Runs a script where the clock since boot, and with it every start time, is ahead or behind.
fn in_shifted_time(w: &World, seconds: i32, script: &str) -> std::process::Command {
    let mut command = w.command("unshare");
    command.args(["--time", &format!("--boottime={seconds}"), "--fork", "sh", "-ec", script]).env("JOB", "/tmp/job");
    command
}

const SHIFTS: [i32; 3] = [1000, 1, -10];

#[track_caller]
fn assert_the_job_lasts_as_long_as(w: &World, owner: Proc) {
    let report = w.sweep(&[]);
    assert!(exists("/tmp/job"), "{report}");
    owner.kill();
    let report = w.sweep(&[]);
    assert!(!exists("/tmp/job"), "{report}");
}

#[test]
fn a_record_that_was_written_in_another_time_namespace() {
    as_root(|w| {
        for seconds in SHIFTS {
            let owner = w.idler("");
            let script = format!("mkdir $JOB; reaper track --owner {} --dir $JOB", owner.pid);
            assert!(in_shifted_time(w, seconds, &script).output().unwrap().status.success());
            assert_the_job_lasts_as_long_as(w, owner);
        }
    });
}

#[test]
fn an_owner_in_another_time_namespace_whoever_records_it() {
    as_root(|w| {
        for seconds in SHIFTS {
            let owner = Proc::announced_by(&mut in_shifted_time(w, seconds, "mkdir $JOB; echo $$; exec sleep 600"));
            track(w, owner, &["--dir", "/tmp/job"]);
            assert_the_job_lasts_as_long_as(w, owner);

            let script = "mkdir $JOB; reaper track --owner $$ --dir $JOB >/dev/null; echo $$; exec sleep 600";
            assert_the_job_lasts_as_long_as(w, Proc::announced_by(&mut in_shifted_time(w, seconds, script)));
        }
    });
}

#[test]
fn a_sweep_in_another_time_namespace() {
    as_root(|w| {
        for seconds in SHIFTS {
            let (leak, job) = (w.launch(""), private_dir("/tmp/job"));
            track(w, leak.owner, &["--dir", "/tmp/job"]);
            let report = Report::of(&mut in_shifted_time(w, seconds, "reaper --json"));
            assert!(leak.is_untouched() && exists(job), "{seconds}: {report}");
            assert_the_job_lasts_as_long_as(w, leak.owner);
            assert!(leak.is_gone());
        }
    });
}

/// `record` holds a browser that would otherwise be a stray. `spoil` and `mend` are scripts that find it in `$record`.
#[track_caller]
fn assert_guesses_wait(w: &World, record: impl Fn(Proc, Proc, &Path) -> PathBuf, spoil: &str, mend: &str) {
    w.configure(EAGER);
    let (owner, profile, unrelated) = (w.idler(""), temp_profile("recorded"), temp_profile("unrelated"));
    let browser = stray(w, &profile, "");
    let record = record(owner, browser, &profile);
    let orphan = w.launch_in(&w.hermes().join("profiles/other"), w.dead(), "");
    w.sh(&format!("record={record:?}; {spoil}"));

    let report = w.sweep(&[]);
    assert!(browser.is_alive() && exists(&profile), "{spoil}: {report}");
    assert_eq!(said(report.at(&unrelated)), "refuse unknown none", "{spoil}: {report}");
    assert!(orphan.is_gone(), "{spoil}: {report}");

    w.sh(&format!("record={record:?}; {mend}"));
    w.sweep(&[]).assert(&["keep owner_alive none", STRAY_DIR]);
    owner.kill();
    w.json(&[]);
    assert!(!browser.is_alive());
    let _ = fs::remove_dir_all(profile);
}

#[track_caller]
fn assert_guesses_wait_for_a_tracked_record(w: &World, spoil: &str, mend: &str) {
    let record = |owner, browser: Proc, profile: &Path| {
        track(w, owner, &["--pid", &browser.pid.to_string(), "--dir", profile.to_str().unwrap()]);
        records(w).join(&names_in(records(w))[0])
    };
    assert_guesses_wait(w, record, spoil, mend);
}

#[test]
fn a_refused_records_folder_stops_the_guesses() {
    as_each_user(|w| assert_guesses_wait_for_a_tracked_record(w, "chmod 777 ${record%/*}", "chmod 700 ${record%/*}"));
}

#[test]
fn an_unsafe_record_stops_the_guesses() {
    as_each_user(|w| {
        assert_guesses_wait_for_a_tracked_record(
            w,
            "chmod 666 $record; ln $record ~/alias",
            "chmod 600 $record; rm ~/alias",
        )
    });
}

#[test]
fn an_unreadable_record_stops_the_guesses() {
    as_plain_user(|w| assert_guesses_wait_for_a_tracked_record(w, "chmod 000 $record", "chmod 600 $record"));
}

#[test]
fn a_record_of_a_newer_format_stops_the_guesses() {
    as_each_user(|w| {
        let spoil = r#"cp $record ~/saved; echo '{"version": 2, "launch": {}}' >$record"#;
        assert_guesses_wait_for_a_tracked_record(w, spoil, "cat ~/saved >$record");
    });
}

#[test]
fn an_unsafe_record_or_records_folder_of_hermes_stops_the_guesses() {
    as_each_user(|w| {
        let record = |owner, browser, profile: &Path| Leak::record(&w.hermes(), owner, browser, profile.into()).record;
        assert_guesses_wait(w, record, "chmod 666 $record; ln $record ~/alias", "chmod 600 $record; rm ~/alias");
        assert_guesses_wait(w, record, "chmod 777 ${record%/*}", "chmod 700 ${record%/*}");
    });
}

/// Has a download that it reads again for each line.
const DOWNLOADER: &str = "(async () => {
  const browser = await require('playwright-core').chromium.launchPersistentContext(process.env.HOME + '/profile',
    {executablePath: '/usr/bin/chromium'});
  const page = await browser.newPage();
  await page.setContent('<a download=answer href=\"data:text/csv,42\">get</a>');
  const [download] = await Promise.all([page.waitForEvent('download'), page.click('a')]);
  for await (const _ of require('readline').createInterface({input: process.stdin}))
    console.log(require('fs').readFileSync(await download.path(), 'utf8'));
})()";

#[track_caller]
fn assert_a_download_lasts_as_long_as_its_job(w: &World, sandbox: &[&str]) {
    w.configure(EAGER);
    let mut job = Script::start(w.tool("unshare").args(sandbox).args(["node", "-e", DOWNLOADER]));
    let artifacts = w.sh("echo -n /tmp/playwright-artifacts-*");
    let report = w.sweep(&[]);
    assert!(exists(&artifacts), "{report}");
    job.assert_works();

    let family = job.process.family();
    family.iter().for_each(|process| process.signal(Signal::SIGKILL));
    // The init of a namespace shows as a zombie while one of its threads still waits for the rest.
    eventually("the job has gone", || {
        family.iter().all(|process| !exists(format!("/proc/{}", process.pid))) && running("chromium").is_empty()
    });
    let report = w.json(&[]);
    assert!(!exists(artifacts), "{report}");
}

#[test]
fn the_download_of_a_playwright_in_a_pid_namespace() {
    as_root(|w| assert_a_download_lasts_as_long_as_its_job(w, &["--pid", "--fork", "--mount-proc"]));
}

#[test]
fn the_download_of_a_playwright_in_a_pid_and_network_namespace() {
    as_root(|w| assert_a_download_lasts_as_long_as_its_job(w, &["--pid", "--net", "--fork", "--mount-proc"]));
}

#[test]
fn the_download_of_a_playwright_in_a_time_namespace() {
    as_root(|w| assert_a_download_lasts_as_long_as_its_job(w, &["--time", "--boottime=1000", "--fork"]));
}

#[test]
fn the_blind_spots_of_an_ordinary_machine_save_no_orphan() {
    as_plain_user(|w| {
        w.configure(EAGER);
        for (user, port) in [("ada", "9001"), ("bob", "9002"), ("root", "9003")] {
            let user = World::of(user);
            user.sh("cd /tmp; ssh-agent >/dev/null");
            Proc::announced_by(&mut user.server(&[], port));
            user.client(&[], port, "hide()");
        }
        Proc::announced_by(&mut World::of("root").server(&["unshare", "--net", "--mount"], "@boxed"));
        let healthy = w.real_launch(&w.hermes().join("profiles/work"));
        let bystanders: Vec<Proc> = everyone().into_iter().filter(|process| process.parent() == Some(1)).collect();

        let (leak, litter) = (w.real_launch(&w.hermes()), w.litter());
        let dirs = [private_dir("/tmp/job"), private_dir("/tmp/window"), temp_profile("run"), temp_profile("left")];
        track(w, leak.owner, &["--dir", "/tmp/job"]);
        let display = w.xvfb();
        let window = w.start_chromium(w.chromium_command(&dirs[1]).env("DISPLAY", ":7"), &dirs[1]);
        track(
            w,
            leak.owner,
            &["--pid", &display.pid.to_string(), "--pid", &window.pid.to_string(), "--dir", "/tmp/window"],
        );
        let headless = w.chromium(&dirs[2]);
        let doomed = [leak.browser, display, window, headless].map(Proc::family).concat();
        leak.owner.kill();

        w.sweep(&[]).assert(&["keep owner_alive none", CLEARED, REAPED, REAPED, REAPED, STRAY, STRAY_DIR]);
        assert!(leak.is_gone() && litter.is_gone() && !dirs.iter().any(exists));
        assert!(!doomed.iter().any(|process| process.is_alive()));
        assert!(healthy.is_untouched() && bystanders.iter().all(|process| process.is_alive()));
    });
}
