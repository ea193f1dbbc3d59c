//! Keeps the sightings up to date: from each view that the service takes, and each exit that it is told of.

use std::collections::HashSet;
use std::time::Duration;

use super::sighting::{Hold, OwnFolder, Part, Sighting, Sightings, Starter};
use super::{contacts, origin};
use crate::engines::{self, xvfb};
use crate::launch::Folder;
use crate::machine::{CLOCK_MARGIN, Entry, Exit, Fact, Fingerprint, Pid, Stat, Ticks, View};
use crate::sources::strays::{self, Chain};
use crate::sources::tracked::record::TrackedDir;
use crate::sources::{Context, browsers, displays};
use crate::tools;

const MOST: usize = 2048;
/// The owner of a browser has connected by then, unless the machine crawls; and has made all its folders by the second.
const UNTIL_DRIVEN: Duration = Duration::from_secs(20);
const UNTIL_SETTLED: Duration = Duration::from_secs(2);
/// A process closes its connections as it ends. That is not letting go.
const LAST_STEPS: Duration = Duration::from_millis(500);

impl Sightings {
    /// Takes up those of `candidates` that a live process has started, and notes who uses each that is known.
    pub fn look(&mut self, context: &Context, candidates: &[Pid]) {
        let view = &context.view;
        // A driver's child has the driver's name until it runs the browser.
        let has_changed = |it: &mut Sighting| {
            let is_another = |now: Stat| Part::of(&now.name) != Some(it.part);
            it.hold == Hold::NotSeen
                && !it.is_shared
                && view.find(it.process).is_ok_and(|now| now.is_some_and(is_another))
        };
        let changed: Vec<Pid> = self.sightings.extract_if(.., has_changed).map(|it| it.process.pid).collect();
        for process in candidates.iter().chain(&changed).filter_map(|pid| view.seen(*pid)) {
            let is_known =
                self.of(process.fingerprint()).is_some() || self.from_shells.contains(&process.fingerprint());
            if self.sightings.len() < MOST && !is_known {
                let sighting = self.first_sight(context, &process);
                self.sightings.extend(sighting.ok().flatten());
            }
        }
        for index in 0..self.sightings.len() {
            let principal = self.of(self.sightings[index].owner.process).map(|driver| driver.owner.process);
            let sighting = &mut self.sightings[index];
            let found = if sighting.is_shared { Ok(None) } else { view.find(sighting.process) };
            sighting.is_unread = found.is_err();
            let Ok(Some(process)) = found else { continue };
            let (held, is_first) = (sighting.hold, sighting.contacts.is_none());
            // What cannot be seen may be anybody's use, unless it is the process's own exit.
            if contacts::note(view, sighting, &process, principal).is_err() {
                sighting.is_unread = view.is_exiting(process.pid) != Ok(true);
                let is_closed = view.descriptors(process.pid) == Ok(None);
                sighting.is_shared = sighting.is_unread && is_closed && held != Hold::NotSeen;
            }
            if is_first || held != sighting.hold || sighting.is_unsettled(view.host.ticks) {
                note_folders(context, sighting, &process);
            }
        }
    }

    pub fn note_exit(&mut self, process: Fingerprint, exit: Exit, now: Ticks) {
        self.agents.iter_mut().filter(|it| it.process == process).for_each(|it| _ = it.ended.get_or_insert(now));
        let driver = self.of(process).cloned();
        for sighting in self.sightings.iter_mut().filter(|it| it.owner.process == process && it.owner.exit.is_none()) {
            // A job may leave the browser open on purpose when it stops its driver. Its own end tells, if it is known.
            let is_left_to_the_job = tools::is_webdriver(&sighting.owner.name)
                && (sighting.is_meant_to_last || exit == Exit::Quiet || exit.was_asked_for());
            if sighting.part == Part::Browser && matches!(sighting.hold, Hold::LetGo(at) if at.until(now) < LAST_STEPS)
            {
                sighting.hold = Hold::Connected;
            }
            match &driver {
                // Only the look at its owner's end finds the heirs.
                _ if sighting.is_unread => sighting.owner.exit = Some(Exit::Quiet),
                Some(driver) if is_left_to_the_job && driver.is_owned() && sighting.hold != Hold::NotSeen => {
                    (sighting.owner, sighting.hold) = (driver.owner.clone(), Hold::Drives);
                    sighting.heirs.extend(&driver.heirs);
                }
                _ => sighting.owner.exit = Some(if is_left_to_the_job { Exit::Quiet } else { exit }),
            }
        }
    }

