//! Processes, listed under the folders that they are in and under all above them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::os::process::Pid;

#[derive(Default)]
pub struct ByFolder(HashMap<PathBuf, Vec<Pid>>);

impl ByFolder {
    pub fn of(column: Vec<(Pid, Vec<PathBuf>)>) -> Self {
        let mut directly_in: HashMap<PathBuf, Vec<Pid>> = HashMap::new();
        for (pid, folders) in column {
            folders.into_iter().for_each(|folder| directly_in.entry(folder).or_default().push(pid));
        }
        let mut index = Self::default();
        for (folder, pids) in directly_in {
            folder.ancestors().for_each(|above| index.0.entry(above.to_owned()).or_default().extend(&pids));
        }
        index
    }

    pub fn within(&self, folder: &Path) -> &[Pid] {
        self.0.get(folder).map_or(&[], Vec::as_slice)
    }
}
