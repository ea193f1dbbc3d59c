//! The git repository that a folder is in.

use std::path::{Path, PathBuf};

use crate::machine::{Trust, View};

const LONGEST_LINK: u64 = 4096;

/// Its top and, for a worktree or a submodule, that of the repository which it belongs to.
pub fn around(view: &View, folder: &Path) -> Vec<PathBuf> {
    let top = folder.ancestors().find(|it| view.id_of(&it.join(".git")).is_some());
    top.into_iter().flat_map(|top| [Some(top.to_owned()), linked_from(view, top)]).flatten().collect()
}

/// There `.git` is a file, which names a folder inside the other's.
fn linked_from(view: &View, top: &Path) -> Option<PathBuf> {
    let (_, link) = view.record(&view.root(top, Trust::Temp).ok()??, ".git", LONGEST_LINK).ok()??;
    let inner = view.real_path(&top.join(String::from_utf8_lossy(&link).trim_end().strip_prefix("gitdir: ")?));
    let store = inner.ancestors().find(|it| it.ends_with("worktrees") || it.ends_with("modules"))?.parent()?;
    // A bare repository has no top.
    Some(if store.ends_with(".git") { store.parent()? } else { store }.to_owned())
}
