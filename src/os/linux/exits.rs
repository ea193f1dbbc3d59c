//! How a process ended, by the best means that this kernel has: its pidfd, the process connector, or its zombie.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use nix::unistd::ForkResult;
use procfs::process::{Stat, StatFlags};
use rustix::net::netlink::{CONNECTOR, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use socket2::{SockFilter, SockRef};

use super::process::{live_thread, open};
use super::watch::Handle;
use crate::os::host::Feature;
use crate::os::process::{Fingerprint, Pid};
use crate::os::{mailbox, spawn};

/// The kernel wakes a pidfd a moment before it tells the status.
const LAG: Duration = Duration::from_millis(10);
/// Where a connector's message has the kind of its event, and then the thread, the process and the wait status.
const EVENT_AT: u32 = 36;
const EXIT_AT: u32 = 52;

pub enum Statuses {
    /// Since Linux 6.15.
    Pidfds,
    /// In the first PID, user and network namespaces; before Linux 6.6, only with `CAP_NET_ADMIN`.
    Connector(OwnedFd, HashMap<Pid, i32>),
    /// Only until its parent collects it.
    Zombies,
}

impl Statuses {
    /// Each is tried on a child of our own.
    pub fn best() -> Self {
        let working = |mut means: Self| means.probe().is_some().then_some(means);
        let connector = || working(Self::Connector(subscribe().ok()?, HashMap::new()));
        working(Self::Pidfds).or_else(connector).unwrap_or(Self::Zombies)
    }

    pub fn feature() -> Feature {
        let (name, probe) = match Self::best() {
            Self::Pidfds => ("exit statuses, from pidfds", Ok(())),
            Self::Connector(..) => ("exit statuses, from the process connector", Ok(())),
            Self::Zombies => ("exit statuses", Err(io::Error::other("only a zombie shows how it ended"))),
        };
        let without = "most crashes are not witnessed, and their browsers wait for `strays` and `leftovers`";
        Feature::new(name, probe, without, "uname -r   # needs Linux 6.15, or 6.6 outside a container")
    }

    pub fn open(pid: Pid) -> io::Result<Handle> {
        Handle::open(pid)
    }

    /// It has been killed or has begun to exit, and the kernel is still freeing its memory.
    pub fn is_ending(pid: Pid) -> bool {
        let is_killed = |stat: &Stat| stat.signal & (1 << (libc::SIGKILL - 1)) != 0;
        let is_exiting = |stat: &Stat| stat.flags & (StatFlags::PF_EXITING | StatFlags::PF_SIGNALED).bits() != 0;
        let stat = open(live_thread(pid)).ok().and_then(|it| it.stat().ok());
        stat.is_some_and(|stat| is_killed(&stat) || is_exiting(&stat))
    }

    /// When it is readable, there is something to [`Self::collect`].
    pub fn queue(&self) -> Option<BorrowedFd<'_>> {
        if let Self::Connector(socket, _) = self { Some(socket.as_fd()) } else { None }
    }

    pub fn collect(&mut self, is_wanted: impl Fn(Pid) -> bool) {
        const MOST_AT_ONCE: usize = 4096;
        let (Self::Connector(socket, told), mut message) = (self, [0; 128]) else { return };
        told.retain(|pid, _| is_wanted(*pid));
        for _ in 0..MOST_AT_ONCE {
            match rustix::net::recvfrom(&*socket, &mut message, RecvFlags::DONTWAIT) {
                Ok((length, _, Some(from)))
                    if SocketAddrNetlink::try_from(from.clone()).is_ok_and(|it| it.pid() == 0) =>
                {
                    told.extend(read_exit(&message[..length]).filter(|(pid, _)| is_wanted(*pid)));
                }
                // What overflowed is lost, and counts as no crash.
                Ok(_) | Err(rustix::io::Errno::NOBUFS) => {}
                Err(_) => return,
            }
        }
    }

    /// What was told of an earlier process with this pid.
    pub fn forget(&mut self, pid: Pid) {
        if let Self::Connector(_, told) = self {
            told.remove(&pid);
        }
    }

    /// The wait status of a process that has ended. A clean exit may give `None`.
    pub fn of(
        &mut self,
        process: Fingerprint,
        handle: Option<&Handle>,
        is_wanted: impl Fn(Pid) -> bool,
    ) -> Option<i32> {
        let of_its_zombie = open(process.pid).ok().and_then(|it| it.stat().ok());
        let of_its_zombie = of_its_zombie.filter(|stat| stat.starttime == process.start.0 && stat.state == 'Z');
        of_its_zombie.and_then(|stat| stat.exit_code).or_else(|| self.once_collected(process.pid, handle?, is_wanted))
    }

    fn once_collected(&mut self, pid: Pid, handle: &Handle, is_wanted: impl Fn(Pid) -> bool) -> Option<i32> {
        let deadline = Instant::now() + LAG;
        loop {
            self.collect(&is_wanted);
            match self {
                Self::Pidfds => return in_pidfd(handle),
                Self::Connector(_, told) if told.contains_key(&pid) => return told.remove(&pid),
                Self::Connector(socket, _) => {
                    mailbox::await_any(
                        [Some((*socket).as_fd())],
                        Some(deadline.checked_duration_since(Instant::now())?),
                    );
                }
                Self::Zombies => return None,
            }
        }
    }

    #[allow(unsafe_code, reason = "fork")]
    fn probe(&mut self) -> Option<()> {
        const CODE: i32 = 3;
        // SAFETY: the child only exits.
        let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }.ok()? else { unsafe { libc::_exit(CODE) } };
        let child = Pid::new(child.as_raw())?;
        let handle = Handle::open(child);
        spawn::await_child(child);
        (self.once_collected(child, &handle.ok()?, |pid| pid == child) == Some(CODE << 8)).then_some(())
    }
}

