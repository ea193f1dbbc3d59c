//! Guesses: what went wrong for other janitors, and what only fits in part.

use std::os::unix::process::CommandExt;

use crate::prelude::*;
use crate::support::hermes::digest;
use crate::support::producers::{EAGER, Script};

pub const STRAY: &str = "reap stray reaped";
pub const STRAY_DIR: &str = "reap stray_dir reaped";
const DRIVEN: &str = "keep owner_alive none";
const PARTIAL: &str = "keep partial_match none";

/// A profile as Puppeteer makes them. The same `key` gives the same folder.
pub fn temp_profile(key: &str) -> PathBuf {
    profile_at(format!("/tmp/puppeteer_dev_chrome_profile-{}", digest(key, 6)))
}

pub fn profile_at(path: impl Into<PathBuf>) -> PathBuf {
    let dir = private_dir(path);
    write(dir.join("Default/Cookies"), "cookies");
    dir
}

pub fn browser_flags(profile: &Path) -> [String; 3] {
    ["--headless".into(), "--remote-debugging-port=0".into(), format!("--user-data-dir={}", profile.display())]
}

/// A stand-in that looks like an automation Chromium.
pub fn stray(w: &World, profile: &Path, habits: &str) -> Proc {
    Proc::announced_by(w.standin("chromium", habits).args(browser_flags(profile)))
}

#[test]
fn a_stray_is_reported_by_default_once_it_is_old_enough() {
    as_each_user(|w| {
        let (profile, abandoned) = (temp_profile("a"), temp_profile("b"));
        let browser = stray(w, &profile, "listen");
        w.sweep(&["--source", "strays=reap"]).assert(&["keep too_young none"; 2]);
        w.configure("min_age = '0s'");
        w.sweep(&[]).assert(&["reap stray reported", "reap stray_dir reported"]);
        assert!(browser.is_alive() && exists(&abandoned));
        let table = stdout(&w.reaper(&["--dry-run"]));
        w.sh(table.rsplit_once("run:").unwrap().1);
        assert!(!browser.is_alive() && names_in("/tmp").is_empty());
    });
}

#[test]
fn a_desktop_chromium_is_never_touched_whatever_the_policy() {
    as_plain_user(|w| {
        w.desktop();
        let on_screen = |profile: &Path| {
            w.start_chromium(w.chromium_command(profile).arg("--remote-debugging-port=0").env("DISPLAY", ":7"), profile)
        };
        let (real, throwaway) = (private_dir(w.home.join(".config/chromium-work")), temp_profile("a"));
        let browsers = [on_screen(&real), on_screen(&throwaway)];
        let attached = w.browser_harness("default", devtools_port(&real));
        let headed = w.agent_browser("headed", &[("DISPLAY", ":7"), ("AGENT_BROWSER_HEADED", "1")]);
        w.configure(&format!("idle_after = '0s'\n{EAGER}"));
        let report = w.sweep(&[]);
        assert!(
            report.all().iter().all(|said| said.starts_with("keep "))
                && report.all().iter().filter(|said| said.contains("visible")).count() == 4,
            "{report}"
        );
        assert!(browsers.iter().chain([&attached, &headed]).all(|process| process.is_alive()));
        assert!(exists(socket_folder(&real).join("SingletonSocket")) && exists(throwaway.join("Default/Cookies")));
    });
}

#[test]
fn what_fits_only_in_part_is_listed_and_kept() {
    const WAITS: &str = "keep recently_used none";
    as_each_user(|w| {
        w.configure(EAGER);
        let outside_temp = private_dir(w.home.join("puppeteer_dev_chrome_profile-Mine01"));
        let kept = [
            private_dir("/tmp/my-profile"),
            outside_temp,
            private_dir("/tmp/nested/puppeteer_dev_chrome_profile-Ab12Cd"),
        ]
        .map(|profile| stray(w, &profile, ""));
        let (undebuggable, connected) = (temp_profile("a"), temp_profile("b"));
        Proc::announced_by(w.standin("chromium", "").args(["--headless", &browser_flags(&undebuggable)[2]]));
        stray(w, &connected, "listen");
        w.idler(&format!("connect=127.0.0.1:{}", devtools_port(&connected)));
        Proc::announced_by(w.standin("chromium", "attached").args(browser_flags(&temp_profile("c"))));
        for name in ["vim", "grep"] {
            Proc::announced_by(
                w.standin(name, "decoy=/tmp/signals")
                    .arg("chromium")
                    .args(browser_flags(Path::new("/tmp/puppeteer_dev_chrome_profile-Absent"))),
            );
        }
        w.sweep(&[]).assert(&["keep client_connected none", "keep dir_in_use none", DRIVEN, WAITS, WAITS, WAITS]);
        let without_leftovers = w.sweep(&["--source", "leftovers=off"]);
        without_leftovers.assert(&[
            "keep client_connected none",
            "keep dir_in_use none",
            DRIVEN,
            PARTIAL,
            PARTIAL,
            PARTIAL,
        ]);
        assert!(kept.iter().all(|browser| browser.is_alive()) && fs::read("/tmp/signals").unwrap().is_empty());

        w.configure(&format!("{EAGER}[[tools]]\nname = 'mine'\nprefixes = ['my-prof']"));
        assert_eq!(said(w.sweep(&[]).at("/tmp/my-profile")), STRAY);
    });
}

