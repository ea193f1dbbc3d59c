//! Where else a folder can be seen: a container has it as a volume under another name.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::os::column::column;
use crate::os::process::{Mount, Pid, mount_table_id, mounts};
use crate::os::{Fact, Unknown, visible};

/// Each distinct table of mounts on the machine, with a process that sees it.
#[derive(Default, Serialize, Deserialize)]
pub struct Mounts {
    pub(super) own: Vec<Mount>,
    pub(super) others: Vec<(Pid, Vec<Mount>)>,
}

impl Mounts {
    pub(super) fn read() -> Fact<Self> {
        let viewers = column("mounts", mount_table_id)?.into_iter().map(|(pid, table)| (table, pid)).into_group_map();
        let mut others: Vec<(Pid, Vec<Mount>)> = Vec::new();
        for pids in viewers.into_values().filter(|pids| !pids.contains(&Pid::own())) {
            let tables = pids.into_iter().map(|pid| visible("the mounts", mounts(pid).map(|table| (pid, table))));
            others.extend(tables.flatten_ok().next().transpose()?);
        }
        Ok(Self { own: mounts(Pid::own()).map_err(|error| Unknown::reading("the mounts", error))?, others })
    }

    /// Every mount that shows `folder` or a part of it.
    pub fn showing<'a>(&'a self, folder: &Path) -> Vec<Sight<'a>> {
        let above = self.own.iter().filter(|mount| folder.starts_with(&mount.place) && folder != mount.place);
        let Some(home) = above.max_by_key(|mount| mount.place.as_os_str().len()) else { return Vec::new() };
        let on_device = home.root.join(folder.strip_prefix(&home.place).unwrap_or(folder));
        let own = self.own.iter().map(|mount| (None, mount));
        let others = self.others.iter().flat_map(|(pid, table)| table.iter().map(|mount| (Some(*pid), mount)));
        let sight = |(viewer, mount): (Option<Pid>, &'a Mount)| {
            let root = Some(&mount.root).filter(|_| mount.device == home.device);
            if root.is_some_and(|root| root.starts_with(&on_device))
                || mount.layers.iter().any(|it| it.starts_with(folder))
            {
                return Some(Sight::Mounted(viewer, &mount.place));
            }
            Some(Sight::At(mount.place.join(on_device.strip_prefix(root?).ok()?)))
        };
        own.chain(others).filter_map(sight).collect()
    }
}

pub enum Sight<'a> {
    /// It, or a part of it, is mounted at this place; with who sees it there, unless we do.
    Mounted(Option<Pid>, &'a Path),
    /// A folder above it is mounted, which gives it this path for somebody.
    At(PathBuf),
}
