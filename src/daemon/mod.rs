//! The service: it sweeps at start, on the schedule, and as soon as the kernel reports an exit or a new record.

mod agenda;
mod control;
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
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::config::{Policy, Settings};
use crate::os::fs::{Lock, Root};
use crate::os::watch::Watcher;
use crate::os::{account, host};
use crate::report::events::Kind;
use crate::report::journal::Journal;
use crate::report::metrics::{self, Digest};
use crate::sources::{Context, agents, witnessed};
use agenda::Agenda;
use control::{Control, Instruction};
use round::{Carryover, Round};
use witness::Witness;

pub const LOCK: &str = "daemon.lock";

/// Reads the settings again.
pub type Reload = Arc<dyn Fn() -> Result<Arc<Settings>, String> + Send + Sync>;
type Running = oneshot::Receiver<(Round, Carryover)>;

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
        self.run_as_service(LOCK, "is watching", async |daemon, control| {
            let user = account::name_of(host::uid());
            let publish = |daemon: &Self, digest: Digest, _: Option<&Watcher>| {
                let kept: usize = digest.by_source.iter().map(|summary| summary.kept).sum();
                let (reaped, failed) = (digest.totals.reaped, digest.totals.failed);
                control::show_status(&format!("Watching {kept}; reaped {reaped} and failed {failed} so far"));
                daemon.write_metrics(&[(user.clone(), digest)].into());
                true
            };
            daemon.watch(control, publish).await;
        })
    }

    /// Does `work` while holding `lock`, and tells the journal and systemd when it starts and stops.
    fn run_as_service(
        mut self,
        lock: &str,
        doing: &str,
        work: impl AsyncFnOnce(&mut Self, &mut Control),
    ) -> io::Result<()> {
        let _only_daemon = self.claim(lock)?;
        self.on_runtime(async |daemon| {
            let mut control = Control::of_service(&daemon.settings.schedule)?;
            daemon.journal.log(Kind::Lifecycle.saying(format!("reaper {} {doing}", env!("CARGO_PKG_VERSION"))));
            work(daemon, &mut control).await;
            daemon.journal.log(Kind::Lifecycle.saying("stopping"));
            Ok(())
        })
    }

    fn write_metrics(&self, digests: &BTreeMap<String, Digest>) {
        self.journal.complain_once("metrics", metrics::write(&self.settings, digests).err());
    }

    /// The loop. `publish` gets each sweep's digest, with the watcher if nothing is left to wait for, and says whether to go on.
    async fn watch(&mut self, control: &mut Control, mut publish: impl FnMut(&Self, Digest, Option<&Watcher>) -> bool) {
        let events =
            Watcher::new().map_err(|error| self.journal.log(Kind::Degraded.saying(round::shortage(&error)))).ok();
        let watcher = events.as_ref().map(|events| events.get_ref());
        let mut agenda = Agenda::new(Instant::now());
        let mut carryover = Carryover::default();
        let mut running: Option<Running> = None;
        let mut witness = self.witness(None);
        loop {
            if running.is_none() && agenda.begin_if_due(Instant::now()) {
                control.sweep_began = Some(Instant::now());
                let look = witness.as_ref().and_then(Witness::take_look);
                running = Some(self.clone().start_round(std::mem::take(&mut carryover), watcher.cloned(), look));
            }
            let due = agenda.due.filter(|_| running.is_none());
            tokio::select! {
                instruction = control.next() => match instruction {
                    Instruction::Stop => return,
                    Instruction::Sweep | Instruction::Reload => {
                        (instruction == Instruction::Reload).then(|| self.reread(control));
                        // A worker is poked for what has started. The schedule brings a witness no news.
                        if instruction == Instruction::Reload || self.settings.is_worker || witness.is_none() {
                            witness = self.witness(witness);
                        }
                        agenda.at(Instant::now());
                    }
                },
                Some(()) = async { witness.as_ref()?.wants_a_sweep().await; Some(()) } => agenda.at(Instant::now()),
                Some(finished) = async { Some(running.as_mut()?.await) } => {
                    (running, control.sweep_began) = (None, None);
                    let Ok((round, remembered)) = finished else {
                        agenda.at(Instant::now() + Duration::from_secs(10));
                        continue;
                    };
                    carryover = remembered;
                    agenda.swept(Instant::now(), Duration::from_millis(round.digest.ms), round.look_again);
                    agenda.hear(Instant::now(), round.missed);
                    witness.iter().for_each(|witness| witness.note_unclaimed_commands(round.has_an_unclaimed_command));
                    let is_waiting = round.watches_processes || witness.as_ref().is_some_and(Witness::is_watching);
                    let idle = watcher.filter(|_| !is_waiting && agenda.due.is_none());
                    if !publish(self, round.digest, idle.map(Arc::as_ref)) {
                        return;
                    }
                    host::release_memory();
                }
                Some(mut ready) = async { events.as_ref()?.readable().await.ok() } => {
                    ready.clear_ready();
                    let news = ready.get_inner().news();
                    let overflow = news.overflow.then(|| "the kernel's event queue overflowed; a sweep makes up for it".into());
                    overflow.into_iter().for_each(|overflow| self.journal.complain_once("overflow", Some(overflow)));
                    agenda.hear(Instant::now(), news);
                }
                Some(()) = async { tokio::time::sleep_until(due?.into()).await; Some(()) } => {}
            }
        }
    }

    /// The one that the settings call for, which looks at every process.
    fn witness(&self, mut running: Option<Witness>) -> Option<Witness> {
        if self.settings.policy(witnessed::NAME) == Policy::Off && self.settings.policy(agents::NAME) == Policy::Off {
            return None;
        }
        running.iter_mut().for_each(|witness| witness.look_at_all(&self.settings));
        running.or_else(|| Witness::start(&self.settings, &self.journal))
    }

    /// A thread of its own, so that a signal is answered during a grace. Exiting under it is as safe as a crash.
    fn start_round(
        self,
        mut carryover: Carryover,
        watcher: Option<Arc<Watcher>>,
        look: Option<Arc<Context>>,
    ) -> Running {
        let (sender, receiver) = oneshot::channel();
        let sweep = move || drop(sender.send((carryover.sweep(&self, watcher.as_deref(), look), carryover)));
        let _ = std::thread::Builder::new().spawn(sweep);
        receiver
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

    /// Fails when another daemon has the lock. A state folder that cannot be used costs only that check.
    fn claim(&self, name: &str) -> io::Result<Option<Lock>> {
        let dir = self.settings.places.state_dir();
        match Root::make(&dir).and_then(|root| Ok(Lock::file(&root, name, Duration::from_millis(200))?)) {
            Ok(None) => Err(io::Error::other(format!(
                "another reaper daemon is already running for this user (it holds {})",
                dir.join(name).display()
            ))),
            Ok(lock) => Ok(lock),
            Err(rejection) => {
                let doubt = format!("cannot tell whether another daemon runs: {}: {rejection}", dir.display());
                self.journal.log(Kind::Degraded.saying(doubt));
                Ok(None)
            }
        }
    }

    fn on_runtime(&mut self, work: impl AsyncFnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        host::allow_more_descriptors();
        let ended = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work(self));
        self.journal.flush();
        ended
    }
}
