//! The plists under `launchd/`.

use std::path::PathBuf;

use super::{Commands, File, Manager, Words};
use crate::config::Places;
use crate::os::host;

const SHIPPED_PROGRAM: &str = "<string>/usr/local/bin/reaper</string>";
const AGENT: (&str, &str) = ("orphan-reaper.agent", include_str!("../../launchd/orphan-reaper.agent.plist"));
const DAEMON: (&str, &str) = ("orphan-reaper.daemon", include_str!("../../launchd/orphan-reaper.daemon.plist"));

pub struct Launchd {
    /// The user's, for an agent.
    home: Option<PathBuf>,
}

impl Launchd {
    pub fn new(user: Option<&Places>) -> Self {
        Self { home: user.map(|places| places.home.clone()) }
    }

    fn shipped(&self) -> (&'static str, &'static str) {
        if self.home.is_some() { AGENT } else { DAEMON }
    }

    fn path(&self) -> PathBuf {
        let dir = self
            .home
            .as_ref()
            .map_or_else(|| "/Library/LaunchDaemons".into(), |home| home.join("Library/LaunchAgents"));
        dir.join(format!("{}.plist", self.shipped().0))
    }

    fn domain(&self) -> String {
        if self.home.is_some() { format!("gui/{}", host::uid()) } else { "system".to_owned() }
    }

    fn on_service(&self, verb: &str) -> Vec<String> {
        vec!["launchctl".to_owned(), verb.to_owned(), format!("{}/{}", self.domain(), self.shipped().0)]
    }
}

impl Manager for Launchd {
    fn files(&self, words: &Words<'_>) -> Result<Vec<File>, String> {
        let string = |text: &str| {
            format!("<string>{}</string>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
        };
        let start: Vec<String> = [words.program].iter().chain(&words.flags).map(|word| string(word)).collect();
        let variables: String =
            words.variables.iter().map(|(name, value)| format!("\t\t<key>{name}</key>{}\n", string(value))).collect();
        let log = self.home.as_ref().map(|home| string(&home.join("Library/Logs/reaper.log").to_string_lossy()));
        let log = log.map_or_else(String::new, |log| format!("\t<key>StandardErrorPath</key>\n\t{log}\n"));
        let ending =
            format!("{log}\t<key>EnvironmentVariables</key>\n\t<dict>\n{variables}\t</dict>\n</dict>\n</plist>");
        let content =
            self.shipped().1.replace("</dict>\n</plist>", &ending).replacen(SHIPPED_PROGRAM, &start.join("\n\t\t"), 1);
        Ok(vec![File { path: self.path(), content }])
    }

    fn places(&self) -> Vec<PathBuf> {
        vec![self.path()]
    }

    fn is_running(&self) -> bool {
        true
    }

    fn query(&self) -> Vec<String> {
        self.on_service("print")
    }

    /// launchd reads a plist only when it is bootstrapped, and refuses to do that twice.
    fn activation(&self) -> Commands {
        let bootstrap = vec![
            "launchctl".to_owned(),
            "bootstrap".to_owned(),
            self.domain(),
            self.path().to_string_lossy().into_owned(),
        ];
        self.deactivation().into_iter().chain([bootstrap]).collect()
    }

    fn deactivation(&self) -> Commands {
        host::run(&self.query()).ok().map(|()| self.on_service("bootout")).into_iter().collect()
    }

    fn forgetting(&self) -> Commands {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use std::process::{Command, Stdio};

    #[test]
    fn a_filled_plist_parses_and_gives_back_each_word() {
        let words =
            Words { program: "/a & b/<reaper>", flags: vec!["--home", "/é\"'"], variables: vec![("TMPDIR", "/t&")] };
        for (home, expected) in [
            (Some("/h&".into()), "['daemon'] /h&/Library/Logs/reaper.log"),
            (None, "['daemon', '--all-users'] /var/log/reaper.log"),
        ] {
            let script = "import plistlib, sys; p = plistlib.loads(sys.stdin.buffer.read()); a = p['ProgramArguments']\n\
                          print(*a[:3], p['EnvironmentVariables']['TMPDIR'], a[3:], p['StandardErrorPath'])";
            let mut python = Command::new("python3")
                .args(["-X", "utf8", "-c", script])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            python
                .stdin
                .take()
                .unwrap()
                .write_all(Launchd { home }.files(&words).unwrap()[0].content.as_bytes())
                .unwrap();
            let printed = String::from_utf8(python.wait_with_output().unwrap().stdout).unwrap();
            assert_eq!(printed.trim(), format!("/a & b/<reaper> --home /é\"' /t& {expected}"));
        }
    }
}
