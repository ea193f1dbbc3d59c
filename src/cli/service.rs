//! `reaper service install` and `reaper service uninstall`.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::args::{Common, ServiceAction};
use super::{Exit, Failure};
use crate::config::Places;
use crate::os::fs::{self, Meta};
use crate::os::host;
use crate::report::terminal;
use crate::service::{Invocation, Service, lasting};
use crate::text::{printable, shell_line, shell_word};
use crate::tools::WHERE_TO_LOOK;

/// A service starts without the shell's environment, and these say where things are.
const CARRIED: [&str; 5] = ["XDG_CONFIG_HOME", "XDG_STATE_HOME", "TMPDIR", "REAPER_CONFIG_DIR", "REAPER_STATE_DIR"];

pub fn run(common: &Common, action: ServiceAction, system: bool, print: bool) -> Exit {
    // A bad config is no reason to keep a service.
    let places = match action {
        ServiceAction::Install => common.settings()?.places.clone(),
        ServiceAction::Uninstall => Places::from_environment().map_err(Failure::usage)?,
    };
    if system && !print {
        if host::uid() != 0 {
            return Err(Failure::usage("--system needs root"));
        }
        super::all_users::check(common)?;
    }
    let service = Service::of((!system).then_some(&places));
    let running = std::env::current_exe().map(|path| fs::real_path(&path)).map_err(Failure::new)?;
    let copy = lasting::place((!system).then_some(&places));
    let program = if lasting::will_vanish(&running, &places) { &copy } else { &running };
    let carried = CARRIED.into_iter().chain(WHERE_TO_LOOK).filter(|_| !system);
    let variables: Vec<_> = carried.filter_map(|name| Some((name, places.variable(name)?))).collect();
    let invocation = Invocation::new(program, &common.repeat(), &variables).map_err(Failure::usage)?;
    let files = service.files(&invocation).map_err(Failure::usage)?;
    match action {
        ServiceAction::Install if print => terminal::print(files[0].content.trim_end()),
        ServiceAction::Uninstall if print => {
            let paths = files.iter().map(|file| &file.path).chain(Some(&copy).filter(|copy| Meta::of(copy).is_ok()));
            paths.for_each(|path| terminal::print(printable(&path.display().to_string())))
        }
        ServiceAction::Install => {
            if system && program.ancestors().any(|path| Meta::of(path).is_ok_and(|meta| meta.uid != 0)) {
                return Err(Failure::usage(format!(
                    "root would run {0}, which another user can replace. Run: sudo install {0} /usr/local/bin/ && sudo /usr/local/bin/reaper service install --system",
                    shell_word(&running)
                )));
            }
            super::self_test::before_install()?;
            if *program != running {
                let binary = std::fs::read(&running).map_err(|error| Failure::at(&running, error))?;
                report("This binary lies in a cache. Copied it to", program, write(program, &binary, 0o755))?;
            }
            files
                .iter()
                .try_for_each(|file| report("Wrote", &file.path, write(&file.path, file.content.as_bytes(), 0o644)))?;
            manage(&service, &service.activation(), "It is running; `reaper status` shows its sweeps.")?;
        }
        ServiceAction::Uninstall => {
            let paths = files.iter().map(|file| &file.path).chain([&copy]);
            let present: Vec<&PathBuf> = paths.filter(|path| Meta::of(path).is_ok()).collect();
            if present.is_empty() {
                terminal::print("It is not installed.");
                return Ok(0);
            }
            let stopped = manage(&service, &service.deactivation(), "It is stopped. The config and the ledger stay.");
            present.into_iter().try_for_each(|path| report("Removed", path, std::fs::remove_file(path)))?;
            let _ = service.has_manager.then(|| service.reload.iter().try_for_each(|command| host::run(command)));
            stopped?;
        }
    }
    Ok(0)
}

fn write(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    path.parent().map_or(Ok(()), |dir| DirBuilder::new().recursive(true).mode(0o755).create(dir))?;
    fs::write_atomically(path, content, mode)
}

fn report(verb: &str, path: &Path, done: io::Result<()>) -> Result<(), Failure> {
    done.map_err(|error| Failure::at(path, error))?;
    terminal::print(printable(&format!("{verb} {}", path.display())));
    Ok(())
}

fn manage(service: &Service, commands: &[Vec<String>], done: &str) -> Result<(), Failure> {
    if !service.has_manager {
        let lines: String = commands.iter().map(|command| format!("\n  {}", shell_line(command))).collect();
        terminal::print(format_args!("No service manager runs here. Where one does, run:{lines}"));
        return Ok(());
    }
    commands.iter().try_for_each(|command| {
        service.run(command).map_err(|error| Failure::new(format!("`{}` failed: {error}", shell_line(command))))
    })?;
    terminal::print(done);
    Ok(())
}
