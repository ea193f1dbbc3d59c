//! The end of a run takes what the run left behind, and not what somebody still wants.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::prelude::*;
use crate::support::process::EXIT_FIRST_THREAD;
use crate::support::producers::{EAGER, Script};
use crate::track::records;

#[track_caller]
fn assert_the_log_is_whole(w: &World, script: &str, read: &str) {
    write(w.home.join("job"), format!("{script}\nseq 100000; echo FINISHED"));
    let said = w.sh("cd; rm -f log fifo; reaper run --grace 30s -- bash job 2>&1");
    assert_eq!((w.sh(&format!("{read} <~/log | tail -1")).as_str(), said.as_str()), ("FINISHED\n", ""), "{script}");
}

#[test]
fn a_filter_in_a_process_substitution_finishes() {
    as_each_user(|w| {
        for (filter, read) in [("xz", "xzcat"), ("gzip", "zcat"), ("tee /dev/null", "cat")] {
            assert_the_log_is_whole(w, &format!("exec > >({filter} >log) 2>&1"), read);
        }
    });
}

#[test]
fn a_slow_chain_of_filters_finishes() {
    as_each_user(|w| {
        let slowly = "tail -3 | while read -r line; do sleep 0.1; echo $line; done | gzip";
        assert_the_log_is_whole(w, &format!("exec > >({slowly} >log)"), "zcat");
    });
}

#[test]
fn a_filter_that_has_yet_to_take_up_its_input_finishes() {
    as_each_user(|w| {
        let busy = "until=$((${EPOCHREALTIME/./} + 150000)); while ((${EPOCHREALTIME/./} < until)); do :; done";
        let filter = format!("exec 4<&0 </dev/null; {busy}; gzip <&4 >log");
        write(w.home.join("job"), format!("exec > >({filter}); sleep 0.02; echo FINISHED"));
        assert_eq!(w.sh("cd; reaper run -- bash job; zcat <log"), "FINISHED\n");
    });
}

#[test]
fn a_filter_on_a_named_fifo_finishes() {
    as_each_user(|w| assert_the_log_is_whole(w, "mkfifo fifo; xz <fifo >log & exec >fifo", "xzcat"));
}

#[test]
fn the_step_after_a_filter_on_a_named_fifo_is_taken() {
    as_each_user(|w| {
        let filter = "(xz -9e <fifo >draft && mv draft log) &";
        assert_the_log_is_whole(w, &format!("mkfifo fifo; {filter} exec >fifo; seq 300000"), "xzcat");
    });
}

#[test]
fn a_filter_that_has_read_and_closed_its_fifo_finishes() {
    as_each_user(|w| {
        let filter = "import sys, time; all = open(sys.argv[1]).read(); time.sleep(0.7); print(all, end='')";
        write(w.home.join("filter.py"), filter);
        write(w.home.join("job"), "mkfifo fifo; python3 filter.py fifo >log & echo FINISHED >fifo; sleep 0.2");
        assert_eq!(w.sh("cd; reaper run -- sh job; cat log"), "FINISHED\n");
    });
}

#[test]
fn a_filter_that_has_closed_its_input_finishes() {
    as_each_user(|w| {
        for (opening, closing) in [("", "print(all, end='')"), ("log = open('log', 'w')", "log.write(all)")] {
            let filter = format!("import os, sys, time\nall = sys.stdin.read(); os.close(0)\n{opening}\n");
            write(w.home.join("filter.py"), format!("{filter}open('closed', 'w'); time.sleep(0.8); {closing}"));
            let wait = "until [ -e closed ]; do sleep 0.01; done";
            write(w.home.join("job"), format!("echo FINISHED > >(exec python3 filter.py >log); {wait}"));
            assert_eq!(w.sh("cd; rm -f log closed; reaper run -- bash job; cat log"), "FINISHED\n", "{opening}");
        }
    });
}

#[test]
fn the_server_that_a_filter_writes_through_outlasts_it() {
    as_each_user(|w| {
        let server = "import socket
server = socket.socket(socket.AF_UNIX); server.bind('store'); server.listen(); open('ready', 'w')
client = server.accept()[0]; open('log', 'wb').write(client.makefile('rb').read()); client.close(); server.accept()";
        let filter = "import socket, sys, time
store = socket.socket(socket.AF_UNIX); store.connect('store'); open('connected', 'w'); all = sys.stdin.buffer.read()
time.sleep(0.3); store.sendall(all); store.shutdown(1); store.recv(1)";
        write(w.home.join("server.py"), server);
        write(w.home.join("filter.py"), filter);
        let until = |file: &str| format!("until [ -e {file} ]; do sleep 0.01; done");
        let script =
            format!("python3 server.py & {}; exec > >(python3 filter.py); {}", until("ready"), until("connected"));
        assert_the_log_is_whole(w, &script, "cat");
        assert_eq!(running("server.py"), []);
    });
}

#[test]
fn a_filter_that_listens_or_hides_its_descriptors_finishes() {
    as_each_user(|w| {
        let listen = ["held = socket.create_server(('127.0.0.1', 0))", "held = socket.create_server('\\0a', family=1)"];
        for habit in listen.into_iter().chain(["ctypes.CDLL(None).prctl(4, 0)"]) {
            let work = "open('ready', 'w'); all = sys.stdin.read(); time.sleep(0.8); print(all, end='')";
            write(w.home.join("filter.py"), format!("import ctypes, socket, sys, time\n{habit}\n{work}"));
            let script = "rm -f ready; exec > >(exec python3 filter.py >log); until [ -e ready ]; do sleep 0.01; done";
            assert_the_log_is_whole(w, script, "cat");
        }
    });
}

