//! The service on a busy machine: beside a stubborn orphan, in a crowd, and under many waiting runs.

use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::measure::{Samples, ms, ratio_row, row};
use crate::scale::{cpu_time, fill_to};
use crate::support::daemon::Daemon;
use crate::support::process::{Signal, running};
use crate::support::world::exists;
use crate::support::{World, eventually};
use crate::witness::start_storm;

const ROUNDS: usize = 30;

/// From an owner's SIGKILL until its stand-in browser is gone, and until its folder is.
#[derive(Default)]
struct Teardowns {
    processes: Samples,
    folder: Samples,
}

impl Teardowns {
    fn time(&mut self, w: &World, daemon: &Daemon, just_before: impl FnOnce()) {
        let leak = w.launch("");
        daemon.await_watch(leak.owner);
        std::thread::sleep(Duration::from_millis(500));
        just_before();
        let (processes, began) = (&mut self.processes, Instant::now());
        let until = |is_done: &dyn Fn() -> bool| {
            while !is_done() {
                assert!(began.elapsed() < Duration::from_secs(30), "{}", daemon.log());
                std::thread::sleep(Duration::from_micros(500));
            }
        };
        self.folder.time(|| {
            processes.time(|| {
                leak.owner.signal(Signal::SIGKILL);
                until(&|| !leak.browser.is_alive());
            });
            until(&|| !exists(&leak.dir));
        });
        eventually("its record is gone", || leak.is_gone());
        std::thread::sleep(Duration::from_millis(300));
    }
}

pub fn stubborn(w: &World) {
    let (daemon, mut alone, mut beside) = (w.daemon(""), Teardowns::default(), Teardowns::default());
    for _ in 0..10 {
        alone.time(w, &daemon, || ());
        let stubborn = w.orphan("stubborn");
        beside.time(w, &daemon, || ());
        assert!(stubborn.is_untouched());
        eventually("the stubborn one is gone", || stubborn.is_gone());
    }
    let (ours, alone) = (&beside.folder, alone.folder.median());
    row(
        "owner's SIGKILL to gone, while another orphan ignores SIGTERM",
        &format!("{} (worst {})", ms(ours.median()), ms(ours.worst())),
        &format!("without that one: {}", ms(alone)),
        &format!("{:+.1} ms", ours.median() - alone),
        Some(("≤ 100 ms", ours.worst() <= 100.0)),
    );
}

pub fn crowd(w: &World) {
    let (daemon, mut pgrep) = (w.daemon(""), Samples::default());
    let [mut quiet, mut crowded, mut restless] = [(); 3].map(|()| Teardowns::default());
    (0..ROUNDS).for_each(|_| quiet.time(w, &daemon, || ()));
    fill_to(w, 5_000);
    let sleepers = running("sleep 3600");
    let stir = || {
        [Signal::SIGSTOP, Signal::SIGCONT].iter().for_each(|signal| sleepers.iter().for_each(|it| it.signal(*signal)));
        std::thread::sleep(Duration::from_millis(200));
    };
    for _ in 0..ROUNDS {
        crowded.time(w, &daemon, || ());
        pgrep.run(w.command("pgrep").args(["-f", "sleep"]));
        restless.time(w, &daemon, stir);
    }
    let (beside, quiet) = (format!("on a quiet machine: {}", ms(quiet.processes.median())), quiet.processes.median());
    for (among, times, has_a_target) in [("", &crowded, true), (" that have all just run", &restless, false)] {
        let (measure, over) =
            (format!("owner's SIGKILL among 5,000 processes{among}"), times.processes.median() - quiet);
        let target = has_a_target.then_some(("≤ +15 ms", over <= 15.0));
        let ours = ms(times.processes.median());
        row(&format!("{measure}: its processes"), &ours, &beside, &format!("{over:+.1} ms"), target);
        ratio_row(
            &format!("{measure}: its folder"),
            &times.folder,
            ("`pgrep -f`", &pgrep),
            has_a_target.then_some(1.5),
        );
    }
}

pub fn waiting_runs(w: &World) {
    let start = |_| w.reaper_command(&["run", "sleep", "3600"]).stdout(Stdio::null()).spawn().unwrap();
    let (_runs, storm, period) = (Vec::from_iter((0..200).map(start)), start_storm(w), Duration::from_secs(30));
    std::thread::sleep(Duration::from_secs(5));
    let reapers = running("reaper run");
    assert_eq!(reapers.len(), 400);
    let spent = || [reapers.iter().map(|it| cpu_time(*it)).sum(), cpu_time(storm)];
    let before = spent();
    std::thread::sleep(period);
    let [cpu, floor] = [0, 1].map(|index| (spent()[index] - before[index]) / period.as_nanos() as f64 * 100.0);
    let (ours, beside) = (format!("{cpu:.2}% of a core"), format!("the process that forks: {floor:.2}%"));
    let measure = "200 waiting `reaper run`s, 200 forks and temp files a second";
    row(measure, &ours, &beside, &format!("{:.2} ×", cpu / floor), Some(("≤ 2%", cpu <= 2.0)));
}
