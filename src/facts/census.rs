//! A snapshot, indexed by folder, so that ten thousand launches cost one look at each process.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::by_folder::ByFolder;
use super::openers;
use super::profiles::Profiles;
use crate::chromium::command;
use crate::os::mounts::Mounts;
use crate::os::process::{self, Channel, Pid, Stat};
use crate::os::snapshot::{Snapshot, cached};
use crate::os::{Fact, Unknown, patience, unix};

pub struct Census {
    pub snapshot: Arc<Snapshot>,
    profiles: OnceLock<Fact<Profiles>>,
    by_name: OnceLock<Fact<HashMap<String, Vec<Pid>>>>,
    namesakes: Mutex<HashMap<String, Arc<Profiles>>>,
    visitors: OnceLock<Fact<ByFolder>>,
    openers: OnceLock<Fact<ByFolder>>,
    bound_sockets: OnceLock<Fact<Vec<(u64, PathBuf)>>>,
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
            bound_sockets: OnceLock::new(),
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

    /// The other processes that run, map or have open something in `folder`.
    /// It takes a look at every descriptor and mapping on the machine.
    pub fn openers(&self, folder: &Path) -> Fact<&[Pid]> {
        let index = cached(&self.openers, || openers::index(&self.snapshot))?;
        Ok(index.within(folder))
    }

    /// The processes that visibly have a Unix socket in `folder`.
    pub fn binders(&self, folder: &Path) -> Fact<Vec<Pid>> {
        let read = || unix::bound_sockets().map_err(|error| Unknown::reading("the Unix sockets", error));
        let mut binders: Vec<Pid> = Vec::new();
        for (socket, _) in cached(&self.bound_sockets, read)?.iter().filter(|(_, path)| path.starts_with(folder)) {
            binders.extend(self.snapshot.holders(Channel::Socket(*socket))?);
        }
        Ok(binders)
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
