//! The rules of evidence, each as a table.

use std::time::Duration;

use super::*;
use crate::launch::{DaemonGauge, Gauge, Start};
use crate::machine::tests::{NOW, REAPER, address, ago};
use crate::machine::{Activity, Date, Role, TcpState, Traffic, Way};

const REAP: &str = "reap owner_dead";
const CLEAR: &str = "reap already_gone";
const CLIENT: &str = "keep client_connected";
const IN_USE: &str = "keep dir_in_use";
const OWNED: &str = "keep owner_alive";
const UNKNOWN: &str = "refuse unknown";
const ARTIFACTS: &str = "/tmp/playwright-artifacts-Ab12Cd";

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Scene {
    /// With an outsider, 700, and a child of the browser that is no browser, 501.
    fn peopled(&mut self) -> &mut MadeUp {
        self.machine.start(700, 1, "client");
        self.machine.start(501, BROWSER, "Xvfb");
        &mut self.machine
    }

    fn guessed(&mut self) -> &mut MadeUp {
        (self.launch().label.evidence, self.launch().label.source) = (Evidence::Guess, "strays");
        self.peopled()
    }

    /// Under a driver, 450, that goes with it.
    fn driven(&mut self) -> &mut MadeUp {
        self.machine.start(450, 1, "node");
        self.machine.at(BROWSER).stat.parent = Some(pid(450));
        self.launch().parts.companions.push(process(450));
        self.peopled()
    }

    fn add_folder(&mut self, path: &str) {
        let folder = Folder::Reusable(self.machine.entry(path));
        self.launch().parts.folders.push(folder);
    }

    fn as_root(&mut self) {
        self.uid = 0;
        self.machine.at(REAPER).user = 0;
        self.machine.at(BROWSER).user = 0;
        self.machine.tcp.iter_mut().for_each(|socket| socket.user = 0);
        self.machine.unix.iter_mut().for_each(|socket| socket.user = Some(0));
    }
}

#[test]
fn owners_and_identity() {
    table! { Scene::reasons;
        |s| {} => REAP,
        |s| { s.machine.start(DEAD, 1, "agent") } => OWNED,
        |s| { s.machine.start(DEAD, 1, "agent").stat.zombie = true } => REAP,
        |s| { s.machine.start(DEAD, 1, "newcomer").stat.start = Ticks(51) } => REAP,
        |s| { s.machine.start(DEAD, 1, "agent").stat.start = Ticks(49) } => UNKNOWN,
        |s| { s.machine.start(DEAD, 1, "agent").stat.start = Ticks(51); s.machine.at(DEAD).clock_offset = -1 } => UNKNOWN,
        |s| { s.machine.start(DEAD, 1, "agent").stat.start = Ticks(51); s.machine.at(REAPER).clock_offset = 1 } => UNKNOWN,
        |s| { s.history.owners = vec![process(1)] } => OWNED,
        |s| { s.history.owners = vec![process(1)]; s.launch().terms.owners[0] = Owner { start: Start::NoLaterThan(Ticks(0)), ..Owner::exactly(process(1)) } } => REAP,
        |s| { s.gone() } => CLEAR,
        |s| { s.launch().parts.main = None } => IN_USE,
        |s| { s.main().start = None } => "refuse no_fingerprint",
        |s| { s.main().start = Some(Ticks(499)) } => IN_USE,
        |s| { s.main().start = Some(Ticks(501)) } => UNKNOWN,
        |s| { s.launch().parts.companions = vec![Fingerprint { start: Ticks(2), ..process(1) }] } => UNKNOWN,
        |s| { s.machine.at(BROWSER).user = 7 } => "refuse other_user",
        |s| { s.machine.at(BROWSER).argv = "chromium\0--user-data-dir=/tmp/other".into() } => "refuse argv_mismatch",
        |s| { s.machine.at(BROWSER).argv.clear() } => UNKNOWN,
        |s| { s.machine.start(BROWSER, 1, "other").is_replaced = true } => CLEAR,
        |s| { s.main().command = Command::Words(vec!["chromium".into(), "--remote-debugging-port=0".into()]) } => REAP,
        |s| { s.main().command = Command::Words(vec!["chromium".into(), "serve".into()]) } => "refuse argv_mismatch",
        |s| { s.machine.at(REAPER).stat.parent = Some(pid(BROWSER)) } => "keep protected",
        |s| { s.launch().parts.companions = vec![process(1)]; s.machine.at(REAPER).stat.parent = None; s.launch().parts.stop.alone = true } => "keep protected",
        |s| { s.protected = vec![PROFILE.into()]; s.launch().parts.folders.clear() } => "keep protected",
    }
}

