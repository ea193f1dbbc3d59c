//! Which processes go with a launch: at its verdict, at the end of a run, and during its teardown.

use super::*;
use crate::machine::tests::{Process, REAPER};
use crate::machine::{Channel, Role, Way};

const HELPER: &str = "chromium --type=renderer --user-data-dir=/tmp/p";

fn sorted(processes: impl IntoIterator<Item = Fingerprint>) -> Vec<i32> {
    let mut pids: Vec<i32> = processes.into_iter().map(|process| process.pid.raw()).collect();
    pids.sort_unstable();
    pids
}

fn members(scene: &Scene) -> Vec<i32> {
    sorted(scene.decide()[0].facts.members().iter().map(Stat::fingerprint))
}

/// A crash handler whose socket leads to `browser`.
fn handler(scene: &mut Scene, raw: i32, browser: i32) {
    let far = scene.machine.unix(browser, Role::Unnamed, &[]).inode;
    scene.machine.start(raw, 1, "chrome_crashpad_handler --initial-client-fd=5");
    let near = scene.machine.unix(raw, Role::Unnamed, &[far]).inode;
    scene.machine.at(raw).descriptors.insert(5, Channel::Socket(near));
}

/// A process of the run that has lost its parent.
fn logs_to(scene: &mut Scene, file: &str) {
    scene.machine.at(600).stderr = Some(file.into());
    left(scene, 550, "logger").refers(file, Way::Descriptor);
}

fn left<'a>(scene: &'a mut Scene, raw: i32, line: &str) -> &'a mut Process {
    scene.as_a_run().start(raw, 1, line).mark = Some(MARK);
    scene.machine.at(raw)
}

#[test]
fn a_process_is_a_member_only_if_the_kernel_ties_it() {
    let leads = |s: &mut Scene| _ = s.machine.at(BROWSER).leads_a_session();
    table! { members;
        |s| { s.machine.start(600, 1, "chromium") } => [500],
        |s| { s.machine.start(501, 500, "a"); s.machine.start(502, 501, "b").leads_a_session() } => [500, 501, 502],
        |s| { s.machine.start(501, 500, "a").stat.start = Ticks(500) } => [500, 501],
        |s| { s.machine.start(400, 500, "child of an earlier 500") } => [500],
        |s| { s.machine.start(501, 500, "a").is_replaced = true; s.machine.start(502, 501, "b") } => [500, 501],
        |s| { s.machine.start(501, 500, "a"); s.launch().parts.stop.alone = true; s.history.processes = vec![process(500)] } => [500],
        |s| { s.machine.start(600, 1, "a"); s.machine.start(601, 1, "b"); s.launch().parts.companions = vec![process(600)]; s.history.processes = vec![process(601)] } => [500, 600, 601],
        |s| { s.machine.start(600, 1, "a").stat.start = Ticks(601); s.launch().parts.companions = vec![process(600)] } => [500],
        // Sessions and groups
        |s| { leads(&mut s); s.machine.start(600, 1, "a").stat.session = Some(pid(500)) } => [500, 600],
        |s| { leads(&mut s); s.machine.start(600, 1, "a").stat.group = Some(pid(500)) } => [500],
        |s| { leads(&mut s); s.machine.start(600, 1, "a").stat.session = Some(pid(500)); s.machine.at(500).is_replaced = true } => [500],
        |s| { leads(&mut s); s.machine.start(600, 1, "a").stat.session = Some(pid(500)); s.machine.at(600).is_replaced = true } => [500],
        |s| { s.machine.start(700, 500, "a").leads_a_session(); s.machine.start(600, 1, "b").stat.session = Some(pid(700)) } => [500, 700],
        // Helpers
        |s| { s.machine.start(600, 1, HELPER) } => [500, 600],
        |s| { s.machine.start(400, 1, HELPER) } => [500],
        |s| { s.machine.start(600, 1, HELPER); s.machine.start(700, 1, "other --user-data-dir=/tmp/p") } => [500],
        |s| { s.machine.start(600, 1, HELPER); s.machine.start(700, 1, "vim").refers(PROFILE, Way::Argument) } => [500, 600],
        |s| { s.machine.start(600, 1, "chromium --type=renderer --user-data-dir=/tmp/p/other") } => [500],
        |s| { s.machine.start(600, 1, "other --type=renderer --user-data-dir=/tmp/p") } => [500],
        |s| { s.gone().start(600, 1, HELPER).stat.group = Some(pid(500)) } => [600],
        |s| { s.gone().start(400, 1, HELPER).stat.group = Some(pid(500)) } => [0; 0],
        |s| { s.gone().start(600, 1, HELPER) } => [0; 0],
        |s| { s.gone().start(600, 1, ON_PROFILE).stat.group = Some(pid(500)) } => [0; 0],
        // Crash handlers
        |s| { handler(&mut s, 600, 500); handler(&mut s, 601, 600) } => [500, 600, 601],
        |s| { s.machine.start(700, 1, "chromium"); handler(&mut s, 600, 700) } => [500],
        |s| { s.machine.start(501, 500, "chromium"); handler(&mut s, 600, 501) } => [500, 501, 600],
        |s| { s.machine.start(600, 1, "chrome_crashpad_handler --database=/tmp/p/crashes") } => [500, 600],
        |s| { s.machine.start(600, 1, "chrome_crashpad_handler --database=/tmp/p/crashes"); s.launch().parts.folders = vec![Folder::Reusable(s.machine.entry(PROFILE))] } => [500],
        // Runs
        |s| { left(&mut s, 600, "a"); left(&mut s, 400, "b"); left(&mut s, 399, "older") } => [400, 500, 600],
        |s| { left(&mut s, 600, "a").mark = Some(MARK + 1); left(&mut s, 601, "b").is_replaced = true } => [500],
        |s| { s.as_a_run().start(600, 1, "a").stat.parent = None } => [500],
        |s| { s.as_a_run().start(450, 1, "keeper"); s.machine.start(600, 450, "a"); s.launch().parts.lineage.as_mut().unwrap().adopter = Some(pid(450)) } => [500, 600],
    }
    let mut scene = Scene::orphan();
    scene.machine.start(501, BROWSER, "a");
    scene.machine.start(600, 1, HELPER);
    assert_eq!(scene.decide()[0].facts.family.as_ref().unwrap().strays, 1);
}

