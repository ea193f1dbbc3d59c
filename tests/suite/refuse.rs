//! Incomplete or untrustworthy evidence, and the litter that must end all the same.

use std::os::unix::fs::lchown;

use crate::prelude::*;

const FOREIGN: &str = "refuse foreign none";

#[test]
fn a_record_without_a_fingerprint() {
    as_each_user(|w| {
        let leaks = [w.orphan(""), w.orphan("")];
        leaks[0].set("start_time", Value::Null);
        let without_key = fs::read_to_string(&leaks[1].record).unwrap().replace("\"start_time\"", "\"other\"");
        write(&leaks[1].record, without_key);
        w.sweep(&[]).assert(&["refuse no_fingerprint none"; 2]);
        assert!(leaks.iter().all(Leak::is_untouched));
    });
}

#[test]
fn a_process_with_another_profile_or_a_mere_mention() {
    as_each_user(|w| {
        let lines = [
            "--user-data-dir=DIR-other",
            "DIR",
            "-c|grep --user-data-dir=DIR",
            "--user-data-dir=DIR|--user-data-dir=/tmp",
            "--x--user-data-dir=DIR",
        ];
        let leaks = lines.map(|line| {
            let dir = ephemeral_dir(&w.hermes(), w.dead());
            let process = Proc::announced_by(
                w.standin("browser", "").args(line.replace("DIR", dir.to_str().unwrap()).split('|')),
            );
            Leak::record(&w.hermes(), w.dead(), process, dir)
        });
        w.sweep(&[]).assert(&["refuse argv_mismatch none"; 5]);
        assert!(leaks.iter().all(Leak::is_untouched));
    });
}

#[test]
fn another_users_process() {
    as_each_user(|w| {
        let dir = ephemeral_dir(&w.hermes(), w.dead());
        let leak = Leak::record(&w.hermes(), w.dead(), World::of("bob").browser(&dir, ""), dir);
        w.sweep(&[]).assert(&["refuse other_user none"]);
        assert!(leak.is_untouched());
    });
}

#[test]
fn another_users_child_is_not_signalled_even_by_root() {
    as_root(|w| {
        let script = "setpriv --reuid 1001 sh -c 'echo $PPID; exec sleep 600' & wait";
        let shell = w.scripted_orphan(script).browser;
        let theirs = shell.children()[0];
        let report = w.json(&["--grace", "100ms"]);
        assert!(report.code == 1 && report.to_string().contains("belongs to another user"), "{report}");
        assert!(theirs.is_alive() && !shell.is_alive());
    });
}

#[test]
fn a_folder_that_is_a_symlink_another_users_or_open_to_others() {
    as_each_user(|w| {
        for (index, (folder, flaw)) in [RECORDS, EPHEMERAL]
            .into_iter()
            .flat_map(|folder| ["link", "owner", "777", "775", "1777"].map(|flaw| (folder, flaw)))
            .enumerate()
        {
            let home = w.home.join(format!("home{index}"));
            let (leak, unrecorded) = (w.launch_in(&home, w.dead(), ""), ephemeral_dir(&home, w.dead()));
            let path = home.join(folder);
            match flaw {
                "link" => {
                    fs::rename(&path, home.join("moved")).and_then(|()| symlink(home.join("moved"), &path)).unwrap()
                }
                "owner" => privileged(|| lchown(&path, Some(1001), None)).unwrap(),
                mode => chmod(&path, u32::from_str_radix(mode, 8).unwrap()),
            }
            let report = w.sweep(&["--home", home.to_str().unwrap()]);
            report.assert(if folder == RECORDS { &[] } else { &["refuse unsafe_dir none"] });
            assert!(report.problems()[0].starts_with(&format!("unsafe_dir {} ", path.display())), "{report}");
            assert!(privileged(|| leak.is_untouched() && exists(unrecorded)), "{folder} {flaw}");
        }
    });
}

