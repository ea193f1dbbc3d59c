//! A snapshot, indexed by folder, so that ten thousand launches cost one look at each process.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use super::by_folder::ByFolder;
use super::profiles::Profiles;
use crate::chromium::command;
use crate::os::mounts::Mounts;
use crate::os::process::{self, Pid, Stat};
use crate::os::snapshot::{Snapshot, cached};
use crate::os::{Fact, patience};

pub struct Census {
    pub snapshot: Arc<Snapshot>,
    profiles: OnceLock<Fact<Profiles>>,
    by_name: OnceLock<Fact<HashMap<String, Vec<Pid>>>>,
    namesakes: Mutex<HashMap<String, Arc<Profiles>>>,
    visitors: OnceLock<Fact<ByFolder>>,
    openers: OnceLock<Fact<ByFolder>>,
    mounts: OnceLock<Fact<Mounts>>,
    crash_handlers: OnceLock<Fact<Vec<Stat>>>,
}

impl Census {
    pub fn new(snapshot: Arc<Snapshot>) -> Self {
        Self {
            snapshot,
            profiles: OnceLock::new(),
            by_name: OnceLock::new(),
            namesakes: Mutex::default(),
            visitors: OnceLock::new(),
            openers: OnceLock::new(),
            mounts: OnceLock::new(),
            crash_handlers: OnceLock::new(),
        }
    }

    pub fn fresh() -> Self {
        Self::new(Arc::new(Snapshot::new()))
    }

    pub fn profiles(&self) -> Fact<&Profiles> {
        cached(&self.profiles, || Profiles::of(self.snapshot.pids()?))
    }

    pub fn named(&self, name: &str) -> Fact<&[Pid]> {
        let by_name = cached(&self.by_name, || {
            let mut by_name: HashMap<String, Vec<Pid>> = HashMap::new();
            self.snapshot
                .tree()?
                .all()
                .for_each(|process| by_name.entry(process.name.clone()).or_default().push(process.pid));
            Ok(by_name)
        })?;
        Ok(by_name.get(name).map_or(&[], Vec::as_slice))
    }

    /// Those of the processes with this name alone, which spares reading every command line on the machine.
    pub fn profiles_of_namesakes(&self, name: &str) -> Fact<Arc<Profiles>> {
        if let Some(known) = patience::lock(&self.namesakes).get(name) {
            return Ok(Arc::clone(known));
        }
        let profiles = Arc::new(Profiles::of(self.named(name)?)?);
        patience::lock(&self.namesakes).insert(name.to_owned(), Arc::clone(&profiles));
        Ok(profiles)
    }

    /// The processes whose working directory is `folder` or lies in it.
    pub fn visitors(&self, folder: &Path) -> Fact<&[Pid]> {
        let working_dir = |pid: Pid| Ok(Some(vec![process::cwd(pid)?]));
        let index =
            cached(&self.visitors, || self.snapshot.column("working directory", working_dir).map(ByFolder::of))?;
        Ok(index.within(folder))
    }

    /// The other processes that have something open in `folder`. It takes a look at every descriptor on the machine.
    pub fn openers(&self, folder: &Path) -> Fact<&[Pid]> {
        let own = Pid::own();
        let folders_of_files = move |pid: Pid| {
            let files = if pid == own { Vec::new() } else { process::open_files(pid)? };
            let folders: HashSet<&Path> = files.iter().filter_map(|file| file.parent()).collect();
            Ok(Some(folders.into_iter().map(Path::to_owned).collect()))
        };
        let index = cached(&self.openers, || self.snapshot.column("open files", folders_of_files).map(ByFolder::of))?;
        Ok(index.within(folder))
    }

    pub fn mounts(&self) -> Fact<&Mounts> {
        cached(&self.mounts, || Mounts::read(&self.snapshot))
    }

    pub fn crash_handlers(&self) -> Fact<&Vec<Stat>> {
        cached(&self.crash_handlers, || {
            Ok(self
                .snapshot
                .tree()?
                .all()
                .filter(|process| command::is_crash_handler(&process.name))
                .cloned()
                .collect())
        })
    }
}
