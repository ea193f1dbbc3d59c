//! Root's part of `reaper daemon --all-users`: it keeps the schedule, and a minder for each user. It reads no user's files.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

use super::Daemon;
use super::control::{self, Control, Order};
use super::minder::{Brief, Minder};
use super::round::Complaints;
use super::worker::{POKE_RESTART, POKE_SWEEP};
use crate::os::{account, patience};
use crate::report::digest::Digest;
use crate::report::events::Kind;
use crate::report::metrics;

pub const LOCK: &str = "all-users.lock";

impl Daemon {
    /// `arguments` start a worker.
    pub fn supervise(mut self, arguments: Vec<std::ffi::OsString>) -> io::Result<()> {
        let _only_supervisor = self.claim(LOCK)?;
        self.on_runtime(async |daemon| {
            let mut control = Control::of_service(&daemon.settings.schedule)?;
            daemon.journal.log(Kind::Lifecycle.saying(format!("reaper {} is watching for all users", env!("CARGO_PKG_VERSION"))));
            let (sender, mut swept) = mpsc::channel::<(String, Digest)>(64);
            let settings = Arc::new(Mutex::new(Arc::clone(&daemon.settings)));
            let brief = Brief { arguments, settings: Arc::clone(&settings), journal: daemon.journal.clone(), digests: sender };
            let mut minders: Vec<Minder> = Vec::new();
            let mut digests: BTreeMap<String, Digest> = BTreeMap::new();
            let mut complaints = Complaints::default();
            muster(&mut minders, &brief, POKE_SWEEP);
            loop {
                tokio::select! {
                    order = control.next() => match order {
                        Order::Stop => break,
                        Order::Sweep => muster(&mut minders, &brief, POKE_SWEEP),
                        Order::Reload => {
                            daemon.reread(&mut control);
                            *patience::lock(&settings) = Arc::clone(&daemon.settings);
                            muster(&mut minders, &brief, POKE_RESTART);
                        }
                    },
                    Some(first) = swept.recv() => {
                        digests.extend(std::iter::once(first).chain(std::iter::from_fn(|| swept.try_recv().ok()).take(64)));
                        digests.retain(|user, _| minders.iter().any(|minder| minder.account.name == *user));
                        control::show_status(&format!("Serving {} users", minders.len()));
                        if let Some(path) = &daemon.settings.metrics_file {
                            complaints.once(&daemon.journal, "metrics", metrics::write(path, &digests).err());
                        }
                    }
                }
            }
            daemon.journal.log(Kind::Lifecycle.saying("stopping"));
            Ok(())
        })
    }
}

/// Pokes every user's minder, and starts one for each new user.
fn muster(minders: &mut Vec<Minder>, brief: &Brief, poke: u8) {
    if let Some(accounts) = patience::one("accounts".to_owned(), 3 * patience::READING, account::all) {
        minders.retain(|minder| accounts.contains(&minder.account));
        minders.iter_mut().for_each(|minder| minder.poke(poke));
        let new: Vec<_> =
            accounts.into_iter().filter(|account| minders.iter().all(|minder| minder.account != *account)).collect();
        minders.extend(new.into_iter().filter_map(|account| Minder::start(account, brief.clone()).ok()));
    } else {
        minders.iter_mut().for_each(|minder| minder.poke(poke));
    }
}
