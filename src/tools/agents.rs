//! The table of coding agents: the variables that each gives its children, and how its own programs are called.

use std::path::{Path, PathBuf};

use itertools::chain;

use super::{is_python, is_script_runtime};
use crate::config::Settings;
use crate::os::process::{Environment, Pid};

/// Lists are separated by blanks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agent<'a> {
    pub name: &'a str,
    /// Each of its children has one of these. Their values tell one run of it from another.
    pub markers: &'a str,
    /// Its commands have one of these, and its servers none.
    command_markers: &'a str,
    /// Nor do its servers have these, which its hooks do.
    hook_markers: &'a str,
    pid_variable: &'a str,
    /// Names of its program or script or, with slashes, parts of their paths.
    programs: &'a str,
    /// The shell that it runs a command in has one of these in its script. With none, that shell becomes the command.
    pub(super) scripts: &'a [&'a str],
    /// Whether a command's output is a socket rather than a pipe. `None` where that is not known.
    pub reads_from_sockets: Option<bool>,
    /// It ends a command's whole process group when the command returns, so all that is in such a group was managed.
    pub ends_groups: bool,
    pub state: State,
    /// Otherwise it has only been read about.
    pub has_been_run: bool,
}

/// Whose files say more than the variables do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    None,
    Claude,
    Codex,
    Copilot,
    Hermes,
    Qwen,
}

const RUN: Agent<'static> = Agent {
    name: "",
    markers: "",
    command_markers: "",
    hook_markers: "",
    pid_variable: "",
    programs: "",
    scripts: &[],
    reads_from_sockets: None,
    ends_groups: false,
    state: State::None,
    has_been_run: true,
};
const READ_ABOUT: Agent<'static> = Agent { has_been_run: false, ..RUN };

pub(super) const AGENTS: [Agent<'static>; 11] = [
    // Not `CLAUDECODE`: that names no session, and tools set it to pass for this agent.
    Agent {
        name: "Claude Code",
        markers: "CLAUDE_CODE_SESSION_ID CLAUDE_CODE_MESSAGING_SOCKET CLAUDE_PID",
        command_markers: "CLAUDE_PID",
        pid_variable: "CLAUDE_PID",
        programs: "claude /claude/versions/ /@anthropic-ai/claude-code",
        scripts: &[" && pwd -P >| "],
        state: State::Claude,
        ..RUN
    },
    Agent {
        name: "Codex",
        markers: "CODEX_THREAD_ID",
        command_markers: "CODEX_THREAD_ID",
        programs: "codex",
        reads_from_sockets: Some(false),
        ends_groups: true,
        state: State::Codex,
        ..RUN
    },
    Agent {
        name: "Gemini CLI",
        markers: "GEMINI_CLI",
        command_markers: "GEMINI_CLI_IN_SHELL",
        hook_markers: "GEMINI_PROJECT_DIR",
        programs: "gemini /@google/gemini-cli/",
        scripts: &["shopt -u promptvars nullglob extglob nocaseglob dotglob;"],
        ..RUN
    },
    Agent {
        name: "opencode",
        markers: "OPENCODE_PID",
        pid_variable: "OPENCODE_PID",
        programs: "opencode .opencode",
        reads_from_sockets: Some(true),
        ..RUN
    },
    Agent {
        name: "Copilot CLI",
        markers: "COPILOT_AGENT_SESSION_ID",
        command_markers: "COPILOT_CLI",
        hook_markers: "COPILOT_PROJECT_DIR",
        programs: "copilot /@github/copilot",
        reads_from_sockets: Some(false),
        state: State::Copilot,
        ..RUN
    },
    Agent {
        name: "Qwen Code",
        markers: "QWEN_CODE_SESSION_ID",
        command_markers: "QWEN_CODE",
        hook_markers: "QWEN_PROJECT_DIR",
        pid_variable: "QWEN_CODE_LAUNCHER_PID",
        programs: "qwen /@qwen-code/qwen-code/",
        reads_from_sockets: Some(true),
        state: State::Qwen,
        ..RUN
    },
    Agent {
        name: "Hermes",
        markers: "HERMES_SESSION_ID HERMES_REAL_HOME",
        command_markers: "HERMES_SESSION_ID HERMES_REAL_HOME",
        programs: "hermes hermes-agent hermes-acp hermes_cli",
        scripts: &["\n__hermes_ec=$?\n", "set +m; "],
        state: State::Hermes,
        ..RUN
    },
    Agent { name: "OpenClaw", markers: "OPENCLAW_SHELL", programs: "openclaw openclaw-gateway", ..READ_ABOUT },
    Agent { name: "Amp", markers: "AMP_CURRENT_THREAD_ID", programs: "amp /@sourcegraph/amp/", ..READ_ABOUT },
    Agent { name: "goose", markers: "GOOSE_TERMINAL", programs: "goose goosed", ..READ_ABOUT },
    Agent { name: "Cursor", markers: "CURSOR_AGENT", programs: "cursor cursor-agent /cursor-agent/", ..READ_ABOUT },
];