#[test]
fn the_end_of_a_run_leaves_a_detached_server_that_an_outsider_uses() {
    let server = |s: &mut Scene, client: i32| {
        left(s, 600, "tmux").leads_a_session();
        s.machine.start(601, 600, "editor").environment = "TMUX=/tmp/tmux,600,0 TMUX_PANE=%0".into();
        s.machine.start(700, 1, "outsider");
        s.machine.connect_unix(client, 600, "/tmp/tmux");
    };
    let dev_server = |s: &mut Scene, line: &str, client: i32| {
        left(s, 650, line).leads_a_session();
        s.machine.listen(650, 80);
        s.machine.connect(client, 650, 80);
    };
    let job =
        |s: &mut Scene, tmux: &str| left(s, 650, "job").environment = format!("TMUX=/tmp/tmux,{tmux} TMUX_PANE=%1");
    table! { members;
        |s| { server(&mut s, 700) } => [500],
        |s| { server(&mut s, 0) } => [500],
        |s| { server(&mut s, 500) } => [500, 600, 601],
        |s| { server(&mut s, 500); s.machine.blind.push("peers") } => [500],
        |s| { server(&mut s, 500); s.machine.connect_unix(700, 601, "/tmp/worker") } => [500],
        |s| { server(&mut s, 700); s.machine.at(600).stat.parent = Some(pid(500)) } => [0; 0],
        |s| { server(&mut s, 500); s.machine.listen(600, 80); s.machine.connect(700, 600, 80) } => [500],
        |s| { dev_server(&mut s, "node", 0) } => [500, 650],
        |s| { dev_server(&mut s, "java org.gradle.launcher.daemon.bootstrap.GradleDaemon 9.3", 0) } => [500],
        |s| { dev_server(&mut s, "adb -L tcp:80 fork-server server", 0) } => [500],
        |s| { dev_server(&mut s, "adb -L tcp:80 fork-server server", BROWSER) } => [500, 650],
        |s| { left(&mut s, 600, "firefox"); s.machine.listen(600, 81); s.machine.connect(0, 600, 81); dev_server(&mut s, "node", 600) } => [500],
        |s| { left(&mut s, 650, "dev"); s.machine.connect_unix(BROWSER, 650, "@x"); s.machine.listen(650, 80); s.machine.connect(0, 650, 80) } => [500, 650],
        |s| { server(&mut s, 500); job(&mut s, "600,1") } => [500, 600, 601],
        |s| { server(&mut s, 500); job(&mut s, "600,0") } => [500, 600, 601, 650],
        |s| { server(&mut s, 500); job(&mut s, "700,1") } => [500, 600, 601, 650],
        |s| { job(&mut s, "99,1") } => [500],
        |s| { server(&mut s, 500); left(&mut s, 650, "titled").leads_a_session() } => [500, 600, 601],
        |s| { server(&mut s, 500); left(&mut s, 650, "gpg-agent").leads_a_session() } => [500, 600, 601, 650],
        |s| { server(&mut s, 500); left(&mut s, 650, "a").leads_a_session().environment = "REAPER_IDENTITY=r1".into(); s.machine.start(651, 650, "titled").leads_a_session() } => [500, 600, 601, 650, 651],
        |s| { job(&mut s, "99,1"); s.machine.at(REAPER).environment = s.machine.at(650).environment.clone() } => [500, 650],
        |s| { server(&mut s, 500); s.machine.at(600).stat.name = "firefox".into(); s.machine.listen(600, 80); s.machine.connect(700, 600, 80) } => [500],
        |s| { server(&mut s, 500); s.machine.at(601).environment = "TMUX=/tmp/tmux,600,1 TMUX_PANE=%1".into() } => [500],
        |s| { server(&mut s, 500); s.machine.at(601).environment = "TMUX=/tmp/tmux,600,0 TMUX_PANE=%1".into() } => [500, 600, 601],
        |s| { server(&mut s, 500); s.machine.at(601).stat.name = "firefox".into(); s.machine.listen(600, 80); s.machine.connect(700, 600, 80) } => [500],
        |s| { server(&mut s, 700); left(&mut s, 650, "agent").leads_a_session(); s.machine.connect_unix(601, 650, "/tmp/agent") } => [500],
        |s| { server(&mut s, 700); left(&mut s, 650, "Xvfb"); s.machine.connect_unix(601, 650, "@x") } => [500],
        |s| { server(&mut s, 700); left(&mut s, 650, "dev"); s.machine.connect_unix(700, 650, "@x") } => [500, 650],
        |s| { server(&mut s, 700); s.machine.connect(601, BROWSER, 9222) } => [500],
        |s| { server(&mut s, 700); left(&mut s, 550, "script"); s.machine.at(600).stat.parent = Some(pid(550)) } => [500],
        |s| { server(&mut s, 700); left(&mut s, 550, "script"); s.machine.at(600).stat.parent = Some(pid(550)); s.machine.at(600).stat.name = "firefox".into() } => [500],
        |s| { server(&mut s, 700); s.machine.at(600).stat.parent = Some(pid(500)); s.machine.at(600).stat.name = "firefox".into() } => [0; 0],
        |s| { server(&mut s, 700); s.machine.at(600).stat.name = "firefox".into() } => [500],
        |s| { server(&mut s, 700); s.machine.at(600).stat.session = Some(pid(1)) } => [500, 600, 601],
        |s| { server(&mut s, 700); s.machine.at(600).stat.session = Some(pid(77)) } => [500],
        |s| { server(&mut s, 700); s.machine.at(600).stat.session = Some(pid(700)) } => [500],
        |s| { server(&mut s, 700); s.machine.at(600).stat.start = Ticks(400) } => [500],
        |s| { server(&mut s, 700); left(&mut s, 650, "job").environment = "TMUX=/tmp/tmux,600,0 TMUX_PANE=%1".into() } => [500],
        |s| { server(&mut s, 700); left(&mut s, 650, "job").environment = "TMUX=/tmp/tmux,99,0 TMUX_PANE=%1".into() } => [500, 650],
        |s| { server(&mut s, 700); left(&mut s, 650, "hides its environment").leads_a_session() } => [500],
        |s| { server(&mut s, 700); left(&mut s, 550, "older").leads_a_session() } => [500, 550],
        |s| { server(&mut s, 700); left(&mut s, 650, "has not detached") } => [500, 650],
        |s| { server(&mut s, 700); left(&mut s, 650, "the run's").leads_a_session().environment = "REAPER_IDENTITY=r1".into() } => [500, 650],
        |s| { server(&mut s, 700); left(&mut s, 650, "picked").leads_a_session().environment = "PATH=/bin".into() } => [500],
        |s| { server(&mut s, 700); left(&mut s, 650, "nested").leads_a_session().environment = "REAPER_IDENTITY=r1 TMUX_PANE=%1".into() } => [500],
        |s| { server(&mut s, 700); left(&mut s, 650, "nested").leads_a_session().environment = "REAPER_IDENTITY=r1 TERM_PROGRAM=tmux".into() } => [500],
        |s| { server(&mut s, 700); s.machine.at(600).stat.name = "screen".into(); left(&mut s, 650, "job").leads_a_session().environment = "REAPER_IDENTITY=r1".into() } => [500],
        |s| { server(&mut s, 700); s.machine.at(600).stat.name = "firefox".into(); left(&mut s, 650, "job").leads_a_session() } => [500, 650],
        |s| { server(&mut s, 700); s.machine.processes.remove(&601); s.machine.at(600).stat.name = "ssh".into(); left(&mut s, 650, "job").leads_a_session() } => [500, 650],
        |s| { server(&mut s, 700); left(&mut s, 650, "Xvfb"); s.machine.unix(650, Role::Named("/x".into()), &[]).peers = None } => [500],
        |s| { server(&mut s, 500); s.machine.start(701, 1, "chromium"); s.machine.connect(600, 701, 81); s.machine.listen(600, 80); s.machine.connect(700, 600, 80) } => [500],
        |s| { server(&mut s, 500); s.machine.at(600).stat.name = "Xvfb".into(); s.machine.listen(600, 80); s.machine.connect(700, 600, 80) } => [500],
        |s| { left(&mut s, 600, "Xvfb"); s.machine.connect_unix(0, 600, "@x") } => [500],
        |s| { left(&mut s, 600, "Xvfb"); s.machine.connect_unix(BROWSER, 600, "@x") } => [500, 600],
        |s| { left(&mut s, 600, "node"); s.machine.start(601, 600, "firefox"); s.machine.listen(600, 80); s.machine.connect(0, 600, 80) } => [500],
        |s| { s.machine.start(600, BROWSER, "Xvfb"); s.machine.connect_unix(0, 600, "@x") } => [500, 600],
        |s| { server(&mut s, 500); [600, 700].into_iter().for_each(|it| s.machine.at(it).refers("/dev/pts/2", Way::Descriptor)) } => [500],
        |s| { server(&mut s, 500); [600, 601].into_iter().for_each(|it| s.machine.at(it).refers("/dev/pts/2", Way::Descriptor)) } => [500, 600, 601],
        |s| { server(&mut s, 500); [600, 700, REAPER].into_iter().for_each(|it| s.machine.at(it).refers("/dev/pts/2", Way::Descriptor)) } => [500, 600, 601],
        |s| { server(&mut s, 700); left(&mut s, 650, "proxy"); s.machine.pipe((600, 1), (650, 0)) } => [500],
        |s| { server(&mut s, 500); s.machine.at(601).environment.clear() } => [500],
        |s| { server(&mut s, 500); s.machine.at(601).environment.clear(); s.machine.at(600).stat.name = "sshd".into() } => [500, 600, 601],
        |s| { server(&mut s, 700); s.machine.at(600).argv = "tmux\0new\0chromium\0--remote-debugging-port=1".into() } => [500],
        |s| { server(&mut s, 700); left(&mut s, 650, "sed"); left(&mut s, 651, "tee"); s.machine.pipe((601, 2), (650, 0)); s.machine.pipe((650, 1), (651, 0)) } => [500],
        |s| { server(&mut s, 700); left(&mut s, 550, "jump"); s.machine.pipe((600, 7), (550, 0)) } => [500],
        |s| { server(&mut s, 700); left(&mut s, 550, "parent"); s.machine.pipe((600, 1), (550, 7)) } => [500],
        |s| { server(&mut s, 700); left(&mut s, 550, "feeder"); s.machine.pipe((550, 1), (600, 0)) } => [500],
        |s| { server(&mut s, 700); s.machine.pipe((600, 1), (500, 5)) } => [500],
        |s| { server(&mut s, 700); logs_to(&mut s, "/tmp/out"); s.machine.file("/tmp/out").is_fifo = true } => [500],
        |s| { server(&mut s, 700); logs_to(&mut s, "/tmp/out") } => [500, 550],
        |s| { server(&mut s, 700); left(&mut s, 550, "job"); s.machine.pipe((600, 4), (550, 3)); s.machine.at(REAPER).descriptors = s.machine.at(550).descriptors.clone() } => [500, 550],
        |s| { server(&mut s, 700); left(&mut s, 540, "python"); s.machine.start(550, 540, "node"); s.machine.at(600).stat.parent = Some(pid(550)); s.machine.at(600).stat.name = "firefox".into() } => [500],
        |s| { server(&mut s, 700); left(&mut s, 650, "filter"); s.machine.pipe((500, 1), (650, 0)) } => [500, 650],
    }
}

