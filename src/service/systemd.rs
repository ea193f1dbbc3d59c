//! The units under `systemd/`.

use std::path::{Path, PathBuf};

use super::{Commands, File, Manager, Words};
use crate::config::Places;
use crate::os::fs::Meta;

const UNIT: &str = "reaper.service";
const SHIPPED_START: &str = "ExecStart=/usr/bin/reaper";
const USER_UNITS: [(&str, &str); 1] = [(UNIT, include_str!("../../systemd/user/reaper.service"))];
const SYSTEM_UNITS: [(&str, &str); 3] = [
    (UNIT, include_str!("../../systemd/reaper.service")),
    ("reaper-sweep.service", include_str!("../../systemd/reaper-sweep.service")),
    ("reaper-sweep.timer", include_str!("../../systemd/reaper-sweep.timer")),
];
const CATALOG: (&str, &str) =
    ("/usr/local/lib/systemd/catalog/reaper.catalog", include_str!("../../packaging/reaper.catalog"));

pub struct Systemd {
    dir: PathBuf,
    is_user: bool,
}

impl Systemd {
    pub fn new(user: Option<&Places>) -> Self {
        Self {
            dir: user.map_or_else(|| "/etc/systemd/system".into(), |places| places.config_home().join("systemd/user")),
            is_user: user.is_some(),
        }
    }

    fn systemctl(&self, words: &[&str]) -> Vec<String> {
        ["systemctl"]
            .iter()
            .chain(self.is_user.then_some(&"--user"))
            .chain(words)
            .map(|word| (*word).to_owned())
            .collect()
    }

    fn update_catalog(&self) -> Option<Vec<String>> {
        (!self.is_user).then(|| vec!["journalctl".to_owned(), "--update-catalog".to_owned()])
    }
}

impl Manager for Systemd {
    fn files(&self, words: &Words<'_>) -> Result<Vec<File>, String> {
        if words.program.contains(['"', '\'', '\\']) {
            return Err(format!("systemd cannot run {}: its path has a quote or a backslash", words.program));
        }
        // `$` is expanded in arguments only.
        let flags: String = words.flags.iter().map(|flag| format!(" {}", quote(&flag.replace('$', "$$")))).collect();
        let variables: String = words
            .variables
            .iter()
            .map(|(name, value)| format!("Environment={}\n", quote(&format!("{name}={value}"))))
            .collect();
        let fill = |line: &str| match line.strip_prefix(SHIPPED_START) {
            Some(command) => format!("{variables}ExecStart={}{command}{flags}\n", quote(words.program)),
            None => format!("{line}\n"),
        };
        let units: &[(&str, &str)] = if self.is_user { &USER_UNITS } else { &SYSTEM_UNITS };
        let units = units
            .iter()
            .map(|(name, unit)| File { path: self.dir.join(name), content: unit.lines().map(fill).collect() });
        Ok(units
            .chain((!self.is_user).then(|| File { path: CATALOG.0.into(), content: CATALOG.1.to_owned() }))
            .collect())
    }

    fn places(&self) -> Vec<PathBuf> {
        vec![
            self.dir.join(UNIT),
            Path::new("/usr/lib/systemd").join(if self.is_user { "user" } else { "system" }).join(UNIT),
        ]
    }

    fn is_running(&self) -> bool {
        Meta::of(Path::new("/run/systemd/system")).is_ok()
    }

    fn query(&self) -> Vec<String> {
        self.systemctl(&["is-active", "--quiet", UNIT])
    }

    fn activation(&self) -> Commands {
        self.forgetting()
            .into_iter()
            .chain([self.systemctl(&["enable", UNIT]), self.systemctl(&["restart", UNIT])])
            .collect()
    }

    fn deactivation(&self) -> Commands {
        let timer = (!self.is_user).then_some("reaper-sweep.timer");
        vec![self.systemctl(&["disable", "--now", UNIT].into_iter().chain(timer).collect::<Vec<&str>>())]
    }

    fn forgetting(&self) -> Commands {
        [self.systemctl(&["daemon-reload"])].into_iter().chain(self.update_catalog()).collect()
    }
}

fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-=".contains(c)) {
        return word.to_owned();
    }
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}
