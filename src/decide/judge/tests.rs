//! The judge as a table, and the properties that must hold for any facts.

use std::path::Path;

use proptest::prelude::*;

use super::*;
use crate::decide::facts::Outsider;
use crate::decide::family::Family;
use crate::decide::idle::Idleness;
use crate::decide::ports::Port;
use crate::launch::{Command, Doubt, Gauge, Kind, Label, Main, Parts, Start, Terms};
use crate::machine::tests::{MadeUp, ago, pid};
use crate::machine::{Fact, Stat, Ticks};

fn stat(raw: i32, start: u64) -> Stat {
    Stat { start: Ticks(start), ..MadeUp::new().start(raw, 1, "p").stat.clone() }
}

fn outsider(raw: Option<i32>) -> Vec<Outsider> {
    vec![Outsider { process: raw.map(|raw| stat(raw, 1).fingerprint()), doing: "somebody uses it".into() }]
}

fn idle(seconds: u64) -> Fact<Idleness> {
    Ok(Idleness { unused_for: Duration::from_secs(seconds), ..Idleness::default() })
}

/// An orphan that passes every check.
#[derive(Clone, Debug)]
struct Scene {
    launch: Launch,
    facts: Facts,
    protect: Protect,
    history: History,
    doomed: HashSet<Fingerprint>,
    shared: Option<Finding>,
    unread: Option<Unknown>,
}

impl Scene {
    fn orphan() -> Self {
        let owners = [
            Owner::exactly(stat(10, 1000).fingerprint()),
            Owner { role: Role::Holder, pid: pid(11), start: Start::Unrecorded },
        ];
        let launch = Launch {
            label: Label::of_record("test", Kind::Browser, "/state/record".into(), Some(Path::new("/home/a/h"))),
            terms: Terms::of(Cause::OwnerDead.because("")).after(
                Duration::from_secs(60),
                Gauge::Since(ago(Duration::ZERO)),
                "",
            ),
            parts: Parts {
                main: Some(Main { pid: pid(20), start: Some(Ticks(2000)), command: Command::Any }),
                folders: vec![Folder::Absent("/tmp/profile".into())],
                files: vec![MadeUp::new().entry("/logs/a.log")],
                ..Parts::default()
            },
        };
        let facts = Facts {
            servers: Vec::new(),
            displays: Default::default(),
            counterparts: Ok(Vec::new()),
            kept_on_purpose: None,
            work: Ok(None),
            working_folder: None,
            working_folders: Vec::new(),
            owners: owners.map(|owner| (owner, Ok(Presence::Dead))).into(),
            identity: Ok(Identity::Verified(stat(20, 2000))),
            family: Ok(Family { members: vec![stat(20, 2000)], ..Family::default() }),
            ports: Ok(vec![Port { number: 9222, host: None, socket: None, is_sure: true, is_listened_on: true }]),
            profiles: Ok(vec!["/work/profile".into()]),
            saving: Vec::new(),
            busy: Ok(false),
            clients: Ok(Vec::new()),
            users: Ok(Vec::new()),
            idle: idle(60),
            socket_folders: Vec::new(),
        };
        let (protect, history, doomed) = (Protect::default(), History::default(), [stat(30, 1).fingerprint()].into());
        Self { launch, facts, protect, history, doomed, shared: None, unread: None }
    }

    fn with(mut self, change: Change) -> Self {
        change(&mut self);
        self
    }

    fn circumstances(&self) -> Circumstances<'_> {
        Circumstances {
            protect: &self.protect,
            history: &self.history,
            doomed: &self.doomed,
            shared: self.shared.as_ref(),
            unread: self.unread.as_ref(),
        }
    }

    fn ruling(&self) -> Ruling {
        judge(&self.launch, &self.facts, &self.circumstances())
    }
}

type Change = fn(&mut Scene);

