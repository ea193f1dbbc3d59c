//! The command line: parse, dispatch, exit code.

mod all_users;
mod args;
mod capture;
mod daemon;
mod demo;
mod doctor;
mod explain;
mod generate;
mod inventory;
mod metrics_access;
mod pressure;
mod self_test;
mod service;
mod status;
mod sweep;
mod track;

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

use crate::report::terminal;
use crate::run;
use args::{Cli, Command};

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;
const ORPHANS_FOUND: u8 = 3;

/// An exit code, or what to say before exiting with one.
type Exit = Result<u8, Failure>;

struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    fn new(message: impl ToString) -> Self {
        Self { code: FAILED, message: message.to_string() }
    }

    fn at(path: &Path, error: impl Display) -> Self {
        Self::new(format!("{}: {error}", path.display()))
    }

    fn usage(message: impl ToString) -> Self {
        Self { code: BAD_USAGE, message: message.to_string() }
    }
}

/// Runs `reaper` with this process's arguments.
pub fn main() -> ExitCode {
    ExitCode::from(dispatch(Cli::parse()).unwrap_or_else(|failure| {
        terminal::warn(failure.message);
        failure.code
    }))
}

fn dispatch(Cli { command, common, sweep }: Cli) -> Exit {
    // `reaper --dry-run daemon` must never be taken for a daemon that acts.
    if sweep != args::SweepArgs::default() && !matches!(command, None | Some(Command::Sweep(_))) {
        return Err(Failure::usage("--dry-run, --exit-code and --all-users before a command apply only to `sweep`"));
    }
    if common.worker {
        crate::os::host::take_own_name();
    }
    match command.unwrap_or(Command::Sweep(sweep)) {
        Command::Sweep(after) => sweep::run(&common, sweep | after),
        Command::Ps(whose) => inventory::ps(&common, whose.all_users),
        Command::Top => inventory::top(&common),
        Command::End { what, yes } => inventory::end(&common, &what, yes),
        Command::Keep { what, undo } => inventory::keep(&common, &what, undo),
        Command::Explain { what, whose } => explain::run(&common, &what, whose.all_users),
        Command::Status(whose) => status::run(&common, whose.all_users),
        Command::Retry { id, .. } => status::retry(&common, id.as_deref()),
        Command::Doctor { self_test: true, .. } => self_test::run(&common),
        Command::Doctor { capture, .. } => doctor::run(&common, capture.as_deref()),
        Command::Replay { capture } => capture::replay(&capture),
        Command::Daemon { all_users, verbose } => daemon::run(&common, all_users, verbose),
        Command::Service { action, system, print } => service::run(&common, action, system, print),
        Command::Run(job) => run::run(job, common.settings()?).map_err(|error| Failure {
            code: run::COULD_NOT_START,
            message: format!("could not start the run: {error}"),
        }),
        Command::Track(args) => track::track(&common, args),
        Command::Untrack { id } => track::untrack(&common, &id),
        Command::Demo => demo::run(&common),
        Command::Generate { dir } => generate::run(&dir),
        Command::DemoPart { .. } => demo::idle(),
        Command::SelfTestPart(part) => part.play(),
    }
}
