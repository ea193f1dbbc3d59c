//! The table of tools: the names of their drivers and daemons, their places, and the variables that they set.

mod agents;
mod call;
mod program;
mod shapes;

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use crate::engines;
use crate::os::argv::Argv;
use crate::os::process::{Environment, Pid, Stat};
pub use agents::*;
pub use call::*;
pub use program::*;
pub use shapes::*;

/// The tool that keeps a lasting profile at this path.
pub fn of_lasting_profile(path: &Path) -> Option<&'static str> {
    let starts =
        |path: &Path, start: &str| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start));
    (starts(path, "mcp-") && starts(path.parent()?, "ms-playwright")).then_some("Playwright MCP")
}

/// Whether a folder of this name in a temp root is some program's own, and so never a job's.
pub fn is_a_programs_own(name: &str) -> bool {
    const BROWSERS: [&str; 6] =
        ["chromium", "google-chrome", "microsoft-edge", "BraveSoftware", "firefox", SNAPS_IN_TEMP];
    let is_hidden = name.starts_with('.') && purpose_of(name.as_ref()).is_none() && !name.starts_with(".tmp");
    is_hidden
        || BROWSERS.contains(&name)
        || ["tmux-", "ssh-", "systemd-private-"].iter().any(|prefix| name.starts_with(prefix))
}

/// In the system's temp root: each snap's own is `tmp` in a folder of this one.
pub const SNAPS_IN_TEMP: &str = "snap-private-tmp";
/// Under a user's home.
pub const SETTINGS_FOLDERS: [&str; 7] = [".config", ".local", ".hermes", ".mozilla", ".ssh", "Library", "snap"];
/// Under a Hermes home.
pub const HERMES_RECORDS: &str = "cache/browser/chromium-records";
pub const HERMES_PROFILES: &str = "cache/browser/chromium";
pub const HARNESS_MODULE: &str = "browser_harness.daemon";
pub const MCP_SCRIPTS: [&str; 5] = [
    "playwright-mcp",
    "mcp-server-playwright",
    "mcp-server-puppeteer",
    "chrome-devtools-mcp",
    "@playwright/mcp/cli.js",
];

/// By its short name, which the kernel cuts to 15 bytes.
pub fn is_webdriver(name: &str) -> bool {
    const NAMES: &str = "chromedriver msedgedriver undetected_chro uc_driver operadriver geckodriver WebKitWebDriver \
        WPEWebDriver";
    NAMES.split_whitespace().any(|known| known == name)
}

/// The short name as Linux gives it. On macOS a title leaves Node's name alone, and only replaces its arguments.
pub fn titled<'a>(name: &'a str, argv: &'a Argv) -> &'a str {
    const LONGEST_NAME: usize = 15;
    let title = Some(argv).filter(|argv| name == "node" && !argv.is_empty() && !argv.contains(&0));
    title.and_then(|title| title[..title.len().min(LONGEST_NAME)].utf8_chunks().next()).map_or(name, |it| it.valid())
}

/// An MCP server is known by the script that it runs, never by an option: an agent's command line mentions MCP too.
pub fn is_driver(name: &str, argv: &Argv) -> bool {
    let is_server = |word| MCP_SCRIPTS.iter().any(|script| Path::new(word).ends_with(script));
    // This one gives itself a title.
    is_webdriver(name)
        || titled(name, argv) == "chrome-devtools"
        || (is_script_runtime(name) && argv.words().take(2).any(is_server))
}

pub const CLI_DAEMONS: [&str; 3] = [
    "lib/entry/cliDaemon.js",
    "chrome-devtools-mcp/out/Default/gen/src/daemon/daemon.js",
    "chrome-devtools-mcp/build/src/daemon/daemon.js",
];

/// The detached daemon of `playwright-cli` or of the `chrome-devtools` command.
pub fn is_cli_daemon(name: &str, argv: &Argv) -> bool {
    let is_daemon = |word| CLI_DAEMONS.iter().any(|script| Path::new(word).ends_with(script));
    is_script_runtime(name) && argv.words().take(2).any(is_daemon)
}

/// The process in which Playwright for Python, Java or .NET works. Its parent is the job, which may start another.
pub fn is_a_librarys_engine(argv: &Argv) -> bool {
    argv.words().take(3).any(|word| word == "run-driver")
}

/// A script that starts a display for one command.
pub fn is_display_runner(name: &str) -> bool {
    name == "xvfb-run"
}

/// It may send a screen on with no socket of its own that shows.
pub fn is_streamer(name: &str) -> bool {
    ["vnc", "xpra", "ffmpeg", "gst-launch"].iter().any(|part| name.contains(part))
}

