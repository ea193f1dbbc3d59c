//! What is true of a browser, whoever launched it. The rest of `reaper` knows browsers only by these names.

mod chromium;
mod firefox;
mod webkit;
pub mod xvfb;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::Path;

use itertools::Itertools;

use crate::os::argv::Argv;
use crate::os::process::Environment;
pub use chromium::*;
pub use xvfb::is_display;

const DEBUGGING_PORT: &str = "--remote-debugging-port";

/// Those on which a verdict may rest.
pub const VARIABLES: [&str; 2] = [firefox::HEADLESS_VARIABLE, xvfb::VARIABLE];

/// The folders in which a crash handler may keep its reports, and the descriptor that its browser gave it.
type CrashHandlerTies = fn(&Argv) -> (Vec<&Path>, Option<i32>);

struct Engine {
    /// Parts of a browser's short name, in lower case.
    names: &'static [&'static str],
    is_helper: fn(&Argv) -> bool,
    /// The short names of helpers that every start brings, unless they have the browser's.
    first_helpers: &'static [&'static str],
    /// With a part of its short name.
    crash_handler: Option<(&'static str, CrashHandlerTies)>,
    /// Each makes it take commands on a port.
    port_options: &'static [&'static str],
    /// It takes commands on descriptor 3, and answers on 4.
    pipe_option: &'static str,
    is_headless: fn(&Argv) -> bool,
    headless_variable: Option<&'static str>,
    /// Every way to read the profile that a command line names.
    profile_readings: fn(&Argv) -> Vec<&OsStr>,
    /// A profile has one of these from the moment at which it has anything.
    profile_entries: &'static [&'static str],
    /// A file that a used profile has, and no other folder.
    profile_marker: Option<&'static str>,
    /// SIGHUP has it write its newest cookies, which SIGTERM loses.
    saves_on_hang_up: bool,
    /// In the name of each thread that takes commands. `None` where any may.
    command_threads: Option<&'static str>,
    /// Whether a verdict may rest on this argument, so that it is no secret.
    is_public: fn(&str) -> bool,
}

const ENGINES: [&Engine; 3] = [&firefox::ENGINE, &webkit::ENGINE, &chromium::ENGINE];

impl Engine {
    fn has_name(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        self.names.iter().any(|part| name.contains(part))
    }

    /// By its program, or the script that starts that. A fork of Chromium may have any name.
    fn of(argv: &Argv) -> &'static Self {
        let name = argv.words().nth(usize::from(program(argv).ends_with("sh"))).map(file_name).unwrap_or_default();
        ENGINES.into_iter().find(|engine| engine.has_name(&name)).unwrap_or(&chromium::ENGINE)
    }
}

fn file_name(path: &OsStr) -> Cow<'_, str> {
    Path::new(path).file_name().unwrap_or_default().to_string_lossy()
}

fn program(argv: &Argv) -> Cow<'_, str> {
    argv.words().next().map(file_name).unwrap_or_default()
}

/// Whether a process's short name could be a browser's. It only says whose command line is worth reading.
pub fn is_browser_name(name: &str) -> bool {
    let is_a_tool = ["driver", "devtools"].iter().any(|part| name.contains(part));
    ENGINES.iter().any(|engine| engine.has_name(name)) && !is_crash_handler(name) && !is_a_tool
}

/// Whether a process of this short name shows that a browser has started.
pub fn is_sign_of_a_start(name: &str) -> bool {
    is_browser_name(name) || ENGINES.iter().any(|engine| engine.first_helpers.contains(&name))
}

/// Of any engine, also one that `reaper` knows by nothing but its name.
pub fn is_any_browser(name: &str, argv: &Argv) -> bool {
    is_debuggable(argv) || is_browser_name(name) || ["WebKit", "lightpanda"].iter().any(|other| name.starts_with(other))
}

/// By a process's short name, which the kernel cuts to 15 bytes.
pub fn is_crash_handler(name: &str) -> bool {
    ENGINES.iter().filter_map(|engine| engine.crash_handler).any(|(part, _)| name.contains(part))
}

pub fn crash_handler_ties(argv: &Argv) -> (Vec<&Path>, Option<i32>) {
    let handler = ENGINES.iter().filter_map(|it| it.crash_handler).find_or_last(|(it, _)| program(argv).contains(it));
    handler.map(|(_, ties)| ties(argv)).unwrap_or_default()
}

/// A renderer or the like, rather than the browser itself.
pub fn is_helper(argv: &Argv) -> bool {
    ENGINES.iter().any(|engine| (engine.is_helper)(argv))
}

/// A browser, a helper or a crash handler, by both its name and its command line.
pub fn is_part_of_a_browser(name: &str, argv: &Argv) -> bool {
    // Only Chromium's helpers keep their browser's name, and only its options are common among other programs.
    let is_renamed_helper = [&firefox::ENGINE, &webkit::ENGINE].iter().any(|engine| (engine.is_helper)(argv));
    let has_a_role = || is_helper(argv) || is_debuggable(argv) || argv.has(PROFILE_OPTION);
    is_renamed_helper
        || (is_browser_name(name) && (has_a_role() || !profile_readings(argv).is_empty()))
        || (is_crash_handler(name) && crash_handler_ties(argv).1.is_some())
}

