//! Daemons' sockets and files, with stand-ins that misbehave as the real ones cannot be made to.

use crate::prelude::*;
use crate::support::producers::EAGER;

const UNIDENTIFIED: &str = "refuse unidentified none";
const IDLE: &str = "reap idle reaped";
const PONG: &str = "say(pong=True, pid=os.getpid())";

/// Listens on `socket`, runs `on_ping` or `on_other` for each line, and notes each line and signal in `<socket>.heard`.
pub fn fake_daemon(w: &World, socket: &Path, on_ping: &str, on_other: &str, variables: &[(&str, &str)]) -> Proc {
    let script = format!(
        "import json, os, signal, socket, sys, time
if os.fork(): sys.exit()
path = sys.argv[1]
def note(what): open(path + '.heard', 'a').write(what)
def say(**answer): client.sendall(json.dumps(answer).encode() + b'\\n')
signal.signal(signal.SIGTERM, lambda *_: (note('SIGTERM'), os._exit(0)))
server = socket.socket(socket.AF_UNIX); server.bind(path); server.listen(); note('')
open(path[:-4] + 'pid', 'w').write(str(os.getpid())); print(os.getpid(), flush=True)
while True:
    client, _ = server.accept(); line = client.makefile().readline(); note(line)
    try:
        if 'ping' in line: {on_ping}
        elif line: {on_other}
    except OSError: pass"
    );
    private_dir(socket.parent().unwrap());
    Proc::announced_by(w.command("python3").args(["-c", &script]).arg(socket).envs(variables.iter().copied()))
}

fn harness_socket(w: &World, name: &str) -> PathBuf {
    w.home.join(format!(".config/browser-harness/runtime/bu-{name}.sock"))
}

fn heard(socket: &Path) -> String {
    fs::read_to_string(socket.with_extension("sock.heard")).unwrap()
}

fn impatient(w: &World) {
    w.configure(&format!("idle_after = '0s'\ngrace = '200ms'\n{EAGER}"));
}

#[test]
fn a_socket_that_is_silent_slow_endless_or_names_another_pid_is_refused() {
    as_each_user(|w| {
        impatient(w);
        let decoy = w.idler("decoy=/tmp/signals");
        let answers = [
            "time.sleep(600)".to_owned(),
            "[(client.send(b' '), time.sleep(0.2)) for _ in range(3000)]".to_owned(),
            "[client.sendall(b'x' * 65536) for _ in iter(int, 1)]".to_owned(),
            format!("say(pong=True, pid={})", decoy.pid),
            "say(pong=True, pid=True)".to_owned(),
            "say(hello=1)".to_owned(),
        ];
        let daemons: Vec<_> = answers
            .iter()
            .enumerate()
            .map(|(index, answer)| fake_daemon(w, &harness_socket(w, &index.to_string()), answer, "os._exit(0)", &[]))
            .collect();
        w.sweep(&[]).assert(&[UNIDENTIFIED; 6]);
        assert!(daemons.iter().all(|daemon| daemon.is_alive()) && fs::read("/tmp/signals").unwrap().is_empty());
    });
}

#[test]
fn a_daemon_is_asked_in_its_own_way_and_gets_time_to_release_its_browser() {
    as_each_user(|w| {
        impatient(w);
        let socket = harness_socket(w, "cloud");
        let slowly = "say(ok=True); os.unlink(path); time.sleep(2); note('released'); os._exit(0)";
        let with_child = format!("{PONG}; os.system('pgrep -x sleep >/dev/null || (setsid sleep 600 &)')");
        let daemon = fake_daemon(w, &socket, &with_child, slowly, &[("BU_BROWSER_ID", "b1")]);
        w.json(&["--dry-run"]).assert(&["reap idle planned"]);
        assert!(!heard(&socket).contains("shutdown"));
        w.json(&[]).assert(&[IDLE]);
        assert!(
            heard(&socket).ends_with("{\"meta\":\"shutdown\"}\nreleased")
                && !daemon.is_alive()
                && running("sleep 600").len() == 1
        );
    });
}

