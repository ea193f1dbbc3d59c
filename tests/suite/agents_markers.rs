//! Each way in which an agent's markers mislead.

use crate::agents::{ALL, NOTHING, assert_works};
use crate::prelude::*;
use crate::support::agents::{Agent, OPENCODE, Project, alive, kill, serve, sticky_server_of, the};
use crate::support::model::Step::{Background, EndTurn, Run};

fn claude_session(w: &World) -> Option<Value> {
    let folder = w.home.join(".claude/sessions");
    let read = |name: String| serde_json::from_slice::<Value>(&fs::read(folder.join(name)).ok()?).ok();
    let all = names_in(&folder).into_iter().filter(|name| name.ends_with(".json")).filter_map(read);
    all.into_iter().find(|session| exists(format!("/proc/{}/fd/0", session["pid"])))
}

#[track_caller]
fn await_session(w: &World, is_it: impl Fn(&Value) -> bool) -> Value {
    eventually("Claude Code has that session", || claude_session(w).as_ref().is_some_and(&is_it));
    claude_session(w).unwrap()
}

/// A dev server in the background of an agent on a terminal, once that has ended its turn.
fn start_a_task(w: &World, project: &Project) -> Proc {
    project.model.plan("plan-one", [Background(serve(5001)), EndTurn]);
    project.start_in_terminal(&format!("{} plan-one", project.program()));
    let command = w.listener(5001);
    project.await_screen("done");
    command
}

#[track_caller]
fn run_agent(project: &Project, words: &str) {
    assert!(project.command(&format!("{} {words}", project.program())).output().unwrap().status.success());
}

fn explained(w: &World, process: Proc) -> Value {
    w.json(&["explain", &process.pid.to_string()]).one(|_| true).clone()
}

#[test]
fn claude_code_keeps_its_own_after_clear() {
    as_plain_user(|w| {
        let project = w.project(Agent::Claude);
        project.model.plan("plan-one", [Background(serve(5001)), Run(format!("{} & sleep 0.2", serve(5002))), EndTurn]);
        project.start_in_terminal(&format!("{} plan-one", project.program()));
        let all = [vec![w.listener(5001), w.listener(5002)], sticky_server_of(the(&project.program()))].concat();
        project.await_screen("done");
        let before = await_session(w, |_| true);
        project.press(&["/clear", "Enter"]);
        await_session(w, |now| now["sessionId"] != before["sessionId"]);
        w.sweep_when_rested(&ALL);
        assert_eq!(alive(&all), [true; 4]);
    });
}

#[test]
fn a_conversation_from_the_menu_keeps_a_command_from_before_its_clear_and_a_new_one_does_not() {
    as_plain_user(|w| {
        let project = w.project(Agent::Claude);
        let say = |prompt: &str| {
            project.model.plan(prompt, [Run(format!("touch /tmp/{prompt}")), EndTurn]);
            eventually("it has taken the prompt", || {
                project.press(&["C-u", prompt, "Enter", "", "", ""]);
                exists(format!("/tmp/{prompt}"))
            });
        };
        let command = start_a_task(w, &project);
        project.press(&["/clear", "Enter"]);
        say("plan-cleared");
        kill(the(&project.program()));
        project.tmux("kill-server");
        eventually("the terminal has closed", || running("tmux").is_empty());
        project.start_in_terminal(&project.program());
        say("plan-new");
        let verdict = || said(&explained(w, command));
        assert_eq!(verdict(), "keep recently_used none");
        project.press(&["/resume", "Enter"]);
        project.await_screen("plan-cleared");
        project.press(&["Enter"]);
        say("plan-resumed");
        assert_eq!(verdict(), "keep holder_alive none");
        // As if the command had been started in a worktree that lies elsewhere.
        w.sh("cd ~/.claude/projects/*; mkdir ../elsewhere; mv $(grep -l plan-one *.jsonl) ../elsewhere");
        assert_eq!(verdict(), "keep holder_alive none");
        w.sh("cd ~/.claude/projects; mv elsewhere/* ./-*; rmdir elsewhere");
        project.press(&["/clear", "Enter"]);
        say("plan-last");
        assert_eq!(verdict(), "keep holder_alive none");
        // As if the resumed conversation had been in a worktree.
        w.sh("cd ~/.claude/projects/*; mkdir $PWD--claude-worktrees-a; mv $(grep -l plan-resumed *.jsonl) $PWD--claude-worktrees-a");
        assert_eq!(verdict(), "keep holder_alive none");
    });
}

