//! WebKit's MiniBrowser, under WebKitWebDriver or as Playwright builds it. Under a driver it has no profile.

use super::Engine;
use crate::os::argv::Argv;

pub(super) const ENGINE: Engine = Engine {
    names: &["minibrowser", "pw_run"],
    is_helper,
    first_helpers: &["WebKitNetworkPr", "WPENetworkProce"],
    crash_handler: None,
    // Its driver tells it the port in a variable.
    port_options: &["--automation"],
    pipe_option: "--inspector-pipe",
    is_headless: |argv| argv.has("--headless"),
    headless_variable: None,
    profile_readings: |argv| argv.readings("--user-data-dir"),
    profile_entries: &["cookies.db", "hsts-storage.sqlite"],
    profile_marker: None,
    saves_on_hang_up: false,
    command_threads: None,
    is_public: |_| false,
};

fn is_helper(argv: &Argv) -> bool {
    let program = super::program(argv);
    (program.starts_with("WebKit") || program.starts_with("WPE")) && program.trim_end_matches('?').ends_with("Process")
}
