//! Real coding agents against a mock model: what each leaves when it is killed, beside one that works on.

use crate::prelude::*;
use crate::support::agents::{Agent, Project, alive, kill, real_servers, serve, sticky_server_of, the};
use crate::support::daemon::{journal, journald};
use crate::support::model::Step::{Background, Detach, EndTurn, Run};

pub const NOTHING: [Value; 0] = [];
pub const ALL: [&str; 2] = ["--source", "all=reap"];

/// Has that conversation run one more command, which shows that it still works.
#[track_caller]
pub fn assert_works(project: &Project, prompt: &str) {
    let sign = format!("/tmp/sign{}", names_in("/tmp").len());
    project.model.plan(prompt, [Run(format!("touch {sign}"))]);
    eventually("the live agent works on", || exists(&sign));
}

fn leaks_beside_a_live_one(w: &World, agent: Agent) {
    let project = w.project(agent);
    let task = |port| (agent != Agent::Opencode).then(|| Background(serve(port)));
    // The output of the second is the agent's pipe, as that of a command is.
    let jobs = format!("nohup {} >/dev/null 2>&1 & setsid {} & tmux new -d 'sleep 9001'", serve(5002), serve(5003));
    let jobs = if agent == Agent::Claude || agent == Agent::Copilot {
        jobs
    } else {
        jobs.replace("5003 &", "5003 >/dev/null 2>&1 &")
    };
    project.model.plan("plan-dead", task(5001).into_iter().chain([Run(jobs), Run(serve(5005))]));
    let dead = project.start("", "plan-dead");
    let mut leaked = [vec![w.listener(5005)], sticky_server_of(dead)].concat();
    leaked.extend(task(5001).map(|_| w.listener(5001)));
    let (job, pane) = (w.listener(5003), the("sleep 9001"));

    project.model.plan(
        "plan-live",
        task(6001).into_iter().chain([Run(format!("setsid {} >/dev/null 2>&1 & sleep 0.2", serve(6003)))]),
    );
    let live = project.start("", "plan-live");
    let mut wanted = [vec![w.listener(6003), live, pane], sticky_server_of(live)].concat();
    wanted.extend(task(6001).map(|_| w.listener(6001)));
    assert_eq!(w.sweep_when_rested(&ALL), NOTHING);

    kill(dead);
    let reaped = w.sweep_when_rested(&[]);
    assert!(!alive(&leaked).contains(&true) && job.is_alive(), "{:?} {}", alive(&leaked), w.json(&["--dry-run"]));
    assert!(
        reaped.iter().all(|it| it["source"] == "agents") && reaped.iter().any(|it| it["kind"] == "server"),
        "{reaped:?}"
    );
    w.sweep_when_rested(&ALL);
    assert!(!job.is_alive(), "{}", w.json(&["--dry-run"]));
    assert!(!alive(&wanted).contains(&false), "{:?}", alive(&wanted));
    assert_works(&project, "plan-live");
}

#[test]
fn claude_code_is_cleaned_up_after() {
    as_plain_user(|w| leaks_beside_a_live_one(w, Agent::Claude));
}

#[test]
fn codex_is_cleaned_up_after() {
    as_plain_user(|w| leaks_beside_a_live_one(w, Agent::Codex));
}

#[test]
fn gemini_cli_is_cleaned_up_after() {
    as_plain_user(|w| leaks_beside_a_live_one(w, Agent::Gemini));
}

#[test]
fn opencode_is_cleaned_up_after() {
    as_plain_user(|w| leaks_beside_a_live_one(w, Agent::Opencode));
}

#[test]
fn copilot_cli_is_cleaned_up_after() {
    as_plain_user(|w| leaks_beside_a_live_one(w, Agent::Copilot));
}

#[test]
fn qwen_code_is_cleaned_up_after() {
    as_plain_user(|w| leaks_beside_a_live_one(w, Agent::Qwen));
}

fn hermes(w: &World, script: &str) -> Proc {
    let script = format!(
        "import os, time\nos.environ['HERMES_SESSION_ID'] = 's1'\nfrom tools.terminal_tool import terminal_tool as terminal\nprint(os.getpid(), flush=True)\n{script}\ntime.sleep(600)"
    );
    let mut command = w.tool("python3");
    Proc::announced_by(
        command
            .args(["-c", &script])
            .env("PYTHONPATH", "/run/tools/hermes")
            .env("SHELL", "/bin/bash")
            .current_dir(&w.home),
    )
}

