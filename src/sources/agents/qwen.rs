//! Qwen Code names only its launcher, whose death leaves the agent running.

use super::life::{Child, Life};
use crate::machine::{Fact, Pid, Stat};
use crate::tools;

const SESSION: &str = "QWEN_CODE_SESSION_ID";

pub fn ask(child: &Child<'_>, life: &mut Life) -> Fact<()> {
    let Child { view, process, origin, agent: launcher @ Some(_), .. } = child else { return Ok(()) };
    // The agent was started with its launcher's pid, and made the session up later.
    let is_the_agent = |other: &&Stat| {
        let its = view.environment(other.pid).unwrap_or_default();
        its.text("QWEN_CODE_LAUNCHER_PID").and_then(Pid::parse) == *launcher
            && its.text(SESSION) != origin.environment.text(SESSION)
    };
    let runtimes = view.once("script runtimes", || view.named(tools::is_script_runtime))?;
    life.hold(runtimes.iter().filter(|other| other.start <= process.start).filter(is_the_agent));
    life.grounds.push("no agent that its launcher started runs".to_owned());
    Ok(())
}
