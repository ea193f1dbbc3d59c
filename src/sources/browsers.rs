//! This user's running browsers, each with its profile and the tool that made that.

use std::path::Path;
use std::sync::Arc;

use itertools::chain;

use super::Context;
use crate::launch::Folder;
use crate::machine::{Argv, Entry, Environment, Fact, Kind, NamedFolder, Stat, Trust, View, seen_by};
use crate::{engines, tools};

/// A browser's main process.
pub struct Browser {
    pub process: Stat,
    pub argv: Argv,
    pub environment: Environment,
    pub profile: Option<Folder>,
    /// The known tool that made its profile.
    pub tool: Option<String>,
}

pub fn running(context: &Context) -> Fact<Arc<Vec<Browser>>> {
    context.view.once("browsers", || {
        let candidates = context.view.named(engines::is_browser_name)?;
        candidates.iter().filter_map(|process| describe(context, process).transpose()).collect()
    })
}

/// Those of them below `ancestor`.
pub fn under<'a>(browsers: &'a [Browser], ancestor: &'a Stat, view: &'a View) -> impl Iterator<Item = &'a Browser> {
    browsers.iter().filter(|browser| view.descends(&browser.process, ancestor.fingerprint()))
}

/// A shell that was called as a browser, and waits for the real one.
pub fn is_start_script(argv: &Argv) -> bool {
    tools::is_shell(argv) && engines::is_debuggable(argv)
}

/// `None` for any process of such a name but a browser's main one.
pub fn describe(context: &Context, process: &Stat) -> Fact<Option<Browser>> {
    let view = &context.view;
    let argv = view.argv(process.pid)?;
    // A browser that is about to start a helper has, for a moment, a child with its own command line.
    let is_a_fork = || process.parent.is_some_and(|parent| view.argv(parent).is_ok_and(|theirs| theirs == argv));
    if argv.is_empty()
        || engines::is_helper(&argv)
        || tools::is_shell(&argv)
        || tools::is_anothers_stand_in(process, view.host.reaper)
        || is_a_fork()
        || !view.is_ours(process.pid)
    {
        return Ok(None);
    }
    let environment = view.environment(process.pid).unwrap_or_default();
    let named = view.profiles_of(process.pid)?.pop();
    let (tool, profile) = match named.as_ref().and_then(|named| temp_profile(context, process, &environment, named)) {
        Some((tool, profile)) => (Some(tool), Some(profile)),
        None => (named.as_ref().and_then(|named| tools::of_lasting_profile(&named.path)), named.map(Folder::Lasting)),
    };
    Ok(Some(Browser { process: process.clone(), argv, environment, profile, tool: tool.map(str::to_owned) }))
}

/// The profile and its tool, if it lies directly in a temp root with that tool's shape and contents.
fn temp_profile<'a>(
    context: &'a Context,
    browser: &Stat,
    environment: &Environment,
    named: &NamedFolder,
) -> Option<(&'a str, Folder)> {
    let Context { settings, view } = context;
    let is_inner = |outer: &&Path| outer.join(tools::inner_profile(outer)) == named.path;
    let folder = named.path.parent().filter(is_inner).unwrap_or(&named.path);
    let (parent, name) = (folder.parent()?, folder.file_name()?.to_str()?);
    let shape = tools::shapes(settings).find(|shape| shape.fits(name) && shape.may_be_a_profile())?;
    // A browser may have overwritten its environment; it still keeps its singleton socket under its TMPDIR.
    let socket_folder = view.profile(&seen_by(browser.pid, folder)).ok().and_then(|profile| profile.socket_folder);
    let theirs = chain(environment.path("TMPDIR"), socket_folder.and_then(|it| Some(it.parent()?.to_owned())));
    chain(settings.places.temp_roots(), theirs).find(|root| root == parent || view.real_path(root) == parent)?;
    if named.id.is_none() {
        return Some((shape.tool, Folder::Lasting(named.clone())));
    }
    let child = |path: &Path| view.child(&view.root(path, Trust::Temp).ok()??, name, Kind::Directory).ok()?;
    let id = if folder == named.path { named.id } else { view.id_of(&seen_by(browser.pid, folder)) };
    let is_the_named = |entry: &Entry| Some(entry.meta().id) == id;
    let entry = [parent, &seen_by(browser.pid, parent)].into_iter().filter_map(child).find(is_the_named)?;
    shape.explains(&view.names(&entry.way()).ok()??).then_some((shape.tool, Folder::SingleUse(entry)))
}
