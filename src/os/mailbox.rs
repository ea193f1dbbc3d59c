//! Short messages between `reaper`'s own processes, each of which may carry one descriptor.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};

const LARGEST: usize = 64 * 1024;

pub fn send(socket: impl AsFd, message: &[u8], descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    rustix::net::sendmsg(socket, &[IoSlice::new(message)], &mut control, SendFlags::empty())?;
    Ok(())
}

/// The next datagram, if one is waiting. No worker inherits its descriptor: `Account::reaper` closes all.
pub fn receive(socket: impl AsFd) -> Option<(Vec<u8>, Option<OwnedFd>)> {
    let mut message = vec![0; LARGEST];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(&mut message)];
    let received = rustix::net::recvmsg(socket, parts, &mut control, RecvFlags::DONTWAIT).ok()?;
    message.truncate(received.bytes);
    let descriptor = control.drain().find_map(|part| match part {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Some((message, descriptor))
}

/// Waits until one of `sources` can be read or has closed, and says which can.
pub fn await_any<const N: usize>(sources: [Option<BorrowedFd<'_>>; N], time: Option<Duration>) -> [bool; N] {
    let mut polled: Vec<PollFd<'_>> =
        sources.iter().flatten().map(|&source| PollFd::new(source, PollFlags::POLLIN)).collect();
    let _ = poll(&mut polled, time.map(timeout));
    let mut ready = polled.iter().map(|source| source.any().unwrap_or(true));
    sources.map(|source| source.is_some() && ready.next() == Some(true))
}

/// `poll` counts whole milliseconds, and must not return early.
pub(super) fn timeout(time: Duration) -> PollTimeout {
    (time + Duration::from_micros(999)).try_into().unwrap_or(PollTimeout::MAX)
}
