//! The command's parent and subreaper. It lives in a session of its own, so whatever kills the job leaves it to finish.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

use super::descendants::Descendants;
use super::finish::finish;
use super::{COULD_NOT_START, Ending, Notice, Plan};
use crate::os::mailbox;
use crate::os::process::{Fingerprint, Pid};
use crate::os::signal::Signal;
use crate::os::spawn::{self, Change, HeldSignals};
use crate::report::terminal;

pub fn keep(mut plan: Plan, command: Command, wrapper: &UnixStream, held: &HeldSignals) -> io::Result<u8> {
    let ending = start(&mut plan, command, held)
        .and_then(|command| watch(&mut plan, command, wrapper, held))
        .unwrap_or_else(|error| {
            terminal::warn(format_args!("could not start the command: {error}"));
            Ending::Error
        });
    let summary = finish(&mut plan, ending);
    spawn::collect_children();
    if Notice::Finished(summary.clone()).send(wrapper).is_err() {
        summary.deliver(&plan);
    }
    Ok(0)
}

/// The command is born into the job, and held back until the keeper has left it and the record is written.
fn start(plan: &mut Plan, mut command: Command, held: &HeldSignals) -> io::Result<Pid> {
    spawn::adopt_orphans();
    let (mut gate, mut opener) = io::pipe()?;
    let Some(child) = spawn::fork()? else {
        drop(opener);
        if gate.read_exact(&mut [0]).is_err() {
            std::process::exit(COULD_NOT_START.into());
        }
        plan.record.run.iter().for_each(|run| spawn::mark_descendants(run.mark, &mut command));
        held.release();
        let error = command.exec();
        terminal::warn(format_args!("{}: {error}", command.get_program().display()));
        std::process::exit(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
    };
    spawn::leave_session();
    plan.record.owners.push(Fingerprint::of(Pid::own())?);
    plan.record.processes.push(Fingerprint::of(child)?);
    plan.save_record().unwrap_or_else(warn_of_no_record);
    opener.write_all(b"!")?;
    Ok(child)
}

fn watch(plan: &mut Plan, command: Pid, wrapper: &UnixStream, held: &HeldSignals) -> io::Result<Ending> {
    let started = Fingerprint::of(command)?;
    let _ = Notice::Started(started).send(wrapper);
    // These are caught only to be outlived: when a whole service is stopped, the command takes the time that it needs.
    let signals = held.catch(&[Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP])?;
    let deadline = plan.job.deadline();
    let mut descendants = (plan.isolation.is_none() || !plan.can_adopt).then(|| Descendants::of(started));
    let (mut wrapper_is_stopped, mut abandoned) = (false, false);
    loop {
        for (_, change) in spawn::collect_children().0.into_iter().filter(|(pid, _)| *pid == command) {
            if std::mem::replace(&mut wrapper_is_stopped, matches!(change, Change::Stopped(_))) {
                spawn::wake_parent(plan.wrapper.pid);
            }
            match change {
                Change::Ended(code) => return Ok(Ending::Exit(code)),
                Change::Stopped(signal) => drop(Notice::Stopped(signal as i32).send(wrapper)),
                Change::Continued => {}
            }
        }
        if let Some(ending) = Ending::if_past(deadline).or(abandoned.then_some(Ending::Abandoned)) {
            wrapper_is_stopped.then(|| spawn::wake_parent(plan.wrapper.pid));
            return Ok(ending);
        }
        descendants.iter_mut().for_each(|descendants| descendants.look(plan));
        let wake = deadline.into_iter().chain(descendants.as_ref().map(|descendants| descendants.next_look)).min();
        let pause = wake.map(|wake| wake.saturating_duration_since(Instant::now()));
        [abandoned, _] = mailbox::await_any([Some(wrapper.as_fd()), Some(signals.0.as_fd())], pause);
        while signals.next().is_some() {}
    }
}

pub fn warn_of_no_record(error: io::Error) {
    terminal::warn(format_args!("this run has no record, so no sweep can finish it if its keeper is killed: {error}"));
}
