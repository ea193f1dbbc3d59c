//! The temp folders that each known tool makes: their names, and what it puts in them.

use std::path::Path;

use crate::config::Settings;
use crate::engines::{self, is_profile};

/// How a tool names a temp folder, and what for.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    pub tool: &'a str,
    pub prefix: &'a str,
    suffix: Suffix,
    pub purpose: Purpose,
    /// The name of the profile in it, unless it is the profile.
    inner: &'a str,
}

#[derive(Clone, Copy)]
enum Suffix {
    /// `mkdtemp(3)`, or Python's.
    Random(usize),
    /// The same, after a prefix that people give their own profiles too: so not `personal`, `worker_1` or a date.
    Unwordlike(usize),
    /// A pid or a time, a hyphen, and as many random characters.
    NumberAndRandom(usize),
    Uuid,
    Number,
    /// The user's word stands for the shape and for the contents.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Profile,
    /// Downloads and videos, made beside a profile by a script's runtime.
    Artifacts,
    /// The engine's own name for a socket's folder, a driver's profile, or the folder beside that.
    EngineTemp,
    /// Made by a Python tool for the user's downloads, which stay.
    Downloads,
    /// For the cookie of a virtual display.
    Cookie,
}

const fn shape(tool: &'static str, prefix: &'static str, suffix: Suffix, purpose: Purpose) -> Shape<'static> {
    Shape { tool, prefix, suffix, purpose, inner: "" }
}

pub const ARTIFACTS: &str = "playwright-artifacts-";

const SHAPES: &[Shape<'static>] = {
    use Purpose::*;
    use Suffix::*;
    &[
        shape("Playwright", "playwright_chromiumdev_profile-", Random(6), Profile),
        shape("Playwright", ARTIFACTS, Random(6), Artifacts),
        shape("Puppeteer", "puppeteer_dev_chrome_profile-", Random(6), Profile),
        shape("Puppeteer", "puppeteer_dev_profile-", Random(6), Profile),
        shape("Playwright", "playwright_firefoxdev_profile-", Random(6), Profile),
        shape("Puppeteer", "puppeteer_dev_firefox_profile-", Random(6), Profile),
        shape("Playwright", "playwright_webkitdev_profile-", Random(6), Profile),
        shape("geckodriver", "rust_mozprofile", Random(6), Profile),
        shape("ChromeDriver", "org.chromium.Chromium.", Random(6), EngineTemp),
        shape("ChromeDriver", ".org.chromium.Chromium.", Random(6), EngineTemp),
        shape("ChromeDriver", "org.chromium.Chromium.scoped_dir.", Random(6), EngineTemp),
        shape("ChromeDriver", ".org.chromium.Chromium.scoped_dir.", Random(6), EngineTemp),
        shape("ChromeDriver", "com.google.Chrome.", Random(6), EngineTemp),
        shape("ChromeDriver", ".com.google.Chrome.", Random(6), EngineTemp),
        shape("ChromeDriver", "com.google.Chrome.scoped_dir.", Random(6), EngineTemp),
        shape("ChromeDriver", ".com.google.Chrome.scoped_dir.", Random(6), EngineTemp),
        shape("Edge", "com.microsoft.Edge.", Random(6), EngineTemp),
        shape("Edge", ".com.microsoft.Edge.", Random(6), EngineTemp),
        shape("Edge", "com.microsoft.Edge.scoped_dir.", Random(6), EngineTemp),
        shape("Edge", ".com.microsoft.Edge.scoped_dir.", Random(6), EngineTemp),
        shape("Brave", "com.brave.Browser.", Random(6), EngineTemp),
        shape("Brave", ".com.brave.Browser.", Random(6), EngineTemp),
        shape("agent-browser", "agent-browser-chrome-", Uuid, Profile),
        shape("agent-browser", "agent-browser-profile-", Uuid, Profile),
        shape("browser-use", "browser-use-user-data-dir-", Random(8), Profile),
        shape("browser-use", "browseruse-tmp-", Random(8), Profile),
        shape("browser-use", "browser-use-downloads-", Random(8), Downloads),
        Shape { inner: "profile", ..shape("browser-use", "browser-use-chrome-", Random(8), Profile) },
        shape("browser-use", "browseruse-tmp-singleton-", Random(8), Profile),
        shape("chrome-launcher", "lighthouse.", Unwordlike(7), Profile),
        shape("Karma", "karma-", Number, Profile),
        shape("Testem", "testem-", NumberAndRandom(6), Profile),
        shape("web-ext", "tmp-web-ext--", NumberAndRandom(12), Profile),
        shape("Taiko", "taiko_dev_profile-", Random(6), Profile),
        shape("Taiko", "taiko_dev_firefox_profile-", Random(6), Profile),
        shape("nodriver", "uc_", Unwordlike(8), Profile),
        shape("headless_chrome", "rust-headless-chrome-profile", Random(6), Profile),
        shape("xvfb-run", "xvfb-run.", Random(6), Cookie),
        shape("chromedp", "chromedp-runner", Number, Profile),
    ]
};

