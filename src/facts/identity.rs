//! Whether the process that a record names is still the one that it meant.

use std::ffi::OsStr;

use crate::chromium::command;
use crate::launch::{Command, Launch};
use crate::os::process::{self, Stat};
use crate::os::{Fact, Unknown, host};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    /// The launch names no main process.
    Absent,
    /// Dead, or its pid is another's.
    Gone,
    Unfingerprinted,
    OtherUser,
    OtherCommand,
    Verified(Stat),
}

pub fn of(launch: &Launch) -> Fact<Identity> {
    let Some(main) = &launch.main else { return Ok(Identity::Absent) };
    let Some(stat) = process::living(main.pid)? else { return Ok(Identity::Gone) };
    let Some(start) = main.start else { return Ok(Identity::Unfingerprinted) };
    if stat.start != start {
        // Where start times drift, a near miss is neither the same process nor another.
        let near_miss = stat.start.is_near(start);
        return Ok(if near_miss { Identity::Unfingerprinted } else { Identity::Gone });
    }
    let read = process::user(main.pid).and_then(|user| Ok((user, process::argv(main.pid)?)));
    if stat.fingerprint().living()?.is_none() {
        return Ok(Identity::Gone);
    }
    let (user, argv) = read.map_err(|error| Unknown::reading(format_args!("process {}", main.pid), error))?;
    if user != host::uid() {
        return Ok(Identity::OtherUser);
    }
    let matches = match &main.command {
        Command::Any => true,
        _ if argv.is_empty() => return Err(Unknown(format!("process {} shows no command line", main.pid))),
        Command::Words(wanted) => argv
            .words()
            .collect::<Vec<&OsStr>>()
            .windows(wanted.len())
            .any(|run| run.iter().copied().eq(wanted.iter().map(String::as_str))),
        Command::Profile => launch.folders.first().is_some_and(|folder| {
            command::profile_of(main.pid, &argv).iter().any(|named| named.is(&folder.path, folder.id))
        }),
    };
    Ok(if matches { Identity::Verified(stat) } else { Identity::OtherCommand })
}
