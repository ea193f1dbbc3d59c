//! What drives a browser: the chain of drivers and wrappers above it, and whether anything holds that chain.

use std::path::Path;

use crate::launch::{Finding, Reason};
use crate::os::argv::Argv;
use crate::os::process::{self, Pid, Stat};
use crate::os::unix::{self, OtherEnd};
use crate::os::{Fact, Unknown};
use crate::sources::Context;

/// Programs that adopt orphans. The kernel does not say who is a subreaper.
const ADOPTERS: [&str; 9] =
    ["systemd", "init", "s6-svscan", "containerd-shim", "conmon", "tmux", "launchd", "Relay(", "SessionLeader"];
/// So do these, which live for one program and exit with it.
const SMALL_INITS: [&str; 5] = ["tini", "docker-init", "dumb-init", "catatonit", "podman-init"];
/// As pid 1, one of these is a container's own program, and may drive the browser.
const RUNTIMES: [&str; 7] = ["node", "MainThread", "bun", "deno", "java", "dotnet", "ruby"];
const LONGEST: usize = 8;

pub struct Chain {
    /// Nearest first. They exist only for the browser, and go with it.
    pub links: Vec<Stat>,
    /// The live process that the chain hangs from, unless the chain is an orphan.
    pub keeper: Result<Option<Stat>, Finding>,
}

impl Chain {
    pub fn above(browser: &Stat, context: &Context) -> Self {
        let mut links: Vec<Stat> = Vec::new();
        let keeper = climb(browser, &mut links, context);
        Self { links, keeper }
    }
}

fn climb(browser: &Stat, links: &mut Vec<Stat>, context: &Context) -> Result<Option<Stat>, Finding> {
    let mut has_mcp_server = false;
    loop {
        let top = links.last().unwrap_or(browser).clone();
        let parent =
            top.parent.ok_or_else(|| Reason::PartialMatch.because("it was started from outside this PID namespace"))?;
        let parent = process::living(parent)?.ok_or_else(|| Reason::Busy.because("its parent has only just exited"))?;
        let argv = process::argv(parent.pid).unwrap_or_default();
        let may_go = !parent.pid.is_init() && links.len() < LONGEST && process::is_ours(parent.pid);
        if may_go && (is_driver(&parent, &argv) || is_mere_wrapper(&parent, &argv, context)?) {
            has_mcp_server |= is_mcp_server(&parent, &argv);
            links.push(parent);
            continue;
        }
        if !was_adopted(&top, &parent, &argv, context)? {
            return Ok(Some(parent));
        }
        // An MCP server's client is whoever writes to its standard input.
        if has_mcp_server && unix::other_end(top.pid, 0, &context.snapshot)? != OtherEnd::Nobody {
            return Err(Reason::ClientConnected.because("its MCP server's input is still open"));
        }
        return Ok(None);
    }
}

fn is_driver(process: &Stat, argv: &Argv) -> bool {
    ["chromedriver", "msedgedriver", "undetected_chro"].contains(&process.name.as_str()) || is_mcp_server(process, argv)
}

/// By the script that it runs, never by an option: an agent's own command line mentions MCP too.
fn is_mcp_server(process: &Stat, argv: &Argv) -> bool {
    const SCRIPTS: [&str; 5] = [
        "playwright-mcp",
        "mcp-server-playwright",
        "mcp-server-puppeteer",
        "chrome-devtools-mcp",
        "@playwright/mcp/cli.js",
    ];
    is_script_runtime(&process.name)
        && argv.words().take(2).any(|word| SCRIPTS.iter().any(|script| Path::new(word).ends_with(script)))
}

pub fn is_script_runtime(name: &str) -> bool {
    ["node", "MainThread", "bun", "deno", "electron", "playwright"].iter().any(|runtime| name.starts_with(runtime))
}

/// `npm exec …` or `sh -c 'one command'`, with that command as its only child.
fn is_mere_wrapper(process: &Stat, argv: &Argv, context: &Context) -> Fact<bool> {
    let words: Vec<_> = argv.words().take(3).map(|word| word.to_string_lossy()).collect();
    let is_shell = ["sh", "dash", "bash"].contains(&process.name.as_str())
        && matches!(&words[..], [_, flag, script] if flag == "-c" && !script.contains([';', '&', '|', '\n']));
    Ok((is_shell || process.name.starts_with("npm exec") || process.name == "npx")
        && context.snapshot.tree()?.children(process.pid).count() == 1)
}

/// Whether `child` came to `parent` as an orphan, rather than being started by it.
fn was_adopted(child: &Stat, parent: &Stat, parents_argv: &Argv, context: &Context) -> Fact<bool> {
    let is_its_program = parents_argv.words().skip(1).any(|word| Path::new(word).ends_with(&child.name));
    let is_a_service = process::environment(child.pid)
        .is_ok_and(|environment| environment.text("SYSTEMD_EXEC_PID").and_then(Pid::parse) == Some(child.pid));
    let is_a_pane = parent.name.starts_with("tmux")
        && child.session == Some(child.pid)
        && process::descriptor(child.pid, 2).is_ok_and(|channel| channel.is_none());
    if is_its_program || is_a_service || is_a_pane {
        return Ok(false);
    }
    if is_one_of(&SMALL_INITS, &parent.name) && parents_argv.words().nth(1).is_some() {
        // Its program may have become anything by now. It leads a group, unlike what was running before the init.
        let leads = |process: &Stat| process.group == Some(process.pid);
        let siblings = context.snapshot.tree()?.children(parent.pid);
        let mut older = siblings.filter(|sibling| (sibling.start, sibling.pid) < (child.start, child.pid));
        return Ok(older.any(|sibling| leads(sibling) || !leads(child)));
    }
    if is_one_of(&ADOPTERS, &parent.name) || is_one_of(&SMALL_INITS, &parent.name) {
        return Ok(true);
    }
    // A child is born into its parent's session, and can only leave it for one of its own.
    if child.session != parent.session && child.session != Some(child.pid) {
        return Ok(true);
    }
    // The tools keep a pipe to their child's input or errors for as long as they live.
    let mut closed = false;
    for descriptor in [0, 2] {
        let channel = process::descriptor(child.pid, descriptor)
            .map_err(|error| Unknown::reading(format_args!("process {}", child.pid), error))?;
        if channel.is_none() || process::descriptor(parent.pid, descriptor).is_ok_and(|own| own == channel) {
            continue;
        }
        match unix::other_end(child.pid, descriptor, &context.snapshot)? {
            OtherEnd::Nobody => closed = true,
            OtherEnd::Open(holders) if holders.contains(&parent.pid) && (descriptor == 0 || !parent.pid.is_init()) => {
                return Ok(false);
            }
            OtherEnd::Open(_) => {}
        }
    }
    Ok(closed || (parent.pid.is_init() && !is_one_of(&RUNTIMES, &parent.name)))
}

/// Also in a longer form: `tmux: server`, `node-MainThread`, `Relay(42)`.
fn is_one_of(programs: &[&str], name: &str) -> bool {
    let is_it = |program: &&str| {
        let rest = name.strip_prefix(program);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '-']) || program.ends_with('('))
    };
    programs.iter().any(is_it)
}
