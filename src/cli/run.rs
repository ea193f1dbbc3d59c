//! `reaper run`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::args::{Common, RunArgs};
use super::{Exit, Stop};
use crate::os::fs::Meta;
use crate::run::{self, COULD_NOT_START, Job};

pub fn run(common: &Common, args: RunArgs) -> Exit {
    let RunArgs { isolate, keep, timeout, report, env, command } = args;
    let report =
        report.map(std::path::absolute).transpose().map_err(|error| Stop::usage(format!("--report: {error}")))?;
    if let Some(path) = report.as_ref().filter(|path| {
        path.parent().is_none_or(|dir| Meta::of(dir).is_err()) || Meta::of(path).is_ok_and(|meta| meta.is_dir())
    }) {
        return Err(Stop::usage(format!("--report {}: it must be a file in a folder that exists", path.display())));
    }
    let variables = env.iter().map(variable).collect::<Result<_, _>>()?;
    let timeout = timeout.map(|span| span.0).filter(|timeout| !timeout.is_zero());
    let job = Job { words: command, variables, isolate, keep, timeout, report };
    run::run(job, common.settings()?)
        .map_err(|error| Stop { code: COULD_NOT_START, message: format!("could not start the run: {error}") })
}

fn variable(pair: &OsString) -> Result<(String, OsString), Stop> {
    let (name, value) = pair.as_bytes().split_at(pair.as_bytes().iter().position(|&byte| byte == b'=').unwrap_or(0));
    let name = std::str::from_utf8(name)
        .ok()
        .filter(|name| !name.is_empty())
        .ok_or_else(|| Stop::usage("--env takes KEY=VALUE"))?;
    Ok((name.to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
}
