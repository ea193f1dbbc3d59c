//! Virtual displays: the files of each, and whether a person could see a window on it.

use std::path::Path;
use std::time::Duration;

use itertools::Itertools;

use super::Context;
use crate::engines::{self, xvfb};
use crate::launch::{Doubt, Finding};
use crate::machine::{
    Channel, Entry, Fact, Kind, Pid, Role, Stat, TcpSocket, TcpState, Trust, UnixSocket, View, peers,
};
use crate::tools::{self, Purpose};

const FIRST_PORT: u32 = 6000;
/// A server makes its socket right after its lock.
const LOCK_TO_SOCKET: Duration = Duration::from_millis(500);

/// This user's.
pub fn running(view: &View) -> Fact<Vec<Stat>> {
    Ok(view.named(xvfb::is_virtual)?.into_iter().filter(|display| view.is_ours(display.pid)).collect())
}

/// The folder that a known tool made for its cookie.
pub fn folder(Context { view, .. }: &Context, display: Pid) -> Option<Entry> {
    let path = xvfb::cookie_folder(&view.argv(display).ok()?)?;
    let root = view.root(path.parent()?, Trust::Temp).ok()??;
    let entry = view.child(&root, path.file_name()?, Kind::Directory).ok()??;
    let (shape, names) = (tools::shape_of(&path)?, view.names(&entry.way()).ok()??);
    (shape.purpose == Purpose::Cookie && shape.explains(&names)).then_some(entry)
}

/// Its socket and its lock, while the lock names it.
pub fn files(view: &View, display: Pid, number: u32) -> Option<Vec<Entry>> {
    let root = |path: &str| view.root(Path::new(path), Trust::Temp).ok()?;
    let (lock, socket) = xvfb::files(number);
    let (lock, holder) = view.record(&root(xvfb::LOCKS)?, &lock, 32).ok()??;
    let socket = root(xvfb::SOCKETS).and_then(|root| view.child(&root, socket, Kind::Socket).ok()?);
    // A server that picks its own number takes no lock, and makes the socket anew.
    let socket = socket.filter(|socket| socket.meta().modified <= lock.meta().modified + LOCK_TO_SOCKET);
    (Pid::parse(&String::from_utf8_lossy(&holder)) == Some(display)).then(|| socket.into_iter().chain([lock]).collect())
}

/// For a display. One that is watched through a client is kept by that client.
pub fn if_shown(view: &View, display: Pid) -> Option<Finding<Doubt>> {
    let is_shown = view.argv(display).map_or(true, |argv| xvfb::shares_its_screen(&argv));
    is_shown.then(|| Doubt::Visible.because("it shares its screen through a file or memory"))
}

/// Whether a person may see this browser: it has a window, and that is not on a virtual display that nobody watches.
pub fn is_visible(view: &View, browser: Pid) -> bool {
    let argv = view.argv(browser).unwrap_or_default();
    let is_headless = engines::is_headless(&argv)
        || view.environment(browser).is_ok_and(|environment| engines::is_headless_by(&argv, &environment));
    !is_headless && is_on_unwatched_displays(view, browser) != Ok(true)
}

/// For any program: it is connected to a display that a person may see.
pub fn has_a_watched_window(view: &View, pid: Pid) -> bool {
    let is_a_display = |name: &String| xvfb::number_of_socket(name).is_some() || xvfb::is_compositors_socket(name);
    connected_to(view, pid).is_ok_and(|names| names.iter().any(is_a_display))
        && is_on_unwatched_displays(view, pid) != Ok(true)
}

/// The names of the Unix sockets that have accepted it.
fn connected_to(view: &View, pid: Pid) -> Fact<Vec<String>> {
    let own = view.unix_sockets(pid)?.unwrap_or_default();
    let far_ends: Vec<u64> = own.into_iter().filter_map(|socket| socket.peers).concat();
    let all = view.unix_sockets_around(pid)?;
    Ok(all.iter().filter(|it| far_ends.contains(&it.inode)).filter_map(name_of).map(str::to_owned).collect())
}

fn is_on_unwatched_displays(view: &View, browser: Pid) -> Fact<bool> {
    let (served_as, all) = (connected_to(view, browser)?, view.unix_sockets_around(browser)?);
    let numbers: Vec<u32> = served_as.iter().filter_map(|name| xvfb::number_of_socket(name)).unique().collect();
    if numbers.is_empty() || served_as.iter().any(|name| xvfb::is_compositors_socket(name)) {
        return Ok(false);
    }
    numbers.into_iter().map(|number| is_unwatched(view, number, &all)).fold_ok(true, |all, one| all && one)
}

fn is_unwatched(view: &View, number: u32, sockets: &[UnixSocket]) -> Fact<bool> {
    let is_its_server = |it: &&Stat| {
        xvfb::is_virtual(&it.name) && view.inner_pid(it.pid) == Ok(None) && view.display_number(it.pid) == Some(number)
    };
    let Some(server) = view.tree()?.all().find(is_its_server).map(|server| server.pid) else { return Ok(false) };
    let is_remote = |socket: &TcpSocket| {
        socket.state == TcpState::Established && u32::from(socket.local.port()) == FIRST_PORT.saturating_add(number)
    };
    if if_shown(view, server).is_some() || view.tcp_sockets(server)?.iter().any(is_remote) {
        return Ok(false);
    }
    let accepted = sockets.iter().filter(|socket| name_of(socket).and_then(xvfb::number_of_socket) == Some(number));
    for far_end in accepted.map(|socket| peers(server, socket)).flatten_ok() {
        let clients = view.holders(Channel::Socket(far_end?))?;
        if clients.is_empty() || clients.into_iter().any(|client| could_pass_it_on(view, client)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A VNC server or a streamer needs a socket for that, and a window manager has none.
fn could_pass_it_on(view: &View, client: Pid) -> bool {
    let (Some(process), argv) = (view.seen(client), view.argv(client).unwrap_or_default()) else { return false };
    let is_a_browser = engines::is_browser_name(&process.name) || engines::is_part_of_a_browser(&process.name, &argv);
    let has_a_socket =
        || view.tcp_sockets_of(client) != Ok(Some(Vec::new())) || view.unix_listeners(client).count() > 0;
    !is_a_browser && (tools::is_streamer(&process.name) || has_a_socket())
}

/// That under which it was accepted.
fn name_of(socket: &UnixSocket) -> Option<&str> {
    if let Role::Named(name) = &socket.role { Some(name) } else { None }
}
