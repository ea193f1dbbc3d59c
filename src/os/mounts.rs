//! Where else a folder can be seen: a container has it as a volume under another name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::platform::process::{mount_table_id, mounts};
use super::process::Pid;
use super::snapshot::Snapshot;
use super::{Fact, Unknown, is_exhaustion};

/// Its paths are spelled as the kernel lists them.
pub struct Mount {
    pub device: String,
    /// The folder of that device that is shown.
    pub root: PathBuf,
    pub place: PathBuf,
}

/// Each distinct table of mounts on the machine, with a process that sees it.
pub struct Mounts {
    own: Vec<Mount>,
    others: Vec<(Pid, Vec<Mount>)>,
}

impl Mounts {
    pub fn read(snapshot: &Snapshot) -> Fact<Self> {
        let unknown = |error: std::io::Error| Unknown::reading("the mounts", error);
        let mut viewers: HashMap<u64, Vec<Pid>> = HashMap::new();
        for (pid, table) in snapshot.column("mounts", mount_table_id)? {
            viewers.entry(table).or_default().push(pid);
        }
        viewers.retain(|_, pids| !pids.contains(&Pid::own()));
        let mut others: Vec<(Pid, Vec<Mount>)> = Vec::new();
        for pids in viewers.into_values() {
            let mut tables = pids.into_iter().map(|pid| mounts(pid).map(|table| (pid, table)));
            others.extend(
                tables.find(|table| table.as_ref().err().is_none_or(is_exhaustion)).transpose().map_err(unknown)?,
            );
        }
        Ok(Self { own: mounts(Pid::own()).map_err(unknown)?, others })
    }

    /// A place at which `folder`, or a part of it, is mounted; with who sees it there, unless we do.
    pub fn showing(&self, folder: &Path) -> Option<(Option<Pid>, &Path)> {
        let folder = as_listed(folder);
        let above = self.own.iter().filter(|mount| folder.starts_with(&mount.place));
        let home = above.max_by_key(|mount| mount.place.as_os_str().len())?;
        let on_device = home.root.join(folder.strip_prefix(&home.place).ok()?);
        let own = self.own.iter().map(|mount| (None, mount));
        let others = self.others.iter().flat_map(|(pid, table)| table.iter().map(|mount| (Some(*pid), mount)));
        let mut showing =
            own.chain(others).filter(|(_, mount)| mount.device == home.device && mount.root.starts_with(&on_device));
        showing.next().map(|(viewer, mount)| (viewer, mount.place.as_path()))
    }
}

fn as_listed(path: &Path) -> PathBuf {
    let escape = |c: char| if " \t\n\\".contains(c) { format!("\\{:03o}", c as u32) } else { c.to_string() };
    path.to_string_lossy().chars().map(escape).collect::<String>().into()
}
