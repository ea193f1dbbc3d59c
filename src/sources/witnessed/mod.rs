//! Browsers, drivers and displays that the service saw a process start and drive, and whose owner it saw crash.

mod contacts;
mod heirs;
mod notes;
mod origin;
pub mod sighting;

use std::path::Path;

use itertools::Itertools;
use pathfinding::prelude::bfs_reach;

use super::survey::Place;
use super::{Context, Survey, Unloadable, browsers, displays, strays};
use crate::config::Policy;
use crate::launch::{Cause, Doubt, Evidence, Finding, Folder, Kind, Label, Launch, Owner, Parts, Role, Terms};
use crate::machine::{self, Entry, Fact, Pid, Stat, Trust, Unknown, View, seen_by};
use crate::{engines, tools};
use sighting::{OwnFolder, Part, Sighting, Sightings};

pub const NAME: &str = "witnessed";

pub fn survey(context: &Context, survey: &mut Survey) {
    survey.visit(NAME, Place::Folder(context.settings.places.state_dir()), |context, dir, survey| {
        match stored(context) {
            Ok(Some(all)) => {
                let launches = all.sightings.iter().filter_map(|it| describe(context, &all, it).transpose()).collect();
                let launches: Vec<Launch> = survey.known(launches).unwrap_or_default();
                survey.launches.extend(launches);
            }
            Ok(None) => {}
            Err(Unloadable::Damaged(why) | Unloadable::Unusable(why)) => {
                survey.problem(&dir.join(sighting::FILE), Unknown(format!("what was witnessed is not used: {why}")));
            }
        }
    });
}

/// What the service has seen in this PID namespace and boot.
pub(super) fn stored(Context { settings, view }: &Context) -> Result<Option<Sightings>, Unloadable> {
    // The ledger's reader says what is wrong with the folder.
    let Ok(Some(root)) = view.root(&settings.places.state_dir(), Trust::Private) else { return Ok(None) };
    let file =
        view.record(&root, sighting::FILE, sighting::LARGEST).map_err(|why| Unloadable::Damaged(why.to_string()))?;
    let all = file.map(|(_, bytes)| Sightings::parse(&bytes)).transpose()?;
    Ok(all.filter(|all| view.scope_label().is_some_and(|here| all.ns == Some(here))))
}

/// With the browsers that it drives. `None` for one that is left to the other sources.
fn describe(context: &Context, all: &Sightings, top: &Sighting) -> Fact<Option<Launch>> {
    let (view, owner) = (&*context.view, &top.owner);
    let (process, live_owner) = (view.find(top.process)?, view.find(owner.process)?);
    let is_under_it = |it: &&Sighting| process.is_some() && it.owner.process == top.process;
    let group: Vec<&Sighting> = [top].into_iter().chain(all.sightings.iter().filter(is_under_it)).collect();
    if !top.is_owned() || group.iter().any(|member| member.is_shared) {
        return Ok(None);
    }
    let is_listed = match (&process, &live_owner) {
        (Some(process), _) if Part::of(&process.name) != Some(top.part) => false,
        // Such an owner may be an orphan itself.
        (Some(_), Some(owner)) => !strays::is_a_link(&owner.name, &view.argv(owner.pid)?),
        (Some(process), None) => {
            let is_routine = owner.exit.is_some_and(|it| matches!(it, machine::Exit::Code(_)) || it.was_asked_for());
            let has_crashed = top.has_lost_its_owner() && !(is_routine && has_a_warm_browser(context, &group)?);
            has_crashed || is_unreachable(view, process, top.part)?
        }
        (None, owner) => owner.is_none(),
    };
    if !is_listed {
        return Ok(None);
    }
    // While the owner lives, what its earlier browsers have left is not held back from `strays`.
    let present = group.iter().filter(|it| live_owner.is_none() || view.find(it.process) != Ok(None));
    let folders = present.flat_map(|member| member.folders.iter().filter_map(|it| own_folder(context, member, it)));
    let folders: Vec<Folder> = folders.unique().map(Folder::SingleUse).collect();
    let files = files(view, top);
    if process.is_none() && folders.is_empty() && files.is_empty() {
        return Ok(None);
    }
    let ending = owner.exit.unwrap_or(machine::Exit::Quiet);
    let cause = Cause::OwnerDead.because(format!("its owner {} (pid {}) {ending}", owner.name, owner.process.pid));
    let heirs = group
        .iter()
        .flat_map(|member| &member.heirs)
        .filter(|heir| view.seen(heir.pid).is_some_and(|it| is_a_job(view, &it)));
    let heirs = heirs.map(|heir| Owner { role: Role::Holder, ..Owner::exactly(*heir) });
    let doubt =
        process.as_ref().filter(|_| live_owner.is_none()).map(|it| if_visible(view, it, top.part)).transpose()?;
    let owners = [Owner::exactly(owner.process)].into_iter().chain(heirs).collect();
    let terms = Terms { owners, doubt: doubt.flatten(), ..Terms::of(cause) };
    let is_alive = |process: &machine::Fingerprint| view.find(*process) != Ok(None);
    let below = group.iter().map(|member| member.process).filter(|member| *member != top.process);
    let companions = group.iter().flat_map(|member| member.wrappers.clone()).chain(below).filter(is_alive).collect();
    let parts = Parts { companions, folders, files, ..Parts::of(top.process) };
    Ok(Some(Launch { label: label(context, top), terms, parts }))
}

