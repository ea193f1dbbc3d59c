//! The decider on made-up machines.

mod families;
mod promises;
mod verdicts;

use super::*;
use crate::config::{Places, SourceName};
use crate::launch::{Cause, Command, Evidence, Folder, Label, Lineage, Main, Owner, Parts, Terms};
use crate::machine::Ticks;
use crate::machine::tests::{MadeUp, USER, pid};

const BROWSER: i32 = 500;
const PROFILE: &str = "/tmp/p";
const ON_PROFILE: &str = "chromium --remote-debugging-port=0 --user-data-dir=/tmp/p";
const DEAD: i32 = 50;
const MARK: u64 = 7;

/// A machine and the claims on it. The first launch is the one that a table's row is about.
#[derive(Clone, Debug)]
struct Scene {
    machine: MadeUp,
    launches: Vec<Launch>,
    history: History,
    uid: u32,
    protected: Vec<PathBuf>,
    unread: Option<Unknown>,
}

/// A made-up process starts at the tick of its pid.
fn process(raw: i32) -> Fingerprint {
    Fingerprint { pid: pid(raw), start: Ticks(raw as u64) }
}

/// A record with a dead owner.
fn claim(name: &str, main: Option<i32>, folders: Vec<Folder>) -> Launch {
    let main = main.map(|raw| Main { pid: pid(raw), start: Some(process(raw).start), command: Command::Any });
    Launch {
        label: Label::new("hermes", Evidence::Record, Kind::Browser, name.as_ref()),
        terms: Terms { owners: vec![Owner::exactly(process(DEAD))], ..Terms::of(Cause::OwnerDead.because("")) },
        parts: Parts { main, folders, ..Parts::default() },
    }
}

impl Scene {
    fn empty() -> Self {
        Self {
            machine: MadeUp::new(),
            launches: Vec::new(),
            history: History::default(),
            uid: USER,
            protected: Vec::new(),
            unread: None,
        }
    }

    /// A recorded browser on port 9222 with a temp profile, whose owner is dead.
    fn orphan() -> Self {
        let mut scene = Self::empty();
        scene.machine.start(BROWSER, 1, ON_PROFILE);
        scene.machine.listen(BROWSER, 9222);
        let profile = Folder::SingleUse(scene.machine.entry(PROFILE));
        scene.launches.push(claim("first", Some(BROWSER), vec![profile.clone()]));
        scene.main().command = Command::Profile(profile.named());
        scene
    }

    fn launch(&mut self) -> &mut Launch {
        &mut self.launches[0]
    }

    fn main(&mut self) -> &mut Main {
        self.launch().parts.main.as_mut().unwrap()
    }

    /// Only its files are left.
    fn gone(&mut self) -> &mut MadeUp {
        self.machine.processes.remove(&BROWSER);
        &mut self.machine
    }

    /// The browser is the command of a run that has begun at tick 400, in init's session.
    fn as_a_run(&mut self) -> &mut MadeUp {
        self.launch().label.kind = Kind::Run;
        self.launch().parts.lineage =
            Some(Lineage { mark: MARK, since: Ticks(400), adopter: None, noted: Vec::new(), kept: Vec::new() });
        &mut self.machine
    }

    /// Another record, whose owner is init.
    fn healthy(&mut self, main: Option<i32>, folder: Option<&str>) -> &mut Launch {
        let mut launch =
            claim("second", main, Vec::from_iter(folder.map(|path| Folder::Reusable(self.machine.entry(path)))));
        launch.terms.owners = vec![Owner::exactly(process(1))];
        self.launches.push(launch);
        self.launches.last_mut().unwrap()
    }

    fn with<R>(&self, locks: Locks, work: impl FnOnce(&Decider<'_>) -> R) -> R {
        let mut settings = Settings::defaults(Places::within("/home/ada".into()));
        settings.sources.insert(SourceName("strays"), Policy::Reap);
        settings.protect.paths.clone_from(&self.protected);
        work(&Decider {
            is_being_ended: &|_| false,
            view: &self.machine.view_as(self.uid),
            settings: &settings,
            history: &|_| self.history.clone(),
            locks,
        })
    }

    fn decide(&self) -> Vec<Decision> {
        self.with(Locks::Probing, |decider| decider.decide(self.launches.clone(), self.unread.clone()))
    }

    fn reasons(&self) -> String {
        let said =
            |decision: &Decision| format!("{} {}", decision.ruling.verdict, decision.ruling.finding.reason.name());
        self.decide().iter().map(said).collect::<Vec<_>>().join(", ")
    }
}

/// Each row changes the orphan, and says what `read` then gives.
macro_rules! table {
    ($read:expr; $(|$scene:ident| $change:expr => $expected:expr,)*) => {
        $({
            let mut $scene = Scene::orphan();
            let _ = (&mut $scene, ());
            $change;
            assert_eq!($read(&$scene), $expected, "{}", stringify!($change));
        })*
    };
}
use table;
