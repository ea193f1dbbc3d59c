//! What keeps a dead agent's servers and commands, and what their teardown does.

use crate::agents::{ALL, NOTHING};
use crate::prelude::*;
use crate::support::agents::{AS_CLAUDE, CLAUDE, OPENCODE, alive, serve, the};
use crate::support::daemon::Daemon;

#[test]
fn a_server_gets_two_seconds_and_then_goes_with_its_wrapper_and_a_helper_born_meanwhile() {
    as_each_user(|w| {
        write(
            "/tmp/slow.py",
            "import signal, sys, time\nsignal.signal(15, lambda *_: open('/tmp/asked', 'w'))\nopen('/tmp/up', 'w'); sys.stdin.read(); time.sleep(1)",
        );
        // No parent ever waits for the helper, so nothing shows it as work.
        let late = "import os, signal, sys, time\nos.setpgid(0, 0); signal.signal(17, signal.SIG_IGN); sys.stdin.read(); time.sleep(1)
if not os.fork(): os.fork() and os._exit(0); os.execlp('sleep', 'sleep', '602')\ntime.sleep(600)";
        write("/tmp/late.py", late);
        let agent =
            w.pretender(OPENCODE, &["server:python3 /tmp/slow.py", "server:sh -c 'python3 /tmp/late.py; sleep 603'"]);
        let (slow, late) = (the("python3 /tmp/slow.py"), the("python3 /tmp/late.py"));
        eventually("it is up", || exists("/tmp/up"));
        w.sweep(&ALL).assert(&[]);
        agent.kill();
        let report = w.json(&[]);
        assert_eq!(report.one(|it| it["pid"] != slow.pid)["proof"]["asked"], 3, "{report}");
        assert!(!slow.is_alive() && !late.is_alive() && !exists("/tmp/asked") && running("sleep 60").is_empty());
    });
}

#[test]
fn a_server_goes_with_its_browser_and_that_ones_profile() {
    as_plain_user(|w| {
        let script = "require('puppeteer-core').launch({executablePath: '/usr/bin/chromium'}).then(() => require('fs').writeFileSync('/tmp/up', ''))";
        write("/tmp/server.js", script);
        let (daemon, agent) = (w.daemon(""), w.pretender(OPENCODE, &["server:node /tmp/server.js"]));
        eventually("its browser is up", || exists("/tmp/up"));
        w.await_driving(&[the("node /tmp/server.js")]);
        daemon.await_watch(agent);
        agent.kill();
        let has_litter = || names_in("/tmp").iter().any(|name| name.contains("puppeteer") || name.contains("chromium"));
        eventually("all of it has gone", || {
            running("chromium").is_empty() && running("server.js").is_empty() && !has_litter()
        });
    });
}

#[test]
fn a_command_that_holds_an_idle_browser_goes_with_it() {
    as_plain_user(|w| {
        let script = "require('playwright-core').chromium.launch({executablePath: '/usr/bin/chromium'}).then(it => it.newPage()).then(() => require('fs').writeFileSync('/tmp/up', ''))";
        write("/tmp/hangs.js", script);
        let agent = w.pretender(CLAUDE, &[&format!("command:node /tmp/hangs.js{AS_CLAUDE}")]);
        eventually("its browser is up", || exists("/tmp/up"));
        agent.kill();
        w.sweep(&[]).assert(&["keep recently_used none"]);
        eventually("it has gone", || w.json(&["--min-age", "1s"]).all() == [REAPED]);
        assert!(running("chromium").is_empty() && !names_in("/tmp").iter().any(|name| name.starts_with("playwright")));
    });
}

#[test]
fn a_command_that_computes_writes_starts_programs_waits_for_a_server_or_is_visited_stays() {
    as_plain_user(|w| {
        let database = Proc::announced_by(&mut w.server(&[], "5432"));
        write("/tmp/migrate.py", "import socket; socket.create_connection(('127.0.0.1', 5432)).recv(1)");
        write("/tmp/write.py", "import time\nwhile True: open('/tmp/log', 'a').write('.'); time.sleep(0.7)");
        write("/tmp/compute.py", "import time\nwhile True: sum(range(2000000)); time.sleep(0.7)");
        let working = [
            "python3 /tmp/compute.py",
            "python3 /tmp/write.py",
            "python3 /tmp/migrate.py",
            "while sleep 0.7; do :; done",
            &serve(5001),
        ];
        let agent = w.pretender(OPENCODE, &working.map(|it| format!("command:{it}")).each_ref().map(String::as_str));
        let mut stranger = w.pretender_command(OPENCODE, &["command:python3 -m http.server 5002 -b 127.0.0.1"]);
        let stranger = Proc::announced_by(stranger.current_dir("/usr"));
        let (_, polling, all) = (w.listener(5001), w.listener(5002), agent.children());
        let _ = (agent.kill(), stranger.kill());
        for _ in 0..5 {
            w.sh("echo >/dev/tcp/127.0.0.1/5001");
            std::thread::sleep(Duration::from_secs(1));
            assert_eq!(w.json(&["--min-age", "2s"]).code, 0);
        }
        eventually("the one that only polls has gone", || {
            w.sh("echo >/dev/tcp/127.0.0.1/5001; reaper --min-age 2s").is_empty() || !polling.is_alive()
        });
        assert_eq!(all.iter().filter(|it| it.is_alive()).count(), 5);
        assert!(
            w.json(&["--dry-run"]).all().contains(&"keep working none".to_owned())
                && database.is_alive()
                && !polling.is_alive()
        );
    });
}