#[test]
fn a_server_that_is_left_running_keeps_its_home() {
    let users = |s: &Scene| {
        Condemned::among(&s.decide())[0].folder_users(&s.clone().gone().view(), Arc::default).unwrap().len()
    };
    let server = |s: &mut Scene, home: &str| {
        left(s, 600, "tmux").leads_a_session().environment = format!("HOME={home}");
        s.machine.connect_unix(0, 600, "/tmp/tmux");
        s.machine.start(601, 600, "worker");
        s.machine.connect_unix(0, 601, "/tmp/tmux");
    };
    table! { users;
        |s| { server(&mut s, "/tmp/p/home") } => 1,
        |s| { server(&mut s, "/home/ada") } => 0,
        |s| { server(&mut s, "/home/ada"); s.machine.blind.push("environment") } => 1,
    }
}

#[test]
fn a_runs_server_that_gains_a_client_stays_unless_it_has_been_asked_to_stop() {
    let mut scene = Scene::orphan();
    left(&mut scene, 600, "ssh").leads_a_session();
    let condemned = Condemned::among(&scene.decide()).remove(0);
    let client = |scene: &Scene, asked| {
        condemned.new_client(&scene.machine.view(), &condemned.family().members, &[process(asked)].into()).unwrap()
    };
    assert_eq!(client(&scene, BROWSER), None);
    scene.machine.start(700, 1, "outsider");
    scene.machine.connect_unix(700, 600, "/tmp/master");
    assert!(client(&scene, BROWSER).unwrap().contains("(pid 700)"));
    assert_eq!(client(&scene, 600), None);
}

