//! What `reaper keep` protects: the stored format, version 1.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::{Itertools, chain};
use serde::{Deserialize, Serialize};

use super::{Unloadable, parse_versioned};
use crate::config::Places;
use crate::machine::{Fact, Fingerprint, Stat, Trust, Unknown, View, patience};

pub const FILE: &str = "kept.json";
pub const VERSION: u32 = 1;
const LARGEST: u64 = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub kept: Vec<KeptLaunch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptLaunch {
    pub id: String,
    /// The launches under it that are only a folder or a cloud session.
    pub inner_ids: Vec<String>,
    /// Its own, and those of all under it. Another launch's folder may hold them.
    pub folders: Vec<PathBuf>,
    /// The PID namespace and the boot of `processes`.
    pub ns: Option<String>,
    /// It lasts while one of these does, whichever launch that is then a part of.
    pub processes: Vec<Fingerprint>,
    /// For a folder, or a launch without a process: it lasts while this does, whichever source then lists it.
    pub path: Option<PathBuf>,
    /// Of the runs in it. Whatever bears one counts among `processes`, however late it starts.
    pub marks: Vec<u64>,
}

/// Those that hold here and now. A file that cannot be read may protect anything.
pub fn in_force(view: &Arc<View>, places: &Places) -> Fact<Vec<KeptLaunch>> {
    let mut all: Vec<KeptLaunch> = Vec::new();
    for folder in places.keep_dirs() {
        let view = Arc::clone(view);
        let read_here = move |folder: &Path| -> Fact<Vec<KeptLaunch>> {
            let is_here = |it: &KeptLaunch| it.path.is_some() || it.ns == view.scope_label();
            let here = read(&view, folder)?.kept.into_iter().filter(is_here);
            here.filter(|it| !it.has_ended(&view)).map(|it| it.up_to_date(&view)).collect()
        };
        let silent = || Err(flaw(&folder, "its file system does not answer"));
        all.extend(patience::at(&folder, read_here).unwrap_or_else(silent)?);
    }
    Ok(all)
}

/// All that is stored in one folder.
pub fn read(view: &View, folder: &Path) -> Fact<Kept> {
    if !view.has_file(&folder.join(FILE))? {
        return Ok(Kept::default());
    }
    let root = view.root(folder, Trust::Private).map_err(|why| flaw(folder, format_args!("its folder: {why}")))?;
    let file = root.map(|root| view.record(&root, FILE, LARGEST)).transpose().map_err(|why| flaw(folder, why))?;
    let kept = file.flatten().map_or(Ok(Kept::default()), |(_, bytes)| parse_versioned(&bytes, VERSION));
    kept.map_err(|(Unloadable::Damaged(why) | Unloadable::Unusable(why))| flaw(folder, why))
}

fn flaw(folder: &Path, why: impl std::fmt::Display) -> Unknown {
    let file = folder.join(FILE);
    Unknown(format!("{} says what to keep, and cannot be read ({why}); mend or delete it", file.display()))
}

impl KeptLaunch {
    /// With what has started since under its processes, or in its runs.
    pub fn up_to_date(mut self, view: &View) -> Fact<Self> {
        let bears_a_mark = |it: &Stat| self.marks.iter().any(|mark| view.mark(it.pid) == Ok(Some(*mark)));
        let listed: HashSet<Fingerprint> = self.processes.iter().copied().collect();
        let is_in_it = |it: Stat| listed.contains(&it.fingerprint()) || bears_a_mark(&it);
        let tree = view.tree()?;
        let later = tree.all().filter(|&it| chain([it.clone()], view.ancestors(it)).any(is_in_it));
        self.processes = chain(self.processes.clone(), later.map(Stat::fingerprint)).unique().collect();
        Ok(self)
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.id == id || self.inner_ids.iter().any(|inner| inner == id)
    }

    /// One of another namespace of this boot may go on there.
    pub fn has_ended(&self, view: &View) -> bool {
        match (&self.path, &view.host.scope) {
            (Some(path), _) => view.meta(path) == Ok(None),
            _ if self.ns == view.scope_label() => {
                let are_gone = |kept: &Self| kept.processes.iter().all(|it| view.find(*it) == Ok(None));
                // The second test looks at every process.
                are_gone(self) && self.clone().up_to_date(view).is_ok_and(|now| are_gone(&now))
            }
            (None, scope) => {
                scope.as_ref().is_ok_and(|here| self.ns.as_ref().is_some_and(|ns| !ns.ends_with(&here.boot)))
            }
        }
    }
}
