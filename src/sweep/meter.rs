//! Measures what launches cost just now. One that is used again measures CPU since its last reading.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::act::Size;
use crate::launch::Launch;
use crate::machine::{Fingerprint, Stat, patience};
use crate::os::process;

const SAMPLE: Duration = Duration::from_millis(250);
const MOST_ENTRIES: u64 = 20_000;
/// Walking a profile costs more than all else that is measured.
const DISK_STAYS_FRESH: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Meter {
    clocks: HashMap<Fingerprint, (Duration, Instant)>,
    /// In thousandths of a core, between the last two readings.
    rates: HashMap<Fingerprint, u64>,
    disks: HashMap<String, (Size, Instant)>,
}

impl Meter {
    /// The first time, this waits for a moment. Without it, a process's CPU is its average since it started.
    pub fn sample<'a>(&mut self, processes: impl Iterator<Item = &'a Stat> + Clone) {
        let read = || -> HashMap<Fingerprint, (Duration, Instant)> {
            let clock = |it: &Stat| Some((it.fingerprint(), (process::time_on_a_core(it.pid)?, Instant::now())));
            processes.clone().filter_map(clock).collect()
        };
        if self.clocks.is_empty() {
            self.clocks = read();
        }
        let newest = self.clocks.values().map(|(_, at)| *at).max();
        std::thread::sleep(newest.map_or(Duration::ZERO, |at| SAMPLE.saturating_sub(at.elapsed())));
        let before = std::mem::replace(&mut self.clocks, read());
        let rate = |(process, (used, at)): (&Fingerprint, &(Duration, Instant))| {
            let (used_before, then) = before.get(process)?;
            Some((*process, Size::millicores(used.saturating_sub(*used_before), *at - *then)))
        };
        self.rates = self.clocks.iter().filter_map(rate).collect();
    }

    pub fn of_processes(&self, processes: &[Stat]) -> Size {
        let one = |process: &Stat| {
            let size = Size::of_processes(std::slice::from_ref(process));
            Size { cpu: self.rates.get(&process.fingerprint()).copied().unwrap_or(size.cpu), ..size }
        };
        processes.iter().map(one).sum()
    }

    /// One for each launch.
    pub fn of_folders(&mut self, launches: &[Arc<Launch>]) -> Vec<Size> {
        self.disks.retain(|_, (_, at)| at.elapsed() < DISK_STAYS_FRESH);
        let stale = launches.iter().filter(|launch| !self.disks.contains_key(&launch.label.id));
        let keyed = stale.map(|launch| (launch.label.id.clone(), Arc::clone(launch))).collect();
        let measure = |it: Arc<Launch>| (it.label.id.clone(), (Size::of_folders(&it, MOST_ENTRIES), Instant::now()));
        self.disks.extend(patience::map(keyed, 2, patience::READING, measure).into_iter().flatten());
        launches.iter().map(|launch| self.disks.get(&launch.label.id).map_or(Size::default(), |it| it.0)).collect()
    }
}
