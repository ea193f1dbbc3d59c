//! `reaper run`.

use std::os::unix::process::CommandExt;

use crate::prelude::*;
use crate::support::producers::playwright_script;
use crate::track::records;

/// Leaves three processes that have done all they can to get away.
const ESCAPES: &str = "(setsid env -i sleep 601 &); (setsid sh -c 'trap \"\" TERM HUP; exec sleep 601' &); sleep 601 &";

fn escapees() -> usize {
    everyone().iter().filter(|process| process.command_line() == "sleep 601 ").count()
}

/// The wrapper, the keeper and the command of a run that has left escapees and waits.
fn start(w: &World, flags: &[&str]) -> [Proc; 3] {
    let before = escapees();
    let script = format!("{ESCAPES} echo $$; until [ -e /dev/shm/end ]; do sleep 0.01; done; exit 7");
    let command = Proc::announced_by(
        w.reaper_command(&[&["run", "--grace", "200ms"], flags, &["--", "sh", "-c", &script]].concat())
            .process_group(0),
    );
    eventually("all have escaped", || escapees() == before + 3);
    let keeper = Proc::of(command.parent().unwrap());
    [Proc::of(keeper.parent().unwrap()), keeper, command]
}

fn tmux(w: &World, args: &[&str]) -> String {
    let output = w.tool("tmux").args(args).output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    stdout(&output)
}

fn type_in_terminal(w: &World, keys: &str, awaited: &str) {
    tmux(w, &["send-keys", keys, if keys.starts_with("C-") { "" } else { "Enter" }]);
    eventually(&format!("the terminal shows {awaited}"), || tmux(w, &["capture-pane", "-p", "-J"]).contains(awaited));
}

#[test]
fn the_command_has_its_streams_and_its_exit_code() {
    as_each_user(|w| {
        assert_eq!(w.sh("echo in | reaper run -- sh -c 'cat; echo err >&2; echo three >&3; echo \"$1\"' sh '{dir} --json' 2>&1 3>&1"), "in\nerr\nthree\n{dir} --json\n");
        let endings: [(&[&str], i32); 6] = [
            (&["true"], 0),
            (&["sh", "-c", "exit 42"], 42),
            (&["sh", "-c", "kill -9 $$"], 137),
            (&["bash", "-c", "kill -40 $$"], 168),
            (&["no-such-program"], 127),
            (&["/etc/passwd"], 126),
        ];
        for (command, code) in endings {
            assert_eq!(w.reaper(&[&["run", "--"], command].concat()).status.code(), Some(code), "{command:?}");
        }
        let signals = |wrapper: &str| {
            w.sh(&format!("nohup {wrapper} grep -E 'Sig(Ign|Blk)' /proc/self/status; nohup {wrapper} ls /proc/self/fd"))
        };
        assert_eq!(signals("reaper run --"), signals(""));
        assert!(names_in(records(w)).is_empty());
    });
}

#[test]
fn whatever_is_killed_everything_goes_and_another_run_stays() {
    as_each_user(|w| {
        let other = start(w, &["--isolate"]);
        let temp = names_in("/tmp");
        for victim in ["command", "wrapper", "group", "keeper", "wrapper and keeper", "SIGTERM"] {
            let [wrapper, keeper, command] = start(w, &["--isolate"]);
            match victim {
                "command" => _ = command.kill(),
                "wrapper" => _ = wrapper.kill(),
                "group" => _ = w.sh(&format!("kill -9 -- -{}", wrapper.pid)),
                "SIGTERM" => wrapper.signal(Signal::SIGTERM),
                "keeper" => {
                    keeper.kill();
                    w.json(&[]).assert(&["keep owner_alive none"; 2]);
                    command.kill();
                }
                _ => {
                    keeper.signal(Signal::SIGSTOP);
                    [wrapper, keeper, command].iter().for_each(|process| _ = process.kill());
                    w.sweep(&["--grace", "200ms"]).assert(&["keep owner_alive none", REAPED]);
                }
            }
            eventually(&format!("the run has ended after killing the {victim}"), || {
                [wrapper, keeper, command].iter().all(|process| !process.is_alive())
            });
            assert_eq!((escapees(), names_in("/tmp"), names_in(records(w)).len()), (3, temp.clone(), 1), "{victim}");
        }
        assert!(other.iter().all(|process| process.is_alive()));
    });
}