#[test]
fn a_profile_that_is_old_only_on_top_or_locked_from_another_host_stays() {
    as_each_user(|w| {
        let [old, changing, shared] = ["old", "changing", "shared"].map(temp_profile);
        symlink("build-host-7-4242", shared.join("SingletonLock")).unwrap();
        w.configure("min_age = '3s'");
        std::thread::sleep(Duration::from_millis(3100));
        write(changing.join("Default/Cookies"), "new");
        w.sweep(&["--source", "strays=reap"]).assert(&["keep dir_in_use none", "keep too_young none", STRAY_DIR]);
        assert!(!exists(old) && exists(changing) && exists(shared));
    });
}

#[test]
fn symlinks_and_other_users_things_in_a_shared_tmp_are_left_alone() {
    as_each_user(|w| {
        w.configure(EAGER);
        write(w.home.join("documents/Default/Cookies"), "mine");
        let bob = World::of("bob");
        for name in ["puppeteer_dev_profile-", "agent-browser-h_", "playwright-artifacts-"] {
            symlink(w.home.join("documents"), format!("/tmp/{name}linked")).unwrap();
            bob.sh(&format!("mkdir -m 777 /tmp/{name}bobs01; echo 99999 >/tmp/{name}bobs01/h_bobs01.owner_pid; echo 99999 >/tmp/bu-bobs.pid"));
        }
        let (bobs, before) =
            (stray(&bob, Path::new("/tmp/puppeteer_dev_profile-bobs01"), ""), w.sh("find /tmp ~/documents"));
        w.sweep(&[]).assert(&[]);
        assert!(bobs.is_alive() && w.sh("find /tmp ~/documents") == before);
    });
}

#[test]
fn an_inits_program_is_no_orphan_whatever_its_entry_script_was_called() {
    as_root(|w| {
        w.configure(EAGER);
        let browser = w.standin("chromium", "attached");
        write("/run/entry", format!("exec {} \"$@\"", browser.get_program().display()));
        let mut init = w.command("sh");
        init.args(["-c", "sleep 600 >/dev/null & exec tini -s -- sh /run/entry \"$@\"", "sh"])
            .args(browser_flags(&temp_profile("a")));
        let browser = Proc::announced_by(init.env(standin::HABITS, "attached"));
        w.sweep(&[]).assert(&[DRIVEN]);
        assert!(browser.is_alive());
    });
}

#[test]
fn a_runtime_that_is_pid_1_may_drive_the_browser_under_each_of_its_names() {
    as_root(|w| {
        w.configure(EAGER);
        let browser = w.standin("chromium", "").get_program().to_owned();
        let entry = "STANDIN_HABITS=attached $BROWSER $FLAGS >/run/up &
            until [ -s /run/up ]; do sleep 0.01; done; reaper --dry-run --json; rm /run/up";
        write("/run/entry", entry);
        for (name, expected) in [("node", DRIVEN), ("node-MainThread", DRIVEN), ("supervisor", "reap stray planned")] {
            w.sh(&format!("mkdir -p /run/inits; cp /bin/bash /run/inits/{name}"));
            let mut container = w.command("unshare");
            container.args(["--pid", "--fork", "--mount-proc", &format!("/run/inits/{name}"), "/run/entry"]);
            container.env("BROWSER", &browser).env("FLAGS", browser_flags(&temp_profile("a")).join(" "));
            Report::of(&mut container).assert(&[expected]);
        }
    });
}

#[test]
fn an_orphan_under_a_subreaper_is_found_and_the_subreaper_stays() {
    as_root(|w| {
        w.configure(EAGER);
        let unknown = "import ctypes, subprocess, sys, time; ctypes.CDLL(None).prctl(36, 1); subprocess.run(sys.argv[1:]); time.sleep(600)";
        for subreaper in
            [&["tini", "-s", "--", "sh", "-c", "\"$@\"; exec sleep 600", "sh"][..], &["python3", "-c", unknown]]
        {
            let puppeteer = w.puppeteer_command();
            let script =
                Script::start(w.tool(subreaper[0]).args(&subreaper[1..]).arg("node").args(puppeteer.get_args()));
            w.sweep(&[]).assert(&[DRIVEN]);
            let node = script
                .process
                .family()
                .into_iter()
                .find(|process| process.command_line().starts_with("node "))
                .unwrap();
            let browser = node.children()[0];
            node.kill();
            assert_eq!(browser.parent(), Some(script.process.pid));
            w.sweep(&[]).assert(&[STRAY]);
            assert!(script.process.is_alive() && !browser.is_alive());
        }
    });
}

