//! `reaper demo`: a leak staged in a scratch home, and reaped by the real pipeline.

use std::io::{self, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::args::Common;
use super::{Exit, FAILED, Failure};
use crate::config::{Places, Settings};
use crate::os::fs::{self, Root, Trust};
use crate::os::process::{Fingerprint, Pid};
use crate::os::{child, host, signal};
use crate::report::{json, table, terminal};
use crate::sources::Context;
use crate::sweep::{self, Outcome, Sweep};
use crate::text::printable;
use crate::{engines, tools};

const STARTUP: Duration = Duration::from_secs(20);

/// A process of the demo: it does nothing until it is killed, or the demo ends.
pub fn idle() -> Exit {
    io::stdin().read_to_end(&mut Vec::new()).map(|_| 0).map_err(Failure::new)
}

pub fn run(common: &Common) -> Exit {
    let temp = common.settings()?.places.temp_roots().swap_remove(0);
    let failed =
        |error: &dyn std::fmt::Display| Failure::new(format!("the demo could not run in {}: {error}", temp.display()));
    let root =
        Root::open(&temp, Trust::Temp).map_err(|error| failed(&error))?.ok_or_else(|| failed(&"it does not exist"))?;
    let scratch = root.make_folder("reaper-demo-").map_err(|error| failed(&error))?;
    let mut children: Vec<Child> = Vec::new();
    let staged = stage(&scratch.path(), common.json, &mut children);
    children.iter_mut().for_each(child::end);
    if let Some((path, error)) = scratch.remove_tree().failure {
        return Err(failed(&format_args!("{}: {error}", path.display())));
    }
    let sweep = staged.map_err(|error| failed(&error))?;
    let closing = "\nThe scratch home is removed. Next, audit this machine: reaper --dry-run";
    common.print(json::sweep(&sweep), || closing.to_owned());
    Ok(if sweep.cases.iter().any(|case| case.outcome == Outcome::Reaped) { 0 } else { FAILED })
}

fn stage(scratch: &Path, quiet: bool, children: &mut Vec<Child>) -> io::Result<Sweep> {
    let say = |words: String| (!quiet).then(|| terminal::print(words));
    let home = scratch.join("demo");
    let (profile, records) = (home.join(tools::HERMES_PROFILES).join("profile"), home.join(tools::HERMES_RECORDS));
    fs::make_private_dir(&profile).and_then(|()| fs::make_private_dir(&records))?;
    let mut settings = Settings::defaults(Places::within(scratch.to_owned()));
    settings.homes = Some(vec![home]);
    settings.sources.retain(|name, _| name.0 == "hermes");
    let agent = start(&mut part("agent")?, children)?;
    let (browser, kind) = match start_browser(&profile, scratch, children) {
        Some(browser) => (browser, "a headless"),
        None => (start(part("browser")?.arg(profile_argument(&profile)), children)?, "a stand-in for"),
    };
    let record = serde_json::json!({
        "owner_pid": agent.pid, "owner_start_time": agent.start, "pid": browser.pid, "start_time": browser.start,
        "user_data_dir": profile.to_string_lossy(), "ephemeral": true, "ns": host::scope().map_err(io::Error::other)?.label(),
    });
    fs::write_atomically(&records.join("demo.json"), record.to_string().as_bytes(), 0o600)?;
    let (place, name) = (printable(&scratch.display().to_string()), engines::NAME);
    say(format!("In {place}, an agent (pid {}) has launched {kind} {name} (pid {}).", agent.pid, browser.pid));
    child::end(&mut children[0]);
    say("The agent is killed with SIGKILL. Its browser lives on.".to_owned());

    let settings = Arc::new(settings);
    let mut audit = sweep::dry_run(&Context::live(&settings));
    audit.measure(|_| true);
    say(format!("\n$ reaper --dry-run\n{}", table::render(&audit, "reaper", scratch)));
    let sweep = sweep::one_shot(&settings);
    say(format!("\n$ reaper\n{}", table::render(&sweep, "reaper", scratch)));
    Ok(sweep)
}

fn part(name: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["demo-part", name]);
    Ok(command)
}

fn start(command: &mut Command, children: &mut Vec<Child>) -> io::Result<Fingerprint> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Fingerprint::of(Pid::new(children.push_mut(child).id()).ok_or(io::ErrorKind::NotFound)?)
}

/// `None` where there is no browser, or it does not come up in the scratch home (a snap cannot).
fn start_browser(profile: &Path, scratch: &Path, children: &mut Vec<Child>) -> Option<Fingerprint> {
    let search_path = std::env::var_os("PATH")?;
    let mut programs = std::env::split_paths(&search_path).flat_map(|dir| engines::PROGRAMS.map(|name| dir.join(name)));
    let mut command = Command::new(programs.find(|program| fs::Meta::of(program).is_ok())?);
    command.env_clear().env("PATH", &search_path).env("HOME", scratch).env("TMPDIR", scratch).current_dir(scratch);
    command.arg(profile_argument(profile)).args(engines::quiet_arguments(host::uid() == 0));
    let browser = start(&mut command, children).ok()?;
    let deadline = Instant::now() + STARTUP;
    while !signal::await_exit(browser, Instant::now() + Duration::from_millis(50)) && Instant::now() < deadline {
        if [engines::PORT_FILE, engines::READY_FILE].iter().all(|file| fs::Meta::of(&profile.join(file)).is_ok()) {
            return Some(browser);
        }
    }
    child::end(&mut children.pop()?);
    None
}

fn profile_argument(profile: &Path) -> std::ffi::OsString {
    [engines::PROFILE_OPTION.as_ref(), "=".as_ref(), profile.as_os_str()].into_iter().collect()
}
