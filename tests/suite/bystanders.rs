//! Those who use what a tracked launch names, and are no part of it.

use crate::prelude::*;
use crate::track::track;

const IN_USE: &str = "keep dir_in_use none";

/// `/tmp/job é`, tracked for an owner that is dead.
fn abandoned_folder(w: &World) -> PathBuf {
    let (owner, dir) = (w.idler(""), private_dir("/tmp/job é"));
    track(w, owner, &["--dir", "/tmp/job é"]);
    owner.kill();
    dir
}

fn abandon(w: &World, process: Proc) {
    let owner = w.idler("");
    track(w, owner, &["--pid", &process.pid.to_string()]);
    owner.kill();
}

/// Stays, and is kept, for as long as `user` lives.
#[track_caller]
fn assert_kept_for(w: &World, dir: &Path, user: Proc) {
    w.sweep(&[]).assert(&[IN_USE]);
    user.kill();
    w.sweep(&[]).assert(&[REAPED]);
    assert!(!exists(dir));
}

#[test]
fn an_open_file_keeps_a_folder() {
    as_each_user(|w| {
        let dir = abandoned_folder(w);
        let log = fs::File::create(private_dir(dir.join("logs")).join("log")).unwrap();
        let writer = Proc::announced_by(w.standin("server", "").stderr(log));
        assert_kept_for(w, &dir, writer);
    });
}

#[test]
fn so_does_a_program_a_library_a_script_a_socket_or_a_lock_on_the_folder_itself() {
    as_each_user(|w| {
        let python = |code: &str| {
            format!("exec python3 -c 'import os, time; {code}; print(os.getpid(), flush=True); time.sleep(600)'")
        };
        for user in [
            "cp /bin/bash \"$DIR/sh\"; exec -a renamed \"$DIR/sh\" -c 'echo $$; kill -STOP $$'".to_owned(),
            format!(
                "cp /usr/lib/*/libz.so.1 \"$DIR\"; {}",
                python("import ctypes; ctypes.CDLL(os.environ[\"DIR\"] + \"/libz.so.1\")")
            ),
            "echo 'console.log(process.pid); setInterval(Date, 1e3)' >\"$DIR/a.js\"; exec node \"$DIR/a.js\""
                .to_owned(),
            python("import socket; s = socket.socket(socket.AF_UNIX); s.bind(os.environ[\"DIR\"] + \"/s\")"),
            "exec flock --no-fork \"$DIR\" sh -c 'echo $$; exec sleep 600'".to_owned(),
        ] {
            eprintln!("{user}");
            let dir = abandoned_folder(w);
            assert_kept_for(w, &dir, Proc::announced_by(w.command("bash").args(["-ec", &user]).env("DIR", &dir)));
        }
    });
}

#[test]
fn racing_sweeps_do_not_take_each_other_for_a_folders_users() {
    as_root(|w| {
        let dir = abandoned_folder(w);
        Proc::announced_by(w.standin("reaper", "").stdin(fs::File::open(&dir).unwrap()));
        w.sweep(&[]).assert(&[REAPED]);
    });
}

#[test]
fn a_profile_further_down_keeps_a_folder() {
    as_each_user(|w| {
        let dir = abandoned_folder(w);
        assert_kept_for(w, &dir, w.browser(&private_dir(dir.join("a/profile")), ""));
    });
}

#[test]
fn a_containers_volume_is_in_use() {
    as_each_user(|w| {
        let dir = abandoned_folder(w);
        let script = "mkdir -p /run/work; mount --bind \"$0\" /run/work; echo $$; exec sleep 600";
        let mut container = World::of("root").command("unshare");
        let container =
            Proc::announced_by(container.args(["--mount", "sh", "-c", script]).arg(private_dir(dir.join("data"))));
        assert_kept_for(w, &dir, container);
    });
}

#[test]
fn a_live_records_folder_keeps_the_one_around_it() {
    as_each_user(|w| {
        let (dir, owner) = (abandoned_folder(w), w.idler(""));
        w.sh(&format!("export TMPDIR={dir:?}; reaper track --owner {} --dir \"$(mktemp -d)\"", owner.pid));
        w.sweep(&[]).assert(&["keep owner_alive none"; 2]);
        assert_eq!(names_in(&dir).len(), 1);
    });
}

#[test]
fn a_job_that_is_restarted_in_the_same_folder_is_not_the_old_one() {
    as_each_user(|w| {
        let dir = private_dir("/tmp/job");
        let (owner, old) = (w.idler(""), w.idler("on-term=touch /tmp/asked; until [ -e /tmp/go ]; do :; done"));
        track(w, owner, &["--pid", &old.pid.to_string(), "--dir", "/tmp/job"]);
        owner.kill();
        let start =
            |name: &str, argument: &str| Proc::announced_by(w.standin(name, "decoy=/tmp/signals").arg(argument));
        let crash_handler = start("chrome_crashpad_handler", "--database=/tmp/job/crashes");
        let restarted = std::thread::scope(|scope| {
            let sweep = scope.spawn(|| w.json(&["--grace", "10s"]));
            eventually("the old one is asked to stop", || exists("/tmp/asked"));
            let log = fs::File::create(dir.join("log")).unwrap();
            let server = Proc::announced_by(w.standin("server", "decoy=/tmp/signals").stderr(log));
            let browser = start("browser", "--user-data-dir=/tmp/job");
            write("/tmp/go", "");
            sweep.join().unwrap();
            [crash_handler, server, browser]
        });
        assert_eq!(fs::read_to_string("/tmp/signals").unwrap(), "");
        assert!(restarted.iter().all(|process| process.is_alive()) && !old.is_alive() && exists(dir.join("log")));
    });
}