#[test]
fn a_private_tmpdir_or_a_private_tmp_hides_nothing() {
    as_root(|w| {
        w.configure(EAGER);
        let (tmpdir, snap) = (private_dir(w.home.join("t")), private_dir(w.home.join("snap")));
        chmod(&snap, 0o1777);
        Script::start(w.puppeteer_command().env("TMPDIR", &tmpdir)).process.kill();
        let confined = ["--mount", "sh", "-c", "mount --bind ~/snap /tmp; exec node \"$@\"", "sh"];
        Script::start(w.tool("unshare").args(confined).args(w.puppeteer_command().get_args())).process.kill();
        w.sweep(&[]).assert(&[STRAY; 2]);
        assert_eq!((running("/usr/lib/chromium"), names_in(tmpdir), names_in(snap)), (vec![], vec![], vec![]));
    });
}

#[test]
fn a_fixed_port_and_a_rewritten_command_line_hide_nothing() {
    as_each_user(|w| {
        w.configure(&format!("{EAGER}[[tools]]\nname = 'mine'\nprefixes = ['my-tool-']"));
        let line = format!(
            "/opt/chrome --headless=new --user-data-dir={} --remote-debugging-port=9222 about:blank",
            profile_at("/tmp/my-tool-a b").display()
        );
        let browser = Proc::announced_by(w.standin("chrome", "listen=127.0.0.1:9222").arg0(line));
        let client = w.idler("connect=127.0.0.1:9222");
        w.sweep(&[]).assert(&["keep client_connected none"]);
        client.kill();
        w.sweep(&[]).assert(&[STRAY]);
        assert!(!browser.is_alive() && names_in("/tmp").is_empty());
    });
}

#[test]
fn a_driver_that_is_a_service_or_has_a_visible_browser_keeps_all_of_its_browsers() {
    as_root(|w| {
        w.configure(EAGER);
        w.sh("cp /bin/bash /run/bin/chromedriver");
        let driver = |name: &str, before: &str, second: &str| {
            let browser = |flag: &str, profile: &str| {
                format!(
                    "STANDIN_HABITS=attached /run/bin/as/chromium {flag} --remote-debugging-port=0 --user-data-dir={} >/dev/null &",
                    temp_profile(profile).display()
                )
            };
            write(
                format!("/run/{name}"),
                format!(
                    "{}\n{}\nsleep 0.2; echo $$; wait",
                    browser("--headless", name),
                    browser(second, &format!("{name}2"))
                ),
            );
            w.standin("chromium", "");
            Proc::announced_by(
                w.command("sh").args(["-c", &format!("sh -c '{before} exec chromedriver /run/{name}' &")]),
            )
        };
        let kept = [driver("service", "SYSTEMD_EXEC_PID=$$", "--headless"), driver("windowed", "", "--no-first-run")];
        let orphan = driver("orphan", "", "--headless");
        w.sweep(&[]).assert(&[DRIVEN, DRIVEN, "keep visible none", STRAY]);
        assert!(
            kept.iter().all(|driver| driver.family().len() == 3) && !orphan.is_alive() && names_in("/tmp").len() == 4
        );
    });
}

#[test]
fn a_record_outranks_a_guess() {
    as_each_user(|w| {
        let recorded = |name: &str, owner: Proc| {
            Leak::record(&w.hermes(), owner, stray(w, &temp_profile(name), ""), temp_profile(name))
        };
        let (kept, refused) = (recorded("kept", w.idler("")), recorded("refused", w.dead()));
        refused.set("start_time", Value::Null);
        w.configure(EAGER);
        w.sweep(&[]).assert(&[DRIVEN, "refuse no_fingerprint none"]);
        w.sweep(&["--source", "hermes=off"]).assert(&[]);
        assert!(kept.is_untouched() && refused.is_untouched());
        w.configure("");
        kept.owner.kill();
        w.sweep(&["--source", "strays=reap"]).assert(&[REAPED, "refuse no_fingerprint none"]);
    });
}

