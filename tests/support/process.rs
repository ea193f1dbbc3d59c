//! Real processes to stage, and ways to look at them that share no code with the product.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::mount::{MsFlags, mount};
pub use nix::sys::signal::Signal;

use super::harm::{self, IS_WITHHELD};
use super::standin::HABITS;
use super::world::{BIN, World, exists, names_in, privileged, root_sh};

/// A last habit for `World::python`. The process goes on, and looks like a zombie.
pub const EXIT_FIRST_THREAD: &str = "def go_on():
    while ') Z ' not in open('/proc/self/stat').read(): time.sleep(0.01)
    print(os.getpid(), flush=True); os.close(1); time.sleep(600)
threading.Thread(target=go_on).start(); ctypes.CDLL(None).pthread_exit(0)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proc {
    pub pid: i32,
    pub start: u64,
}

fn stat(pid: i32) -> Option<Vec<String>> {
    let line = privileged(|| fs::read(format!("/proc/{pid}/stat"))).ok()?;
    Some(String::from_utf8_lossy(&line).rsplit_once(')')?.1.split_whitespace().map(str::to_owned).collect())
}

impl Proc {
    #[track_caller]
    pub fn of(pid: impl TryInto<i32>) -> Self {
        let pid = pid.try_into().ok().unwrap();
        Self { pid, start: stat(pid).expect("no such process")[19].parse().unwrap() }
    }

    /// Starts a command that prints the pid of interest when it is ready.
    #[track_caller]
    pub fn announced_by(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        std::thread::spawn(move || child.wait());
        Self::of(line.trim().parse::<i32>().unwrap_or_else(|_| panic!("{command:?} printed {line:?}")))
    }

    pub fn state(self) -> Option<String> {
        stat(self.pid).filter(|fields| fields[19] == self.start.to_string()).map(|fields| fields[0].clone())
    }

    pub fn is_alive(self) -> bool {
        harm::found(self.state().is_some_and(|state| state != "Z" && state != "X"))
    }

    pub fn parent(self) -> Option<i32> {
        stat(self.pid)?[1].parse().ok()
    }

    pub fn children(self) -> Vec<Self> {
        everyone().into_iter().filter(|other| other.parent() == Some(self.pid)).collect()
    }

    pub fn family(self) -> Vec<Self> {
        [self].into_iter().chain(self.children().into_iter().flat_map(Self::family)).collect()
    }

    pub fn command_line(self) -> String {
        String::from_utf8_lossy(&fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default()).replace('\0', " ")
    }

    pub fn signal(self, signal: Signal) {
        if self.state().is_some() {
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.pid), signal);
        }
    }

    pub fn kill(self) -> Self {
        self.signal(Signal::SIGKILL);
        eventually("a killed process is dead", || {
            stat(self.pid).is_none_or(|fields| !self.is_alive() && fields[17].parse::<u32>().unwrap() <= 1)
        });
        self
    }
}

/// Every live process in the world.
pub fn everyone() -> Vec<Proc> {
    let pids = names_in("/proc").into_iter().filter_map(|name| name.parse::<i32>().ok());
    pids.filter_map(|pid| Some(Proc { pid, start: stat(pid)?[19].parse().ok()? }))
        .filter(|process| process.is_alive())
        .collect()
}

pub fn running(words: &str) -> Vec<Proc> {
    let all: Vec<Proc> = everyone().into_iter().filter(|process| process.command_line().contains(words)).collect();
    harm::found(!all.is_empty());
    all
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    // Each miss costs the whole wait.
    within(if IS_WITHHELD { 15 } else { 60 }, what, holds);
}

