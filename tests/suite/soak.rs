//! Launches of every source pass through one daemon, which is killed and reloaded meanwhile.

use std::collections::VecDeque;
use std::process::{Child, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use crate::prelude::*;
use crate::support::agents::OPENCODE;
use crate::support::daemon::{Daemon, descriptor_notes, status};
use crate::track::{records, track};
use crate::witness::Job;

/// A crash that no daemon was there to see is left to `strays`.
const CONFIG: &str = "schedule = '*/5 * * * * *'\ngrace = '500ms'\nmin_age = '1s'\nsources.strays = 'reap'";
/// So many live at a time.
const HEALTHY: usize = 40;

struct Staged {
    owners: Vec<Proc>,
    processes: Vec<Proc>,
    files: Vec<PathBuf>,
    /// It has to be collected.
    child: Option<Child>,
}

impl Staged {
    fn new(w: &World, number: usize) -> Self {
        let none = Self { owners: Vec::new(), processes: Vec::new(), files: Vec::new(), child: None };
        match number % 10 {
            kind @ 0..4 => {
                let habits =
                    if number.is_multiple_of(200) { "stubborn" } else { ["", "child", "listen", "session"][kind] };
                let leak = w.launch_in(&w.hermes().join(format!("profiles/p{kind}")), w.idler(""), habits);
                let files = vec![leak.dir.join("Default/Cookies"), leak.dir, leak.record];
                Self { owners: vec![leak.owner], processes: leak.browser.family(), files, ..none }
            }
            4..7 => {
                let (owner, server, dir) = (w.idler(""), w.idler("child"), private_dir(format!("/tmp/job{number}")));
                track(w, owner, &["--pid", &server.pid.to_string(), "--dir", dir.to_str().unwrap()]);
                Self { owners: vec![owner], processes: server.family(), files: vec![dir], ..none }
            }
            7 => {
                let command =
                    Proc::announced_by(&mut w.reaper_command(&["run", "sh", "-c", "echo $$; exec sleep 600"]));
                let keeper = Proc::of(command.parent().unwrap());
                Self { owners: vec![Proc::of(keeper.parent().unwrap()), keeper], processes: vec![command], ..none }
            }
            8 => {
                let mut job = Job::of(Job::command(w, &[]).stderr(Stdio::null()));
                let browser = job.launch("launch(profile())");
                job.eval("drive()");
                let (processes, files) = (vec![browser.process], vec![browser.profile]);
                Self { owners: vec![job.process], processes, files, child: Some(job.child) }
            }
            _ => {
                let agent = w.pretender(OPENCODE, &["server:sleep 600"]);
                Self { owners: vec![agent], processes: agent.children(), ..none }
            }
        }
    }

    fn left(&self) -> Vec<String> {
        let processes =
            self.processes.iter().filter(|it| it.is_alive()).map(|it| format!("{it:?} {}", it.command_line()));
        processes.chain(self.files.iter().filter(|it| exists(it)).map(|it| it.display().to_string())).collect()
    }

    /// All its owners die at once, so that none cleans up.
    fn crash(mut self) -> (Self, Instant) {
        assert!(!self.processes.is_empty());
        let whole = self.processes.len() + self.files.len();
        assert_eq!(self.left().len(), whole, "harmed: {:?} {:?}", self.processes, self.files);
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            self.owners.iter().for_each(|owner| owner.signal(signal));
        }
        self.child.take().map(|mut child| child.wait());
        (self, Instant::now())
    }
}