#[test]
fn the_daemon_reaps_a_stray_when_its_driver_dies_and_it_is_old_enough() {
    as_root(|w| {
        let daemon = w.daemon("min_age = '3s'\nsources.strays = 'reap'");
        let script = w.puppeteer();
        daemon.reload();
        daemon.await_watch(script.process);
        script.process.kill();
        eventually("it is reaped", || running("/usr/lib/chromium").is_empty() && names_in("/tmp").is_empty());
    });
}

#[test]
fn a_tmp_with_200_000_entries_is_swept_under_a_memory_cap() {
    as_root(|w| {
        w.configure(EAGER);
        let peak = || -> u64 {
            let profile = temp_profile("a");
            let script = "import resource, subprocess; subprocess.run(['reaper'], check=True, stdout=subprocess.DEVNULL); print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
            let kilobytes = w.sh(&format!("python3 -c \"{script}\"")).trim().parse().unwrap();
            assert!(!exists(profile));
            kilobytes
        };
        let floor = peak();
        (0..200_000).for_each(|index| {
            drop(fs::File::create(format!("/tmp/unrelated-file-with-a-long-name-{index:0100}")).unwrap())
        });
        let growth = peak().saturating_sub(floor);
        assert!(growth < 4_000, "{growth} kB more; the names alone take 27 MB");
    });
}

#[test]
fn jobs_that_connect_one_after_another_keep_a_detached_browser() {
    as_root(|w| {
        w.configure("min_age = '3s'\nsources.strays = 'reap'");
        stray(w, &temp_profile("a"), "listen=127.0.0.1:9222");
        std::thread::sleep(Duration::from_secs(3));
        let job = w.idler("connect=127.0.0.1:9222");
        w.json(&[]).assert(&["keep client_connected none"]);
        job.kill();
        w.json(&[]).assert(&["keep too_young none"]);
        eventually("it is reaped", || w.json(&[]).all() == [STRAY]);
    });
}

/// A detached chromedriver, for which `min_age` is four seconds.
fn start_chromedriver(w: &World) {
    w.configure("min_age = '4s'\nsources.strays = 'reap'");
    w.sh("setsid -f chromedriver --port=9515 >/dev/null 2>&1");
    eventually("it listens", || w.sh("ss -Hltn").contains(":9515"));
}

fn post_to_chromedriver(w: &World, path: &str, body: Value) -> String {
    // A reset leaves no trace, as if the minute for which the kernel keeps one had passed.
    let client = "import http.client, json, socket, struct, sys
driver = http.client.HTTPConnection('127.0.0.1', 9515); driver.connect()
driver.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))
driver.request('POST', '/session' + sys.argv[1], sys.argv[2])
print(json.load(driver.getresponse())['value']['sessionId'], end='')";
    let output = w.command("python3").args(["-c", client, path, &body.to_string()]).output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    stdout(&output)
}

fn webdriver_session(w: &World, debugging: &str) -> String {
    let options = json!({"args": ["--headless=new", "--no-sandbox", debugging]});
    post_to_chromedriver(w, "", json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}}))
}

#[test]
fn a_listening_driver_with_its_browser_on_a_pipe_must_be_seen_idle() {
    as_root(|w| {
        start_chromedriver(w);
        let session = webdriver_session(w, "--remote-debugging-pipe");
        for _ in 0..2 {
            std::thread::sleep(Duration::from_secs(4));
            let command = json!({"script": "return {sessionId: 1}", "args": []});
            post_to_chromedriver(w, &format!("/{session}/execute/sync"), command);
            w.json(&[]).assert(&["keep too_young none"]);
        }
        eventually("it is reaped", || w.json(&[]).all() == [STRAY]);
    });
}

#[test]
fn a_quiet_pipe_says_nothing_of_a_second_browser_on_a_port() {
    as_root(|w| {
        start_chromedriver(w);
        webdriver_session(w, "--remote-debugging-pipe");
        webdriver_session(w, "--remote-debugging-port=9222");
        let verdict = || said(w.json(&[]).launches().iter().find(|launch| launch["kind"] == "browser").unwrap());
        let job = w.idler("connect=127.0.0.1:9222");
        for _ in 0..2 {
            assert_eq!(verdict(), "keep client_connected none");
            std::thread::sleep(Duration::from_secs(4));
        }
        assert_eq!(verdict(), "keep client_connected none");
        job.kill();
        assert_eq!(verdict(), "keep too_young none");
    });
}

#[test]
fn the_artifacts_of_a_playwright_that_has_renamed_itself_stay() {
    as_root(|w| {
        w.configure(EAGER);
        let script = crate::support::producers::playwright_script("[]")
            .replace(".launch(", ".launchPersistentContext('/home/root/p', ");
        let _script = Script::start(w.tool("node").args(["-e", &format!("process.title = 'next-server'; {script}")]));
        w.sweep(&[]).assert(&[DRIVEN; 2]);
    });
}
