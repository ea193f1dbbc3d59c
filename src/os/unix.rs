//! Unix sockets: what the kernel says of one, and a line to and from its listener.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use serde::{Deserialize, Serialize};

pub use super::platform::net::{all_unix_sockets, is_bound, pipe_is_open, unix_socket_of};
use super::platform::net::{other_unix_sockets_of, peer_pid};
use super::process::{self, Pid, Stat};
use super::{mailbox, patience};

/// One end of a Unix socket, as the kernel sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UnixSocket {
    pub inode: u64,
    pub role: Role,
    /// The low half of the inode of the file that it, or the socket that accepted it, is bound to.
    pub file: Option<u32>,
    /// The open other end, or the clients that wait to be accepted. `None` where the kernel does not say.
    pub peers: Option<Vec<u64>>,
    pub user: Option<u32>,
}

/// A name is a path or, after an `@`, abstract.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Listening(String),
    /// It was accepted under this name, or bound to it.
    Named(String),
    Unnamed,
    /// It belongs to a network that cannot be asked: a connection is made in its client's.
    #[default]
    Unseen,
}

impl Role {
    pub(super) fn of(listens: bool, name: &[u8]) -> Self {
        let shown = String::from_utf8_lossy(name).trim_end_matches('\0').replace('\0', "@");
        match (listens, shown.is_empty()) {
            (true, _) => Self::Listening(shown),
            (false, false) => Self::Named(shown),
            (false, true) => Self::Unnamed,
        }
    }
}

/// Those that `pid` has open. A client that it accepts during the first reading is in neither its descriptors nor its queue.
pub fn unix_sockets_of(pid: Pid) -> io::Result<Vec<UnixSocket>> {
    let mut sockets = other_unix_sockets_of(pid, &HashSet::new())?;
    if sockets.iter().any(|socket| matches!(socket.role, Role::Listening(_))) {
        sockets.extend(other_unix_sockets_of(pid, &sockets.iter().map(|socket| socket.inode).collect())?);
    }
    Ok(sockets)
}

/// Who listens on a socket file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Listener {
    Nobody,
    Process(Stat),
    /// It is in another PID namespace, or the process that opened the socket has left it to another.
    Unidentified,
}

/// Connects, asks the kernel who listens, and sends nothing.
pub fn listener(path: &Path) -> io::Result<Listener> {
    let Some(stream) = connect(path)? else { return Ok(Listener::Nobody) };
    let process = peer_pid(&stream)?.map(process::living).transpose().map_err(io::Error::other)?.flatten();
    Ok(process.map_or(Listener::Unidentified, Listener::Process))
}

/// Sends one line to `expected`, and to nobody else who may have taken over its socket.
pub fn send_line(path: &Path, expected: Pid, line: &str) -> io::Result<UnixStream> {
    let mut stream = connect(path)?.ok_or(io::ErrorKind::ConnectionRefused)?;
    if peer_pid(&stream)? != Some(expected) {
        return Err(io::Error::other("another process listens there now"));
    }
    stream.write_all(format!("{line}\n").as_bytes())?;
    Ok(stream)
}

/// One line, however slowly or endlessly it is sent.
pub fn read_line(stream: &UnixStream, deadline: Instant) -> io::Result<Vec<u8>> {
    const LONGEST: u64 = 64 * 1024;
    let (mut reader, mut line) = (BufReader::new(stream.take(LONGEST + 1)), Vec::new());
    while let Err(error) = reader.read_until(b'\n', &mut line) {
        let left = deadline.saturating_duration_since(Instant::now());
        match error.kind() {
            io::ErrorKind::WouldBlock if left.is_zero() => return Err(io::Error::other("it did not answer in time")),
            io::ErrorKind::WouldBlock => patience::progress()?,
            _ => return Err(error),
        }
        mailbox::await_any([Some(stream.as_fd())], Some(left.min(Duration::from_millis(500))));
    }
    if line.len() as u64 > LONGEST { Err(io::Error::other("its answer does not end")) } else { Ok(line) }
}

/// Connects without waiting. `None` when nobody listens there.
pub fn connect(path: &Path) -> io::Result<Option<UnixStream>> {
    const REFUSES_WHEN_FULL: bool = cfg!(target_os = "macos");
    connect_where(REFUSES_WHEN_FULL, path)
}

/// A full backlog is `WouldBlock`, also where the kernel refuses as it does for a dead socket's file.
fn connect_where(refuses_when_full: bool, path: &Path) -> io::Result<Option<UnixStream>> {
    use rustix::io::{Errno, FdFlags};
    let stream = UnixStream::from(rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?);
    rustix::io::fcntl_setfd(&stream, FdFlags::CLOEXEC)?;
    stream.set_nonblocking(true)?;
    match rustix::net::connect(&stream, &SocketAddrUnix::new(path)?) {
        Err(Errno::CONNREFUSED) if refuses_when_full && has_a_socket(path)? => Err(Errno::AGAIN.into()),
        Err(Errno::CONNREFUSED | Errno::NOENT | Errno::NOTSOCK) => Ok(None),
        connected => Ok(connected.map(|()| Some(stream))?),
    }
}

/// The kernel compares the sockets' types before it looks at the backlog, so a datagram is refused only by a dead file.
pub(super) fn has_a_socket(path: &Path) -> io::Result<bool> {
    let is_dead = |error: io::Error| matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound);
    Ok(!UnixDatagram::unbound()?.connect(path).is_err_and(is_dead))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One that is bound and does not listen answers both kinds of socket as a full one does on macOS.
    #[test]
    fn a_socket_that_refuses_is_told_from_a_dead_ones_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("s");
        let answer =
            |refuses_when_full| connect_where(refuses_when_full, &path).map(|it| it.is_some()).map_err(|it| it.kind());
        assert_eq!(answer(true), Ok(false));
        let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap();
        rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC).unwrap();
        rustix::net::bind(&socket, &SocketAddrUnix::new(&path).unwrap()).unwrap();
        assert_eq!([answer(true), answer(false)], [Err(io::ErrorKind::WouldBlock), Ok(false)]);
        drop(socket);
        // Another test's fork may have it open for a moment.
        let pause = || std::thread::sleep(Duration::from_millis(10));
        assert!((0..500).any(|_| answer(true).inspect_err(|_| pause()) == Ok(false)));
    }

    #[test]
    fn a_path_that_is_too_long_to_try_may_have_a_socket() {
        assert!(has_a_socket(Path::new(&"/a".repeat(100))).unwrap());
    }
}
