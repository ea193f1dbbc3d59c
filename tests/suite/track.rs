//! `reaper track`, and records that other programs write.

use std::process::Stdio;

use crate::prelude::*;
use crate::support::world::PROJECT;

pub fn track(w: &World, owner: Proc, more: &[&str]) -> String {
    let output = w.reaper(&[&["track", "--owner", &owner.pid.to_string()], more].concat());
    assert!(output.status.success(), "{}", stderr(&output));
    stdout(&output).trim().to_owned()
}

pub fn records(w: &World) -> PathBuf {
    w.ledger().with_file_name("records")
}

#[test]
fn a_launch_goes_when_its_last_owner_has() {
    as_each_user(|w| {
        let (owners, server, dir) = ([w.idler(""), w.idler("")], w.idler("child"), private_dir("/tmp/job é"));
        let (family, id) = (
            server.family(),
            track(
                w,
                owners[0],
                &[&owners[1].pid.to_string(), "--pid", &server.pid.to_string(), "--dir", "/tmp/job é/"],
            ),
        );
        owners[0].kill();
        assert_eq!(w.sweep(&[]).assert(&["keep owner_alive none"]).launches()[0]["id"], id);
        owners[1].kill();
        w.sweep(&[]).assert(&[REAPED]);
        assert!(family.iter().all(|member| !member.is_alive()) && !exists(dir) && names_in(records(w)).is_empty());
    });
}

#[test]
fn untrack_withdraws_it_and_the_daemon_sees_a_new_one() {
    as_root(|w| {
        let (daemon, owner) = (w.daemon(""), w.idler(""));
        let (withdrawn, tracked) = (private_dir("/tmp/a"), private_dir("/var/tmp/b"));
        let id = track(w, owner, &["--dir", "/tmp/a"]);
        track(w, owner, &["--dir", "/var/tmp/b"]);
        assert_eq!([0; 2].map(|_| w.reaper(&["untrack", &id]).status.code()), [Some(0), Some(2)]);
        daemon.await_watch(owner);
        owner.kill();
        eventually("it is reaped", || !exists(&tracked));
        assert!(exists(withdrawn));
    });
}

#[test]
fn a_folder_put_in_its_place_is_safe_even_with_the_same_inode() {
    as_root(|w| {
        w.sh("truncate -s 8M /run/disk; mkfs.ext4 -q -I 256 /run/disk; mount -o loop /run/disk /var/tmp; chmod 1777 /var/tmp");
        let (owner, dir) = (w.idler(""), private_dir("/var/tmp/job"));
        let inode = w.sh("stat -c %i /var/tmp/job");
        track(w, owner, &["--dir", "/var/tmp/job"]);
        assert_eq!(w.sh("rmdir /var/tmp/job; mkdir /var/tmp/job; stat -c %i /var/tmp/job"), inode);
        owner.kill();
        w.sweep(&[]).assert(&[REAPED]);
        assert!(exists(dir));
    });
}

#[test]
fn only_a_clearly_disposable_folder_and_a_live_process_are_accepted() {
    as_plain_user(|w| {
        w.sh("mkdir -p /tmp/home /tmp/mine /tmp/a/b /tmp/.config /tmp/chromium /tmp/tmux-1000 ~/.config/chromium ~/work; ln -s ~/work /tmp/link; touch /tmp/file");
        World::of("bob").sh("mkdir /tmp/bobs");
        let dirs = [
            "/",
            "/tmp",
            "/tmp/",
            "/tmp/..",
            "",
            "/home/ada",
            "/home/ada/work",
            "/home/ada/.config/chromium",
            "/tmp/a/b",
            "/tmp/.config",
            "/tmp/chromium",
            "/tmp/tmux-1000",
            "/tmp/link",
            "/tmp/link/",
            "/tmp/file",
            "/tmp/bobs",
            "/tmp/missing",
        ];
        let with_variable = [
            ("/tmp/home", "HOME", "/tmp/home"),
            ("/tmp/mine", "TMPDIR", "/tmp/mine"),
            ("/home/ada/work", "TMPDIR", "/home/ada"),
            ("/home/ada/.config/chromium", "TMPDIR", "/home/ada/.config"),
            ("/tmp/a", "XDG_CONFIG_HOME", "/tmp/a/b"),
        ];
        for (dir, name, value) in dirs.map(|dir| (dir, "UNUSED", "")).into_iter().chain(with_variable) {
            let output = w.reaper_command(&["track", "--owner", "1", "--dir", dir]).env(name, value).output().unwrap();
            assert!(output.status.code() == Some(2) && stderr(&output).contains("--dir"), "{dir}: {}", stderr(&output));
        }
        let (dead, bobs) = (w.dead().pid.to_string(), World::of("bob").idler("").pid.to_string());
        for flags in [
            [&dead, "--dir", "/tmp/mine"],
            ["1", "--pid", &dead],
            ["1", "--pid", "1"],
            ["1", "--pid", &bobs],
            ["1", "--remote", "aws:1"],
            ["1", "--remote", "firecrawl:.."],
        ] {
            assert_eq!(w.reaper(&[&["track", "--owner"], &flags[..]].concat()).status.code(), Some(2), "{flags:?}");
        }
        assert!(names_in(records(w)).is_empty());
    });
}

