//! Each real producer is made to leak beside a healthy session of its own, which must still work afterwards.

use crate::prelude::*;
use crate::support::producers::{EAGER, Script, daemon_of, playwright_script};

/// What is running and lying about before a leak is made.
struct Baseline {
    processes: Vec<Proc>,
    temp: Vec<String>,
}

/// The tools' own caches and shared socket folders are no leak.
fn temp() -> Vec<String> {
    names_in("/tmp")
        .into_iter()
        .filter(|name| !["node-compile-cache", "pw-", "tmux-"].iter().any(|own| name.starts_with(own)))
        .collect()
}

impl Baseline {
    fn take(w: &World) -> Self {
        w.configure(EAGER);
        // Folders of two launches that were made at the same moment cannot be told apart.
        std::thread::sleep(Duration::from_millis(300));
        Self { processes: everyone(), temp: temp() }
    }

    /// A healthy browser goes on starting renderers.
    fn newcomers(&self) -> Vec<String> {
        let healthy: Vec<Proc> = self
            .processes
            .iter()
            .filter(|process| process.command_line().starts_with("/usr/lib/chromium"))
            .flat_map(|process| process.family())
            .collect();
        everyone()
            .into_iter()
            .filter(|process| !self.processes.contains(process) && !healthy.contains(process))
            .map(Proc::command_line)
            .collect()
    }

    fn await_exits(&self) {
        eventually("the leak's processes have exited by themselves", || self.newcomers().is_empty());
    }

    /// The dry run lists the leak for these reasons, and the sweep leaves nothing of it.
    #[track_caller]
    fn assert_restored_by(&self, w: &World, expected: &[&str]) {
        let report = w.sweep(&[]);
        let reaped: Vec<String> = report.all().into_iter().filter(|said| !said.starts_with("keep ")).collect();
        assert_eq!(
            reaped,
            expected.iter().map(|reason| format!("reap {reason} reaped")).collect::<Vec<_>>(),
            "{report}"
        );
        assert_eq!((self.newcomers(), temp()), (Vec::new(), self.temp.clone()), "{report}");
        // Also where a daemon removes the profile itself.
        for launch in report.launches().iter().filter(|launch| launch["proof"]["asked"].as_u64() > Some(5)) {
            let is_persistent = launch["dir"].as_str().is_some_and(|dir| dir.starts_with("/home"));
            assert!(is_persistent || launch["disk_bytes"].as_u64() > Some(100_000), "{report}");
        }
    }
}

fn child_named(script: &Script, words: &str) -> Proc {
    script
        .process
        .family()
        .into_iter()
        .skip(1)
        .rfind(|process| process.command_line().contains(words) && !process.command_line().contains("--type="))
        .unwrap()
}

#[test]
fn released_hermes() {
    as_root(|w| {
        let mut healthy = w.released_hermes(&[]);
        let before = Baseline::take(w);
        w.released_hermes(&[]).process.kill();
        before.assert_restored_by(w, &["owner_dead"]);

        w.released_hermes(&[]).process.kill();
        running("agent-browser-linux")
            .into_iter()
            .filter(|daemon| !before.processes.contains(daemon))
            .for_each(|daemon| _ = daemon.kill());
        before.assert_restored_by(w, &["owner_dead"]);
        healthy.assert_works();
    });
}

/// Its cloud sessions are made in the same way.
#[test]
fn released_hermes_attached_to_a_browser() {
    as_root(|w| {
        let profile = private_dir(w.home.join("mine"));
        let browser = w.chromium(&profile);
        let url = format!("http://127.0.0.1:{}", devtools_port(&profile));
        let mut healthy = w.released_hermes(&[("BROWSER_CDP_URL", &url)]);
        let before = Baseline::take(w);
        w.released_hermes(&[("BROWSER_CDP_URL", &url)]).process.kill();
        w.configure(&format!("idle_after = '0s'\n{EAGER}"));
        before.assert_restored_by(w, &["owner_dead"]);
        healthy.assert_works();
        assert!(browser.is_alive());
    });
}

