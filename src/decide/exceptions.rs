//! Every use that keeps nothing. Each row has its reason, and the test that holds it.

use std::path::Path;

use crate::launch::{Evidence, Kind, Launch};
use crate::machine::{Pid, Role, Stat, UnixSocket, View, Way};
use crate::{engines, tools};

/// A sweep opens a folder only to judge it. bystanders::racing_sweeps_do_not_take_each_other_for_a_folders_users
///
/// The command line that runs reaper may say which folder it is about, or be the script that tracked it.
/// folder_use::the_command_line_that_runs_reaper_keeps_nothing
pub fn cover_reference(view: &View, pid: Pid, way: Way, folder: &Path) -> bool {
    let name_of = |pid: Pid| view.seen(pid).map(|process| process.name);
    let is_a_caller = || view.callers().is_ok_and(|callers| callers.iter().any(|caller| caller.pid == pid));
    let is_about_it =
        || view.references().is_ok_and(|all| all.within(folder).any(|own| own == (view.host.reaper, way)));
    let mentions = |name: String| String::from_utf8_lossy(&view.argv(pid).unwrap_or_default()).contains(&name);
    match way {
        Way::Descriptor => name_of(pid).is_some() && name_of(pid) == name_of(view.host.reaper),
        Way::Word => is_a_caller() && name_of(view.host.reaper).is_some_and(mentions),
        Way::Argument => is_a_caller() && is_about_it(),
        Way::WorkingDirectory | Way::Mapping => false,
    }
}

/// A run ends what it started, and a record ends a server that has no browser.
/// bystanders::a_client_of_the_driver_in_front_of_a_browser_keeps_both
pub fn cover_clients(launch: &Launch, has_a_browser: impl FnOnce() -> bool) -> bool {
    launch.label.kind == Kind::Run || (launch.label.kind == Kind::Tracked && !has_a_browser())
}

/// What was seen to be driven over a connection has its input and its terminal only from its owner.
/// witness::a_job_that_crashes_in_a_terminal_leaves_nothing_there
///
/// An agent's server has the terminal only for being in its agent's session.
/// agents::an_agent_that_is_killed_in_a_terminal_that_stays_open_loses_its_server
pub fn cover_input_and_terminal(Launch { label, .. }: &Launch) -> bool {
    let was_witnessed = matches!(label.evidence, Evidence::Sighting | Evidence::Remark) && !label.kind.is_any_program();
    was_witnessed || label.kind == Kind::Server
}

/// A browser's own socket only takes a window over from a second start.
/// an_orphan_goes_whole_and_its_neighbour_stays
pub fn cover_socket(socket: &UnixSocket) -> bool {
    matches!(&socket.role, Role::Listening(name) | Role::Named(name) if name.ends_with(engines::SOCKET))
}

/// A browser that a sandbox hides has no Unix socket but that one. verdicts::each_exception_is_as_narrow_as_its_reason
pub fn cover_hidden_browser(view: &View, member: &Stat) -> bool {
    view.argv(member.pid)
        .is_ok_and(|argv| engines::is_debuggable(&argv) || engines::is_part_of_a_browser(&member.name, &argv))
}

/// The sockets that a member may hold, since it hides its descriptors. To root without capabilities every service of
/// root's looks like that, so only a process that the launch names is given the benefit.
/// all_users::each_users_orphan_goes_and_no_record_reaches_another_user
pub fn cover_hidden_sockets(view: &View, launch: &Launch, member: &Stat) -> bool {
    view.is_powerless_root() == Ok(true) && !launch.parts.names(member)
}

/// A key agent hides where it came from, and has done nothing that is lost with it while it has no client.
/// run_end::a_detached_server_with_no_client_or_only_the_runs_own_ends
pub fn cover_unknown_origin(member: &Stat) -> bool {
    tools::is_key_agent(member)
}
