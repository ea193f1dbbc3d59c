//! The plists under `launchd/`.

use std::path::Path;

use plist::Value;

use super::{File, Invocation, Service, command};
use crate::os::host;

const AGENT: &[u8] = include_bytes!("../../launchd/orphan-reaper.agent.plist");
const DAEMON: &[u8] = include_bytes!("../../launchd/orphan-reaper.daemon.plist");

pub fn service(home: Option<&Path>) -> Service {
    let (label, domain, dir) = match home {
        Some(home) => ("orphan-reaper.agent", format!("gui/{}", host::uid()), home.join("Library/LaunchAgents")),
        None => ("orphan-reaper.daemon", "system".to_owned(), "/Library/LaunchDaemons".into()),
    };
    let (path, target) = (dir.join(format!("{label}.plist")), format!("{domain}/{label}"));
    Service {
        home: home.map(Path::to_owned),
        packaged: None,
        has_manager: true,
        query: command(&["launchctl", "print", &target]),
        start: vec![command(&["launchctl", "bootstrap", &domain, &path.to_string_lossy()])],
        stop: command(&["launchctl", "bootout", &target]),
        reload: Vec::new(),
        path,
    }
}

pub fn files(service: &Service, Invocation { program, flags, variables }: &Invocation) -> Result<Vec<File>, String> {
    let shipped = Value::from_reader_xml(if service.home.is_some() { AGENT } else { DAEMON });
    let mut job = shipped.ok().and_then(Value::into_dictionary).expect("the shipped plist is a dictionary");
    let arguments = job["ProgramArguments"].as_array_mut().expect("the shipped plist has arguments");
    arguments.splice(..1, [program].into_iter().chain(flags).cloned().map(Value::from));
    if let Some(log) = service.home.as_ref().map(|home| home.join("Library/Logs/reaper.log")) {
        job.insert("StandardErrorPath".to_owned(), log.display().to_string().into());
    }
    job.insert("EnvironmentVariables".to_owned(), Value::Dictionary(variables.iter().cloned().collect()));
    let mut xml = Vec::new();
    Value::from(job).to_writer_xml(&mut xml).map_err(|error| error.to_string())?;
    Ok(vec![File { path: service.path.clone(), content: format!("{}\n", String::from_utf8_lossy(&xml)) }])
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use std::process::{Command, Stdio};

    #[test]
    fn a_filled_plist_parses_and_gives_back_each_word() {
        let flags = ["--home".into(), "/é\"'".into()];
        let words = Invocation::new("/a & b/<reaper>".as_ref(), &flags, &[("TMPDIR", "/t&".into())]).unwrap();
        for (home, expected) in [
            (Some(Path::new("/h&")), "['daemon'] /h&/Library/Logs/reaper.log"),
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
                .write_all(files(&service(home), &words).unwrap()[0].content.as_bytes())
                .unwrap();
            let printed = String::from_utf8(python.wait_with_output().unwrap().stdout).unwrap();
            assert_eq!(printed.trim(), format!("/a & b/<reaper> --home /é\"' /t& {expected}"));
        }
    }
}
