//! When the next sweep is due. Any number of reasons to sweep come to one sweep.

use std::time::{Duration, Instant};

use crate::os::watch::News;

/// A launch writes several files in a row; and its owner is alive, so nothing is urgent.
const SETTLE: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_secs(2);
/// Changes that are no news, as in a busy temp folder, wake the daemon once in this time, after a first burst.
const BETWEEN_NOISES: Duration = Duration::from_millis(200);
const BURST: u32 = 10;

pub struct Agenda {
    pub due: Option<Instant>,
    /// A watched process has exited.
    pub has_an_exit: bool,
    /// By when the wake-ups for nothing will have been paid off.
    noise_debt: Instant,
    /// Changes to folders start no sweep before this, so that a storm of them keeps the daemon at a fifth of a core.
    rested: Instant,
}

impl Agenda {
    pub fn new(now: Instant) -> Self {
        Self { due: Some(now), has_an_exit: false, noise_debt: now, rested: now }
    }

    pub fn at(&mut self, moment: Instant) {
        self.due = Some(self.due.map_or(moment, |due| due.min(moment)));
    }

    pub fn hear(&mut self, now: Instant, news: News) {
        self.has_an_exit |= news.exit;
        if news.change || news.overflow {
            self.at(self.rested.max(now + SETTLE));
        }
    }

    /// Notes a wake-up for nothing, and says until when to ignore the folders, if there are too many.
    pub fn hear_noise(&mut self, now: Instant) -> Option<Instant> {
        self.noise_debt = self.noise_debt.max(now) + BETWEEN_NOISES;
        (self.noise_debt > now + BETWEEN_NOISES * BURST).then(|| now + BETWEEN_NOISES)
    }

    /// A sweep that begins now serves every reason so far.
    pub fn begin_if_due(&mut self, now: Instant) -> bool {
        self.due.take_if(|due| *due <= now).is_some()
    }

    pub fn swept(&mut self, now: Instant, took: Duration, look_again: Option<Instant>) {
        self.rested = now + (took * 4).min(LONGEST_REST);
        look_again.into_iter().for_each(|moment| self.at(moment));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_is_urgent_and_changes_wait_their_turn() {
        let (now, change) = (Instant::now(), News { change: true, ..News::default() });
        let mut agenda = Agenda::new(now);
        assert!(agenda.begin_if_due(now));
        agenda.swept(now, Duration::from_millis(100), None);
        assert_eq!(agenda.due, None);
        agenda.hear(now, change);
        agenda.hear(now + Duration::from_millis(390), change);
        assert_eq!(agenda.due, Some(now + Duration::from_millis(400)));
        agenda.hear(now, News { exit: true, ..News::default() });
        assert!(agenda.has_an_exit);
    }

    #[test]
    fn only_lasting_noise_is_ignored() {
        let now = Instant::now();
        let mut agenda = Agenda::new(now);
        assert!((0..10).all(|_| agenda.hear_noise(now).is_none()));
        assert_eq!(agenda.hear_noise(now), Some(now + Duration::from_millis(200)));
        assert_eq!(agenda.hear_noise(now + Duration::from_secs(1)), None);
    }
}
