//! Hermes's records of the Lightpanda servers that it started.

use std::path::Path;

use super::{NAME, bare_owner};
use crate::launch::{Command, Launch, Reason};
use crate::os::fs::{Kind, Root};
use crate::sources::record_file::{self, Flaw, Record};
use crate::sources::{Context, Survey};

const FOLDER: &str = "cache/browser-use/lightpanda";

pub fn read(context: &Context, home: &Path, survey: &mut Survey) {
    let path = home.join(FOLDER);
    survey.watch(&path, "");
    let Ok(Some(folder)) = survey.trusted(&path, Root::with_default_modes(&path)) else { return };
    for name in survey.names(&folder, |name| name.ends_with(".json")).unwrap_or_default() {
        let Some(read) = record_file::read(&folder, &name) else { continue };
        let record = folder.path().join(&name);
        let mut launch = Launch::new(NAME, "browser", &record, Reason::OwnerDead.because("its owner is dead"));
        let log = folder
            .entry(Path::new(&name).with_extension("log"))
            .ok()
            .flatten()
            .filter(|log| log.meta().kind == Kind::RegularFile);
        launch.files.extend(log.map(|log| log.growing()));
        (launch.home, launch.record) = (Some(home.to_owned()), Some(record));
        let described = read.and_then(|record| {
            describe(&mut launch, record, context).map_err(|why| Flaw::Refused(record_file::bad_record(&name, why)))
        });
        if let Err(flaw) = described {
            launch.files.clear();
            flaw.apply(&mut launch);
        }
        survey.launches.push(launch);
    }
}

fn describe(launch: &mut Launch, Record { entry, fields }: Record, context: &Context) -> Result<(), String> {
    let (pid, start, owner) = (fields.target("pid")?, fields.start("start_time")?, fields.owner("owner_pid")?);
    let port =
        fields.optional("port", "a port", |port| u16::try_from(port.as_u64()?).ok())?.ok_or("`port` is missing")?;
    launch.set_main(
        pid,
        start,
        Command::Words(["serve", "--host", "127.0.0.1", "--port", &port.to_string()].map(str::to_owned).into()),
    );
    launch.owners.push(bare_owner::here(owner, entry.meta(), start));
    if launch.named_processes().all(|server| server.living() == Ok(None)) {
        match bare_owner::in_containers(owner, entry.meta(), context) {
            Ok(owners) => launch.owners.extend(owners),
            Err(unknown) => launch.object(unknown),
        }
    }
    launch.cause = Reason::OwnerDead.because(format!("its owner (pid {owner}) is dead"));
    launch.ports.push(port);
    launch.files.push(entry);
    Ok(())
}
