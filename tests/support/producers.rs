//! The real producers, which `tests/setup` installs, each driving Debian's Chromium.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use super::world::TOOLS;
use super::{Proc, World};

pub const EAGER: &str =
    "min_age = '0s'\n[sources]\nagent-browser = 'reap'\nbrowser-harness = 'reap'\nstrays = 'reap'\n";

const PLAYWRIGHT: &str =
    "require('playwright-core').chromium.launch({executablePath: '/usr/bin/chromium', args: ARGS})";
const PUPPETEER: &str = "require('puppeteer-core').launch({executablePath: '/usr/bin/chromium', args: ARGS})";
const ANSWER_IN_JS: &str = ".then(async browser => {
  const page = await browser.newPage();
  for await (const _ of require('readline').createInterface({input: process.stdin})) console.log(await page.evaluate('6 * 7'));
  await browser.close();
})";

const SELENIUM: &str = "
import sys
from selenium import webdriver
options = webdriver.ChromeOptions()
options.binary_location = '/usr/bin/chromium'
for flag in ['--headless=new', '--no-sandbox', '--disable-quic']: options.add_argument(flag)
driver = webdriver.Chrome(options=options, service=webdriver.ChromeService('/usr/bin/chromedriver'))
for _ in sys.stdin: print(driver.execute_script('return 6 * 7'), flush=True)
";

const SELENIUM_FIREFOX: &str = "
import sys
from selenium import webdriver
options = webdriver.FirefoxOptions()
options.binary_location = '/usr/bin/firefox-esr'
options.add_argument('-headless')
driver = webdriver.Firefox(options=options, service=webdriver.FirefoxService('/run/tools/bin/geckodriver'))
for _ in sys.stdin: print(driver.execute_script('return 6 * 7'), flush=True)
";

const SELENIUM_WEBKIT: &str = "
import glob, sys
from selenium import webdriver
options = webdriver.WebKitGTKOptions()
options.binary_location = glob.glob('/usr/lib/*/webkit2gtk-4.*/MiniBrowser')[0]
options.add_argument('--automation')
driver = webdriver.WebKitGTK(options=options, service=webdriver.WebKitGTKService('/usr/bin/WebKitWebDriver'))
for _ in sys.stdin: print(driver.execute_script('return 6 * 7'), flush=True)
";

/// A tool, and the browser that it drives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stack {
    PuppeteerChromium,
    PuppeteerHeadlessShell,
    PuppeteerFirefox,
    Playwright,
    SeleniumChromium,
    SeleniumFirefox,
    PuppeteerUnderXvfbRun,
    SeleniumWebKitUnderXvfbRun,
}

const HERMES: &str = "
import sys
from tools import browser_tool
for _ in sys.stdin: print(browser_tool._run_browser_command('task', 'eval', ['6 * 7']), flush=True)
";

