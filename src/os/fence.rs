//! Confines this process, for the rest of its life, to what a self-test or a demo has staged. It lies below every
//! source and verdict, so a fault in those cannot reach anything else.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::process::{Fingerprint, Pid};

static FENCE: OnceLock<Fence> = OnceLock::new();

struct Fence {
    processes: Vec<Fingerprint>,
    folder: PathBuf,
}

/// `folder` is a real path. It can be raised only once.
pub fn raise(processes: Vec<Fingerprint>, folder: PathBuf) -> io::Result<()> {
    FENCE.set(Fence { processes, folder }).map_err(|_| io::ErrorKind::AlreadyExists.into())
}

/// Whether a view may list it. An orphan's parent is this process or init.
pub(super) fn shows(pid: Pid) -> bool {
    FENCE.get().is_none_or(|fence| pid.is_init() || pid == Pid::own() || fence.processes.iter().any(|it| it.pid == pid))
}

pub(super) fn may_signal(process: Fingerprint) -> bool {
    FENCE.get().is_none_or(|fence| fence.processes.contains(&process))
}

/// `folder` is a real path.
pub(super) fn may_delete_in(folder: &Path) -> io::Result<()> {
    let is_inside = FENCE.get().is_none_or(|fence| folder.starts_with(&fence.folder));
    if is_inside { Ok(()) } else { Err(io::Error::other("the self-test has not staged it")) }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::os::column::column;
    use crate::os::fs::Root;
    use crate::os::signal::Verified;

    /// No self-test gets as far as a signal or a delete, since it lists nothing else.
    #[test]
    fn nothing_outside_the_fence_is_listed_signalled_or_deleted() {
        if std::env::var_os("INSIDE").is_none() {
            let mut world = Command::new("unshare");
            world.args(["--pid", "--fork", "--mount-proc"]).arg(std::env::current_exe().unwrap()).arg("the_fence");
            let output = world.env_clear().env("PATH", "/usr/bin:/bin").env("INSIDE", "1").output().unwrap();
            return assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
        }
        let temp = tempfile::tempdir().unwrap();
        let roots = ["stage", "stage2"].map(|name| Root::make(&temp.path().join(name)).unwrap());
        let mut children = [0; 2].map(|_| Command::new("sleep").arg("60").spawn().unwrap());
        let processes = children.each_ref().map(|child| Fingerprint::of(Pid::new(child.id()).unwrap()).unwrap());
        raise(vec![processes[0]], roots[0].path.clone()).unwrap();

        let listed = column("pid", |_| Ok(Some(()))).unwrap();
        assert_eq!(processes.map(|it| listed.contains(&(it.pid, ()))), [true, false]);
        assert_eq!(processes.map(|it| Verified::new(it).is_ok()), [true, false]);
        let stays = roots.map(|root| {
            let [tree, empty] = [0; 2].map(|_| root.make_folder("folder").unwrap());
            let _ = (tree.remove_tree(), empty.unlink());
            [tree.name_is_taken(), empty.name_is_taken()]
        });
        assert_eq!(stays, [[false; 2], [true; 2]]);
        assert!(raise(processes.into(), "/".into()).is_err());
        children.iter_mut().for_each(crate::os::child::end);
    }
}
