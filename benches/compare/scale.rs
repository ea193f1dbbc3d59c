//! Many processes, many records, many files, and doing nothing.

use std::fs::{self, File};
use std::process::Stdio;
use std::time::Duration;

use crate::measure::{Samples, ms, ratio_row, row};
use crate::peer::{self, Tuning};
use crate::support::agents::OPENCODE;
use crate::support::daemon::{Daemon, status};
use crate::support::hermes::{EPHEMERAL, RECORDS, ephemeral_dir};
use crate::support::process::everyone;
use crate::support::world::{TOOLS, names_in};
use crate::support::{Leak, Proc, World};

pub fn fill_to(w: &World, processes: usize) {
    w.sh(&format!("for _ in $(seq {}); do sleep 3600 >/dev/null 2>&1 & done", processes - everyone().len()));
    std::thread::sleep(Duration::from_secs(2));
}

pub fn scan(w: &World) {
    let launches: Vec<Leak> = (0..100).map(|_| w.launch("")).collect();
    fill_to(w, 5_000);
    for records in ["100 live records", "100 orphans"] {
        let (mut ours, mut pgrep, mut theirs) = (Samples::default(), Samples::default(), Samples::default());
        for _ in 0..30 {
            ours.run(&mut w.reaper_command(&["--dry-run", "--json"]));
            pgrep.run(w.command("pgrep").args(["-f", "user-data-dir"]));
        }
        (0..5).for_each(|_| theirs.run(peer::command(w, Tuning::Defaults).arg("scan")));
        assert_eq!(w.json(&["--dry-run"]).launches().len(), 100);
        let measure = format!("`--dry-run --json`, 5,000 processes, {records}");
        ratio_row(&measure, &ours, ("`pgrep -f`", &pgrep), Some(0.25));
        ratio_row(&measure, &ours, ("`proc-janitor scan`", &theirs), None);
        launches.iter().for_each(|launch| _ = launch.owner.kill());
    }
}

pub fn ps(w: &World) {
    const SAMPLE_MS: f64 = 250.0;
    let _jobs = [w.puppeteer(), w.selenium()];
    w.pretender(OPENCODE, &["server:python3 -c 'import time; time.sleep(600)'"; 20]).kill();
    fill_to(w, 5_000);
    let (mut whole, mut theirs) = (Samples::default(), Samples::default());
    for _ in 0..15 {
        whole.run(&mut w.reaper_command(&["ps"]));
        theirs.run(w.command("wyd").arg("--json"));
    }
    assert!(w.json(&["ps"]).json["rows"].as_array().unwrap().len() >= 25);
    let ours = Samples(whole.0.iter().map(|time| time - SAMPLE_MS).collect());
    ratio_row("`reaper ps` on 5,000 processes, less its sample of CPU", &ours, ("`wyd --json`", &theirs), Some(0.25));
}

/// Nanoseconds on a core, those of threads that have exited included.
pub fn cpu_time(process: Proc) -> f64 {
    let clock = nix::time::ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(process.pid)).unwrap();
    Duration::from(clock.now().unwrap()).as_nanos() as f64
}

/// Resident.
pub fn megabytes(process: Proc) -> f64 {
    status(process, "VmRSS").trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6
}

pub fn idle(w: &World) {
    (0..20).for_each(|_| drop(w.launch("")));
    fill_to(w, 1_000);
    // One whole period of the default schedule, so that its sweep is counted.
    let period = Duration::from_secs(300);
    let (daemon, peer) = (Daemon::start(&mut w.reaper_command(&["daemon"])), peer::daemon(w, Tuning::Defaults));
    std::thread::sleep(Duration::from_secs(3));
    let both = [daemon.process, peer];
    let before = both.map(cpu_time);
    std::thread::sleep(period);
    let [cpu, peer_cpu] =
        [0, 1].map(|index| (cpu_time(both[index]) - before[index]) / period.as_nanos() as f64 * 100.0);
    let [memory, peer_memory] = both.map(megabytes);
    let measure = "idle daemon, 20 launches, 1,000 processes";
    row(
        measure,
        &format!("{memory:.1} MB"),
        &format!("proc-janitor: {peer_memory:.1} MB"),
        &format!("{:.2} ×", memory / peer_memory),
        Some(("≤ 8 MB, below the peer", memory <= 8.0 && memory < peer_memory)),
    );
    row(
        measure,
        &format!("{cpu:.4}% of a core"),
        &format!("proc-janitor: {peer_cpu:.2}%"),
        &format!("{:.3} ×", cpu / peer_cpu),
        Some(("≤ 0.02%, below the peer", cpu <= 0.02 && cpu < peer_cpu)),
    );
}