#[test]
fn a_filter_that_reads_a_file_or_another_descriptor_finishes() {
    as_each_user(|w| {
        let follow = ": >raw; tail -n+1 -s 0.8 -f --pid=$$ raw | xz >log & sleep 0.1; exec >raw";
        assert_the_log_is_whole(w, follow, "xzcat");
        let on_the_third = "exec > >(exec 3<&0 </dev/null; cat <&3 >draft; sleep 0.7; mv draft log)";
        assert_the_log_is_whole(w, on_the_third, "cat");
    });
}

#[test]
fn a_filter_finishes_though_a_leftover_holds_its_pipe_open() {
    as_each_user(|w| {
        assert_the_log_is_whole(w, "exec > >(xz >log); sleep 601 &", "xzcat");
        assert_eq!(running("sleep 601"), []);
    });
}

#[test]
fn a_filter_finishes_though_a_leftover_that_looks_like_one_holds_its_pipe_open() {
    as_plain_user(|w| {
        write(w.home.join("old"), "text");
        for leftover in ["echo >new; tail -f new &", "sleep 601 <old &", "(trap '' TERM; exec sleep 601 <old) &"] {
            write(w.home.join("job"), format!("exec > >(gzip >log); {leftover}\nsleep 0.1; echo FINISHED"));
            assert_eq!(w.sh("cd; reaper run --grace 1s -- bash job; zcat <log | tail -1"), "FINISHED\n", "{leftover}");
        }
        let timed_out = "reaper run --grace 1s --timeout 500ms sh -c '{ echo begun; sleep 601; } <old | gzip >log'";
        assert_eq!(w.sh(&format!("cd; {timed_out} || zcat <log")), "begun\n");
        assert_eq!(running("sleep 601"), []);
    });
}

#[test]
fn a_starved_filter_finishes_however_it_reads_and_whenever_its_writer_was_born() {
    as_plain_user(|w| {
        for opening in [
            "sed s/a/b/ p >log & exec >p; tail -f new &",
            "(sed s/a/b/ <p >draft && mv draft log) & exec >p; tail -f new &",
            "grep F <(tail -f new) >log & exec >>new",
            "(tail -f new | grep F >draft; mv draft log) & exec >>new",
            "exec > >(grep F >log); seq 9 | { read -r; sleep 1; sleep 601; true; } &",
        ] {
            write(w.home.join("job"), format!("echo >new; mkfifo p; {opening}\nsleep 0.2; echo FINISHED; sleep 0.2"));
            let last = w.sh("cd; rm -f log p; reaper run --grace 2s -- bash -c \"$(cat job)\"; tail -1 log");
            assert_eq!((last.as_str(), running("sleep 601")), ("FINISHED\n", Vec::new()), "{opening}");
        }
    });
}

#[test]
fn a_server_whose_filter_never_ends_is_asked_before_it_is_forced() {
    as_each_user(|w| {
        let server = "import signal, socket, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.3), open('saved', 'w'), sys.exit()))
server = socket.create_server(('127.0.0.1', 9001)); open('ready', 'w'); time.sleep(600)";
        write(w.home.join("server.py"), server);
        let client = "echo >new; tail -f new >/dev/tcp/127.0.0.1/9001 & sleep 0.2";
        write(w.home.join("job"), format!("python3 server.py & until [ -e ready ]; do sleep 0.01; done; {client}"));
        assert_eq!(
            w.sh("cd; reaper run --grace 2s --report report bash job; jq .proof.forced report; ls saved"),
            "0\nsaved\n"
        );
    });
}

#[test]
fn a_filter_that_never_ends_is_killed() {
    as_each_user(|w| {
        let before = everyone();
        for filter in ["exec sleep 601", "trap \"\" TERM; cat; sleep 601"] {
            w.sh(&format!("timeout 20 reaper run --grace 300ms -- bash -c 'exec > >({filter}); echo last'"));
            assert_eq!(everyone(), before, "{filter}");
        }
    });
}

/// A run that has done `opening` and waits.
struct Run(std::process::Child);

impl Run {
    fn start(w: &World, opening: &str) -> Self {
        write(w.home.join("job"), format!("{opening}\necho ready; read _ || true"));
        let mut command = w.reaper_command(&["run", "--grace", "1s", "--", "sh", "-e", "job"]);
        command.current_dir(&w.home).stderr(fs::File::create(w.home.join("said")).unwrap());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert!(BufReader::new(child.stdout.take().unwrap()).lines().any(|line| line.unwrap() == "ready"));
        Self(child)
    }

    /// What it said on stderr.
    fn end(mut self, w: &World) -> String {
        let status = self.0.wait().unwrap();
        let said = fs::read_to_string(w.home.join("said")).unwrap();
        assert!(status.success(), "{said}");
        said
    }
}

const TMUX: &str = "tmux new-session -d -s ci 'exec sleep 601'";
const GPG_AGENT: &str = "mkdir -p -m 700 .gnupg; gpg-connect-agent /bye 2>/dev/null";