#[test]
fn the_end_of_a_run_lets_its_filters_drain() {
    let draining =
        |s: &Scene| sorted(s.decide()[0].facts.family.clone().unwrap().draining.filters.iter().map(Stat::fingerprint));
    let filter = |s: &mut Scene| (left(s, 600, "gzip").user, s.machine.pipe((0, 1), (600, 0)));
    let tracked = |s: &mut Scene| {
        s.launch().label.kind = crate::launch::Kind::Tracked;
        s.machine.start(600, BROWSER, "xz");
    };
    let piped_below_a_shell = |s: &mut Scene| {
        left(s, 550, "sh");
        s.machine.start(600, 550, "sort");
        s.machine.pipe((0, 1), (600, 0));
    };
    table! { draining;
        |s| { filter(&mut s); s.machine.start(601, 600, "date"); left(&mut s, 650, "sleep") } => [600, 601],
        |s| { left(&mut s, 600, "cat").refers("/tmp/fifo", Way::Descriptor); s.machine.file("/tmp/fifo").is_fifo = true } => [600],
        |s| { left(&mut s, 550, "sh"); s.machine.start(600, 550, "xz").refers("/tmp/fifo", Way::Descriptor); s.machine.file("/tmp/fifo").is_fifo = true } => [550, 600],
        |s| { left(&mut s, 550, "sh"); s.machine.start(600, 550, "xz"); s.machine.pipe((550, 5), (600, 0)) } => [600],
        |s| { piped_below_a_shell(&mut s) } => [550, 600],
        |s| { piped_below_a_shell(&mut s); left(&mut s, 540, "timeout"); s.machine.at(550).stat.parent = Some(pid(540)) } => [540, 550, 600],
        |s| { piped_below_a_shell(&mut s); s.machine.start(601, 550, "server") } => [600],
        |s| { piped_below_a_shell(&mut s); s.machine.listen(550, 80) } => [600],
        |s| { left(&mut s, 600, "tail").refers("/log", Way::Descriptor); s.machine.file("/log").size = Some(1) } => [600],
        |s| { left(&mut s, 600, "tail").refers("/log", Way::Descriptor); s.machine.file("/log").size = Some(0) } => [0; 0],
        |s| { left(&mut s, 600, "tail").refers("/log", Way::Descriptor); s.machine.file("/log").size = Some(1); s.machine.file("/log").unchanged_for = std::time::Duration::from_secs(3599) } => [0; 0],
        |s| { left(&mut s, 600, "report /tmp/fifo"); s.machine.file("/tmp/fifo").is_fifo = true } => [600],
        |s| { left(&mut s, 600, "logger"); s.machine.pipe((0, 1), (600, 3)) } => [600],
        |s| { left(&mut s, 600, "script"); s.machine.pipe((BROWSER, 1), (600, 3)) } => [0; 0],
        |s| { left(&mut s, 600, "node"); s.machine.pipe((600, 4), (600, 3)) } => [0; 0],
        |s| { left(&mut s, 600, "cat").refers("/tmp/file", Way::Descriptor) } => [0; 0],
        |s| { left(&mut s, 600, "gzip").descriptors.insert(0, Channel::Socket(9)) } => [600],
        |s| { left(&mut s, 600, "has closed its input").input = None } => [600],
        |s| { left(&mut s, 600, "has reused its input").input = Some("/out".into()) } => [600],
        |s| { left(&mut s, 600, "sleep").input = Some("/script".into()); s.machine.at(REAPER).input = Some("/script".into()) } => [0; 0],
        |s| { left(&mut s, 600, "pane").input = Some("/dev/pts/1".into()) } => [0; 0],
        |s| { filter(&mut s); s.machine.listen(600, 80) } => [600],
        |s| { filter(&mut s); s.machine.at(600).leads_a_session(); } => [600],
        |s| { filter(&mut s); s.machine.at(600).leads_a_session(); s.machine.listen(600, 80) } => [0; 0],
        |s| { filter(&mut s); s.machine.at(600).stat.name = "firefox".into(); s.machine.listen(600, 80) } => [0; 0],
        |s| { filter(&mut s); s.machine.at(600).stat.name = "chromedriver".into(); s.machine.listen(600, 80) } => [0; 0],
        |s| { left(&mut s, 600, "node").is_hidden = true } => [600],
        |s| { left(&mut s, 600, "ssh-agent").leads_a_session().is_hidden = true } => [0; 0],
        |s| { filter(&mut s); s.machine.connect(600, 0, 80) } => [600],
        |s| { filter(&mut s); s.machine.at(600).leads_a_session(); s.machine.unix(600, Role::Listening("@a".into()), &[]) } => [0; 0],
        |s| { filter(&mut s); s.machine.at(REAPER).descriptors = s.machine.processes[&600].descriptors.clone() } => [0; 0],
        |s| { s.as_a_run().tcp.clear(); s.machine.pipe((0, 1), (BROWSER, 0)) } => [0; 0],
        |s| { s.machine.start(600, BROWSER, "gzip"); s.machine.pipe((BROWSER, 1), (600, 0)) } => [0; 0],
        |s| { tracked(&mut s); s.machine.pipe((BROWSER, 1), (600, 0)) } => [600],
        |s| { tracked(&mut s); s.machine.pipe((BROWSER, 1), (600, 0)); s.machine.at(BROWSER).is_hidden = true } => [600],
        |s| { tracked(&mut s); s.machine.pipe((0, 1), (600, 0)); s.machine.at(BROWSER).descriptors = s.machine.at(600).descriptors.clone() } => [0; 0],
        |s| { tracked(&mut s); s.machine.pipe((0, 1), (600, 0)); let input = s.machine.at(600).descriptors[&0]; s.machine.at(BROWSER).descriptors.insert(7, input) } => [600],
        |s| { tracked(&mut s); s.machine.start(650, BROWSER, "server"); s.machine.pipe((650, 1), (600, 0)); s.machine.at(BROWSER).descriptors = s.machine.at(600).descriptors.clone() } => [600],
        |s| { tracked(&mut s); s.machine.pipe((600, 4), (600, 3)) } => [0; 0],
        |s| { tracked(&mut s); s.machine.start(601, 600, "worker"); s.machine.pipe((601, 1), (600, 3)) } => [0; 0],
    }
    let used =
        |s: &Scene| sorted(s.decide()[0].facts.family.clone().unwrap().draining.servers.iter().map(Stat::fingerprint));
    table! { used;
        |s| { filter(&mut s); left(&mut s, 650, "master"); s.machine.connect_unix(600, 650, "/tmp/ssh") } => [650],
        |s| { filter(&mut s); left(&mut s, 650, "master"); s.machine.connect_unix(BROWSER, 650, "/tmp/ssh") } => [0; 0],
    }
}

