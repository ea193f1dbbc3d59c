//! Who is connected to a browser, a driver or a display, and what that says about whose it is.

use std::net::SocketAddr;
use std::time::Duration;

use super::heirs::{self, Kinship, kinship};
use super::sighting::{Hold, Part, Sighting};
use crate::machine::{
    Channel, Fact, Fingerprint, Role, Stat, TcpSocket, TcpState, View, closed, is_a_chosen_port, listening_ports, peers,
};
use crate::{engines, tools};

/// For this long after a start, an owner may poll with connections that are too brief to be seen.
const POLLING: Duration = Duration::from_secs(10);
const MOST_HEIRS: usize = 256;

/// One connection, for as long as the kernel shows it or its trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contact {
    /// By its client's address.
    Tcp(SocketAddr),
    Local(Channel),
}

/// Notes who uses `process` now. `principal` is the job above an owner that is a driver.
pub fn note(view: &View, sighting: &mut Sighting, process: &Stat, principal: Option<Fingerprint>) -> Fact<()> {
    let mut listeners = view.tcp_sockets_of(process.pid)?.ok_or_else(|| closed(process.pid))?;
    listeners.retain(|socket| socket.state == TcpState::Listening);
    let contacts = contacts(view, process, sighting.part, &listeners)?;
    let owner = view.find(sighting.owner.process)?;
    let holds = |holder: &Stat, end: &Option<Channel>| end.is_some_and(|end| view.has_open(holder.pid, end));
    let is_the_owners = |end: &Option<Channel>| owner.as_ref().is_some_and(|owner| holds(owner, end));
    let known = sighting.contacts.as_deref();
    let was_known = |contact: &Contact| known.is_some_and(|known| known.contains(contact));
    let is_past_its_start = view.since(process.start) > POLLING
        || contacts.iter().any(|(contact, end)| was_known(contact) && (is_the_owners(end) || owner.is_none()));
    let counts_the_unnamed = known.is_some() && sighting.hold != Hold::NotSeen && is_past_its_start;
    let mut accounted: Vec<Contact> = Vec::new();
    let (mut is_shared, mut has_an_unnamed_one, mut heirs) = (false, false, Vec::<Stat>::new());
    let is_another = |it: &Stat| !matches!(kinship(view, sighting, it, principal), Kinship::Own);
    let has_just_lost_its_owner = owner.is_none() && sighting.owner.exit.is_none();
    for (contact, end) in &contacts {
        // Whoever still holds a connection that was the owner's has inherited it.
        if let Some(end) = end.filter(|_| has_just_lost_its_owner && was_known(contact)) {
            let holders = view.holders(end)?.into_iter().filter_map(|pid| view.seen(pid));
            heirs.extend(holders.filter(is_another));
        }
        if !was_known(contact) && !is_the_owners(end) {
            let holders = end.map(|end| view.holders(end)).transpose()?.unwrap_or_default();
            has_an_unnamed_one |= holders.is_empty();
            // One that nobody shows may only just have closed. The next look tells.
            if holders.is_empty() && is_open(view, process, contact)? {
                continue;
            }
            for holder in holders.into_iter().filter_map(|pid| view.seen(pid)) {
                match kinship(view, sighting, &holder, principal) {
                    Kinship::Own => {}
                    Kinship::Heir(line) => heirs.extend(line),
                    Kinship::Stranger => is_shared = true,
                }
            }
        }
        accounted.push(*contact);
    }
    let is_held_by = |holder: &Stat| contacts.iter().any(|(_, end)| holds(holder, end));
    let is_driven = owner.as_ref().is_some_and(|owner| {
        // A browser's owner may drive it through a driver of its own; a display's, through any of its programs.
        let known = sighting.heirs.iter().filter_map(|heir| view.find(*heir).ok()?);
        let mut drivers = known.chain(heirs.iter().cloned()).filter(|heir| tools::is_webdriver(&heir.name));
        is_held_by(owner) || (sighting.part == Part::Display && !heirs.is_empty()) || drivers.any(|it| is_held_by(&it))
    });
    let hold = hold(view, sighting, &listeners, is_driven, owner.is_some())?;
    // Any of them may open a window later, and may have overwritten the variable that says where.
    if owner.is_some() && sighting.part == Part::Display {
        heirs.extend(heirs::siblings(view, sighting)?);
    }
    // What passes for the owner's polling may be a worker's use.
    if owner.is_some() && has_an_unnamed_one && !counts_the_unnamed {
        heirs.extend(heirs::siblings(view, sighting)?.into_iter().filter(|it| it.start > process.start));
    }
    let has_lost_its_job = has_just_lost_its_owner || principal.is_some_and(|job| view.find(job) == Ok(None));
    if has_lost_its_job && !listeners.is_empty() {
        heirs.extend(heirs::told_of(view, process, &listening_ports(&listeners))?.into_iter().filter(is_another));
    }
    sighting.hold = hold;
    sighting.heirs.retain(|heir| view.find(*heir) != Ok(None));
    sighting.heirs.extend(heirs.iter().map(Stat::fingerprint));
    sighting.heirs.sort_unstable();
    sighting.heirs.dedup();
    sighting.is_shared |= is_shared || (has_an_unnamed_one && counts_the_unnamed) || sighting.heirs.len() > MOST_HEIRS;
    sighting.heirs.truncate(MOST_HEIRS);
    sighting.contacts = Some(accounted);
    Ok(())
}