fn pid_from(w: &World, script: &str) -> Proc {
    Proc::of(w.sh(script).trim().parse::<i32>().unwrap())
}

/// Starts `World::server` from the run's script, in a session of its own if it `detaches`.
fn start_server(w: &World, address: &str, detaches: bool) -> String {
    let server = w.server(&[], address);
    write(
        w.home.join("server.py"),
        server.get_envs().find(|(name, _)| *name == "SCRIPT").unwrap().1.unwrap().as_encoded_bytes(),
    );
    format!("{} python3 server.py | head -1 >pid", if detaches { "setsid" } else { "" })
}

#[track_caller]
fn assert_left_running(w: &World, run: Run, server: Proc, name: &str, client: Proc) {
    let family = server.family();
    let said = run.end(w);
    assert!(client.is_alive() && family.iter().all(|member| member.is_alive()), "{said}");
    assert!(said.lines().any(|line| line.contains("left running") && line.contains(name)), "{said}");
    w.configure(EAGER);
    w.sweep(&[]);
    client.kill();
    let report = w.sweep(&[]);
    assert!(family.iter().all(|member| member.is_alive()), "{report}");
}

#[test]
fn a_tmux_that_serves_an_outsider_is_left_running_and_the_rest_goes() {
    as_each_user(|w| {
        let run = Run::start(w, &format!("{TMUX}; setsid sleep 603 &"));
        let script = "echo $$; exec tmux new-session -d -s mine 'exec sleep 602' ';' wait-for never";
        let client = Proc::announced_by(w.command("sh").args(["-c", script]));
        eventually("it has its session", || everyone().iter().any(|pane| pane.command_line() == "sleep 602 "));
        assert_left_running(w, run, pid_from(w, "tmux display -p '#{pid}'"), "tmux", client);
        assert_eq!(running("sleep 603"), []);
    });
}

#[test]
fn a_gpg_agent_that_serves_an_outsider_is_left_running() {
    as_each_user(|w| {
        let run = Run::start(w, GPG_AGENT);
        let socket = w.sh("gpgconf --list-dirs agent-socket");
        let client = w.client(&[], socket.trim(), "assert client.recv(99).startswith(b'OK')");
        assert_left_running(w, run, running("gpg-agent --homedir")[0], "gpg-agent", client);
    });
}

#[test]
fn any_detached_server_with_a_client_of_another_user_is_left_running() {
    as_each_user(|w| {
        for address in ["/tmp/service.sock", "@service"] {
            let run = Run::start(w, &start_server(w, address, true));
            let client = World::of("bob").client(&[], address, "");
            assert_left_running(w, run, pid_from(w, "cat ~/pid"), "python", client);
        }
    });
}

#[test]
fn a_detached_server_whose_first_thread_has_exited_is_left_running_for_a_client() {
    as_each_user(|w| {
        for (address, other) in [("/tmp/service.sock", "\\0unused"), ("9001", "\\0control")] {
            let start = start_server(w, address, true);
            let script = fs::read_to_string(w.home.join("server.py")).unwrap();
            let (serving, _) = script.rsplit_once('\n').unwrap();
            let control = format!("control = socket.socket(socket.AF_UNIX); control.bind('{other}'); control.listen()");
            write(w.home.join("server.py"), format!("{serving}\n{control}\n{EXIT_FIRST_THREAD}"));
            let run = Run::start(w, &start);
            let (server, _) = (pid_from(w, "cat ~/pid"), w.client(&[], address, ""));
            let said = run.end(w);
            assert!(said.contains("left running: python"), "{address}: {said}");
            assert_eq!(names_in(format!("/proc/{}/task", server.pid)).len(), 4, "{address}");
        }
    });
}

#[test]
fn a_detached_server_with_no_client_or_only_the_runs_own_ends() {
    as_each_user(|w| {
        let before = everyone();
        let with_clients = "tmux wait-for never & sleep 601 | gpg-connect-agent 2>/dev/null & sleep 0.3";
        for clients in ["", with_clients] {
            let said = Run::start(w, &format!("{TMUX}; {GPG_AGENT}; {clients}")).end(w);
            assert_eq!((everyone(), said.as_str()), (before.clone(), ""), "{clients}");
        }
    });
}

#[test]
fn a_server_that_has_not_detached_ends_despite_its_clients() {
    as_each_user(|w| {
        for address in ["9001", "/tmp/service.sock", "@service"] {
            let run = Run::start(w, &start_server(w, address, false));
            let (server, client) = (pid_from(w, "cat ~/pid"), w.client(&[], address, ""));
            let said = run.end(w);
            assert!(!server.is_alive() && client.is_alive() && said.is_empty(), "{address}: {said}");
        }
    });
}

const LEAVE_A_TRACE: &str = "sh -c 'echo trace >$REAPER_DIR/trace; echo -n $REAPER_DIR/trace'";

#[test]
fn a_folder_that_an_inner_run_kept_stays() {
    as_each_user(|w| {
        w.configure(EAGER);
        w.sh(&format!("reaper run --isolate -- reaper run --isolate -- {LEAVE_A_TRACE}"));
        assert!(names_in("/tmp").is_empty());
        for outer in ["reaper run --", "reaper run --isolate --", "reaper run --isolate -- reaper run --isolate --"] {
            let trace = w.sh(&format!("{outer} reaper run --isolate --keep -- {LEAVE_A_TRACE}"));
            assert!(exists(&trace), "{outer}");
            let report = w.sweep(&[]);
            assert!(exists(&trace), "{outer}: {report}");
        }
    });
}