/// A client that starts the server as an agent would.
const MCP_CLIENT: &str = "
import json, subprocess, sys
server = subprocess.Popen(['npm', 'exec', '--offline', '--prefix', '/run/tools', '--', 'playwright-mcp', '--headless', '--no-sandbox',
    '--executable-path', '/usr/bin/chromium', *sys.argv[1:]], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
def send(**message): print(json.dumps({'jsonrpc': '2.0', **message}), file=server.stdin, flush=True)
def call(method, params):
    send(id=1, method=method, params=params)
    return next(reply for reply in map(json.loads, server.stdout) if 'id' in reply)
call('initialize', {'protocolVersion': '2024-11-05', 'capabilities': {}, 'clientInfo': {'name': 'test', 'version': '1'}})
send(method='notifications/initialized')
for _ in sys.stdin: print(call('tools/call', {'name': 'browser_evaluate', 'arguments': {'function': '() => 6 * 7'}}), flush=True)
";

/// A script that has a browser open, and has it multiply whenever it is given a line.
pub struct Script {
    pub process: Proc,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Script {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut script = Self {
            process: Proc::of(child.id()),
            input: child.stdin.take().unwrap(),
            output: BufReader::new(child.stdout.take().unwrap()),
        };
        std::thread::spawn(move || child.wait());
        script.assert_works();
        script
    }

    /// The script, and the runner above it if it has one: all that a cancelled job loses at once.
    pub fn owners(&self) -> Vec<Proc> {
        let is_script = |it: &Proc| ["node -e", "python3 -c"].iter().any(|start| it.command_line().starts_with(start));
        [self.process].into_iter().chain(self.process.children().into_iter().filter(is_script)).collect()
    }

    #[track_caller]
    pub fn assert_works(&mut self) {
        let mut answer = String::new();
        writeln!(self.input).and_then(|()| self.output.read_line(&mut answer)).unwrap();
        assert!(answer.contains("42"), "its browser answered {answer:?}");
    }
}

pub fn playwright_script(browser_arguments: &str) -> String {
    PLAYWRIGHT.replace("ARGS", browser_arguments) + ANSWER_IN_JS
}

impl World {
    /// A command that finds the tools and their libraries.
    pub fn tool(&self, program: &str) -> Command {
        let mut command = self.command(program);
        command
            .env("NODE_PATH", format!("{TOOLS}/node_modules"))
            .env("PYTHONPATH", format!("{TOOLS}/python"))
            .env("PYTHONDONTWRITEBYTECODE", "1");
        command
            .env("AGENT_BROWSER_EXECUTABLE_PATH", "/usr/bin/chromium")
            .env("BH_TELEMETRY", "0")
            .env("SE_AVOID_STATS", "true")
            .env("NO_COLOR", "1");
        command
    }

    pub fn playwright(&self) -> Script {
        Script::start(self.tool("node").args(["-e", &playwright_script("[]")]))
    }

    pub fn puppeteer_command(&self) -> Command {
        let mut command = self.tool("node");
        command.args([
            "-e",
            &(PUPPETEER.replace("ARGS", if self.uid == 0 { "['--no-sandbox']" } else { "[]" }) + ANSWER_IN_JS),
        ]);
        command
    }

    pub fn puppeteer(&self) -> Script {
        Script::start(&mut self.puppeteer_command())
    }

    pub fn selenium(&self) -> Script {
        Script::start(self.tool("python3").args(["-c", SELENIUM]))
    }

    pub fn stack_command(&self, stack: Stack) -> Command {
        let sandbox = if self.uid == 0 { "['--no-sandbox']" } else { "[]" };
        let puppeteer = |options: &str| PUPPETEER.replace("ARGS", &format!("{sandbox}, {options}")) + ANSWER_IN_JS;
        let (runner, script) = match stack {
            Stack::PuppeteerChromium => ("node -e", puppeteer("")),
            Stack::PuppeteerHeadlessShell => {
                ("node -e", puppeteer("executablePath: '/usr/bin/chromium-headless-shell', headless: 'shell'"))
            }
            Stack::PuppeteerFirefox => {
                ("node -e", puppeteer("executablePath: '/usr/bin/firefox-esr', browser: 'firefox', args: []"))
            }
            Stack::Playwright => ("node -e", playwright_script("[]")),
            Stack::SeleniumChromium => ("python3 -c", SELENIUM.to_owned()),
            Stack::SeleniumFirefox => ("python3 -c", SELENIUM_FIREFOX.to_owned()),
            Stack::PuppeteerUnderXvfbRun => ("xvfb-run -a node -e", puppeteer("headless: false")),
            Stack::SeleniumWebKitUnderXvfbRun => ("xvfb-run -a python3 -c", SELENIUM_WEBKIT.to_owned()),
        };
        let mut command = self.tool("env");
        command.args(runner.split(' ')).arg(script).env("NODE_DISABLE_COMPILE_CACHE", "1").stderr(Stdio::null());
        command
    }

    pub fn playwright_mcp(&self, arguments: &[&str]) -> Script {
        Script::start(self.tool("python3").args(["-c", MCP_CLIENT]).args(arguments))
    }

    pub fn released_hermes(&self, variables: &[(&str, &str)]) -> Script {
        let mut command = self.tool("python3");
        command.args(["-c", HERMES]).env("PYTHONPATH", format!("{TOOLS}/hermes")).envs(variables.iter().copied());
        Script::start(command.stderr(Stdio::null()))
    }

    /// Has that session's browser multiply, starting its daemon if need be, and returns the daemon.
    #[track_caller]
    pub fn agent_browser(&self, session: &str, variables: &[(&str, &str)]) -> Proc {
        let output = self
            .tool("agent-browser")
            .args(["--session", session, "eval", "6 * 7"])
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        assert!(super::world::stdout(&output).contains("42"), "{output:?}");
        daemon_of("AGENT_BROWSER_SESSION", session, "agent-browser-linux")
    }

    /// The same for a browser-harness daemon that is attached to this port.
    #[track_caller]
    pub fn browser_harness(&self, name: &str, port: u16) -> Proc {
        let mut command = self.tool("bash");
        command.args(["-c", &format!("python3 {TOOLS}/python/bin/browser-harness <<<'print(js(\"6 * 7\"))'")]);
        let output =
            command.env("BU_NAME", name).env("BU_CDP_URL", format!("http://127.0.0.1:{port}")).output().unwrap();
        assert!(super::world::stdout(&output).contains("42"), "{output:?}");
        daemon_of("BU_NAME", name, "browser_harness.daemon")
    }
}

#[track_caller]
pub fn daemon_of(variable: &str, value: &str, program: &str) -> Proc {
    let environment = |daemon: &Proc| {
        super::world::privileged(|| std::fs::read_to_string(format!("/proc/{}/environ", daemon.pid)))
            .unwrap_or_default()
    };
    let is_it =
        |daemon: &Proc| environment(daemon).contains(&format!("{variable}={value}\0")) && daemon.parent() == Some(1);
    super::process::running(program).into_iter().find(is_it).expect("no such daemon")
}
