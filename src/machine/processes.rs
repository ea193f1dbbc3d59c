//! What follows from a view's answers about processes: the tree, and whose each process is.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Fact, Fingerprint, Pid, Stat, View};

/// Every live process that can be seen.
#[derive(Default)]
pub struct Tree {
    processes: Arc<Vec<(Pid, Stat)>>,
    children: FxHashMap<Pid, Vec<usize>>,
    /// By the leader of their session, and by that of their process group.
    followers: FxHashMap<Pid, Vec<usize>>,
    /// A crowded machine has few names.
    namesakes: Vec<Vec<usize>>,
}

impl Tree {
    pub fn all(&self) -> impl Iterator<Item = &Stat> {
        self.processes.iter().map(|(_, process)| process)
    }

    pub fn children(&self, parent: Pid) -> impl Iterator<Item = &Stat> {
        self.children.get(&parent).into_iter().flatten().map(|&child| &self.processes[child].1)
    }

    /// The others in the session or the process group that `leader` has begun.
    pub fn followers(&self, leader: Pid) -> impl Iterator<Item = &Stat> {
        self.followers.get(&leader).into_iter().flatten().map(|&follower| &self.processes[follower].1)
    }
}

impl View {
    pub fn tree(&self) -> Fact<Arc<Tree>> {
        self.once("tree", || {
            let mut tree = Tree { processes: self.processes()?, ..Tree::default() };
            let mut by_name: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
            for (index, (pid, stat)) in tree.processes.iter().enumerate() {
                stat.parent.into_iter().for_each(|parent| tree.children.entry(parent).or_default().push(index));
                let leaders = [stat.session, stat.group].into_iter().flatten().dedup().filter(|leader| leader != pid);
                leaders.for_each(|leader| tree.followers.entry(leader).or_default().push(index));
                by_name.entry(&stat.name).or_default().push(index);
            }
            tree.namesakes = by_name.into_values().collect();
            Ok(tree)
        })
    }

    /// The process with this pid. A zombie is dead.
    pub fn living(&self, pid: Pid) -> Fact<Option<Stat>> {
        Ok(self.stat(pid)?.filter(|stat| !stat.zombie))
    }

    /// The same, where one that cannot be read is as good as none.
    pub fn seen(&self, pid: Pid) -> Option<Stat> {
        self.living(pid).ok()?
    }

    /// `None` once it is dead or its pid is another's.
    pub fn find(&self, process: Fingerprint) -> Fact<Option<Stat>> {
        Ok(self.living(process.pid)?.filter(|stat| stat.start == process.start))
    }

    /// The tree is not read in one instant: a pid in it means a process only if it still does afterwards.
    pub fn has_kept_its_pid(&self, process: &Stat) -> Fact<bool> {
        Ok(self.stat_again(process.pid)?.is_some_and(|now| now.start == process.start))
    }

    /// The parents of `process` that can be seen, nearest first.
    pub fn ancestors(&self, process: &Stat) -> impl Iterator<Item = Stat> + use<'_> {
        const DEEPEST: usize = 4096;
        let parent = |child: &Stat| self.stat(child.parent?).ok()?.filter(|parent| parent.start <= child.start);
        std::iter::successors(parent(process), parent).take(DEEPEST)
    }

    pub fn descends(&self, process: &Stat, from: Fingerprint) -> bool {
        self.ancestors(process).any(|above| above.fingerprint() == from)
    }

    /// `reaper` itself, and its ancestors.
    pub fn callers(&self) -> Fact<Arc<Vec<Stat>>> {
        self.once("callers", || {
            Ok(self.stat(self.host.reaper)?.into_iter().flat_map(|own| self.ancestors(&own).chain([own])).collect())
        })
    }

    pub fn is_this_users(&self, pid: Pid) -> bool {
        self.user(pid) == Ok(self.host.uid)
    }

    /// Of this user, and in this PID namespace: a container's processes are visible from its host, but its files,
    /// sockets and pids are not the host's.
    pub fn is_ours(&self, pid: Pid) -> bool {
        self.is_this_users(pid) && self.inner_pid(pid) == Ok(None)
    }

    /// Its variables alone are closed to us, as those of a restricted program are on macOS. Linux hides all or nothing.
    pub fn withholds_environment(&self, pid: Pid) -> bool {
        self.environment(pid).is_err()
            && matches!(self.descriptors(pid), Ok(Some(_)))
            && self.is_exiting(pid) == Ok(false)
    }

    /// This user's processes, in any namespace, whose short name passes `wanted`. A name only says where to look.
    pub fn named(&self, wanted: impl Fn(&str) -> bool) -> Fact<Vec<Stat>> {
        let tree = self.tree()?;
        let namesakes = tree.namesakes.iter().filter(|all| wanted(&tree.processes[all[0]].1.name));
        let all = namesakes.flatten().sorted_unstable().map(|&index| &tree.processes[index].1);
        Ok(all.filter(|it| self.is_this_users(it.pid)).cloned().collect())
    }
}
