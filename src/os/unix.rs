//! Unix sockets and pipes: who listens, and who holds the other end.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};

use super::fs::Meta;
use super::platform::net::peer_pid;
pub use super::platform::net::{bound_sockets, unix_socket as socket};
use super::process::{self, Channel, Pid, Stat};
use super::snapshot::Snapshot;
use super::{Fact, Unknown, mailbox, patience, platform};

/// One end of a Unix socket, as the kernel sees it.
#[derive(Clone, Copy, Debug)]
pub struct UnixSocket {
    pub listening: bool,
    /// The low half of the inode of the file that it, or the socket that accepted it, is bound to.
    pub file: Option<u32>,
    /// The other end, while that is open.
    pub peer: Option<u64>,
}

/// The Unix sockets that `pid` has open.
pub fn sockets_of(pid: Pid) -> io::Result<Vec<UnixSocket>> {
    let describe = |channel: Channel| match channel {
        Channel::Socket(inode) => Some(socket(inode))
            .filter(|found| !found.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)),
        Channel::Pipe(_) => None,
    };
    process::descriptors(pid)?.into_iter().filter_map(describe).collect()
}

/// Who listens on a socket file.
#[derive(Debug, PartialEq, Eq)]
pub enum Listener {
    Nobody,
    Process(Stat),
    /// It is in another PID namespace, or the process that opened the socket has left it to another.
    Unidentified,
}

/// The first of `likely` that listens on the file. Unlike connecting, this leaves the file's access time alone.
pub fn listener_among(file: &Meta, likely: impl IntoIterator<Item = Pid>) -> Option<Stat> {
    likely.into_iter().find_map(|pid| {
        let before = process::living(pid).ok()??;
        let listens =
            sockets_of(pid).ok()?.iter().any(|socket| socket.listening && socket.file == Some(file.id.inode as u32));
        before.fingerprint().living().ok()?.filter(|_| listens)
    })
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
pub fn read_line(mut stream: &UnixStream, deadline: Instant) -> io::Result<Vec<u8>> {
    const LONGEST: usize = 64 * 1024;
    let (mut line, mut chunk): (Vec<u8>, _) = (Vec::new(), [0; 4096]);
    while line.len() <= LONGEST {
        let left = deadline
            .checked_duration_since(Instant::now())
            .ok_or_else(|| io::Error::new(io::ErrorKind::TimedOut, "it did not answer in time"))?;
        patience::progress()?;
        mailbox::await_any(
            [Some(stream.as_fd())],
            Some(left.clamp(Duration::from_millis(1), Duration::from_millis(500))),
        );
        match stream.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
            Ok(length) => {
                let end = chunk[..length].iter().position(|&byte| byte == b'\n');
                line.extend_from_slice(&chunk[..end.unwrap_or(length)]);
                if length == 0 || end.is_some() {
                    return Ok(line);
                }
            }
        }
    }
    Err(io::Error::other("its answer does not end"))
}

/// Connects without waiting. `None` when nobody listens there.
pub fn connect(path: &Path) -> io::Result<Option<UnixStream>> {
    use rustix::io::{Errno, FdFlags};
    let stream = UnixStream::from(rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?);
    rustix::io::fcntl_setfd(&stream, FdFlags::CLOEXEC)?;
    stream.set_nonblocking(true)?;
    match rustix::net::connect(&stream, &SocketAddrUnix::new(path)?) {
        Err(Errno::CONNREFUSED | Errno::NOENT | Errno::NOTSOCK) => Ok(None),
        connected => Ok(connected.map(|()| Some(stream))?),
    }
}

/// Who is at the other end of a process's descriptor.
#[derive(Debug, PartialEq, Eq)]
pub enum OtherEnd {
    /// It is closed, or the descriptor is no pipe or socket.
    Nobody,
    /// The processes that visibly hold it. There may be none.
    Open(Vec<Pid>),
}

pub fn other_end(pid: Pid, descriptor: i32, snapshot: &Snapshot) -> Fact<OtherEnd> {
    let unknown = |error: io::Error| Unknown::reading(format_args!("descriptor {descriptor} of process {pid}"), error);
    let far_side = match process::descriptor(pid, descriptor).map_err(unknown)? {
        Some(Channel::Socket(inode)) => socket(inode).map_err(unknown)?.peer.map(Channel::Socket),
        Some(pipe) => platform::net::pipe_is_open(pid, descriptor).map_err(unknown)?.then_some(pipe),
        None => None,
    };
    let Some(channel) = far_side else { return Ok(OtherEnd::Nobody) };
    Ok(OtherEnd::Open(snapshot.holders(channel)?.iter().copied().filter(|&holder| holder != pid).collect()))
}
