//! Forking, and standing in for a child: its signals, its stops and its exit. These concern only this process's own
//! children and parent, whose pids cannot be reused under it.
#![allow(unsafe_code, reason = "fork and signal handlers")]

use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, kill, raise, sigaction};
use nix::unistd::ForkResult;
use rustix::process::WaitOptions;

use super::platform;
pub use super::platform::spawn::{mark_descendants, reserve_port};
use super::process::Pid;

static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

/// `None` in the child. The process must have one thread.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, the child is a whole copy and may do anything.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Pid::new(child.as_raw()),
        ForkResult::Child => None,
    })
}

/// Has the orphans among this process's descendants fall to it, and says whether they will. macOS has no such means.
pub fn adopt_orphans() -> bool {
    cfg_select! {
        all(target_os = "linux", not(feature = "withheld")) => nix::sys::prctl::set_child_subreaper(true).is_ok(),
        _ => false,
    }
}

pub fn leave_session() {
    let _ = nix::unistd::setsid();
}

/// Holds back every signal across the forks, and keeps the mask that the command is to inherit.
pub struct HeldSignals(SigSet);

impl HeldSignals {
    pub fn hold() -> io::Result<Self> {
        // With SIGCHLD ignored, no child's exit code could be read.
        set_handler(Signal::SIGCHLD, SigHandler::SigDfl)?;
        Ok(Self(SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?))
    }

    pub fn release(&self) {
        let _ = self.0.thread_set_mask();
    }

    /// Catches SIGCHLD, and those of `signals` that are not ignored, as under `nohup`.
    pub fn catch(&self, signals: &[Signal]) -> io::Result<Caught> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true).and_then(|()| writer.set_nonblocking(true))?;
        SIGNAL_PIPE.store(writer.into_raw_fd(), Relaxed);
        for &signal in signals.iter().chain(&[Signal::SIGCHLD]) {
            if matches!(set_handler(signal, SigHandler::SigAction(note_signal))?, SigHandler::SigIgn) {
                set_handler(signal, SigHandler::SigIgn)?;
            }
        }
        SigSet::all().thread_unblock()?;
        Ok(Caught(reader))
    }
}

/// Readable when a signal has come.
pub struct Caught(pub UnixStream);

pub enum Sender {
    /// The terminal, which tells the whole foreground group.
    Kernel,
    /// `None` from outside this PID namespace.
    Process(Option<Pid>),
}

impl Caught {
    pub fn next(&self) -> Option<(Signal, Sender)> {
        let mut note = [[0; 4]; 2];
        (&self.0).read_exact(note.as_flattened_mut()).ok()?;
        let [signal, sender] = note.map(i32::from_ne_bytes);
        let sender = if sender < 0 { Sender::Kernel } else { Sender::Process(Pid::new(sender)) };
        Some((Signal::try_from(signal).ok()?, sender))
    }
}

extern "C" fn note_signal(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let errno = nix::errno::Errno::last_raw();
    // SAFETY: the kernel passes a valid `info`, and `write` may be called in a handler.
    unsafe {
        let note = [signal, platform::spawn::sender(&*info).unwrap_or(-1)];
        libc::write(SIGNAL_PIPE.load(Relaxed), note.as_ptr().cast(), size_of_val(&note));
    }
    nix::errno::Errno::set_raw(errno);
}

fn set_handler(signal: Signal, handler: SigHandler) -> io::Result<SigHandler> {
    // SAFETY: the only handler is `note_signal`.
    Ok(unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty())) }?.handler())
}

/// Takes `signal`'s default action, so that the shell sees the job stop or die of it.
pub fn suffer(signal: Signal) {
    let handler = set_handler(signal, SigHandler::SigDfl);
    let _ = raise(signal);
    let _ = handler.map(|handler| set_handler(signal, handler));
}

/// Continues the parent, if it is still `parent`.
pub fn wake_parent(parent: Pid) {
    if nix::unistd::getppid() == parent.for_nix() {
        let _ = kill(parent.for_nix(), Signal::SIGCONT);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// With a shell's exit code: 128 + the signal, if one ended it.
    Ended(u8),
    Stopped(Signal),
    Continued,
}

/// Collects the children that have ended. Returns every change, and whether any child is left.
pub fn collect_children() -> (Vec<(Pid, Change)>, bool) {
    let mut changes: Vec<(Pid, Change)> = Vec::new();
    loop {
        // Not through nix, which loses the status of a child that a real-time signal ended.
        let (pid, status) =
            match rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED) {
                Ok(Some(changed)) => changed,
                none => return (changes, none.is_ok()),
            };
        let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
        let stop = status.stopping_signal().and_then(|signal| Signal::try_from(signal).ok());
        let change =
            code.map(|code| Change::Ended(code as u8)).or(stop.map(Change::Stopped)).unwrap_or(Change::Continued);
        changes.extend(Pid::new(pid.as_raw_nonzero().get()).map(|pid| (pid, change)));
    }
}

pub fn await_child(child: Pid) {
    let _ = nix::sys::wait::waitpid(child.for_nix(), None);
}
