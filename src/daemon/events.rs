//! The daemon's loop: it hears the kernel, the witness and the schedule, and starts the rounds that they call for.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::Daemon;
use super::agenda::Agenda;
use super::control::{Control, Instruction};
use super::round::{self, Ended, Judged, Rounds};
use super::witness::Witness;
use crate::os::host;
use crate::os::watch::{News, Watcher};
use crate::report::events::Kind;
use crate::report::metrics::Digest;

/// After a round that could not be started, or broke off.
const SECOND_TRY: Duration = Duration::from_secs(10);

type Running = JoinSet<Option<Ended>>;

impl Daemon {
    /// `publish` gets each sweep's digest, with the watcher if nothing is left to wait for, and says whether to go on.
    pub(super) async fn watch(
        &mut self,
        control: &mut Control,
        mut publish: impl FnMut(&Self, Digest, Option<&Watcher>) -> io::Result<bool>,
    ) -> io::Result<()> {
        let events =
            Watcher::new().map_err(|error| self.journal.log(Kind::Degraded.saying(round::shortage(&error)))).ok();
        let watcher = events.as_ref().map(|events| events.get_ref());
        let (rounds, mut agenda) = (Arc::new(Rounds::new(watcher.cloned())), Agenda::new(Instant::now()));
        // One of each kind at a time gives verdicts. Any number may be tearing down.
        let (mut judging_all, mut judging_records) =
            (None::<oneshot::Receiver<Judged>>, None::<oneshot::Receiver<bool>>);
        let (mut running, mut watches_processes, mut muted_until) = (Running::new(), false, None::<Instant>);
        let (mut witness, mut last_end) = (self.witness(None), Instant::now());
        loop {
            if judging_records.is_none() && std::mem::take(&mut agenda.has_an_exit) {
                let (rounds, daemon) = (Arc::clone(&rounds), self.clone());
                let round =
                    move |judged: oneshot::Sender<bool>| rounds.sweep_freed_records(&daemon, |it| _ = judged.send(it));
                judging_records = Some(start(&mut running, round));
            }
            let may_begin = judging_all.is_none() && judging_records.is_none();
            if may_begin && agenda.begin_if_due(Instant::now()) {
                control.sweep_began = Some(Instant::now());
                // An older one may show what has been reaped since.
                let look = witness.as_ref().and_then(Witness::take_look).filter(|look| look.view.taken > last_end);
                let (rounds, daemon) = (Arc::clone(&rounds), self.clone());
                let round =
                    move |judged: oneshot::Sender<Judged>| rounds.sweep_all(&daemon, look, |it| _ = judged.send(it));
                judging_all = Some(start(&mut running, round));
            }
            let due = agenda.due.filter(|_| may_begin && judging_all.is_none());
            tokio::select! {
                biased;
                instruction = control.next() => match instruction {
                    Instruction::Stop => return Ok(()),
                    Instruction::Sweep | Instruction::Reload => {
                        (instruction == Instruction::Reload).then(|| self.reread(control));
                        // A worker is poked for what has started. The schedule brings a witness no news.
                        if instruction == Instruction::Reload || self.settings.is_worker || witness.is_none() {
                            witness = self.witness(witness);
                        }
                        agenda.at(Instant::now());
                    }
                },
                Some(is_all) = async { Some(judging_records.as_mut()?.await) } => {
                    judging_records = None;
                    (is_all != Ok(true)).then(|| agenda.at(Instant::now()));
                }
                Some(judged) = async { Some(judging_all.as_mut()?.await) } => {
                    (judging_all, control.sweep_began) = (None, None);
                    let Ok(judged) = judged else { continue };
                    agenda.swept(Instant::now(), judged.took, judged.look_again);
                    agenda.hear(Instant::now(), judged.missed);
                    witness.iter().for_each(|witness| witness.note_unclaimed_commands(judged.has_an_unclaimed_command));
                    watches_processes = judged.watches_processes;
                }
                Some(ended) = running.join_next() => {
                    last_end = Instant::now();
                    let second_try = || Ended { digest: None, look_again: Some(last_end + SECOND_TRY) };
                    let Ended { digest, look_again } = ended.ok().flatten().unwrap_or_else(second_try);
                    look_again.into_iter().for_each(|moment| agenda.at(moment));
                    let is_waiting = watches_processes || witness.as_ref().is_some_and(Witness::is_watching);
                    let is_idle = !is_waiting && running.is_empty() && agenda.due.is_none() && !agenda.has_an_exit;
                    let idle = watcher.filter(|_| is_idle).map(Arc::as_ref);
                    if !digest.map_or(Ok(true), |digest| publish(self, digest, idle))? {
                        return Ok(());
                    }
                    running.is_empty().then(host::release_memory);
                }
                Some(()) = async { witness.as_ref()?.wants_a_sweep().await; Some(()) } => agenda.at(Instant::now()),
                Some(mut ready) = async { events.as_ref()?.readable().await.ok() } => {
                    ready.clear_ready();
                    let news = ready.get_inner().news();
                    let overflow = news.overflow.then(|| "the kernel's event queue overflowed; a sweep makes up for it".into());
                    overflow.into_iter().for_each(|overflow| self.journal.complain_once("overflow", Some(overflow)));
                    agenda.hear(Instant::now(), news);
                    if news == News::default() && muted_until.is_none() {
                        muted_until = agenda.hear_noise(Instant::now()).inspect(|_| ready.get_inner().mute_folders(true));
                    }
                }
                Some(()) = async { tokio::time::sleep_until(muted_until?.into()).await; Some(()) } => {
                    muted_until = None;
                    watcher.iter().for_each(|watcher| watcher.mute_folders(false));
                }
                Some(()) = async { tokio::time::sleep_until(due?.into()).await; Some(()) } => {}
            }
        }
    }
}

/// On a thread of its own, so that a signal is answered during a grace. Exiting under it is as safe as a crash.
fn start<T: Send + 'static>(
    running: &mut Running,
    round: impl FnOnce(oneshot::Sender<T>) -> Ended + Send + 'static,
) -> oneshot::Receiver<T> {
    let ((judged, verdicts), (ended, end)) = (oneshot::channel(), oneshot::channel());
    let _ = std::thread::Builder::new().spawn(move || drop(ended.send(round(judged))));
    running.spawn(async { end.await.ok() });
    verdicts
}