#[test]
fn a_daemon_that_objects_or_never_gave_its_pid_gets_no_signal_and_a_deaf_one_does() {
    as_root(|w| {
        impatient(w);
        let sockets = ["objects", "older", "deaf"].map(|name| harness_socket(w, name));
        let daemons = [
            fake_daemon(w, &sockets[0], PONG, "say(error='HTTP 503')", &[]),
            fake_daemon(w, &sockets[1], "say(pong=True)", "say(ok=True)", &[]),
            fake_daemon(w, &sockets[2], PONG, "say(ok=True)", &[]),
        ];
        let report = w.json(&[]);
        assert_eq!(report.all(), ["reap idle failed", "reap idle failed", IDLE], "{report}");
        assert!(report.to_string().contains("HTTP 503; its cloud browser may still be billing"));
        assert_eq!(sockets.map(|socket| heard(&socket).contains("SIGTERM")), [false, false, true]);
        assert_eq!(daemons.map(Proc::is_alive), [true, true, false]);
    });
}

#[test]
fn a_connected_client_keeps_a_daemon_and_a_protected_one_is_not_even_pinged() {
    as_each_user(|w| {
        let (socket, protected) = (w.home.join(".agent-browser/a.sock"), harness_socket(w, "protected"));
        w.configure(&format!("idle_after = '0s'\nprotect.paths = [{:?}]\n{EAGER}", protected.parent().unwrap()));
        fake_daemon(w, &protected, PONG, "pass", &[]);
        fake_daemon(w, &socket, "pass", "pass", &[("AGENT_BROWSER_DAEMON", "1"), ("AGENT_BROWSER_SESSION", "a")]);
        let client = w.idler(&format!("connect-unix={}", socket.display()));
        std::thread::sleep(Duration::from_millis(200));
        w.sweep(&[]).assert(&["keep client_connected none", "keep protected none"]);
        client.kill();
        w.sweep(&[]).assert(&["keep protected none", IDLE]);
        w.reaper(&["doctor"]);
        assert_eq!([heard(&socket), heard(&protected)], ["SIGTERM", ""]);
    });
}