fn label(Context { settings, .. }: &Context, Sighting { process, part, owner, .. }: &Sighting) -> Label {
    let gives_way = settings.policy(NAME) != Policy::Reap && strays::may_be_reaped(settings);
    let evidence = if gives_way { Evidence::Remark } else { Evidence::Sighting };
    let kind = match part {
        Part::Browser => Kind::Browser,
        Part::Driver => Kind::Driver,
        Part::Display => Kind::Display,
    };
    let owner_name = Some(tools::short_name(&owner.name).to_owned());
    Label { owner_name, ..Label::of_process(NAME, evidence, kind, *process) }
}

/// One whose port the job's next run knows, and which is detached or on a profile that stays. Failed tests or Ctrl-C do not end it.
fn has_a_warm_browser(context: &Context, group: &[&Sighting]) -> Fact<bool> {
    let view = &context.view;
    for member in group.iter().filter(|member| member.part == Part::Browser) {
        let Some(process) = view.find(member.process)? else { continue };
        let profile = browsers::describe(context, &process)?.and_then(|browser| browser.profile);
        let is_detached = member
            .wrappers
            .iter()
            .filter_map(|it| view.find(*it).ok()?)
            .chain([process.clone()])
            .any(|it| origin::is_detached(&it));
        if is_detached || !profile.as_ref().is_some_and(Folder::is_disposable) {
            let sockets = view.tcp_sockets_of(process.pid)?.ok_or_else(|| machine::closed(process.pid))?;
            if machine::listening_ports(&sockets).into_iter().any(machine::is_a_chosen_port) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Nobody can have been handed a browser that has only its pipe, except by holding that.
fn is_unreachable(view: &View, process: &Stat, part: Part) -> Fact<bool> {
    let argv = view.argv(process.pid)?;
    Ok(part == Part::Browser && engines::debugging_pipe(&argv).is_some() && !engines::has_debugging_port(&argv))
}

/// A browser, a driver or a display keeps another only while it is connected and is not reaped with it.
fn is_a_job(view: &View, process: &Stat) -> bool {
    let argv = view.argv(process.pid).unwrap_or_default();
    Part::of(&process.name).is_none() && !engines::is_part_of_a_browser(&process.name, &argv)
}

/// A driver may have started any program, also one that the service has not seen yet.
fn if_visible(view: &View, top: &Stat, part: Part) -> Fact<Option<Finding<Doubt>>> {
    if part == Part::Display {
        return Ok(displays::if_shown(view, top.pid));
    }
    let tree = view.tree()?;
    let is_a_browser =
        |pid: &Pid| view.argv(*pid).is_ok_and(|argv| engines::is_debuggable(&argv) && !tools::is_shell(&argv));
    let mut browsers = bfs_reach(top.pid, |pid| tree.children(*pid).map(|child| child.pid)).filter(is_a_browser);
    Ok(browsers.any(|browser| displays::is_visible(view, browser)).then(|| Doubt::Visible.because("it has a window")))
}

fn files(view: &View, sighting: &Sighting) -> Vec<Entry> {
    sighting.display.and_then(|number| displays::files(view, sighting.process.pid, number)).unwrap_or_default()
}

fn own_folder(context: &Context, sighting: &Sighting, OwnFolder { dir, rivals }: &OwnFolder) -> Option<Entry> {
    let view = &context.view;
    let viewer = view.find(sighting.process).ok()?.map(|process| process.pid);
    let has_no_rival = rivals.iter().all(|rival| view.meta(rival) == Ok(None));
    let folder = temp_folder(context, &dir.path, viewer, |entry| has_no_rival && dir.is(view, entry) == Ok(true))?;
    let profile = &sighting.folders.first()?.dir.path;
    let may_go = view.find(sighting.owner.process) == Ok(None);
    (!may_go || !strays::is_disputed(context, &folder, profile)).then_some(folder)
}

/// The folder at `path`, for `viewer` or else for us, if it has a known tool's shape and contents.
fn temp_folder(context: &Context, path: &Path, viewer: Option<Pid>, is_it: impl Fn(&Entry) -> bool) -> Option<Entry> {
    let (Context { settings, view }, parent, name) = (context, path.parent()?, path.file_name()?.to_str()?);
    let shape = tools::shapes(settings).find(|shape| shape.fits(name))?;
    let theirs = viewer.map(|pid| seen_by(pid, parent)).filter(|theirs| view.id_of(theirs) != view.id_of(parent));
    let child = |root: &Path| view.child(&view.root(root, Trust::Temp).ok()??, name, machine::Kind::Directory).ok()?;
    let entry = theirs.as_deref().into_iter().chain([parent]).filter_map(child).find(is_it)?;
    shape.explains(&view.names(&entry.way()).ok()??).then_some(entry)
}
