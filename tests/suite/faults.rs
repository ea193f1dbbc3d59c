//! Crashes, races and sick machines. The long runs are ignored by default: `tests/run -- --ignored` runs them.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::prelude::*;
use crate::support::daemon::status;

/// A browser whose children outlive it, with a socket folder and a lease.
fn awkward_orphan(w: &World) -> (Leak, Vec<Proc>) {
    let leak = w.orphan("child,child");
    leak.lease(w.dead(), &namespace());
    let sockets = private_dir(format!("/tmp/org.chromium.Chromium.{:06}", leak.browser.pid));
    std::os::unix::net::UnixListener::bind(sockets.join("SingletonSocket")).unwrap();
    symlink(sockets.join("SingletonSocket"), leak.dir.join("SingletonSocket")).unwrap();
    let family = leak.browser.family();
    (leak, family)
}

#[track_caller]
fn assert_the_next_sweep_finishes(w: &World, family: &[Proc], crash: &str) {
    let report = w.json(&[]);
    assert!(report.code == 0 && report.problems().is_empty(), "{crash}: {report}");
    assert!(family.iter().all(|member| !member.is_alive()), "{crash}: {report}");
    let left = [names_in(w.hermes().join(RECORDS)), names_in(w.hermes().join(EPHEMERAL)), names_in("/tmp")].concat();
    assert_eq!(left, [".holders.lock"], "{crash}");
    assert!(!fs::read_to_string(w.ledger()).unwrap().contains("hermes-"), "{crash}");
    assert_eq!(names_in(w.ledger().parent().unwrap()), ["ledger.json"], "{crash}");
}

#[test]
fn a_sweep_that_is_killed_before_any_call_that_changes_something_is_finished_by_the_next() {
    as_root(|w| {
        let mut crashes = 0;
        for call in ["flock", "?rename,?renameat,?renameat2", "pidfd_send_signal", "unlinkat"] {
            for nth in 1.. {
                let (_, family) = awkward_orphan(w);
                let injection = format!("inject={call}:signal=KILL:when={nth}");
                let ended = w
                    .command("strace")
                    .args(["-fqq", "-o", "/dev/null", "-e", &injection, "reaper"])
                    .output()
                    .unwrap()
                    .status;
                assert_the_next_sweep_finishes(w, &family, &injection);
                if ended.success() {
                    break;
                }
                crashes += 1;
            }
        }
        assert!(crashes >= 12, "only {crashes} crashes");
    });
}

#[test]
fn a_sweep_that_is_killed_at_any_moment_is_finished_by_the_next() {
    as_plain_user(|w| {
        for step in 0..60_u64 {
            let family: Vec<_> = (0..3).flat_map(|_| awkward_orphan(w).1).collect();
            let mut sweep = w.reaper_command(&[]).stdout(Stdio::null()).spawn().unwrap();
            std::thread::sleep(Duration::from_micros(step * 7919 % 40_000));
            sweep.kill().and_then(|()| sweep.wait()).unwrap();
            assert_the_next_sweep_finishes(w, &family, &format!("step {step}"));
        }
    });
}

#[test]
fn eight_sweeps_and_a_daemon_reap_each_launch_once() {
    as_root(|w| {
        let (daemon, owner) = (w.daemon(""), w.idler(""));
        let leaks = [(); 20].map(|()| w.launch_in(&w.hermes(), owner, "child"));
        daemon.await_watch(owner);
        let reports = std::thread::scope(|scope| {
            let sweeps = [(); 8].map(|()| scope.spawn(|| [(); 3].map(|()| w.json(&[]))));
            owner.kill();
            sweeps.map(|sweep| sweep.join().unwrap())
        });
        eventually("all are gone", || leaks.iter().all(Leak::is_gone));
        daemon.reload();
        let log =
            reports.as_flattened().iter().map(|report| report.stderr.as_str()).collect::<String>() + &daemon.stop();
        assert!(reports.as_flattened().iter().all(|report| report.code == 0));
        assert_eq!(
            (log.matches("reaped the browser").count(), w.json(&["status"]).json["totals"]["reaped"].clone()),
            (20, json!(20))
        );
    });
}

