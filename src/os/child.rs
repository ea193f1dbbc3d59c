//! A child of ours. It may run as another user, who may stop it, stall it or make it say anything.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Child;
use std::time::{Duration, Instant};

use super::process::{self, Pid};
use super::{mailbox, patience};

const LARGEST_ANSWER: usize = 32 << 20;
const HEARTBEAT: Duration = Duration::from_secs(1);

/// A child's stdout and stderr, unless its user stops it, stalls it or floods us.
pub fn collect(child: &mut Child, deadline: Instant) -> io::Result<[Vec<u8>; 2]> {
    let mut pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut output = [Vec::new(), Vec::new()];
    let mut chunk = vec![0; 64 * 1024];
    while pipes.iter().any(Option::is_some) {
        let ready = mailbox::await_any(pipes.each_ref().map(|pipe| pipe.as_ref().map(AsFd::as_fd)), Some(HEARTBEAT));
        for ((pipe, output), _) in pipes.iter_mut().zip(&mut output).zip(ready).filter(|(_, ready)| *ready) {
            match pipe.as_ref().map_or(Ok(0), |pipe| nix::unistd::read(pipe, &mut chunk))? {
                0 => *pipe = None,
                length => output.extend_from_slice(&chunk[..length]),
            }
        }
        patience::progress()?;
        if ready == [false; 2] && is_stopped(child) {
            return Err(io::Error::other("it was stopped"));
        }
        if Instant::now() > deadline || output.iter().any(|output| output.len() > LARGEST_ANSWER) {
            return Err(io::Error::other("it took too long, or said too much"));
        }
    }
    Ok(output)
}

pub fn is_stopped(child: &Child) -> bool {
    Pid::new(child.id()).and_then(|pid| process::stat(pid).ok()?).is_some_and(|stat| stat.stopped)
}

/// Kills and collects it. Until it is collected, its pid can be nobody else's.
pub fn end(child: &mut Child) {
    let _ = child.kill().and_then(|()| child.wait());
}