#[test]
fn job_control_works_in_a_real_terminal() {
    as_plain_user(|w| {
        tmux(w, &["new-session", "-d", "bash --norc"]);
        type_in_terminal(w, "reaper run -- sh -c 'echo re''ady; read line; echo got $line; exec sleep 600'", "ready");
        type_in_terminal(w, "C-z", "Stopped");
        type_in_terminal(w, "fg", "fg\nreaper run");
        type_in_terminal(w, "hello", "got hello");
        type_in_terminal(w, "C-c", "^C");
        type_in_terminal(w, "echo code $?", "code 130");
        type_in_terminal(w, "clear; reaper run -- sh -c 'kill -STOP $$; echo wo''ken'", "Stopped");
        type_in_terminal(w, "fg", "woken");
        let counts = "import signal, time; n = []; signal.signal(2, lambda *_: n.append(1)); print(6 * 7); [time.sleep(0.01) for _ in iter(lambda: bool(n), True)]; time.sleep(0.5); print(len(n), \"interrupts\")";
        type_in_terminal(w, &format!("reaper run -- python3 -c '{counts}'"), "42");
        type_in_terminal(w, "C-c", "1 interrupts");
    });
}

fn leaves_nothing_however_it_ends(w: &World, opening: &str) {
    write("/dev/shm/job", format!("{opening}\n"));
    let leftovers = || {
        let processes = everyone()
            .into_iter()
            .map(Proc::command_line)
            .filter(|line| !["/run/bin/standin", "tmux", "bash --norc"].iter().any(|own| line.contains(own)));
        let files = w.sh("find /tmp ~/.agent-browser/namespaces ~/.local/state/reaper/records -mindepth 1 -maxdepth 1 ! -name 'tmux-*' ! -name node-compile-cache 2>/dev/null || true");
        processes.filter(|line| !line.contains(" --exact ")).chain(files.lines().map(str::to_owned)).collect::<Vec<_>>()
    };
    for ending in ["exit", "Ctrl-C", "wrapper", "group", "terminal"] {
        tmux(w, &["new-session", "-d", "bash --norc"]);
        type_in_terminal(w, "reaper run -- sh /dev/shm/job", "\n42");
        std::thread::sleep(Duration::from_millis(300));
        let wrapper = running("reaper run").into_iter().min_by_key(|process| process.pid).unwrap();
        assert!(!running("/usr/lib/chromium").is_empty());
        match ending {
            "exit" => _ = tmux(w, &["send-keys", "C-d"]),
            "Ctrl-C" => _ = tmux(w, &["send-keys", "C-c"]),
            "wrapper" => _ = wrapper.kill(),
            "group" => _ = w.sh(&format!("kill -9 -- -{}", wrapper.pid)),
            _ => _ = tmux(w, &["kill-server"]),
        }
        eventually("the run has ended", || running("reaper run").is_empty());
        eventually("the terminal's own processes have finished exiting", || !leftovers().contains(&String::new()));
        assert_eq!(leftovers(), [""; 0], "{ending}");
        let _ = w.command("tmux").arg("kill-server").output();
        eventually("the terminal has gone", || running("tmux").is_empty());
    }
}

#[test]
fn agent_browser_leaves_nothing_however_the_run_ends() {
    as_plain_user(|w| leaves_nothing_however_it_ends(w, "agent-browser open about:blank && echo 42 && cat"));
}

#[test]
fn playwright_leaves_nothing_however_the_run_ends() {
    as_plain_user(|w| {
        write("/dev/shm/job.js", playwright_script("[]").replace("for await", "console.log(6 * 7); for await"));
        leaves_nothing_however_it_ends(w, "exec node /dev/shm/job.js");
    });
}

