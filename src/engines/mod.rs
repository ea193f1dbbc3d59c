//! What is true of a browser, whoever launched it. The rest of `reaper` knows browsers only by these names.

mod chromium;

use std::ffi::OsStr;

use crate::os::argv::Argv;
pub use chromium::*;

/// Of any engine, also one that `reaper` knows by nothing but its name.
pub fn is_any_browser(name: &str, argv: &Argv) -> bool {
    let others = ["firefox", "camoufox", "MiniBrowser", "WebKit", "lightpanda"];
    is_debuggable(argv) || is_browser_name(name) || others.iter().any(|other| name.starts_with(other))
}

/// Every way to read the profile that a command line names. Firefox takes it as an argument of its own.
pub fn profile_readings(argv: &Argv) -> Vec<&OsStr> {
    let is_firefox = argv.words().next().is_some_and(|program| program.to_string_lossy().contains("firefox"));
    let after_its_option = argv.words().skip_while(|word| *word != "--profile" && *word != "-profile").nth(1);
    after_its_option.filter(|_| is_firefox).map_or_else(|| argv.readings(PROFILE_OPTION), |profile| vec![profile])
}

/// An X server, by its short name.
pub fn is_display(name: &str) -> bool {
    ["Xvfb", "Xorg", "Xvnc", "Xtigervnc", "Xtightvnc", "Xephyr", "Xwayland"].contains(&name)
}
