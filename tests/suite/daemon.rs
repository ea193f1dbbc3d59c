//! The daemon, mostly with a schedule that never comes due: what happens, happens because of an event.

use nix::libc;

use crate::failing::undeletable;
use crate::kernel::without;
use crate::prelude::*;
use crate::support::daemon::{Daemon, YEARLY};

#[test]
fn an_owners_death_reaps_its_real_chromium() {
    as_each_user(|w| {
        let (at_start, healthy) = (w.orphan(""), w.launch(""));
        let daemon = w.daemon("");
        assert!(at_start.is_gone());
        let leak = w.real_launch(&w.hermes());
        daemon.await_watch(leak.owner);
        leak.owner.kill();
        eventually("it is reaped", || leak.is_gone() && daemon.log().matches("reaped the browser").count() == 2);
        assert_eq!(running("/usr/lib/chromium"), []);
        assert!(daemon.notices().starts_with("READY=1"));
        daemon.stop();
        assert!(healthy.is_untouched());
    });
}

#[test]
fn homes_profiles_and_shared_state_that_appear_later_are_watched() {
    as_each_user(|w| {
        let daemon = w.daemon("");
        for home in [".hermes", ".hermes/profiles/new", ".hermes/profiles/newer"] {
            let leak = w.launch_in(&w.home.join(home), w.idler(""), "");
            daemon.await_watch(leak.owner);
            leak.owner.kill();
            eventually("it is reaped", || leak.is_gone());
            fs::rename(w.hermes(), w.home.join(format!("old{}", leak.owner.pid))).unwrap();
        }
        let shared = w.shared_orphan("shared");
        eventually("it is reaped", || shared.left() == [false, true, false]);
    });
}

#[test]
fn the_exit_of_a_holder_or_a_client_and_the_release_of_a_lock_count_too() {
    as_root(|w| {
        let (held, served, locked) = (w.shared_orphan("a"), w.orphan("listen=127.0.0.1:9001"), w.shared_orphan("b"));
        let (holder, client) = (w.idler(""), w.idler("connect=127.0.0.1:9001"));
        let producer = w.idler(&format!("flock={}", locked.record.with_file_name(".holders.lock").display()));
        held.lease(holder, &namespace());
        let _daemon = w.daemon("");
        for (keeper, leak) in [(holder, held), (client, served), (producer, locked)] {
            assert!(leak.is_untouched());
            keeper.kill();
            eventually("it is reaped", || !exists(&leak.record) && !leak.browser.is_alive());
        }
    });
}

#[test]
fn it_rests_when_nothing_happens() {
    as_root(|w| {
        let (_owned, _refused) = (w.launch(""), w.orphan("").set("start_time", Value::Null).clone());
        let daemon = w.daemon("");
        w.orphan("");
        eventually("it has reaped", || daemon.log().contains("reaped"));
        eventually("it has stopped sweeping", || {
            let before = w.sweeps();
            (0..50).for_each(|index| write(format!("/tmp/unrelated{index}"), ""));
            std::thread::sleep(Duration::from_secs(2));
            w.sweeps() == before
        });
        daemon.reload();
        assert_eq!(daemon.stop().matches("refused the browser").count(), 1);
    });
}

#[test]
fn without_pidfd_or_inotify_it_says_so_once_and_the_schedule_carries_on() {
    as_root(|w| {
        w.configure("schedule = '* * * * * *'");
        let leak = w.launch("");
        let daemon = Daemon::start(without(
            &mut w.reaper_command(&["daemon"]),
            &[libc::SYS_pidfd_open, libc::SYS_inotify_add_watch],
            libc::ENOSPC,
        ));
        eventually("it has swept three times", || w.sweeps() >= 3);
        leak.owner.kill();
        eventually("it is reaped", || leak.is_gone());
        assert_eq!(daemon.stop().matches("not everything can be watched").count(), 1);
    });
}

