//! A process with chosen habits, for the cases that a real browser cannot be made to show.
//! It leaves its parent, takes up its habits, prints its pid, and waits.

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use nix::libc;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{ForkResult, Gid, Uid, fork, pause, setgid, setsid, setuid};

pub const HABITS: &str = "STANDIN_HABITS";

static SIGNAL_LOG: AtomicI32 = AtomicI32::new(-1);

pub fn play(habits: &str) -> ! {
    let habits: Vec<(&str, &str)> = habits
        .split(',')
        .filter(|habit| !habit.is_empty())
        .map(|habit| habit.split_once('=').unwrap_or((habit, "")))
        .collect();
    let value = |name: &str| habits.iter().find(|habit| habit.0 == name).map(|habit| habit.1);
    let first = nix::unistd::getpid();
    if let Some(pid) = value("pid") {
        fs::write("/proc/sys/kernel/ns_last_pid", (pid.parse::<i32>().unwrap() - 1).to_string()).unwrap();
        let uid = std::env::var("STANDIN_UID").unwrap().parse().unwrap();
        setgid(Gid::from_raw(uid)).and_then(|()| setuid(Uid::from_raw(uid))).unwrap();
        nix::sys::prctl::set_dumpable(true).unwrap();
    }
    if value("attached").is_none() {
        if !is_child() {
            unsafe { libc::_exit(0) };
        }
        while nix::unistd::getppid() == first {
            std::thread::yield_now();
        }
    }
    habits.iter().for_each(|(name, value)| take_up(name, value));
    println!("{}", std::process::id());
    unsafe { libc::dup2(File::create("/dev/null").unwrap().as_raw_fd(), 1) };
    if let Some(last_words) = value("on-term") {
        SigSet::from(Signal::SIGTERM).wait().unwrap();
        SigSet::from(Signal::SIGTERM).thread_unblock().unwrap();
        panic!("{}", Command::new("sh").args(["-c", last_words]).env_remove(HABITS).exec());
    }
    loop {
        if value("breed").is_none() {
            pause();
        } else if is_child() {
            wait_for_ever();
        } else {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }
}

fn take_up(habit: &str, value: &str) {
    match habit {
        "attached" | "pid" | "breed" => {}
        "on-term" => SigSet::from(Signal::SIGTERM).thread_block().unwrap(),
        "session" => drop(setsid().unwrap()),
        "stubborn" => drop(unsafe { signal(Signal::SIGTERM, SigHandler::SigIgn) }.unwrap()),
        "secretive" => nix::sys::prctl::set_dumpable(false).unwrap(),
        "child" if is_child() => wait_for_ever(),
        "child" => {}
        "runaway" if is_child() => {
            if is_child() {
                wait_for_ever();
            }
            unsafe { libc::_exit(0) };
        }
        "runaway" => drop(nix::sys::wait::wait()),
        "cd" => std::env::set_current_dir(value).unwrap(),
        "connect" => std::mem::forget(TcpStream::connect(value).unwrap()),
        "connect-unix" => std::mem::forget(std::os::unix::net::UnixStream::connect(value).unwrap()),
        "listen" => {
            let listener = TcpListener::bind(if value.is_empty() { "127.0.0.1:0" } else { value }).unwrap();
            if let Some(profile) = std::env::args()
                .find_map(|arg| Some(arg.strip_prefix("--user-data-dir=")?.to_owned()))
                .filter(|_| value.is_empty())
            {
                fs::write(
                    format!("{profile}/DevToolsActivePort"),
                    format!("{}\n/devtools/browser/x", listener.local_addr().unwrap().port()),
                )
                .unwrap();
            }
            std::mem::forget(listener);
        }
        "flock" => assert_eq!(unsafe { libc::flock(File::create(value).unwrap().into_raw_fd(), libc::LOCK_EX) }, 0),
        "lock" => assert_eq!(unsafe { libc::lockf(File::create(value).unwrap().into_raw_fd(), libc::F_LOCK, 0) }, 0),
        "decoy" => {
            SIGNAL_LOG.store(File::options().create(true).append(true).open(value).unwrap().into_raw_fd(), Relaxed);
            for caught in Signal::iterator()
                .filter(|caught| ![Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGCHLD].contains(caught))
            {
                unsafe { signal(caught, SigHandler::Handler(log_signal)) }.unwrap();
            }
        }
        other => panic!("no such habit: {other}"),
    }
    std::io::stdout().flush().unwrap();
}

extern "C" fn log_signal(_: libc::c_int) {
    unsafe { libc::write(SIGNAL_LOG.load(Relaxed), c"signal\n".as_ptr().cast(), 7) };
}

fn is_child() -> bool {
    matches!(unsafe { fork() }.unwrap(), ForkResult::Child)
}

fn wait_for_ever() -> ! {
    unsafe { libc::close(1) };
    loop {
        pause();
    }
}
