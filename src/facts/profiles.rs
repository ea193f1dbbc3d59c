//! Which processes name which folder as their `--user-data-dir`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::by_folder::ByFolder;
use crate::chromium::command::{self, NamedFolder};
use crate::launch::Folder;
use crate::os::fs::FileId;
use crate::os::process::{self, Pid};
use crate::os::{Fact, patience, snapshot};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProfileUser {
    pub pid: Pid,
    pub is_helper: bool,
}

#[derive(Default)]
pub struct Profiles {
    by_id: HashMap<FileId, Vec<ProfileUser>>,
    by_path: HashMap<PathBuf, Vec<(Option<FileId>, ProfileUser)>>,
    /// By each folder above the profile.
    by_parents: ByFolder,
}

impl Profiles {
    pub fn of(pids: &[Pid]) -> Fact<Self> {
        let with_a_profile = |pid: Pid| Ok(Some(process::argv(pid)?).filter(|argv| argv.has("--user-data-dir")));
        let naming = snapshot::column(pids, "command line", with_a_profile)?;
        // Somebody's profile may lie on a mount that hangs; it is then no folder that we could reach either.
        let look_ups = naming.iter().map(|(pid, argv)| (format!("profile of {pid}"), (*pid, argv.clone()))).collect();
        let resolved = patience::map(look_ups, 1, patience::READING / 3, |(pid, argv)| command::profile_of(pid, &argv));
        let mut profiles = Self::default();
        let mut parents: Vec<(Pid, Vec<PathBuf>)> = Vec::new();
        for ((pid, argv), folders) in naming.iter().zip(resolved) {
            let user = ProfileUser { pid: *pid, is_helper: command::is_helper(argv) };
            let as_written = || {
                argv.readings("--user-data-dir")
                    .iter()
                    .map(|path| NamedFolder { path: path.into(), id: None })
                    .collect()
            };
            for NamedFolder { path, id } in folders.unwrap_or_else(as_written) {
                id.into_iter().for_each(|id| profiles.by_id.entry(id).or_default().push(user));
                parents.extend(path.parent().map(|parent| (*pid, vec![parent.to_owned()])));
                profiles.by_path.entry(path).or_default().push((id, user));
            }
        }
        Ok(Self { by_parents: ByFolder::of(parents), ..profiles })
    }

    pub fn users(&self, folder: &Folder) -> Vec<ProfileUser> {
        let by_id = folder.id.and_then(|id| self.by_id.get(&id)).into_iter().flatten().copied();
        let by_path = self.by_path.get(&folder.path).into_iter().flatten();
        let unresolved = by_path.filter(|(id, _)| id.is_none() || folder.id.is_none()).map(|(_, user)| *user);
        by_id.chain(unresolved).collect()
    }

    /// The processes whose profile lies somewhere inside `folder`.
    pub fn users_within(&self, folder: &Path) -> &[Pid] {
        self.by_parents.within(folder)
    }
}