#[test]
fn the_terminal_of_hermes_is_cleaned_up_after_unless_a_later_hermes_has_adopted_the_command() {
    as_plain_user(|w| {
        let job = format!("bash -c \"setsid {} >/dev/null 2>&1 & true\"", serve(5003));
        let dead = hermes(
            w,
            &format!("terminal('{}', background=True); terminal('{job}'); terminal('{}')", serve(5001), serve(5005)),
        );
        let all = [5001, 5003, 5005].map(|port| w.listener(port));
        assert_eq!(w.sweep_when_rested(&ALL), NOTHING);
        dead.kill();
        let adopt = "from tools.process_registry import process_registry as r; assert r.recover_from_checkpoint() == 1; open('/tmp/adopted', 'w')";
        let restarted = hermes(w, adopt);
        eventually("it has adopted the command", || exists("/tmp/adopted"));
        w.sweep_when_rested(&[]);
        assert_eq!(alive(&all), [true, true, false]);
        restarted.kill();
        write(w.hermes().join("gateway.pid"), "{}");
        assert_eq!(w.sweep_when_rested(&[]), NOTHING);
        fs::remove_file(w.hermes().join("gateway.pid")).unwrap();
        assert_eq!(w.sweep_when_rested(&[])[0]["proof"]["ports"], json!([5001]));
        w.sweep_when_rested(&ALL);
        assert_eq!(alive(&all), [false; 3]);
    });
}

#[test]
fn servers_from_npm_and_pypi_vite_and_a_test_watcher_go_but_not_while_a_page_is_open() {
    as_plain_user(|w| {
        let project = w.project_with(Agent::Qwen, real_servers());
        write(w.home.join("shop/index.html"), "shop");
        write(w.home.join("shop/sum.test.js"), "test('sum', () => require('fs').writeFileSync('/tmp/tested', ''))");
        let (vite, vitest) = ("vite --host 127.0.0.1 --port 5173", "vitest --watch --globals");
        project
            .model
            .plan("plan-dead", [vite, vitest].map(|tool| Background(format!("/run/tools/node_modules/.bin/{tool}"))));
        let agent = project.start("", "plan-dead");
        let servers =
            [the("node /run/tools/node_modules/.bin/mcp-server-everything"), the("python3 -m mcp_server_time")];
        let (vite, vitest) = (w.listener(5173), the("node /run/tools/node_modules/.bin/vitest"));
        eventually("the tests have run", || exists("/tmp/tested"));
        let page = w.client(&[], "5173", "");
        let family = agent.family();
        kill(agent);
        std::thread::sleep(Duration::from_secs(1));
        assert_eq!(alive(&servers), [true; 2], "these were chosen because they ignore the end of their input");
        w.json(&[]);
        assert_eq!((alive(&servers), alive(&[vite, vitest])), (vec![false; 2], vec![true; 2]));
        let has_a_client = || w.json(&["--min-age", "1s"]).all() == ["keep client_connected none"; 2];
        eventually("both have rested, and the page keeps them", has_a_client);
        page.kill();
        eventually("both have gone", || w.json(&["--min-age", "2s"]).code == 0 && alive(&[vite, vitest]) == [false; 2]);
        assert!(!alive(&family).contains(&true));
    });
}

#[test]
fn an_agent_that_is_killed_in_a_terminal_that_stays_open_loses_its_server() {
    as_root(|_| {
        let (_journald, w) = (journald(), &World::of("ada"));
        w.own_new_files();
        let daemon = w.daemon("min_age = '1s'");
        let project = w.project(Agent::Claude);
        project.model.plan("plan-dead", [Background(serve(5001)), EndTurn]);
        project.start_in_terminal(&format!("{} plan-dead", project.program()));
        let (agent, command) = (the(&project.program()), w.listener(5001));
        let server = sticky_server_of(agent);
        daemon.await_watch(agent);
        agent.kill();
        eventually("its server and its command are gone", || {
            !alive(&[&server[..], &[command]].concat()).contains(&true)
        });
        eventually("the journal has the port", || journal("REAPER_SOURCE=agents REAPER_PORTS=5001").len() == 1);
        assert!(journal("REAPER_PORTS=5001")[0]["MESSAGE"].as_str().unwrap().ends_with("port 5001 is free"));
        assert!(project.tmux("list-panes").contains("active"));
    });
}