    fn first_sight(&mut self, context: &Context, process: &Stat) -> Fact<Option<Sighting>> {
        let (view, Some(part)) = (&context.view, Part::of(&process.name)) else { return Ok(None) };
        let browser = if part == Part::Browser { browsers::describe(context, process)? } else { None };
        let is_automated = browser.as_ref().is_some_and(|it| engines::is_debuggable(&it.argv));
        if !view.is_ours(process.pid) || (part == Part::Browser && !is_automated) {
            return Ok(None);
        }
        let Chain { links, holder: Ok(Some(owner)) } = Chain::through(view, process, |_, _| false) else {
            return Ok(None);
        };
        let (top, owners_argv) = (links.last().unwrap_or(process), view.argv(owner.pid)?);
        // It stops its display as it exits. Any other shell only starts things.
        let is_its_runner = part == Part::Display && tools::is_display_runner(&owner.name);
        if tools::is_shell(&owners_argv) && !is_its_runner {
            self.from_shells.retain(|other| view.find(*other) != Ok(None));
            self.from_shells.push(process.fingerprint());
            return Ok(None);
        }
        // Any job may count on a display whose number it knows, and nothing shows that until it connects.
        if part == Part::Display && !is_its_runner && xvfb::number_asked_for(&view.argv(process.pid)?).is_some() {
            return Ok(None);
        }
        let is_started = || is_its_runner || origin::shows_a_start(view, &owner, top, process, browser.as_ref());
        if owner.pid.is_init() || !view.is_ours(owner.pid) || !is_started() {
            return Ok(None);
        }
        // No later look could show `REAPER_KEEP`, which it would have from its owner.
        let may_be_kept = || view.environment(owner.pid).map_or(true, |its| tools::asks_to_be_kept(&its));
        if view.withholds_environment(process.pid) && may_be_kept() {
            return Ok(None);
        }
        let job = owner.parent.filter(|_| tools::is_a_librarys_engine(&owners_argv)).and_then(|job| view.seen(job));
        Ok(Some(Sighting {
            process: process.fingerprint(),
            part,
            wrappers: links.iter().map(Stat::fingerprint).collect(),
            is_meant_to_last: origin::is_detached(top)
                || browser.is_some_and(|it| engines::fixed_port(&it.argv).is_some()),
            owner: Starter { process: owner.fingerprint(), name: owner.name, exit: None },
            hold: if is_its_runner { Hold::Drives } else { Hold::NotSeen },
            heirs: job.iter().filter(|job| !job.pid.is_init()).map(Stat::fingerprint).collect(),
            is_shared: false,
            folders: Vec::new(),
            display: None,
            contacts: None,
            is_unread: false,
        }))
    }

    /// Drops those of which nothing is left that could go. The oldest that are only files make room for the living.
    pub fn forget_the_gone(&mut self, view: &View) {
        self.agents.retain(|it| {
            it.ended.is_none()
                || it.servers.iter().chain(&it.commands).chain(&it.jobs).any(|it| view.find(*it) != Ok(None))
        });
        let drivers: HashSet<Fingerprint> = self.sightings.iter().map(|sighting| sighting.process).collect();
        let owners = self.owners().collect::<HashSet<Fingerprint>>();
        let mut surplus = 0..self.sightings.len().saturating_sub(MOST / 2);
        self.sightings.retain(|sighting| {
            let is_alive = view.find(sighting.process) != Ok(None);
            let may_go = sighting.is_owned() || (!sighting.is_shared && drivers.contains(&sighting.owner.process));
            let is_there = |it: &OwnFolder| view.id_of(&it.dir.path).is_some_and(|id| id.inode == it.dir.inode);
            let has_files = || sighting.folders.iter().any(is_there) || !super::files(view, sighting).is_empty();
            match is_alive {
                _ if owners.contains(&sighting.process) => true,
                true => may_go || sighting.owner.exit.is_none(),
                false => may_go && has_files() && surplus.next().is_none(),
            }
        });
    }

    /// The processes whose exit is news, apart from those that are known to be `gone`.
    pub fn awaited(&self, gone: &HashSet<Fingerprint>) -> HashSet<Fingerprint> {
        let running = self.sightings.iter().map(|it| it.process).filter(|process| !gone.contains(process));
        running.chain(self.owners()).collect()
    }

    /// Those whose exit has yet to be noted.
    pub fn owners(&self) -> impl Iterator<Item = Fingerprint> {
        let agents = self.agents.iter().filter(|it| it.ended.is_none()).map(|it| it.process);
        self.sightings.iter().filter(|it| it.owner.exit.is_none()).map(|it| it.owner.process).chain(agents)
    }

