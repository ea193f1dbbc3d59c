//! What drives a browser: the chain of drivers and wrappers above it, and whether anything holds that chain.

use std::path::Path;

use crate::launch::{Doubt, Sure};
use crate::machine::{Argv, Fact, Pid, Stat, View};
use crate::sources::browsers;
use crate::{engines, tools};

/// Programs that adopt orphans. The kernel does not say who is a subreaper.
const ADOPTERS: [&str; 8] =
    ["systemd", "init", "s6-svscan", "containerd-shim", "conmon", "tmux", "Relay(", "SessionLeader"];
/// So do these, which live for one program and exit with it.
const SMALL_INITS: [&str; 5] = ["tini", "docker-init", "dumb-init", "catatonit", "podman-init"];
/// As pid 1, one of these is a container's own program, and may drive the browser.
const RUNTIMES: [&str; 7] = ["node", "MainThread", "bun", "deno", "java", "dotnet", "ruby"];
const LONGEST: usize = 8;

pub struct Chain {
    /// Nearest first. They exist only for the browser, and go with it.
    pub links: Vec<Stat>,
    /// The live process that the chain hangs from, unless the chain is an orphan.
    pub holder: Sure<Option<Stat>>,
}

impl Chain {
    /// An orphan owns nothing: a driver or a wrapper holds a browser only if something holds it in turn.
    pub fn above(view: &View, browser: &Stat) -> Self {
        Self::through(view, browser, is_a_link)
    }

    /// Through wrappers, and what passes `is_link` by its name and command line.
    pub fn through(view: &View, browser: &Stat, is_link: IsLink) -> Self {
        let mut links: Vec<Stat> = Vec::new();
        let holder = climb(view, browser, is_link, &mut links);
        Self { links, holder }
    }
}

/// It exists only for its browsers.
pub fn is_a_link(name: &str, argv: &Argv) -> bool {
    tools::is_driver(name, argv) || tools::is_cli_daemon(name, argv)
}

type IsLink = fn(&str, &Argv) -> bool;

fn climb(view: &View, browser: &Stat, is_link: IsLink, links: &mut Vec<Stat>) -> Sure<Option<Stat>> {
    loop {
        let top = links.last().unwrap_or(browser);
        let parent =
            top.parent.ok_or_else(|| Doubt::PartialMatch.because("it was started from outside this PID namespace"))?;
        let parent = view.living(parent)?.ok_or_else(|| Doubt::Busy.because("its parent has only just exited"))?;
        let argv = view.argv(parent.pid)?;
        let may_go = !parent.pid.is_init() && links.len() < LONGEST && view.is_ours(parent.pid);
        if !may_go || !(is_link(&parent.name, &argv) || is_mere_wrapper(view, &parent, &argv)?) {
            if !was_adopted(view, top, &parent, &argv)? {
                return Ok(Some(parent));
            }
            // The variable is inherited, so any one of them can speak for the rest.
            let is_mute = links.iter().chain([browser]).all(|it| view.withholds_environment(it.pid));
            return if is_mute { Err(Doubt::Unknown.because(tools::may_ask_to_be_kept(top))) } else { Ok(None) };
        }
        links.push(parent);
    }
}

/// `npm exec …`, `sh -c 'one command'` or a browser's start script, with that command as its only child.
fn is_mere_wrapper(view: &View, process: &Stat, argv: &Argv) -> Fact<bool> {
    let words: Vec<_> = argv.words().take(3).map(|word| word.to_string_lossy()).collect();
    let is_shell = ["sh", "dash", "bash"].contains(&process.name.as_str())
        && matches!(&words[..], [_, flag, script] if flag == "-c" && !script.contains([';', '&', '|', '\n']));
    let name = tools::titled(&process.name, argv);
    Ok((is_shell || browsers::is_start_script(argv) || name.starts_with("npm exec") || name == "npx")
        && view.tree()?.children(process.pid).count() == 1)
}

/// It is known to take orphans in.
pub fn is_an_adopter(process: &Stat) -> bool {
    process.pid.is_init() || has_an_adopters_name(process)
}

fn has_an_adopters_name(Stat { name, .. }: &Stat) -> bool {
    is_one_of(&ADOPTERS, name) || is_one_of(&SMALL_INITS, name)
}

/// It lists every process, which the witness cannot afford for each new one.
fn has_an_older_sibling(view: &View, child: &Stat, parent: &Stat, fits: impl Fn(&Stat) -> bool) -> Fact<bool> {
    Ok(view.tree()?.children(parent.pid).any(|it| (it.start, it.pid) < (child.start, child.pid) && fits(it)))
}