#[test]
fn a_process_is_in_use_when_an_outsider_is_connected() {
    let half_close =
        |s: &mut Scene| s.machine.tcp[1..].iter_mut().for_each(|socket| socket.state = TcpState::HalfClosed);
    table! { Scene::reasons;
        |s| { s.peopled().connect(700, BROWSER, 9222) } => CLIENT,
        |s| { s.peopled().connect(0, BROWSER, 9222) } => CLIENT,
        |s| { s.peopled().connect(501, BROWSER, 9222) } => REAP,
        |s| { s.peopled().connect(BROWSER, 700, 8080) } => REAP,
        |s| { s.peopled().connect(700, 1, 9222); s.machine.tcp[0].local = "[::1]:9222".parse().unwrap() } => REAP,
        |s| { s.peopled().connect(700, BROWSER, 9222); s.machine.tcp[0].local = "0.0.0.0:9222".parse().unwrap() } => CLIENT,
        |s| { let sink = s.peopled().unix(501, Role::Named("/tmp/log".into()), &[]).inode; s.machine.unix(700, Role::Unnamed, &[sink]).inode } => CLIENT,
        |s| { s.peopled().unix(501, Role::Named("/tmp/log".into()), &[]); s.machine.unix(700, Role::Unnamed, &[77]).inode } => REAP,
        |s| { s.peopled().listen(501, 81); s.machine.connect(700, 501, 80) } => CLIENT,
        |s| { s.peopled().start(502, 501, "fork").is_newborn = true; s.machine.connect(502, BROWSER, 9222) } => REAP,
        |s| { s.peopled().connect(501, BROWSER, 9222); s.machine.tcp(BROWSER, TcpState::Established, 9222, 7) } => CLIENT,
        |s| { s.peopled().connect(700, BROWSER, 9222); half_close(&mut s) } => CLIENT,
        |s| { s.peopled().connect(0, BROWSER, 9222); half_close(&mut s); s.machine.tcp[2].inode = 0 } => REAP,
        |s| { s.peopled().connect_unix(700, 501, "/tmp/x") } => CLIENT,
        |s| { s.peopled().connect_unix(0, 501, "@x") } => CLIENT,
        |s| { s.peopled().connect_unix(BROWSER, 501, "@x") } => REAP,
        |s| { s.peopled().unix(501, Role::Listening("/tmp/x".into()), &[77]) } => CLIENT,
        |s| { s.peopled().unix(501, Role::Named("/tmp/x".into()), &[77]) } => CLIENT,
        |s| { s.peopled().connect_unix(BROWSER, 501, "@x"); s.machine.unix(501, Role::Named("@own".into()), &[77]) } => REAP,
        |s| { s.peopled().unix(501, Role::Unnamed, &[77]) } => REAP,
        |s| { s.peopled().unix(501, Role::Unseen, &[]).peers = None } => REAP,
        |s| { s.peopled().unix(501, Role::Listening("@x".into()), &[]).peers = None } => REAP,
        |s| { s.peopled().connect_unix(BROWSER, 501, "@x"); s.machine.unix(501, Role::Unseen, &[]).peers = None } => UNKNOWN,
        |s| { s.machine.at(BROWSER).argv += "--remote-debugging-pipe"; s.peopled().pipe((BROWSER, 4), (700, 5)) } => CLIENT,
        |s| { s.machine.at(BROWSER).argv += "--remote-debugging-pipe"; s.peopled().pipe((BROWSER, 4), (0, 5)) } => REAP,
        |s| { s.peopled().connect(700, 501, 8080) } => CLIENT,
        |s| { s.peopled().connect(700, 501, 32_768) } => REAP,
        |s| { s.peopled().connect(700, BROWSER, 8080) } => REAP,
        // Where no record speaks
        |s| { s.peopled().pipe((700, 5), (BROWSER, 0)); s.machine.at(BROWSER).stat.has_terminal = true } => REAP,
        |s| { s.guessed().pipe((700, 5), (BROWSER, 0)) } => CLIENT,
        |s| { s.guessed().pipe((700, 5), (501, 0)) } => REAP,
        |s| { s.guessed().at(BROWSER).stat.has_terminal = true } => CLIENT,
        // Hidden descriptors
        |s| { s.peopled().at(BROWSER).is_hidden = true } => UNKNOWN,
        |s| { s.peopled().at(BROWSER).is_hidden = true; s.machine.file(PROFILE).profile.port = Some(9222) } => REAP,
        |s| { s.peopled().at(BROWSER).is_hidden = true; s.machine.file(PROFILE).profile.port = Some(9222); s.machine.connect(700, BROWSER, 9222) } => CLIENT,
        |s| { s.peopled().start(502, BROWSER, "chromium --remote-debugging-pipe").is_hidden = true } => UNKNOWN,
        |s| { s.peopled().at(501).is_hidden = true; s.machine.listen(501, 80); s.machine.connect(700, 501, 80) } => CLIENT,
        |s| { s.peopled().at(501).is_hidden = true; s.machine.listen(700, 80); s.machine.connect(0, 700, 80) } => REAP,
        |s| { s.peopled().at(501).is_hidden = true; s.machine.tcp(0, TcpState::Listening, 80, 0).user = 7; s.machine.connect(700, 0, 80) } => REAP,
        |s| { s.peopled().at(501).is_hidden = true; s.machine.connect_unix(700, 501, "/tmp/x") } => CLIENT,
        |s| { s.peopled().at(501).is_hidden = true; s.machine.connect_unix(700, 0, "/tmp/x"); s.machine.file("/tmp/x").unchanged_for = seconds(3599) } => REAP,
        |s| { s.peopled().at(501).is_hidden = true; s.machine.connect_unix(700, 0, "@x"); s.machine.file("@x").unchanged_for = seconds(3599) } => CLIENT,
        |s| { s.peopled().at(501).is_hidden = true; s.machine.connect_unix(0, 700, "/tmp/x") } => REAP,
        |s| { s.peopled().at(501).is_hidden = true; s.machine.unix(0, Role::Named("/tmp/x".into()), &[77]).user = Some(7) } => REAP,
        |s| { s.peopled().at(501).is_hidden = true; s.machine.at(501).argv.clear(); s.machine.connect_unix(700, 0, "/x"); s.machine.listen(0, 80); s.machine.connect(700, 0, 80) } => REAP,
    }
}