#[track_caller]
pub(super) fn within(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

impl World {
    /// A stand-in under this process name; `standin.rs` lists the habits.
    pub fn standin(&self, name: &str, habits: &str) -> Command {
        let program = Path::new(BIN).join("as").join(name);
        alias("../standin", &program);
        let mut command = self.command(program);
        command.env(HABITS, habits).stderr(Stdio::null());
        command
    }

    /// A process that does nothing, whose parent is pid 1.
    pub fn idler(&self, habits: &str) -> Proc {
        Proc::announced_by(&mut self.standin("idler", habits))
    }

    /// An idler, started through `wrapper`, whose habits are some Python. No argument shows what they refer to.
    pub fn python(&self, wrapper: &[&str], habits: &str) -> Command {
        let script = format!(
            "import ctypes, os, select, socket, struct, threading, time
first = os.getpid()
if os.fork(): os._exit(0)
while os.getppid() == first: time.sleep(0.001)
def hide(): ctypes.CDLL(None).prctl(4, 0)
{habits}
print(os.getpid(), flush=True); os.close(1); time.sleep(600)"
        );
        let mut command = self.command("env");
        command.args(wrapper).args(["python3", "-c", "import os; exec(os.environ['SCRIPT'])"]).env("SCRIPT", script);
        command
    }

    /// A server that hangs up only when its client has gone altogether.
    pub fn server(&self, wrapper: &[&str], address: &str) -> Command {
        let habits = "os.umask(0); server = socket.socket(family); server.bind(address); server.listen()
def serve(client): gone = select.poll(); gone.register(client, 0); gone.poll(); client.close()
def accept():
    while True: threading.Thread(target=serve, args=server.accept()[:1]).start()
threading.Thread(target=accept).start()";
        self.python(wrapper, &format!("{}\n{habits}", in_python(address)))
    }

    /// A connected client, which goes on to do `then`. It leaves no trace of a TCP connection when it dies.
    pub fn client(&self, wrapper: &[&str], address: &str, then: &str) -> Proc {
        let habits = "client = socket.socket(family); client.connect(address)
client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))";
        Proc::announced_by(&mut self.python(wrapper, &format!("{}\n{habits}\n{then}", in_python(address))))
    }

    pub fn dead(&self) -> Proc {
        self.idler("").kill()
    }

    /// Starts an idler that really gets the pid of `dead`.
    pub fn reuse_pid(&self, dead: Proc, habits: &str) -> Proc {
        eventually("the pid is free", || !exists(format!("/proc/{}", dead.pid)));
        std::thread::sleep(Duration::from_millis(20));
        // The stand-in forks once, and this process's threads take pids too.
        let mut command = self.standin("newcomer", &format!("{habits},pid={}", dead.pid));
        let newcomer = Proc::announced_by(
            std::os::unix::process::CommandExt::uid(&mut command, 0).env("STANDIN_UID", self.uid.to_string()),
        );
        assert!(newcomer.pid == dead.pid && newcomer.start != dead.start);
        newcomer
    }

    /// A virtual display, `:7`, once it is up.
    pub fn xvfb(&self) -> Proc {
        self.x_server("Xvfb")
    }

    /// The same, under the name of a server that has a screen.
    pub fn desktop(&self) -> Proc {
        alias("/usr/bin/Xvfb", &Path::new(BIN).join("Xorg"));
        self.x_server("Xorg")
    }

    fn x_server(&self, program: &str) -> Proc {
        root_sh("mkdir -p -m 1777 /tmp/.X11-unix");
        let script = format!("{program} :7 -noreset >/dev/null 2>&1 & echo $!");
        let server = Proc::announced_by(self.command("sh").args(["-c", &script]));
        eventually("X is up", || exists("/tmp/.X11-unix/X7") && server.parent() == Some(1));
        server
    }

    pub fn chromium_command(&self, profile: &Path) -> Command {
        let mut command = self.command("chromium");
        command.args(["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]);
        command.args(["--disable-component-update", "--disable-sync"]).args((self.uid == 0).then_some("--no-sandbox"));
        command
            .arg(format!("--user-data-dir={}", profile.display()))
            .arg("about:blank")
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }

    /// A real headless Chromium whose parent is pid 1, once it is up.
    pub fn chromium(&self, profile: &Path) -> Proc {
        self.start_chromium(self.chromium_command(profile).args(["--headless", "--remote-debugging-port=0"]), profile)
    }

    pub fn start_chromium(&self, command: &Command, profile: &Path) -> Proc {
        let mut detached = self.command("sh");
        detached
            .args(["-c", r#""$@" >/dev/null 2>&1 & echo $!"#, "sh"])
            .arg(command.get_program())
            .args(command.get_args());
        let browser =
            Proc::announced_by(detached.envs(command.get_envs().filter_map(|(key, value)| Some((key, value?)))));
        within(60, "Chromium is up", || {
            assert!(browser.is_alive(), "Chromium did not start; tests/run installs it");
            let profile = Path::new(&format!("/proc/{}/root", browser.pid)).join(profile.strip_prefix("/").unwrap());
            exists(profile.join("Default/shared_proto_db/LOCK"))
                && browser.family().iter().any(|member| member.command_line().contains("--type=renderer"))
        });
        browser
    }
}

/// Makes `program` run under another name. On macOS, a symlink would not give it that.
pub fn alias(program: &str, name: &Path) {
    privileged(|| {
        fs::create_dir_all(name.parent().unwrap()).unwrap();
        if !IS_WITHHELD {
            let _ = std::os::unix::fs::symlink(program, name);
        } else if fs::File::create_new(name).is_ok() {
            let program = name.parent().unwrap().join(program);
            mount(Some(&program), name, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
        }
    });
}

/// `address` is a port on loopback, a path, or `@` and an abstract name.
fn in_python(address: &str) -> String {
    match address.parse::<u16>() {
        Ok(port) => format!("family, address = socket.AF_INET, ('127.0.0.1', {port})"),
        Err(_) => format!("family, address = socket.AF_UNIX, '{}'", address.replace('@', "\\0")),
    }
}

pub fn devtools_port(profile: &Path) -> u16 {
    fs::read_to_string(profile.join("DevToolsActivePort")).unwrap().lines().next().unwrap().parse().unwrap()
}

/// The folder of a browser's singleton socket.
pub fn socket_folder(profile: &Path) -> std::path::PathBuf {
    fs::read_link(profile.join("SingletonSocket")).unwrap().parent().unwrap().to_owned()
}
