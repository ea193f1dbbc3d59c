//! Firefox and its forks. It locks its profile with `fcntl`, so the rule for any folder sees that.

use std::ffi::OsStr;
use std::path::Path;

use super::{DEBUGGING_PORT, Engine};
use crate::os::argv::Argv;

const HELPER: &str = "-contentproc";
const PIPE: &str = "-juggler-pipe";
pub(super) const HEADLESS_VARIABLE: &str = "MOZ_HEADLESS";

pub(super) const ENGINE: Engine = Engine {
    names: &["firefox", "geckomain", "camoufox", "librewolf", "waterfox"],
    is_helper: |argv| argv.has(HELPER),
    first_helpers: &["forkserver", "Socket Process"],
    crash_handler: Some(("crashhelper", crash_handler_ties)),
    port_options: &["--marionette", "-marionette", DEBUGGING_PORT, "-remote-debugging-port"],
    pipe_option: PIPE,
    is_headless: |argv| argv.has("-headless") || argv.has("--headless"),
    headless_variable: Some(HEADLESS_VARIABLE),
    profile_readings,
    profile_entries: &["prefs.js", "user.js", ".parentlock"],
    profile_marker: Some("compatibility.ini"),
    saves_on_hang_up: false,
    command_threads: Some("Socket Thread"),
    is_public: |word| [HELPER, PIPE, "-marionette", "-headless", "-remote-debugging-port"].contains(&word),
};

fn profile_readings(argv: &Argv) -> Vec<&OsStr> {
    let value = argv.after(&["--profile", "-profile"]);
    value.map_or_else(|| argv.readings("--profile"), |profile| vec![profile])
}

/// Its last argument is the descriptor on which it talks to its browser.
fn crash_handler_ties(argv: &Argv) -> (Vec<&Path>, Option<i32>) {
    (Vec::new(), argv.words().last().and_then(|number| number.to_str()?.parse().ok()))
}