pub fn records(w: &World) {
    let (owner, browser) = (w.dead(), w.dead());
    let mut samples = [Samples::default(), Samples::default()];
    for (index, count) in [1_000, 10_000].into_iter().enumerate().cycle().take(10) {
        (0..count).for_each(|_| drop(Leak::record(&w.hermes(), owner, browser, ephemeral_dir(&w.hermes(), owner))));
        samples[index].run(w.command("prlimit").args(["--nofile=1024", "reaper"]));
        assert!(names_in(w.hermes().join(EPHEMERAL)).is_empty() && names_in(w.hermes().join(RECORDS)).len() == 1);
    }
    ratio_row(
        "10,000 dead records with folders, `ulimit -n 1024`",
        &samples[1],
        ("1,000 of them", &samples[0]),
        Some(12.0),
    );
}

/// On the checkout's own disk: a tmpfs would flatter both.
pub fn removal(w: &World) {
    let home = std::path::Path::new(TOOLS).join("removal");
    let (owner, browser) = (w.dead(), w.dead());
    for (files, per_folder, rounds) in [(100_000, 100_000, 3), (100_000, 100, 3), (1_000_000, 1_000_000, 1)] {
        let (mut ours, mut floor) = (Samples::default(), Samples::default());
        let filled = || {
            let dir = ephemeral_dir(&home, owner);
            (0..files / per_folder).for_each(|folder| fs::create_dir(dir.join(folder.to_string())).unwrap());
            (0..files)
                .for_each(|file| drop(File::create(dir.join(format!("{}/file-{file}", file / per_folder))).unwrap()));
            w.sh(&format!("sync -f {TOOLS}"));
            dir
        };
        let peak = |program: &str| {
            let mut command = w.command("/usr/bin/time");
            command.args(["-f", "%M", "-o", &format!("/tmp/{program}"), program]);
            command
        };
        for _ in 0..rounds {
            let leak = Leak::record(&home, owner, browser, filled());
            ours.run(peak("reaper").arg("--home").arg(&home));
            assert!(leak.is_gone());
            floor.run(peak("rm").arg("-rf").arg(filled()));
        }
        let megabytes = |program: &str| {
            fs::read_to_string(format!("/tmp/{program}")).unwrap().trim().parse::<f64>().unwrap() * 1024.0 / 1e6
        };
        let ratio = ours.median() / floor.median();
        let [ours, floor] = [(ours, "reaper"), (floor, "rm")]
            .map(|(samples, program)| format!("{}, {:.0} MB", ms(samples.median()), megabytes(program)));
        row(
            &format!("removing {files} files, {per_folder} a folder"),
            &ours,
            &format!("`rm -rf`: {floor}"),
            &format!("{ratio:.2} ×"),
            Some(("≤ 1 ×", ratio <= 1.0)),
        );
    }
    fs::remove_dir_all(home).unwrap();
}

pub fn run(w: &World) {
    let commands: [&[&str]; 3] = [&["true"], &["reaper", "run", "--", "true"], &["tini", "-s", "--", "true"]];
    let mut samples = [(); 3].map(|()| Samples::default());
    for (index, words) in commands.iter().enumerate().cycle().take(900) {
        samples[index].run(w.command(words[0]).args(&words[1..]).stdin(Stdio::null()));
    }
    let [ours, tini] = [1, 2].map(|index| samples[index].median() - samples[0].median());
    row(
        "`reaper run -- true`, over `true`",
        &format!("+{}", ms(ours)),
        &format!("tini: +{}", ms(tini)),
        &format!("{:.1} ×", ours / tini),
        Some(("≤ 10 ms", ours <= 10.0)),
    );
}
