//! The environment variables through which the producers are told where things are.

use std::path::PathBuf;

use crate::config::Places;

/// Those that say where a source has to look. A service starts without the shell's.
pub const WHERE_TO_LOOK: [&str; 5] =
    ["HERMES_HOME", "HERMES_GATEWAY_LOCK_DIR", "AGENT_BROWSER_SOCKET_DIR", "BH_HOME", "BH_RUNTIME_DIR"];

/// Those that an isolated run points into its own folder, with the names there.
pub const PRIVATE_FOLDERS: [(&str, &str); 2] = [("BREAKPAD_DUMP_LOCATION", "crash"), ("BH_RUNTIME_DIR", "bh")];

/// Downloaded browsers under the home that no variable can point to.
pub const DOWNLOADS_IN_HOME: &str = ".agent-browser/browsers";

/// Those that let the tools find their downloaded browsers under another home.
pub fn downloads(places: &Places) -> [(&'static str, PathBuf); 3] {
    let usual_cache = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    let cache = places.variable("XDG_CACHE_HOME").unwrap_or_else(|| places.home.join(usual_cache));
    [
        ("PLAYWRIGHT_BROWSERS_PATH", cache.join("ms-playwright")),
        ("PUPPETEER_CACHE_DIR", places.home.join(".cache/puppeteer")),
        ("SE_CACHE_PATH", places.home.join(".cache/selenium")),
    ]
}
