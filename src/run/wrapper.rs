//! The process that the shell sees: it passes signals on, stops when the command does, and exits as it did.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use super::finish::finish;
use super::{Ending, Notice, Plan};
use crate::os::mailbox;
use crate::os::process::{self, Fingerprint, Pid, Stat};
use crate::os::signal::{self, Signal, Verified};
use crate::os::spawn::{self, Change, HeldSignals, Sender};

const PASSED_ON: [Signal; 12] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU]
};

pub fn attend(mut plan: Plan, keeper: Pid, channel: UnixStream, held: &HeldSignals) -> io::Result<u8> {
    let own = living(Some(plan.wrapper)).ok_or(io::ErrorKind::NotFound)?;
    let (leads_session, lost_terminal) =
        (own.session == Some(own.pid), |now: Stat| own.has_terminal && !now.has_terminal);
    let deadline = plan.job.deadline();
    let signals = held.catch(&PASSED_ON)?;
    let mut channel = Some(BufReader::new(channel));
    let mut command: Option<Fingerprint> = None;
    // Known here only once the keeper is dead, and the command has become our own child.
    let mut ended: Option<Ending> = None;
    let mut interrupted = false;
    let summary = loop {
        let has_buffered = channel.as_ref().is_some_and(|channel| !channel.buffer().is_empty());
        let time_left =
            deadline.filter(|_| channel.is_none()).map(|deadline| deadline.saturating_duration_since(Instant::now()));
        // Signals wait in their pipe until there is a command to give them to.
        let sources = [channel.as_ref().map(|channel| channel.get_ref().as_fd()), command.map(|_| signals.0.as_fd())];
        let has_notice = has_buffered || mailbox::await_any(sources, time_left)[0];
        match channel.as_mut().filter(|_| has_notice).map(Notice::receive) {
            None => {}
            Some(None) => channel = None,
            Some(Some(Notice::Started(started))) => command = Some(started),
            Some(Some(Notice::Stopped(signal))) => stop_with(command, signal),
            Some(Some(Notice::Finished(summary))) => {
                spawn::await_child(keeper);
                interrupted |= std::iter::from_fn(|| signals.next()).any(|caught| is_ctrl_c(&caught));
                break summary;
            }
        }
        while let Some(caught) = command.and_then(|_| signals.next()) {
            interrupted |= is_ctrl_c(&caught);
            let (signal, sender) = caught;
            let has_left_the_job = || living(command).is_some_and(|command| command.group != own.group);
            let hangs_up = signal == Signal::SIGHUP && living(Some(plan.wrapper)).is_some_and(lost_terminal);
            let is_ours_alone = match sender {
                // A session's leader is the only one that a hang-up reaches.
                Sender::Kernel => (signal == Signal::SIGHUP && leads_session) || has_left_the_job(),
                Sender::Process(sender) => sender != Some(keeper),
            };
            if let Some(Ok(Some(command))) =
                command.filter(|_| is_ours_alone && signal != Signal::SIGCHLD).map(Verified::new)
            {
                let _ = command.send(signal);
            }
            if let Some(command) = living(command).filter(|command| hangs_up && !means_to_stay(command)) {
                signal::await_exit(command.fingerprint(), Instant::now() + plan.settings.grace);
                channel.iter().for_each(|channel| _ = channel.get_ref().shutdown(Shutdown::Write));
                ended = ended.or(Some(Ending::Abandoned));
            }
        }
        // As pid 1, this also collects the zombies of the whole container.
        let is_command = |pid: Pid| command.is_some_and(|command| command.pid == pid);
        for (_, change) in spawn::collect_children().0.into_iter().filter(|(pid, _)| is_command(*pid)) {
            match change {
                Change::Ended(code) => ended = Some(Ending::Exit(code)),
                Change::Stopped(signal) => stop_with(command, signal as i32),
                Change::Continued => {}
            }
        }
        if channel.is_none() {
            let is_gone = command.is_none_or(|command| command.has_its_pid() == Ok(false));
            if let Some(ending) = ended.or(Ending::if_past(deadline)).or(is_gone.then_some(Ending::Error)) {
                plan.reread_record();
                plan.record.processes.extend(command);
                break finish(&mut plan, ending);
            }
        }
    };
    let code = summary.deliver(&plan);
    // A shell leaves its loop or script after Ctrl-C only if the job died of it. It then shows the same code.
    if interrupted && !leads_session && code == 128 + Signal::SIGINT as u8 {
        spawn::suffer(Signal::SIGINT);
    }
    Ok(code)
}

/// `nohup` also takes the streams off the terminal, which still shows once a server has set a handler of its own.
fn means_to_stay(command: &Stat) -> bool {
    let mut streams = (0..3).flat_map(|number| process::file_at(command.pid, number));
    command.ignores_hang_up
        || !streams.any(|file| ["/dev/pts", "/dev/tty"].iter().any(|it| file.to_string_lossy().starts_with(it)))
}

fn is_ctrl_c(caught: &(Signal, Sender)) -> bool {
    matches!(caught, (Signal::SIGINT, Sender::Kernel))
}

/// The notice may be older than the `fg` that has already continued us both.
fn stop_with(command: Option<Fingerprint>, signal: i32) {
    if living(command).is_some_and(|command| command.stopped) {
        spawn::suffer(Signal::try_from(signal).unwrap_or(Signal::SIGSTOP));
    }
}

fn living(command: Option<Fingerprint>) -> Option<Stat> {
    command?.living().ok()?
}