    /// Whether a sweep may find something to do.
    pub fn has_orphans(&self) -> bool {
        self.sightings.iter().any(|sighting| sighting.is_owned() && sighting.owner.exit.is_some())
            || self.agents.iter().any(|agent| agent.ended.is_some())
    }

    pub fn of(&self, process: Fingerprint) -> Option<&Sighting> {
        self.sightings.iter().find(|sighting| sighting.process == process)
    }
}

impl Sighting {
    /// It has only just started, so the next look should come soon.
    pub fn is_unsettled(&self, now: Ticks) -> bool {
        self.process.start.until(now) < if self.hold == Hold::NotSeen { UNTIL_DRIVEN } else { UNTIL_SETTLED }
    }
}

/// A folder is its own if a known tool made it while the owner lived. An older one was given to the owner.
fn note_folders(context: &Context, sighting: &mut Sighting, process: &Stat) {
    let view = &context.view;
    let is_born_since = |entry: &Entry, start: Ticks| {
        view.birth(entry)
            .is_ok_and(|it| it.time.is_none_or(|born| view.moment_of(born).plus(CLOCK_MARGIN / 10) >= start))
    };
    let mut found: Vec<(Entry, Vec<std::path::PathBuf>)> = Vec::new();
    if sighting.part == Part::Display {
        // One that is dying shows none.
        sighting.display = view.display_number(process.pid).or(sighting.display);
        found.extend(displays::folder(context, process.pid).map(|folder| (folder, Vec::new())));
    } else if let Ok(Some(browser)) = browsers::describe(context, process) {
        if let Some(profile) = browser.profile.as_ref().and_then(Folder::entry) {
            found.push((profile.clone(), Vec::new()));
            let has_a_side = sighting.folders.iter().skip(1).any(|it| it.dir.is_older_than(view, process.start));
            let wants_a_side = tools::shape_of(&profile.path()).is_some_and(|shape| shape.beside().is_some());
            found.extend((wants_a_side && !has_a_side).then(|| strays::beside(context, profile)).into_iter().flatten());
        }
        let linked = browser.profile.and_then(|profile| view.profile(&profile.way()).ok()?.socket_folder);
        let socket_folder = linked.and_then(|path| super::temp_folder(context, &path, Some(process.pid), |_| true));
        found.extend(socket_folder.filter(|it| is_born_since(it, process.start)).map(|it| (it, Vec::new())));
    }
    for (entry, rivals) in found.into_iter().filter(|(entry, _)| is_born_since(entry, sighting.owner.process.start)) {
        if sighting.folders.iter().all(|known| known.dir.path != entry.path()) {
            sighting.folders.push(OwnFolder { dir: TrackedDir::of(view, &entry), rivals });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Places, Settings};
    use crate::machine::tests::{MadeUp, pid};

    #[test]
    fn a_drivers_child_that_was_seen_before_it_became_the_browser_is_seen_anew() {
        let mut all = Sightings::new(None);
        let parts =
            [("chromedriver", &[pid(500)][..]), ("chromium --remote-debugging-pipe", &[])].map(|(line, new)| {
                let mut machine = MadeUp::new();
                machine.start(100, 1, "chromedriver");
                machine.start(500, 100, line);
                let settings = Settings::defaults(Places::within("/home/ada".into())).into();
                all.look(&Context { settings, view: machine.view() }, new);
                all.sightings.iter().map(|it| it.part).collect::<Vec<Part>>()
            });
        assert_eq!(parts, [[Part::Driver], [Part::Browser]]);
    }

    #[test]
    fn an_owners_environment_stands_in_for_one_that_is_withheld() {
        let is_witnessed = |change: fn(&mut MadeUp)| {
            let mut machine = MadeUp::new();
            machine.start(100, 1, "node job.js");
            machine.start(500, 100, "chromium --remote-debugging-pipe").is_restricted = true;
            machine.pipe((500, 4), (100, 9));
            change(&mut machine);
            let settings = Settings::defaults(Places::within("/home/ada".into())).into();
            let mut all = Sightings::new(None);
            all.look(&Context { settings, view: machine.view() }, &[pid(500)]);
            !all.sightings.is_empty()
        };
        assert!(is_witnessed(|_| {}));
        assert!(!is_witnessed(|m| m.at(100).environment = "REAPER_KEEP=1".into()));
        assert!(!is_witnessed(|m| m.at(100).is_restricted = true));
        assert!(is_witnessed(|m| (m.at(100).is_restricted, m.at(500).is_restricted) = (true, false)));
    }
}
