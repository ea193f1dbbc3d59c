//! `--all-users`, among the world's own three users.

use crate::prelude::*;
use crate::support::daemon::{Daemon, YEARLY, status, watches};

fn users() -> [World; 3] {
    ["root", "ada", "bob"].map(World::of)
}

/// Makes files as `user`.
fn by<R>(user: &World, make: impl FnOnce(&World) -> R) -> R {
    user.own_new_files();
    let made = make(user);
    World::of("root").own_new_files();
    made
}

fn worker_of(user: &World) -> Option<Proc> {
    let is_theirs = |worker: &Proc| {
        fs::read_to_string(format!("/proc/{}/status", worker.pid))
            .is_ok_and(|status| status.contains(&format!("Uid:\t{}\t", user.uid)))
    };
    running("--worker").into_iter().find(is_theirs)
}

#[test]
fn each_users_orphan_goes_and_no_record_reaches_another_user() {
    as_root(|w| {
        let [_, ada, bob] = users();
        let orphans = users().map(|user| by(&user, |user| user.orphan("listen")));
        let bobs = by(&bob, |bob| bob.launch(""));
        by(&ada, |ada| {
            Leak::record(&ada.hermes(), ada.dead(), bobs.browser, ephemeral_dir(&ada.hermes(), ada.dead()));
            Leak::record(&ada.hermes(), ada.dead(), ada.dead(), bobs.dir.clone()).set("ephemeral", true);
            symlink(bob.hermes(), private_dir(ada.hermes().join("profiles")).join("bob")).unwrap();
        });
        let report = w.sweep(&["--all-users"]);
        assert_eq!(
            report.all(),
            ["keep owner_alive none", REAPED, REAPED, REAPED, "refuse other_user none", "refuse outside_root none"]
        );
        assert!(report.at(&orphans[2].record)["user"] == "bob" && report.json["summary"]["reaped"] == 3);
        assert!(orphans.iter().all(Leak::is_gone) && bobs.is_untouched());
        assert!(stdout(&w.reaper(&["--all-users"])).contains("User bob:\nVERDICT"));
        assert_eq!(ada.reaper(&["--all-users"]).status.code(), Some(2));
    });
}

#[test]
fn roots_own_part_says_what_it_cannot_read_and_why() {
    as_root(|w| {
        let variables = [("AGENT_BROWSER_DAEMON", "1"), ("AGENT_BROWSER_SESSION", "a")];
        crate::daemons::fake_daemon(w, &w.home.join(".agent-browser/a.sock"), "pass", "pass", &variables);
        let report = w.sweep(&["--all-users"]);
        assert!(report.assert(&["refuse unknown none"]).to_string().contains("root has no capabilities"));
    });
}

#[test]
fn the_operators_config_and_each_users_protections_both_count() {
    as_root(|w| {
        let [_, ada, bob] = users();
        let protected =
            [by(&ada, |ada| ada.orphan("listen=127.0.0.1:9001")), by(&bob, |bob| bob.orphan("listen=127.0.0.1:9002"))];
        write("/run/private.toml", "protect.ports = [9001]");
        chmod("/run/private.toml", 0o600);
        by(&bob, |bob| bob.configure("protect.ports = [9002]"));
        w.sweep(&["--all-users", "--config", "/run/private.toml"]).assert(&["keep protected none"; 2]);
        by(&bob, |bob| bob.configure("oops"));
        let report = w.json(&["--all-users"]);
        assert!(report.code == 1 && report.problems()[0].contains("line 1"), "{report}");
        assert!(protected[0].is_gone() && protected[1].is_untouched());
    });
}

#[test]
fn a_user_who_stops_their_sweep_holds_up_nobody() {
    as_root(|w| {
        let [_, ada, bob] = users();
        by(&ada, |ada| ada.orphan("on-term=touch /tmp/asked; exec sleep 600"));
        let bobs = by(&bob, |bob| bob.orphan(""));
        let report = std::thread::scope(|scope| {
            let sweep = scope.spawn(|| w.json(&["--all-users", "--grace", "1h"]));
            eventually("ada's sweep waits", || exists("/tmp/asked"));
            worker_of(&ada).unwrap().signal(Signal::SIGSTOP);
            sweep.join().unwrap()
        });
        assert!(bobs.is_gone() && report.code == 1 && report.problems()[0].contains("it was stopped"), "{report}");
    });
}