#[test]
fn each_exception_is_as_narrow_as_its_reason() {
    let tracked_server = |s: &mut Scene| {
        s.peopled().start(600, 1, "server");
        s.machine.listen(600, 80);
        s.launches[0] = claim("server", Some(600), Vec::new());
        s.launch().label.kind = Kind::Tracked;
    };
    let hidden_server = |s: &mut Scene| {
        s.peopled().at(501).is_hidden = true;
        s.machine.listen(501, 80);
        s.machine.connect(700, 501, 80);
        s.machine.connect_unix(700, 501, "/tmp/x");
        s.machine.file(PROFILE).profile.port = Some(9222);
        s.as_root();
    };
    table! { Scene::reasons;
        |s| { s.peopled().connect(700, BROWSER, 9222); s.launch().label.kind = Kind::Tracked } => CLIENT,
        |s| { s.peopled().connect(700, BROWSER, 9222); s.as_a_run() } => REAP,
        |s| { s.machine.at(BROWSER).argv = "server\0--user-data-dir=/tmp/p".into(); s.machine.at(BROWSER).stat.name = "server".into(); s.peopled().connect(700, BROWSER, 9222) } => CLIENT,
        |s| { s.machine.at(BROWSER).argv = "server\0--user-data-dir=/tmp/p".into(); s.machine.at(BROWSER).stat.name = "server".into(); s.peopled().connect(700, BROWSER, 9222); s.launch().label.kind = Kind::Tracked } => REAP,
        |s| { s.machine.start(BROWSER, 1, "firefox-esr --user-data-dir=/tmp/p"); s.machine.listen(BROWSER, 2828); s.peopled().connect(700, BROWSER, 2828); s.launch().label.kind = Kind::Tracked } => CLIENT,
        |s| { s.peopled().connect_unix(700, BROWSER, "/tmp/x/SingletonSocket") } => REAP,
        |s| { s.peopled().connect_unix(700, BROWSER, "/tmp/x") } => CLIENT,
        |s| { s.peopled().at(501).is_hidden = true; s.machine.connect_unix(700, 0, "@x") } => CLIENT,
        |s| { s.peopled().start(501, BROWSER, "thorium --remote-debugging-pipe").is_hidden = true; s.machine.blind.push("peers"); s.machine.connect_unix(700, 0, "@x"); s.machine.at(501).argv = "thorium\0--remote-debugging-port=1".into() } => REAP,
        |s| { hidden_server(&mut s) } => REAP,
        |s| { hidden_server(&mut s); s.machine.at(REAPER).user = USER } => CLIENT,
        |s| { tracked_server(&mut s); s.machine.connect(700, 600, 80) } => REAP,
        |s| { tracked_server(&mut s); s.machine.connect(BROWSER, 600, 80) } => REAP,
        |s| { tracked_server(&mut s); s.machine.connect_unix(700, 600, "@x") } => REAP,
        |s| { tracked_server(&mut s); s.machine.connect_unix(BROWSER, 600, "@x") } => CLIENT,
        |s| { tracked_server(&mut s); s.machine.connect(700, 600, 80); s.machine.connect(600, BROWSER, 9222) } => CLIENT,
        |s| { tracked_server(&mut s); s.machine.connect(700, 600, 80); s.machine.connect(600, 700, 81); s.machine.listen(700, 81); s.machine.connect(700, BROWSER, 9222) } => CLIENT,
        |s| { tracked_server(&mut s); s.machine.connect(700, 600, 80); s.machine.connect(600, 700, 81); s.machine.listen(700, 81) } => REAP,
        |s| { tracked_server(&mut s); s.machine.connect(700, 600, 80); let far = s.machine.unix(501, crate::machine::Role::Named("@x".into()), &[]).inode; s.machine.unix(600, crate::machine::Role::Unnamed, &[far]) } => CLIENT,
        |s| { tracked_server(&mut s); s.machine.connect(700, 600, 80); let far = s.machine.unix(700, crate::machine::Role::Named("@x".into()), &[]).inode; s.machine.unix(600, crate::machine::Role::Unnamed, &[far]) } => REAP,
        |s| { tracked_server(&mut s); s.machine.connect(700, 600, 80); s.machine.at(600).stat.name = "Xvfb".into() } => CLIENT,
        |s| { tracked_server(&mut s); s.machine.connect_unix(0, 600, "@x") } => REAP,
        |s| { tracked_server(&mut s); s.machine.connect_unix(0, 600, "@x"); s.machine.at(700).is_hidden = true } => REAP,
        |s| { tracked_server(&mut s); s.machine.connect_unix(0, 600, "@x"); s.machine.start(502, BROWSER, "chromium --type=zygote").is_hidden = true } => REAP,
        |s| { tracked_server(&mut s); s.machine.connect_unix(BROWSER, 600, "@x"); s.machine.at(BROWSER).user = 7 } => CLIENT,
        |s| { tracked_server(&mut s); s.machine.connect_unix(BROWSER, 600, "@x"); s.machine.at(BROWSER).user = 7; s.machine.blind.push("peers") } => CLIENT,
        |s| { tracked_server(&mut s); s.machine.connect(700, 600, 80); s.machine.connect(600, 0, 5432) } => REAP,
        |s| { tracked_server(&mut s); s.machine.connect(700, 600, 80); s.machine.connect(600, BROWSER, 9222); s.machine.at(BROWSER).user = 7 } => CLIENT,
        |s| { hidden_server(&mut s); s.launch().parts.companions.push(process(501)) } => CLIENT,
        |s| { s.gone().start(800, 1, "reaper").refers(PROFILE, Way::Descriptor) } => CLEAR,
        |s| { s.gone().start(800, 1, "reaper").refers(PROFILE, Way::Argument) } => IN_USE,
        |s| { s.gone().at(REAPER).refers(PROFILE, Way::WorkingDirectory) } => IN_USE,
        |s| { s.gone().at(1).refers(PROFILE, Way::Word) } => IN_USE,
        |s| { s.gone().at(1).refers(PROFILE, Way::Word); s.machine.at(1).argv = "sh\0-c\0reaper".into() } => CLEAR,
        |s| { s.gone().start(700, 1, "sh -c reaper").refers(PROFILE, Way::Word) } => IN_USE,
        |s| { s.gone().at(1).refers(PROFILE, Way::Argument) } => IN_USE,
        |s| { s.gone().at(1).refers(PROFILE, Way::Argument); s.machine.at(REAPER).refers(PROFILE, Way::Argument) } => CLEAR,
        |s| { s.gone().start(800, 1, "job").refers(PROFILE, Way::Argument); s.machine.at(REAPER).refers(PROFILE, Way::Argument) } => IN_USE,
    }
}

