//! Whether the system service can write the metrics. It is root without the right to override a folder's mode.

use std::io::ErrorKind;
use std::path::Path;

use crate::os::account;
use crate::os::fs::{Meta, real_path};
use crate::text::shell_word;

/// By the units' `ProtectSystem=full`.
const READ_ONLY: [&str; 4] = ["/usr", "/boot", "/efi", "/etc"];
const ENTER: u32 = 0o1;
const WRITE: u32 = 0o2;

/// What keeps it from replacing `file`, and the command that mends that. Access lists and drop-ins are not read.
pub fn obstacle(file: &Path) -> Option<(String, String)> {
    let folder = real_path(file.parent()?);
    if let Some(top) = READ_ONLY.iter().find(|top| folder.starts_with(top)) {
        let fix = "sudoedit /etc/reaper/config.toml   # choose a folder under /var";
        return Some((format!("its unit mounts {top} read-only"), fix.to_owned()));
    }
    Vec::from_iter(folder.ancestors()).into_iter().rev().find_map(|step| {
        let (wanted, path) = (if step == folder { ENTER | WRITE } else { ENTER }, shell_word(step));
        let meta = match Meta::of(step) {
            Ok(meta) if roots_rights(&meta) & wanted == wanted => return None,
            Ok(meta) => meta,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Some((format!("only root can check {}", step.display()), "sudo reaper doctor".to_owned()));
            }
            Err(error) => {
                return Some((
                    format!("{}: {error}", step.display()),
                    format!("sudo install -d {}", shell_word(&folder)),
                ));
            }
        };
        let letters = if step == folder { "wx" } else { "x" };
        let fix = match meta.uid {
            0 => format!("sudo chmod u+{letters} {path}"),
            _ if step != folder && meta.gid != 0 => format!("sudo chmod o+x {path}"),
            _ => format!("sudo chgrp 0 {path} && sudo chmod g+{letters} {path}"),
        };
        let (owner, mode) = (account::name_of(meta.uid), meta.mode & 0o7777);
        Some((format!("{} belongs to {owner}, with the mode {mode:04o}", step.display()), fix))
    })
}

fn roots_rights(meta: &Meta) -> u32 {
    match (meta.uid, meta.gid) {
        (0, _) => meta.mode >> 6,
        (_, 0) => meta.mode >> 3,
        _ => meta.mode,
    }
}
