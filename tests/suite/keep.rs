//! In use means keep.

use crate::prelude::*;

const OWNED: &str = "keep owner_alive none";
const CONNECTED: &str = "keep client_connected none";
const IN_USE: &str = "keep dir_in_use none";
const PROTECTED: &str = "keep protected none";

#[test]
fn a_live_owner_also_when_stopped_or_without_a_start_time() {
    as_each_user(|w| {
        let leaks = [w.launch(""), w.launch(""), w.launch(""), w.launch_in(&w.hermes(), Proc::of(1), "")];
        leaks[1].owner.signal(Signal::SIGSTOP);
        leaks[2].set("owner_start_time", Value::Null);
        w.sweep(&[]).assert(&[OWNED; 4]);
        assert!(leaks.iter().all(Leak::is_untouched));
    });
}

#[test]
fn an_owner_whose_name_made_hermes_misread_its_start_time() {
    as_each_user(|w| {
        for name in ["my agent", "a b c", "a) S 1 (b"] {
            let owner = Proc::announced_by(&mut w.standin(name, ""));
            let stat = fs::read_to_string(format!("/proc/{}/stat", owner.pid)).unwrap();
            let misread: u64 = stat.split_whitespace().nth(21).unwrap().parse().unwrap();
            assert_ne!(misread, owner.start);
            w.launch_in(&w.hermes(), Proc { start: misread, ..owner }, "");
        }
        w.sweep(&[]).assert(&[OWNED; 3]);
    });
}

#[test]
fn a_live_or_foreign_holder() {
    as_each_user(|w| {
        let (held, held_elsewhere) = (w.shared_orphan("a"), w.shared_orphan("b"));
        let holder = w.idler("");
        let lease = held.lease(holder, &namespace());
        held_elsewhere.lease(w.dead(), "1:other");
        w.sweep(&[]).assert(&["keep holder_alive none"; 2]);
        assert!(held.is_untouched());
        holder.kill();
        w.sweep(&[]).assert(&["keep holder_alive none", REAPED]);
        assert!(held.left() == [false, true, false] && !exists(lease) && held_elsewhere.is_untouched());
    });
}

#[test]
fn a_client_over_ipv4_or_ipv6_or_one_that_cannot_be_identified() {
    as_each_user(|w| {
        let leaks =
            ["listen", "listen=[::1]:9001", "listen=[::]:9002", "listen=127.0.0.1:9003"].map(|habits| w.orphan(habits));
        w.idler(&format!("connect=127.0.0.1:{}", devtools_port(&leaks[0].dir)));
        w.idler("connect=[::1]:9001");
        w.idler("connect=127.0.0.1:9002");
        World::of("bob").idler("connect=127.0.0.1:9003");
        w.sweep(&[]).assert(&[CONNECTED; 4]);
        assert!(leaks.iter().all(Leak::is_untouched));
    });
}

#[test]
fn the_holder_of_a_debugging_pipe_or_socket_pair() {
    as_each_user(|w| {
        for make in ["os.pipe()", "[s.detach() for s in socket.socketpair()]"] {
            let dir = ephemeral_dir(&w.hermes(), w.dead());
            let script = format!(
                "import os, socket, time\nnear, far = {make}\nif os.fork() == 0:\n os.dup2(far, 9); os.dup2(9, 4)\n \
                 os.execve('/run/bin/standin', ['b', '--remote-debugging-pipe', '--user-data-dir={}'], {{'STANDIN_HABITS': ''}})\n\
                 os.close(far); time.sleep(600)",
                dir.display()
            );
            let leak = Leak::record(
                &w.hermes(),
                w.dead(),
                Proc::announced_by(w.command("python3").args(["-c", &script])),
                dir,
            );
            w.sweep(&[]).assert(&[CONNECTED]);
            running("python3")[0].kill();
            w.sweep(&[]).assert(&[REAPED]);
            assert!(leak.is_gone());
        }
    });
}

#[test]
fn a_client_that_the_same_sweep_reaps_does_not_count() {
    as_each_user(|w| {
        let served = w.orphan("listen=127.0.0.1:9001");
        let client = w.launch("connect=127.0.0.1:9001");
        w.sweep(&[]).assert(&[CONNECTED, OWNED]);
        client.owner.kill();
        w.sweep(&[]).assert(&[REAPED; 2]);
        assert!(served.is_gone() && client.is_gone());
    });
}

#[test]
fn a_folder_that_an_outsider_uses_in_any_of_the_four_ways() {
    as_each_user(|w| {
        let leaks = [(); 6].map(|()| w.litter());
        w.browser(&leaks[0].dir, "");
        symlink(&leaks[1].dir, w.home.join("alias")).unwrap();
        w.browser(&w.home.join("alias/"), "");
        w.idler(&format!("cd={}/Default", leaks[2].dir.display()));
        w.idler(&format!("lock={}/LOCK", private_dir(leaks[3].dir.join("Default/Local Storage/leveldb")).display()));
        symlink(format!("{}-{}", w.sh("uname -n").trim(), w.idler("").pid), leaks[4].dir.join("SingletonLock"))
            .unwrap();
        symlink(format!("build-host-7-{}", leaks[5].browser.pid), leaks[5].dir.join("SingletonLock")).unwrap();
        w.sweep(&[]).assert(&[IN_USE; 6]);
        assert!(leaks.iter().all(|leak| leak.left() == [false, true, true]));
    });
}

