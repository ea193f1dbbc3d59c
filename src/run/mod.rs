//! `reaper run`: three processes. The wrapper stands in for the command in the shell's job; its child, the keeper,
//! leaves the session and adopts all that the command starts; the command stays in the job.

mod descendants;
mod finish;
mod isolate;
mod job;
mod keeper;
mod record;
mod wrapper;

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::config::Settings;
use crate::machine::View;
use crate::os::host;
use crate::os::process::{self, Fingerprint, Pid};
use crate::os::signal::Signal;
use crate::os::spawn::{self, HeldSignals};
use crate::report::terminal;
use crate::sources::agent_browser;
use crate::sources::tracked::record::{MARKS, Record, Run, TrackedDir};
use crate::state::records;
use crate::tools;
use finish::RunSummary;
use isolate::Isolation;
pub use job::Job;

pub const COULD_NOT_START: u8 = 125;

/// All that the wrapper and the keeper both know.
struct Plan {
    job: Job,
    settings: Arc<Settings>,
    identity: String,
    isolation: Option<Isolation>,
    wrapper: Fingerprint,
    /// The command's orphans fall to the keeper. Otherwise it has to note each descendant in time.
    can_adopt: bool,
    record: Record,
    record_path: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Ending {
    /// The command ended, with this code.
    Exit(u8),
    Timeout,
    /// The wrapper or its terminal has gone.
    Abandoned,
    Error,
}

impl Ending {
    fn name_and_code(self) -> (&'static str, u8) {
        match self {
            Self::Exit(code) => ("exit", code),
            Self::Timeout => ("timeout", 124),
            Self::Abandoned => ("abandoned", 128 + Signal::SIGHUP as u8),
            Self::Error => ("error", COULD_NOT_START),
        }
    }

    fn if_past(deadline: Option<Instant>) -> Option<Self> {
        deadline.filter(|deadline| *deadline <= Instant::now()).map(|_| Self::Timeout)
    }
}

/// What the keeper tells the wrapper. The wrapper only ever closes its end, by dying or to end the run.
#[derive(Serialize, Deserialize)]
enum Notice {
    Started(Fingerprint),
    Stopped(i32),
    Finished(RunSummary),
}

/// Returns the exit code. An error means that the command was not started.
pub fn run(job: Job, settings: Arc<Settings>) -> io::Result<u8> {
    let held = HeldSignals::hold()?;
    let wrapper = Fingerprint::of(Pid::own())?;
    let identity = format!("r{:010x}", host::random() >> 24);
    let (near, far) = UnixStream::pair()?;
    let view = View::live();
    let mut record = Record::new(&view, vec![wrapper], &settings.places).map_err(io::Error::other)?;
    let isolation = job.isolate.then(|| Isolation::prepare(&view, &settings, job.keep)).transpose()?;
    let command = command(&job, &identity, isolation.as_ref(), &settings);
    let disposable = isolation.iter().filter(|_| !job.keep);
    record.dirs.extend(disposable.map(|isolation| TrackedDir::of(&view, &isolation.folder)));
    let namespace = agent_browser::socket_folder(&process::Environment::of(&command))
        .filter(|folder| folder.parent().is_some_and(|namespace| namespace.ends_with(&identity)));
    let mark = MARKS.start + host::random() % (MARKS.end - MARKS.start);
    record.run =
        Some(Run { mark, since: wrapper.start, namespace, socket_folders: Vec::new(), descendants: Vec::new() });
    let record_path = records::new_path(&settings.places).map_err(keeper::warn_of_no_record).ok();
    // If the keeper is killed, the command and its orphans fall to the wrapper.
    let can_adopt = spawn::adopt_orphans();
    let mut plan = Plan { job, settings, identity, isolation, wrapper, can_adopt, record, record_path };
    match spawn::fork() {
        Ok(Some(keeper)) => {
            drop(far);
            wrapper::attend(plan, keeper, near, &held)
        }
        Ok(None) => {
            drop(near);
            keeper::keep(plan, command, &far, &held)
        }
        Err(error) => {
            finish::finish(&mut plan, Ending::Error).troubles.iter().for_each(terminal::warn);
            Err(error)
        }
    }
}

fn command(job: &Job, identity: &str, isolation: Option<&Isolation>, settings: &Settings) -> Command {
    let fill = |word: &OsString| isolation.map_or_else(|| word.clone(), |isolation| isolation.fill(word, identity));
    let mut words = job.command.iter().map(fill);
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).env("REAPER_IDENTITY", identity).envs(tools::private_namespace(identity));
    command.envs(isolation.iter().flat_map(|isolation| isolation.variables(&settings.places)));
    command.envs(job.env.iter().map(|(name, value)| (name, fill(value))));
    command
}

impl Notice {
    fn send(&self, mut channel: &UnixStream) -> io::Result<()> {
        channel.write_all(&[serde_json::to_vec(self)?, b"\n".into()].concat())
    }

    /// `None` once the keeper has gone.
    fn receive(channel: &mut BufReader<UnixStream>) -> Option<Self> {
        serde_json::from_str(&channel.lines().next()?.ok()?).ok()
    }
}
