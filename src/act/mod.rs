//! Ends condemned launches, all at once, and proves that they are gone.

mod locks;
mod prove;
mod release;
mod remove;
mod size;
mod stop;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

pub use locks::{Producers, Taken};
pub use release::Releases;
pub use size::Size;

use crate::cloud::Session;
use crate::config::Settings;
use crate::decide::Condemned;
use crate::launch::{Kind, Launch};
use crate::machine::View;
use crate::os::{fs, host, patience, signal};
use prove::{FRESH, Views};
use stop::Stopping;

/// A teardown that makes no progress for this long is stuck in the kernel.
const STALL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Proof {
    pub proved: bool,
    /// Processes that ended when asked.
    pub asked: usize,
    /// Processes that took SIGKILL.
    pub forced: usize,
    /// How many of those two kinds were found outside the tree.
    pub strays: usize,
    pub ms: u64,
    pub left_behind: Vec<String>,
    /// Cloud sessions that their provider has confirmed closed.
    pub released: usize,
    /// Those of which the provider said that it has no such session.
    pub absent: Vec<Session>,
    /// Those that stayed unknown to the provider until its time limit had passed.
    pub timed_out: Vec<Session>,
    /// The TCP ports that it listened on, and no longer does.
    pub ports: Vec<u16>,
    #[serde(skip)]
    pub freed: Size,
    #[serde(skip)]
    pub delay: Option<Delay>,
}

/// Why a teardown that is not proved does not count as a failure yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    /// It has gained a client or an owner since the verdict, or all that is left is a release that is under way.
    Postponed,
    /// All that is left is a cloud session whose provider cannot be reached.
    Outage,
    /// All that is left is a cloud session that is unknown to its provider, and has yet to time out.
    UnknownSession,
}

/// One proof for each launch. `view` is the one that condemned them. Those that get time to exit hold up only what they may be using.
pub fn execute(condemned: Vec<Condemned>, view: &View, settings: &Arc<Settings>, releases: &Releases) -> Vec<Proof> {
    let gets_time = |one: &Condemned| !one.launch().parts.stop.time_to_exit.is_zero();
    let is_late: Vec<bool> = condemned.iter().map(|one| gets_time(one) || one.is_used_by_the_doomed).collect();
    if !condemned.iter().any(gets_time) || !is_late.contains(&false) {
        return end_together(condemned, view, settings, releases);
    }
    let mut order = is_late.iter();
    let (late, prompt) = condemned.into_iter().partition(|_| order.next() == Some(&true));
    let end = |some: Vec<Condemned>| end_together(some, view, settings, releases).into_iter();
    let (mut prompt, mut late) = patience::beside(|| end(prompt), || end(late));
    is_late.into_iter().filter_map(|is_late| if is_late { late.next() } else { prompt.next() }).collect()
}

/// All are asked before any is waited for, so stubborn ones share one `grace`.
fn end_together(condemned: Vec<Condemned>, view: &View, settings: &Arc<Settings>, releases: &Releases) -> Vec<Proof> {
    let began = Instant::now();
    let launches: Vec<(Arc<Launch>, Duration)> =
        condemned.iter().map(|one| (Arc::clone(one.launch()), one.failing_for)).collect();
    let living = condemned.iter().filter(|one| !one.family().members.is_empty()).count();
    let workers = workers(living, launches.iter().any(|(launch, _)| !launch.parts.folders.is_empty()));
    let views = Views::new(settings);
    let ask = |(one, objection): (Condemned, Option<String>)| {
        let grace = if one.launch().parts.stop.time_to_exit.is_zero() { settings.grace } else { settings.grace / 3 };
        let stopping = objection.map_or_else(|| Ok(Stopping::begin(&one, view.host.ticks, grace)), Err);
        one.launch().parts.remotes.iter().filter(|_| stopping.is_ok()).for_each(|remote| releases.begin(remote));
        (one.launch().label.id.clone(), (one, stopping))
    };
    condemned.iter().for_each(|one| let_exit(one, began));
    let asked = check_again(condemned, view, &views).into_iter().map(ask).collect();
    let proofs = patience::map(asked, workers, STALL, move |(one, stopping)| match stopping {
        Ok(stopping) => finish(&one, stopping, &views, began),
        Err(objection) => Proof { left_behind: vec![objection], delay: Some(Delay::Postponed), ..Proof::default() },
    });
    let why = "the teardown got stuck; is its file system hanging?";
    let stuck = || Proof { left_behind: vec![why.to_owned()], ..Proof::default() };
    let mut proofs: Vec<Proof> = proofs.into_iter().map(|proof| proof.unwrap_or_else(stuck)).collect();
    let mut answered: Vec<&Launch> = Vec::new();
    let with_sessions = launches.iter().zip(&mut proofs).filter(|((launch, _), _)| !launch.parts.remotes.is_empty());
    for ((launch, failing_for), proof) in with_sessions.filter(|(_, proof)| proof.delay.is_none()) {
        let answers = releases.await_all(&launch.parts.remotes, began);
        answered.extend(answers.as_ref().map(|_| &**launch));
        release::add_answers(answers, *failing_for, proof);
        if proof.left_behind.is_empty() {
            remove::files(launch, proof);
        }
        proof.proved = proof.left_behind.is_empty();
        proof.ms = began.elapsed().as_millis() as u64;
    }
    answered.iter().for_each(|launch| releases.forget(&launch.parts.remotes));
    proofs
}

