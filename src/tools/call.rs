//! What a command line says about agents, and about how the process was started.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use itertools::{Itertools, chain};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::agents::{AGENTS, Agent, is_interpreter};
use super::is_python;
use crate::os::argv::Argv;

const DETACHERS: [&str; 5] = ["nohup", "setsid", "disown", "daemonize", "start-stop-daemon"];
/// A `sleep`, what changes nothing for anybody, and the end of the script or of an agent's wrapper.
static LAST_SLEEP: LazyLock<Regex> = LazyLock::new(|| {
    let (no_steps, wrappers) =
        (r"((&&|;) (true|exit|echo [\w ]*))*", r"(< /dev/null )?&& pwd -P|__hermes_ec|\)\n__code");
    pattern(&format!(r#"^sleep [\w. ]+{no_steps}['"\\\s]*($|{wrappers})"#))
});
static LOCAL_PORT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:localhost|127\.0\.0\.1|\[::1\]):(\d{1,5})\b"));

/// All that a verdict takes from it. The line itself may hold keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    /// The agent of the table that it is.
    pub agent: Option<String>,
    pub is_daemon: bool,
    /// It was told to take up an earlier conversation, or serves a program that can tell it to.
    pub resumes: bool,
    /// The agent of the table for which it is a command's shell.
    pub shell_of: Option<String>,
    /// It is a shell with a script on its command line.
    pub has_a_script: bool,
    /// It is a shell whose script detaches something.
    pub detaches: bool,
    /// It is a shell whose script has one `sleep`, as its last step.
    pub ends_in_a_sleep: bool,
    /// Those of this machine that it was told to connect to.
    pub ports: Vec<u16>,
    /// It is a server whose requests show in what it reads and writes.
    pub logs_requests: bool,
    /// It has the word of an MCP or language server, other than in the name of a folder.
    pub says_mcp: bool,
    pub run_as: RunAs,
}

/// By `_`, in which a shell tells each program the path that it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunAs {
    /// That is its own program or script; or it is a shell that agents use, called as they call it.
    Command,
    /// That is `nohup`, `setsid` or the like.
    Detached,
    #[default]
    Other,
}

impl Call {
    pub const VARIABLE: &str = "_";