#[test]
fn a_daemon_whose_folder_was_deleted_is_still_found() {
    as_root(|w| {
        let before = Baseline::take(w);
        w.agent_browser("lost", &[("AGENT_BROWSER_SOCKET_DIR", "/tmp/sockets")]);
        w.sh("rm -r /tmp/sockets");
        w.configure(&format!("idle_after = '0s'\n{EAGER}"));
        before.assert_restored_by(w, &["idle"]);
    });
}

#[test]
fn a_job_that_has_just_driven_a_daemons_browser_directly_counts_as_use() {
    as_root(|w| {
        w.configure(EAGER);
        let daemon = w.agent_browser("a", &[]);
        let profile = w.json(&["--dry-run"]).launches()[0]["dir"].as_str().unwrap().to_owned();
        drop(std::net::TcpStream::connect(("127.0.0.1", devtools_port(Path::new(&profile)))).unwrap());
        // Its own commands have not changed since the last sweep, which now seems to lie at the start of this boot.
        w.json(&["--idle-after", "61s"]);
        let mut ledger: Value = serde_json::from_slice(&fs::read(w.ledger()).unwrap()).unwrap();
        ledger["activity"].as_object_mut().unwrap().values_mut().for_each(|seen| seen["since"] = json!(0));
        write(w.ledger(), ledger.to_string());
        std::thread::sleep(Duration::from_millis(20));
        w.sweep(&["--idle-after", "61s"]).assert(&["keep recently_used none"]);
        assert!(daemon.is_alive());
    });
}

#[test]
fn the_artifacts_of_a_connected_playwright_stay_whatever_its_title() {
    as_root(|w| {
        w.configure(EAGER);
        let profile = private_dir(w.home.join("mine"));
        w.chromium(&profile);
        std::thread::sleep(Duration::from_secs(1));
        let connect = format!("connectOverCDP('http://127.0.0.1:{}', {{", devtools_port(&profile));
        let script = "process.title = 'gateway';".to_owned() + &playwright_script("[]").replace("launch({", &connect);
        let _service = Script::start(w.tool("node").args(["-e", &script]));
        w.sweep(&[]).assert(&["keep client_connected none", "keep owner_alive none"]);
    });
}

#[test]
fn an_agent_that_outlives_its_pane_keeps_its_session_however_it_looks() {
    as_plain_user(|w| {
        w.configure(EAGER);
        let work = "open(my $f, '>', $ARGV[0]) if `agent-browser --session $ARGV[0] eval 1`; sleep 600";
        let disguises = [
            ("named", "syscall(157, 15, my $name = 'headless_job')"),
            ("titled", "$0 = 'w' x 300"),
            ("closed", "syscall(157, 4, 0)"),
        ];
        let tmux = |args: &[&str]| assert!(w.tool("tmux").args(args).current_dir(&w.home).status().unwrap().success());
        tmux(&["new-session", "-d", "-s", "other", "sleep 600"]);
        for (name, disguise) in disguises {
            let disguise = disguise.replace("157", &nix::libc::SYS_prctl.to_string());
            write(w.home.join("agent.pl"), format!("{disguise}; {work}"));
            tmux(&[
                "new-session",
                "-d",
                "-s",
                name,
                &format!("nohup perl agent.pl {name} & echo $! >pid; exec sleep 602"),
            ]);
            eventually("the browser is open", || exists(w.home.join(name)));
            tmux(&["kill-pane", "-t", name]);
            eventually("the pane is gone", || {
                running("sleep 602").iter().all(|left| left.command_line().starts_with("tmux"))
            });
            w.sweep(&[]).assert(&["keep recently_used none"]);
            Proc::of(w.sh("cat ~/pid").trim().parse::<i32>().unwrap()).kill();
            w.sweep(&[]).assert(&["reap starter_gone reaped"]);
        }
    });
}