#[test]
fn a_worker_is_its_user_and_lives_only_while_it_has_something_to_watch() {
    as_root(|w| {
        let [root, ada, bob] = users();
        write("/etc/reaper/config.toml", format!("{YEARLY}metrics_file = '/tmp/reaper.prom'"));
        let daemon = Daemon::start(w.reaper_command(&["daemon", "--all-users"]).env("SECRET", "root's"));
        eventually("every user is served, and no worker is left", || {
            fs::read_to_string("/tmp/reaper.prom").is_ok_and(|metrics| metrics.matches("reaper_problems{").count() == 3)
                && running("--worker").is_empty()
        });
        assert!(names_in(&bob.home).is_empty());

        let leaks = [&root, &ada, &bob].map(|user| by(user, |user| user.launch("listen")));
        for (user, leak, groups) in [(&root, &leaks[0], "0"), (&ada, &leaks[1], "1000 1500"), (&bob, &leaks[2], "1001")]
        {
            eventually("a worker watches the owner", || {
                worker_of(user).is_some_and(|worker| watches(worker, leak.owner))
            });
            let worker = worker_of(user).unwrap();
            assert_eq!(
                [status(worker, "Gid"), status(worker, "Groups")],
                [[user.uid.to_string().as_str(); 4].join(" ").as_str(), groups]
            );
            assert!(
                ["CapEff", "CapPrm", "CapInh", "CapAmb"].iter().all(|set| status(worker, set) == "0000000000000000")
            );
            let environment = fs::read_to_string(format!("/proc/{}/environ", worker.pid)).unwrap();
            assert!(
                !environment.contains("SECRET")
                    && !environment.contains("NOTIFY_SOCKET")
                    && environment.contains(user.home.to_str().unwrap())
            );
        }

        worker_of(&ada).unwrap().signal(Signal::SIGSTOP);
        leaks.iter().for_each(|leak| _ = leak.owner.kill());
        eventually("the others are reaped, and their workers have left", || {
            leaks[0].is_gone() && leaks[2].is_gone() && running("--worker").len() == 1
        });
        assert!(leaks[1].is_untouched());
        daemon.reload();
        eventually("ada's new worker has reaped", || leaks[1].is_gone());

        let last = by(&bob, |bob| bob.launch(""));
        eventually("a worker watches the owner", || worker_of(&bob).is_some_and(|worker| watches(worker, last.owner)));
        daemon.stop();
        eventually("no worker is left", || running("--worker").is_empty());
        assert!(last.is_untouched());
    });
}

#[test]
fn the_schedule_replaces_a_stopped_worker() {
    as_root(|w| {
        let ada = World::of("ada");
        write("/etc/reaper/config.toml", "schedule = '* * * * * *'");
        let leak = by(&ada, |ada| ada.launch(""));
        let daemon = Daemon::start(&mut w.reaper_command(&["daemon", "--all-users"]));
        eventually("a worker watches the owner", || worker_of(&ada).is_some_and(|worker| watches(worker, leak.owner)));
        worker_of(&ada).unwrap().signal(Signal::SIGSTOP);
        leak.owner.kill();
        eventually("it is reaped", || leak.is_gone() && daemon.log().contains("user ada: its worker was stopped"));
    });
}

#[test]
fn without_a_journal_a_burst_of_a_workers_lines_arrives_whole() {
    as_root(|w| {
        write("/etc/reaper/config.toml", YEARLY);
        let leaks = by(&World::of("ada"), |ada| [(); 100].map(|()| ada.orphan("")));
        let daemon = Daemon::start(&mut w.reaper_command(&["daemon", "--all-users"]));
        eventually("each is logged", || daemon.log().lines().count() > leaks.len());
        let log = daemon.log();
        let is_whole =
            |line: &&str| line.starts_with("reaper: user ada: reaped the browser") && line.ends_with("of disk");
        assert_eq!(log.lines().filter(is_whole).count(), leaks.len(), "{log}");
    });
}
