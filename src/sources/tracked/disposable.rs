//! Which folders may be tracked. It is checked when a record is written, and again by every sweep.

use std::path::{Path, PathBuf};

use crate::config::Places;
use crate::machine::{Entry, Kind, Rejection, Trust, View};
use crate::tools;

#[derive(Debug, derive_more::Display)]
pub enum Unfit {
    Precious(&'static str),
    Folder(Rejection),
    TempRoot(Rejection),
}

/// The folder at `path`, if it is clearly disposable. `tmpdir` is one more temp root. `None` when it does not exist.
pub fn check(view: &View, path: &Path, tmpdir: Option<&Path>, places: &Places) -> Result<Option<Entry>, Unfit> {
    const NOT_IN_TEMP: Unfit = Unfit::Precious("it is not directly in /tmp, /var/tmp or $TMPDIR");
    let real_path = |path: &Path| view.real_path(path);
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(NOT_IN_TEMP)?;
    let (parent, settings) = (real_path(parent), settings_folders(view, places));
    let roots: Vec<PathBuf> = places.temp_roots().iter().map(PathBuf::as_path).chain(tmpdir).map(real_path).collect();
    let home = real_path(&places.home);
    let is_system_temp = ["/tmp", "/var/tmp"].iter().any(|root| real_path(Path::new(root)) == parent);
    let holds_data = !is_system_temp
        && (parent == home
            || parent.parent().is_none()
            || settings.iter().any(|folder| parent.starts_with(folder) && !parent.ends_with("scratch")));
    if !roots.contains(&parent) || holds_data {
        return Err(NOT_IN_TEMP);
    }
    let folder = parent.join(name);
    if roots.iter().chain(&settings).chain([&home]).any(|precious| precious.starts_with(&folder)) {
        return Err(Unfit::Precious("it is, or holds, a home, a settings folder or a temp root"));
    }
    if tools::is_a_programs_own(&name.to_string_lossy()) {
        return Err(Unfit::Precious("its name is that of a browser's or another program's own folder"));
    }
    let Some(root) = view.root(&parent, Trust::Temp).map_err(Unfit::TempRoot)? else { return Ok(None) };
    view.child(&root, name, Kind::Directory).map_err(Unfit::Folder)
}

fn settings_folders(view: &View, places: &Places) -> Vec<PathBuf> {
    let usual = tools::SETTINGS_FOLDERS.map(|folder| places.home.join(folder));
    let chosen = ["XDG_CONFIG_HOME", "XDG_DATA_HOME", "HERMES_HOME"].into_iter().filter_map(|it| places.variable(it));
    let state = [places.state_home(), places.state_dir()];
    usual.into_iter().chain(chosen).chain(state).map(|folder| view.real_path(&folder)).collect()
}
