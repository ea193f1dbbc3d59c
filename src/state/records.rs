//! Writes tracked records.

use std::io;
use std::path::{Path, PathBuf};

use crate::config::Places;
use crate::os::fs::{self, Root};
use crate::os::host;
use crate::sources::Fields;
use crate::sources::tracked::record::Record;
use crate::sources::tracked::records_dir;

/// The real path for a new record. Makes its folder if need be.
pub fn new_path(places: &Places) -> io::Result<PathBuf> {
    let dir = records_dir(places);
    let root = Root::make(&dir).map_err(|error| io::Error::other(format!("{}: {error}", dir.display())))?;
    Ok(root.path.join(format!("{:016x}.json", host::random())))
}

pub fn save(record: &Record, path: &Path) -> io::Result<()> {
    let content = serde_json::to_vec(record)?;
    Fields::parse(&content).map_err(|_| io::Error::other("the record would be larger than 64 KiB"))?;
    fs::write_atomically(path, &content, 0o600)
        .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}