/// Whether `child` came to `parent` as an orphan, rather than being started by it.
pub fn was_adopted(view: &View, child: &Stat, parent: &Stat, parents_argv: &Argv) -> Fact<bool> {
    // Its jobs and apps have no variable that names them.
    if parent.pid.is_init() && parent.name == "launchd" {
        return Ok(!view.was_started_by(child.pid, parent.pid)?);
    }
    let is_a_small_init = is_one_of(&SMALL_INITS, &parent.name);
    // A small init runs its program once, so a later namesake of that is another.
    let is_its_program = parents_argv.words().skip(1).any(|word| Path::new(word).ends_with(&child.name))
        && !(is_a_small_init && has_an_older_sibling(view, child, parent, |it| it.name == child.name)?);
    let is_a_service = view
        .environment(child.pid)
        .is_ok_and(|environment| environment.text("SYSTEMD_EXEC_PID").and_then(Pid::parse) == Some(child.pid));
    let is_a_pane = tools::is_tmux(parent)
        && child.session == Some(child.pid)
        && view.descriptor(child.pid, 2).is_ok_and(|channel| channel.is_none());
    if is_its_program || is_a_service || is_a_pane {
        return Ok(false);
    }
    if is_a_small_init && parents_argv.words().nth(1).is_some() {
        // Its program may have become anything by now. It leads a group, unlike what was running before the init.
        let leads = |process: &Stat| process.group == Some(process.pid);
        return has_an_older_sibling(view, child, parent, |it| leads(it) || !leads(child));
    }
    if has_an_adopters_name(parent) {
        return Ok(true);
    }
    // A child is born into its parent's session, and can only leave it for one of its own.
    if child.session != parent.session && child.session != Some(child.pid) {
        return Ok(true);
    }
    let is_a_server = tools::is_webdriver(&child.name) || engines::is_display(&child.name);
    // The tools keep a pipe to their child's input or errors for as long as they live.
    let mut closed = false;
    for descriptor in [0, 2] {
        let channel = view.descriptor(child.pid, descriptor)?;
        if channel.is_none() || view.descriptor(parent.pid, descriptor).is_ok_and(|own| own == channel) {
            continue;
        }
        match view.far_end(child.pid, descriptor)? {
            // A live parent may stop reading its errors once it has seen the port, and a server needs no input.
            None => closed |= descriptor == 0 && !(is_a_server && child.group == parent.group),
            Some(far) if view.has_open(parent.pid, far) && (descriptor == 0 || !parent.pid.is_init()) => {
                return Ok(false);
            }
            Some(_) => {}
        }
    }
    // Python may be a supervisor, which adopts browsers; but it is as often the program that a driver or display is for.
    let may_be_its_own = is_one_of(&RUNTIMES, &parent.name) || (is_a_server && tools::is_python(&parent.name));
    Ok(closed || (parent.pid.is_init() && !may_be_its_own))
}

/// Also in a longer form: `tmux: server`, `node-MainThread`, `Relay(42)`.
fn is_one_of(programs: &[&str], name: &str) -> bool {
    let is_it = |program: &&str| {
        let rest = name.strip_prefix(program);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '-']) || program.ends_with('('))
    };
    programs.iter().any(is_it)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::tests::MadeUp;

    const BROWSER: i32 = 500;
    const MCP: &str = "node /lib/@playwright/mcp/cli.js";

    /// Under launchd, each under the one before, and the browser under the last. The first is an orphan.
    fn mac(lines: &[&str]) -> MadeUp {
        let mut machine = MadeUp::new();
        machine.start(1, 0, "/sbin/launchd").user = 0;
        let mut parent = 1;
        for (line, raw) in lines.iter().zip(100..).chain([(&"chromium", BROWSER)]) {
            machine.start(raw, parent, line).is_adopted = parent == 1;
            parent = raw;
        }
        machine
    }

    /// The number of links, and the pid that holds them.
    fn chain(mut machine: MadeUp, change: fn(&mut MadeUp)) -> (usize, Result<Option<i32>, Doubt>) {
        change(&mut machine);
        let Chain { links, holder } = Chain::above(&machine.view(), &machine.processes[&BROWSER].stat);
        (links.len(), holder.map(|holder| holder.map(|it| it.pid.raw())).map_err(|doubt| doubt.reason))
    }

    #[test]
    fn a_job_of_launchd_is_no_orphan() {
        assert_eq!(chain(mac(&[]), |_| {}), (0, Ok(None)));
        assert_eq!(chain(mac(&[]), |m| m.at(BROWSER).is_adopted = false), (0, Ok(Some(1))));
        assert_eq!(chain(mac(&[MCP]), |m| m.at(100).is_adopted = false), (1, Ok(Some(1))));
        assert_eq!(chain(mac(&[]), |m| m.blind.push("was_started_by")), (0, Err(Doubt::Unknown)));
    }

    #[test]
    fn an_orphan_is_refused_unless_it_or_a_driver_shows_an_environment() {
        let restrict = |m: &mut MadeUp| m.at(BROWSER).is_restricted = true;
        assert_eq!(chain(mac(&[]), restrict), (0, Err(Doubt::Unknown)));
        assert_eq!(chain(mac(&["chromedriver"]), restrict), (1, Ok(None)));
        assert_eq!(chain(mac(&["python3"]), restrict), (0, Ok(Some(100))));
    }

    #[test]
    fn a_title_counts_where_the_name_stays_node() {
        let as_node = |m: &mut MadeUp| m.at(100).stat.name = "node".into();
        assert_eq!(chain(mac(&["npm~exec~@playwright/mcp", MCP]), as_node), (2, Ok(None)));
        assert_eq!(chain(mac(&["chrome-devtools-mcp"]), as_node), (1, Ok(None)));
        assert_eq!(chain(mac(&["npm~run~e2e", MCP]), as_node), (1, Ok(Some(100))));
        assert_eq!(chain(mac(&["node job.js npm~exec", MCP]), as_node), (1, Ok(Some(100))));
    }
}