#[test]
fn a_folder_is_in_use_when_anybody_refers_to_it() {
    let lock = |s: &mut Scene, host: &str, raw: i32, age: u64| {
        s.gone().file(PROFILE).profile.lock = Some((host.into(), pid(raw), ago(seconds(age))))
    };
    table! { Scene::reasons;
        |s| { s.gone().start(700, 1, "job").refers("/tmp/p/a/b", Way::Mapping) } => IN_USE,
        |s| { s.gone().start(700, 1, "job").refers("/tmp/p/a/b", Way::Descriptor) } => IN_USE,
        |s| { s.gone().start(700, 1, "job").refers("/tmp/p", Way::Word) } => IN_USE,
        |s| { s.gone().start(700, 1, "job").refers("/tmp/p2", Way::Mapping) } => CLEAR,
        |s| { s.gone().start(700, 1, "job").refers("/tmp/p", Way::Mapping); s.machine.at(700).stat.zombie = true } => CLEAR,
        |s| { s.gone().file("/tmp/p/LOCK").held = true } => IN_USE,
        |s| { s.gone().binds.push((77, "/tmp/p/data".into(), "/data".into())) } => IN_USE,
        |s| { s.gone().binds.push((1, "/tmp".into(), "/host".into())) } => CLEAR,
        |s| { s.gone().binds.push((1, "/tmp".into(), "/host".into())); s.machine.start(700, 1, "job").refers("/host/p/a", Way::Descriptor) } => IN_USE,
        |s| { lock(&mut s, "there", 77, 0) } => IN_USE,
        |s| { lock(&mut s, "there", 77, 0); s.launch().terms.cause.reason = Cause::Foreign } => CLEAR,
        |s| { lock(&mut s, "here", 77, 0) } => CLEAR,
        |s| { lock(&mut s, "here", REAPER, 0) } => IN_USE,
        |s| { lock(&mut s, "here", REAPER, 3590) } => CLEAR,
        |s| { lock(&mut s, "here", BROWSER, 0); s.machine.start(BROWSER, 1, "newcomer").stat.start = Ticks(600) } => CLEAR,
        // A daemon or a driver would remove it when asked to stop.
        |s| { s.driven() } => REAP,
        |s| { s.driven().at(700).refers(PROFILE, Way::Mapping) } => IN_USE,
        |s| { s.guessed().at(700).refers(PROFILE, Way::Mapping) } => REAP,
        |s| { s.driven().at(700).refers(PROFILE, Way::Mapping); s.launch().parts.folders.clear() } => REAP,
        |s| { s.driven().at(700).refers(ARTIFACTS, Way::Mapping); s.add_folder(ARTIFACTS) } => IN_USE,
        |s| { s.peopled().at(700).refers(ARTIFACTS, Way::Mapping); s.add_folder(ARTIFACTS) } => REAP,
        |s| { s.driven().at(700).refers(ARTIFACTS, Way::Mapping); s.machine.file(ARTIFACTS).unchanged_for = seconds(3595) } => IN_USE,
        |s| { s.driven().at(700).refers(ARTIFACTS, Way::Mapping); s.machine.file(ARTIFACTS).unchanged_for = seconds(3599) } => REAP,
        |s| { s.driven().at(700).refers(ARTIFACTS, Way::Mapping); s.machine.file(ARTIFACTS).unchanged_for = seconds(3590) } => REAP,
        |s| { s.driven().at(700).refers(ARTIFACTS, Way::Mapping); s.machine.file(ARTIFACTS); s.machine.blind.push("birth") } => IN_USE,
        |s| { s.driven().at(700).refers(ARTIFACTS, Way::Mapping); s.machine.file(ARTIFACTS).unchanged_for = seconds(3595); s.machine.at(450).environment = "TMPDIR=/var/tmp".into() } => REAP,
        |s| { s.driven().at(700).refers("/tmp/job", Way::Mapping); s.add_folder("/tmp/job") } => REAP,
        |s| { s.driven().start(502, BROWSER, ON_PROFILE).is_newborn = true } => REAP,
        |s| { s.driven().start(701, 700, ON_PROFILE).is_newborn = true } => IN_USE,
        |s| { s.driven().start(502, BROWSER, ON_PROFILE).stat.start = Ticks(500); s.machine.at(BROWSER).is_replaced = true } => IN_USE,
        // Any other orphan is stopped, and its teardown asks again.
        |s| { s.machine.start(700, 1, "job").refers(PROFILE, Way::Mapping) } => REAP,
    }
}

