//! What goes, and what goes with it.

use std::os::unix::process::CommandExt;

use crate::prelude::*;

#[test]
fn a_dead_owner_takes_the_tree_the_folder_the_leases_and_the_record() {
    as_each_user(|w| {
        let before = everyone();
        let leak = w.orphan("session,listen,child,child,runaway");
        let lease = leak.lease(w.dead(), &namespace());
        let report = w.sweep(&[]);
        report.assert(&[REAPED]);
        let proof = &report.launches()[0]["proof"];
        assert_eq!([&proof["asked"], &proof["forced"], &proof["strays"]], [4, 0, 1]);
        assert!(leak.is_gone() && !exists(lease));
        assert_eq!(everyone(), before);
    });
}

#[test]
fn a_zombie_owner_is_dead() {
    as_each_user(|w| {
        let mut child = w.command("sleep").arg("600").spawn().unwrap();
        let leak = w.launch_in(&w.hermes(), Proc::of(child.id()).kill(), "");
        assert_eq!(leak.owner.state().unwrap(), "Z");
        w.sweep(&[]).assert(&[REAPED]);
        child.wait().unwrap();
    });
}

#[test]
fn reused_pids_get_no_signal() {
    as_each_user(|w| {
        let (new_owner, new_browser) = (w.orphan(""), w.litter());
        let decoys = [
            w.reuse_pid(new_owner.owner, "decoy=/tmp/signals"),
            w.reuse_pid(new_browser.browser, "decoy=/tmp/signals"),
        ];
        w.sweep(&[]).assert(&[CLEARED, REAPED]);
        assert!(new_owner.is_gone() && new_browser.is_gone() && decoys.iter().all(|decoy| decoy.is_alive()));
        assert_eq!(fs::read_to_string("/tmp/signals").unwrap(), "");
    });
}

#[test]
fn a_pid_that_is_reused_during_the_grace_gets_no_sigkill() {
    as_root(|w| {
        let leak = w.orphan("stubborn,child,on-term=touch /tmp/asked; exec sleep 600");
        let child = leak.browser.children()[0];
        let mut sweep = w.reaper_command(&["--grace", "60s"]).stdout(std::process::Stdio::null()).spawn().unwrap();
        eventually("it has been asked", || exists("/tmp/asked"));
        let sweeper = Proc::of(sweep.id());
        sweeper.signal(Signal::SIGSTOP);
        leak.browser.kill();
        let decoy = w.reuse_pid(child.kill(), "decoy=/tmp/signals");
        sweeper.signal(Signal::SIGCONT);
        assert!(sweep.wait().unwrap().success() && leak.is_gone() && decoy.is_alive());
        assert_eq!(fs::read_to_string("/tmp/signals").unwrap(), "");
    });
}

#[test]
fn the_profile_argument_may_be_spelled_in_other_ways() {
    as_each_user(|w| {
        let home = private_dir(w.home.join("my hérmes"));
        symlink(&home, w.hermes()).unwrap();
        for spelling in ["slash", "symlink", "relative", "joined"] {
            let dir = ephemeral_dir(&home, w.dead());
            let mut command = w.standin("browser", "");
            match spelling {
                "slash" => command.arg(format!("--user-data-dir={}/", dir.display())),
                "symlink" => command
                    .arg(format!("--user-data-dir={}", w.hermes().join(dir.strip_prefix(&home).unwrap()).display())),
                "relative" => command.current_dir(&dir).arg("--user-data-dir=."),
                _ => command.arg0(format!("chromium --user-data-dir={} about:blank --x", dir.display())),
            };
            let leak = Leak::record(&home, w.dead(), Proc::announced_by(&mut command), dir);
            w.sweep(&[]).assert(&[REAPED]);
            assert!(leak.is_gone(), "{spelling}");
        }
    });
}

#[test]
fn a_persistent_profile_stays() {
    as_each_user(|w| {
        let leaks = [w.shared_orphan("profile"), w.orphan("")];
        leaks[1].set("ephemeral", false);
        w.sweep(&[]).assert(&[REAPED; 2]);
        assert!(leaks.iter().all(|leak| leak.left() == [false, true, false]));
    });
}

#[test]
fn a_stopped_browser_is_woken_to_hear_the_request() {
    as_each_user(|w| {
        let leak = w.orphan("on-term=touch /tmp/asked");
        leak.browser.signal(Signal::SIGSTOP);
        assert_eq!(w.sweep(&[]).assert(&[REAPED]).launches()[0]["proof"]["forced"], 0);
        assert!(leak.is_gone() && exists("/tmp/asked"));
    });
}

#[test]
fn twenty_stubborn_browsers_are_all_asked_before_any_is_forced() {
    as_each_user(|w| {
        let leaks = [(); 20].map(|()| w.orphan("on-term=echo >>/tmp/asked; exec sleep 600"));
        let sweep = std::thread::scope(|scope| {
            let sweep = scope.spawn(|| w.json(&["--grace", "4s"]));
            eventually("one is dead", || leaks.iter().any(|leak| !leak.browser.is_alive()));
            assert_eq!(fs::read("/tmp/asked").unwrap().len(), 20);
            sweep.join().unwrap()
        });
        assert!(sweep.assert(&[REAPED; 20]).launches().iter().all(|launch| launch["proof"]["forced"] == 1));
        assert!(sweep.stderr.contains("still sweeping") && leaks.iter().all(Leak::is_gone));
    });
}