#[test]
fn a_command_is_only_a_leftover_if_it_has_detached_something_or_serves_with_a_pool() {
    as_plain_user(|w| {
        Proc::announced_by(&mut w.server(&[], "5432"));
        write(
            "/tmp/app.py",
            "import socket; pool = socket.create_connection(('127.0.0.1', 5432)); socket.create_server(('127.0.0.1', 5001)).accept()",
        );
        let agent = w.pretender(
            OPENCODE,
            &[
                "command:nohup sleep 601 & wait",
                "command:sleep 602 & disown; tail -f /dev/null",
                "command:python3 /tmp/app.py",
            ],
        );
        let all = [the("sleep 601"), the("sleep 602"), w.listener(5001)];
        agent.kill();
        assert_eq!(w.sweep_when_rested(&[]), NOTHING);
        w.sweep(&["--idle-after", "0s"]).assert(&["reap idle reported"; 3]);
        w.sweep_when_rested(&ALL);
        assert_eq!(alive(&all), [false; 3]);
    });
}

#[test]
fn a_server_that_is_still_at_work_finishes_and_one_that_only_spins_goes() {
    as_each_user(|w| {
        let daemon = (w.uid == 0).then(|| w.daemon(""));
        Proc::announced_by(&mut w.server(&[], "5432"));
        write("/tmp/steps", "read -r _; for _ in $(seq 12); do sleep 0.5; done; touch /tmp/built");
        let migrate = "import socket, sys, time\ndb = socket.create_connection(('127.0.0.1', 5432)); sys.stdin.read()
for _ in range(12): db.send(b'step'); time.sleep(0.5)\nopen('/tmp/migrated', 'w')";
        write("/tmp/migrate.py", migrate);
        let agent = w.pretender(
            OPENCODE,
            &[
                "server:sh /tmp/steps",
                "server:python3 /tmp/migrate.py",
                "server:sh -c 'python3 -c \"input(); 0\" || python3 -c \"while 1: 0\"; exit' mcp",
            ],
        );
        daemon.iter().for_each(|daemon| daemon.await_watch(agent));
        agent.kill();
        let spinner = the("python3 -c while");
        eventually("the spinner has gone", || (daemon.is_some() || w.json(&[]).code == 0) && !spinner.is_alive());
        eventually("the work is done", || {
            (daemon.is_some() || w.json(&[]).code == 0) && exists("/tmp/built") && exists("/tmp/migrated")
        });
    });
}

#[test]
fn what_computes_or_awaits_an_answer_may_be_a_tool_call_but_a_pool_is_none() {
    as_plain_user(|w| {
        write("/tmp/lock", "");
        w.idler("flock=/tmp/lock");
        Proc::announced_by(&mut w.server(&[], "5432"));
        let client = "import socket, sys, time\ndb = socket.create_connection(('127.0.0.1', 5432)); time.sleep(0.1)
if sys.argv[1] == 'asks': db.send(b'migrate')\nopen('/tmp/' + sys.argv[1], 'w'); time.sleep(600)";
        write("/tmp/mcp.py", client);
        write("/tmp/psql.py", client);
        let children = [
            "python3 /tmp/mcp.py pools",
            "python3 /tmp/mcp.py asks",
            "python3 /tmp/psql.py waits",
            "flock /tmp/lock true",
            "python3 -c 'while 1: 0'",
        ];
        let agent = w.pretender(OPENCODE, &children.map(|it| format!("server:{it}")).each_ref().map(String::as_str));
        eventually("all have connected", || ["/tmp/pools", "/tmp/asks", "/tmp/waits"].iter().all(exists));
        let all = children.map(|it| the(&it.replace('\'', "")));
        agent.kill();
        w.json(&[]).assert(&["keep busy none", "keep working none", "keep working none", "keep working none", REAPED]);
        assert_eq!(alive(&all), [false, true, true, true, true]);
    });
}

/// It has a server's shape and markers, and is meant to outlive its agent.
#[test]
fn what_holds_the_clipboard_for_a_dead_agent_stays_while_its_display_does() {
    as_plain_user(|w| {
        let display = "import os, socket, time\nx = socket.socket(socket.AF_UNIX); x.bind('/tmp/x'); x.listen()
print(os.getpid(), flush=True); client = x.accept(); open('/tmp/copied', 'w'); time.sleep(600)";
        let display = Proc::announced_by(w.tool("python3").args(["-c", display]));
        write(
            "/tmp/clip.py",
            "import socket, time\nx = socket.socket(socket.AF_UNIX); x.connect('/tmp/x'); time.sleep(600)",
        );
        let agent = w.pretender(OPENCODE, &["server:python3 /tmp/clip.py"]);
        eventually("it has connected", || exists("/tmp/copied"));
        agent.kill();
        w.json(&[]).assert(&["keep working none"]);
        display.kill();
        w.json(&[]).assert(&[REAPED]);
    });
}