#[test]
fn a_sweep_checks_a_records_folder_again_and_leaves_a_newer_format() {
    as_each_user(|w| {
        let (owner, precious) = (w.dead(), private_dir(w.home.join("work")));
        let inode: u64 = w.sh("stat -c %i ~/work").trim().parse().unwrap();
        let record = json!({"version": 1, "ns": namespace(), "owners": [{"pid": owner.pid, "start_time": owner.start}], "tmpdir": w.home, "dirs": [{"path": precious, "inode": inode, "born_by": 9e9}]});
        write(private_dir(records(w)).join("a.json"), record.to_string());
        for (index, (key, value)) in [
            ("version", json!(2)),
            ("owners", json!([])),
            ("processes", json!([{"pid": 1, "start_time": 1}])),
            ("run", json!({"mark": 1024, "since": 0})),
        ]
        .into_iter()
        .enumerate()
        {
            let mut flawed = record.clone();
            flawed[key] = value;
            write(records(w).join(format!("{index}.json")), flawed.to_string());
        }
        w.sweep(&[]).assert(&[&["refuse bad_record none"; 4][..], &["refuse outside_root none"]].concat());
        assert!(exists(precious));
    });
}

#[test]
fn the_manuals_examples_write_records_that_work() {
    as_plain_user(|w| {
        let manual = fs::read_to_string(format!("{PROJECT}/docs/records.md")).unwrap();
        let languages = [
            ("bash", ["bash", "-ec"], "echo $$; sleep 600"),
            ("python", ["python3", "-c"], "print(os.getpid(), flush=True); time.sleep(600)"),
            ("js", ["node", "-e"], "console.log(process.pid); setInterval(Date, 1e3)"),
        ];
        for (language, [program, flag], stay) in languages {
            let example = manual.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0;
            assert!(example.lines().count() <= 10);
            let owner = Proc::announced_by(w.command(program).args([flag, &format!("{example}{stay}")]));
            let dir = w.sweep(&[]).assert(&["keep owner_alive none"]).launches()[0]["dir"].as_str().unwrap().to_owned();
            owner.kill();
            w.sweep(&[]).assert(&[REAPED]);
            assert!(!exists(dir));
        }
    });
}

#[test]
fn a_child_with_a_live_owner_of_its_own_keeps_its_tree() {
    as_root(|w| {
        let (owners, parent) = ([w.idler(""), w.idler("")], w.idler("child"));
        track(w, owners[0], &["--pid", &parent.pid.to_string()]);
        track(w, owners[1], &["--pid", &parent.children()[0].pid.to_string()]);
        owners[0].kill();
        w.sweep(&[]).assert(&["keep owner_alive none"; 2]);
        assert_eq!(parent.family().len(), 2);
    });
}

#[test]
fn a_record_from_another_pid_namespace_stays_however_long_its_folder_is_quiet() {
    as_each_user(|w| {
        let (owner, dir) = (w.idler(""), private_dir("/tmp/job"));
        track(w, owner, &["--dir", "/tmp/job"]);
        let record = records(w).join(&names_in(records(w))[0]);
        let mut fields: Value = serde_json::from_slice(&fs::read(&record).unwrap()).unwrap();
        fields["ns"] = format!("1{}", fields["ns"].as_str().unwrap()).into();
        write(&record, fields.to_string());
        [&record, &dir].into_iter().for_each(|path| backdate(path, "2 days ago"));
        w.sweep(&[]).assert(&["refuse foreign none"]);
        assert!(exists(&dir));
    });
}