/// Runs `work` while sweeps follow one another.
fn under_constant_sweeps(w: &World, work: impl FnOnce()) {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                w.reaper(&["--grace", "20ms"]);
            }
        });
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, Relaxed);
        worked.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
}

#[test]
fn a_producer_that_launches_or_reattaches_during_sweeps_keeps_its_browser() {
    as_root(|w| {
        let (owner, mut kept) = (w.idler(""), Vec::new());
        under_constant_sweeps(w, || {
            for round in 0..60 {
                kept.push(w.launch_in(&w.hermes(), owner, ""));
                let shared = w.shared_orphan(&format!("shared{round}"));
                std::thread::sleep(Duration::from_millis(round % 20));
                let lock = fs::File::create(shared.record.with_file_name(".holders.lock")).unwrap();
                lock.lock().unwrap();
                if shared.browser.is_alive() {
                    shared.lease(owner, &namespace());
                    kept.push(shared);
                }
                lock.unlock().unwrap();
            }
        });
        assert!(kept.len() > 60 && kept.iter().all(Leak::is_untouched));
    });
}

/// Decoys take pids from a range of 32 as fast as they can, while records name those pids with older start times.
fn recycle_pids(w: &World, count: u32) {
    let script = "import os, signal, sys, time
caught = {signal.SIGTERM, signal.SIGCONT}; signal.pthread_sigmask(signal.SIG_BLOCK, caught)
def collect(pid):
    if os.waitpid(pid, os.WUNTRACED)[1]: print('a decoy was signalled:', pid); sys.exit(1)
living, recycled = [], 0
while recycled < int(sys.argv[1]):
    with open('/proc/sys/kernel/ns_last_pid', 'w') as last: last.write('4999')
    pid = os.fork()
    if pid == 0: os._exit(signal.sigtimedwait(caught, 0.005) is not None)
    recycled += pid < 5100; living.append(pid)
    if len(living) > 8: collect(living.pop(0))
for pid in living: collect(pid)";
    let mut churn = w.command("python3").args(["-c", script, &count.to_string()]).spawn().unwrap();
    let owner = w.dead();
    let mut recorded = 0;
    under_constant_sweeps(w, || {
        while churn.try_wait().unwrap().is_none() {
            // Real victims die in that range too, so their pids are reused in the middle of a teardown.
            let victim = w.idler("stubborn,child");
            let dir = private_dir(w.home.join("profile"));
            let tracked = |processes: Value| json!({"version": 1, "ns": namespace(), "owners": [{"pid": owner.pid, "start_time": owner.start}], "processes": processes});
            let stale: Vec<_> = (5000..5032).map(|pid| json!({"pid": pid, "start_time": owner.start - 1})).collect();
            for processes in [json!([{"pid": victim.pid, "start_time": victim.start}]), json!(stale)] {
                write(dir.join("draft"), tracked(processes).to_string());
                fs::rename(dir.join("draft"), private_dir(crate::track::records(w)).join(format!("{recorded}.json")))
                    .unwrap();
                recorded += 1;
            }
            eventually("the victim is reaped", || !victim.is_alive());
        }
    });
    assert!(churn.wait().unwrap().success() && recorded > 2);
    eprintln!("{count} recycled pids, {recorded} records, no wrong signal");
}

#[test]
fn recycled_pids_get_no_signal() {
    as_root(|w| recycle_pids(w, 2_000));
}

#[test]
#[ignore = "takes minutes"]
fn a_hundred_thousand_recycled_pids_get_no_signal() {
    as_root(|w| recycle_pids(w, 100_000));
}

