//! `reaper generate DIR`: the manual pages and shell completions, for those who build packages.

use std::io;
use std::path::Path;

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::args::Cli;
use super::{Exit, Failure};

pub fn run(dir: &Path) -> Exit {
    write(dir).map(|()| 0).map_err(|error| Failure::at(dir, error))
}

fn write(dir: &Path) -> io::Result<()> {
    let (pages, completions) = (dir.join("man"), dir.join("completions"));
    std::fs::create_dir_all(&pages)?;
    std::fs::create_dir_all(&completions)?;
    clap_mangen::generate_to(public(), pages)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        // `clap_complete::generate_to` panics when a write fails.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut public(), "reaper", &mut script);
        std::fs::write(completions.join(clap_complete::Generator::file_name(&shell, "reaper")), script)?;
    }
    Ok(())
}

/// The command line without its hidden commands and flags, which `clap_complete` would offer.
fn public() -> Command {
    let whole = Cli::command();
    Command::new("reaper")
        .version(env!("CARGO_PKG_VERSION"))
        .about(whole.get_about().cloned().unwrap_or_default())
        .long_about(whole.get_long_about().cloned().unwrap_or_default())
        .after_help(whole.get_after_help().cloned().unwrap_or_default())
        .args(whole.get_arguments().filter(|flag| !flag.is_hide_set()))
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()))
}
