//! What is true of a browser, whoever launched it. The rest of `reaper` knows browsers only by these names.

mod chromium;

pub use chromium::*;

/// Of any engine, also one that `reaper` knows by nothing but its name.
pub fn is_any_browser(name: &str, argv: &crate::os::argv::Argv) -> bool {
    let others = ["firefox", "camoufox", "MiniBrowser", "WebKit", "lightpanda"];
    is_debuggable(argv) || is_browser_name(name) || others.iter().any(|other| name.starts_with(other))
}

/// An X server, by its short name.
pub fn is_display(name: &str) -> bool {
    ["Xvfb", "Xorg", "Xvnc", "Xtigervnc", "Xtightvnc", "Xephyr", "Xwayland"].contains(&name)
}