#[test]
fn doctor_shows_the_attached_page_as_text() {
    as_root(|w| {
        fake_daemon(
            w,
            &harness_socket(w, "a"),
            PONG,
            "say(page={'title': 'In\\x1bbox', 'url': 'http://localhost/a'})",
            &[],
        );
        fake_daemon(w, &harness_socket(w, "b"), PONG, "say(error='cdp_disconnected')", &[]);
        let findings = stdout(&w.reaper(&["doctor"]));
        assert!(
            findings.contains(r#"attached to "In\u{1b}box" at http://localhost/a"#)
                && findings.contains("unhealthy: cdp_disconnected"),
            "{findings}"
        );
    });
}

#[test]
fn a_pid_file_alone_gets_nobody_signalled() {
    as_each_user(|w| {
        impatient(w);
        let decoy = w.idler("decoy=/tmp/signals");
        let (folder, session) =
            (private_dir(w.home.join(".agent-browser")), private_dir("/tmp/agent-browser-h_0123456789"));
        let files = [
            folder.join("made-up.pid"),
            session.join("h_0123456789.pid"),
            harness_socket(w, "made-up").with_extension("pid"),
            harness_socket(w, "stale").with_extension("pid"),
        ];
        files.iter().for_each(|file| write(file, decoy.pid.to_string()));
        backdate(&files[3], "1 hour ago");
        write(session.join("h_0123456789.owner_pid"), w.dead().pid.to_string());
        let stranger = fake_daemon(w, &folder.join("stranger.sock"), "pass", "pass", &[]);
        ["dashboard.pid", "config.json", "notes.log"].iter().for_each(|name| write(folder.join(name), "99999"));
        w.sweep(&[]).assert(&[CLEARED, CLEARED, CLEARED, UNIDENTIFIED, UNIDENTIFIED]);
        assert!(decoy.is_alive() && stranger.is_alive() && fs::read("/tmp/signals").unwrap().is_empty());
        assert_eq!(
            names_in(folder),
            ["config.json", "dashboard.pid", "notes.log", "stranger.pid", "stranger.sock", "stranger.sock.heard"]
        );
    });
}

#[test]
fn other_programs_files_in_a_shared_socket_folder_and_a_cloud_browsers_last_trace_stay() {
    as_root(|w| {
        impatient(w);
        ["rails.pid", "rails.log", "dead.pid", "dead.version"]
            .iter()
            .for_each(|name| write(Path::new("/tmp/run").join(name), "99999"));
        let log = w.home.join(".config/browser-harness/tmp/bu-cloud.log");
        write(&log, "listening on x (name=cloud, remote=abc-123)\n");
        write(harness_socket(w, "cloud").with_extension("pid"), "99999");
        let report = Report::of(w.reaper_command(&["--json"]).env("AGENT_BROWSER_SOCKET_DIR", "/tmp/run"));
        assert!(report.assert(&[CLEARED; 2]).to_string().contains("abc-123 may still be billing") && exists(log));
        assert_eq!(names_in("/tmp/run"), ["rails.log", "rails.pid"]);
    });
}

/// A session of released Hermes, with a stand-in daemon that has a child.
pub fn session(w: &World, root: &Path, name: &str, owner: Proc) -> (PathBuf, Proc) {
    let folder = private_dir(root.join(format!("agent-browser-{name}")));
    write(folder.join(format!("{name}.owner_pid")), owner.pid.to_string());
    let daemon = Proc::announced_by(w.standin("agent-browser", "child").env("AGENT_BROWSER_SOCKET_DIR", &folder));
    write(folder.join(format!("{name}.pid")), daemon.pid.to_string());
    (folder, daemon)
}

#[test]
fn a_hermes_session_spares_the_users_own_browser_and_a_real_profile() {
    as_each_user(|w| {
        let scratch = private_dir(w.hermes().join("cache/scratch"));
        let sessions = [
            ("h_0123456789", scratch.as_path()),
            ("cdp_0123456789", Path::new("/tmp")),
            ("rp_work", Path::new("/tmp")),
        ]
        .map(|(name, root)| session(w, root, name, w.dead()));
        let children = sessions.each_ref().map(|(_, daemon)| daemon.children()[0]);
        write(sessions[2].0.join("Default/Cookies"), "mine");
        w.sweep(&[]).assert(&[REAPED; 3]);
        assert_eq!(children.map(Proc::is_alive), [false, true, true]);
        assert_eq!(
            sessions.map(|(folder, daemon)| (names_in(folder), daemon.is_alive())),
            [(vec![], false), (vec![], false), (vec!["Default".to_owned()], false)]
        );
    });
}

#[test]
fn a_second_daemon_in_a_sessions_folder_goes_and_stays_with_the_session() {
    as_each_user(|w| {
        let owner = w.idler("");
        let (folder, first) = session(w, Path::new("/tmp"), "h_0123456789", owner);
        let mut second = w.standin("agent-browser", "");
        second.env("AGENT_BROWSER_SOCKET_DIR", &folder);
        let second = Proc::announced_by(second.env("AGENT_BROWSER_DAEMON", "1").env("AGENT_BROWSER_SESSION", "other"));
        impatient(w);
        w.sweep(&[]).assert(&["keep owner_alive none"]);
        assert!(first.is_alive() && second.is_alive());
        owner.kill();
        w.sweep(&[]).assert(&[REAPED]);
        assert!(!first.is_alive() && !second.is_alive() && !exists(folder));
    });
}

#[test]
fn a_window_keeps_a_daemon_whatever_its_browser_is_called() {
    as_root(|w| {
        impatient(w);
        let browser = w.standin("thorium", "").get_program().to_owned();
        w.sh("cp /bin/bash /run/bin/agent-browser");
        write("/run/daemon", "STANDIN_HABITS=attached \"$@\" --remote-debugging-port=0 & wait");
        let folder = private_dir(w.home.join(".agent-browser"));
        let [headed, headless] = ["--no-first-run", "--headless"].map(|flag| {
            let mut daemon = w.command("/run/bin/agent-browser");
            daemon.env("AGENT_BROWSER_DAEMON", "1").env("AGENT_BROWSER_SESSION", &flag[2..]);
            let browser = Proc::announced_by(daemon.arg("/run/daemon").arg(&browser).arg(flag));
            write(folder.join(format!("{}.pid", &flag[2..])), browser.parent().unwrap().to_string());
            browser
        });
        w.sweep(&[]).assert(&["keep visible none", IDLE]);
        assert!(headed.is_alive() && !headless.is_alive());
    });
}

#[test]
fn an_owner_without_a_start_time_is_another_process_only_by_a_safe_margin() {
    as_each_user(|w| {
        let (owner, dead) = (w.idler(""), w.dead());
        let (jumped, reused) =
            (session(w, Path::new("/tmp"), "h_aaaaaaaaaa", owner), session(w, Path::new("/tmp"), "h_bbbbbbbbbb", dead));
        // As if the clock had jumped a day ahead.
        backdate(jumped.0.join("h_aaaaaaaaaa.owner_pid"), "1 day ago");
        let newcomer = w.reuse_pid(dead, "");
        w.sweep(&[]).assert(&["keep owner_alive none"; 2]);
        backdate(reused.0.join("h_bbbbbbbbbb.owner_pid"), "10 seconds ago");
        w.sweep(&[]).assert(&["keep owner_alive none", REAPED]);
        assert!(jumped.1.is_alive() && newcomer.is_alive() && !reused.1.is_alive());
    });
}

#[test]
fn a_session_that_names_no_owner_yet_waits_for_an_hour() {
    as_each_user(|w| {
        let (empty, (half_written, daemon)) =
            (private_dir("/tmp/agent-browser-h_aaaaaaaaaa"), session(w, Path::new("/tmp"), "h_bbbbbbbbbb", w.dead()));
        write(half_written.join("h_bbbbbbbbbb.owner_pid"), "");
        w.sweep(&[]).assert(&["keep too_young none", "refuse bad_record none"]);
        backdate(&empty, "61 minutes ago");
        w.sweep(&[]).assert(&[CLEARED, "refuse bad_record none"]);
        assert!(!exists(empty) && daemon.is_alive());
    });
}

#[test]
fn lightpanda_records() {
    as_each_user(|w| {
        let folder = w.hermes().join("cache/browser-use/lightpanda");
        let servers = [("orphan", w.dead(), 9001), ("owned", w.idler(""), 9001), ("other", w.dead(), 9002)].map(|(name, owner, port)| {
            let server = Proc::announced_by(w.standin("lightpanda", "").args(["serve", "--host", "127.0.0.1", "--port", "9001", "--http-cache-dir", "x"]));
            write(folder.join(format!("{name}.json")), json!({"pid": server.pid, "port": port, "owner_pid": owner.pid, "start_time": server.start, "started_at": 1.5}).to_string());
            write(folder.join(format!("{name}.log")), "");
            server
        });
        w.sweep(&[]).assert(&["keep owner_alive none", REAPED, "refuse argv_mismatch none"]);
        assert_eq!(servers.map(Proc::is_alive), [false, true, true]);
        assert_eq!(names_in(folder), ["other.json", "other.log", "owned.json", "owned.log"]);
    });
}

#[test]
fn a_session_of_a_container_that_shares_the_home_is_foreign() {
    as_root(|w| {
        let folder = private_dir(w.hermes().join("cache/scratch/agent-browser-h_0123456789"));
        write(folder.join("h_0123456789.owner_pid"), "30000");
        let script = "import socket, sys, time; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen(); print(1, flush=True); time.sleep(600)";
        let mut contained = w.command("unshare");
        contained
            .args(["--pid", "--fork", "python3", "-c", script])
            .arg(folder.join("h_0123456789.sock"))
            .env("AGENT_BROWSER_SOCKET_DIR", &folder);
        Proc::announced_by(&mut contained);
        w.sweep(&[]).assert(&["refuse foreign none"]);
    });
}

#[test]
fn an_owner_in_a_container_is_not_dead_because_its_pid_is_absent_here() {
    as_root(|w| {
        let script = "echo 29999 >/proc/sys/kernel/ns_last_pid; sleep 601 & echo 1; wait";
        Proc::announced_by(w.command("unshare").args(["--pid", "--fork", "--mount-proc", "sh", "-c", script]));
        let (seen, unseen) = ("/tmp/agent-browser-h_a", "/tmp/agent-browser-h_b");
        write(private_dir(seen).join("h_a.owner_pid"), "30000");
        write(private_dir(unseen).join("h_b.owner_pid"), "30001");
        write(Path::new(unseen).join("_stdout_open"), "");
        let record = json!({"pid": 30002, "port": 9001, "owner_pid": 30000, "start_time": 1});
        write(w.hermes().join("cache/browser-use/lightpanda/a.json"), record.to_string());
        w.sweep(&[]).assert(&["keep owner_alive none", "keep owner_alive none", "keep too_young none"]);

        running("sleep 601").into_iter().for_each(|process| _ = process.kill());
        backdate(unseen, "61 seconds ago");
        w.sweep(&[]).assert(&[CLEARED; 3]);
    });
}

#[test]
fn files_without_a_daemon_are_no_litter_where_another_machine_may_have_one() {
    as_root(|w| {
        impatient(w);
        write(private_dir("/run/shared").join("default.pid"), "99999");
        w.sh("mkdir ~/.agent-browser; bindfs /run/shared ~/.agent-browser");
        w.sweep(&[]).assert(&["refuse foreign none"]);
    });
}