fn hold(view: &View, sighting: &Sighting, listeners: &[TcpSocket], is_driven: bool, has_an_owner: bool) -> Fact<Hold> {
    // To ask whether a driver is up is not to drive it: it may be there for other jobs, also after its starter's session.
    let needs_a_session = match sighting.hold {
        _ if sighting.part != Part::Driver || sighting.owner.exit.is_some() => false,
        Hold::Drives => sighting.is_meant_to_last || listening_ports(listeners).into_iter().any(is_a_chosen_port),
        _ => is_driven,
    };
    let is_idle = needs_a_session && view.tree()?.children(sighting.process.pid).all(|child| child.zombie);
    Ok(match (sighting.hold, sighting.part) {
        (Hold::Drives, _) if is_idle => Hold::LetGo(view.host.ticks),
        (Hold::Drives, _) => Hold::Drives,
        (_, Part::Browser) if is_driven => Hold::Connected,
        _ if is_driven && !is_idle => Hold::Drives,
        (Hold::Connected, _) if has_an_owner => Hold::LetGo(view.host.ticks),
        (hold, _) => hold,
    })
}

/// Each with its client's end, unless that has closed or is on another machine.
fn contacts(view: &View, process: &Stat, part: Part, listeners: &[TcpSocket]) -> Fact<Vec<(Contact, Option<Channel>)>> {
    let pid = process.pid;
    let is_served = |address: SocketAddr| {
        let is_at =
            |at: SocketAddr| at.port() == address.port() && (at.ip().is_unspecified() || at.ip() == address.ip());
        listeners.iter().any(|listener| is_at(listener.local))
    };
    let sockets = if listeners.is_empty() { Default::default() } else { view.tcp_sockets(pid)? };
    let client_of = |socket: &TcpSocket| match socket.state {
        TcpState::Listening => None,
        _ if is_served(socket.local) => Some(socket.remote),
        // Whichever end closed first has the trace.
        TcpState::Closed(_) if socket.remote.ip().is_loopback() && is_served(socket.remote) => Some(socket.local),
        _ => None,
    };
    let end_at = |client: SocketAddr| {
        let end = sockets.iter().find(|it| it.local == client && it.inode != 0 && is_served(it.remote));
        (Contact::Tcp(client), end.map(|end| Channel::Socket(end.inode)))
    };
    let mut contacts: Vec<(Contact, Option<Channel>)> = sockets.iter().filter_map(client_of).map(end_at).collect();
    let mut local: Vec<Channel> = Vec::new();
    if let Some(pipe) = engines::debugging_pipe(&view.argv(pid)?) {
        local.extend(view.far_end(pid, pipe)?);
    }
    if part == Part::Display {
        for socket in view.unix_sockets(pid)?.iter().flatten().filter(|socket| matches!(socket.role, Role::Named(_))) {
            local.extend(peers(pid, socket)?.into_iter().map(Channel::Socket));
        }
    }
    contacts.extend(local.into_iter().map(|end| (Contact::Local(end), Some(end))));
    Ok(contacts)
}

fn is_open(view: &View, process: &Stat, contact: &Contact) -> Fact<bool> {
    let Contact::Tcp(client) = contact else { return Ok(true) };
    Ok(view.tcp_sockets(process.pid)?.iter().any(|it| it.remote == *client && it.state == TcpState::Established))
}
