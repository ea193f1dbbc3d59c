//! The commands and their output.

use crate::prelude::*;

#[test]
fn a_dry_run_changes_no_name_mode_or_time_and_sends_no_signal() {
    as_each_user(|w| {
        let leaks = [w.orphan("listen,decoy=/tmp/signals"), w.launch(""), w.litter(), w.shared_orphan("shared")];
        ephemeral_dir(&w.hermes(), w.dead());
        write(w.hermes().join(RECORDS).join("junk.json"), "junk");
        World::of("root");
        let paths = w.sh("find /home /tmp /var/tmp");
        let listing =
            || stdout(&w.command("stat").args(["-c", "%n %a %x %y %z"]).args(paths.lines()).output().unwrap());
        backdate("/home", "2 days ago");
        let before = listing();
        for args in [
            &["--dry-run"][..],
            &["--dry-run", "sweep", "--json"],
            &["status"],
            &["ps"],
            &["explain", leaks[0].dir.to_str().unwrap()],
        ] {
            assert!(w.reaper(args).status.success());
        }
        assert_eq!(listing(), before);
        assert_eq!(w.sh("find /home /tmp /var/tmp"), paths);
        assert!(leaks[0].is_untouched() && fs::read("/tmp/signals").unwrap().is_empty());
    });
}

#[test]
fn exit_code_says_whether_there_is_something_to_reap() {
    as_root(|w| {
        let leak = w.launch("");
        assert_eq!(w.json(&["--dry-run", "--exit-code"]).code, 0);
        leak.owner.kill();
        assert_eq!(w.json(&["--dry-run", "--exit-code"]).code, 3);
        w.json(&["--dry-run"]).assert(&["reap owner_dead planned"]);
    });
}

#[test]
fn policies_come_from_the_system_file_the_users_file_and_the_flags() {
    as_root(|w| {
        let leak = w.orphan("");
        write(
            "/etc/reaper/config.toml",
            "[sources]\nhermes = 'off'\ntracked = 'off'\nagent-browser = 'off'\nbrowser-harness = 'off'\nstrays = 'off'",
        );
        w.sweep(&[]).assert(&[]);
        w.configure("sources.hermes = 'report'");
        w.sweep(&[]).assert(&["reap owner_dead reported"]);
        assert!(leak.is_untouched() && stdout(&w.reaper(&["-n"])).ends_with("run: reaper --source hermes=reap\n"));
        w.sweep(&["--source", "hermes=reap"]).assert(&[REAPED]);
    });
}

#[test]
fn the_table_fits_80_columns_and_outside_text_stays_text() {
    as_root(|w| {
        assert!(stdout(&w.reaper(&[])).starts_with("Nothing to reap.\nLooked in: "));
        let home = w.home.join(format!("\x1b[2J{}", "漢".repeat(60)));
        [w.dead(), w.dead(), w.idler("")].into_iter().for_each(|owner| drop(w.launch_in(&home, owner, "child")));
        write(home.join(RECORDS).join(format!("\x1b]0;{}\n.json", "x".repeat(200))), "junk");
        let table = stdout(&w.reaper(&["--dry-run", "--home", home.to_str().unwrap()]));
        assert!(
            table.lines().all(|line| unicode_width::UnicodeWidthStr::width(line) <= 80) && !table.contains('\x1b'),
            "{table}"
        );
        assert_eq!(
            table.split_whitespace().take(7).collect::<Vec<_>>(),
            ["VERDICT", "PID", "PROGRAM", "OWNER", "CPU", "MEMORY", "DISK"]
        );
        assert!(table.contains("\nWould reap 2 browsers: 4 processes, "), "{table}");
    });
}

#[test]
fn colour_needs_a_terminal_and_a_closed_pipe_is_no_error() {
    as_root(|w| {
        w.orphan("");
        let in_terminal = |setting: &str| w.sh(&format!("{setting} script -qec 'reaper --dry-run' /dev/null"));
        assert!(in_terminal("TERM=xterm").contains("\x1b[") && !in_terminal("TERM=xterm NO_COLOR=1").contains("\x1b["));
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = w.reaper_command(&["--dry-run"]).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty());
    });
}

#[test]
fn explain_finds_a_launch_by_pid_path_or_id() {
    as_each_user(|w| {
        let leak = w.launch("listen,child");
        let id = w.json(&["--dry-run"]).launches()[0]["id"].as_str().unwrap().to_owned();
        let paths = [&leak.record, &leak.dir.join("Default")].map(|path| path.display().to_string());
        for name in
            [id.clone(), leak.browser.pid.to_string(), leak.browser.children()[0].pid.to_string()].iter().chain(&paths)
        {
            let words = stdout(&w.reaper(&["explain", name]));
            assert!(
                words.starts_with(&id)
                    && words.contains("keep (owner_alive)")
                    && words.contains("when its owners have exited"),
                "{words}"
            );
        }
        leak.owner.kill();
        let checks = w.json(&["explain", &id]).launches()[0]["checks"].to_string();
        assert!(
            checks.contains("is dead") && checks.contains("no client is connected") && leak.is_untouched(),
            "{checks}"
        );
        assert_eq!(w.reaper(&["explain", "99999"]).status.code(), Some(1));
    });
}

#[test]
fn a_row_without_a_pid_names_its_folder_and_its_sessions() {
    as_root(|w| {
        let owner = w.idler("");
        write("/tmp/job/data", "data");
        crate::track::track(w, owner, &["--dir", "/tmp/job", "--remote", "firecrawl:a1"]);
        owner.kill();
        let table = stdout(&w.reaper(&["--dry-run"]));
        assert!(table.contains("  /tmp/job, firecrawl:a1: its last owner is dead\n"), "{table}");
        assert!(table.contains("Would reap 1 launch: 4.1 kB of disk, 1 cloud session.\n"), "{table}");
    });
}

#[test]
fn the_suggested_command_is_this_one_with_another_policy() {
    as_root(|w| {
        write("/tmp/puppeteer_dev_chrome_profile-Ab12Cd/Default/Cookies", "");
        assert_eq!(w.json(&["--dry-run", "--exit-code"]).code, 0);
        assert_eq!(w.json(&["--dry-run", "--exit-code", "--min-age", "0s"]).code, 3);
        let table = w.sh("/run/bin/reaper -n --source strays=report --source hermes=off --min-age 0s");
        assert!(
            table.ends_with("run:\n  /run/bin/reaper --source hermes=off --min-age 0s --source strays=reap\n"),
            "{table}"
        );
    });
}

#[test]
fn explain_says_how_to_look_at_another_users_process() {
    as_root(|w| {
        let pid = World::of("ada").idler("").pid.to_string();
        assert!(
            stderr(&w.reaper(&["explain", &pid])).ends_with(&format!("Run: sudo reaper explain --all-users {pid}\n"))
        );
    });
}