/// What the agents' own files are found by, and what says how a process came by its markers.
const OTHER_VARIABLES: &str = "CLAUDE_CONFIG_DIR CLAUDE_JOB_DIR CODEX_HOME CODEX_SESSION_ID COPILOT_HOME STY OLDPWD";

/// Those of the config come first. One of them with a marker of the table's takes that row's place.
pub fn agents(settings: &Settings) -> Vec<Agent<'_>> {
    let added = settings.agents.iter().map(|row| Agent {
        name: &row.name,
        markers: &row.marker,
        command_markers: row.command_marker.as_deref().map_or("", String::as_str),
        pid_variable: row.pid_variable.as_deref().map_or("", String::as_str),
        programs: row.program.as_deref().unwrap_or_default(),
        ..RUN
    });
    let is_replaced = |it: &Agent<'_>| !it.has_been_run && settings.agents.iter().any(|row| *row.marker == it.markers);
    added.chain(AGENTS.into_iter().filter(|agent| !is_replaced(agent))).collect()
}

pub(super) fn agent_variables() -> impl Iterator<Item = &'static str> {
    AGENTS.iter().flat_map(Agent::variables).chain(OTHER_VARIABLES.split(' '))
}

impl<'a> Agent<'a> {
    pub fn variables(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        [self.markers, self.command_markers, self.hook_markers, self.pid_variable]
            .into_iter()
            .flat_map(str::split_whitespace)
    }

    /// The same for all that one run of it has started. `None` where it has left no marker.
    pub fn mark(&self, environment: &Environment) -> Option<Vec<PathBuf>> {
        let values = self.markers.split(' ').filter_map(|name| Some(environment.text(name)?.into()));
        let folder = if self.state == State::Codex { codex_folder(environment) } else { None };
        Some(chain(values, folder).collect()).filter(|mark: &Vec<PathBuf>| !mark.is_empty())
    }

    pub fn pid(&self, environment: &Environment) -> Option<Pid> {
        // Its servers inherit the `CLAUDE_PID` of an agent above it, but never that one's socket.
        let socket = environment.path("CLAUDE_CODE_MESSAGING_SOCKET").filter(|_| self.state == State::Claude);
        let in_socket = socket.and_then(|socket| Pid::parse(socket.file_stem()?.to_str()?));
        in_socket.or_else(|| Pid::parse(environment.text(self.pid_variable)?))
    }

    /// `None` when it gives its commands and its servers the same variables.
    pub fn marks_a_command(&self, environment: &Environment) -> Option<bool> {
        let is_its_own = |name: &str| {
            name != self.pid_variable || environment.text(name).and_then(Pid::parse) == self.pid(environment)
        };
        let mut names = self.command_markers.split_whitespace();
        (!self.command_markers.is_empty())
            .then(|| names.any(|name| environment.text(name).is_some() && is_its_own(name)))
    }

    pub fn marks_a_hook(&self, environment: &Environment) -> bool {
        self.hook_markers.split_whitespace().any(|name| environment.text(name).is_some())
    }

    pub fn wraps_its_commands(&self) -> bool {
        !self.scripts.is_empty()
    }

    /// That of its command.
    pub fn short_name(&self) -> &'a str {
        self.programs.split_whitespace().next().filter(|program| !program.contains('/')).unwrap_or(self.name)
    }

    pub fn has_a_program(&self) -> bool {
        !self.programs.is_empty()
    }

    /// By a process's short name.
    pub fn is_named(&self, name: &str) -> bool {
        let fits = |program: &str| program == name || (name.len() == 15 && program.starts_with(name));
        self.programs.split_whitespace().any(fits)
    }

    /// Whether a process of this short name could be it. That only says whose command line is worth reading.
    pub fn may_be_named(&self, name: &str) -> bool {
        self.is_named(name) || is_interpreter(name) || name.starts_with(|first: char| first.is_ascii_digit())
    }

    pub(super) fn is_at(&self, path: &Path) -> bool {
        self.programs.split_whitespace().any(|program| match program.starts_with('/') {
            true => path.to_string_lossy().contains(program),
            false => path.file_stem() == Some(program.as_ref()),
        })
    }
}

/// The folder that each run of Codex makes, locks and puts on its `PATH`.
pub fn codex_folder(environment: &Environment) -> Option<PathBuf> {
    let is_it =
        |folder: &PathBuf| folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with("codex-arg0"));
    std::env::split_paths(environment.0.get("PATH")?).find(is_it)
}

pub(super) fn is_interpreter(name: &str) -> bool {
    is_script_runtime(name) || is_python(name)
}
