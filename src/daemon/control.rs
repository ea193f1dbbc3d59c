//! What the daemon is told from outside (signals, the schedule, root's pokes), and what it tells systemd.

use std::io;
use std::time::{Duration, Instant, SystemTime};

use sd_notify::NotifyState;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Interval, interval};

use crate::config::Schedule;

/// Timers stand still in a suspend, and the wall clock can be set: look at it this often.
const CLOCK_CHECK: Duration = Duration::from_secs(60);
/// The watchdog goes unfed once a sweep has taken this long.
const HUNG_SWEEP: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    Sweep,
    Reload,
    Stop,
}

pub struct Control {
    pub sweep_began: Option<Instant>,
    /// Terminate, interrupt, hang up.
    signals: [Signal; 3],
    pokes: Option<UnixStream>,
    /// With the time at which it is next due.
    schedule: Option<(Schedule, Option<SystemTime>)>,
    watchdog: Option<Interval>,
}

impl Control {
    pub fn of_service(schedule: &Schedule) -> io::Result<Self> {
        let watchdog = sd_notify::watchdog_enabled().map(|limit| interval((limit / 3).max(Duration::from_millis(1))));
        let control = Self { schedule: Some((schedule.clone(), schedule.next())), watchdog, ..Self::of_worker(None)? };
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        Ok(control)
    }

    /// A worker has no schedule of its own. It stops when `pokes` ends.
    pub fn of_worker(pokes: Option<UnixStream>) -> io::Result<Self> {
        let signals =
            [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
        Ok(Self { sweep_began: None, signals, pokes, schedule: None, watchdog: None })
    }

    pub fn reschedule(&mut self, new: &Schedule) {
        self.schedule = self.schedule.take().map(|_| (new.clone(), new.next()));
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Instruction {
        loop {
            let pause = self.time_to_schedule();
            let [terminate, interrupt, hangup] = &mut self.signals;
            let instruction = tokio::select! {
                _ = terminate.recv() => Instruction::Stop,
                _ = interrupt.recv() => Instruction::Stop,
                _ = hangup.recv() => Instruction::Reload,
                Some(poke) = async { Some(self.pokes.as_mut()?.read_u8().await) } => poke.map_or(Instruction::Stop, |_| Instruction::Sweep),
                Some(_) = async { Some(self.watchdog.as_mut()?.tick().await) } => {
                    let is_well = self.sweep_began.is_none_or(|began| began.elapsed() < HUNG_SWEEP);
                    let _ = is_well.then(|| sd_notify::notify(&[NotifyState::Watchdog]));
                    continue;
                }
                () = tokio::time::sleep(pause) => if self.advance_schedule() { Instruction::Sweep } else { continue },
            };
            if instruction == Instruction::Stop {
                let _ = sd_notify::notify(&[NotifyState::Stopping]);
            }
            return instruction;
        }
    }

    fn time_to_schedule(&self) -> Duration {
        let due = self.schedule.as_ref().and_then(|(_, due)| *due);
        due.map_or(CLOCK_CHECK, |due| due.duration_since(SystemTime::now()).unwrap_or_default().min(CLOCK_CHECK))
    }

    /// Says whether the schedule has come due. The next time is counted from now, so missed runs are not replayed.
    fn advance_schedule(&mut self) -> bool {
        let Some((schedule, due)) = &mut self.schedule else { return false };
        let next = schedule.next();
        std::mem::replace(due, next).is_some_and(|due| due <= SystemTime::now())
    }
}

/// The line that `systemctl status` shows.
pub fn show_status(status: &str) {
    let _ = sd_notify::notify(&[NotifyState::Status(status)]);
}