#[test]
fn modes_that_let_nobody_else_write_are_accepted() {
    as_each_user(|w| {
        chmod(w.orphan("").record, 0o664);
        w.sweep(&[]).assert(&[REAPED]);
        w.orphan("");
        [RECORDS, EPHEMERAL].iter().for_each(|folder| chmod(w.hermes().join(folder), 0o755));
        w.sweep(&[]).assert(&[REAPED]);
    });
}

#[test]
fn a_record_that_is_special_another_users_or_open_to_others() {
    as_each_user(|w| {
        let leaks = [(); 6].map(|()| w.orphan(""));
        fs::rename(&leaks[0].record, w.home.join("moved"))
            .and_then(|()| symlink(w.home.join("moved"), &leaks[0].record))
            .unwrap();
        w.sh(&format!("rm {0:?} {1:?}; mkfifo {0:?}; mkdir {1:?}", leaks[1].record, leaks[2].record));
        privileged(|| {
            lchown(&leaks[3].record, Some(1001), None).and_then(|()| lchown(&leaks[5].record, None, Some(1500)))
        })
        .unwrap();
        chmod(&leaks[4].record, 0o666);
        chmod(&leaks[5].record, 0o664);
        chmod(w.hermes().join(RECORDS), 0o755);
        backdate(w.hermes(), "1 day ago");
        let report = w.sweep(&[]);
        assert!(report.assert(&["refuse unsafe_record none"; 6]).to_string().contains(".json: it is a symlink"));
        assert!(leaks.iter().all(Leak::is_untouched));
    });
}