#[test]
fn a_client_of_one_command_keeps_those_of_the_same_session_process_or_project() {
    as_plain_user(|w| {
        let agent = w.pretender(CLAUDE, &[&format!("command:{}{AS_CLAUDE}", serve(5001))]);
        let _ = (w.listener(5001), w.client(&[], "5001", ""), agent.kill());
        let (cleared, stranger) =
            (format!("CLAUDE_CODE_SESSION_ID=s2 CLAUDE_PID={}", agent.pid), CLAUDE.replace("s1", "s3"));
        for ((markers, project), time) in
            [(CLAUDE, "/var"), (&cleared, "/var"), (&stranger, "/home/ada"), (&CLAUDE.replace("s1", "s4"), "/usr")]
                .into_iter()
                .zip(601..)
        {
            Proc::announced_by(
                w.pretender_command(markers, &[&format!("command:sleep {time}{AS_CLAUDE}")]).current_dir(project),
            )
            .kill();
        }
        let all = [601, 602, 603, 604].map(|time| the(&format!("sleep {time}")));
        std::thread::sleep(Duration::from_millis(1200));
        w.sweep(&["--min-age", "1s"]);
        assert_eq!(alive(&all), [true, true, true, false]);
    });
}

#[test]
fn a_site_with_brief_visits_keeps_its_api_for_a_while_and_a_build_keeps_the_server_that_it_names() {
    as_plain_user(|w| {
        write("/tmp/build.py", "import time\nwhile True: open('/tmp/log', 'a').write('.'); time.sleep(0.2)");
        let command = |port: u16| format!("command:{}", serve(port));
        let site = w.pretender(OPENCODE, &[&command(5001), &command(5002)]);
        let build = "command:python3 /tmp/build.py && curl localhost:5003";
        let mut builder = w.pretender_command(OPENCODE, &[build, &command(5003), &command(5004)]);
        let builder = Proc::announced_by(builder.current_dir("/usr"));
        let all = [5001, 5002, 5003, 5004].map(|port| w.listener(port));
        let _ = (site.kill(), builder.kill());
        let visit_and_sweep = |more: &str| w.sh(&format!("echo >/dev/tcp/127.0.0.1/5001; reaper --min-age 2s {more}"));
        eventually("the server that nothing needs has gone", || !visit_and_sweep("").is_empty() && !all[3].is_alive());
        std::thread::sleep(Duration::from_secs(1));
        visit_and_sweep("");
        assert_eq!(alive(&all), [true, true, true, false]);
        visit_and_sweep("--idle-after 2s");
        assert_eq!(alive(&all), [true, false, true, false]);
    });
}

#[test]
fn a_protected_site_in_use_keeps_its_api() {
    as_plain_user(|w| {
        let agent = w.pretender(OPENCODE, &[&format!("command:{}", serve(5001)), &format!("command:{}", serve(5002))]);
        let [site, api] = [5001, 5002].map(|port| w.listener(port));
        let client = w.idler("connect=127.0.0.1:5001");
        agent.kill();
        w.sh(&format!("reaper keep {}", site.pid));
        for _ in 0..4 {
            std::thread::sleep(Duration::from_millis(700));
            w.sh("reaper --min-age 1s");
        }
        assert!(api.is_alive());
        client.kill();
        eventually("it has gone", || w.json(&["--min-age", "1s"]).code == 0 && !api.is_alive());
        assert!(site.is_alive());
    });
}

#[test]
fn an_open_page_that_a_person_serves_from_the_project_keeps_its_api() {
    as_each_user(|w| {
        let (web, api) = if w.uid == 0 { ("shop é/web", "shop/api") } else { ("shop/web", "shop é/api") };
        root_sh("cp /usr/bin/bash /run/bin/firefox; cp /usr/bin/bash /run/bin/other");
        w.sh("cd; git init -q shop; cd shop; git -c user.name=a -c user.email=a@b commit -qm a --allow-empty");
        w.sh("cd ~/shop; git worktree add -qd '../shop é'; mkdir web api '../shop é/web' '../shop é/api' ~/blog");
        w.sh(&format!("tmux new -d -c ~/'{web}' '{}'; tmux new -d -c ~/blog '{}'", serve(5173), serve(5174)));
        let mut agent = w.pretender_command(OPENCODE, &[&format!("command:{}", serve(5001))]);
        let agent = Proc::announced_by(agent.current_dir(w.home.join(api)).env("OLDPWD", &w.home));
        let (api, _, _) = (w.listener(5001), w.listener(5173), w.listener(5174));
        let open = |program: &str, port: u16| {
            let script = format!("exec 3<>/dev/tcp/127.0.0.1/{port}; echo $$; read -u 3");
            Proc::announced_by(w.command(program).args(["-c", &script]))
        };
        let (page, _, _) = (open("firefox", 5173), open("firefox", 5174), agent.kill());
        std::thread::sleep(Duration::from_millis(2200));
        w.json(&["--min-age", "2s"]).assert(&["keep client_connected none"]);
        page.kill();
        w.json(&["--min-age", "2s"]).assert(&["keep recently_used none"]);
        let _tool = open("other", 5173);
        eventually("it has gone", || w.json(&["--min-age", "1s"]).code == 0 && !api.is_alive());
    });
}

