//! Whether a process that a record names is still the one that it meant.

use itertools::Itertools;

use crate::launch::{Command, Launch, Main, Owner, Start};
use crate::machine::{Fact, Fingerprint, Stat, Unknown, View};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Presence {
    Alive(Stat),
    Dead,
    /// Its pid is another's.
    Replaced,
}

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

/// A time namespace shifts the start times that are read in it. So another start time shows another process only if
/// it is a later one, and no shifted clock is in sight.
pub fn presence(view: &View, owner: &Owner) -> Fact<Presence> {
    let Some(process) = view.living(owner.pid)? else { return Ok(Presence::Dead) };
    if owner.could_be(&process, view.host.start_slack) {
        return Ok(Presence::Alive(process));
    }
    if let Start::Exactly(recorded) | Start::MaybeMisread(recorded) = owner.start
        && (process.start < recorded || view.clock_offset(owner.pid)? != 0 || view.clock_offset(view.host.reaper)? != 0)
    {
        return Err(Unknown(format!(
            "the start time of pid {} may have been recorded in another time namespace",
            owner.pid
        )));
    }
    Ok(Presence::Replaced)
}

/// A process that may be signalled must have exactly its recorded start time.
pub fn living(view: &View, process: Fingerprint) -> Fact<Option<Stat>> {
    presence(view, &Owner::exactly(process))?;
    view.find(process)
}

pub fn of(view: &View, launch: &Launch) -> Fact<Identity> {
    let Some(Main { pid, start, command }) = &launch.parts.main else { return Ok(Identity::Absent) };
    let recorded =
        Owner { start: start.map_or(Start::Unrecorded, Start::Exactly), pid: *pid, role: crate::launch::Role::Owner };
    let Presence::Alive(main) = presence(view, &recorded)? else { return Ok(Identity::Gone) };
    // Where start times drift, a near miss is neither the same process nor another.
    if Some(main.start) != *start {
        return Ok(Identity::Unfingerprinted);
    }
    match compare(view, &main, command) {
        Ok(None) => Ok(Identity::Verified(main)),
        // What differs may have been read after it had exited.
        _ if view.stat_again(*pid)?.is_none_or(|now| now.zombie || now.start != main.start) => Ok(Identity::Gone),
        differs => Ok(differs?.unwrap_or(Identity::OtherCommand)),
    }
}

/// How the process differs from what was recorded, if it does.
fn compare(view: &View, main: &Stat, command: &Command) -> Fact<Option<Identity>> {
    if view.user(main.pid)? != view.host.uid {
        return Ok(Some(Identity::OtherUser));
    }
    let argv = view.argv(main.pid)?;
    let matches = match command {
        Command::Any => true,
        _ if argv.is_empty() => return Err(Unknown(format!("process {} shows no command line", main.pid))),
        Command::Words(wanted) => argv.words().collect_vec().windows(wanted.len()).any(|run| run == wanted),
        Command::Profile(profile) => view.profiles_of(main.pid)?.iter().any(|named| named.is(profile)),
    };
    Ok((!matches).then_some(Identity::OtherCommand))
}
