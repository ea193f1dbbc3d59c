//! What may have been meant to stay, what has no browser under it, and profiles that no table knows.

use crate::prelude::*;
use crate::strays::stray;
use crate::support::producers::EAGER;

#[test]
fn a_browser_on_its_users_profile_goes_only_by_name_and_when_idle_and_the_profile_stays() {
    as_each_user(|w| {
        w.configure(EAGER);
        let profile = private_dir(w.home.join("mine"));
        let browser = stray(w, &profile, "listen");
        w.sweep(&["--source", "leftovers=reap"]).assert(&["keep recently_used none"]);
        w.sweep(&["--idle-after", "0s"]).assert(&["reap idle reported"]);
        let client = w.client(&[], &devtools_port(&profile).to_string(), "");
        let eager = ["--idle-after", "0s", "--source", "all=reap"];
        w.sweep(&eager).assert(&["keep client_connected none"]);
        client.kill();
        assert_eq!(w.sweep(&eager).assert(&["reap idle reaped"]).at(&profile)["source"], "leftovers");
        assert!(!browser.is_alive() && exists(profile.join("DevToolsActivePort")));
    });
}

#[test]
fn the_daemon_of_playwrights_command_is_a_leftover_and_never_a_stray() {
    as_plain_user(|w| {
        w.configure(&format!("idle_after = '0s'\n{EAGER}"));
        let launch =
            json!({"browser": {"browserName": "chromium", "launchOptions": {"executablePath": "/usr/bin/chromium"}}});
        write(w.home.join(".playwright/cli.config.json"), launch.to_string());
        let cli = |words: &str| {
            let mut command = w.tool("node");
            command.current_dir(&w.home).args(["/run/tools/node_modules/playwright-core/cli.js", "cli"]);
            stdout(&command.args(words.split(' ')).output().unwrap())
        };
        cli("open about:blank");
        w.sweep(&[]).assert(&["reap idle reported"]);
        assert!(cli("eval 6*7").contains("42"));
        w.sweep(&["--source", "leftovers=reap", "--idle-after", "1h"]).assert(&["keep recently_used none"]);
        w.sweep(&["--source", "leftovers=reap"]).assert(&["reap idle reaped"]);
        assert!(running("cliDaemon").is_empty() && running("chromium").is_empty());
        assert!(names_in("/tmp").iter().all(|name| !name.starts_with("playwright")), "{:?}", names_in("/tmp"));
    });
}

#[test]
fn a_driver_with_nothing_under_it_is_a_stray_unless_it_is_held_or_used() {
    as_plain_user(|w| {
        w.configure(EAGER);
        for (driver, port) in [("chromedriver", "9515"), ("geckodriver", "4444")] {
            let script = format!("{driver} --port={port} >/dev/null 2>&1 & echo $$; wait");
            let shell = Proc::announced_by(w.command("sh").args(["-c", &script]));
            eventually("it listens", || w.sh("ss -ltn").contains(&format!("127.0.0.1:{port}")));
            let process = shell.children()[0];
            w.sweep(&[]).assert(&["keep owner_alive none"]);
            shell.kill();
            w.sweep(&["--min-age", "1h"]).assert(&["keep too_young none"]);
            let client = w.client(&[], port, "");
            w.sweep(&[]).assert(&["keep client_connected none"]);
            client.kill();
            assert_eq!(w.sweep(&[]).assert(&["reap stray reaped"]).launches()[0]["kind"], "driver");
            assert!(!process.is_alive());
        }
    });
}

#[test]
fn a_dead_profile_of_an_unknown_name_is_listed_with_its_size_and_kept() {
    as_each_user(|w| {
        w.configure("min_age = '0s'\nidle_after = '0s'\nsources.all = 'reap'");
        let dead =
            ["/tmp/tmpa1b2c3d4/Local State", "/tmp/my firefox/compatibility.ini", "/tmp/uc_profile1/Local State"];
        dead.iter().for_each(|marker| write(marker, vec![b' '; 8192]));
        write("/tmp/notes/Default", "");
        let report = w.json(&["--dry-run"]);
        assert!(report.launches().iter().all(|it| it["disk_bytes"].as_u64() >= Some(8192)), "{report}");
        w.sweep(&[]).assert(&["keep partial_match none"; 3]);
        assert!(dead.iter().all(exists));
    });
}

#[test]
fn a_profile_one_level_down_goes_with_its_folder_once_that_is_unlocked() {
    as_plain_user(|w| {
        w.configure(EAGER);
        let folder = private_dir("/tmp/browser-use-chrome-a1_b2c3d");
        let browser = w.chromium(&private_dir(folder.join("profile")));
        let sockets = socket_folder(&folder.join("profile"));
        let owner = w.idler(&format!("flock={}/.owner", folder.display()));
        w.json(&[]);
        assert!(exists(folder.join("profile/Default")));
        owner.kill();
        w.json(&[]);
        assert!(!browser.is_alive() && !exists(&folder) && !exists(sockets));
    });
}

#[test]
fn root_finds_the_profiles_in_a_snaps_own_temp_folder() {
    as_root(|w| {
        let profile = "/tmp/snap-private-tmp/snap.chromium/tmp/chromedp-runner1000000001";
        write(format!("{profile}/Default/Cookies"), "");
        root_sh("chmod 700 /tmp/snap-private-tmp; chmod 1777 /tmp/snap-private-tmp/snap.chromium/tmp");
        let eager = ["--source", "strays=reap", "--min-age", "0s"];
        assert_eq!(World::of("ada").sweep(&eager).assert(&[]).problems(), [""; 0]);
        let mount =
            "mount --bind /tmp/snap-private-tmp/snap.chromium/tmp /tmp; cd /tmp/chromedp*; echo $$; exec sleep 600";
        let snap = Proc::announced_by(w.command("unshare").args(["-m", "sh", "-c", mount]));
        w.sweep(&eager).assert(&["keep dir_in_use none"]);
        snap.kill();
        w.sweep(&eager).assert(&["reap stray_dir reaped"]);
        assert!(!exists(profile));
    });
}