#[allow(unsafe_code, reason = "no crate wraps PIDFD_GET_INFO")]
fn in_pidfd(Handle(pidfd): &Handle) -> Option<i32> {
    // It hangs up once the process has been collected.
    let _ = poll(&mut [PollFd::new(pidfd.as_fd(), PollFlags::empty())], Some(LAG.as_millis() as u16));
    // SAFETY: the structure is all integers, and the request's number carries its size.
    let (result, info) = unsafe {
        let mut info: libc::pidfd_info = std::mem::zeroed();
        info.mask = libc::PIDFD_INFO_EXIT.into();
        (libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info), info)
    };
    (result == 0 && info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0).then_some(info.exit_code)
}

/// The kernel drops all but the exits with a status other than 0, so a storm of forks costs us nothing.
fn subscribe() -> io::Result<OwnedFd> {
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(CONNECTOR))?;
    let load = |at: u32| SockFilter::new((libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, 0, 0, at);
    let skip_if =
        |value: u32, equal: u8, other: u8| SockFilter::new((libc::BPF_JMP | libc::BPF_JEQ) as u16, equal, other, value);
    let keep = |bytes: u32| SockFilter::new(libc::BPF_RET as u16, 0, 0, bytes);
    let is_an_exit = skip_if(libc::PROC_EVENT_EXIT.to_be(), 0, 3);
    SockRef::from(&socket).attach_filter(&[
        load(EVENT_AT),
        is_an_exit,
        load(EXIT_AT + 8),
        skip_if(0, 1, 0),
        keep(u32::MAX),
        keep(0),
    ])?;
    rustix::net::bind(&socket, &SocketAddrNetlink::new(0, libc::CN_IDX_PROC))?;
    let halves = |first: u16| [first.to_ne_bytes(), [0; 2]].concat();
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<u8>>();
    // A netlink header, a connector's header, and the request.
    let request = [
        words(&[40]),
        halves(libc::NLMSG_DONE as u16),
        words(&[0, 0, libc::CN_IDX_PROC, libc::CN_VAL_PROC, 0, 0]),
        halves(4),
        words(&[libc::PROC_CN_MCAST_LISTEN]),
    ];
    rustix::net::send(&socket, &request.concat(), SendFlags::empty())?;
    Ok(socket)
}

/// The process and its wait status, if the message tells of the exit of a process's first thread.
fn read_exit(message: &[u8]) -> Option<(Pid, i32)> {
    let word = |at: u32| Some(i32::from_ne_bytes(*message.get(at as usize..)?.first_chunk()?));
    let is_its_exit = word(EVENT_AT)? as u32 == libc::PROC_EVENT_EXIT && word(EXIT_AT) == word(EXIT_AT + 4);
    Pid::new(word(EXIT_AT)?).zip(word(EXIT_AT + 8)).filter(|_| is_its_exit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exit_of_a_first_thread_is_read() {
        let read = |event: u32, thread: u32, length: usize| {
            let words = [&[0; 9][..], &[event, 0, 0, 0, thread, 70, 9, 17]].concat();
            read_exit(&words.iter().flat_map(|word| word.to_ne_bytes()).take(length).collect::<Vec<u8>>())
        };
        assert_eq!(read(1 << 31, 70, 68), Some((Pid::new(70).unwrap(), 9)));
        assert_eq!([read(1 << 31, 71, 68), read(1, 70, 68), read(1 << 31, 70, 62)], [None; 3]);
    }
}