#[test]
fn a_folder_that_an_inner_run_kept_stays_when_a_sweep_ends_the_outer_one() {
    as_each_user(|w| {
        let script = format!("reaper run --isolate --keep -- {LEAVE_A_TRACE} >/dev/shm/where; echo $$; exec sleep 601");
        let command = Proc::announced_by(
            w.reaper_command(&["run", "--isolate", "--", "sh", "-c", &script]).stderr(Stdio::null()),
        );
        let keeper = Proc::of(command.parent().unwrap());
        keeper.signal(Signal::SIGSTOP);
        [Proc::of(keeper.parent().unwrap()), keeper, command].iter().for_each(|process| _ = process.kill());
        let report = w.sweep(&[]);
        assert!(exists(fs::read_to_string("/dev/shm/where").unwrap()), "{report}");
    });
}

#[test]
fn a_profile_that_the_user_named_for_agent_browser_stays() {
    as_root(|w| {
        for tmpdir in [PathBuf::from("/tmp"), private_dir(w.home.join("project"))] {
            let profile = tmpdir.join("agent-browser-profile-work");
            let mut run = w.tool("reaper");
            run.args(["run", "--", "agent-browser", "--profile"]).arg(&profile).args(["open", "about:blank"]);
            let output = run.env("TMPDIR", tmpdir).output().unwrap();
            assert!(output.status.success() && exists(profile.join("Default")), "{profile:?}: {}", stderr(&output));
            assert_eq!(running("/usr/lib/chromium"), []);
        }
    });
}

#[test]
fn of_the_profiles_of_a_runs_browsers_only_the_generated_one_goes() {
    as_each_user(|w| {
        w.standin("chromium", "");
        let named = ["playwright_chromiumdev_profile-logged-in", "puppeteer_dev_chrome_profile-work"];
        let script = format!(
            "for name in {} puppeteer_dev_chrome_profile-aB3xZ9; do mkdir -p /tmp/$name/Default
            STANDIN_HABITS= /run/bin/as/chromium --headless --remote-debugging-port=0 --user-data-dir=/tmp/$name | cat
            done; sleep 0.5",
            named.join(" ")
        );
        Run::start(w, &script).end(w);
        assert!(names_in("/tmp") == named && running("chromium").is_empty(), "{:?}", names_in("/tmp"));
    });
}

#[track_caller]
fn assert_simultaneous_playwrights_leave_nothing(w: &World, each: usize, scripts: usize) {
    let script = format!(
        "const launch = () => require('playwright-core').chromium.launch({{executablePath: '/usr/bin/chromium'}});
        Promise.all(Array.from({{length: {each}}}, launch)).then(() => setTimeout(() => process.kill(process.pid, 9), 500))"
    );
    let job = format!("{} wait", "node -e \"$0\" & ".repeat(scripts));
    let output =
        w.tool("reaper").args(["run", "--report", "/dev/shm/report", "sh", "-c", &job, &script]).output().unwrap();
    let report: Value = serde_json::from_slice(&fs::read("/dev/shm/report").unwrap()).unwrap();
    let left: Vec<String> = names_in("/tmp").into_iter().filter(|name| name != "node-compile-cache").collect();
    assert_eq!(
        (left, &report["proved"], stderr(&output).contains("Error")),
        (vec![], &json!(true), false),
        "{output:?}"
    );
    assert!(running("/usr/lib/chromium").is_empty() && names_in(records(w)).is_empty());
}

#[test]
fn two_playwrights_that_start_at_once_leave_nothing() {
    as_each_user(|w| assert_simultaneous_playwrights_leave_nothing(w, 2, 1));
}

#[test]
fn three_playwrights_that_start_at_once_leave_nothing() {
    as_root(|w| assert_simultaneous_playwrights_leave_nothing(w, 3, 1));
}

#[test]
fn the_playwrights_of_two_scripts_leave_nothing() {
    as_root(|w| assert_simultaneous_playwrights_leave_nothing(w, 1, 2));
}

#[test]
fn a_filter_that_node_feeds_finishes() {
    as_plain_user(|w| {
        let feed = "const filter = require('child_process').spawn('sh', ['-c', 'sleep 0.5; cat >log']); filter.stdin.write('whole', () => process.exit())";
        assert!(w.reaper_command(&["run", "node", "-e", feed]).current_dir(&w.home).status().unwrap().success());
        assert_eq!(w.sh("cat ~/log"), "whole");
    });
}

#[test]
fn a_tmux_with_a_second_session_is_left_running_with_its_isolated_home() {
    as_plain_user(|w| {
        let job = format!("{TMUX}; echo $HOME >/dev/shm/home; until [ -e /dev/shm/end ]; do sleep 0.01; done");
        let run = w.reaper_command(&["run", "--isolate", "sh", "-c", &job]).stderr(Stdio::piped()).spawn().unwrap();
        eventually("it has started tmux", || exists("/dev/shm/home"));
        w.sh("tmux new-session -d -s mine 'exec sleep 602'; sleep 0.2; touch /dev/shm/end");
        let output = run.wait_with_output().unwrap();
        assert!(output.status.success() && stderr(&output).contains("kept /tmp/reaper-"), "{}", stderr(&output));
        w.sh("tmux has-session -t mine; echo mine >$(cat /dev/shm/home)/notes; tmux kill-server");
        eventually("the server has gone", || running("sleep 602").is_empty());
        w.sweep(&[]).assert(&[]);
        assert_eq!(w.sh("cat $(cat /dev/shm/home)/notes"), "mine\n");
    });
}

