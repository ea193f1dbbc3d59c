//! How soon the default service ends a crashed job's stack, and what it pays for watching.

use std::io::{Read, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::measure::{Samples, ms, row};
use crate::scale::{cpu_time, fill_to, megabytes};
use crate::support::daemon::Daemon;
use crate::support::process::{Signal, running};
use crate::support::producers::{Script, Stack};
use crate::support::world::names_in;
use crate::support::{Proc, World, eventually};

const ROUNDS: usize = 20;

/// The floor: it is already running, knows every pid, and checks nothing. It waits for the owners to end or, if it is
/// given none, for a line that comes at the moment of the kill.
const SCRIPT: &str = "
import contextlib, os, select, sys
owners, mains = ([int(pid) for pid in pids.split()] for pids in sys.argv[1:])
events = [os.pidfd_open(pid) for pid in owners] or [0]
print(flush=True)
for event in events: select.select([event], [], [])
for pid in mains:
    with contextlib.suppress(ProcessLookupError): os.kill(pid, 15)
sys.stdin.read()";

pub fn crowded(w: &World) {
    fill_to(w, 1_000);
    stack(w, Stack::PuppeteerChromium, "Puppeteer, Chromium, among 1,000 processes");
}

pub fn stack(w: &World, stack: Stack, name: &str) {
    let [mut ours, mut floor, mut forewarned] = [(); 3].map(|()| Samples::default());
    for _ in 0..ROUNDS {
        let daemon = w.daemon("");
        let (job, processes) = settled(w, stack);
        w.await_driving(&job.owners());
        time(&mut ours, &job, &processes, || ());
        eventually("its files are gone", || names_in("/tmp").iter().all(|name| name == ".X11-unix"));
        daemon.stop();
        time_the_script(w, stack, &mut floor, Script::owners);
        time_the_script(w, stack, &mut forewarned, |_| Vec::new());
    }
    let over = ours.median() - floor.median();
    let [ours, floor] = [ours, floor].map(|it| format!("{} (worst {})", ms(it.median()), ms(it.worst())));
    let beside = format!("the script: {floor}; forewarned: {}", ms(forewarned.median()));
    row(&format!("crash to gone: {name}"), &ours, &beside, &format!("{over:+.1} ms"), Some(("≤ +25 ms", over <= 25.0)));
}

fn time_the_script(w: &World, stack: Stack, samples: &mut Samples, awaited: fn(&Script) -> Vec<Proc>) {
    let (job, processes) = settled(w, stack);
    let mains = processes.iter().copied().filter(|it| is_a_main_one(*it)).collect();
    let pids = [awaited(&job), mains].map(|all| all.iter().map(|it| format!("{} ", it.pid)).collect::<String>());
    let mut script = w.command("python3");
    let mut script =
        script.args(["-c", SCRIPT]).args(pids).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    script.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    time(samples, &job, &processes, || writeln!(script.stdin.as_ref().unwrap()).unwrap());
    assert!(script.wait().unwrap().success());
    w.sh("find /tmp -mindepth 1 -delete");
}

fn settled(w: &World, stack: Stack) -> (Script, Vec<Proc>) {
    let job = Script::start(&mut w.stack_command(stack));
    std::thread::sleep(Duration::from_millis(1200));
    let processes = [job.process.family(), running("crashpad_handler"), running("crashhelper")].concat();
    (job, processes)
}

/// A browser, a driver or a display, which takes its helpers with it.
fn is_a_main_one(process: Proc) -> bool {
    let line = process.command_line();
    let is_a_helper =
        ["--type=", "-contentproc", "crash"].iter().any(|mark| line.contains(mark) && !line.contains("about:blank"));
    !is_a_helper && !line.starts_with("/bin/sh") && !line.split(' ').next().is_some_and(|it| it.ends_with("Process"))
}

fn time(samples: &mut Samples, job: &Script, processes: &[Proc], then: impl FnOnce()) {
    let (owners, began) = (job.owners(), Instant::now());
    samples.time(|| {
        owners.iter().for_each(|owner| owner.signal(Signal::SIGKILL));
        then();
        for process in processes {
            while process.is_alive() {
                assert!(began.elapsed() < Duration::from_secs(30), "{} stays", process.command_line());
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    });
}

/// Half of the new processes end at once, and half live for a second, so that their names are read twice.
pub fn start_storm(w: &World) -> Proc {
    const FORKS: &str = "
import os, signal, tempfile, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(os.getpid(), flush=True); began = time.monotonic()
for count in range(10**9):
    os.posix_spawn('/bin/sleep', ['sleep', str(count % 2)], {}); tempfile.NamedTemporaryFile().close()
    time.sleep(max(0, began + count / 200 - time.monotonic()))";
    Proc::announced_by(w.command("python3").args(["-c", FORKS]))
}

pub fn storm(w: &World) {
    fill_to(w, 1_000);
    let (daemon, period) = (Daemon::start(&mut w.reaper_command(&["daemon"])), Duration::from_secs(60));
    let (job, _) = settled(w, Stack::PuppeteerChromium);
    w.await_driving(&job.owners());
    let storm = start_storm(w);
    std::thread::sleep(Duration::from_secs(5));
    let both = [daemon.process, storm];
    let before = both.map(cpu_time);
    std::thread::sleep(period);
    let [cpu, floor] = [0, 1].map(|index| (cpu_time(both[index]) - before[index]) / period.as_nanos() as f64 * 100.0);
    let (measure, memory) =
        ("daemon witnessing a job, 200 forks and temp files a second, 1,000 processes", megabytes(daemon.process));
    row(measure, &format!("{memory:.1} MB"), "", "", Some(("≤ 10 MB", memory <= 10.0)));
    let (beside, ratio) = (format!("the process that forks: {floor:.2}%"), format!("{:.2} ×", cpu / floor));
    row(measure, &format!("{cpu:.2}% of a core"), &beside, &ratio, Some(("≤ 0.5%", cpu <= 0.5)));
}