#[test]
fn a_folder_swapped_for_a_symlink_during_removal_leads_nowhere() {
    as_plain_user(|w| {
        (0..50).for_each(|index| write(w.home.join(format!("precious/{index}/{index}")), "mine"));
        let before = w.sh("find ~/precious | sort");
        for _ in 0..15 {
            let leak = w.litter();
            (0..50).for_each(|index| write(leak.dir.join(format!("d{index}/{index}/{index}")), ""));
            (0..50).for_each(|index| symlink(w.home.join("precious"), leak.dir.join(format!("l{index}"))).unwrap());
            let mut sweep = w.reaper_command(&[]).stdout(Stdio::null()).spawn().unwrap();
            for index in (0..50).cycle().take_while(|_| sweep.try_wait().unwrap().is_none()) {
                let [dir, link] = ["d", "l"].map(|kind| leak.dir.join(format!("{kind}{index}")));
                let _ = rustix::fs::renameat_with(
                    rustix::fs::CWD,
                    dir,
                    rustix::fs::CWD,
                    link,
                    rustix::fs::RenameFlags::EXCHANGE,
                );
            }
            w.sh("reaper retry --all; reaper");
            assert!(leak.is_gone());
        }
        assert_eq!(w.sh("find ~/precious | sort"), before);
    });
}

#[test]
fn a_folder_moved_away_during_removal_is_let_go_of() {
    as_root(|w| {
        let leak = w.litter();
        (0..5_000).for_each(|index| write(leak.dir.join(format!("big/{index}")), ""));
        // Listing it would be a use of the folder.
        let changed = || fs::metadata(leak.dir.join("big")).unwrap().modified().unwrap();
        let (mut slowed, filled) = (w.command("strace"), changed());
        let sweep = slowed
            .args(["-fqq", "-o", "/dev/null", "-e", "inject=unlinkat:delay_enter=2000", "reaper"])
            .stdout(Stdio::null())
            .spawn();
        eventually("it has begun", || changed() != filled);
        fs::rename(leak.dir.join("big"), w.home.join("rescued")).unwrap();
        let rescued = names_in(w.home.join("rescued")).len();
        sweep.unwrap().wait().unwrap();
        assert!(leak.is_gone() && rescued > 1_000 && rescued - names_in(w.home.join("rescued")).len() <= 4 * 128);
    });
}

#[test]
fn a_full_disk_or_a_read_only_state_folder_stops_no_reap() {
    as_each_user(|w| {
        let state = private_dir(w.ledger().parent().unwrap());
        root_sh(&format!(
            "mount -t tmpfs -o size=8k,mode=700,uid={} tmpfs {state:?}; cat /dev/zero >{state:?}/filler || true",
            w.uid
        ));
        for cause in ["No space left", "Read-only file system"] {
            let leak = w.orphan("child");
            let report = w.json(&[]);
            assert!(report.assert(&[REAPED]).problems()[0].contains(cause) && leak.is_gone(), "{report}");
            assert!(w.reaper(&["run", "true"]).status.success());
            root_sh(&format!("mount -o remount,ro {state:?}"));
        }
    });
}

#[test]
fn a_home_whose_disk_has_no_room_even_for_the_lock_is_cleaned() {
    as_root(|w| {
        w.sh("mkdir ~/.hermes; mount -t tmpfs -o nr_inodes=40 tmpfs ~/.hermes");
        let leak = w.orphan("");
        w.sh("i=0; while touch ~/.hermes/$i 2>/dev/null; do i=$((i + 1)); done");
        w.sweep(&[]).assert(&[REAPED]);
        assert!(leak.is_gone());
    });
}

#[test]
fn a_clock_that_has_jumped_either_way_changes_no_verdict_on_a_record() {
    as_root(|w| {
        for when in ["10 years ago", "10 years"] {
            let (owned, orphan) = (w.launch(""), w.orphan(""));
            backdate(w.hermes(), when);
            let report = w.sweep(&[]);
            assert_eq!(
                [said(report.at(&owned.record)), said(report.at(&orphan.record))],
                ["keep owner_alive none", REAPED]
            );
        }
        write("/tmp/puppeteer_dev_profile-Ab12Cd/Default/Cookies", "");
        backdate("/tmp", "10 years");
        assert_eq!(
            said(w.sweep(&["--source", "strays=reap"]).at("/tmp/puppeteer_dev_profile-Ab12Cd")),
            "keep too_young none"
        );
    });
}

