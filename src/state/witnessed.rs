//! The sightings on disk. Only the service writes them; any sweep reads them.

use std::io;
use std::path::Path;

use super::store::{self, write_in_time};
use crate::os::fs::{Root, Trust};
use crate::os::patience;
use crate::sources::Unloadable;
use crate::sources::witnessed::sighting::{FILE, LARGEST, Sightings, VERSION};

/// What is stored, with a warning if that was damaged. An error means that the file is to be left alone.
pub fn load(state_dir: &Path) -> Result<(Sightings, Option<String>), String> {
    let read = |dir: &Path| {
        let Some(root) = Root::open(dir, Trust::Private).map_err(|why| why.to_string())? else {
            return Ok((Sightings::default(), None));
        };
        store::remove_drafts(&root, FILE);
        match store::read(&root, FILE, LARGEST, Sightings::parse) {
            Ok(sightings) => Ok((sightings, None)),
            Err(Unloadable::Unusable(why)) => Err(why),
            Err(Unloadable::Damaged(why)) => {
                let (path, aside) = (dir.join(FILE), format!("{FILE}.damaged"));
                std::fs::rename(&path, dir.join(&aside)).map_err(|error| format!("{why}, and stays: {error}"))?;
                let warning = format!("{} was damaged ({why}); it is set aside as {aside}", path.display());
                Ok((Sightings::default(), Some(warning)))
            }
        }
    };
    let read = patience::at(state_dir, read).unwrap_or(Err("its file system does not answer".to_owned()));
    read.map_err(|why| format!("nothing is witnessed, because of {}: {why}", state_dir.join(FILE).display()))
}

pub fn save(state_dir: &Path, sightings: &Sightings) -> io::Result<()> {
    let (path, content) = (state_dir.join(FILE), store::with_version(VERSION, sightings)?);
    let write = || write_in_time(&path, content.clone(), 0o600);
    match write() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Root::make(state_dir).map_err(io::Error::other).and_then(|_| write())
        }
        written => written,
    }
}
