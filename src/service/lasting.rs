//! A service must not run from a cache, as `npx` and `uvx` would have it do.

use std::path::{Path, PathBuf};

use itertools::chain;

use crate::config::Places;
use crate::os::fs::{Meta, real_path};

/// Where the copy goes. Without a user, the system's.
pub fn place(user: Option<&Places>) -> PathBuf {
    let data = |places: &Places| places.variable("XDG_DATA_HOME").unwrap_or_else(|| places.home.join(".local/share"));
    user.map_or("/usr/local/lib".into(), data).join("reaper/bin/reaper")
}

/// `program` is a real path.
pub fn will_vanish(program: &Path, places: &Places) -> bool {
    let caches = [".cache", "Library/Caches"].map(|cache| places.home.join(cache));
    let roots = chain!(caches, places.variable("XDG_CACHE_HOME"), places.temp_roots());
    let has = |folder: &Path, name: &str| Meta::of(&folder.join(name)).is_ok();
    // uv tags the environments that it keeps as well.
    let is_a_cache =
        |folder: &Path| folder.ends_with("_npx") || (has(folder, "CACHEDIR.TAG") && !has(folder, "pyvenv.cfg"));
    roots.into_iter().any(|root| program.starts_with(real_path(&root))) || program.ancestors().any(is_a_cache)
}