#[test]
fn the_display_of_a_browser_that_is_left_running_stays_too() {
    as_root(|w| {
        let opening = "setsid Xvfb -displayfd 1 </dev/null 2>/dev/null | head -1 >display &
until [ -s display ]; do sleep 0.05; done
DISPLAY=:$(cat display) setsid chromium --no-sandbox --remote-debugging-port=9333 --user-data-dir=p </dev/null >log 2>&1 &
echo $! >pid; until grep -qs 'DevTools listening' log; do sleep 0.05; done";
        let run = Run::start(w, opening);
        let (browser, client) = (pid_from(w, "cat ~/pid"), w.client(&[], "9333", ""));
        let (display, said) = (running("Xvfb -displayfd")[0], run.end(w));
        assert!(browser.is_alive() && display.is_alive() && client.is_alive(), "{said}");
        assert!(said.contains("left running: Xvfb") && said.contains("left running: chromium"), "{said}");
    });
}

#[test]
fn a_key_agent_that_serves_a_pane_of_a_spared_tmux_is_left_running() {
    as_each_user(|w| {
        let run = Run::start(w, &format!("{TMUX}; {GPG_AGENT}"));
        let client = "import socket, sys, time
agent = socket.socket(socket.AF_UNIX); agent.connect(sys.argv[1]); agent.recv(99); open('seen', 'w'); time.sleep(600)";
        write(w.home.join("client.py"), client);
        w.sh("cd; tmux new-session -d -s mine python3 client.py $(gpgconf --list-dirs agent-socket)");
        eventually("it is connected", || exists(w.home.join("seen")));
        let (agent, said) = (running("gpg-agent --homedir")[0], run.end(w));
        assert!(agent.is_alive() && said.contains("left running: gpg-agent"), "{said}");
    });
}

#[test]
fn what_a_record_has_handed_to_an_outside_owner_outlives_the_run() {
    as_each_user(|w| {
        let owner = w.idler("");
        let run = Run::start(w, &format!("sleep 601 & echo $! >pid; reaper track --owner {} --pid $!", owner.pid));
        let (server, said) = (pid_from(w, "cat ~/pid"), run.end(w));
        assert!(server.is_alive() && said.contains(&format!("(pid {}) is alive", owner.pid)), "{said}");
        owner.kill();
        w.sweep(&[]);
        assert!(!server.is_alive() && names_in(records(w)).is_empty());

        let said = Run::start(w, "sleep 602 & owner=$!; sleep 603 & reaper track --owner $owner --pid $!").end(w);
        assert_eq!((running("sleep 60"), said.as_str()), (Vec::new(), ""));
    });
}

#[test]
fn the_whole_pipeline_of_a_server_that_is_left_running_stays() {
    as_each_user(|w| {
        let server = start_server(w, "/tmp/service.sock", true).replace(" | head -1 >pid", "");
        let opening = format!("sleep 601 | {server} 2>&1 | cat | tee pid | sleep 602 &\nsleep 603 &");
        let run = Run::start(w, &format!("{opening}\nuntil [ -s pid ]; do sleep 0.01; done"));
        let (client, said) = (w.client(&[], "/tmp/service.sock", ""), run.end(w));
        let left = ["sleep 601", "tee pid", "sleep 602", "sleep 603"].map(|line| running(line).len());
        assert!(client.is_alive() && left == [1, 1, 1, 0], "{left:?} {said}");
    });
}

#[test]
fn a_tmux_whose_command_line_has_a_browsers_flags_is_no_browser() {
    as_each_user(|w| {
        let run = Run::start(w, "tmux new-session -d sh -c 'exec sleep 601' --remote-debugging-port=9222");
        let script = "echo $$; exec tmux wait-for -S here ';' wait-for never";
        let client = Proc::announced_by(w.command("sh").args(["-c", script]));
        w.sh("tmux wait-for here");
        assert_left_running(w, run, pid_from(w, "tmux display -p '#{pid}'"), "tmux", client);
    });
}

#[test]
fn a_tmux_with_a_pane_that_shows_no_session_is_left_running() {
    as_each_user(|w| {
        let run = Run::start(w, TMUX);
        w.sh("tmux new-session -d -s mine env -i sleep 602");
        eventually("it runs", || everyone().iter().any(|pane| pane.command_line() == "sleep 602 "));
        assert!(run.end(w).contains("left running: tmux") && running("sleep 602").len() == 1);
    });
}

#[test]
fn a_parent_that_would_pass_the_signal_on_stays_with_its_server() {
    as_each_user(|w| {
        let opening = "timeout 600 setsid python3 -c \"import socket, time; s = socket.socket(socket.AF_UNIX); \
            s.bind('kept.sock'); s.listen(); open('ready', 'w'); time.sleep(600)\" &";
        let run = Run::start(w, &format!("{opening}\nuntil [ -e ready ]; do sleep 0.01; done"));
        let client = w.client(&[], w.home.join("kept.sock").to_str().unwrap(), "");
        assert_left_running(w, run, running("timeout 600")[0], "timeout", client);
    });
}