#[test]
fn agent_browser() {
    as_each_user(|w| {
        let healthy = w.agent_browser("healthy", &[]);
        write(w.home.join(".agent-browser/sessions/saved.json"), "mine");
        let (before, files) = (Baseline::take(w), names_in(w.home.join(".agent-browser")));
        w.agent_browser("killed", &[]).kill();
        before.assert_restored_by(w, &["already_gone", "stray"]);

        w.agent_browser("idle", &[("AGENT_BROWSER_SOCKET_DIR", w.home.join("elsewhere").to_str().unwrap())]);
        w.configure(&format!("idle_after = '4s'\n{EAGER}"));
        std::thread::sleep(Duration::from_secs(5));
        w.agent_browser("healthy", &[]);
        before.assert_restored_by(w, &["idle"]);
        assert!(names_in(w.home.join(".agent-browser")) == files && names_in(w.home.join("elsewhere")).is_empty());
        assert_eq!(w.agent_browser("healthy", &[]), healthy);
    });
}

#[test]
fn agent_browser_in_a_tmux_pane_that_is_killed() {
    as_each_user(|w| {
        let tmux = |args: &[&str]| assert!(w.tool("tmux").args(args).status().unwrap().success());
        let open = |session: &str, then: &str| {
            tmux(&[
                "new-session",
                "-d",
                "-s",
                session,
                &format!(
                    "agent-browser --session {session} open about:blank && touch ~/{session}; {then} exec sleep 600"
                ),
            ]);
            eventually("the browser is open", || exists(w.home.join(session)));
            daemon_of("AGENT_BROWSER_SESSION", session, "agent-browser-linux")
        };
        let (healthy, backgrounded) = (open("healthy", ""), open("agent", "nohup sleep 601 >/dev/null 2>&1 &"));
        eventually("the agent runs", || running("sleep 601").iter().any(|agent| agent.command_line() == "sleep 601 "));
        tmux(&["kill-pane", "-t", "agent"]);
        let before = Baseline::take(w);
        open("leak", "");
        tmux(&["kill-pane", "-t", "leak"]);
        eventually("the pane is gone", || before.newcomers().iter().all(|line| !line.contains("sleep")));
        w.configure("");
        assert!(stdout(&w.reaper(&["--dry-run"])).ends_with("run: reaper --source agent-browser=reap\n"));
        w.configure(EAGER);
        before.assert_restored_by(w, &["starter_gone"]);
        assert!(backgrounded.is_alive() && w.agent_browser("healthy", &[]) == healthy);

        let _daemon = w.daemon(EAGER);
        tmux(&["kill-server"]);
        eventually("the daemon has reaped it", || !healthy.is_alive());
    });
}

#[test]
fn looking_does_not_reset_agent_browsers_own_idle_timer() {
    as_root(|w| {
        let daemon = w.agent_browser("brief", &[("AGENT_BROWSER_IDLE_TIMEOUT_MS", "3000")]);
        eventually("it has stopped by itself", || {
            for args in [&["doctor"][..], &[]] {
                let output = w.reaper(args);
                assert!(output.status.success(), "{args:?}: {}{}", stdout(&output), stderr(&output));
            }
            !daemon.is_alive()
        });
    });
}

#[test]
fn a_daemon_that_nobody_has_connected_to_for_days_or_that_sweeps_saw_only_pinging_is_idle() {
    as_root(|w| {
        w.configure(&format!("idle_after = '35s'\n{EAGER}"));
        let [unvisited, watched, used] = ["unvisited", "watched", "used"].map(|session| w.agent_browser(session, &[]));
        let other_state = || Report::of(w.reaper_command(&["--json"]).env("XDG_STATE_HOME", "/dev/shm"));
        std::thread::sleep(Duration::from_secs(1));
        w.sweep(&[]).assert(&["keep recently_used none"; 3]);
        w.agent_browser("used", &[]);
        std::thread::sleep(Duration::from_secs(36));

        w.sh("cd ~/.agent-browser; touch -m -d '5 days ago' unvisited.sock; touch -a -d '2 days ago' unvisited.sock");
        other_state().assert(&["keep recently_used none", "keep recently_used none", "reap idle reaped"]);
        assert!(!unvisited.is_alive());
        w.sweep(&[]).assert(&["keep recently_used none", "reap idle reaped"]);
        assert!(!watched.is_alive() && used.is_alive());
    });
}