#[test]
fn a_command_follows_claude_code_to_the_background_and_through_a_respawn_until_that_is_stopped() {
    as_plain_user(|w| {
        let project = w.project(Agent::Claude);
        let (command, agent) = (start_a_task(w, &project), the(&project.program()));
        project.press(&["/exit", "Enter"]);
        project.await_screen("Move to background");
        project.press(&["Down", "Enter"]);
        let moved = await_session(w, |it| it["kind"] == "bg");
        eventually("the first has exited", || !agent.is_alive());
        let (job, stays) = (moved["jobId"].as_str().unwrap(), || {
            w.sweep_when_rested(&ALL);
            assert!(command.is_alive());
        });
        stays();
        run_agent(&project, &format!("respawn {job}"));
        await_session(w, |it| it["pid"] != moved["pid"]);
        stays();
        run_agent(&project, &format!("stop {job}"));
        eventually("the command has gone", || {
            w.sweep_when_rested(&[]).iter().any(|it| it["proof"]["ports"] == json!([5001]))
        });
        w.sweep_when_rested(&ALL);
        assert!(!running("daemon run").is_empty());
    });
}

#[test]
fn a_later_background_job_in_the_project_keeps_a_command_until_it_is_stopped() {
    as_plain_user(|w| {
        let project = w.project(Agent::Claude);
        let command = start_a_task(w, &project);
        kill(the(&project.program()));
        let verdict = || said(&explained(w, command));
        run_agent(&project, "--bg --continue more");
        let job = await_session(w, |it| it["kind"] == "bg")["jobId"].as_str().unwrap().to_owned();
        w.sweep_when_rested(&ALL);
        assert_eq!(verdict(), "keep holder_alive none");
        run_agent(&project, &format!("stop {job}"));
        eventually("it is free", || verdict() == "keep recently_used none");
        // With no worker and no daemon, the job can still be attached to.
        let source = |cwd: &str| {
            let state = json!({"state": "done", "cwd": w.home.join(cwd)});
            write(w.home.join(".claude/jobs/other/state.json"), state.to_string());
            explained(w, command)["source"].clone()
        };
        assert_eq!([source("shop"), source("blog")], ["leftovers", "agents"]);
    });
}

#[test]
fn a_killed_background_worker_of_claude_code_comes_back_to_its_command() {
    as_plain_user(|w| {
        let project = w.project(Agent::Claude);
        project.model.plan("plan-one", [Background(serve(5001))]);
        run_agent(&project, "--bg plan-one");
        let (command, killed) = (w.listener(5001), await_session(w, |it| it["kind"] == "bg"));
        Proc::of(killed["pid"].as_i64().unwrap()).kill();
        w.sweep_when_rested(&ALL);
        await_session(w, |it| it["pid"] != killed["pid"] && it["jobId"] == killed["jobId"]);
        w.sweep_when_rested(&ALL);
        assert!(command.is_alive());
    });
}

#[test]
fn the_daemon_of_codex_keeps_its_own_when_the_terminal_program_dies() {
    as_plain_user(|w| {
        let project = w.project(Agent::Codex);
        project.model.plan("plan-one", [Background(serve(5001))]);
        project.start_in_terminal(&format!("{} plan-one", project.program()));
        let command = w.listener(5001);
        let daemon = running("app-server").into_iter().find(|it| it.family().contains(&command)).unwrap();
        let all = [vec![daemon, command], sticky_server_of(daemon)].concat();
        assert_ne!(the(&project.program()).kill(), daemon);
        w.sweep_when_rested(&ALL);
        assert_eq!(alive(&all), [true; 4]);
    });
}

#[test]
fn an_agent_lives_on_when_its_launcher_dies() {
    as_each_user(|w| {
        let project = w.project(if w.uid == 0 { Agent::Gemini } else { Agent::Qwen });
        project
            .model
            .plan("plan-one", [Background(serve(5001)), Run(format!("{} >/dev/null 2>&1 & sleep 0.2", serve(5002)))]);
        let launcher = project.start("", "plan-one");
        let all = [vec![w.listener(5001), w.listener(5002)], sticky_server_of(launcher)].concat();
        launcher.kill();
        assert_eq!(w.sweep_when_rested(&ALL), NOTHING);
        assert_eq!(alive(&all), [true; 4]);
        assert_works(&project, "plan-one");
    });
}

#[test]
fn what_runs_in_the_tmux_of_a_dead_agent_is_not_that_agents() {
    as_plain_user(|w| {
        let dead = w.pretender(OPENCODE, &["command:tmux -L terminal new -d -x 120 -y 40 bash --norc"]);
        let (project, shell) = (w.project(Agent::Gemini), the("bash --norc"));
        dead.kill();
        project.model.plan("plan-one", [Run(format!("{} >/dev/null 2>&1 & sleep 0.2", serve(5002)))]);
        let variables =
            "GOOGLE_GEMINI_BASE_URL=http://127.0.0.1:8099 GEMINI_API_KEY=dummy GEMINI_CLI_TRUST_WORKSPACE=true";
        project.press(&[
            &format!("setsid -f {} >/dev/null 2>&1; {variables} {} -p plan-one", serve(5001), project.program()),
            "Enter",
        ]);
        let all = [vec![w.listener(5001), w.listener(5002)], sticky_server_of(shell)].concat();
        assert!(
            fs::read_to_string(format!("/proc/{}/environ", all[0].pid))
                .unwrap()
                .contains(&format!("OPENCODE_PID={}", dead.pid))
        );
        assert_eq!(w.sweep_when_rested(&ALL), NOTHING);
        assert_works(&project, "plan-one");
    });
}