const SPARING: [(Change, &str); 27] = [
    (|s| s.facts.idle = idle(59), "keep too_young"),
    (|s| s.facts.owners[0].1 = Ok(Presence::Alive(stat(10, 1000))), "keep owner_alive"),
    (|s| s.facts.owners[1].1 = Ok(Presence::Alive(stat(11, 5))), "keep holder_alive"),
    (|s| s.protect.paths.push("/tmp".into()), "keep protected"),
    (|s| s.protect.paths.push("/tmp/profile/inner".into()), "keep protected"),
    (|s| s.protect.paths.push("/state".into()), "keep protected"),
    (|s| s.protect.paths.push("/home/a".into()), "keep protected"),
    (|s| s.protect.paths.push("/work".into()), "keep protected"),
    (|s| s.protect.ports.push(9222), "keep protected"),
    (|s| (s.launch.parts.ports, s.protect.ports) = (vec![1], vec![1, 9222]), "keep protected"),
    (|s| s.facts.family = Ok(Family { holds_reaper: true, ..Family::default() }), "keep protected"),
    (|s| s.history.hold = Some(Reason::Untracked.because("")), "keep untracked"),
    (|s| s.launch.terms.doubt = Some(Doubt::OutsideRoot.because("")), "refuse outside_root"),
    (|s| s.launch.terms.doubt = Some(Doubt::Visible.because("")), "keep visible"),
    (|s| s.facts.identity = Ok(Identity::Unfingerprinted), "refuse no_fingerprint"),
    (|s| s.facts.identity = Ok(Identity::OtherUser), "refuse other_user"),
    (|s| s.facts.identity = Ok(Identity::OtherCommand), "refuse argv_mismatch"),
    (|s| s.facts.busy = Ok(true), "keep busy"),
    (|s| s.facts.clients = Ok(outsider(Some(31))), "keep client_connected"),
    (|s| s.facts.clients = Ok(outsider(None)), "keep client_connected"),
    (|s| s.facts.users = Ok(outsider(Some(31))), "keep dir_in_use"),
    (|s| s.protect.paths.push("/logs".into()), "keep protected"),
    (|s| (s.facts.idle, s.launch.terms.cause.reason) = (idle(59), Cause::Idle), "keep recently_used"),
    (|s| (s.facts.idle, s.launch.terms.cause.reason) = (idle(59), Cause::BadRecord), "refuse bad_record"),
    (|s| (s.facts.idle, s.launch.terms.cause.reason) = (idle(59), Cause::Foreign), "refuse foreign"),
    (|s| s.shared = Some(Reason::OwnerAlive.because("")), "keep owner_alive"),
    (|s| (s.unread, s.launch.label.evidence) = (Some(Unknown(String::new())), Evidence::Guess), "refuse unknown"),
];

const HARMLESS: [(Change, &str); 8] = [
    (|_| {}, "reap owner_dead"),
    (|s| s.facts.owners[0].1 = Ok(Presence::Replaced), "reap owner_dead"),
    (|s| s.facts.clients = Ok(outsider(Some(30))), "reap owner_dead"),
    (|s| s.protect.paths.extend(["/tmp/profile2".into(), "/home/a/h/notes".into()]), "reap owner_dead"),
    (|s| s.facts.users = Ok(outsider(Some(30))), "reap owner_dead"),
    (|s| s.unread = Some(Unknown(String::new())), "reap owner_dead"),
    (|s| s.facts.identity = Ok(Identity::Gone), "reap already_gone"),
    (
        |s| (s.facts.identity, s.launch.parts.companions) = (Ok(Identity::Gone), vec![stat(21, 1).fingerprint()]),
        "reap owner_dead",
    ),
];

const BLINDING: [Change; 10] = [
    |s| s.facts.owners[0].1 = Err(Unknown(String::new())),
    |s| s.facts.owners[1].1 = Err(Unknown(String::new())),
    |s| s.facts.identity = Err(Unknown(String::new())),
    |s| s.facts.family = Err(Unknown(String::new())),
    |s| s.facts.ports = Err(Unknown(String::new())),
    |s| s.facts.profiles = Err(Unknown(String::new())),
    |s| s.facts.busy = Err(Unknown(String::new())),
    |s| s.facts.clients = Err(Unknown(String::new())),
    |s| s.facts.users = Err(Unknown(String::new())),
    |s| s.facts.idle = Err(Unknown(String::new())),
];

