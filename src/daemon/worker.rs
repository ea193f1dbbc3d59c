//! One user's part of `--all-users`, run as that user. It reads root's pokes on stdin, and answers on stdout.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use serde::{Deserialize, Serialize};

use super::control::Control;
use super::{Daemon, LOCK};
use crate::os::fs::Meta;
use crate::os::mailbox;
use crate::os::watch::{Filters, Watcher};
use crate::report::metrics::Digest;

#[derive(Serialize, Deserialize)]
pub enum Message {
    Swept(Box<Digest>),
    /// It has nothing to wait for but new files, and leaves its folder watches with root.
    Parked(Filters),
}

impl Daemon {
    /// Serves this user for as long as there is a process or a retry to wait for.
    pub fn work(mut self) -> io::Result<()> {
        // A user who has never had a launch gets no state folder.
        let has_state = |daemon: &Self| Meta::of(&daemon.settings.places.state_dir()).is_ok();
        let mut claim = self.claim(LOCK);
        // Otherwise this user's own daemon does the work.
        let mut is_needed = |daemon: &Self| !has_state(daemon) || claim.renew(&daemon.journal).is_ok();
        if !is_needed(&self) {
            return Ok(());
        }
        self.on_runtime(async |daemon| {
            let send = |message: &Message, descriptor: Option<BorrowedFd<'_>>| {
                let _ = mailbox::send(io::stdout(), serde_json::json!(message).to_string().as_bytes(), descriptor);
            };
            let publish = |daemon: &Self, digest: Digest, idle: Option<&Watcher>| {
                send(&Message::Swept(Box::new(digest)), None);
                if let Some((queue, filters)) = idle.and_then(Watcher::hand_over) {
                    send(&Message::Parked(filters), Some(queue.as_fd()));
                }
                Ok(idle.is_none() && is_needed(daemon))
            };
            let pokes = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
            pokes.set_nonblocking(true)?;
            daemon.watch(&mut Control::of_worker(Some(pokes.try_into()?))?, publish).await
        })
    }
}