pub fn is_script_runtime(name: &str) -> bool {
    ["node", "MainThread", "bun", "deno", "electron", "playwright"].iter().any(|runtime| name.starts_with(runtime))
}

/// One that the first job starts and later jobs find over TCP: Gradle's, Kotlin's, mvnd's, Bazel's, adb's or sccache's.
pub fn is_shared_daemon(argv: &Argv) -> bool {
    let ends = [".GradleDaemon", ".KotlinCompileDaemon", ".MavenDaemon", "/A-server.jar", "fork-server", "sccache"];
    argv.words().any(|word| ends.iter().any(|end| word.to_string_lossy().ends_with(end)))
}

/// By its first word, since a script has its own name.
pub fn is_shell(argv: &Argv) -> bool {
    argv.words().take(1).any(|program| program.to_string_lossy().ends_with("sh"))
}

/// By the name of its program: it takes requests with `read`, which the kernel counts, and not with `recv`.
pub fn reads_its_requests(program: &str) -> bool {
    ["node", "nodejs", "java", "esbuild"].contains(&program)
}

/// By its short name: it may do nothing but start the one program below it.
pub fn is_a_runner(name: &str) -> bool {
    ["sh", "dash", "bash", "zsh", "npx", "uv", "uvx", "pipx", "bunx", "pnpm"].contains(&name)
        || name.starts_with("npm ")
}

/// It lies in a macOS app. Python's framework runs every script through one.
pub fn is_an_app(program: &Path) -> bool {
    program.parent().is_some_and(|folder| folder.ends_with("Contents/MacOS"))
        && !is_python(&program.file_name().unwrap_or_default().to_string_lossy())
}

pub fn is_python(name: &str) -> bool {
    name.to_ascii_lowercase().starts_with("python")
}

pub fn is_harness_daemon(argv: &Argv) -> bool {
    argv.words().any(|word| word == HARNESS_MODULE)
}

/// Those that tell a browser-harness daemon which browser to drive. The first that is set counts.
pub const HARNESS_TARGETS: [&str; 2] = ["BU_CDP_WS", "BU_CDP_URL"];

pub fn port_in(url: &str) -> Option<u16> {
    url.parse::<ureq::http::Uri>().ok()?.port_u16()
}

/// By what an agent-browser session's `.provider` file says.
pub fn is_on_screen(provider: &[u8]) -> bool {
    matches!(provider.trim_ascii(), b"ios" | b"safari")
}

/// A tmux pane, by its server's socket and pid, and its own id.
#[derive(PartialEq, Eq)]
pub struct Pane {
    pub socket: String,
    pub server: Pid,
    pub id: String,
}

impl Pane {
    /// `TMUX` is `<socket>,<server pid>,<session>`; a pane can move to another session.
    pub fn of(environment: &Environment) -> Option<Self> {
        let (socket, server) = environment.text("TMUX")?.rsplit_once(',')?.0.rsplit_once(',')?;
        Some(Self {
            socket: socket.to_owned(),
            server: Pid::parse(server)?,
            id: environment.text("TMUX_PANE")?.to_owned(),
        })
    }
}

pub fn is_tmux(process: &Stat) -> bool {
    process.name.starts_with("tmux")
}

pub fn is_key_agent(process: &Stat) -> bool {
    process.name.ends_with("-agent")
}

/// A terminal multiplexer, a key agent or one of its helpers.
pub fn keeps_sessions_or_keys(process: &Stat) -> bool {
    const NAMES: &str = "screen SCREEN zellij dtach abduco mosh-server scdaemon keyboxd dirmngr gnome-keyring-d";
    is_tmux(process) || is_key_agent(process) || NAMES.split(' ').any(|known| known == process.name)
}

/// The short names of a self-test's stand-ins: for any program, and for a browser.
pub fn stand_in_names(reaper: Pid) -> [String; 2] {
    ["standin", "chrome"].map(|name| format!("{name}@{reaper}"))
}

/// Only the self-test that has staged it may take it for a leak. Its name, unlike a variable, shows while it exits.
pub fn is_anothers_stand_in(process: &Stat, reaper: Pid) -> bool {
    let stager = process.name.rsplit_once('@').and_then(|(_, pid)| Pid::parse(pid));
    stager.is_some_and(|stager| stager != reaper && stand_in_names(stager).contains(&process.name))
}

/// By the path of a descriptor.
pub fn is_a_closed_terminal(file: &Path) -> bool {
    file.starts_with("/dev/pts") && file.to_string_lossy().ends_with(" (deleted)")
}

/// For what comes from tmux: not the session that started the server. The environment may be hidden or overwritten.
pub fn may_be_in_a_later_session(environment: &Environment) -> bool {
    environment.text("TMUX").is_none_or(|tmux| !tmux.ends_with(",0"))
}

