//! Which files each other process has open, has mapped, or runs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::by_folder::ByFolder;
use crate::os::process::{self, Pid};
use crate::os::snapshot::Snapshot;
use crate::os::{Fact, Unknown};

/// Three columns, so that one that is closed to us or stuck does not hide a process from the others.
pub fn index(snapshot: &Snapshot) -> Fact<ByFolder> {
    let own = Pid::own();
    let own_name = process::name(own).map_err(|error| Unknown::reading("reaper's own name", error))?;
    let open = snapshot.column("open files", move |pid: Pid| {
        let files = process::open_files(pid)?;
        // Another sweep opens the folder itself, only to judge it.
        Ok(Some(if process::name(pid)? == own_name { folders_of(files) } else { files }))
    })?;
    let mapped = snapshot.column("mapped files", |pid: Pid| Ok(Some(folders_of(process::mapped_files(pid)?))))?;
    // An interpreter reads its script and closes it.
    let scripts = snapshot.column("script", |pid: Pid| {
        Ok(Some(folders_of(process::argv(pid)?.words().take(2).map(PathBuf::from).collect())))
    })?;
    Ok(ByFolder::of([open, mapped, scripts].into_iter().flatten().filter(|(pid, _)| *pid != own).collect()))
}

fn folders_of(files: Vec<PathBuf>) -> Vec<PathBuf> {
    let folders: HashSet<&Path> = files.iter().filter_map(|file| file.parent()).collect();
    folders.into_iter().map(Path::to_owned).collect()
}
