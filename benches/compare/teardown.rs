//! How long a real Chromium takes to go.

use std::process::Command;
use std::time::Duration;

use crate::measure::{Samples, ms, ratio_row, row};
use crate::peer::{self, Tuning};
use crate::support::hermes::private_dir;
use crate::support::process::{Signal, running, socket_folder};
use crate::support::world::{exists, stdout, write};
use crate::support::{Leak, World, eventually};

const ROUNDS: usize = 30;

/// The floor: it is told everything, checks nothing, and waits on pidfds. It says how long that took, without its own start.
const SCRIPT: &str = "
import os, select, shutil, sys, time
record, *folders = sys.argv[1:]
exits = [os.pidfd_open(int(pid)) for pid in os.environ['PIDS'].split()]
began = time.perf_counter()
os.kill(int(os.environ['BROWSER']), 15)
for exit in exits: select.select([exit], [], [])
for folder in folders: shutil.rmtree(folder, ignore_errors=True)
os.unlink(record)
print((time.perf_counter() - began) * 1000)";

pub fn one_shot_and_daemon(w: &World) {
    let (mut one_shot, mut by_daemon, mut floor) = (Samples::default(), Samples::default(), Samples::default());
    for _ in 0..ROUNDS {
        let leak = settled_launch(w);
        leak.owner.kill();
        one_shot.run(&mut w.reaper_command(&["--json"]));
        assert!(leak.is_gone());
        time_the_script(w, &mut floor);
        time_the_daemon(w, &mut by_daemon);
    }
    ratio_row("one-shot `reaper --json` on a real Chromium", &one_shot, ("the script", &floor), Some(1.1));
    let (ours, over) =
        (format!("{} (worst {})", ms(by_daemon.median()), ms(by_daemon.worst())), by_daemon.median() - floor.median());
    let beside = format!("the script: {} (worst {})", ms(floor.median()), ms(floor.worst()));
    row(
        "owner's SIGKILL to proved gone, daemon",
        &ours,
        &beside,
        &format!("{over:+.1} ms"),
        Some(("≤ +10 ms", over <= 10.0)),
    );
}

/// The peer is done when the processes are gone; it removes no folder.
pub fn beside_the_peer(w: &World) {
    let mut ours = Samples::default();
    (0..10).for_each(|_| time_the_daemon(w, &mut ours));
    for tuning in [Tuning::Defaults, Tuning::Fastest] {
        let mut theirs = Samples::default();
        for _ in 0..3 {
            let dir = private_dir("/tmp/profile");
            let chromium = w.chromium_command(&dir);
            // In a file, so that the owner's own command line does not match the peer's pattern.
            let flags: Vec<_> = chromium.get_args().map(|flag| flag.to_string_lossy()).collect();
            write("/run/owner", format!("chromium --headless --remote-debugging-port=0 {} & wait", flags.join(" ")));
            let mut parent = w.command("sh");
            parent.arg("/run/owner");
            let owner = w.start_chromium(&parent, &dir);
            let peer = peer::daemon(w, tuning);
            std::thread::sleep(Duration::from_millis(2500));
            let family = owner.family();
            assert!(owner.is_alive() && family.len() > 1, "the peer did not wait for the owner to die");
            theirs.time(|| {
                owner.kill();
                eventually("the peer has killed it", || family.iter().all(|member| !member.is_alive()));
            });
            peer.kill();
            w.sh("rm -rf /tmp/profile");
        }
        let sooner = theirs.median() / ours.median();
        let target = (tuning == Tuning::Defaults).then_some(("≥ 400 × sooner", sooner >= 400.0));
        row(
            "owner's SIGKILL to gone, daemon",
            &ms(ours.median()),
            &format!("{}: {}", tuning.name(), ms(theirs.median())),
            &format!("{sooner:.0} × sooner"),
            target,
        );
    }
}

/// The record goes last, after the proof.
fn time_the_daemon(w: &World, samples: &mut Samples) {
    let daemon = w.daemon("");
    let leak = settled_launch(w);
    daemon.await_watch(leak.owner);
    samples.time(|| {
        leak.owner.signal(Signal::SIGKILL);
        while exists(&leak.record) {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    assert!(leak.is_gone());
    daemon.stop();
}

/// A Chromium that has finished starting, as an orphan has.
fn settled_launch(w: &World) -> Leak {
    let leak = w.real_launch(&w.hermes());
    std::thread::sleep(Duration::from_millis(1200));
    leak
}

fn time_the_script(w: &World, samples: &mut Samples) {
    let leak = settled_launch(w);
    let pids: Vec<String> = running("/chromium/").iter().map(|process| process.pid.to_string()).collect();
    let mut script: Command = w.command("python3");
    script.args(["-c", SCRIPT]).args([&leak.record, &leak.dir, &socket_folder(&leak.dir)]);
    let said = script.env("BROWSER", leak.browser.pid.to_string()).env("PIDS", pids.join(" ")).output().unwrap();
    samples.add(stdout(&said).trim().parse().unwrap());
    assert!(leak.is_gone());
    leak.owner.kill();
}