/// Returns once all of them are gone.
fn pass(w: &World, numbers: std::ops::Range<usize>) {
    let (mut healthy, mut orphans) = (VecDeque::<Staged>::new(), VecDeque::<(Staged, Instant)>::new());
    let await_the_oldest = |orphans: &mut VecDeque<(Staged, Instant)>| {
        let (orphan, since) = orphans.pop_front().unwrap();
        while !orphan.left().is_empty() {
            assert!(since.elapsed().as_secs() < 60, "missed: {:?}\n{}", orphan.left(), w.json(&["--dry-run"]));
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    for number in numbers {
        healthy.push_back(Staged::new(w, number));
        orphans.extend((healthy.len() > HEALTHY).then(|| healthy.pop_front().unwrap().crash()));
        (orphans.len() > 300).then(|| await_the_oldest(&mut orphans));
    }
    orphans.extend(healthy.into_iter().map(Staged::crash));
    (0..orphans.len()).for_each(|_| await_the_oldest(&mut orphans));
    eventually("no record is left", || names_in(records(w)).is_empty());
}

/// Every second or so, by a fixed sequence. Returns how often it was killed and reloaded, and what the killed ones logged.
fn disturb(w: &World, daemon: &Mutex<Daemon>, may_kill: bool, work: impl FnOnce() + Send) -> ([usize; 2], String) {
    let (is_done, mut counts, mut logs) = (AtomicBool::new(false), [0, 0], String::new());
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| (w.own_new_files(), work(), is_done.store(true, Relaxed)));
        let random = std::iter::successors(Some(13_u64), |seed| Some(seed.wrapping_mul(6_364_136_223_846_793_005) ^ 1));
        for random in random.map(|seed| seed >> 33).take_while(|_| !worker.is_finished()) {
            std::thread::sleep(Duration::from_millis(random % 2000));
            let (mut daemon, is_a_kill) = (daemon.lock().unwrap(), may_kill && random % 3 != 1);
            counts[usize::from(!is_a_kill)] += 1;
            if is_a_kill {
                daemon.process.kill();
                logs += &daemon.log();
                *daemon = Daemon::launch(&mut w.reaper_command(&["daemon"]));
            } else {
                daemon.process.signal(Signal::SIGHUP);
            }
        }
    });
    assert!(is_done.into_inner());
    (counts, logs)
}

/// A kill would hide any growth, so the second half has only reloads.
fn soak(w: &World, launches: usize) {
    let (daemon, mut logs, mut counts) = (Mutex::new(w.daemon(CONFIG)), String::new(), [0, 0]);
    let readings = [(0, 5), (5, 6), (6, 10)].map(|(from, to)| {
        let (more, log) = disturb(w, &daemon, from == 0, || pass(w, launches * from / 10..launches * to / 10));
        (counts, logs) = ([counts[0] + more[0], counts[1] + more[1]], std::mem::take(&mut logs) + &log);
        let daemon = daemon.lock().unwrap();
        let read = || {
            daemon.reload();
            std::thread::sleep(Duration::from_millis(500));
            let notes = descriptor_notes(daemon.process);
            let resident: usize = status(daemon.process, "RssAnon").trim_end_matches(" kB").parse().unwrap();
            let stored = [w.ledger(), w.witnessed_file()].map(|file| fs::read(file).map_or(0, |it| it.len()));
            [notes.len(), notes.concat().matches("inotify wd:").count(), resident, stored[0] + stored[1]]
        };
        // A scheduled sweep may be under way.
        [read(), read(), read()].into_iter().min().unwrap()
    });
    eprintln!("kills and reloads: {counts:?}; descriptors, watches, anonymous kB and stored bytes: {readings:?}");
    let [_, first, last] = readings;
    assert!(first[..2] == last[..2] && last[2] < first[2] + 1024 && last[3] < first[3] + 64, "{readings:?}");
    assert!(counts.iter().all(|count| *count > 0), "{counts:?}");
    logs += &daemon.into_inner().unwrap().stop();
    let is_routine =
        |line: &&str| ["reaper: reaped ", "is watching", "reloaded", "stopping"].iter().any(|it| line.contains(it));
    assert_eq!(logs.lines().filter(|line| !is_routine(line)).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(w.json(&["status"]).json["totals"]["failed"], 0);
}

#[test]
fn a_daemon_that_is_killed_and_reloaded_misses_nothing_harms_nothing_and_stays_flat() {
    as_plain_user(|w| soak(w, 300));
}

#[test]
#[ignore = "takes minutes"]
fn so_it_does_over_ten_thousand_launches() {
    as_plain_user(|w| soak(w, 10_000));
}
