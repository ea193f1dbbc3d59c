//! The service: it sweeps at start, on the schedule, and as soon as the kernel reports an exit or a new record.

mod agenda;
mod claim;
mod control;
mod events;
mod retries;
mod round;
mod starts;
pub mod supervisor;
mod survivors;
mod witness;
pub mod worker;
mod worker_thread;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use crate::config::{Policy, Reload, Settings};
use crate::os::watch::{Watch, Watcher};
use crate::os::{account, host};
use crate::report::events::Kind;
use crate::report::journal::Journal;
use crate::report::metrics::{self, Digest};
use crate::sources::{agents, witnessed};
use claim::Claim;
use control::Control;
use witness::Witness;

pub const LOCK: &str = "daemon.lock";

#[derive(Clone)]
pub struct Daemon {
    pub settings: Arc<Settings>,
    pub reload: Reload,
    pub journal: Journal,
    /// Log every sweep, also one that found nothing.
    pub verbose: bool,
}

impl Daemon {
    /// Serves this user until told to stop.
    pub fn serve(self) -> io::Result<()> {
        self.run_as_service(LOCK, "is watching", async |daemon, control, claim| {
            let user = account::name_of(host::uid());
            let publish = |daemon: &Self, digest: Digest, _: Option<&Watcher>| {
                let kept: usize = digest.by_source.iter().map(|summary| summary.kept).sum();
                let (reaped, failed) = (digest.totals.reaped, digest.totals.failed);
                control::show_status(&format!("Watching {kept}; reaped {reaped} and failed {failed} so far"));
                daemon.write_metrics(&[(user.clone(), digest)].into());
                claim.renew(&daemon.journal).map(|()| true)
            };
            daemon.watch(control, publish).await
        })
    }

    /// Does `work` while holding `lock`, and tells the journal and systemd when it starts and stops.
    fn run_as_service(
        mut self,
        lock: &str,
        doing: &str,
        work: impl AsyncFnOnce(&mut Self, &mut Control, &mut Claim) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut claim = self.claim(lock);
        claim.renew(&self.journal)?;
        self.on_runtime(async |daemon| {
            let mut control = Control::of_service(&daemon.settings.schedule)?;
            daemon.journal.log(Kind::Lifecycle.saying(format!("reaper {} {doing}", env!("CARGO_PKG_VERSION"))));
            let worked = work(daemon, &mut control, &mut claim).await;
            daemon.journal.log(Kind::Lifecycle.saying("stopping"));
            worked
        })
    }

    fn write_metrics(&self, digests: &BTreeMap<String, Digest>) {
        self.journal.complain_once("metrics", metrics::write(&self.settings, digests).err());
    }

    /// The one that the settings call for, which looks at every process.
    fn witness(&self, mut running: Option<Witness>) -> Option<Witness> {
        if self.settings.policy(witnessed::NAME) == Policy::Off && self.settings.policy(agents::NAME) == Policy::Off {
            return None;
        }
        running.iter_mut().for_each(|witness| witness.look_at_all(&self.settings));
        running.or_else(|| Witness::start(&self.settings, &self.journal))
    }

    fn reread(&mut self, control: &mut Control) {
        self.journal.log(match (self.reload)() {
            Ok(settings) => {
                control.reschedule(&settings.schedule);
                self.settings = settings;
                Kind::Lifecycle.saying("reloaded the config")
            }
            Err(error) => Kind::Degraded.saying(format!("keeping the old config: {error}")),
        });
    }

    fn claim(&self, name: &str) -> Claim {
        Claim::on(self.settings.places.state_dir().join(name))
    }

    /// A worker's lock goes each time that it leaves, which must not start it again.
    fn watch_of_its_lock(&self) -> Option<Watch> {
        Watch::of(&self.settings.places.state_dir().join(LOCK)).filter(|_| !self.settings.is_worker)
    }

    fn on_runtime(&mut self, work: impl AsyncFnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        host::allow_more_descriptors();
        host::release_code();
        let ended = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work(self));
        self.journal.flush();
        ended
    }
}
