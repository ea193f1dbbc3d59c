//! The definition of every command and flag. The manual pages and completions are made from it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use humantime::format_duration;

use super::Failure;
use super::self_test::Part;
use crate::cloud::Session;
use crate::config::{ConfigPath, Fragment, Policy, Settings, SourceName, Span};
use crate::report::merged::Answer;
use crate::report::terminal;
use crate::run::Job;

const EXIT_CODES: &str = "\
Exit codes: 0, the sweep did its work (refusals included); 1, a teardown failed or a named home could \
not be read; 2, bad usage or config; 3, with --dry-run --exit-code, there is something to reap.";

const RUN_CODES: &str = "\
It exits as the command did (128 + the signal, if one ended it); with 124 after --timeout, 125 if the \
run could not be set up, 126 if the program cannot be run, and 127 if it is missing.";

/// Finds the browsers, daemons, profiles and cloud sessions that crashed agents leave behind,
/// removes them, and proves that they are gone.
///
/// Without a command, it sweeps once. Start with `reaper ps` or `reaper --dry-run`, which change nothing.
#[derive(Parser)]
#[command(name = "reaper", version, after_help = EXIT_CODES, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub sweep: SweepArgs,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    /// Sweep once (the default)
    Sweep(SweepArgs),
    /// Show every agent and job, with what runs under each and what that costs
    Ps(Whose),
    /// The same, live, with keys to end or keep a row
    Top,
    /// End what `ps` lists, after showing what would go and asking
    End {
        /// Its id, one of its processes, or its folder or record
        #[arg(required = true, value_name = "ID|PID|PATH", value_hint = ValueHint::AnyPath)]
        what: Vec<OsString>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Protect what `ps` lists from every sweep, until it ends
    Keep {
        /// Its id, or one of its processes; or its folder, to keep that for good
        #[arg(required = true, value_name = "ID|PID|PATH", value_hint = ValueHint::AnyPath)]
        what: Vec<OsString>,
        /// Take that back
        #[arg(long)]
        undo: bool,
    },
    /// Say what a process or a launch is, why it stays or goes, and what would change that
    Explain {
        /// Any pid; or a launch's folder, record or id
        #[arg(value_name = "PID|PATH|ID", value_hint = ValueHint::AnyPath)]
        what: OsString,
        #[command(flatten)]
        whose: Whose,
    },
    /// Show the last sweep, the totals, and the launches that were given up on
    Status(Whose),
    /// Let sweeps try again a launch that was given up on
    #[command(override_usage = "reaper retry [OPTIONS] <ID|--all>")]
    Retry {
        /// The id that `reaper status` shows
        #[arg(required_unless_present = "all", conflicts_with = "all")]
        id: Option<String>,
        /// Every such launch
        #[arg(long)]
        all: bool,
    },
    /// Check the homes, the kernel, the service and the journal, and say how to fix each finding
    Doctor {
        /// Also write what a dry run sees to this file, without secrets, for a bug report
        #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
        capture: Option<PathBuf>,
        /// Instead, stage a leak and a look-alike for each kind of evidence, and say which kinds work here
        #[arg(long, conflicts_with = "capture")]
        self_test: bool,
    },
    /// Print the dry run of a file from `doctor --capture`, as JSON
    #[command(hide = true)]
    Replay { capture: PathBuf },
    /// Run as a service: sweep at start, on the schedule, and as soon as an owner exits
    Daemon {
        /// Serve every user, each through a child that runs as that user (needs root)
        #[arg(long)]
        all_users: bool,
        /// Log every sweep, also one that found nothing
        #[arg(long, short)]
        verbose: bool,
    },
    /// Put the systemd unit or launchd plist in place and start it, or take it away
    Service {
        action: ServiceAction,
        /// The service for all users, instead of this user's (needs root)
        #[arg(long)]
        system: bool,
        /// Only print the file that would be written, or the paths that would be removed
        #[arg(long)]
        print: bool,
    },
    /// Run a command so that nothing that it starts outlives it
    #[command(after_help = RUN_CODES)]
    Run(Job),
    /// Record processes, folders or cloud sessions, to be reaped when their last owner is gone; prints the id
    Track(TrackArgs),
    /// Withdraw a record that `track` made
    Untrack {
        /// The id that `track` printed
        id: String,
    },
    /// Stage a crashed job and a dead agent in a scratch home, and reap what they leave
    Demo,
    /// Write the manual pages to DIR/man, and the shell completions to DIR/completions
    #[command(hide = true)]
    Generate { dir: PathBuf },
    #[command(hide = true)]
    DemoPart {
        #[arg(allow_hyphen_values = true)]
        ignored: Vec<OsString>,
    },
    #[command(hide = true, subcommand)]
    SelfTestPart(Part),
}

