//! An owner of whom Hermes wrote nothing but the pid: no start time, and no namespace.

use crate::chromium::command;
use crate::launch::{Owner, Role, Start};
use crate::os::Fact;
use crate::os::fs::Meta;
use crate::os::process::{self, Pid, Ticks};
use crate::sources::{Context, daemons};

/// It is another process only if it started after its file was written. The wall clock can jump, so it must also
/// have started after what it launched.
pub fn here(pid: Pid, file: &Meta, launched: Option<Ticks>) -> Owner {
    let latest = daemons::latest_writer(file).max(launched.unwrap_or(Ticks(0)));
    Owner { role: Role::Owner, pid, start: Start::NoLaterThan(latest) }
}

/// With no process of the launch to show whose pids these are: this user's processes that have it in a container.
pub fn in_containers(pid: Pid, file: &Meta, context: &Context) -> Fact<Vec<Owner>> {
    let mut owners: Vec<Owner> = Vec::new();
    for (outer, _) in context.snapshot.inner_pids()?.iter().filter(|(_, inner)| *inner == pid) {
        // Chromium's sandbox makes namespaces too.
        let could_have_written = process::living(*outer)?.filter(|process| {
            process.start <= daemons::latest_writer(file)
                && !command::is_browser_name(&process.name)
                && process::user(process.pid).is_ok_and(|user| user == file.uid)
        });
        owners.extend(could_have_written.map(|process| Owner::exactly(process.fingerprint())));
    }
    Ok(owners)
}
