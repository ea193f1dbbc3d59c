//! Every path that any process visibly refers to, indexed so that ten thousand folders cost one look at each process.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use itertools::{Itertools, chain};
use percent_encoding::percent_decode;
use serde::{Deserialize, Serialize};

use super::View;
use super::memo::Memo;
use crate::os::argv::Argv;
use crate::os::column::{column_of, listing};
use crate::os::fs::{Meta, real_path};
use crate::os::process::{self, Pid};
use crate::os::{Fact, Unknown, patience};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Way {
    WorkingDirectory,
    Descriptor,
    /// Its program is one.
    Mapping,
    /// A whole argument, or an option's value.
    Argument,
    /// A word in an argument, as in a shell's script.
    Word,
}

/// By path. A name that is not UTF-8 may share its key with another, which can only keep too much.
#[derive(Default, Serialize, Deserialize)]
pub struct References(BTreeMap<String, Vec<(Pid, Way)>>);

impl References {
    /// Who refers to `folder` or to anything in it, and how.
    pub fn within(&self, folder: &Path) -> impl Iterator<Item = (Pid, Way)> {
        let folder = folder.to_string_lossy();
        let inside = self.0.range(format!("{folder}/")..format!("{folder}0")).map(|(_, referrers)| referrers);
        self.0.get(&*folder).into_iter().chain(inside).flatten().copied()
    }

    pub(super) fn add(&mut self, path: &Path, pid: Pid, way: Way) {
        let path = path.to_string_lossy();
        match self.0.get_mut(&*path) {
            Some(referrers) => referrers.extend((referrers.last() != Some(&(pid, way))).then_some((pid, way))),
            None => drop(self.0.insert(path.into_owned(), vec![(pid, way)])),
        }
    }
}

/// Each way is a column of its own, so that one that is hidden or stuck does not hide a process from the others.
pub(super) fn read(skipped: Vec<Pid>) -> Fact<References> {
    probe()?;
    let (everyone, skipped) = (listing()?, HashSet::<Pid>::from_iter(skipped));
    let pids: Vec<Pid> = everyone.iter().copied().filter(|pid| !skipped.contains(pid)).collect();
    let all = |paths: Vec<PathBuf>, way: Way| Some(Vec::from_iter(paths.into_iter().map(|path| (path, way))));
    let folders = |mut files: Vec<PathBuf>| {
        files.retain_mut(PathBuf::pop);
        files.dedup_by(|one, other| one.as_os_str() == other.as_os_str());
        files
    };
    let lookups = Lookups::default();
    let columns = [
        // It costs little, and another process can move it.
        column_of(everyone, "working directory", move |pid| Ok(all(vec![process::cwd(pid)?], Way::WorkingDirectory)))?,
        column_of(pids.clone(), "open files", move |pid| Ok(all(process::open_files(pid)?, Way::Descriptor)))?,
        column_of(pids.clone(), "mapped files", move |pid| {
            Ok(all(folders(process::mapped_files(pid)?), Way::Mapping))
        })?,
        column_of(pids, "arguments", move |pid| Ok(Some(arguments(pid, &process::argv(pid)?, &lookups))))?,
    ];
    let mut references = References::default();
    for (pid, paths) in columns.into_iter().flatten() {
        paths.iter().for_each(|(path, way)| references.add(path, pid, *way));
    }
    Ok(references)
}

/// A reading that was taken while something else was waited for. It holds for each process that has not run since.
pub struct EarlyReferences {
    /// Each one's time on a core, before it was read.
    clocks: Vec<(Pid, Duration)>,
    references: References,
    pub finished: Instant,
}

impl EarlyReferences {
    pub fn read(skipped: Vec<Pid>) -> Option<Self> {
        let pids =
            listing().ok().filter(|_| process::has_exact_clocks())?.into_iter().filter(|it| !skipped.contains(it));
        let clocks = pids.filter_map(|pid| Some((pid, process::cpu_time(pid)?))).collect();
        Some(Self { clocks, references: read(skipped).ok()?, finished: Instant::now() })
    }

    fn brought_up_to_date(&self) -> Fact<References> {
        let still = self.clocks.iter().filter(|(pid, then)| process::cpu_time(*pid) == Some(*then));
        let still: HashSet<Pid> = still.map(|(pid, _)| *pid).collect();
        let mut references = read(still.iter().copied().collect())?;
        for (path, referrers) in &self.references.0 {
            references
                .0
                .entry(path.clone())
                .or_default()
                .extend(referrers.iter().filter(|(pid, _)| still.contains(pid)));
        }
        Ok(references)
    }
}

impl View {
    /// Has [`View::references`] read only the processes that are new or have run since `early`.
    pub fn build_on(&self, early: &EarlyReferences) {
        let _ = self.answers.references.get((), || early.brought_up_to_date().map(Arc::new));
    }
}