#[test]
fn a_server_that_has_overwritten_its_environment_is_known_only_to_the_service() {
    as_plain_user(|w| {
        let children =
            ["server:perl -e '$0 = q(titled) . q( ) x 9000; sleep 600'", "server:sleep 601", "command:ssh-agent"];
        let agent = w.pretender(OPENCODE, &children);
        let forked = || running("ssh-agent").into_iter().find(|it| *it != agent && it.parent() == Some(1));
        eventually("it has forked", || forked().is_some());
        let (server, keys) = (the("titled"), forked().unwrap());
        agent.kill();
        w.sweep_when_rested(&[]);
        assert_eq!(said(w.json(&["--idle-after", "0s"]).one(|_| true)), "reap idle reported");
        w.sweep_when_rested(&ALL);
        assert_eq!(alive(&[server, keys]), [false, true]);

        let daemon = w.daemon("");
        let agent = w.pretender(OPENCODE, &children[..2]);
        let server = the("titled");
        daemon.await_watch(agent);
        eventually("it has been seen", || {
            fs::read_to_string(w.witnessed_file()).is_ok_and(|it| it.contains(&format!(":{},", server.pid)))
        });
        agent.kill();
        eventually("it has gone", || !server.is_alive());
    });
}

#[test]
fn a_job_is_kept_while_its_agent_lives_and_is_never_taken_for_a_server_or_a_command() {
    as_each_user(|w| {
        let jobs = [
            "command:sleep 601 & exit",
            "command:true | nohup sleep 602 >/tmp/log & exit",
            "command:setsid sleep 603 & exit",
            "command:setsid bash -c 'sleep 604; true' & exit",
        ];
        let agent = w.pretender(OPENCODE, &jobs);
        let all = [601, 602, 603, 604].map(|time| the(&format!("sleep {time}")));
        eventually("they have lost their parents", || w.json(&["--dry-run"]).all() == ["keep owner_alive none"; 4]);
        agent.kill();
        assert_eq!(w.sweep_when_rested(&[]), NOTHING);
        w.sweep(&["--idle-after", "0s"]).assert(&["reap idle reported"; 4]);
        w.sweep(&["--source", "leftovers=reap"]).assert(&["keep recently_used none"; 4]);
        w.sweep_when_rested(&["--source", "leftovers=reap"]);
        assert_eq!(alive(&all), [false; 4]);
    });
}

#[test]
fn an_agent_that_lingers_as_a_zombie_is_dead() {
    as_plain_user(|w| {
        let mut parent = w.pretender_command(OPENCODE, &["server:sleep 601"]).spawn().unwrap();
        let (agent, server) = (Proc::of(parent.id()), the("sleep 601"));
        assert_eq!(agent.kill().state().as_deref(), Some("Z"));
        w.sweep(&[]).assert(&[REAPED]);
        assert!(!server.is_alive());
        parent.wait().unwrap();
    });
}

#[test]
fn a_server_that_leads_a_shared_port_is_only_a_leftover_and_stays_while_it_has_a_client() {
    as_plain_user(|w| {
        let agent = w.pretender(OPENCODE, &[&format!("server:{}", serve(5001))]);
        let (server, client) = (w.listener(5001), w.client(&[], "5001", ""));
        agent.kill();
        assert_eq!(w.sweep_when_rested(&ALL), NOTHING);
        client.kill();
        assert_eq!(w.sweep_when_rested(&[]), NOTHING);
        assert!(server.is_alive());
        assert_eq!(w.json(&["--dry-run"]).one(|_| true)["source"], "leftovers");
    });
}

#[test]
fn an_agent_that_spins_on_a_closed_terminal_is_a_leftover() {
    as_plain_user(|w| {
        root_sh("cp /usr/bin/dash /run/bin/opencode");
        write("/tmp/spin", "trap '' HUP; while :; do :; done");
        w.sh("tmux new -d 'exec opencode /tmp/spin'");
        let agent = the("opencode /tmp/spin");
        std::thread::sleep(Duration::from_millis(200));
        w.sweep(&["--idle-after", "0s"]).assert(&[]);
        w.sh("tmux kill-server");
        eventually("it is listed", || w.json(&["--idle-after", "0s"]).all() == ["reap idle reported"]);
        assert_eq!(w.json(&["--source", "leftovers=reap", "--idle-after", "0s"]).launches()[0]["kind"], "agent");
        assert!(!agent.is_alive());
    });
}