#[test]
fn the_wait_begins_anew_when_an_agent_that_had_resumed_a_command_dies_too() {
    as_plain_user(|w| {
        root_sh("cp /usr/bin/dash /run/bin/opencode");
        w.pretender(OPENCODE, &["command:sleep 601"]).kill();
        std::thread::sleep(Duration::from_millis(3100));
        write("/tmp/lives", "echo $$; sleep 600; true");
        let resumed = Proc::announced_by(w.command("opencode").args(["/tmp/lives", "--continue"]));
        w.json(&["--min-age", "3s"]).assert(&["keep holder_alive none"]);
        resumed.kill();
        for _ in 0..2 {
            w.json(&["--min-age", "3s"]).assert(&["keep recently_used none"]);
        }
        eventually("it has gone", || w.json(&["--min-age", "3s"]).all() == [REAPED]);
    });
}

/// Its command has slept for four seconds, under a shell that has died with the agent.
fn crash_a_codex_with_its_shell(w: &World, before: impl FnOnce()) -> Proc {
    let agent =
        w.pretender("CODEX_THREAD_ID=t1", &["command:sh -c 'exec python3 -c \"import signal; signal.pause()\"'; true"]);
    let command = the("python3 -c import signal; signal.pause()");
    let shell = Proc::of(w.sh(&format!("ps -o sid= -p {}", command.pid)).trim().parse::<i32>().unwrap());
    std::thread::sleep(Duration::from_millis(4200));
    before();
    agent.kill();
    shell.kill();
    command
}

#[test]
fn the_service_counts_no_rest_from_before_it_found_a_command_without_its_agent() {
    as_plain_user(|w| {
        let command = crash_a_codex_with_its_shell(w, || ());
        w.json(&["--dry-run", "--min-age", "4s"]).assert(&["reap owner_dead planned"]);
        let _daemon = w.daemon("min_age = '4s'");
        eventually("it has swept", || w.sweeps() > 0);
        assert!(command.is_alive());
        eventually("it has gone", || !command.is_alive());
    });
}

#[test]
fn sweeps_on_a_timer_count_no_rest_from_before_the_agent_died() {
    as_plain_user(|w| {
        crash_a_codex_with_its_shell(w, || _ = w.json(&["--min-age", "4s"]));
        for _ in 0..2 {
            w.json(&["--min-age", "4s"]).assert(&["keep recently_used none"]);
        }
        eventually("it has gone", || w.json(&["--min-age", "4s"]).all() == [REAPED]);
    });
}

#[test]
fn the_service_hears_of_an_agent_that_resumes_a_command_between_two_sweeps() {
    as_plain_user(|w| {
        root_sh("cp /usr/bin/dash /run/bin/opencode");
        write("/tmp/lives", "echo $$; sleep 600; true");
        w.pretender(OPENCODE, &["command:sleep 601"]).kill();
        let daemon = w.daemon("");
        eventually("it has swept", || w.sweeps() > 0);
        std::thread::sleep(Duration::from_secs(4));
        w.json(&["--dry-run", "--min-age", "4s"]).assert(&["reap owner_dead planned"]);
        let resumed = Proc::announced_by(w.command("opencode").args(["/tmp/lives", "--continue"]));
        daemon.await_watch(resumed);
        resumed.kill();
        w.json(&["--dry-run", "--min-age", "4s"]).assert(&["keep recently_used none"]);
    });
}

#[test]
fn the_service_leaves_a_command_whose_shell_has_become_nohup() {
    as_plain_user(|w| {
        let (daemon, agent) = (w.daemon(""), w.pretender(OPENCODE, &["command:nohup sleep 601"]));
        let command = the("sleep 601");
        daemon.await_watch(agent);
        agent.kill();
        assert_eq!((w.sweep_when_rested(&[]), command.is_alive()), (vec![], true));
    });
}

#[test]
fn a_later_gateway_or_a_resumed_agent_keeps_a_command_that_no_file_or_folder_ties_to_it() {
    as_plain_user(|w| {
        root_sh("cp /usr/bin/dash /run/bin/hermes; cp /usr/bin/dash /run/bin/opencode");
        w.pretender("HERMES_SESSION_ID=s1", &["command:set +m; sleep 601; true"]).kill();
        w.pretender(OPENCODE, &["command:cd /var/tmp; cd /; sleep 602"]).kill();
        std::thread::sleep(Duration::from_millis(400));
        write("/tmp/lives", "echo $$; sleep 600; true");
        let later = [("hermes", "gateway"), ("opencode", "--continue")];
        let later = later
            .map(|(agent, word)| Proc::announced_by(w.command(agent).args(["/tmp/lives", word]).current_dir(&w.home)));
        w.sweep(&["--min-age", "0s"]).assert(&["keep holder_alive none"; 2]);
        later.iter().for_each(|agent| _ = agent.kill());
        w.sweep(&["--min-age", "0s"]).assert(&[REAPED; 2]);
    });
}

