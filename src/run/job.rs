//! What `reaper run` is asked to do: its flags, checked as they are parsed.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Instant;

use clap::ValueHint;
use clap::builder::{OsStringValueParser, PathBufValueParser, TypedValueParser};

use crate::config::Span;

#[derive(clap::Args)]
pub struct Job {
    /// Give it its own HOME, TMPDIR and two ports; fills in {dir}, {port}, {port2} and {identity}
    #[arg(long)]
    pub isolate: bool,
    /// Leave the isolated folder, and print where it is
    #[arg(long, requires = "isolate")]
    pub keep: bool,
    /// End the run after this long, such as 10m
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Span>,
    /// Write the proof to this file as JSON
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(value_parser = PathBufValueParser::new().try_map(report_path))]
    pub report: Option<PathBuf>,
    /// Set a variable for the command (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = OsStringValueParser::new().try_map(variable))]
    pub env: Vec<(OsString, OsString)>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD", value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

impl Job {
    /// Counted from now. A timeout of zero is none.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.timeout.filter(|span| !span.0.is_zero()).map(|span| Instant::now() + span.0)
    }
}

fn report_path(path: PathBuf) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let is_fit = !path.is_dir() && path.parent().is_some_and(|folder| folder.exists());
    if is_fit { Ok(path) } else { Err(io::Error::other("it must be a file in a folder that exists")) }
}

fn variable(pair: OsString) -> Result<(OsString, OsString), &'static str> {
    let at = pair.as_bytes().iter().position(|&byte| byte == b'=').filter(|at| *at > 0).ok_or("expected KEY=VALUE")?;
    Ok((OsStr::from_bytes(&pair.as_bytes()[..at]).into(), OsStr::from_bytes(&pair.as_bytes()[at + 1..]).into()))
}
