//! `reaper daemon` and `reaper run`: from their flags to the module that does the work.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::args::{Common, RunArgs};
use super::{Exit, Failure};
use crate::daemon::Daemon;
use crate::os::fs::Meta;
use crate::os::host;
use crate::report::journal::Journal;
use crate::run::{self, COULD_NOT_START, Job};

pub fn daemon(common: &Common, for_all_users: bool, verbose: bool) -> Exit {
    host::share_one_heap();
    if for_all_users {
        super::sweep::check_all_users(common)?;
    }
    let flags = common.clone();
    let reload = Box::new(move || flags.settings().map_err(|failure| failure.message));
    let daemon = Daemon { settings: common.settings()?, reload, journal: Journal::new(true), verbose };
    let served = if for_all_users {
        let mut arguments = common.for_worker();
        arguments.extend(["daemon"].into_iter().chain(verbose.then_some("--verbose")).map(Into::into));
        daemon.supervise(arguments)
    } else if common.worker {
        daemon.work()
    } else {
        daemon.serve()
    };
    served.map(|()| 0).map_err(Failure::new)
}

pub fn run(common: &Common, args: RunArgs) -> Exit {
    let RunArgs { isolate, keep, timeout, report, env, command } = args;
    let report =
        report.map(std::path::absolute).transpose().map_err(|error| Failure::usage(format!("--report: {error}")))?;
    let has_folder = |path: &Path| path.parent().is_some_and(|dir| Meta::of(dir).is_ok());
    if let Some(path) = &report
        && (!has_folder(path) || Meta::of(path).is_ok_and(|meta| meta.is_dir()))
    {
        return Err(Failure::usage(format!("--report {}: it must be a file in a folder that exists", path.display())));
    }
    let variables = env.iter().map(variable).collect::<Result<_, _>>()?;
    let timeout = timeout.map(|span| span.0).filter(|timeout| !timeout.is_zero());
    let job = Job { words: command, variables, isolate, keep, timeout, report };
    run::run(job, common.settings()?)
        .map_err(|error| Failure { code: COULD_NOT_START, message: format!("could not start the run: {error}") })
}

fn variable(pair: &OsString) -> Result<(String, OsString), Failure> {
    let (name, value) = pair.as_bytes().split_at(pair.as_bytes().iter().position(|&byte| byte == b'=').unwrap_or(0));
    let name = str::from_utf8(name).ok().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| Failure::usage("--env takes KEY=VALUE"))?;
    Ok((name.to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
}