#[test]
fn the_filter_behind_a_tracked_server_finishes_its_log() {
    as_each_user(|w| {
        let filter = "{ tail -1; sleep 0.5; echo SAVED; }";
        let on_a_fifo = format!("mkfifo fifo; ( ({filter}) <fifo >draft && mv draft log) & exec >fifo");
        for opening in [format!("exec > >({filter} >log)"), on_a_fifo] {
            let script = format!("cd; echo $$; {opening}; seq 1000; touch written; exec sleep 601");
            let (owner, server) = (w.idler(""), Proc::announced_by(w.command("bash").args(["-c", &script])));
            eventually("it has written", || exists(w.home.join("written")));
            track(w, owner, &["--pid", &server.pid.to_string()]);
            owner.kill();
            w.sweep(&[]).assert(&[REAPED]);
            assert_eq!(w.sh("cd; cat log; rm log written"), "1000\nSAVED\n", "{opening}");
        }
    });
}

#[test]
fn a_filter_gets_a_grace_of_its_own_behind_a_server_that_is_slow_and_hides_its_descriptors() {
    as_each_user(|w| {
        let server = "import ctypes, signal, sys, time; ctypes.CDLL(None).prctl(4, 0)
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(2), sys.exit())); open('up', 'w'); time.sleep(601)";
        write(w.home.join("server.py"), server);
        let script = "cd; echo $$; exec > >(cat; sleep 2; touch saved); exec python3 server.py";
        let (owner, server) = (w.idler(""), Proc::announced_by(w.command("bash").args(["-c", script])));
        eventually("it is up", || exists(w.home.join("up")));
        track(w, owner, &["--pid", &server.pid.to_string()]);
        owner.kill();
        w.sweep(&["--grace", "3s"]).assert(&[REAPED]);
        assert!(exists(w.home.join("saved")));
    });
}

#[test]
fn a_filter_finishes_though_the_tracked_process_holds_its_input_too() {
    as_each_user(|w| {
        let server = "sh -c 'echo SAVED; touch written; exec sleep 601'";
        for opening in [format!("exec 7< <({server}); gzip <&7"), format!("exec < <({server}); gzip")] {
            let script = format!("cd; echo $$; {opening} >log; exit 1");
            let (owner, parent) = (w.idler(""), Proc::announced_by(w.command("bash").args(["-c", &script])));
            let has_begun = || everyone().iter().any(|process| process.command_line() == "gzip ");
            eventually("both run", || exists(w.home.join("written")) && has_begun());
            track(w, owner, &["--pid", &parent.pid.to_string()]);
            owner.kill();
            w.sweep(&[]).assert(&[REAPED]);
            assert_eq!(w.sh("cd; zcat <log; rm written"), "SAVED\n", "{opening}");
        }
    });
}

/// Sweeps a dead job that tracked `dir`. Its server stays in the middle of stopping until `~/go` exists.
fn begin_a_slow_teardown(w: &World, dir: &str) -> std::process::Child {
    let server = "trap 'touch asked; until [ -e go ]; do sleep 0.01; done; exit' TERM; echo $$; sleep 601 & wait";
    let server = Proc::announced_by(w.command("sh").args(["-c", &format!("cd; rm -f asked go; {server}")]));
    let owner = w.idler("");
    track(w, owner, &["--pid", &server.pid.to_string(), "--dir", dir]);
    owner.kill();
    let sweep = w.reaper_command(&["--grace", "30s"]).stdout(Stdio::null()).spawn().unwrap();
    eventually("the server has been asked", || exists(w.home.join("asked")));
    sweep
}