#[test]
fn what_was_started_from_a_pane_and_hides_its_environment_stays_with_its_tmux() {
    as_each_user(|w| {
        let run = Run::start(w, &format!("{TMUX}; setsid sleep 603 &"));
        let environments = ["-i", "-i PATH=/usr/bin", "-u TMUX", "-u TMUX -u TMUX_PANE"];
        let jobs = environments.map(|chosen| format!("setsid -f env {chosen} sleep 604;")).concat();
        write(w.home.join("typed"), format!("ssh-agent; {jobs} touch done; exec sleep 602"));
        w.sh("cd; tmux new-session -d -s mine sh typed");
        eventually("they have started", || exists(w.home.join("done")) && running("env -").is_empty());
        let (users, said) = ([running("ssh-agent"), running("sleep 604")].concat(), run.end(w));
        assert_eq!(users.len(), 5);
        assert!(users.iter().all(|it| it.is_alive() && said.contains(&format!("(pid {})", it.pid))), "{said}");
        assert_eq!(running("sleep 603"), []);
    });
}

#[test]
fn a_command_that_would_close_a_shared_browser_outlasts_its_run() {
    as_root(|w| {
        let script = w.puppeteer_command();
        let mut run = w.tool("reaper");
        run.args(["run", "--"]).arg(script.get_program()).args(script.get_args());
        run.envs(script.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut script = Script::start(&mut run);
        let profile = names_in("/tmp").into_iter().find(|name| name.starts_with("puppeteer_dev")).unwrap();
        w.idler(&format!("connect=127.0.0.1:{}", devtools_port(&Path::new("/tmp").join(profile))));
        running("reaper run")[0].kill();
        eventually("the keeper has finished", || running("reaper run").is_empty());
        script.assert_works();
    });
}

#[test]
fn a_relay_beside_a_browser_is_left_running_with_it_for_an_outside_client() {
    as_root(|w| {
        let relay = "import socket, time
listener = socket.create_server(('127.0.0.1', 9444)); upstream = socket.create_connection(('127.0.0.1', 9333))
open('up', 'w'); time.sleep(600)";
        write(w.home.join("relay.py"), relay);
        let opening = "chromium --headless --no-sandbox --remote-debugging-port=9333 --user-data-dir=p >log 2>&1 &
echo $! >pid; until grep -qs 'DevTools listening' log; do sleep 0.05; done
setsid python3 relay.py & until [ -e up ]; do sleep 0.05; done";
        let run = Run::start(w, opening);
        let (browser, relay) = (pid_from(w, "cat ~/pid"), running("relay.py")[0]);
        w.client(&[], "9444", "");
        let said = run.end(w);
        assert!(browser.is_alive() && relay.is_alive() && said.contains("left running: python3"), "{said}");
    });
}

#[test]
fn a_display_and_a_browser_with_outside_clients_are_left_running_though_they_have_not_detached() {
    as_root(|w| {
        root_sh("mkdir -p -m 1777 /tmp/.X11-unix");
        let opening = "Xvfb :7 -noreset >/dev/null 2>&1 & sleep 603 &
chromium --headless --no-sandbox --remote-debugging-port=9333 --user-data-dir=p >log 2>&1 &
echo $! >pid; until grep -qs 'DevTools listening' log && [ -S /tmp/.X11-unix/X7 ]; do sleep 0.05; done";
        let run = Run::start(w, opening);
        let servers = [pid_from(w, "cat ~/pid"), running("Xvfb :7")[0]];
        ["9333", "/tmp/.X11-unix/X7"].into_iter().for_each(|address| _ = w.client(&[], address, ""));
        let said = run.end(w);
        assert!(servers.iter().all(|it| it.is_alive() && said.contains(&format!("(pid {})", it.pid))), "{said}");
        assert_eq!(running("sleep 603"), []);
    });
}

#[test]
fn the_files_of_an_outsiders_daemon_in_the_runs_namespace_stay() {
    as_each_user(|w| {
        let opening = "dir=~/.agent-browser/namespaces/$REAPER_IDENTITY/run; mkdir -p $dir; echo -n $dir >dir";
        let run = Run::start(w, opening);
        let dir = w.sh("cat ~/dir");
        let daemon = Proc::announced_by(&mut w.server(&[], &format!("{dir}/a.sock")));
        write(format!("{dir}/a.pid"), daemon.pid.to_string());
        run.end(w);
        assert_eq!(names_in(dir), ["a.pid", "a.sock"]);
        assert_eq!(names_in(records(w)), [""; 0]);
    });
}

#[test]
fn a_detached_server_that_has_taken_over_an_outsiders_terminal_is_left_running() {
    as_each_user(|w| {
        let habits = "import os; master, terminal = os.openpty(); open('/tmp/tty', 'w').write(os.ttyname(terminal))";
        Proc::announced_by(&mut w.python(&[], habits));
        let take_over = "setsid sh -c 'exec 6<>$(cat /tmp/tty); touch taken; exec sleep 601' & sleep 603 &";
        let said = Run::start(w, &format!("{take_over}\nuntil [ -e taken ]; do sleep 0.01; done")).end(w);
        assert!(said.contains("is on a terminal that it holds"), "{said}");
        assert_eq!([running("sleep 601").len(), running("sleep 603").len()], [1, 0]);
    });
}

#[test]
fn a_server_that_gains_an_outsider_while_the_output_drains_through_it_is_left_running() {
    as_each_user(|w| {
        let filter = "import os, socket, sys, time
master = socket.socket(socket.AF_UNIX); master.connect('/tmp/master.sock'); open('connected', 'w'); sys.stdin.read()
time.sleep(0.7); open('draining', 'w')
while not os.path.exists('joined'): time.sleep(0.01)";
        write(w.home.join("filter.py"), filter);
        let server = start_server(w, "/tmp/master.sock", true);
        let job = "exec > >(python3 filter.py); until [ -e connected ]; do sleep 0.01; done";
        write(w.home.join("job"), format!("{server} &\nuntil [ -s pid ]; do sleep 0.01; done; {job}"));
        let mut run = w.reaper_command(&["run", "--grace", "30s", "bash", "job"]);
        let run = run.current_dir(&w.home).stderr(fs::File::create(w.home.join("said")).unwrap()).spawn().unwrap();
        eventually("it drains", || exists(w.home.join("draining")));
        let client = w.client(&[], "/tmp/master.sock", "");
        write(w.home.join("joined"), "");
        assert_left_running(w, Run(run), pid_from(w, "cat ~/pid"), "python", client);
    });
}

#[test]
fn the_logger_on_the_fifo_of_a_server_that_is_left_running_stays() {
    as_each_user(|w| {
        let server = start_server(w, "/tmp/service.sock", true).replace(" | head -1 >pid", "");
        let opening = format!("mkfifo out; cat out >pid &\n{server} >out 2>&1 &\nsleep 603 &");
        let run = Run::start(w, &format!("{opening}\nuntil [ -s pid ]; do sleep 0.01; done"));
        let (client, said) = (w.client(&[], "/tmp/service.sock", ""), run.end(w));
        assert!(client.is_alive() && ["cat out", "sleep 603"].map(|line| running(line).len()) == [1, 0], "{said}");
    });
}

#[test]
fn a_folder_that_an_isolated_run_has_handed_to_an_outside_owner_outlives_it() {
    as_each_user(|w| {
        let owner = w.idler("");
        let job = format!("d=$(mktemp -d); reaper track --owner {} --dir $d >&2; echo -n $d", owner.pid);
        let dir = w.sh(&format!("reaper run --isolate -- sh -c '{job}'"));
        assert!(exists(&dir));
        owner.kill();
        eventually("it is reaped", || w.json(&[]).launches().is_empty());
        assert!(!exists(dir) && names_in("/tmp").is_empty());
    });
}

#[test]
fn a_detached_tcp_server_ends_despite_an_outsider_unless_it_is_a_shared_daemon() {
    as_each_user(|w| {
        let run = Run::start(w, &start_server(w, "9001", true));
        let (server, client, said) = (pid_from(w, "cat ~/pid"), w.client(&[], "9001", ""), run.end(w));
        assert!(!server.is_alive() && client.is_alive() && said.is_empty(), "{said}");

        let run = Run::start(w, &start_server(w, "9002", true).replace("server.py", "server.py a.GradleDaemon"));
        assert_left_running(w, run, pid_from(w, "cat ~/pid"), "python", w.client(&[], "9002", ""));
    });
}

#[test]
fn a_detached_server_with_a_control_socket_is_kept_by_a_client_of_its_port() {
    as_each_user(|w| {
        let server = start_server(w, "9001", true);
        w.sh("cd; sed -i '1i import socket; control = socket.create_server(\"ctl\", family=socket.AF_UNIX)' server.py");
        let run = Run::start(w, &server);
        assert_left_running(w, run, pid_from(w, "cat ~/pid"), "python", w.client(&[], "9001", ""));
    });
}

#[test]
fn a_detached_tcp_server_that_a_spared_tmux_uses_stays() {
    as_each_user(|w| {
        let run = Run::start(w, &format!("{TMUX}; {}", start_server(w, "9001", true)));
        w.sh("cd; tmux new-session -d -s mine bash -c 'exec 5<>/dev/tcp/127.0.0.1/9001; touch ~/in; exec sleep 602'");
        eventually("it is connected", || exists(w.home.join("in")));
        let (server, said) = (pid_from(w, "cat ~/pid"), run.end(w));
        assert!(server.is_alive() && said.contains(&format!("(pid {})", server.pid)), "{said}");
    });
}

#[test]
fn a_job_from_a_later_tmux_session_outlives_that_session_and_the_run() {
    as_each_user(|w| {
        for (job, then) in [("sleep 602", "true"), ("sleep 604", "tmux kill-server")] {
            let run = Run::start(w, &format!("{TMUX}; sleep 603 &"));
            w.sh(&format!("tmux new-session -d -s mine 'nohup {job} >/dev/null 2>&1 & sleep 0.2'"));
            w.sh(&format!("while tmux has-session -t mine 2>/dev/null; do sleep 0.05; done; {then}"));
            let said = run.end(w);
            assert_eq!([job, "sleep 601", "sleep 603"].map(|line| running(line).len()), [1, 0, 0], "{said}");
            assert!(said.contains("left running: sleep"), "{said}");
        }
    });
}

#[test]
fn a_job_from_a_later_tmux_session_stays_though_its_title_has_overwritten_its_environment() {
    as_each_user(|w| {
        let run = Run::start(w, TMUX);
        write(w.home.join("worker.pl"), "$0 = 'worker'; sleep 602");
        w.sh("tmux new-session -d -s mine 'nohup perl ~/worker.pl >/dev/null 2>&1 & echo $! >~/pid; sleep 0.5'");
        w.sh("while tmux has-session -t mine 2>/dev/null; do sleep 0.05; done");
        let (worker, said) = (pid_from(w, "cat ~/pid"), run.end(w));
        assert!(worker.is_alive() && running("sleep 601").is_empty(), "{said}");
    });
}

#[test]
fn a_server_that_a_sweep_has_left_running_outlives_its_client() {
    as_each_user(|w| {
        let script = format!("cd {}; {}; echo $$; exec sleep 601", w.home.display(), start_server(w, "@service", true));
        let command = Proc::announced_by(&mut w.reaper_command(&["run", "--isolate", "--", "sh", "-c", &script]));
        let (server, client) = (pid_from(w, "cat ~/pid"), w.client(&[], "@service", ""));
        let keeper = Proc::of(command.parent().unwrap());
        keeper.signal(Signal::SIGSTOP);
        [Proc::of(keeper.parent().unwrap()), keeper].iter().for_each(|process| _ = process.kill());
        w.sweep(&[]);
        client.kill();
        let report = w.sweep(&[]);
        assert!(server.is_alive() && !command.is_alive(), "{report}");
    });
}

#[test]
fn a_chain_of_filters_below_a_server_with_an_input_finishes() {
    as_each_user(|w| {
        for filters in ["grep -v DEBUG | gzip", "cat | sort | gzip"] {
            let server = format!("exec > >({filters} >log); echo FINISHED; touch up; exec sleep 601");
            let job = format!("tail -f /dev/null | bash -c '{server}' & until [ -e up ]; do sleep 0.01; done");
            write(w.home.join("job"), job);
            assert_eq!(w.sh("cd; rm -f up; reaper run --grace 1s -- bash job; zcat <log"), "FINISHED\n", "{filters}");
        }
    });
}

#[test]
fn a_program_under_a_shell_with_a_trap_is_asked_before_it_is_forced() {
    as_each_user(|w| {
        let program = "import signal, time
signal.signal(signal.SIGTERM, lambda *_: exit(open('saved', 'w').close())); open('up', 'w'); time.sleep(601)";
        write(w.home.join("program.py"), program);
        write(w.home.join("wrapper"), "trap 'touch cleaned; exit' TERM; python3 program.py; exit 1");
        let started = "bash wrapper >/dev/null 2>&1 & until [ -e up ]; do sleep 0.01; done";
        for job in [
            format!("reaper run --grace 3s -- sh -c '{started}'"),
            format!("reaper run --grace 3s -- bash -c 'exec > >(cat); {started}'"),
            format!("sh -c '{started}; reaper track --owner $$ --pid $!'; reaper --grace 3s"),
        ] {
            w.sh(&format!("cd; {job}; rm up saved cleaned"));
            assert_eq!(running("python3 program.py"), []);
        }
    });
}

#[test]
fn a_server_that_is_all_that_a_sweep_finds_of_a_run_outlives_its_client_with_its_home() {
    as_each_user(|w| {
        let server = start_server(w, "@service", true).replace("server.py", "$0/server.py").replace(">pid", ">$0/pid");
        let script = format!("cd; {server}; echo -n $HOME >$0/home; echo $$; exec sleep 601");
        let mut run = w.reaper_command(&["run", "--isolate", "--", "sh", "-c", &script]);
        let command = Proc::announced_by(run.arg(&w.home));
        let (server, client) = (pid_from(w, "cat ~/pid"), w.client(&[], "@service", ""));
        let keeper = Proc::of(command.parent().unwrap());
        keeper.signal(Signal::SIGSTOP);
        [Proc::of(keeper.parent().unwrap()), keeper, command].iter().for_each(|process| _ = process.kill());
        w.sweep(&[]);
        client.kill();
        let report = w.sweep(&[]);
        assert!(server.is_alive() && exists(w.sh("cat ~/home")), "{report}");
    });
}

#[test]
fn the_step_after_a_pipeline_is_taken_though_its_first_stage_has_exited() {
    as_each_user(|w| {
        write(w.home.join("slowly"), "tail -1; sleep 0.8");
        let pipeline = "grep F <fifo | sh slowly | xz >draft && mv draft log";
        for job in [format!("({pipeline})"), format!("timeout 60 sh -c '{pipeline}'")] {
            assert_the_log_is_whole(w, &format!("mkfifo fifo; {job} & exec >fifo"), "xzcat");
        }
    });
}

#[test]
fn the_step_after_a_server_that_is_stopped_is_not_taken() {
    as_each_user(|w| {
        write(
            w.home.join("job"),
            "(sh -c 'echo up; exec sleep 601' | tee log; touch next) &\nuntil [ -s log ]; do sleep 0.01; done",
        );
        assert_eq!(w.sh("cd; reaper run -- sh job; ls"), "up\njob\nlog\n");
    });
}