/// Whether a run's process with this environment was started from a pane of `server`. `None` when that cannot be told:
/// the server is no tmux, or the environment is hidden, overwritten, picked by hand or has only a part of a pane's.
pub fn comes_from(environment: &Environment, server: &Stat) -> Option<bool> {
    let has_a_trace = ["TMUX", "TMUX_PANE"].iter().any(|name| environment.0.contains_key(*name))
        || environment.text("TERM_PROGRAM") == Some("tmux");
    let is_the_jobs = environment.text("REAPER_IDENTITY").is_some() && !has_a_trace;
    let pane = Pane::of(environment).map(|pane| pane.server == server.pid);
    pane.or(is_the_jobs.then_some(false)).filter(|_| is_tmux(server))
}

/// Set for agent-browser's daemon, and so for its children too.
pub const DAEMON_MARKER: &str = "AGENT_BROWSER_DAEMON";
/// Those that say from which tmux pane a process comes, and whether its environment can be believed.
pub const PANE_VARIABLES: [&str; 4] = ["TMUX", "TMUX_PANE", "PATH", DAEMON_MARKER];
/// Those that say where a source has to look. A service starts without the shell's.
pub const WHERE_TO_LOOK: [&str; 5] =
    ["HERMES_HOME", "HERMES_GATEWAY_LOCK_DIR", "AGENT_BROWSER_SOCKET_DIR", "BH_HOME", "BH_RUNTIME_DIR"];

/// Whether a verdict may rest on this variable. No other is ever kept, of any process.
pub fn is_known_variable(name: &str) -> bool {
    const PLACES_AND_MARKERS: &str = "HOME PWD TMPDIR XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_RUNTIME_DIR \
        REAPER_STATE_DIR REAPER_CONFIG_DIR BROWSER_HARNESS_HOME BH_TMP_DIR \
        AGENT_BROWSER_SESSION AGENT_BROWSER_NAMESPACE BU_BROWSER_ID SYSTEMD_EXEC_PID REAPER_IDENTITY TERM_PROGRAM";
    static KNOWN: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        let lists = [&PANE_VARIABLES[..], &WHERE_TO_LOOK, &HARNESS_TARGETS, &engines::VARIABLES, &[KEEP_VARIABLE]];
        lists
            .concat()
            .into_iter()
            .chain(PLACES_AND_MARKERS.split_whitespace())
            .chain(agents::agent_variables())
            .collect()
    });
    KNOWN.contains(name)
}

const KEEP_VARIABLE: &str = "REAPER_KEEP";
pub const ASKED_TO_KEEP: &str = "was started with REAPER_KEEP=1";

/// In words, of one whose environment is withheld.
pub fn may_ask_to_be_kept(Stat { name, pid, .. }: &Stat) -> String {
    format!("the environment of {name} (pid {pid}) is withheld, and may have {KEEP_VARIABLE}=1")
}

pub(crate) fn may_set_keep(script: &[u8]) -> bool {
    String::from_utf8_lossy(script).contains(&format!("{KEEP_VARIABLE}="))
}

pub fn asks_to_be_kept(environment: &Environment) -> bool {
    environment.text(KEEP_VARIABLE).is_some_and(|value| !["0", "false", "no"].contains(&value))
}

/// Those that an isolated run points into its own folder, with the names there.
pub const PRIVATE_FOLDERS: [(&str, &str); 2] = [("BREAKPAD_DUMP_LOCATION", "crash"), ("BH_RUNTIME_DIR", "bh")];
/// Downloaded browsers under the home that no variable can point to.
pub const DOWNLOADS_IN_HOME: &str = ".agent-browser/browsers";

/// Those that let the tools find their downloaded browsers under another home.
pub fn downloads(places: &crate::config::Places) -> [(&'static str, std::path::PathBuf); 3] {
    let usual_cache = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    let cache = places.variable("XDG_CACHE_HOME").unwrap_or_else(|| places.home.join(usual_cache));
    [
        ("PLAYWRIGHT_BROWSERS_PATH", cache.join("ms-playwright")),
        ("PUPPETEER_CACHE_DIR", places.home.join(".cache/puppeteer")),
        ("SE_CACHE_PATH", places.home.join(".cache/selenium")),
    ]
}

/// The variables that give a run daemons of its own, which stop by themselves if all else fails.
pub fn private_namespace(identity: &str) -> impl Iterator<Item = (&'static str, &str)> {
    const IDLE_TIMEOUT: &str = "AGENT_BROWSER_IDLE_TIMEOUT_MS";
    let timeout = std::env::var_os(IDLE_TIMEOUT).is_none().then_some((IDLE_TIMEOUT, "300000"));
    [("AGENT_BROWSER_NAMESPACE", identity)].into_iter().chain(timeout)
}