#[test]
fn a_client_of_the_driver_in_front_of_a_browser_keeps_both() {
    as_each_user(|w| {
        let script = "import socket, subprocess, sys, time
server = socket.create_server(('127.0.0.1', 4444)); subprocess.Popen([sys.argv[1], '--remote-debugging-port=0']); time.sleep(600)";
        let browser = w.standin("chromium", "attached");
        let mut driver = w.command("python3");
        driver.args(["-c", script]).arg(browser.get_program());
        let browser = Proc::announced_by(driver.env(standin::HABITS, "attached"));
        // Without a browser, a server's clients do not outrank its owner.
        let (driver, server) = (Proc::of(browser.parent().unwrap()), w.idler("listen=127.0.0.1:8080"));
        let [client, _] = [4444, 8080].map(|port| w.idler(&format!("connect=127.0.0.1:{port}")));
        [driver, server].into_iter().for_each(|process| abandon(w, process));
        w.sweep(&[]).assert(&["keep client_connected none", REAPED]);
        assert!(browser.is_alive() && !server.is_alive());
        client.kill();
        w.sweep(&[]).assert(&[REAPED]);
    });
}

#[test]
fn protection_covers_a_members_profile_and_a_server_with_a_type_of_its_own() {
    as_each_user(|w| {
        w.configure("protect.ports = [8080]\nprotect.paths = ['~/work']");
        abandon(w, Proc::announced_by(w.standin("server", "listen=127.0.0.1:8080").arg("--type=api")));
        abandon(w, w.browser(&private_dir(w.home.join("work/profile")), ""));
        w.sweep(&[]).assert(&["keep protected none"; 2]);
    });
}

#[test]
fn a_client_on_a_daemons_socket_keeps_it_and_its_browser() {
    as_each_user(|w| {
        let daemon = w.agent_browser("a", &[]);
        abandon(w, daemon);
        let client = w.idler(&format!("connect-unix={}", w.home.join(".agent-browser/a.sock").display()));
        eventually("it is accepted", || w.json(&["--dry-run"]).all() == ["keep client_connected none"]);
        w.sweep(&[]).assert(&["keep client_connected none"]);
        client.kill();
        w.json(&[]).assert(&[REAPED]);
    });
}

#[test]
fn a_server_that_hides_its_descriptors_is_kept_for_a_protected_port_or_a_client() {
    as_plain_user(|w| {
        w.configure("protect.ports = [8080, 8081, 8082]");
        World::of("bob").idler("listen=127.0.0.1:8081");
        w.idler("listen=127.0.0.1:8082");
        let (agent, server) = (w.idler("secretive"), w.idler("secretive,listen=127.0.0.1:8080"));
        abandon(w, server);
        w.sweep(&[]).assert(&["keep protected none"]);

        w.configure("protect.ports = [8081, 8082]");
        let (owner, browser) = (w.idler(""), crate::strays::stray(w, &private_dir(w.home.join("p")), "listen"));
        let id = track(w, owner, &["--pid", &server.pid.to_string(), "--pid", &browser.pid.to_string()]);
        let client = w.idler("connect=127.0.0.1:8080");
        owner.kill();
        w.sweep(&[]).assert(&["keep client_connected none"; 2]);
        client.kill();
        assert!(w.reaper(&["untrack", &id]).status.success());
        abandon(w, agent);
        w.sweep(&["--source", "strays=off"]).assert(&[REAPED; 2]);
    });
}

#[test]
fn whatever_keeps_a_childs_record_keeps_its_parents() {
    as_root(|w| {
        let (parent, dir) = (w.idler("child"), private_dir("/tmp/db"));
        let child = parent.children()[0].pid.to_string();
        abandon(w, parent);
        for owner in [w.idler(""), parent] {
            w.configure("");
            let id = track(w, owner, &["--pid", &child, "--dir", "/tmp/db"]);
            w.configure("protect.paths = ['/tmp/db']");
            if owner.pid != parent.pid {
                owner.kill();
            }
            w.sweep(&[]).assert(&["keep protected none"; 2]);
            assert!(parent.family().len() == 2 && exists(&dir) && w.reaper(&["untrack", &id]).status.success());
        }
        let refused = Leak::record(&w.hermes(), w.dead(), parent.children()[0], ephemeral_dir(&w.hermes(), w.dead()));
        refused.set("start_time", Value::Null);
        w.sweep(&[]).assert(&["refuse no_fingerprint none"; 2]);
    });
}
