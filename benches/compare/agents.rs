//! What dead agents leave: hundreds of servers at once, and real leaks beside their look-alikes.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::measure::{Samples, ms, row};
use crate::peer::{self, Tuning};
use crate::scale::fill_to;
use crate::support::agents::{Agent, OPENCODE, Project, kill, real_servers, the};
use crate::support::model::Step::{Background, Run};
use crate::support::process::{everyone, running};
use crate::support::world::write;
use crate::support::{Proc, World, eventually};

const GRACE_MS: f64 = 5000.0;
/// What somebody with this problem would tell proc-janitor to look for.
const PATTERN: &str = "mcp|vite";

pub fn servers(w: &World) {
    fill_to(w, 1_000);
    for (server, what) in
        [("server:sleep 601", "their input"), ("server:sh -c 'trap \"\" TERM; exec sleep 601'", "SIGTERM too")]
    {
        let mut sweeps = Samples::default();
        for _ in 0..5 {
            w.pretender(OPENCODE, &[server; 300]).kill();
            sweeps.run(&mut w.reaper_command(&[]));
            assert!(running("sleep 601").is_empty());
        }
        let (measure, ratio) =
            (format!("a sweep of 300 servers that ignore {what}, 1,300 processes"), sweeps.median() / GRACE_MS);
        row(
            &measure,
            &ms(sweeps.median()),
            "the grace: 5.0 s",
            &format!("{ratio:.2} ×"),
            Some(("≤ 1 ×", ratio <= 1.0)),
        );
    }
}

/// Each is a process with all below it.
struct Stage {
    leaks: Vec<Vec<Proc>>,
    look_alikes: Vec<Vec<Proc>>,
}

pub fn scorecard(w: &World) {
    let (project, before) = (w.project_with(Agent::Qwen, real_servers()), everyone());
    let scores = ["reaper", "proc-janitor", "wyd"].map(|tool| {
        let Stage { leaks, look_alikes } = Stage::set(w, &project, tool);
        match tool {
            "reaper" => (0..8).for_each(|_| drop(w.sh("reaper --min-age 2s; sleep 1"))),
            "proc-janitor" => {
                let mut clean = peer::command(w, Tuning::Fastest);
                clean.env("PROC_JANITOR_TARGETS", PATTERN).args(["clean", "--yes"]).status().unwrap();
            }
            _ => {
                let listed: Value = serde_json::from_str(&w.sh("wyd --json leftovers")).unwrap();
                let is_listed =
                    |process: &Proc| listed["runtime"].as_array().unwrap().iter().any(|it| it["pid"] == process.pid);
                everyone().into_iter().filter(is_listed).flat_map(Proc::family).for_each(|process| _ = process.kill());
            }
        }
        std::thread::sleep(Duration::from_secs(3));
        let ended = leaks.iter().filter(|leak| leak.iter().all(|process| !process.is_alive())).count();
        let harmed = look_alikes.iter().filter(|it| it.iter().any(|process| !process.is_alive())).count();
        everyone().into_iter().filter(|process| !before.contains(process)).for_each(|process| _ = process.kill());
        [format!("{ended} of {}", leaks.len()), format!("{harmed} of {}", look_alikes.len())]
    });
    for (index, measure) in ["a dead agent's leaks, ended", "their look-alikes, harmed"].into_iter().enumerate() {
        row(
            measure,
            &scores[0][index],
            &format!("proc-janitor: {}; wyd: {}", scores[1][index], scores[2][index]),
            "",
            None,
        );
    }
}

impl Stage {
    fn set(w: &World, project: &Project, round: &str) -> Self {
        write(w.home.join("shop/sum.test.js"), "test('sum', () => {})");
        write(
            w.home.join("shop/build.py"),
            "import time\nwhile True: open('/tmp/built', 'a').write('.'); time.sleep(0.5)",
        );
        // Only one may serve a folder.
        w.sh("mkdir -p /tmp/site{5001..5006}");
        let vite =
            |port: u16| format!("/run/tools/node_modules/.bin/vite /tmp/site{port} --host 127.0.0.1 --port {port}");
        let watcher = "/run/tools/node_modules/.bin/vitest --watch --globals".to_owned();
        let start = |name: &str, steps: Vec<_>| {
            let prompt = format!("plan-{round}-{name}");
            project.model.plan(&prompt, steps.into_iter().chain([Run(format!("touch /tmp/{prompt}"))]));
            let agent = project.start("", &prompt);
            eventually("it has started all", || std::path::Path::new("/tmp").join(&prompt).exists());
            agent
        };
        let jobs = format!("nohup {} >/tmp/log 2>&1 & tmux new -d '{}'", vite(5002), vite(5003));
        let dead = start(
            "dead",
            vec![Background(vite(5001)), Background(watcher.clone()), Background("python3 build.py".into()), Run(jobs)],
        );
        let (build, open) =
            (the("python3 build.py"), start("open", vec![Background(format!("cd /tmp; cd site5004; {}", vite(5004)))]));
        // The server from npm logs every 20 s, which ends it once nobody reads. So its agent dies just after it has.
        let has_logged = Instant::now() + Duration::from_secs(20);
        let live = start("live", vec![Background(vite(5005)), Background(watcher)]);
        assert!(project.command("sh -c").arg(vite(5006) + " >/dev/null 2>&1 &").status().unwrap().success());
        let [_, job, pane, opened, _, own] = [5001, 5002, 5003, 5004, 5005, 5006].map(|port| w.listener(port));
        w.client(&[], "5004", "");
        std::thread::sleep(has_logged.saturating_duration_since(Instant::now()));
        let children =
            |launcher: Proc| launcher.children()[0].children().into_iter().filter(|it| ![build, opened].contains(it));
        let leaks = children(dead).chain(children(open)).map(Proc::family).collect();
        let look_alikes = children(live).chain([build, job, pane, opened, own]).map(Proc::family).collect();
        let stage = Self { leaks, look_alikes };
        let tops = stage.leaks.iter().chain(&stage.look_alikes).map(|family| (family[0], family[0].command_line()));
        let tops: Vec<(Proc, String)> = tops.collect();
        [dead, open].into_iter().for_each(kill);
        std::thread::sleep(Duration::from_secs(2));
        tops.iter().for_each(|(top, words)| assert!(top.is_alive(), "`{words}` has ended by itself"));
        stage
    }
}
