//! The git repository that a folder is in.

use std::path::{Path, PathBuf};

use super::{Trust, View};

const LONGEST_LINK: u64 = 4096;

impl View {
    /// The folder itself, the top of its repository and, for a worktree or a submodule, that of the one which it belongs to.
    pub fn projects_of(&self, folder: &Path) -> Vec<PathBuf> {
        let top = self.repository_of(folder);
        top.map(Path::to_owned)
            .into_iter()
            .chain(top.and_then(|top| self.linked_from(top)))
            .chain([folder.into()])
            .collect()
    }

    pub fn repository_of<'a>(&self, folder: &'a Path) -> Option<&'a Path> {
        folder.ancestors().find(|it| self.id_of(&it.join(".git")).is_some())
    }

    /// There `.git` is a file, which names a folder inside the other's.
    fn linked_from(&self, top: &Path) -> Option<PathBuf> {
        let (_, link) = self.record(&self.root(top, Trust::Temp).ok()??, ".git", LONGEST_LINK).ok()??;
        let inner = self.real_path(&top.join(String::from_utf8_lossy(&link).trim_end().strip_prefix("gitdir: ")?));
        let store = inner.ancestors().find(|it| it.ends_with("worktrees") || it.ends_with("modules"))?.parent()?;
        // A bare repository has no top.
        Some(if store.ends_with(".git") { store.parent()? } else { store }.to_owned())
    }
}