#[test]
fn a_quiet_server_stays_while_its_visitors_may_have_left_no_trace() {
    as_plain_user(|w| {
        let quiet = "import select, socket, sys
server = socket.create_server(('127.0.0.1', 5001)) if sys.argv[1] == 'tcp' else socket.create_server('/tmp/api', family=socket.AF_UNIX)
while True:
    if select.select([server], [], [], 0.2)[0]: server.accept()[0].close()";
        write("/tmp/quiet.py", quiet);
        let agent = w.pretender(OPENCODE, &["command:python3 /tmp/quiet.py tcp", "command:python3 /tmp/quiet.py unix"]);
        let all = [w.listener(5001), the("python3 /tmp/quiet.py unix")];
        eventually("it listens", || exists("/tmp/api"));
        agent.kill();
        w.sweep(&["--min-age", "1s"]).assert(&["keep recently_used none"; 2]);
        std::thread::sleep(Duration::from_millis(1100));
        // As if that sweep had been long ago.
        w.sh(&format!(
            "jq '(.activity[] | select(.wakeups) | .wakeups[1]) = 0' {0} >/tmp/ledger; cat /tmp/ledger >{0}",
            w.ledger().display()
        ));
        w.sweep(&["--min-age", "1s"]).assert(&["keep recently_used none"; 2]);
        eventually("sweeps in a row have seen no trace", || {
            w.json(&["--min-age", "1s"]).code == 0 && !all[0].is_alive()
        });
        assert!(all[1].is_alive());
    });
}

#[test]
fn a_command_that_waits_for_a_lock_or_pauses_between_steps_stays() {
    as_plain_user(|w| {
        write("/tmp/lock", "");
        let builder = w.idler("flock=/tmp/lock");
        write("/tmp/poll", "sleep 603; make");
        let commands = [
            "command:flock /tmp/lock touch /tmp/built",
            "command:sleep 1.1; sleep 601; true",
            "command:while :; do sleep 602; done",
            "command:sh /tmp/poll; true",
        ];
        let agent = w.pretender(OPENCODE, &commands);
        let pauses = [601, 602, 603].map(|time| the(&format!("sleep {time}")));
        agent.kill();
        assert_eq!(w.sweep_when_rested(&[]), NOTHING);
        let listed = [&["keep working none"][..], &["reap idle reported"; 3]].concat();
        w.sweep(&["--min-age", "0s", "--idle-after", "0s"]).assert(&listed);
        builder.kill();
        eventually("it has built", || exists("/tmp/built") && alive(&pauses) == [true; 3]);
    });
}

#[test]
fn a_daemon_that_a_launcher_has_detached_is_no_command() {
    as_plain_user(|w| {
        let launch = |program: &str, ms: u32| {
            let script = format!(
                "require('child_process').spawn({program}, ['-e', 'setInterval(() => 0, 1e6)'], {{detached: true, stdio: ['ignore', 'pipe', 'pipe']}}); setTimeout(process.exit, {ms})"
            );
            write("/tmp/launch.js", script);
            let (before, agent) =
                (running("setInterval").len(), w.pretender(OPENCODE, &["command:node /tmp/launch.js"]));
            eventually("it runs", || running("setInterval").len() > before && running("launch.js").len() == 1);
            agent
        };
        launch("process.execPath", 0).kill();
        // These look like commands in every way, so it takes a witness.
        let daemon = w.daemon("");
        for ms in [0, 3000] {
            let agent = launch("'node'", ms);
            daemon.await_watch(agent);
            let newest = format!(":{},", running("setInterval").iter().map(|it| it.pid).max().unwrap());
            eventually("it has been seen", || {
                fs::read_to_string(w.witnessed_file()).is_ok_and(|it| it.contains(&newest))
            });
            agent.kill();
        }
        assert_eq!(w.sweep_when_rested(&[]), NOTHING);
        assert_eq!(w.json(&["--dry-run"]).launches().iter().map(|it| &it["kind"]).collect::<Vec<_>>(), ["job"; 3]);
    });
}

#[test]
fn an_agent_on_a_terminal_in_the_project_may_have_resumed_it() {
    as_plain_user(|w| {
        root_sh("cp /usr/bin/sleep /run/bin/codex");
        // As in a worktree, it has moved on from where it was started.
        w.sh("cd; tmux new -d env -C /etc PWD=$HOME codex 602; cd /var/tmp; tmux new -d codex 603");
        let (here, _elsewhere) = (the("codex 602"), the("codex 603"));
        let dead =
            w.pretender(&format!("CODEX_THREAD_ID=t1 PWD={}", w.home.display()), &["command:cd /usr; sleep 601; true"]);
        let command = the("sleep 601");
        dead.kill();
        w.sweep(&["--min-age", "0s"]).assert(&["keep holder_alive none"]);
        here.kill();
        w.sweep_when_rested(&[]);
        assert!(!command.is_alive());
    });
}

#[test]
fn an_agent_elsewhere_in_the_repository_or_in_the_home_that_a_command_left_may_have_resumed_it() {
    as_plain_user(|w| {
        root_sh("cp /usr/bin/sleep /run/bin/codex");
        w.sh("cd; git init -q shop; mkdir shop/api shop/web");
        let mut dead = w.pretender_command("CODEX_THREAD_ID=t1", &["command:sleep 601"]);
        Proc::announced_by(dead.current_dir(w.home.join("shop/api"))).kill();
        w.pretender("CODEX_THREAD_ID=t2", &["command:cd /var/tmp && sleep 602"]).kill();
        let all = [the("sleep 601"), the("sleep 602")];
        w.sh("cd ~/shop/web; tmux new -d codex 603");
        the("codex 603");
        w.json(&["--dry-run"]).assert(&["keep holder_alive none", "keep recently_used none"]);
        w.sh("cd; tmux new -d codex 604");
        the("codex 604");
        w.sweep(&["--min-age", "0s"]).assert(&["keep holder_alive none"; 2]);
        assert_eq!(alive(&all), [true; 2]);
    });
}

