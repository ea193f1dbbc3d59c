//! `reaper demo`: a crashed job and a dead agent, staged in a scratch home, and reaped by the real pipeline.

use std::io::{self, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::args::Common;
use super::self_test::part::AGENT_MARKER;
use super::self_test::stage::Stage;
use super::{Exit, FAILED, Failure};
use crate::config::{Places, Settings};
use crate::engines;
use crate::machine::View;
use crate::os::fs::{self, Root};
use crate::os::process::{Fingerprint, Pid};
use crate::os::{child, host, signal};
use crate::report::columns::wrap;
use crate::report::{json, table, terminal};
use crate::sources::tracked::record::{Record, TrackedDir};
use crate::sources::{Context, agents, tracked};
use crate::state::records;
use crate::sweep::{self, Meter, Outcome, Sweep};

const STARTUP: Duration = Duration::from_secs(20);

/// A process of the demo: it does nothing until it is killed, or the demo ends.
pub fn idle() -> Exit {
    io::stdin().read_to_end(&mut Vec::new()).map(|_| 0).map_err(Failure::new)
}

struct Demo {
    stage: Stage,
    children: Vec<Child>,
    is_quiet: bool,
}

pub fn run(common: &Common) -> Exit {
    let failed = |error: io::Error| Failure::new(format!("the demo could not run: {error}"));
    let mut demo = Demo { stage: Stage::set().map_err(failed)?, children: Vec::new(), is_quiet: common.json };
    let played = demo.crashed_job().and_then(|job| Ok([job, demo.dead_agent()?]));
    demo.children.iter_mut().for_each(child::end);
    demo.stage.clear().map_err(failed)?;
    let [mut sweep, agent] = played.map_err(failed)?;
    sweep.cases.extend(agent.cases);
    common
        .print(json::sweep(&sweep), || "The scratch home is removed. Next, look at this machine: reaper ps".to_owned());
    Ok(if sweep.cases.iter().filter(|case| case.outcome == Outcome::Reaped).count() == 2 { 0 } else { FAILED })
}

impl Demo {
    fn crashed_job(&mut self) -> io::Result<Sweep> {
        let (home, settings) = (self.stage.folder.clone(), self.settings(tracked::NAME));
        let made = Root::make(&settings.places.temp_roots()[0]).and_then(|temp| temp.make_folder("profile-"));
        let profile = made.map_err(io::Error::other)?;
        fs::make_private_dir(&home.join("shop"))?;
        let job = self.start(&mut part("job")?)?;
        let (browser, kind) = match self.start_browser(&profile.path()) {
            Some(browser) => (browser, "a headless"),
            None => (self.start(part("browser")?.arg(profile_argument(&profile.path())))?, "a stand-in for"),
        };
        let view = View::live();
        let mut record = Record::new(&view, vec![job], &settings.places).map_err(io::Error::other)?;
        (record.processes, record.dirs) = (vec![browser], vec![TrackedDir::of(&view, &profile)]);
        records::save(&record, &records::new_path(&settings.places)?)?;
        child::end(&mut self.children[0]);
        let (job, name, browser) = (job.pid, engines::NAME, browser.pid);
        self.say(&format!("1. A crashed job (pid {job}) has left {kind} {name} (pid {browser}), which it had recorded as `reaper track` does."));
        Ok(self.audit_and_sweep(settings))
    }

    fn dead_agent(&mut self) -> io::Result<Sweep> {
        let (server, mut settings) = (self.stage.folder.join("mcp-server-demo"), self.settings(agents::NAME));
        settings.agents = serde_json::from_value(
            json!([{"name": "demo agent", "marker": AGENT_MARKER, "pid_variable": AGENT_MARKER}]),
        )?;
        self.stage.alias(&server)?;
        let mut pair = self.stage.start(&["--agent", "--pipe"], &server, &["idler"], &[])?;
        // This source finds its orphans by itself, and must find no others.
        self.stage.fence_in()?;
        pair.crash();
        let (agent, server) = (pair.owner.pid, pair.child.process.pid);
        self.say(&format!("2. A dead agent (pid {agent}) has left an MCP server (pid {server}). Nothing records it, but it has the agent's variables."));
        Ok(self.audit_and_sweep(settings))
    }

    fn settings(&self, source: &str) -> Settings {
        let mut settings = Settings::defaults(Places::within(self.stage.folder.clone()));
        settings.places.variables.insert("TMPDIR".to_owned(), self.stage.folder.join("tmp"));
        settings.sources.retain(|name, _| name.0 == source);
        settings
    }

    fn audit_and_sweep(&self, settings: Settings) -> Sweep {
        let settings = Arc::new(settings);
        let show = |command: &str, mut sweep: Sweep| {
            let meter = &mut Meter::default();
            sweep.sample(meter);
            sweep.measure(meter, |_| true);
            let summary = table::summary(&sweep).into_iter().flat_map(|line| wrap(&line, terminal::width()));
            let lines: Vec<String> = table::rows(&sweep).into_iter().chain(summary).collect();
            (!self.is_quiet).then(|| terminal::print(format_args!("$ {command}\n{}\n", lines.join("\n"))));
            sweep
        };
        show("reaper --dry-run", sweep::dry_run(&Context::live(&settings)));
        show("reaper", sweep::one_shot(&settings))
    }

    fn say(&self, words: &str) {
        (!self.is_quiet).then(|| terminal::print(format_args!("{}\n", wrap(words, terminal::width()).join("\n"))));
    }

    fn start(&mut self, command: &mut Command) -> io::Result<Fingerprint> {
        command.current_dir(self.stage.folder.join("shop"));
        let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Fingerprint::of(Pid::new(self.children.push_mut(child).id()).ok_or(io::ErrorKind::NotFound)?)
    }

    /// `None` where there is no browser, or it does not come up in the scratch home (a snap cannot).
    fn start_browser(&mut self, profile: &Path) -> Option<Fingerprint> {
        let (search_path, home) = (std::env::var_os("PATH")?, &self.stage.folder);
        let mut programs =
            std::env::split_paths(&search_path).flat_map(|dir| engines::PROGRAMS.map(|name| dir.join(name)));
        let mut command = Command::new(programs.find(|program| fs::Meta::of(program).is_ok())?);
        command.env_clear().env("PATH", &search_path).env("HOME", home).env("TMPDIR", home);
        command.arg(profile_argument(profile)).args(engines::quiet_arguments(host::uid() == 0));
        let browser = self.start(&mut command).ok()?;
        let deadline = Instant::now() + STARTUP;
        while !signal::await_exit(browser, Instant::now() + Duration::from_millis(50)) && Instant::now() < deadline {
            if [engines::PORT_FILE, engines::READY_FILE].iter().all(|file| fs::Meta::of(&profile.join(file)).is_ok()) {
                return Some(browser);
            }
        }
        child::end(&mut self.children.pop()?);
        None
    }
}

fn part(name: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["demo-part", name]);
    Ok(command)
}

fn profile_argument(profile: &Path) -> std::ffi::OsString {
    [engines::PROFILE_OPTION.as_ref(), "=".as_ref(), profile.as_os_str()].into_iter().collect()
}