#[test]
fn whatever_keeps_one_claim_keeps_all_that_share_with_it() {
    fn ownerless<'a>(s: &'a mut Scene, reserved: &str) -> &'a mut Launch {
        s.peopled();
        let launch = s.healthy(Some(700), None);
        (launch.terms.owners, launch.parts.reserved) = (vec![Owner::exactly(process(DEAD))], vec![reserved.into()]);
        launch
    }
    let both = |first: &str, second: &str| format!("{first}, {second}");
    let orphaned = |launch: &mut Launch| launch.terms.owners.clear();
    let guess = |launch: &mut Launch| (launch.label.evidence, launch.label.source) = (Evidence::Guess, "strays");
    let session = || crate::cloud::Remote { session: "firecrawl:a".parse().unwrap(), secrets: "/".into() };
    table! { Scene::reasons;
        |s| { s.peopled(); s.healthy(Some(700), Some("/tmp/q")) } => both(REAP, OWNED),
        |s| { s.healthy(Some(BROWSER), None) } => both(OWNED, OWNED),
        |s| { s.peopled(); s.healthy(Some(501), None) } => both(OWNED, OWNED),
        |s| { s.healthy(None, Some(PROFILE)) } => both(OWNED, OWNED),
        |s| { s.healthy(None, Some("/tmp/p/inner")) } => both(OWNED, OWNED),
        |s| { s.healthy(None, None).parts.reserved = vec![PROFILE.into()] } => both(OWNED, OWNED),
        |s| { s.healthy(None, None).parts.reserved = vec!["/tmp/p/inner".into()] } => both(OWNED, OWNED),
        |s| { s.healthy(None, None).parts.reserved = vec!["/tmp/p2".into(), "/tmp".into()] } => both(REAP, OWNED),
        |s| { ownerless(&mut s, PROFILE).parts.main.as_mut().unwrap().start = None } => both(REAP, "refuse no_fingerprint"),
        |s| { ownerless(&mut s, PROFILE).terms.doubt = Some(crate::launch::Doubt::Foreign.because("")) } => both("refuse foreign", "refuse foreign"),
        |s| { s.launch().parts.remotes = vec![session()]; s.healthy(None, None).parts.remotes = vec![session()] } => both(OWNED, OWNED),
        |s| { s.healthy(Some(BROWSER), None).label.is_served = false } => OWNED,
        |s| { s.peopled(); s.healthy(Some(501), None).parts.main.as_mut().unwrap().start = None; orphaned(&mut s.launches[1]) } => both("refuse no_fingerprint", "refuse no_fingerprint"),
        // An orphan owns nothing.
        |s| { s.peopled(); s.healthy(Some(501), None).terms.owners = vec![Owner::exactly(process(BROWSER))] } => both(REAP, OWNED),
        |s| { s.peopled(); s.healthy(Some(BROWSER), None).terms.owners = vec![Owner::exactly(process(501))] } => both(OWNED, OWNED),
        |s| { s.peopled(); s.protected = vec!["/db".into()]; s.healthy(Some(501), Some("/db")).terms.owners = vec![Owner::exactly(process(BROWSER))] } => both("keep protected", "keep protected"),
        |s| { s.peopled().connect(700, BROWSER, 9222); orphaned(s.healthy(Some(700), None)) } => both(REAP, REAP),
        |s| { s.peopled().connect(700, BROWSER, 9222); s.machine.listen(700, 80); s.machine.connect(BROWSER, 700, 80); orphaned(s.healthy(Some(700), None)) } => both(REAP, REAP),
        |s| { s.peopled().connect(700, BROWSER, 9222); s.machine.listen(700, 80); s.machine.connect(0, 700, 80); orphaned(s.healthy(Some(700), None)) } => both(CLIENT, CLIENT),
        |s| { s.peopled().connect(700, BROWSER, 9222); orphaned(s.healthy(Some(700), None)); s.launches[1].label.source = "agent-browser" } => both(CLIENT, REAP),
        |s| { s.peopled(); s.machine.listen(700, 80); s.machine.connect(0, 700, 80); s.machine.file("/tmp/p/LOCK").held = true; orphaned(s.healthy(Some(700), Some(PROFILE))) } => both(CLIENT, CLIENT),
        // A stale record has no say over the new user of its folder.
        |s| { s.machine.file("/tmp/p/LOCK").held = true; orphaned(s.healthy(None, Some(PROFILE))) } => both(REAP, IN_USE),
        |s| { s.peopled().connect(0, 501, 80); s.machine.listen(501, 80); s.launch().parts.stop.alone = true; orphaned(s.healthy(Some(501), Some(PROFILE))) } => both(CLIENT, CLIENT),
        // One that stays for its owner or for a third claim has, whoever uses its folder.
        |s| { s.machine.file("/tmp/q/LOCK").held = true; s.launches[0].parts.folders.push(Folder::Reusable(s.machine.entry("/tmp/q"))); s.machine.file("/state/lock").held = true; let lock = Some((s.machine.entry("/state/a").root().clone(), "lock")); s.healthy(None, Some("/tmp/q")).terms.lock = lock; orphaned(&mut s.launches[1]) } => both("keep busy", "keep busy"),
        // A record outranks a guess.
        |s| { s.healthy(Some(BROWSER), None); guess(s.launch()) } => OWNED,
        |s| { s.peopled(); guess(s.healthy(Some(501), None)) } => REAP,
        |s| { s.peopled().at(700).mark = Some(MARK); s.as_a_run(); guess(s.healthy(Some(700), None)) } => REAP,
        |s| { guess(s.healthy(None, Some("/tmp/p/inner"))) } => both(REAP, OWNED),
        |s| { guess(s.launch()); guess(s.healthy(Some(BROWSER), None)) } => both(OWNED, OWNED),
        |s| { s.peopled(); guess(s.healthy(Some(BROWSER), None)); s.launches[1].parts.main = None; s.launches.swap(0, 1); s.launches[1].parts.companions.push(process(501)) } => both(REAP, OWNED),
        |s| { s.machine.file(PROFILE).profile.socket_folder = Some("/tmp/s".into()); guess(s.healthy(None, Some("/tmp/s"))) } => REAP,
        |s| { s.machine.file(PROFILE).profile.socket_folder = Some("/tmp/s".into()); s.healthy(None, Some("/tmp/s")) } => both(REAP, OWNED),
        |s| { s.machine.file(PROFILE).profile.socket_folder = Some("/tmp/s".into()); s.launch().terms.cause.reason = Cause::Foreign; guess(s.healthy(None, Some("/tmp/s"))) } => both("reap foreign", OWNED),
        |s| { guess(s.launch()); s.unread = Some(Unknown(String::new())) } => UNKNOWN,
        |s| { guess(s.launch()); s.healthy(None, Some("/tmp/q")).label.kind = Kind::FlawedRecord } => both(OWNED, UNKNOWN),
    }
}