#[test]
fn an_agent_on_a_terminal_or_as_a_server_in_any_project_keeps_a_command_that_shows_neither_session_nor_project() {
    as_plain_user(|w| {
        root_sh("cp /usr/bin/dash /run/bin/opencode");
        write("/tmp/lives", "echo $$; sleep 600; true");
        let start =
            |word: &str| Proc::announced_by(w.command("opencode").args(["/tmp/lives", word]).current_dir("/var/tmp"));
        w.sh("cd /var/tmp; tmux new -d opencode /tmp/lives older");
        let (on_a_terminal, _one_turn) = (the("opencode /tmp/lives older"), start("run"));
        w.sh("sleep 0.1");
        w.pretender(OPENCODE, &["command:sleep 601"]).kill();
        w.json(&["--dry-run"]).assert(&["keep holder_alive none"]);
        on_a_terminal.kill();
        w.json(&["--dry-run"]).assert(&["keep recently_used none"]);
        start("serve");
        w.sh("sleep 0.1");
        w.pretender(OPENCODE, &["command:sleep 602"]).kill();
        w.sweep(&["--min-age", "0s"]).assert(&["keep holder_alive none"; 2]);
    });
}

#[test]
fn the_command_of_a_sub_agent_of_codex_is_kept_by_whoever_has_its_session() {
    as_plain_user(|w| {
        let lock = w.home.join(".codex/thread-writer-locks/parent.lock");
        write(&lock, "");
        w.pretender("CODEX_THREAD_ID=child CODEX_SESSION_ID=parent", &["command:sleep 601"]).kill();
        let resumed = w.idler(&format!("flock={}", lock.display()));
        w.sweep(&[]).assert(&["keep holder_alive none"]);
        resumed.kill();
        w.sweep(&[]).assert(&["keep recently_used none"]);
    });
}

#[test]
fn a_client_whose_connections_come_and_go_is_at_work() {
    as_plain_user(|w| {
        let load = "import socket, time\nwhile True:\n    with socket.socket() as it: it.connect_ex(('127.0.0.1', 6000))\n    time.sleep(0.7)";
        write("/tmp/load.py", load);
        let (agent, loader) = (w.pretender(OPENCODE, &["command:python3 /tmp/load.py"]), the("python3 /tmp/load.py"));
        agent.kill();
        for _ in 0..4 {
            std::thread::sleep(Duration::from_millis(1100));
            w.json(&["--min-age", "2s"]).assert(&["keep recently_used none"]);
        }
        assert!(loader.is_alive());
    });
}

#[test]
fn such_a_client_is_at_work_also_if_it_listens_or_has_a_servers_shape() {
    as_plain_user(|w| {
        let hub = "import socket\nhub = socket.create_server(('127.0.0.1', 6000))\nwhile True: hub.accept()[0].close()";
        let load = "import socket, sys, time\nhealth = sys.argv[1:] and socket.create_server(('127.0.0.1', 5001))
while True: socket.create_connection(('127.0.0.1', 6000)).close(); time.sleep(0.7)";
        write("/tmp/hub.py", hub);
        write("/tmp/load.py", load);
        let hub = Proc::announced_by(w.command("sh").args(["-c", "echo $$; exec python3 /tmp/hub.py"]));
        w.listener(6000);
        let agent = w.pretender(OPENCODE, &["command:python3 /tmp/load.py port", "server:python3 /tmp/load.py"]);
        let (_, all) = (w.listener(5001), agent.children());
        agent.kill();
        for _ in 0..3 {
            w.json(&["--min-age", "2s"]).assert(&["keep busy none", "keep recently_used none"]);
        }
        assert_eq!((alive(&all), hub.is_alive()), (vec![true; 2], true));
    });
}

#[test]
fn a_hook_is_no_server() {
    as_plain_user(|w| {
        w.pretender(CLAUDE, &["server:sleep 601"]).kill();
        w.pretender("GEMINI_CLI=1 GEMINI_PROJECT_DIR=/", &["server:sleep 602"]).kill();
        assert_eq!(w.sweep_when_rested(&[]), NOTHING);
        w.sweep(&["--idle-after", "0s"]).assert(&["reap idle reported"; 2]);
    });
}

#[test]
fn a_window_a_terminal_a_key_agent_or_an_agent_keeps_its_command_under_any_policy() {
    as_plain_user(|w| {
        w.desktop();
        root_sh("cp /usr/bin/sleep /run/bin/codex");
        let commands = [
            "trap '' PIPE; DISPLAY=:7 xev",
            "script -c 'sleep 601' /dev/null",
            "ssh-agent -D; true",
            "codex 602; true",
        ]
        .map(|it| format!("command:{it}"));
        let agent = w.pretender(OPENCODE, &commands.each_ref().map(String::as_str));
        let all = ["xev", "sleep 601", "ssh-agent", "codex"].map(the);
        eventually("the window is open", || w.sh("DISPLAY=:7 xwininfo -root -tree").contains("Event Tester"));
        agent.kill();
        assert_eq!(w.sweep_when_rested(&ALL), NOTHING);
        w.sweep(&ALL).assert(&["keep visible none"; 4]);
        assert_eq!(alive(&all), [true; 4]);
    });
}

