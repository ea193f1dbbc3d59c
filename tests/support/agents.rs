//! Coding agents: the real ones, which `tests/setup` installs, and one that only starts children as they do.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::model::{Model, URL};
use super::process::{running, within};
use super::world::{TOOLS, exists, write};
use super::{Proc, World, eventually};

/// An MCP server with a helper, which outlasts the end of its input.
const SERVER: &str = "
import json, subprocess, sys, time
subprocess.Popen(['sleep', '9002'], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
for asked in map(json.loads, sys.stdin):
    greeting = {'protocolVersion': (asked.get('params') or {}).get('protocolVersion'), 'capabilities': {'tools': {}}, 'serverInfo': {'name': 'sticky', 'version': '1'}}
    result = {'initialize': greeting, 'tools/list': {'tools': []}}.get(asked.get('method'))
    answer = {'result': result} if result else {'error': {'code': -32601, 'message': 'unknown'}}
    if 'id' in asked: print(json.dumps({'jsonrpc': '2.0', 'id': asked['id'], **answer}), flush=True)
time.sleep(600)
";

/// A dev server with no timer, which logs nothing.
const DEV_SERVER: &str = "
import contextlib, socket, sys
server = socket.create_server(('127.0.0.1', int(sys.argv[1])))
while True:
    with server.accept()[0] as client, contextlib.suppress(OSError): client.recv(1)
";

/// Each argument is `server:` and a command line, or `command:` and a script.
const PRETENDER: &str = "
import os, shlex, socket, subprocess as s, sys, time
marked = {**os.environ, **dict(pair.split('=', 1) for pair in os.environ.pop('MARKERS').replace('{pid}', str(os.getpid())).split())}
children = []
for role, what in (argument.split(':', 1) for argument in sys.argv[1:]):
    how = dict(args=shlex.split(what), stdin=s.PIPE) if role == 'server' else dict(args=['/bin/bash', '-c', what], stdin=s.DEVNULL, start_new_session=True)
    pair = (lambda: map(open, os.pipe(), 'rw')) if 'CODEX_THREAD_ID' in marked else socket.socketpair
    (ours, out), (also_ours, err) = pair(), pair()
    children += [s.Popen(**how, env=marked, stdout=out, stderr=err), ours, also_ours]; out.close(); err.close()
print(os.getpid(), flush=True); time.sleep(600)
";

pub const OPENCODE: &str = "OPENCODE=1 OPENCODE_PID={pid}";
pub const CLAUDE: &str = "CLAUDE_CODE_SESSION_ID=s1 CLAUDE_PID={pid}";
/// How Claude Code's scripts end.
pub const AS_CLAUDE: &str = " && pwd -P >| /dev/null";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Copilot,
    Qwen,
}

/// One project, in which any number of one agent can work.
pub struct Project {
    world: World,
    agent: Agent,
    pub model: Model,
}

pub fn serve(port: u16) -> String {
    if !exists("/tmp/serve.py") {
        write("/tmp/serve.py", DEV_SERVER);
    }
    format!("python3 /tmp/serve.py {port}")
}

/// From npm and from PyPI. Both ignore the end of their input.
pub fn real_servers() -> Value {
    json!({
        "npm": {"command": "npm", "args": ["exec", "--offline", "--prefix", "/run/tools", "--", "mcp-server-everything"]},
        "pypi": {"command": "sh", "args": ["-c", "python3 -m mcp_server_time --local-timezone UTC; exit"], "env": {"PYTHONPATH": "/run/tools/mcp"}},
    })
}

impl World {
    /// Gives its children these variables.
    pub fn pretender(&self, markers: &str, children: &[&str]) -> Proc {
        Proc::announced_by(&mut self.pretender_command(markers, children))
    }

    pub fn pretender_command(&self, markers: &str, children: &[&str]) -> Command {
        write("/tmp/pretender.py", PRETENDER);
        let mut command = self.tool("python3");
        command.arg("/tmp/pretender.py").args(children).env("MARKERS", markers).current_dir(&self.home);
        command
    }