fn let_exit(condemned: &Condemned, began: Instant) {
    let time = condemned.launch().parts.stop.time_to_exit;
    for member in condemned.family().members.iter().filter(|_| !time.is_zero()) {
        signal::await_exit(member.fingerprint(), began + time);
    }
}

/// A slow sweep may have let a client or an owner come since the verdict. Identity is checked at each signal, a folder's
/// use before its removal.
fn check_again(condemned: Vec<Condemned>, view: &View, views: &Views) -> Vec<(Condemned, Option<String>)> {
    let later = (view.taken.elapsed() >= FRESH).then(|| views.since(Instant::now()));
    let check = |one: Condemned| {
        let objection = later.as_ref().map_or(Ok(None), |later| match one.has_worked(&later.view)? {
            true => Ok(Some("it is still at work".to_owned())),
            false => prove::new_use(&one, later, &one.family().members, &[].into()),
        });
        (one, objection.unwrap_or_else(|unknown| Some(unknown.0)))
    };
    let mut checked: Vec<(Condemned, Option<String>)> = condemned.into_iter().map(check).collect();
    checked.iter().filter(|(_, objection)| objection.is_some()).for_each(|(one, _)| one.let_off());
    // Each that stays may keep others in turn.
    loop {
        let mut is_settled = true;
        for (one, objection) in checked.iter_mut().filter(|(_, objection)| objection.is_none()) {
            *objection = one.use_by_one_let_off().inspect(|_| one.let_off());
            is_settled &= objection.is_none();
        }
        if is_settled {
            return checked;
        }
    }
}

fn finish(condemned: &Condemned, stopping: Stopping, views: &Views, began: Instant) -> Proof {
    let launch = condemned.launch();
    // A daemon, a driver or a job removes its browser's profile as it stops, which leaves nothing to count later.
    let is_served =
        launch.label.kind == Kind::Daemon || launch.label.kind.is_any_program() || !launch.parts.companions.is_empty();
    let before = if is_served { Size::of_folders(launch, fs::MEASURED_IN_PASSING) } else { Size::default() };
    let mut proof = views.while_stopping(condemned, || stopping.finish(condemned, views));
    if proof.left_behind.is_empty() {
        proof.ports.clone_from(&condemned.ports);
        remove::folders(condemned, views, &mut proof);
    }
    if proof.left_behind.is_empty() && before.disk > proof.freed.disk {
        (proof.freed.disk, proof.freed.partial) = (before.disk, before.partial);
    }
    // A later sweep must neither end a server that was left running, nor delete what its users then keep in its home.
    let is_handed_on = !condemned.family().left_running.is_empty() && proof.delay.is_none();
    if (proof.left_behind.is_empty() || is_handed_on) && launch.parts.remotes.is_empty() {
        remove::files(launch, &mut proof);
    }
    Proof { proved: proof.left_behind.is_empty(), ms: began.elapsed().as_millis() as u64, ..proof }
}

/// One for each launch that may have to be waited for, as far as the descriptors go.
fn workers(living: usize, removes_folders: bool) -> usize {
    let (descriptors_each, most) = if removes_folders { (64, 64) } else { (6, 320) };
    (living + host::cores()).min(host::descriptor_limit() / descriptors_each).clamp(1, most)
}