#[derive(Args)]
pub struct Whose {
    /// Look at every user's, each through a child that runs as that user (needs root)
    #[arg(long)]
    pub all_users: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ServiceAction {
    Install,
    Uninstall,
}

#[derive(Args, Clone, Copy, Default, PartialEq, Eq, derive_more::BitOr)]
pub struct SweepArgs {
    /// Show the verdicts and change nothing
    #[arg(long, short = 'n')]
    pub dry_run: bool,
    /// With --dry-run, exit with 3 when there is something to reap
    #[arg(long)]
    pub exit_code: bool,
    /// Sweep for every user, each in a child that runs as that user (needs root)
    #[arg(long)]
    pub all_users: bool,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("what").args(["pid", "dir", "remote"]).required(true).multiple(true))]
pub struct TrackArgs {
    /// The processes for whose sake it exists
    #[arg(long, required = true, num_args = 1.., value_name = "PID")]
    pub owner: Vec<u32>,
    /// A process to stop, with all its descendants (repeatable)
    #[arg(long, value_name = "PID")]
    pub pid: Vec<u32>,
    /// A folder directly in a temp root, to delete (repeatable)
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub dir: Vec<PathBuf>,
    /// A browserbase, browser-use, firecrawl, kernel or steel session to release, with the key in
    /// --home's .env (repeatable)
    #[arg(long, value_name = "PROVIDER:ID")]
    pub remote: Vec<Session>,
}

#[derive(Args, Clone)]
pub struct Common {
    /// Print one JSON object instead of text
    #[arg(long, global = true)]
    pub json: bool,
    /// Serve only this home and its profiles (repeatable); for `track`, the home whose .env has the keys
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    #[arg(value_parser = PathBufValueParser::new().try_map(std::path::absolute))]
    pub home: Vec<PathBuf>,
    /// Read this file instead of ~/.config/reaper/config.toml
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub config: Option<PathBuf>,
    /// Set a source (hermes, tracked, agent-browser, browser-harness, strays, witnessed, agents, leftovers, or all)
    /// to off, report or reap (repeatable)
    #[arg(long, global = true, value_name = "NAME=POLICY", value_parser = source_policy)]
    pub source: Vec<(SourceName, Policy)>,
    /// The time from asking a process to stop until SIGKILL, such as 5s
    #[arg(long, global = true, value_name = "DURATION")]
    pub grace: Option<Span>,
    /// How old a stray must be, such as 10m
    #[arg(long, global = true, value_name = "DURATION")]
    pub min_age: Option<Span>,
    /// For how long a daemon with no owner must have been unused, such as 1h
    #[arg(long, global = true, value_name = "DURATION")]
    pub idle_after: Option<Span>,
    #[arg(long, global = true, hide = true)]
    pub worker: bool,
}

impl Common {
    pub(super) fn settings(&self) -> Result<Arc<Settings>, Failure> {
        let Self { grace, min_age, idle_after, .. } = *self;
        let homes = (!self.home.is_empty()).then(|| self.home.iter().cloned().map(ConfigPath).collect());
        let sources = self.source.iter().copied().collect();
        let flags = Fragment { homes, grace, min_age, idle_after, sources, ..Fragment::default() };
        Settings::load(self.config.as_deref(), flags, self.worker).map(Arc::new).map_err(Failure::usage)
    }

    /// Prints a command's result in the form that was asked for.
    pub fn print(&self, as_json: serde_json::Value, in_words: impl FnOnce() -> String) {
        terminal::print(if self.json { as_json.to_string() } else { in_words() });
    }

    /// The same, for a command that may be one user's part of `--all-users`. Gives the exit code back.
    pub fn answer(&self, json: serde_json::Value, in_words: impl FnOnce() -> String, code: u8) -> u8 {
        match self.worker {
            true => {
                terminal::print(serde_json::json!(Answer { json, table: in_words(), digest: Default::default(), code }))
            }
            false => self.print(json, in_words),
        }
        code
    }

    /// The flags for one user's part of `--all-users`.
    pub fn for_worker(&self) -> Vec<OsString> {
        ["--worker".into()].into_iter().chain(self.json.then(|| "--json".into())).chain(self.repeat()).collect()
    }

    /// These flags again, apart from `--json`, for another `reaper` that may run in another folder.
    pub fn repeat(&self) -> Vec<OsString> {
        let absolute = |path: &PathBuf| std::path::absolute(path).unwrap_or_else(|_| path.clone()).into_os_string();
        let homes = self.home.iter().map(|home| ("--home", home.into()));
        let config = self.config.iter().map(|file| ("--config", absolute(file)));
        let sources = self.source.iter().map(|(name, policy)| ("--source", format!("{}={policy}", name.0).into()));
        let spans = [("--grace", self.grace), ("--min-age", self.min_age), ("--idle-after", self.idle_after)];
        let spans =
            spans.into_iter().filter_map(|(flag, span)| Some((flag, format_duration(span?.0).to_string().into())));
        homes.chain(config).chain(sources).chain(spans).flat_map(|(flag, value)| [flag.into(), value]).collect()
    }
}

fn source_policy(spelled: &str) -> Result<(SourceName, Policy), String> {
    let (name, policy) = spelled.split_once('=').ok_or("expected NAME=off, NAME=report or NAME=reap")?;
    let unknown = |_| format!("unknown policy `{policy}`, expected off, report or reap");
    Ok((name.parse()?, policy.parse().map_err(unknown)?))
}