/// The built-in shapes, after those under `[[tools]]`.
pub fn shapes(settings: &Settings) -> impl Iterator<Item = Shape<'_>> {
    let own = settings.tools.iter().flat_map(|tool| tool.prefixes.iter().map(|prefix| (&tool.name, &prefix.0)));
    own.map(|(tool, prefix)| Shape { tool, prefix, suffix: Suffix::Any, purpose: Purpose::Profile, inner: "" })
        .chain(SHAPES.iter().copied())
}

/// The built-in shape that a folder's name has.
pub fn shape_of(folder: &Path) -> Option<Shape<'static>> {
    let name = folder.file_name()?.to_str()?;
    SHAPES.iter().copied().find(|shape| shape.fits(name))
}

/// What a known tool makes a folder of this name for.
pub fn purpose_of(folder: &Path) -> Option<Purpose> {
    shape_of(folder).map(|shape| shape.purpose)
}

/// Where in such a folder the profile is. For most tools it is the folder itself.
pub fn inner_profile(folder: &Path) -> &'static str {
    shape_of(folder).map_or("", |shape| shape.inner)
}

impl Shape<'_> {
    pub fn fits(&self, name: &str) -> bool {
        let Some(suffix) = name.strip_prefix(self.prefix).filter(|suffix| !suffix.is_empty()) else { return false };
        match self.suffix {
            Suffix::Random(length) => is_random(suffix, length),
            Suffix::Unwordlike(length) => is_random(suffix, length) && !is_wordlike(suffix),
            Suffix::NumberAndRandom(length) => suffix
                .split_once('-')
                .is_some_and(|(number, rest)| number.parse::<u128>().is_ok() && is_random(rest, length)),
            Suffix::Uuid => suffix.split('-').map(hex_digits).eq([8, 4, 4, 4, 12]) && suffix.len() == 36,
            // A random 32-bit number is rarely shorter, and a person's is.
            Suffix::Number => (5..=10).contains(&suffix.len()) && suffix.bytes().all(|byte| byte.is_ascii_digit()),
            Suffix::Any => true,
        }
    }

    /// Whether a folder with these names in it holds what the tool puts there, or nothing.
    pub fn explains(&self, names: &[String]) -> bool {
        let only = |is_known: &dyn Fn(&str) -> bool| names.iter().all(|name| is_known(name));
        match (self.suffix, self.purpose) {
            (Suffix::Any, _) => true,
            _ if !self.inner.is_empty() => only(&|name| [self.inner, ".owner", "chrome.log"].contains(&name)),
            (_, Purpose::Profile) => names.is_empty() || is_profile(names),
            (_, Purpose::Downloads) => names.is_empty(),
            (_, Purpose::Cookie) => only(&|name| name.starts_with("Xauthority")),
            (_, Purpose::Artifacts) => only(&|name| {
                hex_digits(name.trim_start_matches("page@")) >= 8 || ["resources", "traces"].contains(&name)
            }),
            (_, Purpose::EngineTemp) => {
                is_profile(names) || only(&|name| [engines::SOCKET, engines::COOKIE, "internal"].contains(&name))
            }
        }
    }

    pub fn may_be_a_profile(&self) -> bool {
        matches!(self.purpose, Purpose::Profile | Purpose::EngineTemp)
    }

    /// What the tool makes at the same moment as a profile of this shape.
    pub fn beside(&self) -> Option<Purpose> {
        match self.purpose {
            Purpose::Profile => (self.tool == "Playwright").then_some(Purpose::Artifacts),
            Purpose::EngineTemp => Some(Purpose::EngineTemp),
            _ => None,
        }
    }
}

