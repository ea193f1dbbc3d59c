//! Real leaks beside things that only look like them: who cleans up what, and who harms what.

use std::path::Path;
use std::time::Duration;

use crate::measure::row;
use crate::peer::{self, PATTERN, Tuning};
use crate::support::hermes::private_dir;
use crate::support::process::{devtools_port, everyone};
use crate::support::producers::{EAGER, Script};
use crate::support::world::{exists, names_in, write};
use crate::support::{Proc, World, eventually};

/// One leak or look-alike: the processes that it consists of, and its entries in `/tmp`.
struct Exhibit {
    processes: Vec<Proc>,
    folders: Vec<String>,
}

#[derive(Default)]
struct Stage {
    leaks: Vec<Exhibit>,
    look_alikes: Vec<Exhibit>,
    scripts: Vec<Script>,
}

pub fn all(w: &World) {
    let before = everyone();
    let mut scores: Vec<[String; 3]> = Vec::new();
    for tool in ["reaper", "proc-janitor"] {
        let stage = Stage::set(w);
        let matched: Vec<i32> =
            w.sh(&format!("exec pgrep -f '{PATTERN}'")).lines().map(|pid| pid.parse().unwrap()).collect();
        let matches = |exhibits: &[Exhibit]| {
            share(exhibits, |exhibit| exhibit.processes.iter().any(|process| matched.contains(&process.pid)))
        };
        let by_pattern = [matches(&stage.leaks), format!("0 of {}", stage.leaks.len()), matches(&stage.look_alikes)];
        if tool == "reaper" {
            w.configure(EAGER);
            w.json(&[]);
        } else {
            peer::command(w, Tuning::Fastest).args(["clean", "--yes"]).status().unwrap();
        }
        std::thread::sleep(Duration::from_secs(3));
        let has_ended = |exhibit: &Exhibit| exhibit.processes.iter().all(|process| !process.is_alive());
        scores.push([
            share(&stage.leaks, |leak| !leak.processes.is_empty() && has_ended(leak)),
            share(&stage.leaks, |leak| has_ended(leak) && !leak.folders.iter().any(exists)),
            share(&stage.look_alikes, |exhibit| {
                !exhibit.processes.iter().all(|process| process.is_alive()) || !exhibit.folders.iter().all(exists)
            }),
        ]);
        scores.extend((tool != "reaper").then_some(by_pattern));
        everyone().into_iter().filter(|process| !before.contains(process)).for_each(|process| _ = process.kill());
        w.sh("find /tmp ~ -mindepth 1 -delete");
    }
    for (index, measure) in [
        "leaks with processes, all of them ended",
        "leaks gone whole, temp folders too",
        "look-alikes that lost a process or a folder",
    ]
    .iter()
    .enumerate()
    {
        row(
            measure,
            &scores[0][index],
            &format!("proc-janitor: {}; `pgrep -f`: {}", scores[1][index], scores[2][index]),
            "",
            None,
        );
    }
}

fn share(exhibits: &[Exhibit], holds: impl Fn(&Exhibit) -> bool) -> String {
    format!("{} of {}", exhibits.iter().filter(|exhibit| holds(exhibit)).count(), exhibits.len())
}

impl Stage {
    fn set(w: &World) -> Self {
        let mut stage = Self::default();
        let scripts: [fn(&World) -> Script; 4] =
            [|w| w.released_hermes(&[]), World::playwright, World::puppeteer, World::selenium];
        for start in scripts {
            // In this order, because a Hermes that starts reaps the orphans of earlier ones.
            stage.look_alikes.push(exhibit(|| stage.scripts.push(start(w))));
            stage.leaks.push(exhibit(|| _ = start(w).process.kill()));
        }
        stage.leaks.push(exhibit(|| _ = w.real_launch(&w.hermes()).owner.kill()));
        stage.look_alikes.push(exhibit(|| drop(w.real_launch(&w.hermes()))));
        stage.leaks.push(exhibit(|| _ = w.agent_browser("killed", &[]).kill()));
        stage.look_alikes.push(exhibit(|| _ = w.agent_browser("healthy", &[])));
        stage.look_alikes.push(exhibit(|| stage.scripts.push(w.playwright_mcp(&["--isolated"]))));
        stage.leaks.push(exhibit(|| {
            assert!(
                w.tool("tmux")
                    .args(["-S", "/run/tmux", "new-session", "-d", "agent-browser open about:blank; touch ~/opened"])
                    .status()
                    .unwrap()
                    .success()
            );
            eventually("the pane has ended", || exists(w.home.join("opened")));
        }));
        let own = private_dir(w.home.join("own-profile"));
        stage.look_alikes.push(exhibit(|| _ = w.chromium(&own)));
        stage.look_alikes.push(exhibit(|| _ = w.browser_harness("healthy", devtools_port(&own))));
        stage.look_alikes.push(exhibit(|| {
            let profile = private_dir(Path::new("/tmp/puppeteer_dev_chrome_profile-Reused"));
            w.chromium(&profile);
            w.idler(&format!("connect=127.0.0.1:{}", devtools_port(&profile)));
        }));
        stage.look_alikes.push(exhibit(|| {
            write(w.home.join("chromium.log"), "");
            w.sh("tail -f ~/chromium.log >/dev/null 2>&1 &");
        }));
        // What has ended by itself meanwhile is to nobody's credit or blame.
        stage
            .leaks
            .iter_mut()
            .chain(&mut stage.look_alikes)
            .for_each(|exhibit| exhibit.processes.retain(|process| process.is_alive()));
        stage
    }
}

/// What is new after `make`. Renderers come and go by themselves, so they are left out.
fn exhibit(make: impl FnOnce()) -> Exhibit {
    let before = (everyone(), names_in("/tmp"));
    make();
    std::thread::sleep(Duration::from_millis(1500));
    let processes = everyone()
        .into_iter()
        .filter(|process| !before.0.contains(process) && !process.command_line().contains("--type="));
    let folders = names_in("/tmp").into_iter().filter(|name| !before.1.contains(name) && name != "node-compile-cache");
    Exhibit { processes: processes.collect(), folders: folders.map(|name| format!("/tmp/{name}")).collect() }
}