#[test]
fn a_field_of_the_wrong_kind_and_the_record_stays_for_ever() {
    as_each_user(|w| {
        let pids =
            [json!(true), json!("7"), json!(1.5), json!(0), json!(-1), json!(1), json!(1_u64 << 31), Value::Null]
                .map(|pid| ("pid", pid));
        let others = [
            ("owner_pid", json!(0)),
            ("start_time", json!("5")),
            ("owner_start_time", json!(-5)),
            ("user_data_dir", json!("relative")),
            ("ephemeral", json!("yes")),
        ];
        let leaks: Vec<_> =
            pids.into_iter().chain(others).map(|(key, value)| w.litter().set(key, value).clone()).collect();
        write(w.hermes().join(RECORDS).join("newer.json"), r#"{"format": 2}"#);
        backdate(w.hermes(), "1 year ago");
        w.sweep(&[]).assert(&["refuse bad_record none"; 14]);
        assert!(leaks.iter().all(|leak| leak.left() == [false, true, true]));
    });
}

#[test]
fn a_file_that_is_no_json_object_until_it_is_ten_minutes_old() {
    as_each_user(|w| {
        let records = private_dir(w.hermes().join(RECORDS));
        for (index, content) in [&b""[..], b"[1]", b"{\"pid\": 4", b"\xff\x00\xfe"].into_iter().enumerate() {
            write(records.join(format!("{index}.json")), content);
        }
        backdate(&records, "9 minutes ago");
        w.sweep(&[]).assert(&["refuse bad_record none"; 4]);
        backdate(&records, "11 minutes ago");
        w.sweep(&[]).assert(&["reap bad_record reaped"; 4]);
        assert_eq!(names_in(records), [".holders.lock"]);
    });
}

#[test]
fn a_lease_that_cannot_be_read() {
    as_each_user(|w| {
        let leak = w.shared_orphan("profile");
        let lease = leak.lease(w.idler(""), &namespace());
        write(&lease, "{\"holder_pid\":");
        w.sweep(&[]).assert(&["refuse bad_record none"]);
        backdate(&lease, "11 minutes ago");
        w.sweep(&[]).assert(&[REAPED]);
    });
}

#[test]
fn an_ephemeral_folder_that_is_no_direct_child_of_its_homes_root() {
    as_each_user(|w| {
        let root = private_dir(w.hermes().join(EPHEMERAL));
        symlink(private_dir(w.home.join("documents")), root.join("link")).unwrap();
        let elsewhere = [
            w.home.join("documents"),
            root.clone(),
            root.join("a/b"),
            root.join("a/.."),
            root.join("link"),
            w.home.join("other").join(EPHEMERAL).join("a"),
        ];
        let leaks = elsewhere.map(|dir| {
            write(dir.join("Default/Cookies"), "mine");
            Leak::record(&w.hermes(), w.dead(), w.browser(&dir, ""), dir).set("ephemeral", true).clone()
        });
        w.shared_orphan("shared").set("ephemeral", true);
        w.sweep(&[]).assert(&["refuse outside_root none"; 7]);
        assert!(leaks.iter().all(Leak::is_untouched));
    });
}

#[test]
fn a_foreign_pid_is_never_signalled_and_its_files_wait_until_they_are_quiet() {
    as_each_user(|w| {
        let boot = namespace().split_once(':').unwrap().1.to_owned();
        for (scope, too_recent, long_ago) in [
            (json!(format!("1:{boot}")), "23 hours ago", "25 hours ago"),
            (Value::Null, "23 hours ago", "25 hours ago"),
            (json!("1:old-boot"), "1 second ago", "2000-01-01"),
        ] {
            let decoy = w.idler("decoy=/tmp/signals");
            let leak = Leak::record(&w.hermes(), w.dead(), decoy, ephemeral_dir(&w.hermes(), w.dead()));
            symlink("a-container-77", leak.dir.join("SingletonLock")).unwrap();
            leak.set("ns", scope);
            backdate(w.hermes(), long_ago);
            w.sh(&format!("touch -d '{too_recent}' {:?}", leak.dir.join("Default/Cookies")));
            w.sweep(&[]).assert(&[FOREIGN]);

            let holder =
                w.idler(&format!("lock={}/LOCK", private_dir(leak.dir.join("Default/shared_proto_db")).display()));
            backdate(w.hermes(), long_ago);
            w.sweep(&[]).assert(&["keep dir_in_use none"]);
            holder.kill();
            w.sweep(&[]).assert(&["reap foreign reaped"]);
            assert_eq!(leak.left(), [true, false, false]);
        }
        assert_eq!(fs::read_to_string("/tmp/signals").unwrap(), "");
    });
}

#[test]
fn foreign_files_on_a_file_system_that_is_not_known_to_be_local() {
    as_root(|w| {
        w.sh("mkdir ~/.hermes; mount -t ramfs ramfs ~/.hermes");
        w.litter().set("ns", "1:old-boot");
        private_dir(w.hermes().join(EPHEMERAL).join("0123456789abcdef-77-5-n0123456789ab"));
        backdate(w.hermes(), "2000-01-01");
        w.sweep(&[]).assert(&[FOREIGN; 2]);
    });
}

#[test]
fn an_unrecorded_folder_of_another_namespace_until_it_is_quiet() {
    as_each_user(|w| {
        let dir =
            private_dir(w.hermes().join(EPHEMERAL).join(format!("0123456789abcdef-{}-5-n0123456789ab", w.dead().pid)));
        w.sweep(&[]).assert(&[FOREIGN]);
        backdate(&dir, "25 hours ago");
        w.sweep(&[]).assert(&["reap foreign reaped"]);
    });
}

#[test]
fn a_record_that_cannot_be_read_is_unknown() {
    as_plain_user(|w| {
        let leak = w.litter();
        chmod(&leak.record, 0o000);
        w.sweep(&[]).assert(&["refuse unknown none"]);
        assert_eq!(leak.left(), [false, true, true]);
    });
}

#[test]
fn a_containers_litter_ends_though_it_knew_the_home_by_another_path() {
    as_each_user(|w| {
        let leak = w.litter();
        let theirs = Path::new("/opt/data").join(leak.dir.strip_prefix(w.hermes()).unwrap());
        leak.set("home_key", "/opt/data").set("user_data_dir", json!(theirs));
        backdate(w.hermes(), "2000-01-01");
        w.sweep(&[]).assert(&["refuse outside_root none"]);
        leak.set("ns", "1:old-boot");
        backdate(w.hermes(), "2000-01-01");
        w.sweep(&[]).assert(&["reap foreign reaped"]);
        assert!(leak.is_gone());
    });
}