fn is_random(suffix: &str, length: usize) -> bool {
    suffix.len() == length && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Letters that can be spoken and then a number, or an id in hex.
fn is_wordlike(suffix: &str) -> bool {
    let word = suffix.trim_matches(|c: char| c.is_ascii_digit());
    let is_spoken = word.split(['a', 'e', 'i', 'o', 'u', 'y', '_']).all(|consonants| consonants.len() < 5);
    let is_lower = |c: char| c.is_ascii_lowercase() || c == '_';
    (is_spoken && word.chars().all(is_lower)) || suffix.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
}

fn hex_digits(start: &str) -> usize {
    start.bytes().take_while(u8::is_ascii_hexdigit).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_shape_with_the_tools_own_contents_is_known() {
        let uuid = "03ece45f-fb82-4766-a189-6c34765d56a6";
        for (name, contents, expected) in [
            ("puppeteer_dev_profile-Ab12Cd", "", true),
            ("puppeteer_dev_profile-Ab12Cd", "Default,notes", true),
            ("puppeteer_dev_profile-Ab12Cd", "main.py", false),
            ("puppeteer_dev_profile-Ab12C", "", false),
            ("puppeteer_dev_profile-Ab12Cd7", "", false),
            ("puppeteer_dev_profile-a.copy", "", false),
            (&format!("agent-browser-profile-{uuid}"), "Default", true),
            (&format!("agent-browser-profile-{uuid}x"), "Default", false),
            ("agent-browser-profile-work", "Default", false),
            ("chromedp-runner1234567", "", true),
            ("rust_mozprofileAb12Cd", "user.js", true),
            ("browser-use-chrome-a1_b2c3d", "profile,.owner,chrome.log", true),
            ("browser-use-chrome-a1_b2c3d", "profile,result.json", false),
            ("browser-use-downloads-0a1b2c3d", "", true),
            ("browser-use-downloads-0a1b2c3d", "invoice.pdf", false),
            ("testem-1234567890123-Ab12Cd", "prefs.js", true),
            ("testem-mine-Ab12Cd", "prefs.js", false),
            ("uc_x7kq2m_z", "Default", true),
            ("uc_profile1", "Default", false),
            ("uc_linkedin", "Default", false),
            ("uc_20261229", "Default", false),
            ("uc_1_worker", "Default", false),
            ("uc_0a1b2c3d", "Default", false),
            ("browser-profile-x7kq2m_z", "Default", false),
            ("lighthouse.reports", "", false),
            ("lighthouse.zq8RwT1", "", true),
            ("xvfb-run.Ab12Cd", "Xauthority", true),
            ("xvfb-run.Ab12Cd", "Xauthority,shot.png", false),
            ("chromedp-runner2", "", false),
            ("playwright-artifacts-Ab12Cd", uuid, true),
            ("playwright-artifacts-Ab12Cd", "report.pdf", false),
            (".org.chromium.Chromium.Ab12Cd", "SingletonSocket,SingletonCookie", true),
            (".org.chromium.Chromium.Ab12Cd", "status_icon_0.png", false),
        ] {
            let names: Vec<String> = contents.split_terminator(',').map(str::to_owned).collect();
            assert_eq!(
                SHAPES.iter().any(|shape| shape.fits(name) && shape.explains(&names)),
                expected,
                "{name} {contents}"
            );
        }
    }
}