#[test]
fn reaper_keep_a_protected_port_and_a_protected_project_keep_it() {
    as_each_user(|w| {
        w.configure("protect = {ports = [5001], paths = ['/var/tmp']}");
        let agent = w.pretender(
            OPENCODE,
            &[
                "server:env REAPER_KEEP=1 sleep 601",
                &format!("command:{}", serve(5001)),
                "command:cd /var/tmp; sleep 602; true",
            ],
        );
        let _ = (the("sleep 601"), the("sleep 602"), w.listener(5001));
        agent.kill();
        w.sweep(&["--min-age", "0s"]).assert(&["keep protected none"; 3]);
    });
}

#[test]
fn reaper_keep_on_a_whole_run_or_in_its_command_line_outlasts_the_run() {
    as_each_user(|w| {
        w.sh("REAPER_KEEP=1 reaper run -- sh -c 'sleep 601 >&- 2>&- & sleep 0.5'");
        w.sh("reaper run -- sh -c 'REAPER_KEEP=1 sleep 602 >&- 2>&- & sleep 0.5'");
        assert_eq!([running("sleep 601").len(), running("sleep 602").len()], [1, 1]);
    });
}

#[test]
fn reaper_keep_in_a_script_outlasts_the_run() {
    as_each_user(|w| {
        write(w.home.join("job"), "REAPER_KEEP=1 sleep 601 >&- 2>&- & sleep 0.5");
        w.sh("reaper run -- sh ~/job");
        assert_eq!(running("sleep 601").len(), 1);
    });
}

#[test]
fn reaper_keep_in_a_nested_script_outlasts_the_run() {
    as_each_user(|w| {
        write(w.home.join("job"), "sh ~/step; true");
        write(w.home.join("step"), "REAPER_KEEP=1 sleep 601 >&- 2>&- & sleep 0.5");
        w.sh("reaper run -- sh ~/job");
        assert_eq!(running("sleep 601").len(), 1);
    });
}

#[test]
fn reaper_keep_on_a_system_program_outlasts_a_record() {
    as_each_user(|w| {
        w.sh("REAPER_KEEP=1 sleep 601 >&- 2>&- & sleep 0.2; reaper track --owner $$ --pid $!");
        w.sweep(&[]).assert(&["keep protected none"]);
    });
}

#[test]
fn reaper_keep_outlasts_a_record_and_the_end_of_a_run() {
    as_each_user(|w| {
        let (owner, kept) = (w.idler(""), Proc::announced_by(w.standin("idler", "").env("REAPER_KEEP", "1")));
        w.sh(&format!("reaper track --owner {} --pid {}", owner.pid, kept.pid));
        owner.kill();
        w.sweep(&[]).assert(&["keep protected none"]);
        let said = w.sh("reaper run -- sh -c 'REAPER_KEEP=1 sleep 601 >&- 2>&- & sleep 602 >&- 2>&- & sleep 0.2' 2>&1");
        assert!(said.contains("left running: sleep") && said.contains("REAPER_KEEP=1"), "{said}");
        assert_eq!((running("sleep 601").len(), running("sleep 602").len()), (1, 0));
    });
}

#[test]
fn an_agent_that_was_only_read_about_only_reports_until_the_config_adds_it() {
    as_plain_user(|w| {
        w.pretender("GOOSE_TERMINAL=1", &["server:sleep 601"]).kill();
        w.pretender("MINE=SECRET MINE_PID={pid}", &["server:sleep 602", "command:sleep 603"]).kill();
        let live = w.pretender("MINE=SECRET MINE_PID={pid}", &["command:sleep 604 & exit"]);
        let all = [601, 602, 603, 604].map(|time| the(&format!("sleep {time}")));
        assert_eq!(w.sweep_when_rested(&[]), NOTHING);
        w.sweep(&["--idle-after", "0s"]).assert(&["reap idle reported"; 2]);
        w.configure("agents = [{name = 'goose', marker = 'GOOSE_TERMINAL'}, {name = 'mine', marker = 'MINE', pid_variable = 'MINE_PID'}]");
        w.reaper(&["doctor", "--capture", "/tmp/capture"]);
        assert!(!fs::read_to_string("/tmp/capture").unwrap().contains("83,69,67,82,69,84"));
        assert_eq!(w.sweep_when_rested(&[]).len(), 3);
        w.sweep_when_rested(&ALL);
        assert_eq!((alive(&all), live.is_alive()), (vec![false, false, false, true], true));
        for (marker, complaint) in [("MINE=1", "without a value"), ("PATH", "any process may have PATH")] {
            w.configure(&format!("[[agents]]\nname = 'mine'\nmarker = '{marker}'"));
            let output = w.reaper(&[]);
            assert!(
                output.status.code() == Some(2)
                    && stderr(&output).contains("line 3")
                    && stderr(&output).contains(complaint),
                "{output:?}"
            );
        }
    });
}

#[test]
fn an_old_set_up_only_hears_of_it() {
    as_plain_user(|w| {
        w.pretender(OPENCODE, &["server:sleep 601"]).kill();
        w.sweep(&["--source", "strays=report"]).assert(&["reap owner_dead reported"]);
        w.sweep(&["--home", w.home.to_str().unwrap()]).assert(&["reap owner_dead reported"]);
        w.sweep(&["--source", "strays=off"]).assert(&[]);
        w.sweep(&["--source", "strays=off", "--source", "agents=reap"]).assert(&[REAPED]);
    });
}

