//! The self-test's stand-ins. Each answers with one line when it is ready, and ends by itself with the self-test.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cli::{Exit, FAILED};
use crate::os::fs::{Root, Trust};
use crate::os::process::{Fingerprint, Pid};
use crate::os::{mailbox, spawn};
use crate::report::terminal;

pub const COMMAND: &str = "self-test-part";
/// The marker of an agent that only the self-test knows. Its value is that agent's pid.
pub const AGENT_MARKER: &str = "REAPER_SELF_TEST_AGENT";
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Part {
    /// Makes the scratch folder in `temp`, and removes it however the self-test ends
    Janitor {
        temp: PathBuf,
    },
    /// Starts one of those below, and exits with 0 at the end of its input
    Owner(Owner),
    Idler,
    Daemon {
        socket: PathBuf,
    },
    Browser {
        #[arg(allow_hyphen_values = true)]
        ignored: Vec<OsString>,
    },
}

#[derive(clap::Args)]
pub struct Owner {
    /// Hand this run's mark down, and let the child lead a process group
    #[arg(long)]
    mark: Option<u64>,
    /// Give the child an agent's marker
    #[arg(long)]
    agent: bool,
    /// Give the child a pipe for its input
    #[arg(long)]
    pipe: bool,
    /// Stay connected to the child's port
    #[arg(long)]
    drive: bool,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ready {
    pub process: Fingerprint,
    pub port: u16,
}

impl Ready {
    /// Where loopback is down or filtered, the kernel would try for minutes.
    pub fn connect(&self) -> io::Result<TcpStream> {
        TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, self.port).into(), Duration::from_secs(1))
            .map_err(|error| io::Error::other(format!("loopback takes no connection: {error}")))
    }
}

impl Part {
    pub fn play(self) -> Exit {
        let played = match self {
            Self::Janitor { temp } => janitor(&temp),
            Self::Owner(owner) => owner.play(),
            Self::Idler => stand_by(0),
            Self::Daemon { socket } => UnixListener::bind(socket).and_then(|listener| {
                // It holds each connection, as a daemon with a client does.
                std::thread::Builder::new().spawn(move || Vec::from_iter(listener.incoming().map_while(Result::ok)))?;
                stand_by(0)
            }),
            Self::Browser { .. } => {
                TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| stand_by(listener.local_addr()?.port()))
            }
        };
        Ok(played.map_err(|error| say::<()>(Err(error.to_string()))).map_or(FAILED, |()| 0))
    }
}

impl Owner {
    fn play(self) -> io::Result<()> {
        // Off the terminal, which would count as a user.
        spawn::leave_session();
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).stdout(Stdio::piped());
        command.stdin(if self.pipe { Stdio::piped() } else { Stdio::null() });
        command.envs(self.agent.then(|| (AGENT_MARKER, Pid::own().to_string())));
        if let Some(mark) = self.mark {
            spawn::mark_descendants(mark, command.process_group(0));
        }
        let mut child = command.spawn()?;
        let ready: Ready = hear(&mut child.stdout)?;
        let _connection = self.drive.then(|| ready.connect()).transpose()?;
        say(Ok(ready));
        io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
    }
}

fn janitor(temp: &Path) -> io::Result<()> {
    // Whatever ends the self-test is to leave it to finish.
    let _held = spawn::HeldSignals::hold()?;
    spawn::leave_session();
    let root = Root::open(temp, Trust::Temp).map_err(io::Error::other)?.ok_or(io::ErrorKind::NotFound)?;
    let scratch = root.make_folder("reaper-self-test-").map_err(io::Error::other)?;
    say(Ok(scratch.path().to_string_lossy()));
    await_the_end();
    // A daemon that was only just started may still make its socket.
    let failure = scratch.remove_tree().failure.and_then(|_| scratch.remove_tree().failure);
    say(failure.map_or(Ok(()), |(path, error)| Err(format!("{}: {error}", temp.join(path).display()))));
    Ok(())
}

fn stand_by(port: u16) -> io::Result<()> {
    say(Ok(Ready { process: Fingerprint::of(Pid::own())?, port }));
    await_the_end();
    Ok(())
}

/// Descriptor 2 is a pipe that only the self-test can write to: some leaks must have their input and output cut.
fn await_the_end() {
    while mailbox::await_any([Some(io::stderr().as_fd())], None) != [true] {}
}

fn say<T: Serialize>(answer: Result<T, String>) {
    terminal::print(serde_json::json!(answer));
}

/// A part's next answer.
pub fn hear<T: DeserializeOwned>(output: &mut Option<ChildStdout>) -> io::Result<T> {
    let output = output.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut line = String::new();
    if mailbox::await_any([Some(output.as_fd())], Some(PATIENCE)) == [true] {
        BufReader::new(output).read_line(&mut line)?;
    }
    let answer = serde_json::from_str(&line).unwrap_or(Err("a stand-in did not answer".to_owned()));
    answer.map_err(io::Error::other::<String>)
}