/// What the file system has said during one reading. On a crowded machine, most processes name the same paths.
#[derive(Default)]
struct Lookups {
    exists: Memo<OsString, bool>,
    /// By the value of `PATH`, and the program's name.
    programs: Memo<(Option<OsString>, OsString), Option<PathBuf>>,
    passed_through: Memo<OsString, Vec<PathBuf>>,
}

/// Fails where the platform shows nothing of a process's files. Once it has passed, it is not run again.
pub(super) fn probe() -> Fact<()> {
    static PASSED: OnceLock<()> = OnceLock::new();
    if PASSED.get().is_none() {
        crate::os::probe::processes().map_err(|error| Unknown::reading("what processes have open", error))?;
    }
    PASSED.get_or_init(|| ());
    Ok(())
}

/// As much of each path in the command line as exists: a job's output need not yet, and a secret never does.
fn arguments(pid: Pid, argv: &Argv, lookups: &Lookups) -> Vec<(PathBuf, Way)> {
    let cwd = process::cwd(pid).ok();
    // A program may have left the folder in which its arguments were given.
    let environment = process::environment(pid, |name| ["PWD", "HOME", "PATH"].contains(&name));
    let [began_in, home] = match &environment {
        // They are withheld. Its parent's folder and our own home are the likeliest, and can only keep more.
        Err(error) if error.kind() == std::io::ErrorKind::Unsupported => {
            [process::living(pid).ok().flatten().and_then(|it| process::cwd(it.parent?).ok()), std::env::home_dir()]
        }
        its => ["PWD", "HOME"].map(|name| its.as_ref().ok()?.path(name)),
    };
    let environment = environment.unwrap_or_default();
    let began_in = began_in.filter(|folder| Some(folder) != cwd.as_ref());
    // A sandboxed helper has shut itself into an empty root.
    let sees_otherwise = LazyCell::new(|| !process::shares_our_root(pid));
    let exists = |path: &&Path| {
        lookups.exists.get(path.into(), || path.symlink_metadata().is_ok())
            || (*sees_otherwise && Meta::of(&process::seen_by(pid, path)).is_ok())
    };
    let passed_through = |path: PathBuf| lookups.passed_through.get(path.clone().into(), || passed_through(path));
    let existing = |start: &Path, path: &Path| {
        let whole = start.join(path);
        let heads: Vec<&Path> = whole.ancestors().take_while(|head| *head != start).collect();
        heads.into_iter().rev().take_while(exists).last().map(Path::to_owned)
    };
    // An activated venv's `python` is a link in its folder, and the kernel shows only where that leads.
    let (places, name) = (environment.0.get("PATH"), argv.words().next().unwrap_or_default());
    let program = lookups.programs.get((places.cloned(), name.into()), || {
        let places = places.into_iter().flat_map(std::env::split_paths).filter(|it| it.is_absolute());
        places.map(|place| place.join(name)).find(|it| it.is_file())
    });
    let mut paths: Vec<_> = program.into_iter().flat_map(passed_through).map(|it| (it, Way::Mapping)).collect();
    // As a shell or a URL's reader takes it.
    let unescaped = Argv::new(percent_decode(argv).filter(|&byte| byte != b'\\').collect());
    let mut texts = candidates(argv);
    if unescaped != *argv {
        texts.extend(candidates(&unescaped));
    }
    // Most texts are both an argument and a word, and are looked up once.
    for ways in Vec::from_iter(texts).chunk_by(|a, b| a.0 == b.0).take_while(|_| patience::progress().is_ok()) {
        let path = Path::new(OsStr::from_bytes(ways[0].0));
        let (path, starts) = match path.strip_prefix("~") {
            _ if path.is_absolute() => (path, [Some(Path::new("/")), None]),
            Ok(in_home) => (in_home, [home.as_deref(), None]),
            Err(_) => (path, [cwd.as_deref(), began_in.as_deref()]),
        };
        let heads = starts.into_iter().flatten().filter_map(|start| existing(start, path));
        for path in heads.flat_map(passed_through) {
            paths.extend(ways.iter().map(|(_, way)| (path.clone(), *way)));
        }
    }
    paths.sort_unstable_by(|a, b| (a.0.as_os_str(), a.1).cmp(&(b.0.as_os_str(), b.1)));
    paths
}

/// Where a path ends and, if symlinks lead there, the folders that they are in: a venv's Python is such a link.
fn passed_through(path: PathBuf) -> Vec<PathBuf> {
    const MOST_LINKS: usize = 8;
    // Paths that are equal may still differ as text, by `./` or `//`.
    let real = real_path(&path);
    if real == path && !path.is_symlink() {
        return vec![real];
    }
    let hops = std::iter::successors(Some(path), |link| Some(link.parent()?.join(link.read_link().ok()?)));
    hops.take(MOST_LINKS).flat_map(|hop| hop.ancestors().map(real_path).collect::<Vec<PathBuf>>()).collect()
}

