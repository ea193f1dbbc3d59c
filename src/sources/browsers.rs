//! This user's running Chromiums, and the tools whose profiles are known by name.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Context;
use crate::chromium::{command, profile};
use crate::config::Settings;
use crate::launch::Folder;
use crate::os::Fact;
use crate::os::argv::Argv;
use crate::os::fs::{Dir, Root, real_path};
use crate::os::process::{self, Environment, Stat};
use crate::os::snapshot::cached;

/// How the names of temp profiles start. `[[tools]]` in the config adds more.
const TOOLS: [(&str, &[&str]); 6] = [
    ("Playwright", &["playwright_chromiumdev_profile-"]),
    ("Puppeteer", &["puppeteer_dev_chrome_profile-", "puppeteer_dev_profile-"]),
    (
        "ChromeDriver",
        &["org.chromium.Chromium.scoped_dir.", ".org.chromium.Chromium.", "com.google.Chrome.", ".com.google.Chrome."],
    ),
    ("agent-browser", &["agent-browser-chrome-", "agent-browser-profile-"]),
    ("browser-use", &["browser-use-user-data-dir-", "browseruse-tmp-"]),
    ("chromedp", &["chromedp-runner"]),
];

/// A browser's main process.
pub struct Browser {
    pub process: Stat,
    pub argv: Argv,
    pub environment: Environment,
    pub profile: Option<Folder>,
    /// The known tool that made its profile.
    pub tool: Option<String>,
    /// The temp root that its profile is directly in.
    pub temp_root: Option<Root>,
}

pub fn prefixes(settings: &Settings) -> impl Iterator<Item = (&str, &str)> {
    let built_in = TOOLS.iter().flat_map(|(tool, prefixes)| prefixes.iter().map(move |prefix| (*tool, *prefix)));
    built_in.chain(
        settings
            .tools
            .iter()
            .flat_map(|tool| tool.prefixes.iter().map(|prefix| (tool.name.as_str(), prefix.0.as_str()))),
    )
}

pub fn tool_of<'a>(settings: &'a Settings, folder: &str) -> Option<&'a str> {
    prefixes(settings)
        .find(|(_, prefix)| folder.len() > prefix.len() && folder.starts_with(prefix))
        .map(|(tool, _)| tool)
}

impl Context {
    pub(super) fn browsers(&self) -> Fact<&Vec<Browser>> {
        cached(&self.browsers, || {
            let candidates = self.snapshot.named(|name| command::is_browser_name(name) && !name.contains("driver"))?;
            Ok(candidates.iter().filter_map(|process| self.describe(process, &candidates)).collect())
        })
    }

    fn describe(&self, process: &Stat, candidates: &[Stat]) -> Option<Browser> {
        let argv = process::argv(process.pid).ok().filter(|argv| !argv.is_empty() && !command::is_helper(argv))?;
        // A browser that is about to start a helper has, for a moment, a child with its own command line.
        if candidates.iter().any(|parent| {
            Some(parent.pid) == process.parent && process::argv(parent.pid).is_ok_and(|theirs| theirs == argv)
        }) {
            return None;
        }
        let environment = process::environment(process.pid).unwrap_or_default();
        let mut browser =
            Browser { process: process.clone(), argv, environment, profile: None, tool: None, temp_root: None };
        if let Some(named) = command::profile_of(process.pid, &browser.argv).pop() {
            browser.profile = Some(Folder { path: named.path.clone(), id: named.id, ..Folder::default() });
            self.recognise_profile(&mut browser, &named);
        }
        Some(browser)
    }

    fn recognise_profile(&self, browser: &mut Browser, named: &command::NamedFolder) -> Option<()> {
        let (parent, name) = (named.path.parent()?, named.path.file_name()?.to_str()?);
        if name.starts_with("mcp-")
            && parent.file_name().and_then(OsStr::to_str).is_some_and(|cache| cache.starts_with("ms-playwright"))
        {
            browser.tool = Some("Playwright MCP".to_owned());
            return None;
        }
        let tool = tool_of(&self.settings, name)?;
        let seen_by_it = |path: &Path| command::as_seen_by(browser.process.pid, path);
        // Chromium may have overwritten its environment; it still keeps its singleton socket under its TMPDIR.
        let socket_root = Dir::open(&seen_by_it(&named.path))
            .ok()
            .and_then(|dir| Some(profile::socket_folder(&dir)?.parent()?.to_owned()));
        let roots: Vec<PathBuf> = self
            .settings
            .places
            .temp_roots()
            .into_iter()
            .chain(browser.environment.path("TMPDIR"))
            .chain(socket_root)
            .collect();
        roots.iter().find(|root| *root == parent || real_path(root) == parent)?;
        let holds_profile =
            |root: &Root| named.id.is_none() || root.dir().meta(name).ok().flatten().map(|meta| meta.id) == named.id;
        let root = [parent.to_owned(), seen_by_it(parent)]
            .iter()
            .filter_map(|path| Root::temp(path).ok()?)
            .find(holds_profile)?;
        browser.profile = root.folder(name).ok()?.map(Folder::ephemeral).or(browser.profile.take());
        (browser.tool, browser.temp_root) = (Some(tool.to_owned()), Some(root));
        Some(())
    }
}

impl Browser {
    pub fn descends_from(&self, ancestor: &Stat) -> bool {
        process::ancestors(&self.process).any(|above| above.fingerprint() == ancestor.fingerprint())
    }
}