#[test]
fn the_folder_but_not_the_browser_when_an_outsider_works_in_it() {
    as_each_user(|w| {
        let leak = w.orphan("");
        let shell = w.idler(&format!("cd={}", leak.dir.display()));
        let report = w.sweep(&[]);
        assert_eq!((report.all(), report.code), (vec!["reap owner_dead failed".to_owned()], 1));
        assert!(leak.left() == [false, true, true] && shell.is_alive());
        w.sweep(&[]).assert(&[IN_USE]);
        shell.kill();
        w.sweep(&[]).assert(&[CLEARED]);
    });
}

#[test]
fn what_a_second_record_with_a_live_owner_names() {
    as_each_user(|w| {
        let leak = w.orphan("");
        fs::copy(&leak.record, leak.record.with_file_name("older.json")).unwrap();
        leak.set("owner_pid", 1).set("owner_start_time", Proc::of(1).start);
        w.sweep(&[]).assert(&[OWNED; 2]);
        assert!(leak.is_untouched());
    });
}

#[test]
fn while_the_producer_holds_its_lock() {
    as_each_user(|w| {
        let leak = w.orphan("");
        let producer = w.idler(&format!("flock={}", leak.record.with_file_name(".holders.lock").display()));
        w.sweep(&[]).assert(&["keep busy none"]);
        assert!(leak.is_untouched());
        producer.kill();
        w.sweep(&[]).assert(&[REAPED]);
    });
}

#[test]
fn the_producers_lock_is_held_through_the_teardown() {
    as_root(|w| {
        let lock = w.hermes().join(RECORDS).join(".holders.lock");
        w.orphan(&format!("on-term=flock -n {} true; echo $? >/tmp/locked", lock.display()));
        w.sweep(&[]).assert(&[REAPED]);
        assert_eq!(fs::read_to_string("/tmp/locked").unwrap(), "1\n");
    });
}

#[test]
fn a_launch_that_is_adopted_while_the_sweep_waits_for_the_lock() {
    as_root(|w| {
        let leak = w.orphan("");
        let state = private_dir(w.ledger().parent().unwrap());
        let other_sweep = fs::File::open(&state).unwrap();
        other_sweep.lock().unwrap();
        let mut sweep = w.reaper_command(&[]).stdout(std::process::Stdio::null()).spawn().unwrap();
        let waits = || {
            names_in(format!("/proc/{}/fd", sweep.id()))
                .iter()
                .filter(|fd| fs::read_link(format!("/proc/{}/fd/{fd}", sweep.id())).is_ok_and(|path| path == state))
                .count()
                == 2
        };
        eventually("the sweep has judged once, and waits", waits);
        leak.set("owner_pid", 1).set("owner_start_time", Proc::of(1).start);
        drop(other_sweep);
        assert!(sweep.wait().unwrap().success() && leak.is_untouched());
    });
}

#[test]
fn a_protected_port_or_path() {
    as_each_user(|w| {
        let leaks = [
            w.orphan("listen=127.0.0.1:9333"),
            w.orphan(""),
            w.orphan(""),
            w.launch_in(&w.hermes().join("profiles/p"), w.dead(), ""),
        ];
        symlink(&leaks[1].dir, w.home.join("alias")).unwrap();
        let inside = leaks[2].dir.join("Default");
        w.configure(&format!("[protect]\nports = [9333]\npaths = ['~/alias', {inside:?}, '~/.hermes/profiles/p']"));
        w.sweep(&[]).assert(&[PROTECTED; 4]);
        assert!(leaks.iter().all(Leak::is_untouched));
        assert_eq!(
            w.sh("ss -Htan state all '( sport = 9333 )' | wc -l").trim(),
            "1",
            "something connected to the port"
        );
    });
}

#[test]
fn a_launch_that_reaper_itself_runs_in() {
    as_each_user(|w| {
        let script = "echo $$; until [ -e /tmp/go ]; do sleep 0.01; done; reaper --json >/tmp/draft; mv /tmp/draft /tmp/said; sleep 600";
        let leak = w.scripted_orphan(script);
        write("/tmp/go", "");
        eventually("the sweep has ended", || exists("/tmp/said") || !leak.browser.is_alive());
        assert!(leak.is_untouched() && fs::read_to_string("/tmp/said").unwrap().contains("\"protected\""));
    });
}

#[test]
fn a_client_of_a_relay_in_the_launch_but_not_one_of_a_neighbour_on_the_same_port() {
    as_each_user(|w| {
        let script = "STANDIN_HABITS=attached,listen=127.0.0.1:9001 standin >/dev/null & until ss -Htln | grep -q 9001; do :; done; echo $$; wait";
        let (relayed, beside) = (w.scripted_orphan(script), w.orphan("listen=[::1]:9001"));
        w.idler("connect=127.0.0.1:9001");
        w.sweep(&[]).assert(&[CONNECTED, REAPED]);
        assert!(relayed.is_untouched() && beside.is_gone());
    });
}