#[test]
fn idle_time_counts_only_while_the_reading_stands_still() {
    let unused = |s: &Scene| s.decide()[0].facts.idle.as_ref().ok().map(|idle| idle.unused_for.as_secs());
    let gauge =
        |s: &mut Scene, gauge: Gauge| s.launch().terms = s.launch().terms.clone().after(seconds(600), gauge, "");
    let asleep = |s: &mut Scene, time: u64| {
        s.machine.at(BROWSER).activity = Some(Activity { wakeups: 5, bytes_read: 900, asleep_for: seconds(time) })
    };
    let browser = |s: &mut Scene| (asleep(s, 20), gauge(s, Gauge::Browsers(vec![process(BROWSER)])));
    let remember = |s: &mut Scene| {
        s.history.seen = Some(Idleness {
            counter: Some(s.decide()[0].facts.idle.clone().unwrap().counter.unwrap()),
            unused_for: seconds(900),
            ..Idleness::default()
        })
    };
    let sent = |s: &mut Scene, bytes: u64, segments: u64| {
        s.machine.traffic.insert(3, Traffic { bytes, segments, silent_for: seconds(25), is_unanswered: false })
    };
    let daemon = |s: &mut Scene| {
        asleep(s, 20);
        s.machine.start(400, 1, "daemon");
        s.machine.connect(400, BROWSER, 9222);
        s.machine.at(BROWSER).stat.parent = Some(pid(400));
        *s.main() = Main { pid: pid(400), start: Some(Ticks(400)), command: Command::Any };
        sent(s, 800, 10);
        let socket = Some(s.machine.entry("/run/a.sock"));
        gauge(
            s,
            Gauge::Daemon(Box::new(DaemonGauge {
                pid: pid(400),
                ping_bytes: 6,
                browsers: vec![process(BROWSER)],
                socket,
                files_written: ago(seconds(15)),
            })),
        );
    };
    let unvisited = |s: &mut Scene| {
        (s.machine.file("/run/a.sock").unchanged_for, s.machine.file("/run/a.sock").unvisited_for) =
            (seconds(3000), Some(seconds(2000)));
        daemon(s);
    };
    let read = |s: &mut Scene, bytes: u64| s.machine.at(BROWSER).activity.as_mut().unwrap().bytes_read += bytes;
    let waiting = |s: &mut Scene, state: TcpState, port: u16| s.machine.tcp(0, state, port, 7).inode = 0;
    table! { unused;
        |s| { gauge(&mut s, Gauge::Since(ago(seconds(40)))) } => Some(40),
        |s| { gauge(&mut s, Gauge::Since(ago(seconds(9000)))) } => Some((NOW - 500) / 100),
        |s| { s.machine.file(PROFILE).unchanged_for = seconds(30); gauge(&mut s, Gauge::Folders(ago(seconds(40)), Date::Touched)) } => Some(30),
        |s| { s.machine.file(PROFILE).unchanged_for = seconds(50); gauge(&mut s, Gauge::Folders(ago(seconds(40)), Date::Touched)) } => Some(40),
        |s| { browser(&mut s) } => Some(20),
        |s| { browser(&mut s); remember(&mut s) } => Some(900),
        |s| { browser(&mut s); remember(&mut s); s.machine.at(BROWSER).activity.as_mut().unwrap().wakeups += 1 } => Some(20),
        |s| { browser(&mut s); remember(&mut s); waiting(&mut s, TcpState::HalfClosed, 9222) } => Some(0),
        |s| { browser(&mut s); waiting(&mut s, TcpState::HalfClosed, 9222); remember(&mut s); s.machine.tcp.pop(); s.machine.at(BROWSER).activity.as_mut().unwrap().wakeups -= 1 } => Some(20),
        |s| { browser(&mut s); waiting(&mut s, TcpState::HalfClosed, 80); waiting(&mut s, TcpState::Closed(seconds(1)), 9222); s.machine.connect(BROWSER, BROWSER, 9222) } => Some(20),
        |s| { browser(&mut s); s.machine.at(BROWSER).activity = None } => None,
        |s| { browser(&mut s); s.machine.at(BROWSER).activity = None; s.machine.tcp.clear() } => Some((NOW - 500) / 100),
        |s| { browser(&mut s); s.machine.at(BROWSER).activity = None; s.launch().terms.wait.as_mut().unwrap().period = Duration::ZERO } => Some(0),
        |s| { daemon(&mut s) } => Some(25),
        |s| { daemon(&mut s); s.machine.traffic.get_mut(&3).unwrap().silent_for = seconds(999) } => Some(60),
        |s| { daemon(&mut s); s.machine.traffic.clear() } => None,
        |s| { daemon(&mut s); s.machine.at(400).descriptors.clear() } => Some(15),
        |s| { daemon(&mut s); remember(&mut s); sent(&mut s, 812, 12); read(&mut s, 12) } => Some(900),
        |s| { daemon(&mut s); remember(&mut s); sent(&mut s, 900, 11); read(&mut s, 100) } => Some(20),
        |s| { daemon(&mut s); remember(&mut s); read(&mut s, 100) } => Some(20),
        |s| { daemon(&mut s); remember(&mut s); sent(&mut s, 801, 10); read(&mut s, 1) } => Some(20),
        |s| { daemon(&mut s); remember(&mut s); sent(&mut s, 804, 10); read(&mut s, 4) } => Some(20),
        |s| { daemon(&mut s); s.machine.tcp[2].remote = address(443); remember(&mut s); sent(&mut s, 828, 11) } => Some(900),
        |s| { daemon(&mut s); s.machine.tcp[2].remote = address(443); remember(&mut s); sent(&mut s, 806, 11) } => Some(20),
        |s| { unvisited(&mut s) } => Some(2000),
        |s| { unvisited(&mut s); remember(&mut s); read(&mut s, 100) } => Some(20),
        |s| { unvisited(&mut s); s.machine.tcp(0, TcpState::Closed(seconds(30)), 7, 9222) } => Some(30),
        |s| { unvisited(&mut s); s.machine.tcp(0, TcpState::Closed(seconds(30)), 9222, 7) } => Some(30),
        |s| { unvisited(&mut s); s.machine.tcp(0, TcpState::Closed(seconds(30)), 80, 7) } => Some(2000),
    }
}