    /// The one that listens on `port`, once one does.
    #[track_caller]
    pub fn listener(&self, port: u16) -> Proc {
        let pid = || {
            self.sh(&format!("ss -Hltnp sport = :{port}")).split("pid=").nth(1)?.split(',').next()?.parse::<i32>().ok()
        };
        // A server may try its port and close it before it listens for good, so the first answer is kept.
        let mut found = None;
        within(60, &format!("port {port} is listened on"), || {
            found = pid();
            found.is_some()
        });
        Proc::of(found.unwrap())
    }

    pub fn project(&self, agent: Agent) -> Project {
        write("/tmp/sticky.py", SERVER);
        self.project_with(agent, json!({"sticky": {"command": "/usr/bin/python3", "args": ["/tmp/sticky.py"]}}))
    }

    /// Only Claude Code, Gemini CLI and Qwen Code take other `servers` than the usual one.
    pub fn project_with(&self, agent: Agent, servers: Value) -> Project {
        let (shop, sticky) = (self.home.join("shop"), ["/usr/bin/python3", "/tmp/sticky.py"]);
        std::fs::create_dir_all(&shop).unwrap();
        let put = |file: &str, content: Value| write(self.home.join(file), content.to_string());
        let settings = |login: &str| json!({"security": {"auth": {"selectedType": login}}, "privacy": {"usageStatisticsEnabled": false}, "mcpServers": servers});
        match agent {
            Agent::Claude => {
                let (keys, trust) = (json!({"approved": ["dummy"]}), json!({shop.to_str().unwrap(): {"hasTrustDialogAccepted": true}}));
                put(".claude.json", json!({"hasCompletedOnboarding": true, "customApiKeyResponses": keys, "projects": trust, "mcpServers": servers}));
                put(".claude/settings.json", json!({"permissions": {"allow": ["Bash"], "defaultMode": "default"}, "env": {"ANTHROPIC_BASE_URL": URL}}));
            }
            Agent::Codex => write(
                self.home.join(".codex/config.toml"),
                format!(
                    "model = 'mock'\nmodel_provider = 'mock'\nsandbox_mode = 'danger-full-access'\ncheck_for_update_on_startup = false
                    features.daemon_updates = false\nprojects.{shop:?}.trust_level = 'trusted'
                    model_providers.mock = {{name = 'mock', base_url = '{URL}/v1', env_key = 'OPENAI_API_KEY', wire_api = 'responses'}}
                    mcp_servers.sticky = {{command = '{}', args = ['{}']}}",
                    sticky[0], sticky[1]
                ),
            ),
            Agent::Gemini => put(".gemini/settings.json", settings("gemini-api-key")),
            Agent::Qwen => put(".qwen/settings.json", settings("openai")),
            Agent::Opencode => {
                let options = json!({"baseURL": format!("{URL}/v1"), "apiKey": "dummy"});
                let provider = json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"mock": {"tool_call": true}}});
                let mcp = json!({"sticky": {"type": "local", "command": sticky}});
                put("shop/opencode.json", json!({"model": "mock/mock", "autoupdate": false, "permission": "allow", "mcp": mcp, "provider": {"mock": provider}}));
            }
            Agent::Copilot => put(".copilot/mcp-config.json", json!({"mcpServers": {"sticky": {"command": sticky[0], "args": [sticky[1]], "tools": ["*"]}}})),
        }
        Project { world: self.clone(), agent, model: Model::start() }
    }
}

impl Project {
    /// The words that start it, with no questions asked.
    pub fn program(&self) -> String {
        match self.agent {
            Agent::Claude => format!("{TOOLS}/agents/claude/claude"),
            Agent::Codex => format!("{TOOLS}/agents/codex/vendor/x86_64-unknown-linux-musl/bin/codex"),
            Agent::Gemini => format!("node {TOOLS}/agents/gemini/bundle/gemini.js -m gemini-2.5-flash --yolo"),
            Agent::Opencode => format!("{TOOLS}/agents/opencode/bin/opencode"),
            Agent::Copilot => format!("{TOOLS}/agents/copilot/copilot --allow-all"),
            Agent::Qwen => format!("node {TOOLS}/agents/qwen/cli-entry.js --yolo"),
        }
    }