#[test]
fn an_overflowing_queue_is_said_once_and_loses_nothing() {
    as_root(|w| {
        w.launch("");
        let daemon = w.daemon("");
        let limit: usize =
            fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
        for round in 0..2 {
            daemon.process.signal(Signal::SIGSTOP);
            (0..limit / 2 + 1)
                .for_each(|index| fs::write(w.hermes().join(RECORDS).join(format!(".{round}-{index}")), "").unwrap());
            let leak = w.orphan("");
            daemon.process.signal(Signal::SIGCONT);
            eventually("it is reaped", || leak.is_gone());
        }
        assert_eq!(daemon.stop().matches("overflowed").count(), 1);
    });
}

#[test]
fn the_schedule_is_in_local_time_and_missed_runs_are_not_replayed() {
    as_root(|w| {
        let hour: u32 = w.sh("TZ=XXX-9 date +%k").trim().parse().unwrap();
        w.configure(&format!("schedule = '* * {hour},{} * * *'", (hour + 1) % 24));
        let daemon = Daemon::start(w.reaper_command(&["daemon"]).env("TZ", "XXX-9"));
        eventually("the schedule has come due", || w.sweeps() >= 4);
        let (before, began) = (w.sweeps(), std::time::Instant::now());
        daemon.process.signal(Signal::SIGSTOP);
        std::thread::sleep(Duration::from_secs(7));
        daemon.process.signal(Signal::SIGCONT);
        std::thread::sleep(Duration::from_millis(500));
        assert!(w.sweeps() - before <= began.elapsed().as_secs() - 7 + 3);
    });
}

#[test]
fn a_burst_of_events_spends_no_failures_and_the_retry_comes_by_itself() {
    as_root(|w| {
        let stuck = w.litter();
        undeletable(&stuck, true);
        let daemon = w.daemon("max_failures = 2");
        (0..4).for_each(|_| daemon.reload());
        assert_eq!(w.json(&["status"]).json["failing"][0]["failures"], 1);
        undeletable(&stuck, false);
        eventually("the retry has succeeded", || stuck.is_gone());
    });
}

#[test]
fn sighup_reloads_and_a_bad_config_changes_nothing() {
    as_root(|w| {
        let leak = w.orphan("");
        let daemon = w.daemon("sources.hermes = 'report'");
        w.configure("sources.hermes = 'reap'\noops");
        daemon.reload();
        eventually("it has said so", || {
            daemon.log().contains("keeping the old config") && daemon.log().contains("line 2")
        });
        assert!(leak.is_untouched());
        w.configure(YEARLY);
        daemon.reload();
        eventually("it is reaped", || leak.is_gone());
    });
}

#[test]
fn one_daemon_for_each_user_but_any_number_of_sweeps() {
    as_each_user(|w| {
        let _daemon = w.daemon("sources.hermes = 'off'");
        let second = w.reaper(&["daemon"]);
        assert!(second.status.code() == Some(1) && stderr(&second).contains("already running for this user"));
        w.orphan("");
        w.sweep(&["--source", "hermes=reap"]).assert(&[REAPED]);
    });
}

#[test]
fn it_feeds_the_watchdog_and_obeys_sigterm_in_the_middle_of_a_grace() {
    as_root(|w| {
        w.configure("grace = '1h'");
        let mut command = w.command("sh");
        let daemon = Daemon::start(command.args(["-c", "WATCHDOG_USEC=300000 WATCHDOG_PID=$$ exec reaper daemon"]));
        let stubborn = w.orphan("on-term=touch /tmp/asked; exec sleep 600");
        eventually("it has asked", || exists("/tmp/asked"));
        let fed = daemon.notices().matches("WATCHDOG=1").count();
        eventually("it has fed the watchdog", || daemon.notices().matches("WATCHDOG=1").count() > fed + 1);
        daemon.stop();
        assert!(stubborn.is_untouched());
    });
}