#[test]
fn only_a_reap_under_its_lock_and_its_policy_is_condemned() {
    let mut scene = Scene::orphan();
    let root = scene.machine.entry("/state/record").root().clone();
    scene.launch().terms.lock = Some((root.clone(), "lock"));
    scene.healthy(None, None);
    let condemned = |scene: &Scene, locks: Locks| {
        scene.with(locks, |decider| Condemned::among(&decider.decide(scene.launches.clone(), None)).len())
    };
    let held = |is_ours: bool| Locks::Held(Arc::new([(root.meta.id, Ok(is_ours))].into()));
    assert_eq!(
        [Locks::Probing, held(true), held(false), Locks::Held(Arc::default()), Locks::Denied]
            .map(|locks| condemned(&scene, locks)),
        [1, 1, 0, 0, 0]
    );
    let suspects = |scene: &Scene| scene.with(Locks::Probing, |decider| decider.suspects(&scene.launches).len());
    assert_eq!(suspects(&scene), 1);
    let mut decision = scene.decide().remove(0);
    decision.postpone("");
    assert_eq!(decision.ruling().finding.reason, Reason::Busy);
    scene.machine.file("/state/lock").held = true;
    assert_eq!(condemned(&scene, Locks::Probing), 0);
    scene.launch().label.source = "agent-browser";
    assert_eq!((condemned(&scene, held(true)), suspects(&scene)), (0, 0));
}