    pub fn of(argv: &Argv, shell_ran: Option<&Path>) -> Self {
        let first = Path::new(argv.words().next().unwrap_or_default());
        let program = first.file_name().unwrap_or_default().to_string_lossy();
        // A title has its arguments in the first word.
        let program = program.split(' ').next().unwrap_or_default();
        let script = argv.words().skip(1).find(|word| !word.to_string_lossy().starts_with('-')).map(Path::new);
        let own = || {
            chain!([Path::new(program)], [first], script.filter(|_| is_interpreter(program) || program.ends_with("sh")))
        };
        let has = |wanted: &str| argv.words().skip(1).any(|word| wanted.split(' ').any(|wanted| word == wanted));
        let shell_script =
            argv.after(&["-c", "-lc", "-lic"]).filter(|_| program.ends_with("sh")).map(OsStr::to_string_lossy);
        let wrote_it = |agent: &&Agent<'_>| {
            agent.scripts.iter().any(|part| shell_script.as_ref().is_some_and(|it| it.contains(part)))
        };
        let is_it = |agent: &&Agent<'_>| shell_script.is_none() && own().any(|path| agent.is_at(path));
        // A server's own jobs lie in a folder of its name.
        let name = |word: &OsStr| {
            let word = word.to_string_lossy().to_lowercase();
            if word.starts_with('@') { word } else { word.rsplit('/').next().unwrap_or_default().to_owned() }
        };
        let line = argv.words().map(name).join(" ");
        let whole = argv.words().map(OsStr::to_string_lossy).filter(|word| word.contains(':')).join(" ");
        let ran = shell_ran.and_then(Path::file_name).unwrap_or_default();
        Self {
            agent: AGENTS.iter().find(is_it).map(|agent| agent.name.to_owned()),
            is_daemon: has("daemon app-server --bg-pty-host gateway"),
            resumes: has("-r --continue -c -s resume fork serve web acp --acp --experimental-acp")
                || argv.has("--resume")
                || argv.has("--session"),
            shell_of: AGENTS.iter().find(wrote_it).map(|agent| agent.name.to_owned()),
            has_a_script: shell_script.is_some(),
            detaches: shell_script
                .iter()
                .flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '-'))
                .any(|word| DETACHERS.contains(&word)),
            ends_in_a_sleep: shell_script
                .as_ref()
                .is_some_and(|it| it.find("sleep ").is_some_and(|at| LAST_SLEEP.is_match(&it[at..]))),
            ports: LOCAL_PORT.captures_iter(&whole).filter_map(|found| found[1].parse().ok()).collect(),
            says_mcp: ["mcp", "modelcontextprotocol", "stdio"].iter().any(|word| line.contains(word)),
            logs_requests: has("http.server"),
            run_as: match shell_script {
                _ if DETACHERS.iter().any(|name| ran == *name) => RunAs::Detached,
                Some(_)
                    if ["bash", "zsh"].contains(&program)
                        && first.is_absolute()
                        && !is_python(&ran.to_string_lossy()) =>
                {
                    RunAs::Command
                }
                // A launcher starts its daemon by the full path of its own interpreter, and hands its `_` down.
                None if is_interpreter(program) && first.is_absolute() && first.file_name() == Some(ran) => {
                    RunAs::Other
                }
                None if own().any(|path| path.file_name() == Some(ran)) => RunAs::Command,
                _ => RunAs::Other,
            },
        }
    }
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("it is valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(line: &str, shell_ran: &str) -> Call {
        Call::of(&Argv::new(line.replace('|', "\0").into()), Some(shell_ran.as_ref()))
    }

    #[test]
    fn an_agent_is_known_by_its_program_or_script_and_never_by_an_argument() {
        for (line, agent) in [
            ("/home/a/.local/share/claude/versions/2.1.358|-p|go", Some("Claude Code")),
            ("claude bg-spare|", Some("Claude Code")),
            ("node|--max-old-space-size=9|/usr/lib/node_modules/@google/gemini-cli/dist/index.js", Some("Gemini CLI")),
            ("/usr/bin/python3|-m|hermes_cli.main|gateway", Some("Hermes")),
            ("node|/home/a/gemini/server.js", None),
            ("vim|claude", None),
            ("sh|-c|codex", None),
        ] {
            assert_eq!(call(line, "").agent.as_deref(), agent, "{line}");
        }
    }

    #[test]
    fn a_folder_does_not_make_a_server_and_a_subcommand_can_resume() {
        let lines =
            ["node|/lib/mcp-time.js", "npm exec @modelcontextprotocol/server-git", "python3|/a/search-mcp/index.py"];
        assert_eq!(lines.map(|line| call(line, "").says_mcp), [true, true, false]);
        assert_eq!(
            ["codex|resume|1", "opencode|serve", "codex|exec|go"].map(|line| call(line, "").resumes),
            [true, true, false]
        );
    }

    #[test]
    fn a_script_shows_whether_it_goes_on_after_a_sleep_and_which_ports_it_uses() {
        for (script, is_last) in [
            ("while :; do ./poll; sleep 300; done", false),
            ("eval 'sleep 1h && ./deploy' && pwd -P", false),
            ("sleep 40 && echo now && A=1 deploy", false),
            ("sleep 40; echo now >done", false),
            ("sh -c 'sleep 40' && deploy", false),
            ("sleep 1; sleep 40", false),
            ("eval 'sleep 600' < /dev/null && pwd -P", true),
            ("make; sleep 600; echo done", true),
            ("(\nsleep 600\n)\n__code=$?", true),
        ] {
            assert_eq!(call(&format!("bash|-c|{script}"), "").ends_in_a_sleep, is_last, "{script}");
        }
        assert_eq!(
            call("sh|-c|make && curl http://localhost:81/ 127.0.0.1:82 db:83 localhost:99999", "").ports,
            [81, 82]
        );
    }

    #[test]
    fn what_a_shell_became_is_told_from_what_was_detached_or_launched() {
        for (line, shell_ran, run_as) in [
            ("node|dev.js", "/usr/bin/node", RunAs::Command),
            ("npm run dev", "/usr/bin/npm", RunAs::Command),
            ("node|/shop/node_modules/.bin/vite", "node_modules/.bin/vite", RunAs::Command),
            ("/usr/bin/bash|-c|make; make test", "/usr/bin/qwen", RunAs::Command),
            ("node|dev.js", "/usr/bin/setsid", RunAs::Detached),
            ("bash|-c|make; make test", "/usr/bin/nohup", RunAs::Detached),
            ("node|/lib/daemon.js", "/usr/bin/pm2", RunAs::Other),
            ("/usr/bin/node|/lib/daemon.js", "/usr/bin/node", RunAs::Other),
            ("/bin/bash|-c|serve", "/usr/bin/python3", RunAs::Other),
            ("bash|-c|serve", "/usr/bin/node", RunAs::Other),
            ("/bin/sh|-c|serve", "/usr/bin/python3", RunAs::Other),
        ] {
            assert_eq!(call(line, shell_ran).run_as, run_as, "{line}");
        }
    }
}
