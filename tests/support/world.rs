//! A private world: PID, mount, network and host-name namespaces of its own, with scratch homes.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use nix::unistd::{Gid, Uid, setfsgid, setfsuid};

use super::Report;
use super::harm::{self, IS_WITHHELD};

pub const PART: &str = "WORLD_PART";
pub const BIN: &str = "/run/bin";
pub const PROJECT: &str = "/run/project";
pub const TOOLS: &str = "/run/tools";
const USER: &str = "WORLD_USER";
const FINISHED: &str = "the world's test ran to its end";

/// One user's view of the world. Commands run as that user.
#[derive(Clone)]
pub struct World {
    pub uid: u32,
    pub home: PathBuf,
}

pub fn as_root<F: Fn(&World)>(test: F) {
    run(&["root"], test);
}

pub fn as_plain_user<F: Fn(&World)>(test: F) {
    run(&["ada"], test);
}

/// Root hides permission faults, so most cases run twice.
pub fn as_each_user<F: Fn(&World)>(test: F) {
    run(&["root", "ada"], test);
}

pub fn is_inside() -> bool {
    std::env::var(PART).as_deref() == Ok("test") && nix::unistd::getppid().as_raw() == 1
}

/// This binary again, in a new world that ends after `seconds` at the latest.
pub fn enter(seconds: u32) -> Command {
    assert!(Uid::effective().is_root(), "a private world needs root: run tests/run");
    let mut command = Command::new("timeout");
    command.args([
        "--signal=KILL",
        &seconds.to_string(),
        "unshare",
        "--pid",
        "--net",
        "--uts",
        "--ipc",
        "--fork",
        "--mount-proc",
        "--kill-child",
    ]);
    command.args(["env", &format!("{PART}=init")]).arg(std::env::current_exe().unwrap()).stdin(Stdio::null());
    command
}

fn run<F: Fn(&World)>(users: &[&str], test: F) {
    if is_inside() {
        let world = World::of(&std::env::var(USER).unwrap());
        world.own_new_files();
        if IS_WITHHELD {
            harm::judge_comparisons();
        }
        test(&world);
        return println!("{FINISHED}");
    }
    let name = std::any::type_name::<F>().split_once("::").unwrap().1.trim_end_matches("::{{closure}}");
    let mut failures: Vec<String> = Vec::new();
    for user in users {
        let output = enter(if IS_WITHHELD { 180 } else { 600 })
            .args(["--exact", name, "--nocapture", "--include-ignored"])
            .env(USER, user)
            .output()
            .unwrap();
        let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        if output.status.success() && stdout.contains(FINISHED) {
            eprint!("{stderr}");
        } else {
            failures.push(format!("as {user}, {}:\n{stderr}", output.status));
        }
        // What is a miss for one user may be harm for the next.
        assert!(IS_WITHHELD || failures.is_empty(), "{}", failures.concat());
    }
    assert!(failures.is_empty(), "{}", failures.concat());
}

impl World {
    pub fn of(user: &str) -> Self {
        assert!(is_inside());
        let uid = nix::unistd::User::from_name(user).unwrap().unwrap().uid.as_raw();
        let world = Self { uid, home: Path::new("/home").join(user) };
        privileged(|| fs::create_dir_all(&world.home).and_then(|()| chown(&world.home, Some(uid), Some(uid))).unwrap());
        world
    }

    /// From now on, this thread reads and makes files as this user.
    pub fn own_new_files(&self) {
        setfsgid(Gid::from_raw(self.uid));
        setfsuid(Uid::from_raw(self.uid));
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", &self.home).env("TMPDIR", "/tmp").env("LANG", "C.UTF-8");
        command.env("PATH", format!("{BIN}:{TOOLS}/bin:/usr/bin:/bin:/usr/sbin:/sbin"));
        command.uid(self.uid).gid(self.uid).current_dir("/").stdin(Stdio::null());
        command
    }

    /// Runs a shell script that must succeed, and returns what it printed.
    pub fn sh(&self, script: &str) -> String {
        let output = self.command("bash").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}\n{}{}", output.status, stdout(&output), stderr(&output));
        stdout(&output)
    }

    pub fn reaper_command(&self, args: &[&str]) -> Command {
        let mut command = self.command("reaper");
        command.args(args);
        command
    }

    pub fn reaper(&self, args: &[&str]) -> Output {
        self.reaper_command(args).output().unwrap()
    }

    pub fn json(&self, args: &[&str]) -> Report {
        Report::of(self.reaper_command(args).arg("--json"))
    }

    /// A dry run and then a sweep, which must agree.
    pub fn sweep(&self, args: &[&str]) -> Report {
        let planned = self.json(&[args, &["--dry-run"]].concat());
        let ordinary = IS_WITHHELD.then(|| self.ordinary_plan(args));
        let done = self.json(args);
        ordinary.inspect(|ordinary| done.compare_with(ordinary));
        assert_eq!(planned.verdicts(), done.verdicts(), "the dry run said otherwise:\n{planned}\n{done}");
        done
    }

    pub fn configure(&self, toml: &str) {
        write(self.home.join(".config/reaper/config.toml"), toml);
    }

    pub fn ledger(&self) -> PathBuf {
        self.home.join(".local/state/reaper/ledger.json")
    }
}

/// Does `work` with root's rights over files.
pub fn privileged<R>(work: impl FnOnce() -> R) -> R {
    let before = setfsuid(Uid::from_raw(0));
    let result = work();
    setfsuid(before);
    result
}

pub fn root_sh(script: &str) -> String {
    privileged(|| World::of("root").sh(script))
}

pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

pub fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// Makes everything under `path` look last changed at `when`, in the words of `touch -d`.
pub fn backdate(path: impl AsRef<Path>, when: &str) {
    root_sh(&format!("find '{}' -exec touch -h -d '{when}' {{}} +", path.as_ref().display()));
}

pub fn exists(path: impl AsRef<Path>) -> bool {
    harm::found(fs::symlink_metadata(path).is_ok())
}

pub fn names_in(dir: impl AsRef<Path>) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}
