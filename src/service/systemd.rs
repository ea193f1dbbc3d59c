//! The units under `systemd/`.

use std::path::Path;

use super::{File, Invocation, Manager, Service, command};
use crate::config::Places;
use crate::os::fs::Meta;

const UNIT: &str = "reaper.service";
const SHIPPED_START: &str = "ExecStart=/usr/bin/reaper";
const USER_FILES: &[(&str, &str)] = &[(UNIT, include_str!("../../systemd/user/reaper.service"))];
/// A relative name is in the folder of units.
const SYSTEM_FILES: &[(&str, &str)] = &[
    (UNIT, include_str!("../../systemd/reaper.service")),
    ("reaper-sweep.service", include_str!("../../systemd/reaper-sweep.service")),
    ("reaper-sweep.timer", include_str!("../../systemd/reaper-sweep.timer")),
    ("/usr/local/lib/systemd/catalog/reaper.catalog", include_str!("../../packaging/reaper.catalog")),
];

pub fn service(user: Option<&Places>) -> Service {
    let manager: &[&str] = if user.is_some() { &["systemctl", "--user"] } else { &["systemctl"] };
    let systemctl = |words: &[&str]| command(&[manager, words].concat());
    let dir = user.map_or_else(|| "/etc/systemd/system".into(), |places| places.config_home().join("systemd/user"));
    let mut service = Service {
        home: user.map(|places| places.home.clone()),
        path: dir.join(UNIT),
        packaged: Some(Path::new("/usr/lib/systemd").join(if user.is_some() { "user" } else { "system" }).join(UNIT)),
        manager: Manager::Systemd,
        has_manager: Meta::of(Path::new("/run/systemd/system")).is_ok(),
        query: systemctl(&["is-active", "--quiet", UNIT]),
        start: vec![systemctl(&["enable", UNIT]), systemctl(&["restart", UNIT])],
        stop: systemctl(&["disable", "--now", UNIT]),
        reload: vec![systemctl(&["daemon-reload"])],
    };
    if user.is_none() {
        service.stop.push("reaper-sweep.timer".to_owned());
        service.reload.push(command(&["journalctl", "--update-catalog"]));
    }
    service
}

pub fn files(service: &Service, Invocation { program, flags, variables }: &Invocation) -> Result<Vec<File>, String> {
    if program.contains(['"', '\'', '\\']) {
        return Err(format!("systemd cannot run {program}: its path has a quote or a backslash"));
    }
    // `$` is expanded in arguments only.
    let flags: String = flags.iter().map(|flag| format!(" {}", quote(&flag.replace('$', "$$")))).collect();
    let variables: String =
        variables.iter().map(|(name, value)| format!("Environment={}\n", quote(&format!("{name}={value}")))).collect();
    let fill = |line: &str| match line.strip_prefix(SHIPPED_START) {
        Some(command) => format!("{variables}ExecStart={}{command}{flags}\n", quote(program)),
        None => format!("{line}\n"),
    };
    let file = |(name, shipped): &(&str, &str)| File {
        path: service.path.with_file_name(name),
        content: shipped.lines().map(fill).collect(),
    };
    Ok(if service.home.is_some() { USER_FILES } else { SYSTEM_FILES }.iter().map(file).collect())
}

fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-=".contains(c)) {
        return word.to_owned();
    }
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}