/// The parts of a command line that could be paths. Any byte that ends one in a script or a list may be part of a name.
fn candidates(argv: &Argv) -> BTreeSet<(&[u8], Way)> {
    const BETWEEN_QUOTES: &[u8] = b"\0'\"";
    const BETWEEN_WORDS: &[u8] = b"\0'\"\t\n ;&|<>()`";
    const BREAKS: &[u8] = b"\0'\"\t\n ;&|<>()`=?#:,[]{}@*!";
    /// What begins like a path is read on through this many.
    const MOST_BREAKS: usize = 8;
    const LONGEST_PATH: usize = 4096;
    let arguments = argv.words().map(OsStr::as_bytes).flat_map(with_its_value);
    let mut parts: BTreeSet<(&[u8], Way)> = arguments.map(|part| (part, Way::Argument)).collect();
    for ends in [BETWEEN_QUOTES, BETWEEN_WORDS] {
        parts.extend(argv.split(|byte| ends.contains(byte)).flat_map(with_its_value).map(|part| (part, Way::Word)));
    }
    for text in argv.split(|&byte| byte == 0) {
        let ends: Vec<usize> = text.iter().positions(|byte| BREAKS.contains(byte)).chain([text.len()]).collect();
        for (index, start) in [0].into_iter().chain(ends.iter().map(|end| end + 1)).take(ends.len()).enumerate() {
            let slash = text[start..ends[index]].iter().position(|&byte| byte == b'/');
            // As in `-I/path`.
            let start = start + slash.filter(|_| b"-+".contains(&text[start])).unwrap_or(0);
            let readings = ends[index..].iter().take(1 + slash.map_or(0, |_| MOST_BREAKS));
            parts.extend(readings.map(|&end| (&text[start..end], Way::Word)));
        }
    }
    // A sentence may end with a path, and a URL may name this host.
    let trimmed = parts.iter().filter_map(|(part, _)| part.strip_suffix(b".").or(part.strip_prefix(b"//localhost")));
    parts.extend(trimmed.map(|part| (part, Way::Word)).collect_vec());
    parts.retain(|(part, _)| (1..LONGEST_PATH).contains(&part.len()) && part[0] != b'-');
    parts
}

/// The word, and what it gives an option: after `=`, or attached as in `-Cname`.
fn with_its_value(word: &[u8]) -> impl Iterator<Item = &[u8]> {
    let attached = word.strip_prefix(b"-").filter(|flag| !flag.starts_with(b"-")).and_then(|flag| flag.get(1..));
    chain!([word], word.splitn(2, |&byte| byte == b'=').nth(1), attached)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_however_a_command_line_spells_it() {
        for (line, path, way) in [
            ("python3\0-u\0job/worker.py", "job/worker.py", Way::Argument),
            ("tool\0--out=/tmp/a b/c,d", "/tmp/a b/c,d", Way::Argument),
            ("sh\0-c\0sleep 5; cat '/tmp/a b/c' >/tmp/d", "/tmp/a b/c", Way::Word),
            ("sh\0-c\0sleep 5; cat '/tmp/a b/c' >/tmp/d", "/tmp/d", Way::Word),
            ("java\0-cp\0/opt/a.jar:/tmp/job/b.jar", "/tmp/job/b.jar", Way::Word),
            ("curl\0-d\0@/tmp/job/a", "/tmp/job/a", Way::Word),
            ("cc\0-I/tmp/job", "/tmp/job", Way::Word),
            ("viewer\0file:///tmp/job/a.html", "///tmp/job/a.html", Way::Word),
            ("browser --dir=/tmp/a b --next", "/tmp/a b", Way::Word),
            ("sh\0-c\0sleep 5; cat /tmp/job-12:00:01/a; true", "/tmp/job-12:00:01/a", Way::Word),
            ("sh\0-c\0sleep 5; make --directory=job#12; true", "job#12", Way::Word),
            ("sh\0-c\0sleep 5; cd 'my job (2)' && make", "my job (2)", Way::Word),
            ("viewer\0file:///tmp/job[1],a=b/c?d", "///tmp/job[1],a=b/c", Way::Word),
            ("java\0-cp\0/opt/a.jar:/tmp/job#12/b.jar:/c", "/tmp/job#12/b.jar", Way::Word),
        ] {
            assert!(candidates(&Argv::new(line.into())).contains(&(path.as_bytes(), way)), "{line:?}");
        }
    }

    #[test]
    fn a_folder_is_not_its_longer_namesake() {
        let mut references = References::default();
        for (pid, path) in
            ["/tmp/job", "/tmp/job/a/b", "/tmp/job-2", "/tmp/job0", "/tmp/job2/a", "/tmp"].iter().enumerate()
        {
            references.add(path.as_ref(), Pid::new(pid + 1).unwrap(), Way::Descriptor);
        }
        assert_eq!(references.within("/tmp/job".as_ref()).map(|(pid, _)| pid.raw()).collect::<Vec<_>>(), [1, 2]);
    }
}
