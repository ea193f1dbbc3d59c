//! The lock that keeps a second daemon from starting.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::os::fs::{FileId, Lock, Meta, Rejection, Root};
use crate::os::patience;
use crate::report::journal::Journal;

pub struct Claim {
    path: PathBuf,
    held: Option<(FileId, Lock)>,
}

impl Claim {
    pub fn on(path: PathBuf) -> Self {
        Self { path, held: None }
    }

    /// Takes the lock, and again if its file has been deleted or moved. Fails when another daemon has it. A state
    /// folder that cannot be used costs only that check.
    pub fn renew(&mut self, journal: &Journal) -> io::Result<()> {
        let held = self.held.as_ref().map(|(file, _)| *file);
        let taken = patience::at(&self.path, move |path| {
            let (dir, name) = path.parent().zip(path.file_name()?.to_str())?;
            let take = || Ok::<_, Rejection>(Lock::file(&Root::make(dir)?, name, Duration::from_millis(200))?);
            (held.is_none() || Meta::of(path).ok().map(|file| file.id) != held).then(take)
        });
        let doubt = match taken.flatten() {
            None => return Ok(()),
            Some(Ok(None)) => {
                let path = self.path.display();
                let why = format!("another reaper daemon is already running for this user (it holds {path})");
                return Err(io::Error::other(why));
            }
            Some(Ok(Some(lock))) => {
                self.held = Some((lock.file_id()?, lock));
                None
            }
            Some(Err(rejection)) => Some(rejection),
        };
        let dir = self.path.parent().unwrap_or(&self.path).display();
        journal
            .complain_once("claim", doubt.map(|why| format!("cannot tell whether another daemon runs: {dir}: {why}")));
        Ok(())
    }
}