    /// Anything, in the project and with every agent's dummy key.
    pub fn command(&self, line: &str) -> Command {
        let variables = format!(
            "SHELL=/bin/bash TERM=xterm NODE_DISABLE_COMPILE_CACHE=1 ANTHROPIC_BASE_URL={URL} ANTHROPIC_API_KEY=dummy
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 GOOGLE_GEMINI_BASE_URL={URL} GEMINI_API_KEY=dummy GEMINI_CLI_TRUST_WORKSPACE=true
            OPENAI_BASE_URL={URL}/v1 OPENAI_API_KEY=dummy OPENAI_MODEL=mock OPENCODE_DISABLE_MODELS_FETCH=1
            OPENCODE_DISABLE_DEFAULT_PLUGINS=1 COPILOT_PROVIDER_BASE_URL={URL}/v1 COPILOT_MODEL=mock COPILOT_OFFLINE=true"
        );
        let mut command = self.world.command("env");
        command
            .args(variables.split_whitespace())
            .args(line.split_whitespace())
            .current_dir(self.world.home.join("shop"));
        command.env("PWD", self.world.home.join("shop"));
        command
    }

    /// One turn with no terminal.
    pub fn start(&self, options: &str, prompt: &str) -> Proc {
        let verb = match self.agent {
            Agent::Codex => "exec --skip-git-repo-check",
            Agent::Opencode => "run",
            _ => "-p",
        };
        let mut command = self.command(&format!("{} {options} {verb} {prompt}", self.program()));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let agent = Proc::of(child.id());
        std::thread::spawn(move || child.wait());
        agent
    }

    /// Types `line` into a shell in a new terminal.
    pub fn start_in_terminal(&self, line: &str) {
        assert!(self.command("tmux -L terminal new-session -d -x 120 -y 40 bash --norc").status().unwrap().success());
        self.press(&[line, "Enter"]);
    }

    pub fn tmux(&self, words: &str) -> String {
        self.world.sh(&format!("tmux -L terminal {words}"))
    }

    /// Slowly, or the agent takes them for a paste.
    pub fn press(&self, keys: &[&str]) {
        for key in keys {
            self.tmux(&format!("send-keys '{key}'"));
            std::thread::sleep(std::time::Duration::from_millis(400));
        }
    }

    #[track_caller]
    pub fn await_screen(&self, words: &str) {
        let mut shown = String::new();
        for _ in 0..1200 {
            shown = self.tmux("capture-pane -p -J");
            if shown.contains(words) {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        panic!("the terminal never showed {words}:\n{shown}");
    }
}

/// With its launcher, if it has one.
pub fn kill(agent: Proc) {
    let own = agent.family().into_iter().filter(|it| it.command_line().contains("/run/tools/agents/"));
    own.collect::<Vec<Proc>>().into_iter().for_each(|process| _ = process.kill());
}

/// Its MCP server and that one's helper, once they run.
#[track_caller]
pub fn sticky_server_of(agent: Proc) -> Vec<Proc> {
    let find = || agent.family().into_iter().find(|it| it.command_line().contains("sticky.py")).map(Proc::family);
    within(60, "its server runs", || find().is_some_and(|family| family.len() == 2));
    find().unwrap()
}

/// The one process with these words at the start of its command line, once there is one.
#[track_caller]
pub fn the(words: &str) -> Proc {
    let find = || running(words).into_iter().find(|it| it.command_line().starts_with(words));
    within(60, &format!("{words} runs"), || find().is_some());
    find().unwrap()
}

pub fn alive(processes: &[Proc]) -> Vec<bool> {
    processes.iter().map(|process| process.is_alive()).collect()
}

impl World {
    /// Sweeps with no waiting asked for, until one finds nothing that has only just worked.
    pub fn sweep_when_rested(&self, args: &[&str]) -> Vec<Value> {
        let mut acted = Vec::new();
        for _ in 0..6 {
            std::thread::sleep(std::time::Duration::from_millis(400));
            let report = self.json(&[&["--min-age", "0s", "--idle-after", "0s"], args].concat());
            assert_eq!((report.code, report.problems()), (0, vec![]), "{report}");
            acted.extend(report.launches().iter().filter(|it| it["outcome"] == "reaped").cloned());
            if report.launches().iter().all(|it| it["reason"] != "recently_used") {
                break;
            }
        }
        acted
    }
}