#[test]
fn twenty_isolated_chromiums_share_nothing_and_leave_nothing() {
    as_plain_user(|w| {
        let script = "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --remote-debugging-port={port} --user-data-dir={dir}/p >/dev/null 2>&1 &
            mkdir /dev/shm/{port} /dev/shm/{port2} /dev/shm/{identity}
            until ss -Htlnp 'sport = {port}' | grep -q \"pid=$!,\"; do sleep 0.05; done
            rmdir /dev/shm/{port} /dev/shm/{port2}; echo {dir}";
        let one = || {
            let output = w.reaper(&["run", "--isolate", "--", "sh", "-ec", script]);
            assert!(output.status.success() && output.stderr.is_empty(), "{}", stderr(&output));
            stdout(&output)
        };
        let dirs = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(|| [(); 5].map(|()| one()))).map(|lane| lane.join().unwrap())
        });
        assert_eq!(dirs.as_flattened().iter().collect::<std::collections::HashSet<_>>().len(), 20);
        assert_eq!(
            (running("/usr/lib/chromium"), names_in("/tmp"), names_in(&w.home)),
            (vec![], vec![], vec![".local".to_owned()])
        );
    });
}

#[test]
fn a_port_that_is_protected_taken_or_another_runs_is_never_handed_out() {
    as_root(|w| {
        // Two files, since each is limited in size: all but five ports are protected.
        let ports = |range: std::ops::Range<u16>| format!("protect.ports = {:?}", range.collect::<Vec<_>>());
        write("/etc/reaper/config.toml", ports(20_005..26_400));
        w.configure(&ports(26_400..32_768));
        w.idler("listen=[::1]:20002");
        let holding = [(); 2].map(|()| {
            Proc::announced_by(&mut w.reaper_command(&[
                "run",
                "--isolate",
                "sh",
                "-c",
                "echo {port} {port2} >>/dev/shm/ports; echo $$; exec sleep 600",
            ]))
        });
        assert_eq!(w.sh("xargs -n1 </dev/shm/ports | sort | xargs"), "20000 20001 20003 20004\n");
        assert_eq!(w.reaper(&["run", "--isolate", "true"]).status.code(), Some(125));
        assert!(names_in("/tmp").len() == 2 && holding.iter().all(|command| command.is_alive()));
    });
}

#[test]
fn isolation_moves_the_folders_but_keeps_the_browsers_and_reapers_own_records_in_reach() {
    as_plain_user(|w| {
        let long = private_dir(w.home.join("x".repeat(80)));
        let script = "env; stat -c mode=%a $REAPER_DIR; reaper track --owner $$ --remote firecrawl:s1 2>/dev/null";
        let shown = stdout(
            &w.reaper_command(&["run", "--isolate", "--env", "URL=:{port}/{x}", "sh", "-c", script])
                .env("TMPDIR", long)
                .output()
                .unwrap(),
        );
        let value = |name: &str| shown.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap();
        let dir = value("REAPER_DIR");
        assert!(
            dir.starts_with("/tmp/reaper-")
                && !exists(dir)
                && value("mode") == "700"
                && value("URL") == format!(":{}/{{x}}", value("REAPER_PORT"))
        );
        assert!(
            ["HOME", "TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR", "BH_RUNTIME_DIR"]
                .iter()
                .all(|name| value(name).starts_with(dir))
        );
        assert_eq!(
            [value("PLAYWRIGHT_BROWSERS_PATH"), value("PUPPETEER_CACHE_DIR")],
            ["/home/ada/.cache/ms-playwright", "/home/ada/.cache/puppeteer"]
        );
        assert_eq!(
            [value("AGENT_BROWSER_NAMESPACE"), value("AGENT_BROWSER_IDLE_TIMEOUT_MS")],
            [value("REAPER_IDENTITY"), "300000"]
        );
        assert_eq!(names_in(records(w)).len(), 1);
        assert_eq!(w.sh("AGENT_BROWSER_IDLE_TIMEOUT_MS=5 reaper run printenv AGENT_BROWSER_IDLE_TIMEOUT_MS"), "5\n");
    });
}

