//! A launch stays while an outsider is connected to it or, where no record speaks, holds its input or its terminal.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use crate::prelude::*;
use crate::strays::{STRAY, browser_flags, stray, temp_profile};
use crate::support::producers::{EAGER, daemon_of};
use crate::track::track;

const CONNECTED: &str = "keep client_connected none";
const ADDRESSES: [&str; 3] = ["9001", "/tmp/service.sock", "@service"];
const OTHER_NETWORK: &[&str] = &["unshare", "--net"];

/// Tracks `server` and a browser for an owner that then dies.
fn abandon_with_a_browser(w: &World, server: Proc) {
    let (owner, browser) = (w.idler(""), stray(w, &private_dir(w.home.join("profile")), ""));
    track(w, owner, &["--pid", &server.pid.to_string(), "--pid", &browser.pid.to_string()]);
    owner.kill();
}

fn abandoned_service(w: &World, wrapper: &[&str], address: &str) -> Proc {
    let _ = fs::remove_file(ADDRESSES[1]);
    let server = Proc::announced_by(&mut w.server(wrapper, address));
    abandon_with_a_browser(w, server);
    server
}

/// A server takes a moment to see that its client has gone.
#[track_caller]
fn assert_reaped_without(w: &World, client: Proc, server: Proc) {
    client.kill();
    for attempt in 1.. {
        let report = w.json(&[]);
        assert!(report.code == 0 && attempt < 30, "{report}");
        if !server.is_alive() {
            break;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
fn assert_kept_by(w: &World, addresses: &[&str], connect: impl Fn(&str, Proc) -> Proc) {
    for address in addresses {
        eprintln!("a client on {address}");
        let server = abandoned_service(w, &[], address);
        let client = connect(address, server);
        w.sweep(&[]).assert(&[CONNECTED]);
        assert!(server.is_alive());
        server.signal(Signal::SIGCONT);
        assert_reaped_without(w, client, server);
    }
}

#[test]
fn a_client_on_any_kind_of_socket() {
    as_each_user(|w| assert_kept_by(w, &ADDRESSES, |address, _| w.client(&[], address, "")));
}

#[test]
fn a_client_of_another_user() {
    as_each_user(|w| assert_kept_by(w, &ADDRESSES, |address, _| World::of("bob").client(&[], address, "")));
}

#[test]
fn a_client_that_hides_its_descriptors() {
    as_plain_user(|w| assert_kept_by(w, &ADDRESSES, |address, _| w.client(&[], address, "hide()")));
}

#[test]
fn a_client_that_has_not_been_accepted_yet() {
    as_each_user(|w| {
        assert_kept_by(w, &ADDRESSES, |address, server| {
            server.signal(Signal::SIGSTOP);
            eventually("it has stopped", || server.state().unwrap() == "T");
            w.client(&[], address, "")
        });
    });
}

#[test]
fn a_client_that_has_said_all_and_awaits_the_answer() {
    as_each_user(|w| {
        assert_kept_by(w, &ADDRESSES, |address, _| w.client(&[], address, "client.shutdown(socket.SHUT_WR)"));
    });
}

#[test]
fn a_client_of_a_tracked_display() {
    as_each_user(|w| {
        let display = w.xvfb();
        abandon_with_a_browser(w, display);
        w.sh("DISPLAY=:7 xprop -root -f READY 8s -set READY $$");
        let script = "xprop -spy -root READY >/dev/shm/seen & until [ -s /dev/shm/seen ]; do sleep 0.01; done; echo $!";
        let client = Proc::announced_by(w.command("sh").args(["-c", script]).env("DISPLAY", ":7"));
        w.sweep(&[]).assert(&[CONNECTED]);
        assert!(display.is_alive() && client.is_alive());
        assert_reaped_without(w, client, display);
    });
}

#[test]
fn a_unix_client_when_either_end_is_in_another_network_namespace() {
    as_root(|w| {
        for (around_server, around_client) in
            [(OTHER_NETWORK, &[][..]), (&[], OTHER_NETWORK), (OTHER_NETWORK, OTHER_NETWORK)]
        {
            let server = abandoned_service(w, around_server, ADDRESSES[1]);
            let client = w.client(around_client, ADDRESSES[1], "");
            let report = w.sweep(&[]);
            assert!(server.is_alive(), "server in {around_server:?}, client in {around_client:?}: {report}");
            assert_reaped_without(w, client, server);
        }
    });
}

#[test]
fn a_client_of_an_agent_browser_in_another_network_namespace() {
    as_root(|w| {
        w.configure(EAGER);
        let in_a_pane = "ip link set lo up; tmux new-session -d 'agent-browser --session boxed eval 1 && touch ~/open'";
        assert!(w.tool("unshare").args(["--net", "sh", "-c", in_a_pane]).status().unwrap().success());
        eventually("the pane has ended", || exists(w.home.join("open")) && running("tmux").is_empty());
        let daemon = daemon_of("AGENT_BROWSER_SESSION", "boxed", "agent-browser-linux");
        let beside_it = ["nsenter", "--net", "--target", &daemon.pid.to_string()];
        let client = w.client(&beside_it, "/home/root/.agent-browser/boxed.sock", "");
        let report = w.sweep(&[]);
        assert!(daemon.is_alive(), "{report}");
        assert_reaped_without(w, client, daemon);
        assert_eq!(running("/usr/lib/chromium"), []);
    });
}

#[test]
fn a_tracked_server_with_no_browser_ends_despite_its_clients() {
    as_each_user(|w| {
        for address in ADDRESSES {
            let (owner, server) = (w.idler(""), Proc::announced_by(&mut w.server(&[], address)));
            track(w, owner, &["--pid", &server.pid.to_string()]);
            let client = w.client(&[], address, "");
            owner.kill();
            w.sweep(&[]).assert(&[REAPED]);
            assert!(!server.is_alive() && client.is_alive());
        }
    });
}

/// An outsider whose output is the returned input, for each kind of channel.
fn writer(w: &World, channel: &str) -> (Proc, Stdio) {
    let (ours, theirs): (OwnedFd, OwnedFd) = match channel {
        "pipe" => nix::unistd::pipe2(nix::fcntl::OFlag::O_CLOEXEC).unwrap(),
        _ => UnixStream::pair().map(|(ours, theirs)| (ours.into(), theirs.into())).unwrap(),
    };
    let mut child = w.command("sleep").arg("600").stdout(theirs).spawn().unwrap();
    let writer = Proc::of(child.id());
    std::thread::spawn(move || child.wait());
    (writer, ours.into())
}

#[track_caller]
fn assert_kept_by_its_writer(w: &World, launch: impl Fn() -> Command, reaped: &str) {
    w.configure(&format!("idle_after = '0s'\n{EAGER}"));
    for channel in ["pipe", "socket pair"] {
        eprintln!("its input is a {channel}");
        let (writer, input) = writer(w, channel);
        let launched = Proc::announced_by(launch().stdin(input));
        w.sweep(&[]).assert(&[CONNECTED]);
        writer.kill();
        w.sweep(&[]).assert(&[reaped]);
        assert!(!launched.is_alive());
    }
}

#[test]
fn an_outsider_that_can_write_to_a_strays_input() {
    as_each_user(|w| {
        let browser = || {
            let mut command = w.standin("chromium", "");
            command.args(browser_flags(&temp_profile("a")));
            command
        };
        assert_kept_by_its_writer(w, browser, STRAY);
    });
}

#[test]
fn an_outsider_that_can_write_to_a_daemons_input() {
    as_each_user(|w| {
        let folder = private_dir(w.home.join(".agent-browser"));
        let daemon = || {
            let habits = format!(
                "base = {folder:?} + '/a.'; open(base + 'pid', 'w').write(str(os.getpid()))
server = socket.socket(socket.AF_UNIX); server.bind(base + 'sock'); server.listen()"
            );
            let mut command = w.python(&[], &habits);
            command.env("AGENT_BROWSER_DAEMON", "1").env("AGENT_BROWSER_SESSION", "a");
            command
        };
        assert_kept_by_its_writer(w, daemon, "reap idle reaped");
    });
}

#[test]
fn a_record_ends_its_browser_whoever_holds_its_input() {
    as_each_user(|w| {
        let (dir, (writer, input)) = (ephemeral_dir(&w.hermes(), w.dead()), writer(w, "pipe"));
        let browser =
            Proc::announced_by(w.standin("browser", "").arg(format!("--user-data-dir={}", dir.display())).stdin(input));
        let leak = Leak::record(&w.hermes(), w.dead(), browser, dir);
        w.sweep(&[]).assert(&[REAPED]);
        assert!(leak.is_gone() && writer.is_alive());
    });
}

#[test]
fn a_strays_terminal_until_it_is_closed() {
    as_each_user(|w| {
        w.configure(EAGER);
        let (program, flags) = (w.standin("chromium", "").get_program().to_owned(), browser_flags(&temp_profile("a")));
        let start = format!("STANDIN_HABITS= nohup {program:?} {} </dev/null >~/pid 2>&1", flags.join(" "));
        write(w.home.join("pane"), format!("{start}; exec sleep 601"));
        w.sh("touch ~/pid; tmux new-session -d sh ~/pane; until [ -s ~/pid ]; do sleep 0.01; done");
        let browser = Proc::of(w.sh("cat ~/pid").trim().parse::<i32>().unwrap());
        w.sweep(&[]).assert(&[CONNECTED]);
        w.sh("tmux kill-server");
        eventually("the terminal has gone", || running("tmux").is_empty() && running("sleep 601").is_empty());
        w.sweep(&[]).assert(&[STRAY]);
        assert!(!browser.is_alive());
    });
}

#[test]
fn a_client_of_a_tracked_firefox() {
    as_plain_user(|w| {
        let script =
            "mkdir ~/profile; firefox-esr --headless --marionette --profile ~/profile >/dev/null 2>&1 & echo $!";
        let (owner, firefox) = (w.idler(""), Proc::announced_by(w.command("sh").args(["-c", script])));
        eventually("it listens", || w.sh("ss -Hltn").contains(":2828"));
        let client = w.client(&[], "2828", "");
        track(w, owner, &["--pid", &firefox.pid.to_string()]);
        owner.kill();
        w.sweep(&[]).assert(&[CONNECTED]);
        assert_reaped_without(w, client, firefox);
    });
}

#[test]
fn a_client_that_is_accepted_while_its_server_is_being_read() {
    as_plain_user(|w| {
        for nth in 1..=3 {
            w.sh("rm -f /tmp/service.sock; : >/tmp/calls");
            let habits = format!(
                "server = socket.socket(socket.AF_UNIX); server.bind('/tmp/service.sock'); server.listen()
def accept():
    while open('/tmp/calls').read().count('sendto(') < {nth}: time.sleep(0.01)
    client = server.accept(); time.sleep(600)
threading.Thread(target=accept).start()"
            );
            let server = Proc::announced_by(&mut w.python(&[], &habits));
            abandon_with_a_browser(w, server);
            let client = w.client(&[], "/tmp/service.sock", "");
            // A longer delay would bring a second look.
            w.sh(&format!("strace -fqqo /tmp/calls -e sendto -e inject=sendto:delay_enter=50ms:when={nth} reaper"));
            assert!(server.is_alive(), "{nth}");
            assert_reaped_without(w, client, server);
        }
    });
}

#[test]
fn a_browser_on_a_tracked_bus_beside_a_client_that_cannot_be_named() {
    as_root(|w| {
        let (owner, bus) = (w.idler(""), Proc::announced_by(&mut w.server(&[], "/tmp/bus")));
        let _sandboxed = w.client(OTHER_NETWORK, "/tmp/bus", "");
        let browser = Proc::announced_by(&mut w.standin("chromium", "connect-unix=/tmp/bus"));
        track(w, owner, &["--pid", &bus.pid.to_string()]);
        owner.kill();
        w.sweep(&[]).assert(&[CONNECTED]);
        assert_reaped_without(w, browser, bus);
    });
}

#[test]
fn any_client_of_a_tracked_display() {
    as_root(|w| {
        for wrapper in [&[][..], OTHER_NETWORK, &["setpriv", "--reuid", "4322"]] {
            let (owner, display) = (w.idler(""), w.xvfb());
            track(w, owner, &["--pid", &display.pid.to_string()]);
            let client = w.client(wrapper, "/tmp/.X11-unix/X7", "");
            owner.kill();
            // Not compared with a dry run: the reason changes once the display has accepted the connection.
            let report = w.json(&[]);
            assert!(display.is_alive(), "{wrapper:?}: {report}");
            assert_reaped_without(w, client, display);
        }
    });
}

#[test]
fn a_client_of_a_relay_to_a_browser_that_hides_its_sockets() {
    as_plain_user(|w| {
        let hide = "import ctypes; ctypes.CDLL(None).prctl(4, 0); server = socket.create_server(('127.0.0.1', 9001))";
        Proc::announced_by(w.python(&[], hide).args(browser_flags(&private_dir(w.home.join("profile")))));
        let habits = "listener = socket.create_server(('127.0.0.1', 9002))
upstream = socket.create_connection(('127.0.0.1', 9001))";
        let (owner, relay) = (w.idler(""), Proc::announced_by(&mut w.python(&[], habits)));
        track(w, owner, &["--pid", &relay.pid.to_string()]);
        let client = w.client(&[], "9002", "");
        owner.kill();
        w.sweep(&[]).assert(&[CONNECTED]);
        assert_reaped_without(w, client, relay);
    });
}

#[test]
fn a_client_of_a_relay_that_has_a_record_of_its_own() {
    as_each_user(|w| {
        let (owner, profile) = (w.idler(""), private_dir(w.home.join("profile")));
        let browser = Proc::announced_by(w.server(&[], "9001").args(browser_flags(&profile)));
        let habits = "listener = socket.create_server(('127.0.0.1', 9002))
upstream = socket.create_connection(('127.0.0.1', 9001))";
        let relay = Proc::announced_by(&mut w.python(&[], habits));
        [browser, relay].iter().for_each(|process| _ = track(w, owner, &["--pid", &process.pid.to_string()]));
        let client = w.client(&[], "9002", "");
        owner.kill();
        w.sweep(&[]).assert(&[CONNECTED; 2]);
        assert_reaped_without(w, client, relay);
        assert!(!browser.is_alive());
    });
}
