//! Pid 1 of a private world: it hides the machine's temp folders, runs one test, and collects orphans.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;

use nix::mount::{MsFlags, mount};
use nix::sys::wait::{WaitStatus, wait};

use super::harm::ORDINARY;
use super::world::{BIN, PART, PROJECT, TOOLS};

pub fn play() -> ! {
    assert_eq!(std::process::id(), 1, "this is no private world");
    // A terminal from which the tests were started would count as a user of everything in the world.
    nix::unistd::setsid().unwrap();
    // These may lie under a folder that is about to be hidden, or that a plain user cannot enter.
    let reaper = std::env::var("REAPER_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_reaper").into());
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools");
    fs::create_dir_all(&tools).unwrap();
    let brought = [
        (File::open(reaper).unwrap(), format!("{BIN}/reaper")),
        (File::open(std::env::current_exe().unwrap()).unwrap(), format!("{BIN}/standin")),
        (File::open(env!("CARGO_MANIFEST_DIR")).unwrap(), PROJECT.into()),
        (File::open(tools).unwrap(), TOOLS.into()),
    ];
    let ordinary = std::env::var(ORDINARY).map(|it| (File::open(it).unwrap(), format!("{BIN}/ordinary/reaper")));
    for (hidden, mode) in [
        ("/tmp", "mode=1777"),
        ("/var/tmp", "mode=1777"),
        ("/dev/shm", "mode=1777"),
        ("/run", "mode=755"),
        ("/home", "mode=755"),
        ("/var/log", "mode=755"),
    ] {
        mount(Some("tmpfs"), hidden, Some("tmpfs"), MsFlags::empty(), Some(mode)).unwrap();
    }
    for dir in ["/run/etc/upper", "/run/etc/work"] {
        fs::create_dir_all(dir).unwrap();
    }
    for (file, target) in brought.into_iter().chain(ordinary) {
        fs::create_dir_all(Path::new(&target).parent().unwrap()).unwrap();
        if file.metadata().unwrap().is_dir() { fs::create_dir(&target) } else { fs::write(&target, "") }.unwrap();
        let source = format!("/proc/self/fd/{}", file.as_raw_fd());
        mount(Some(source.as_str()), target.as_str(), None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
    }
    let layers = "lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work";
    mount(Some("overlay"), "/etc", Some("overlay"), MsFlags::empty(), Some(layers)).unwrap();
    let _ = fs::remove_dir_all("/etc/reaper");
    fs::write(
        "/etc/passwd",
        "root:x:0:0::/home/root:/bin/sh\nada:x:1000:1000::/home/ada:/bin/sh\nbob:x:1001:1001::/home/bob:/bin/sh\n",
    )
    .unwrap();
    fs::write("/etc/machine-id", "0123456789abcdef0123456789abcdef\n").unwrap();
    fs::write("/etc/group", "root:x:0:\nada:x:1000:\nbob:x:1001:\ncrew:x:1500:ada\n").unwrap();
    assert!(Command::new("/bin/ip").args(["link", "set", "lo", "up"]).status().unwrap().success());

    #[expect(clippy::zombie_processes, reason = "the loop below waits for every child")]
    let test = Command::new(format!("{BIN}/standin"))
        .args(std::env::args().skip(1))
        .env(PART, "test")
        .current_dir("/")
        .spawn()
        .unwrap();
    loop {
        match wait() {
            Ok(WaitStatus::Exited(pid, code)) if pid.as_raw() as u32 == test.id() => std::process::exit(code),
            Ok(WaitStatus::Signaled(pid, ..)) if pid.as_raw() as u32 == test.id() => std::process::exit(101),
            _ => {}
        }
    }
}