/// Whether a verdict may rest on this argument, so that it is no secret.
pub fn is_public_argument(word: &str, before: &str) -> bool {
    ENGINES.iter().any(|engine| (engine.is_public)(word))
        || xvfb::is_public(word, before)
        || (before == DEBUGGING_PORT && word.parse::<u16>().is_ok())
}

pub fn is_debuggable(argv: &Argv) -> bool {
    !is_helper(argv) && (has_debugging_port(argv) || debugging_pipe(argv).is_some())
}

pub fn has_debugging_port(argv: &Argv) -> bool {
    Engine::of(argv).port_options.iter().any(|option| argv.has(option))
}

/// `None` also where it may have a second port that its command line does not give.
pub fn fixed_port(argv: &Argv) -> Option<u16> {
    let others = Engine::of(argv).port_options.iter().filter(|option| **option != DEBUGGING_PORT);
    let port = argv.value(DEBUGGING_PORT).or_else(|| argv.after(&[DEBUGGING_PORT])?.to_str())?;
    port.parse().ok().filter(|&port| port != 0 && !others.into_iter().any(|option| argv.has(option)))
}

/// The descriptor on which a browser with a debugging pipe answers.
pub fn debugging_pipe(argv: &Argv) -> Option<i32> {
    argv.has(Engine::of(argv).pipe_option).then_some(4)
}

pub fn is_headless(argv: &Argv) -> bool {
    (Engine::of(argv).is_headless)(argv)
}

pub fn is_headless_by(argv: &Argv, environment: &Environment) -> bool {
    Engine::of(argv).headless_variable.is_some_and(|name| environment.text(name).is_some())
}

/// Every way to read the profile that a command line names.
pub fn profile_readings(argv: &Argv) -> Vec<&OsStr> {
    (Engine::of(argv).profile_readings)(argv)
}

/// Whether it is a browser that has to be asked with SIGHUP if its profile is to be whole.
pub fn saves_on_hang_up(name: &str, argv: &Argv) -> bool {
    is_browser_name(name) && Engine::of(argv).saves_on_hang_up && (is_debuggable(argv) || argv.has(PROFILE_OPTION))
}

pub fn command_threads(argv: &Argv) -> &'static str {
    Engine::of(argv).command_threads.unwrap_or_default()
}

/// Whether a folder with a tool's name and these names in it is a profile.
pub fn is_profile(names: &[String]) -> bool {
    names.iter().any(|name| ENGINES.iter().any(|engine| engine.profile_entries.contains(&name.as_str())))
}

/// The files that show a folder of any name to be a profile.
pub fn profile_markers() -> impl Iterator<Item = &'static str> {
    ENGINES.iter().filter_map(|engine| engine.profile_marker)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_is_read_by_its_own_engine() {
        for (line, expected) in [
            ("chromium --headless --remote-debugging-port=9 --user-data-dir=/p", "automated headless 9 /p"),
            ("fork --remote-debugging-pipe", "automated pipe"),
            ("chromium --type=renderer --remote-debugging-port=0", "helper"),
            ("chromium --marionette -profile /p", ""),
            ("firefox-esr --headless --remote-debugging-port=0 --profile /p", "automated headless /p"),
            ("firefox --remote-debugging-port 9 -profile /p", "automated 9 /p"),
            ("firefox --marionette -headless --remote-debugging-port 9", "automated headless"),
            ("/bin/sh /usr/bin/firefox -juggler-pipe -profile /p", "automated pipe /p"),
            ("firefox-esr -contentproc -parentPid 7 tab", "helper"),
            ("firefox -profile /p", "/p"),
            ("/home/firefox/tool -profile /p --automation", ""),
            ("MiniBrowser --automation", "automated"),
            ("MiniBrowser --inspector-pipe --headless --user-data-dir=/p", "automated pipe headless /p"),
            ("/lib/WebKitWebProcess 4 12", "helper"),
            ("WebKitWebDriver -p 9", ""),
        ] {
            let argv = Argv::new(line.replace(' ', "\0").into());
            let flags = [
                ("helper", is_helper(&argv)),
                ("automated", is_debuggable(&argv)),
                ("pipe", debugging_pipe(&argv).is_some()),
                ("headless", is_headless(&argv)),
            ];
            let flags = flags.into_iter().filter(|(_, holds)| *holds).map(|(word, _)| word.to_owned());
            let profiles = profile_readings(&argv).into_iter().map(|profile| profile.display().to_string());
            let mut said = flags.chain(fixed_port(&argv).map(|port| port.to_string())).chain(profiles);
            assert_eq!(said.join(" "), expected, "{line}");
        }
    }
}
