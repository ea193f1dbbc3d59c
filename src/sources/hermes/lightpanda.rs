//! Hermes's records of the Lightpanda servers that it started.

use std::path::Path;

use super::{NAME, owners};
use crate::launch::{Cause, Command, Kind, Label, Launch, Main, Parts, Terms};
use crate::machine::{self, Entry, Pid, Trust, View};
use crate::sources::Survey;
use crate::sources::record_file::{self, Fields};

const FOLDER: &str = "cache/browser-use/lightpanda";

pub fn read(view: &View, home: &Path, survey: &mut Survey) {
    let path = home.join(FOLDER);
    survey.watch(&path, "");
    let Ok(Some(folder)) = survey.root(view, &path, Trust::DefaultModes) else { return };
    for name in survey.names(view, &folder.way).into_iter().flatten().filter(|name| name.ends_with(".json")) {
        let label = Label::of_record(NAME, Kind::Browser, folder.path.join(&name), Some(home));
        survey
            .launches
            .extend(record_file::launch(view, &folder, label, |label, file, it| describe(view, label, file, &it)));
    }
}

fn describe(view: &View, label: Label, file: &Entry, fields: &Fields) -> Result<Launch, String> {
    let (pid, start, port): (Pid, _, u16) = (fields.target("pid")?, fields.get("start_time")?, fields.get("port")?);
    let words = ["serve", "--host", "127.0.0.1", "--port", &port.to_string()].map(Into::into);
    let (server, owner) = (Main { pid, start, command: Command::Words(words.into()) }, fields.get("owner_pid")?);
    let log = file.path().with_extension("log");
    let log = log.file_name().and_then(|name| view.child(file.root(), name, machine::Kind::RegularFile).ok()?);
    let files = log.map(Entry::growing).into_iter().chain([file.clone()]).collect();
    let parts = Parts { main: Some(server), ports: vec![port], files, ..Parts::default() };
    let is_gone = parts.named_processes().all(|server| view.find(server) == Ok(None));
    let elsewhere = if is_gone { owners::in_containers(view, owner, file) } else { Ok(Vec::new()) };
    let terms = Terms {
        doubt: elsewhere.clone().err().map(Into::into),
        owners: [owners::bare(view, owner, file, start)].into_iter().chain(elsewhere.unwrap_or_default()).collect(),
        ..Terms::of(Cause::OwnerDead.because(format!("its owner (pid {owner}) is dead")))
    };
    Ok(Launch { label: Label { pid: Some(pid), ..label }, terms, parts })
}