#[test]
fn keep_timeout_and_report() {
    as_each_user(|w| {
        let output = w.reaper(&[
            "run",
            "--isolate",
            "--keep",
            "--timeout",
            "1s",
            "--grace",
            "200ms",
            "--report",
            "/dev/shm/proof.json",
            "sh",
            "-c",
            &format!("{ESCAPES} wait"),
        ]);
        let report: Value = serde_json::from_slice(&fs::read("/dev/shm/proof.json").unwrap()).unwrap();
        assert_eq!(
            (output.status.code(), &report["ended_by"], &report["proved"], &report["proof"]["forced"]),
            (Some(124), &json!("timeout"), &json!(true), &json!(1)),
            "{report}"
        );
        let dir = report["dir"].as_str().unwrap();
        w.configure(crate::support::producers::EAGER);
        w.sweep(&[]).assert(&[]);
        assert!(stderr(&output).contains(dir) && exists(dir) && escapees() == 0 && output.stdout.is_empty());
    });
}

#[test]
fn what_cannot_be_removed_is_said_and_left_to_the_next_sweep() {
    as_root(|w| {
        let output = w.reaper(&["run", "--isolate", "sh", "-c", "touch ~/stuck; chattr +i ~/stuck"]);
        assert!(
            output.status.success() && stderr(&output).contains("home/stuck: Operation not permitted"),
            "{}",
            stderr(&output)
        );
        w.sh("chattr -i /tmp/reaper-*/home/stuck");
        w.sweep(&[]).assert(&[REAPED]);
        assert!(names_in("/tmp").is_empty());
    });
}

#[test]
fn a_live_runs_detached_browser_is_no_stray_and_a_nested_run_ends_with_the_outer_one() {
    as_root(|w| {
        w.configure(crate::support::producers::EAGER);
        w.standin("chromium", "");
        // A folder from the very tick in which a run began may be older than the run, and stays.
        let script = "sleep 0.2; STANDIN_HABITS=session /run/bin/as/chromium --headless --remote-debugging-port=0 --user-data-dir=$(mktemp -d /tmp/puppeteer_dev_profile-XXXXXX); sleep 600";
        let browser = Proc::announced_by(&mut w.reaper_command(&["run", "reaper", "run", "sh", "-c", script]));
        w.sweep(&[]).assert(&["keep owner_alive none"; 2]);
        running("reaper run reaper run")[0].signal(Signal::SIGTERM);
        eventually("both have ended", || running("reaper run").is_empty());
        assert_eq!((browser.is_alive(), names_in("/tmp"), names_in(records(w))), (false, vec![], vec![]));
    });
}

#[test]
fn a_command_that_ignores_a_hang_up_outlives_its_terminal_and_one_that_handles_it_gets_the_grace() {
    as_plain_user(|w| {
        let (ready, wait) = ("sleep 601 & echo re''ady", "until [ -e /dev/shm/closed ]; do sleep 0.01; done");
        for (run, job, is_finished) in [
            ("--grace 100ms nohup", format!("{ready} >/dev/tty; {wait}; sleep 0.7; touch /dev/shm/done"), true),
            (
                "--grace 100ms nohup env --default-signal",
                format!("trap : HUP; {ready} >/dev/tty; {wait}; sleep 0.7; touch /dev/shm/done"),
                true,
            ),
            ("--grace 100ms", format!("trap '' HUP; {ready}; {wait}; sleep 0.7; touch /dev/shm/done"), true),
            ("--grace 30s", format!("trap '{wait}; sleep 0.7; touch /dev/shm/done; exit' HUP; {ready}; wait"), true),
            ("--grace 100ms", format!("trap : HUP; {ready}; while :; do sleep 0.01; done"), false),
        ] {
            write("/dev/shm/job", &job);
            tmux(w, &["new-session", "-d", "-c", "/tmp", "bash --norc"]);
            type_in_terminal(w, &format!("reaper run {run} sh /dev/shm/job"), "ready");
            tmux(w, &["kill-server"]);
            eventually("the terminal has gone", || running("tmux").is_empty());
            write("/dev/shm/closed", "");
            eventually("the run has ended", || running("reaper run").is_empty());
            assert_eq!((fs::remove_file("/dev/shm/done").is_ok(), escapees()), (is_finished, 0), "{job}");
            fs::remove_file("/dev/shm/closed").unwrap();
        }
    });
}

