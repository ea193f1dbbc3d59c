//! Real Chromium, as root and as a plain user with its sandbox on.

use crate::prelude::*;

#[test]
fn an_orphan_goes_whole_and_its_neighbour_stays() {
    as_each_user(|w| {
        w.sh("ssh-agent -a ~/agent.sock >/dev/null");
        let healthy = w.real_launch(&w.hermes().join("profiles/work"));
        let (handlers, before) = (running("crashpad_handler"), everyone());
        let leak = w.real_launch(&w.hermes());
        let sockets = socket_folder(&leak.dir);
        assert!(running("crashpad_handler").len() > handlers.len());
        leak.owner.kill();

        let report = w.sweep(&[]);
        report.assert(&["keep owner_alive none", REAPED]);
        let proof = &report.at(&leak.record)["proof"];
        assert!(proof["proved"] == true && proof["forced"] == 0 && proof["strays"].as_u64() >= Some(2), "{report}");
        assert!(leak.is_gone() && !exists(sockets));
        let newcomers: Vec<_> = everyone().into_iter().filter(|process| !before.contains(process)).collect();
        assert!(newcomers.iter().all(|process| healthy.browser.family().contains(process)), "{newcomers:?}");
        assert!(
            healthy.is_untouched()
                && exists(socket_folder(&healthy.dir))
                && handlers.iter().all(|handler| handler.is_alive())
        );
    });
}

#[test]
fn stopped_helpers_and_crash_handlers_are_forced() {
    as_each_user(|w| {
        let leak = w.real_launch(&w.hermes());
        leak.owner.kill();
        running("/chromium")
            .iter()
            .filter(|&&process| process != leak.browser)
            .for_each(|helper| helper.signal(Signal::SIGSTOP));
        w.sweep(&["--grace", "500ms"]).assert(&[REAPED]);
        assert_eq!(running("/chromium"), []);
        assert!(leak.is_gone() && names_in("/tmp").is_empty(), "{:?}", names_in("/tmp"));
    });
}

#[test]
fn a_killed_browser_leaves_files_that_go_even_when_its_pid_is_reused() {
    as_each_user(|w| {
        let leak = w.real_launch(&w.hermes());
        let sockets = socket_folder(&leak.dir);
        leak.owner.kill();
        leak.browser.kill();
        eventually("its helpers have exited", || running("/chromium").is_empty());
        let newcomer = w.reuse_pid(leak.browser, "");
        w.sweep(&[]).assert(&[CLEARED]);
        assert!(leak.is_gone() && !exists(sockets) && newcomer.is_alive());
    });
}

#[test]
fn a_devtools_client_keeps_it_until_it_leaves() {
    as_each_user(|w| {
        let leak = w.real_launch(&w.hermes());
        let client = w.idler(&format!("connect=127.0.0.1:{}", devtools_port(&leak.dir)));
        leak.owner.kill();
        w.sweep(&[]).assert(&["keep client_connected none"]);
        assert!(leak.is_untouched());
        client.kill();
        w.sweep(&[]).assert(&[REAPED]);
    });
}

#[test]
fn a_copied_profile_does_not_cost_the_original_its_singleton_socket() {
    as_plain_user(|w| {
        let original = private_dir(w.home.join("real"));
        let desktop = w.chromium(&original);
        let copy = w.litter();
        symlink(fs::read_link(original.join("SingletonSocket")).unwrap(), copy.dir.join("SingletonSocket")).unwrap();
        w.sweep(&[]).assert(&["keep recently_used none", CLEARED]);
        assert!(desktop.is_alive());
        assert_eq!(names_in(socket_folder(&original)), ["SingletonCookie", "SingletonSocket"]);
    });
}

#[test]
fn a_browser_in_another_namespace_is_seen_by_its_locks() {
    as_root(|w| {
        let leak = w.litter();
        let mut contained = w.command("unshare");
        contained
            .args([
                "--pid",
                "--fork",
                "--mount-proc",
                "sh",
                "-c",
                r#"mkdir /run/p; mount --bind "$0" /run/p; exec "$@""#,
            ])
            .arg(&leak.dir);
        let browser = w.chromium_command(Path::new("/run/p"));
        contained.arg("chromium").args(browser.get_args()).arg("--headless");
        w.start_chromium(&contained, &leak.dir);
        leak.set("ns", "1:other");
        w.sweep(&[]).assert(&["keep dir_in_use none"]);
    });
}

#[test]
fn the_demo_reaps_its_own_leak_and_touches_nothing_else() {
    as_each_user(|w| {
        let bystander = w.orphan("");
        w.pretender(crate::support::agents::OPENCODE, &["server:sleep 601"]).kill();
        let before = (everyone(), names_in(&w.home), names_in("/tmp"));
        for (path, kind) in [("/usr/bin:/bin", "a headless Chromium"), ("/nowhere", "a stand-in")] {
            let output = w.command("/run/bin/reaper").arg("demo").env("PATH", path).output().unwrap();
            let shown = stdout(&output);
            assert!(output.status.success() && shown.contains(kind), "{shown}{}", stderr(&output));
            assert!(
                ["Would reap 1 launch", "Reaped 1 launch", "demo agent, dead", "Reaped 1 server"]
                    .iter()
                    .all(|it| shown.contains(it)),
                "{shown}"
            );
            assert_eq!((everyone(), names_in(&w.home), names_in("/tmp")), before);
            assert!(bystander.is_untouched());
        }
    });
}

#[test]
fn hung_helpers_of_a_killed_browser_go_with_its_record() {
    as_each_user(|w| {
        let dir = ephemeral_dir(&w.hermes(), w.dead());
        let mut leading = w.command("setsid");
        leading.arg("chromium").args(w.chromium_command(&dir).get_args()).arg("--headless");
        let leak = Leak::record(&w.hermes(), w.dead(), w.start_chromium(&leading, &dir), dir);
        running("/usr/lib/chromium").iter().for_each(|process| process.signal(Signal::SIGSTOP));
        leak.browser.kill();
        w.sweep(&[]).assert(&[CLEARED]);
        assert!(leak.is_gone() && running("--type=").is_empty());
    });
}
