//! The scratch folder and processes of a self-test or a demo, from their start to their end.

use std::ffi::OsStr;
use std::io::{self, PipeReader, PipeWriter};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::part::{self, Ready};
use crate::config::Places;
use crate::os::process::{Fingerprint, Pid};
use crate::os::{child, fence, fs, signal, spawn};
use crate::tools;

/// A socket's path has room for 103 bytes on macOS.
const LONGEST_TEMP_ROOT: usize = 58;
const TIME_TO_END: Duration = Duration::from_secs(2);

pub struct Stage {
    /// A real path.
    pub folder: PathBuf,
    /// This program, under the names by which every other `reaper` passes over it.
    pub program: PathBuf,
    pub browser: PathBuf,
    janitor: Child,
    /// Every part ends when this closes, as it does however this process ends.
    lifeline: (PipeReader, PipeWriter),
    processes: Vec<Fingerprint>,
}

/// A stand-in, and the one that has started it.
pub struct Pair {
    pub owner: Fingerprint,
    pub child: Ready,
    handle: Child,
}

impl Stage {
    /// In the first temp root that will do.
    pub fn set() -> io::Result<Self> {
        // Orphans come to this process, so none is left as a zombie under an init that collects nothing.
        spawn::adopt_orphans();
        let roots = Places::from_environment().map_err(io::Error::other)?.temp_roots();
        let mut faults: Vec<String> = Vec::new();
        for root in roots {
            match Self::set_in(&fs::real_path(&root)) {
                Ok(stage) => return Ok(stage),
                Err(error) => faults.push(format!("{}: {error}", root.display())),
            }
        }
        Err(io::Error::other(faults.join("; ")))
    }

    fn set_in(temp: &Path) -> io::Result<Self> {
        if temp.to_str().is_none_or(|path| path.len() > LONGEST_TEMP_ROOT) {
            return Err(io::Error::other("its path is too long for a socket, or not UTF-8"));
        }
        let (reaper, lifeline) = (std::env::current_exe()?, io::pipe()?);
        let mut janitor = command(&reaper, "janitor", &lifeline.0)?.arg(temp).spawn()?;
        let folder: PathBuf = part::hear(&mut janitor.stdout)?;
        let [program, browser] = tools::stand_in_names(Pid::own()).map(|name| folder.join(name));
        let stage = Self { folder, program, browser, janitor, lifeline, processes: Vec::new() };
        stage.alias(&stage.program).and(stage.alias(&stage.browser)).map(|()| stage)
    }

    /// Has this program run under another name.
    pub fn alias(&self, name: &Path) -> io::Result<()> {
        // macOS names a process after the file that a link leads to.
        match cfg!(any(target_os = "macos", feature = "withheld")) {
            true => std::fs::copy(std::env::current_exe()?, name).map(drop),
            false => std::os::unix::fs::symlink(std::env::current_exe()?, name),
        }
    }

    /// `habits` are the owner's flags; its child is `program`, which plays `role`.
    pub fn start(
        &mut self,
        habits: &[&str],
        program: &Path,
        role: &[&str],
        variables: &[(&str, &OsStr)],
    ) -> io::Result<Pair> {
        let mut command = command(&self.program, "owner", &self.lifeline.0)?;
        command.args(habits).arg("--").arg(program).arg(part::COMMAND).args(role).envs(variables.iter().copied());
        let mut handle = command.stdin(Stdio::piped()).spawn()?;
        let child: Ready = part::hear(&mut handle.stdout)?;
        let owner = Fingerprint::of(Pid::new(handle.id()).ok_or(io::ErrorKind::NotFound)?)?;
        self.processes.extend([owner, child.process]);
        Ok(Pair { owner, child, handle })
    }

    /// From now on, this process can list, signal and delete nothing but what is on the stage.
    pub fn fence_in(&self) -> io::Result<()> {
        fence::raise(self.processes.clone(), self.folder.clone())
    }

    /// Returns when the folder and the processes have gone. Each [`Pair`] must have been dropped.
    pub fn clear(mut self) -> io::Result<()> {
        drop(self.lifeline);
        let deadline = Instant::now() + TIME_TO_END;
        for process in self.processes.into_iter().filter(|process| !signal::await_exit(*process, deadline)) {
            if let Ok(Some(stopped)) = signal::Verified::new(process) {
                stopped.send(signal::Signal::SIGKILL)?;
                signal::await_exit(process, Instant::now() + TIME_TO_END);
            }
        }
        let removed = part::hear(&mut self.janitor.stdout);
        child::end(&mut self.janitor);
        spawn::collect_children();
        removed.map_err(|error| io::Error::other(format!("{} stays: {error}", self.folder.display())))
    }
}

impl Pair {
    /// The owner is killed, and collected at once, as a shell does.
    pub fn crash(&mut self) {
        child::end(&mut self.handle);
    }

    /// The owner exits with 0.
    pub fn finish(&mut self) {
        drop(self.handle.stdin.take());
        signal::await_exit(self.owner, Instant::now() + TIME_TO_END);
        child::end(&mut self.handle);
    }
}

fn command(program: &Path, role: &str, lifeline: &PipeReader) -> io::Result<Command> {
    let mut command = Command::new(program);
    command.args([part::COMMAND, role]).current_dir("/").env_clear();
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(lifeline.try_clone()?);
    Ok(command)
}