#[test]
fn filters_that_do_not_finish_are_asked_in_the_order_in_which_data_flows() {
    fn next(scene: &Scene) -> Vec<i32> {
        let (condemned, mut later) = (Condemned::among(&scene.decide()).remove(0), scene.machine.clone());
        later.processes.retain(|_, it| !["chromium", "ended"].contains(&&*it.stat.name));
        sorted(condemned.next_to_ask(&later.view(), &condemned.family().members).iter().map(Stat::fingerprint))
    }
    let chain = |s: &mut Scene, first: &str| {
        [(600, first), (610, "gzip")].into_iter().for_each(|(raw, name)| _ = left(s, raw, name));
        s.machine.pipe((600, 1), (610, 0));
    };
    let store = |s: &mut Scene| (left(s, 650, "store").user, s.machine.connect_unix(610, 650, "/tmp/store"));
    table! { next;
        |s| { chain(&mut s, "tail") } => [600],
        |s| { chain(&mut s, "ended") } => [610],
        |s| { chain(&mut s, "tail"); s.machine.pipe((610, 1), (600, 0)) } => [600, 610],
        |s| { chain(&mut s, "tail"); store(&mut s) } => [600],
        |s| { chain(&mut s, "ended"); store(&mut s) } => [610],
        |s| { left(&mut s, 600, "tail"); left(&mut s, 610, "grep"); s.machine.pipe((600, 1), (610, 63)) } => [600],
        |s| { left(&mut s, 600, "tail").stderr = Some("/p".into()); left(&mut s, 610, "sed").refers("/p", Way::Descriptor); s.machine.file("/p").is_fifo = true } => [600],
        |s| { left(&mut s, 550, "sh"); chain(&mut s, "tail"); s.machine.at(610).stat.parent = Some(pid(550)) } => [600],
        |s| { left(&mut s, 600, "tail").stderr = Some("/p".into()); left(&mut s, 550, "sh").refers("/p", Way::Word); s.machine.start(610, 550, "sed").refers("/p", Way::Descriptor); s.machine.file("/p").is_fifo = true } => [600],
        |s| { chain(&mut s, "python"); s.machine.at(610).stat.parent = Some(pid(600)) } => [600],
        |s| { chain(&mut s, "grep"); left(&mut s, 550, "server").input = None; s.machine.pipe((550, 1), (600, 0)); [600, 610].into_iter().for_each(|it| s.machine.at(it).stat.parent = Some(pid(550))) } => [550],
        |s| { chain(&mut s, "pool"); left(&mut s, 605, "worker"); s.machine.pipe((600, 4), (605, 3)); s.machine.pipe((605, 4), (600, 3)) } => [600, 605],
        |s| { chain(&mut s, "tail"); left(&mut s, 620, "fed from outside"); s.machine.start(700, 1, "a"); s.machine.pipe((700, 1), (620, 0)) } => [600, 620],
    }
}