#[test]
fn a_folder_that_a_retry_tracks_while_the_old_server_stops_stays_for_as_long_as_its_new_owner() {
    as_each_user(|w| {
        for (retrys_folder, is_kept) in [("/tmp/work", true), ("/tmp/work/inner", true), ("/tmp/work2", false)] {
            w.sh(&format!("mkdir -p /tmp/work {retrys_folder}; touch /tmp/work/data"));
            let (mut sweep, owner) = (begin_a_slow_teardown(w, "/tmp/work"), w.idler(""));
            let mut retry = w.reaper_command(&["track", "--owner", &owner.pid.to_string(), "--dir", retrys_folder]);
            retry.env("TMPDIR", Path::new(retrys_folder).parent().unwrap()).stdout(Stdio::null());
            let mut retry = retry.spawn().unwrap();
            eventually("it has a record", || {
                names_in(records(w)).iter().filter(|it| it.ends_with(".json")).count() == 2
            });
            w.sh("touch ~/go");
            sweep.wait().unwrap();
            assert!(retry.wait().unwrap().success());
            w.sweep(&[]);
            assert_eq!(exists("/tmp/work/data"), is_kept, "{retrys_folder}");
            owner.kill();
            w.sweep(&[]);
            assert_eq!((names_in("/tmp"), names_in(records(w))), (vec![], vec![]), "{retrys_folder}");
        }
    });
}

#[test]
fn track_fails_for_a_folder_that_a_sweep_is_already_deleting() {
    as_each_user(|w| {
        let (dir, owner) = (private_dir("/tmp/work"), w.idler(""));
        w.sweep(&[]);
        let sweeps_lock = fs::File::open(w.ledger().parent().unwrap()).unwrap();
        sweeps_lock.lock().unwrap();
        let mut retry = w.reaper_command(&["track", "--owner", &owner.pid.to_string(), "--dir", "/tmp/work"]);
        let retry = retry.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        eventually("it has a record", || {
            exists(records(w)) && names_in(records(w)).iter().any(|it| it.ends_with(".json"))
        });
        fs::remove_dir(dir).unwrap();
        drop(sweeps_lock);
        let output = retry.wait_with_output().unwrap();
        assert_eq!((output.status.code(), stdout(&output), names_in(records(w))), (Some(1), String::new(), vec![]));
        assert!(stderr(&output).contains("/tmp/work: it was removed meanwhile"), "{}", stderr(&output));
    });
}

#[test]
fn a_folder_that_is_made_anew_with_the_same_inode_while_the_old_server_stops_stays() {
    as_root(|w| {
        w.sh("truncate -s 8M /run/disk; mkfs.ext4 -q -I 256 /run/disk; mount -o loop /run/disk /var/tmp; chmod 1777 /var/tmp");
        let before = w.sh("mkdir /var/tmp/work; stat -c %i /var/tmp/work; sleep 0.02");
        let mut sweep = begin_a_slow_teardown(w, "/var/tmp/work");
        assert_eq!(w.sh("cd /var/tmp; rmdir work; mkdir work; touch work/data; stat -c %i work"), before);
        w.sh("touch ~/go");
        sweep.wait().unwrap();
        w.sweep(&[]);
        assert_eq!((exists("/var/tmp/work/data"), names_in(records(w))), (true, vec![]));
    });
}

#[test]
fn a_live_owner_keeps_whatever_folder_is_now_at_its_path() {
    as_root(|w| {
        w.sh("cd /run; mkdir -p low/work up spare; chmod 1777 up");
        w.sh("cd /run; mount -t overlay -o lowerdir=low,upperdir=up,workdir=spare overlay /var/tmp");
        for (first, change, second) in [
            // The first write copies it up from the lower layer, with a new birth time.
            ("/var/tmp/work", "true", "/var/tmp/work"),
            ("/tmp/work", "rmdir /tmp/work; mkdir /tmp/work", "/tmp/work"),
            ("/tmp/work/inner", "rm -r /tmp/work; mkdir -p /tmp/work/inner", "/tmp/work"),
        ] {
            let (lasting, brief) = (w.idler(""), w.idler(""));
            w.sh(&format!("mkdir -p {first}"));
            let mut command = w.reaper_command(&["track", "--owner", &lasting.pid.to_string(), "--dir", first]);
            assert!(command.env("TMPDIR", Path::new(first).parent().unwrap()).output().unwrap().status.success());
            w.sh(&format!("sleep 0.02; {change}; touch {first}/data"));
            track(w, brief, &["--dir", second]);
            brief.kill();
            w.sweep(&[]).assert(&["keep owner_alive none"; 2]);
            assert!(exists(format!("{first}/data")), "{first}");
            lasting.kill();
            w.sweep(&[]).assert(&[REAPED; 2]);
            assert!(!exists(second), "{first}");
        }
    });
}