#[test]
fn a_state_file_that_cannot_be_understood_gives_cannot_tell() {
    as_plain_user(|w| {
        let agent = w.pretender(CLAUDE, &[&format!("command:sleep 601{AS_CLAUDE}")]);
        let command = the("sleep 601");
        agent.kill();
        std::thread::sleep(Duration::from_millis(400));
        let own = w.home.join(format!(".claude/sessions/{}.json", agent.pid));
        let session = |more: &str| format!(r#"{{"pid": {}, "sessionId": "s1"{more}}}"#, agent.pid);
        let job = w.home.join(".claude/jobs/a/state.json");
        for (file, content, cause) in [
            (&own, "{\"pid\": SECRET".to_owned(), "damaged"),
            (&own, r#"{"pid": "SECRET"}"#.to_owned(), "shape is unknown"),
            (&own, session(&" ".repeat(1 << 20)), "larger than 1 MiB"),
            (&own, session(r#", "version": "3.0.0""#), "newer Claude Code"),
            (&own, session(r#", "pidDomain": "linux:x:pid:[1]""#), "another PID namespace"),
            (&job, "[]".to_owned(), "state.json cannot be used"),
        ] {
            write(file, content);
            let report = w.sweep(&["--min-age", "0s"]);
            let message = report.assert(&["refuse unknown none"]).launches()[0]["message"].to_string();
            assert!(message.contains(cause) && !message.contains("SECRET"), "{message}");
            fs::remove_file(file).unwrap();
        }
        write(&own, format!("\u{feff}{}\r\n", session(r#", "version": "2.1.999", "cwd": "/é""#)));
        w.sweep(&["--min-age", "0s"]).assert(&[REAPED]);
        assert!(!command.is_alive());
    });
}

#[test]
fn explain_gives_the_evidence_and_no_output_store_or_capture_has_a_secret() {
    as_plain_user(|w| {
        let secrets = "--api-key SECRET https://ada:SECRET@localhost/";
        let children = [
            format!("server:env -u CLAUDE_PID python3 -c 'import time; time.sleep(600)' {secrets}"),
            format!("command:{} {secrets}{AS_CLAUDE}", serve(5001)),
        ];
        let variables = format!("{CLAUDE} CLAUDE_CODE_MESSAGING_TOKEN=SECRET API_KEY=SECRET");
        let daemon = w.daemon("sources.agents = 'report'\nmetrics_file = '/tmp/metrics'");
        let agent = w.pretender(&variables, &[&children[0], &children[1]]);
        write(
            w.home.join(format!(".claude/sessions/{}.json", agent.pid)),
            json!({"pid": agent.pid, "sessionId": "s1", "name": "SECRET"}).to_string(),
        );
        let command = w.listener(5001).pid.to_string();
        daemon.await_watch(agent);
        agent.kill();
        std::thread::sleep(Duration::from_millis(2500));
        let explained = stdout(&w.reaper(&["explain", &command, "--min-age", "1s"]));
        let dead = format!("its owner (pid {}) is dead", agent.pid);
        for words in [
            "variables that Claude Code gives",
            &dead,
            "no live session",
            "no client is connected",
            "no client and no work",
        ] {
            assert!(explained.contains(words), "{words}: {explained}");
        }
        let said = w.sh("reaper doctor --capture /tmp/capture --min-age 1s; reaper --dry-run; reaper --dry-run --json");
        let live = w.json(&["--dry-run", "--min-age", "1s"]);
        assert_eq!(
            w.json(&["replay", "/tmp/capture"]).verdicts(),
            live.assert(&["reap owner_dead reported"; 2]).verdicts()
        );
        let stored = w.sh("cat ~/.local/state/reaper/*.json; reaper --source agents=reap --min-age 1s; cat /tmp/capture /tmp/metrics ~/.local/state/reaper/*.json");
        let all = [explained, said, stored, daemon.stop()].concat();
        assert!(!all.contains("SECRET") && !all.contains("83,69,67,82,69,84") && running("SECRET").is_empty());
    });
}

#[test]
fn the_service_needs_no_schedule_also_for_an_agent_that_dies_at_once_or_is_another_users() {
    as_root(|w| {
        let ada = World::of("ada");
        write("/etc/reaper/config.toml", crate::support::daemon::YEARLY);
        let as_the_unit = "--bounding-set=-all,+setuid,+setgid,+kill";
        let _daemon = Daemon::start(w.command("setpriv").args([as_the_unit, "reaper", "daemon", "--all-users"]));
        std::thread::sleep(Duration::from_secs(1));
        let agent = ada.pretender(OPENCODE, &["server:sleep 601"]);
        let server = the("sleep 601");
        eventually("it has been seen", || {
            privileged(|| fs::read_to_string(ada.witnessed_file())).is_ok_and(|it| it.contains("opencode"))
        });
        agent.kill();
        eventually("its server has gone", || !server.is_alive());
        ada.pretender(OPENCODE, &["server:python3 -c 'import time; time.sleep(602)'"]).kill();
        eventually("the next one's has too", || running("sleep(602)").is_empty());
    });
}