/// Mounts a file system at `place` whose server is stopped, and returns the server.
fn hanging_mount(w: &World, place: &Path) -> Proc {
    write("/run/backing/file", "");
    w.sh(&format!("mkdir -p {place:?}; bindfs -o attr_timeout=0,entry_timeout=0 /run/backing {place:?}"));
    running("bindfs")[0]
}

#[test]
fn a_home_on_a_mount_that_hangs_costs_a_message_and_the_others_are_served() {
    as_root(|w| {
        let hanging = w.hermes().join("profiles/hanging");
        let (server, leak) = (hanging_mount(w, &hanging), w.orphan(""));
        w.browser(&hanging.join("profile"), "");
        server.signal(Signal::SIGSTOP);
        let report = w.json(&[]);
        assert!(report.assert(&[REAPED]).problems()[0].contains("hanging it did not answer"), "{report}");
        assert!(leak.is_gone());

        let daemon = w.daemon("");
        daemon.reload();
        let threads = || status(daemon.process, "Threads").parse::<u32>().unwrap();
        let before = threads();
        for _ in 0..5 {
            let next = w.orphan("");
            eventually("it is reaped", || next.is_gone());
        }
        eventually("no stuck thread has been added", || threads() <= before + 3);
        assert_eq!((daemon.stop() + &report.stderr).matches("did not answer").count(), 1);
    });
}

#[test]
fn a_process_that_sigkill_does_not_end_is_a_failure_after_a_bounded_wait() {
    as_root(|w| {
        // The kernel waits past SIGKILL for a request that a FUSE server has taken, and this one is stuck on another.
        // Unlike a frozen disk, both end with the world, so an interrupted test leaves nothing on the machine.
        let lower = hanging_mount(w, Path::new("/run/lower"));
        w.sh("mkdir /run/upper; bindfs /run/lower /run/upper; stat /run/upper/file");
        lower.signal(Signal::SIGSTOP);
        let (stuck, other) = (w.orphan("on-term=echo >/run/upper/file"), w.orphan(""));
        let report = w.json(&["--grace", "500ms"]);
        assert!(report.code == 1 && report.to_string().contains("is still there after SIGKILL"), "{report}");
        assert!(stuck.is_untouched() && other.is_gone());
        lower.signal(Signal::SIGCONT);
        eventually("it has died", || !stuck.browser.is_alive());
        w.sweep(&[]).assert(&[CLEARED]);
    });
}

#[test]
fn input_past_each_limit_is_refused_under_a_memory_cap() {
    as_root(|w| {
        let capped =
            |args: &[&str]| w.command("prlimit").args(["--data=134217728", "reaper"]).args(args).output().unwrap();
        let huge = |path: PathBuf| {
            fs::File::create(private_dir(path.parent().unwrap()).join(path.file_name().unwrap()))
                .unwrap()
                .set_len(64 << 30)
                .unwrap()
        };
        let leak = w.orphan("");
        [
            w.ledger(),
            w.home.join(".agent-browser/a.pid"),
            w.home.join(".config/reaper/secrets.env"),
            leak.dir.join("DevToolsActivePort"),
            "/tmp/huge.toml".into(),
        ]
        .into_iter()
        .for_each(huge);
        assert!(stdout(&capped(&[])).contains("set aside") && leak.is_gone());
        assert!(stderr(&capped(&["--config", "/tmp/huge.toml"])).contains("larger than 48 KiB"));
        assert!(stderr(&capped(&["track", "--owner", "1", "--remote", "firecrawl:a"])).contains("larger than 256 KiB"));
    });
}