#[test]
fn browser_harness() {
    as_each_user(|w| {
        let profile = private_dir(w.home.join("profile"));
        let (chrome, port) = (w.chromium(&profile), devtools_port(&profile));
        let healthy = w.browser_harness("healthy", port);
        let before = Baseline::take(w);
        w.browser_harness("killed", port).kill();
        before.assert_restored_by(w, &["already_gone"]);

        w.browser_harness("idle", port);
        w.configure(&format!("idle_after = '4s'\n{EAGER}"));
        std::thread::sleep(Duration::from_secs(5));
        w.browser_harness("healthy", port);
        before.assert_restored_by(w, &["idle"]);
        assert_eq!(w.sh("cd ~/.config/browser-harness; ls runtime tmp | grep -e idle -e killed || true"), "");
        assert!(chrome.is_alive() && w.browser_harness("healthy", port) == healthy);
        assert!(stdout(&w.reaper(&["doctor"])).contains(&format!("browser-harness (pid {}", healthy.pid)));
    });
}

#[test]
fn playwright_leaves_only_folders_since_its_browser_exits_when_the_pipe_closes() {
    as_each_user(|w| {
        let mut healthy = w.playwright();
        let before = Baseline::take(w);
        w.playwright().process.kill();
        before.await_exits();
        assert_eq!(temp().len(), before.temp.len() + 2);
        before.assert_restored_by(w, &["stray_dir"]);

        let script = w.playwright();
        child_named(&script, "/usr/lib/chromium/chromium").signal(Signal::SIGSTOP);
        script.process.kill();
        before.assert_restored_by(w, &["stray"]);
        healthy.assert_works();
    });
}

#[test]
fn playwright_mcp_cleans_up_after_its_client_but_not_after_itself_and_its_profile_stays() {
    as_root(|w| {
        let mut healthy = w.playwright_mcp(&["--isolated"]);
        let before = Baseline::take(w);
        w.playwright_mcp(&["--isolated"]).process.kill();
        before.await_exits();
        before.assert_restored_by(w, &[]);

        let client = w.playwright_mcp(&[]);
        client.process.signal(Signal::SIGSTOP);
        child_named(&client, "bin/playwright-mcp").kill();
        client.process.kill();
        before.await_exits();
        before.assert_restored_by(w, &["stray_dir"]);

        // A server that hangs never notices that its client has gone.
        let client = w.playwright_mcp(&[]);
        child_named(&client, "bin/playwright-mcp").signal(Signal::SIGSTOP);
        assert!(client.process.children()[0].command_line().starts_with("npm exec"));
        client.process.kill();
        let report = w.json(&[]);
        assert!(report.code == 0 && report.all().contains(&"reap stray reaped".to_owned()), "{report}");
        w.json(&[]);
        assert_eq!((before.newcomers(), temp()), (Vec::new(), before.temp));
        assert_eq!(w.sh("ls -d ~/.cache/ms-playwright*/mcp-*/Default | wc -l"), "1\n");
        healthy.assert_works();
    });
}

#[test]
fn puppeteer() {
    as_each_user(|w| {
        let mut healthy = w.puppeteer();
        let before = Baseline::take(w);
        w.puppeteer().process.kill();
        before.assert_restored_by(w, &["stray"]);

        let script = w.puppeteer();
        let browser = child_named(&script, "/usr/lib/chromium/chromium");
        script.process.kill();
        browser.kill();
        before.await_exits();
        before.assert_restored_by(w, &["stray_dir"]);
        healthy.assert_works();
    });
}

#[test]
fn selenium() {
    as_each_user(|w| {
        let mut healthy = w.selenium();
        let before = Baseline::take(w);
        w.selenium().process.kill();
        before.assert_restored_by(w, &["stray"]);

        let script = w.selenium();
        let driver = child_named(&script, "chromedriver");
        script.process.kill();
        driver.kill();
        before.assert_restored_by(w, &["stray"]);
        healthy.assert_works();
    });
}
