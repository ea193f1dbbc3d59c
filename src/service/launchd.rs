//! The plists under `launchd/`.

use std::path::{Path, PathBuf};

use plist::Value;

use super::{File, Invocation, Manager, Service, command};
use crate::os::fs::real_path;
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
        manager: Manager::Launchd,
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
    // Root runs only the path whose owners were checked.
    let lasting =
        service.home.as_ref().and_then(|_| outside_the_cellar(program.as_ref())?.into_os_string().into_string().ok());
    arguments.splice(..1, [lasting.as_ref().unwrap_or(program)].into_iter().chain(flags).cloned().map(Value::from));
    if let Some(log) = service.home.as_ref().map(|home| home.join("Library/Logs/reaper.log")) {
        job.insert("StandardErrorPath".to_owned(), log.display().to_string().into());
    }
    job.insert("EnvironmentVariables".to_owned(), Value::Dictionary(variables.iter().cloned().collect()));
    let mut xml = Vec::new();
    Value::from(job).to_writer_xml(&mut xml).map_err(|error| error.to_string())?;
    Ok(vec![File { path: service.path.clone(), content: format!("{}\n", String::from_utf8_lossy(&xml)) }])
}

/// Homebrew removes `Cellar/NAME/VERSION` after an upgrade, and points `opt/NAME` at the new one.
fn outside_the_cellar(program: &Path) -> Option<PathBuf> {
    let cellar = program.ancestors().find(|folder| folder.ends_with("Cellar"))?;
    let mut parts = program.strip_prefix(cellar).ok()?.iter();
    let (name, _version) = (parts.next()?, parts.next()?);
    // On Intel the Cellar may lie in the prefix's `Homebrew`.
    let mut links =
        cellar.ancestors().skip(1).take(2).map(|prefix| prefix.join("opt").join(name).join(parts.as_path()));
    links.find(|link| real_path(link) == program)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use std::process::{Command, Stdio};

    #[test]
    fn an_agent_runs_homebrews_link_while_that_leads_to_this_program() {
        let folder = tempfile::tempdir().unwrap();
        let prefix = real_path(folder.path());
        for made in ["Cellar/reaper/1/bin", "Cellar/reaper/2/bin", "Homebrew/Cellar/other/1/bin", "opt"] {
            std::fs::create_dir_all(prefix.join(made)).unwrap();
        }
        std::os::unix::fs::symlink("../Cellar/reaper/2", prefix.join("opt/reaper")).unwrap();
        std::os::unix::fs::symlink("../Homebrew/Cellar/other/1", prefix.join("opt/other")).unwrap();
        let home = Some(Path::new("/h"));
        for (home, keg, named) in [
            (home, "Cellar/reaper/2", "opt/reaper"),
            (home, "Homebrew/Cellar/other/1", "opt/other"),
            (home, "Cellar/reaper/1", "Cellar/reaper/1"),
            (None, "Cellar/reaper/2", "Cellar/reaper/2"),
        ] {
            let [program, named] = [keg, named].map(|keg| prefix.join(keg).join("bin/reaper"));
            std::fs::write(&program, "").unwrap();
            let plist = files(&service(home), &Invocation::new(&program, &[], &[]).unwrap()).unwrap().remove(0).content;
            assert!(plist.contains(&format!("<string>{}</string>", named.display())), "{plist}");
        }
    }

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