#[test]
fn a_late_child_has_inherited_something_that_only_a_member_had() {
    /// The browser leads a session, and is asked at tick 1000. What has a later pid is not there at the verdict.
    fn newcomers(scene: &Scene) -> Vec<i32> {
        let mut before = scene.clone();
        before.machine.processes.retain(|&raw, _| raw < 990 || raw == REAPER);
        before.machine.start(BROWSER, 1, ON_PROFILE).leads_a_session();
        let condemned = Condemned::among(&before.decide()).remove(0);
        let found = condemned.newcomers(&scene.machine.view(), &condemned.family().members, Ticks(1000)..=Ticks(1100));
        sorted(found.unwrap().iter().map(Stat::fingerprint))
    }
    let in_group = |s: &mut Scene, raw: i32| s.machine.start(raw, 1, "a").stat.group = Some(pid(BROWSER));
    let logs = |s: &mut Scene, path: &str| s.gone().start(1001, 1, "a").stderr = Some(path.into());
    table! { newcomers;
        |s| { s.machine.start(1001, BROWSER, "a"); s.machine.start(1002, 1, "b") } => [1001],
        |s| { s.machine.start(1001, BROWSER, "a"); s.launch().parts.stop.alone = true } => [0; 0],
        |s| { s.gone(); [999, 1000, 1105, 1106].into_iter().for_each(|raw| in_group(&mut s, raw)) } => [1000, 1105],
        |s| { s.gone(); in_group(&mut s, 1001); s.machine.at(1001).is_replaced = true } => [0; 0],
        |s| { s.gone(); in_group(&mut s, 600); in_group(&mut s, 1001) } => [0; 0],
        |s| { in_group(&mut s, 1001) } => [1001],
        |s| { in_group(&mut s, 1001); s.machine.at(BROWSER).is_replaced = true } => [0; 0],
        |s| { s.machine.at(BROWSER).stat.start = Ticks(1000); s.machine.start(1001, BROWSER, "a") } => [0; 0],
        |s| { logs(&mut s, "/tmp/p/log") } => [1001],
        |s| { logs(&mut s, "/tmp/log") } => [0; 0],
        |s| { logs(&mut s, "/tmp/p/log"); s.launch().parts.folders = vec![Folder::Reusable(s.machine.entry(PROFILE))] } => [0; 0],
        |s| { s.gone().start(1001, 1, ON_PROFILE).leads_a_session() } => [0; 0],
        |s| { s.machine.start(600, BROWSER, "a"); s.machine.start(1001, 1, ON_PROFILE); s.machine.start(1002, 1, "b") } => [1001],
        |s| { left(&mut s, 2000, "a") } => [2000],
        |s| { left(&mut s, 600, "tmux").leads_a_session(); s.machine.connect_unix(0, 600, "/tmp/tmux"); s.machine.start(1001, 600, "pane").mark = Some(MARK) } => [0; 0],
    }
}