#[test]
fn each_fact_gives_its_verdict() {
    let unknown = BLINDING.into_iter().map(|change| (change, "refuse unknown"));
    for (index, (change, expected)) in SPARING.into_iter().chain(HARMLESS).chain(unknown).enumerate() {
        let ruling = Scene::orphan().with(change).ruling();
        assert_eq!(format!("{} {}", ruling.verdict, ruling.finding.reason.name()), expected, "row {index}");
    }
}

#[test]
fn only_a_launch_that_merely_has_to_wait_is_told_for_how_long() {
    let young: Change = |s| s.facts.idle = idle(20);
    assert_eq!(changed(&[young]).ruling().ripe_in, Some(Duration::from_secs(40)));
    assert_eq!(changed(&[young, |s| s.facts.busy = Ok(true)]).ruling().ripe_in, None);
}

#[test]
fn only_the_first_checks_settle_a_launch() {
    let settled = |scene: Scene| is_settled(&scene.launch, &scene.facts, &scene.circumstances());
    assert!(settled(Scene::orphan().with(SPARING[1].0)) && settled(Scene::orphan().with(SPARING[3].0)));
    assert!(!settled(Scene::orphan()) && !settled(Scene::orphan().with(BLINDING[2])));
}

#[test]
fn explain_lists_only_the_checks_that_had_something_to_look_at() {
    let passed = |change: Change| Scene::orphan().with(change).ruling().passed.join("|");
    let alive = passed(|_| {});
    assert!(
        alive.starts_with("its owner (pid 10) is dead; its holder (pid 11) is dead|")
            && alive.contains("|no client is connected|it has waited 60s")
    );
    assert!(passed(HARMLESS[2].0).contains("|its only clients are reaped by the same sweep|"));
    let gone = passed(|s| s.facts.family = Ok(Family::default()));
    assert!(gone.contains("is protected|nobody uses its folder|"), "{gone}");
    assert!(
        !passed(|s| (s.facts.family, s.launch.parts.folders) = (Ok(Family::default()), Vec::new())).contains("folder")
    );
}

#[test]
fn an_owner_is_recognised_by_what_is_known_of_its_start() {
    let could_be = |start: Start, name: &str| {
        Owner { role: Role::Owner, pid: pid(9), start }.could_be(&Stat { name: name.into(), ..stat(9, 500_000) }, 0)
    };
    assert!(could_be(Start::NoLaterThan(Ticks(500_000)), "a") && !could_be(Start::NoLaterThan(Ticks(499_999)), "a"));
    assert!(could_be(Start::MaybeMisread(Ticks(500_000)), "a") && could_be(Start::MaybeMisread(Ticks(0)), "a"));
    assert!(could_be(Start::MaybeMisread(Ticks(12)), "a b c") && !could_be(Start::MaybeMisread(Ticks(12)), "a b"));
    assert!(!could_be(Start::MaybeMisread(Ticks(400_000)), "a b c") && !could_be(Start::Exactly(Ticks(0)), "a b"));
}

fn changed(changes: &[Change]) -> Scene {
    changes.iter().copied().fold(Scene::orphan(), Scene::with)
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn making_a_fact_unknown_never_gives_a_reap(
        changes in proptest::sample::subsequence(SPARING.iter().chain(&HARMLESS).map(|row| row.0).collect::<Vec<_>>(), 0..4),
        blinding in proptest::sample::subsequence(BLINDING.to_vec(), 1..4),
    ) {
        prop_assert_ne!(changed(&[changes, blinding].concat()).ruling().verdict, Verdict::Reap);
    }

    #[test]
    fn nothing_outweighs_one_reason_to_spare(
        harmless in proptest::sample::subsequence(HARMLESS[..4].iter().map(|row| row.0).collect::<Vec<_>>(), 0..4),
        sparing in proptest::sample::subsequence(SPARING.map(|row| row.0).to_vec(), 1..4),
    ) {
        prop_assert_ne!(changed(&[harmless, sparing].concat()).ruling().verdict, Verdict::Reap);
    }
}
