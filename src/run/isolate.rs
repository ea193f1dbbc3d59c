//! `--isolate`: a folder and two ports that are this run's alone.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;

use crate::config::{Places, Settings};
use crate::machine::View;
use crate::os::fs::{self, Entry, Meta, Root, Trust};
use crate::os::{host, net, spawn};
use crate::sources::tracked::disposable;
use crate::tools;

/// The deepest socket under the folder must fit in 104 bytes.
const LONGEST_TEMP_ROOT: usize = 24;
/// Below the ports that kernels hand out by themselves.
const PORTS: std::ops::Range<u16> = 20_000..32_768;
const FOLDERS: [(&str, &str); 7] = [
    ("HOME", "home"),
    ("TMPDIR", "tmp"),
    ("XDG_CONFIG_HOME", "home/.config"),
    ("XDG_CACHE_HOME", "home/.cache"),
    ("XDG_DATA_HOME", "home/.local/share"),
    ("XDG_STATE_HOME", "home/.local/state"),
    ("XDG_RUNTIME_DIR", "run"),
];

pub struct Isolation {
    pub folder: Entry,
    pub ports: [u16; 2],
    _reservations: [OwnedFd; 2],
}

impl Isolation {
    /// The folder is made anew, and each port is tried: so nobody else uses either.
    pub fn prepare(view: &View, settings: &Settings, keep: bool) -> io::Result<Self> {
        let [(port, first), (port2, second)] = [free_port(settings)?, free_port(settings)?];
        // An outer run's folder, or a tracked one, goes with all that is in it.
        let temp_roots = settings.places.temp_roots();
        let outer = temp_roots.iter().cloned().chain(settings.places.variable("REAPER_DIR"));
        let outer: Vec<PathBuf> = outer.map(|folder| view.real_path(&folder)).filter(|_| keep).collect();
        let is_fit = |root: &Root| {
            let folder = root.path.join("reaper-run");
            root.path.as_os_str().len() <= LONGEST_TEMP_ROOT
                && disposable::check(view, &folder, None, &settings.places).is_ok()
                && root.path.ancestors().skip(1).all(|above| !outer.iter().any(|outer| outer == above))
                && settings.protect.covering(&folder).is_none()
        };
        let mut roots = temp_roots.iter().filter_map(|root| Root::open(root, Trust::Temp).ok()?).filter(is_fit);
        let folder = roots
            .find_map(|root| root.make_folder("reaper-").ok())
            .ok_or_else(|| io::Error::other("no folder can be made in $TMPDIR, /tmp or /var/tmp"))?;
        if let Err(error) = create_folders(&folder.path(), &settings.places) {
            folder.remove_tree();
            return Err(io::Error::other(format!("{}: {error}", folder.path().display())));
        }
        Ok(Self { folder, ports: [port, port2], _reservations: [first, second] })
    }

    pub fn variables(&self, places: &Places) -> Vec<(&'static str, OsString)> {
        let dir = self.folder.path();
        // What was installed under the real home, and reaper's own records, must still be found.
        let real: [(&str, PathBuf); 3] = [
            ("XAUTHORITY", places.home.join(".Xauthority")),
            ("REAPER_CONFIG_DIR", places.config_dir()),
            ("REAPER_STATE_DIR", places.state_dir()),
        ];
        let real =
            real.into_iter().chain(tools::downloads(places)).filter(|(name, _)| std::env::var_os(name).is_none());
        let wayland = std::env::var_os("WAYLAND_DISPLAY")
            .and_then(|display| Some(("WAYLAND_DISPLAY", places.variable("XDG_RUNTIME_DIR")?.join(display))));
        let own = folders().map(|(name, folder)| (name, dir.join(folder)));
        let paths = own.chain(real).chain(wayland).chain([("REAPER_DIR", dir.clone())]);
        let ports = ["REAPER_PORT", "REAPER_PORT2"].into_iter().zip(self.ports.map(|port| port.to_string().into()));
        paths.map(|(name, path)| (name, path.into_os_string())).chain(ports).collect()
    }

    /// Fills in the four placeholders, in one pass. Any other braces stay.
    pub fn fill(&self, word: &OsStr, identity: &str) -> OsString {
        let placeholders = AhoCorasick::new(["{dir}", "{port}", "{port2}", "{identity}"]).expect("they are few");
        let (dir, [port, port2]) = (self.folder.path(), self.ports.map(|port| port.to_string()));
        let values = [dir.as_os_str().as_bytes(), port.as_bytes(), port2.as_bytes(), identity.as_bytes()];
        OsString::from_vec(placeholders.replace_all_bytes(word.as_bytes(), &values))
    }
}

fn folders() -> impl Iterator<Item = (&'static str, &'static str)> {
    FOLDERS.into_iter().chain(tools::PRIVATE_FOLDERS)
}

fn create_folders(dir: &Path, places: &Places) -> io::Result<()> {
    folders().try_for_each(|(_, folder)| fs::make_private_dir(&dir.join(folder)))?;
    let [downloads, link] = [&places.home, &dir.join("home")].map(|home| home.join(tools::DOWNLOADS_IN_HOME));
    if let (Ok(_), Some(parent)) = (Meta::of(&downloads), link.parent()) {
        fs::make_private_dir(parent).and_then(|()| std::os::unix::fs::symlink(downloads, &link))?;
    }
    Ok(())
}

fn free_port(settings: &Settings) -> io::Result<(u16, OwnedFd)> {
    let first = host::random() as usize % PORTS.len();
    let candidates = PORTS.cycle().skip(first).take(PORTS.len()).filter(|port| !settings.protect.ports.contains(port));
    let mut reserved = candidates.filter_map(|port| Some((port, spawn::reserve_port(port).ok()?)));
    reserved
        .find(|(port, _)| net::is_free(*port))
        .ok_or_else(|| io::Error::other(format!("no port from {} to {} is free", PORTS.start, PORTS.end - 1)))
}