#[test]
fn the_condemned_are_checked_again_by_a_later_view() {
    let mut scene = Scene::orphan();
    let condemned = Condemned::among(&scene.decide()).remove(0);
    assert!(condemned.is_doomed(process(BROWSER)) && !condemned.is_doomed(process(1)) && condemned.listeners == [1]);
    let client = |scene: &Scene| condemned.new_client(&scene.machine.view(), &condemned.family().members, &[].into());
    assert_eq!(client(&scene), Ok(None));
    scene.peopled().connect(700, BROWSER, 9222);
    assert!(client(&scene).unwrap().unwrap().contains("(pid 700)"));
    assert_eq!(condemned.folder_users(&scene.gone().view(), Arc::default), Ok(Vec::new()));
    scene.machine.at(700).refers(PROFILE, Way::WorkingDirectory);
    assert_eq!(condemned.folder_users(&scene.machine.view(), Arc::default).unwrap().len(), 1);
}

#[test]
fn a_later_record_keeps_a_condemned_folder_while_its_owner_may_live() {
    let scene = Scene::orphan();
    let condemned = Condemned::among(&scene.decide()).remove(0);
    let users = |path: &str, owner: Fingerprint| {
        let mut later = scene.clone();
        later.gone().start(700, 1, "job");
        let (named, mut reserving) = (claim("a", None, vec![Folder::Absent(path.into())]), claim("b", None, vec![]));
        reserving.parts.reserved = vec![path.into()];
        let [by_folder, by_path] = [named, reserving].map(|mut record| {
            record.terms.owners = vec![Owner::exactly(owner)];
            condemned.folder_users(&later.machine.view(), || vec![record].into()).unwrap().len()
        });
        assert_eq!(by_folder, by_path);
        by_folder
    };
    assert_eq!([PROFILE, "/tmp/p/inner", "/tmp/p2", "/tmp"].map(|path| users(path, process(700))), [1, 1, 0, 0]);
    let started = |tick: u64| Fingerprint { start: Ticks(tick), ..process(700) };
    assert_eq!([process(DEAD), started(699), started(701)].map(|owner| users(PROFILE, owner)), [0, 0, 1]);
}