#[test]
fn a_resumed_agent_keeps_the_command_of_the_one_that_crashed_but_not_its_server() {
    fn resume(w: &World, agent: Agent, options: &str) {
        let project = w.project(agent);
        project.model.plan("plan-dead", [Background(serve(5001)), Run("sleep 1; touch /tmp/saved".into())]);
        let dead = project.start("", "plan-dead");
        let (command, server) = (w.listener(5001), sticky_server_of(dead));
        eventually("the conversation has been saved", || exists("/tmp/saved"));
        kill(dead);
        project.model.plan("plan-again", []);
        let resumed = project.start(options, "plan-again");
        assert_works(&project, "plan-again");
        w.sweep_when_rested(&ALL);
        assert_eq!((command.is_alive(), alive(&server)), (true, vec![false; 2]));
        kill(resumed);
        w.sweep_when_rested(&[]);
        assert!(!command.is_alive());
    }
    as_each_user(|w| {
        if w.uid == 0 { resume(w, Agent::Claude, "--continue") } else { resume(w, Agent::Copilot, "--continue") }
    });
}

#[test]
fn a_job_that_copilot_has_detached_is_only_a_leftover() {
    as_plain_user(|w| {
        let project = w.project(Agent::Copilot);
        project.model.plan("plan-dead", [Detach(serve(5006))]);
        let (agent, detached) = (project.start("", "plan-dead"), w.listener(5006));
        agent.kill();
        w.sweep_when_rested(&[]);
        assert!(detached.is_alive());
        assert_eq!(w.json(&["explain", &detached.pid.to_string()]).launches()[0]["source"], "leftovers");
    });
}

fn under_reaper_run(w: &World, agent: Agent, before_the_prompt: &str) {
    let project = w.project(agent);
    let jobs = format!("nohup {} >/dev/null 2>&1 & setsid {} >/dev/null 2>&1 & sleep 0.2", serve(5002), serve(5003));
    for (prompt, is_closed) in [("plan-one", false), ("plan-two", true)] {
        project.model.plan(prompt, [Run(jobs.clone()), EndTurn]);
        let line = format!("clear; reaper run -- {} {before_the_prompt} {prompt}", project.program());
        if is_closed {
            project.press(&[&line, "Enter"])
        } else {
            project.start_in_terminal(&line)
        }
        let mut all = vec![w.listener(5002), w.listener(5003)];
        project.await_screen("done");
        all.extend(the("reaper run").family());
        if is_closed {
            project.tmux("kill-server");
        } else {
            project.tmux("resize-window -x 70 -y 30");
            let is_a_rule_of_70 = |line: &str| line.chars().count() == 70 && line.chars().all(|it| "─▀▄".contains(it));
            eventually("it has drawn itself anew", || project.tmux("capture-pane -p -J").lines().any(is_a_rule_of_70));
            project.tmux("resize-window -x 120 -y 40");
            project.press(if agent == Agent::Gemini { &["C-z", "C-z"] } else { &["C-z"] });
            project.await_screen("Stopped");
            assert_eq!(w.sweep_when_rested(&ALL), NOTHING);
            project.press(&["clear; fg", "Enter"]);
            project.model.plan("plan-typed", [Run("touch /tmp/typed".into()), EndTurn]);
            std::thread::sleep(Duration::from_secs(1));
            project.press(&["plan-typed", "Enter"]);
            eventually("it takes input again", || exists("/tmp/typed"));
            while running("reaper run").iter().any(|it| it.is_alive()) {
                project.press(&["C-c"]);
            }
        }
        eventually("nothing is left", || {
            !alive(&all).contains(&true) && running("sticky.py").is_empty() && running("sleep 9002").is_empty()
        });
    }
}

#[test]
fn under_reaper_run_claude_code_has_its_terminal_and_leaves_nothing() {
    as_plain_user(|w| under_reaper_run(w, Agent::Claude, ""));
}

#[test]
fn under_reaper_run_gemini_cli_has_its_terminal_and_leaves_nothing() {
    as_plain_user(|w| under_reaper_run(w, Agent::Gemini, "-i"));
}
