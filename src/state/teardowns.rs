//! Which launches are being torn down right now, by any sweep. With these marks, a teardown holds up no other launch.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use itertools::chain;

use crate::decide::Condemned;
use crate::launch::{Folder, Launch};
use crate::os::fs::{Marks, Root};
use crate::os::process::{Fingerprint, Stat};

/// Those that were marked through it stay so until it is dropped, or its process dies.
#[derive(Default)]
pub struct Teardowns(Option<Marks>);

impl Teardowns {
    pub(super) fn in_folder(state: &Root) -> Self {
        Self(Marks::on(state).ok())
    }

    /// Only under the ledger's lock. Where it fails, that lock has to be held through the teardown.
    pub fn mark(&self, condemned: &[Condemned]) -> io::Result<()> {
        let keys = condemned.iter().flat_map(|one| {
            let (Launch { label, parts, .. }, members) = (&**one.launch(), &one.family().members);
            let folders = parts.folders.iter().map(Folder::path).map(|folder| key_of_folder(&folder));
            chain!([label.id.clone().into_bytes()], members.iter().map(Stat::fingerprint).map(key_of_process), folders)
        });
        self.0.as_ref().ok_or(io::ErrorKind::NotFound)?.set(&Vec::from_iter(keys))
    }

    pub fn are_any(&self) -> bool {
        self.0.as_ref().is_some_and(Marks::has_any)
    }

    pub fn cover_process(&self, process: Fingerprint) -> bool {
        self.has(&key_of_process(process))
    }

    pub fn cover_id(&self, id: &str) -> bool {
        self.has(id.as_bytes())
    }

    /// Also if it lies in one that is.
    pub fn cover_folder(&self, folder: &Path) -> bool {
        folder.ancestors().any(|folder| self.has(&key_of_folder(folder)))
    }

    fn has(&self, key: &[u8]) -> bool {
        self.0.as_ref().is_some_and(|marks| marks.has(key))
    }
}

fn key_of_process(Fingerprint { pid, start }: Fingerprint) -> Vec<u8> {
    format!("{pid} {}", start.0).into_bytes()
}

fn key_of_folder(folder: &Path) -> Vec<u8> {
    folder.as_os_str().as_bytes().to_vec()
}
