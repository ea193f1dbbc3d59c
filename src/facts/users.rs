//! Who uses the folders of a launch whose own processes are gone.

use std::io;
use std::time::Duration;

use super::{Census, Outsider};
use crate::chromium::profile::{self, SingletonLock};
use crate::launch::{Folder, Launch};
use crate::os::process::{self, Pid};
use crate::os::{Fact, Unknown, host};

/// File times and start times come from different clocks.
const CLOCK_MARGIN: Duration = Duration::from_secs(2);

pub fn users_of(launch: &Launch, census: &Census) -> Fact<Vec<Outsider>> {
    let mut users: Vec<Outsider> = Vec::new();
    for folder in &launch.folders {
        let mut uses: Vec<(Option<Pid>, &str)> = Vec::new();
        uses.extend(
            census.profiles()?.users(folder).iter().map(|user| (Some(user.pid), "has the folder as its profile")),
        );
        let all = |pids: &[Pid], does: &'static str| pids.iter().map(|&pid| (Some(pid), does)).collect::<Vec<_>>();
        uses.extend(all(census.profiles()?.users_within(&folder.path), "has its profile in the folder"));
        uses.extend(all(census.visitors(&folder.path)?, "has its working directory in the folder"));
        if folder.reusable {
            uses.extend(all(census.openers(&folder.path)?, "runs or has open a file in the folder"));
            uses.extend(all(&census.binders(&folder.path)?, "has a socket in the folder"));
            users.extend(census.mounts()?.showing(&folder.path).map(|(viewer, place)| match viewer {
                Some(_) => Outsider::new(viewer, format_args!("has the folder mounted at {}", place.display())),
                None => Outsider { pid: None, doing: format!("the folder is mounted at {}", place.display()) },
            }));
        }
        let (holders, lock) = read_locks(folder).map_err(|error| Unknown::reading(folder.path.display(), error))?;
        uses.extend(holders.into_iter().map(|holder| (holder, "holds the profile's locks")));
        match lock.filter(|_| !folder.foreign) {
            // The launch's own lock, whatever has its pid now.
            Some(lock)
                if launch.main.as_ref().is_some_and(|main| main.pid == lock.pid) && lock.host == host::name() => {}
            Some(lock) if lock.host != host::name() => {
                users.push(Outsider {
                    pid: None,
                    doing: format!("the profile is locked by pid {} on the host {}", lock.pid, lock.host),
                });
            }
            Some(lock) if could_have_written(&lock)? => {
                uses.push((Some(lock.pid), "is named by the profile's SingletonLock"))
            }
            _ => {}
        }
        for (pid, does) in uses {
            if pid.is_none_or(|pid| process::living(pid) != Ok(None)) {
                users.push(Outsider::new(pid, does));
            }
        }
    }
    Ok(users)
}

fn read_locks(folder: &Folder) -> io::Result<(Vec<Option<Pid>>, Option<SingletonLock>)> {
    let read = || match folder.open()? {
        Some(dir) => Ok((profile::lock_holders(&dir)?, profile::singleton_lock(&dir)?)),
        None => Ok((Vec::new(), None)),
    };
    // A folder that its own user cannot enter is no running browser's.
    read().or_else(
        |error: io::Error| {
            if error.kind() == io::ErrorKind::PermissionDenied { Ok((Vec::new(), None)) } else { Err(error) }
        },
    )
}

/// A process that started after the lock was written only has a reused pid.
fn could_have_written(lock: &SingletonLock) -> Fact<bool> {
    Ok(process::living(lock.pid)?.is_some_and(|named| named.start.elapsed() + CLOCK_MARGIN >= lock.age))
}