#[test]
fn children_born_during_the_teardown_go_too() {
    as_each_user(|w| {
        let before = everyone();
        w.orphan("session,on-term=sleep 600 &");
        w.orphan("stubborn,breed");
        let dir = ephemeral_dir(&w.hermes(), w.dead());
        let mut logging = w.standin("browser", "on-term=setsid sleep 600 &");
        logging.arg(format!("--user-data-dir={}", dir.display())).stderr(fs::File::create(dir.join("log")).unwrap());
        Leak::record(&w.hermes(), w.dead(), Proc::announced_by(&mut logging), dir);
        drop(logging);
        w.sweep(&["--grace", "1s"]).assert(&[REAPED; 3]);
        assert_eq!(everyone(), before);
    });
}

#[test]
fn a_helper_that_left_the_tree_goes_unless_a_second_browser_could_own_it() {
    as_each_user(|w| {
        let leaks = [w.orphan(""), w.shared_orphan("shared")];
        let helpers = leaks.each_ref().map(|leak| {
            let profile = format!("--user-data-dir={}", leak.dir.display());
            Proc::announced_by(w.standin("browser", "").args(["--type=utility", &profile]))
        });
        let second =
            Proc::announced_by(w.standin("other", "").arg(format!("--user-data-dir={}", leaks[1].dir.display())));
        assert_eq!(w.sweep(&[]).assert(&[REAPED; 2]).at(&leaks[0].record)["proof"]["strays"], 1);
        assert_eq!([helpers[0], helpers[1], second].map(Proc::is_alive), [false, true, true]);
    });
}

#[test]
fn its_process_group_and_those_who_mention_it_are_not_its_family() {
    as_each_user(|w| {
        let dir = ephemeral_dir(&w.hermes(), w.dead());
        let browser = Proc::announced_by(
            w.standin("browser", "attached").arg(format!("--user-data-dir={}", dir.display())).process_group(0),
        );
        let shell = Proc::announced_by(w.standin("bash", "decoy=/tmp/signals").process_group(browser.pid));
        let editor = Proc::announced_by(w.standin("vim", "decoy=/tmp/signals").arg(dir.file_name().unwrap()));
        let handler =
            Proc::announced_by(w.standin("chrome_crashpad_handler", "decoy=/tmp/signals").arg("--database=/elsewhere"));
        let leak = Leak::record(&w.hermes(), w.dead(), browser, dir);
        std::thread::sleep(Duration::from_millis(20));
        w.sweep(&[]).assert(&[REAPED]);
        assert!(leak.is_gone() && [shell, editor, handler].iter().all(|process| process.is_alive()));
        assert_eq!(fs::read_to_string("/tmp/signals").unwrap(), "");
    });
}

#[test]
fn what_a_neighbour_in_its_process_group_starts_during_the_teardown_is_not_its_child() {
    as_each_user(|w| {
        let dir = ephemeral_dir(&w.hermes(), w.dead());
        let mut browser = w.standin("browser", "attached,on-term=touch /tmp/asked; until [ -e /tmp/go ]; do :; done");
        let browser = Proc::announced_by(browser.arg(format!("--user-data-dir={}", dir.display())).process_group(0));
        // As in `browser | neighbour`. It is gone by the time that its child is looked at.
        let script = "echo $$; until [ -e /tmp/asked ]; do :; done; sleep 601 & touch /tmp/go";
        Proc::announced_by(w.command("sh").args(["-c", script]).process_group(browser.pid));
        let leak = Leak::record(&w.hermes(), w.dead(), browser, dir);
        w.sweep(&["--grace", "1m"]).assert(&[REAPED]);
        assert!(leak.is_gone() && running("sleep 601").len() == 1);
    });
}

#[test]
fn files_alone_when_owner_and_browser_are_gone() {
    as_each_user(|w| {
        w.idler("secretive");
        World::of("bob").idler("");
        let leaks = [w.litter(), w.litter(), w.litter()];
        leaks[1].set("start_time", Value::Null);
        fs::remove_dir_all(&leaks[2].dir).unwrap();
        w.sweep(&[]).assert(&[CLEARED; 3]);
        assert!(leaks.iter().all(Leak::is_gone));
    });
}

#[test]
fn an_unrecorded_folder_whose_name_gives_a_dead_owner() {
    as_each_user(|w| {
        let [dead, owned, used] = [w.dead(), w.idler(""), w.dead()].map(|owner| ephemeral_dir(&w.hermes(), owner));
        w.browser(&used, "");
        let other_name = private_dir(w.hermes().join(EPHEMERAL).join("notes"));
        let link = dead.with_file_name(dead.file_name().unwrap().to_str().unwrap().replacen('0', "f", 1));
        symlink(&other_name, &link).unwrap();
        w.sweep(&[]).assert(&["keep dir_in_use none", "keep owner_alive none", "reap unrecorded_dir reaped"]);
        assert!(!exists(dead) && [owned, used, other_name, link].iter().all(exists));
    });
}

#[test]
fn a_lease_that_outlived_its_record_and_its_holder() {
    as_each_user(|w| {
        let leak = w.shared_orphan("profile");
        let leases = [leak.lease(w.dead(), &namespace()), leak.lease(w.idler(""), &namespace())];
        fs::remove_file(&leak.record).unwrap();
        w.sweep(&[]).assert(&["keep holder_alive none", CLEARED]);
        assert!(leases.map(exists) == [false, true] && leak.browser.is_alive());
    });
}

#[test]
fn symlinks_and_a_forged_singleton_link_lead_nowhere() {
    as_each_user(|w| {
        let (leak, precious) = (w.orphan(""), private_dir("/tmp/org.chromium.Chromium.abcdef"));
        write(precious.join("SingletonSocket"), "mine");
        symlink(&precious, leak.dir.join("Default/link")).unwrap();
        symlink(precious.join("SingletonSocket"), leak.dir.join("SingletonSocket")).unwrap();
        w.sweep(&[]).assert(&[REAPED]);
        assert!(leak.is_gone() && exists(precious.join("SingletonSocket")));
    });
}