#[test]
fn as_pid_1_it_forwards_signals_and_collects_zombies() {
    as_root(|w| {
        let script = "trap 'exit 9' TERM; touch /dev/shm/up; while :; do sleep 0.01; done";
        let mut container = w
            .command("unshare")
            .args(["--pid", "--fork", "--mount-proc", "reaper", "run", "sh", "-c", script])
            .spawn()
            .unwrap();
        eventually("it is up", || exists("/dev/shm/up"));
        let init = Proc::of(container.id()).children()[0];
        let inside = format!("nsenter -t {} -p -m", init.pid);
        w.sh(&format!("{inside} sh -c 'sleep 0.1 >/dev/null &'"));
        eventually("the orphan has been collected", || {
            w.sh(&format!("{inside} ps -o stat= --ppid 1")).lines().count() == 1
        });
        init.signal(Signal::SIGTERM);
        assert_eq!(container.wait().unwrap().code(), Some(9));
    });
}

#[test]
fn a_command_whose_descriptors_are_closed_to_us_is_ended_all_the_same() {
    as_plain_user(|w| {
        let output = w.reaper(&["run", "--timeout", "300ms", "ssh-agent", "-D", "-a", "/dev/shm/agent"]);
        assert!(output.status.code() == Some(124) && running("ssh-agent").is_empty(), "{}", stderr(&output));
    });
}

#[test]
fn ctrl_c_ends_a_shells_loop_and_reaches_a_command_in_a_group_of_its_own() {
    as_plain_user(|w| {
        tmux(w, &["new-session", "-d", "bash --norc"]);
        type_in_terminal(
            w,
            "bash -c 'for i in 1 2; do reaper run timeout 600 sh -c \"echo u\"\"p; sleep 600\"; echo next; done'",
            "\nup",
        );
        type_in_terminal(w, "C-c", "^C");
        type_in_terminal(w, "echo code $?", "code 130");
    });
}

#[test]
fn sigterm_to_the_whole_tree_leaves_the_command_its_time_and_its_code() {
    as_root(|w| {
        let script = "trap 'trap \"\" TERM; sleep 1; exit 3' TERM; touch /dev/shm/up; while :; do sleep 0.01; done";
        let mut run = w.reaper_command(&["run", "--grace", "100ms", "sh", "-c", script]).spawn().unwrap();
        eventually("it is up", || exists("/dev/shm/up"));
        Proc::of(run.id()).family().iter().take(3).for_each(|process| process.signal(Signal::SIGTERM));
        assert_eq!(run.wait().unwrap().code(), Some(3));
    });
}

#[test]
fn an_outsider_in_the_folder_holds_back_only_the_folder() {
    as_root(|w| {
        let [wrapper, ..] = start(w, &["--isolate"]);
        let shell = w.idler(&format!("cd=/tmp/{}", names_in("/tmp")[0]));
        write("/dev/shm/end", "");
        eventually("the run has ended", || !wrapper.is_alive());
        assert!(escapees() == 0 && shell.is_alive() && names_in("/tmp").len() == 1);
    });
}

#[test]
fn a_bad_flag_is_named_and_nothing_is_started() {
    as_plain_user(|w| {
        for (flag, value) in [("--env", "NAME"), ("--env", "=a"), ("--report", "/tmp"), ("--report", "/none/proof")] {
            let output = w.reaper(&["run", flag, value, "touch", "/tmp/started"]);
            assert!(output.status.code() == Some(2) && stderr(&output).contains(flag), "{flag} {value}");
        }
        assert!(!exists("/tmp/started"));
        assert_eq!(w.sh("reaper run --timeout 0s --env A=b=c sh -c 'sleep 0.1; echo $A'"), "b=c\n");
    });
}
