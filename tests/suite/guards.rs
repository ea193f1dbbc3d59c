//! The checks behind the judge: each must hold by itself, when something changes after the verdict.

use crate::prelude::*;
use crate::support::producers::EAGER;

#[test]
fn a_record_or_folder_that_is_replaced_during_the_teardown_stays() {
    as_each_user(|w| {
        let (rewritten, renamed) = (w.orphan("on-term=. /tmp/rewrite"), w.orphan("on-term=. /tmp/rename"));
        write("/tmp/rewrite", format!("echo >>{:?}", rewritten.record));
        write(
            "/tmp/rename",
            format!("cp -p {0:?} /home/*/.hermes/copy; mv /home/*/.hermes/copy {0:?}", renamed.record)
                .replace("/home/*", w.home.to_str().unwrap()),
        );
        std::thread::sleep(Duration::from_millis(20));
        w.json(&[]).assert(&[REAPED; 2]);
        assert_eq!([rewritten.left(), renamed.left()], [[false, false, true]; 2]);
        w.json(&[]).assert(&[CLEARED; 2]);

        let swapped = w.orphan("on-term=. /tmp/swap");
        write(
            "/tmp/swap",
            format!("mv {0:?} /home/*/.hermes/moved; cp -r /home/*/.hermes/moved {0:?}", swapped.dir)
                .replace("/home/*", w.home.to_str().unwrap()),
        );
        assert!(w.json(&[]).to_string().contains("it was replaced") && swapped.left() == [false, true, true]);
    });
}

#[test]
fn a_record_that_others_can_reach_by_another_name_is_unsafe() {
    as_plain_user(|w| {
        let leak = w.orphan("");
        chmod(&leak.record, 0o666);
        fs::hard_link(&leak.record, w.home.join("alias")).unwrap();
        w.sweep(&[]).assert(&["refuse unsafe_record none"]);
        fs::remove_file(w.home.join("alias")).unwrap();
        w.sweep(&[]).assert(&[REAPED]);
    });
}

#[test]
fn a_temp_root_must_be_ours_or_sticky_and_roots() {
    as_plain_user(|w| {
        w.configure(EAGER);
        for (index, (owner, mode, is_trusted)) in [
            ("ada", "700", true),
            ("ada", "775", true),
            ("ada", "1777", true),
            ("root", "1777", true),
            ("ada", "777", false),
            ("root", "777", false),
            ("bob", "1777", false),
        ]
        .into_iter()
        .enumerate()
        {
            let root = format!("/run/temp{index}");
            root_sh(&format!("install -d -o {owner} -g {owner} -m {mode} {root}"));
            let profile = private_dir(format!("{root}/puppeteer_dev_profile-Ab12Cd"));
            let report = Report::of(w.reaper_command(&["--json"]).env("TMPDIR", root));
            assert_eq!(
                (!exists(profile), report.problems().is_empty()),
                (is_trusted, is_trusted),
                "{owner} {mode}: {report}"
            );
        }
    });
}

#[test]
fn neither_reaper_nor_an_ancestor_is_signalled_when_a_record_names_it() {
    as_each_user(|w| {
        for shell in ["reaper --json; true", "exec reaper --json"] {
            let script = format!("sleep 600 >/dev/null & reaper track --owner $! --pid $$ >&2; kill $!; wait; {shell}");
            let report = Report::of(w.command("sh").args(["-c", &script]));
            assert!(report.all().contains(&"keep protected none".to_owned()), "{report}");
        }
    });
}

#[test]
fn a_browser_that_shows_no_command_line_is_refused() {
    as_root(|w| {
        let dir = ephemeral_dir(&w.hermes(), w.dead());
        let blank = Proc::announced_by(std::os::unix::process::CommandExt::arg0(&mut w.standin("browser", ""), ""));
        let leak = Leak::record(&w.hermes(), w.dead(), blank, dir);
        w.sweep(&[]).assert(&["refuse unknown none"]);
        assert!(leak.is_untouched());
    });
}

#[test]
fn a_record_that_goes_while_it_is_being_read_is_no_refusal() {
    as_root(|w| {
        let leak = w.launch("");
        fs::remove_dir_all(&leak.dir).unwrap();
        let mut vanishing = w.command("strace");
        vanishing
            .args(["-fqq", "-o", "/dev/null", "-e", "inject=openat:error=ENOENT", "-P"])
            .arg(leak.record.file_name().unwrap());
        Report::of(vanishing.args(["reaper", "--dry-run", "--json"])).assert(&[]);
    });
}

#[test]
fn a_folder_that_has_become_a_symlink_to_itself_is_not_opened() {
    as_root(|w| {
        let leak = w.orphan("on-term=. /tmp/swap");
        write("/tmp/swap", format!("mv {0:?} /home/root/moved; ln -s /home/root/moved {0:?}", leak.dir));
        let report = w.json(&[]);
        assert!(
            report.to_string().contains("the folder stays") && exists(w.home.join("moved/Default/Cookies")),
            "{report}"
        );
    });
}

#[test]
fn a_log_goes_though_its_process_wrote_to_it_while_stopping() {
    as_root(|w| {
        let (owner, log) = (w.dead(), w.hermes().join("cache/browser-use/lightpanda/a.log"));
        let mut command = w.standin("lightpanda", &format!("on-term=echo bye >>{}", log.display()));
        let server = Proc::announced_by(command.args(["serve", "--host", "127.0.0.1", "--port", "9001"]));
        let record = json!({"pid": server.pid, "port": 9001, "owner_pid": owner.pid, "start_time": server.start});
        write(log.with_extension("json"), record.to_string());
        write(&log, "");
        backdate(&log, "1 minute ago");
        w.sweep(&[]).assert(&[REAPED]);
        assert!(!exists(log));
    });
}

#[test]
fn a_socket_folder_goes_though_emptying_it_changed_its_time() {
    as_root(|w| {
        let (leak, sockets) = (w.litter(), private_dir("/tmp/org.chromium.Chromium.abcdef"));
        std::os::unix::net::UnixListener::bind(sockets.join("SingletonSocket")).unwrap();
        symlink(sockets.join("SingletonSocket"), leak.dir.join("SingletonSocket")).unwrap();
        backdate(&sockets, "1 minute ago");
        w.sweep(&[]).assert(&[CLEARED]);
        assert!(!exists(sockets));
    });
}
