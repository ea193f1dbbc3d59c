//! What the service makes of who starts a browser, who uses it, and how its owner ends.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::prelude::*;
use crate::support::daemon::Daemon;

/// A job that runs each line that it is given. `launch` starts a stand-in, and `drive` connects to it.
const JOB: &str = "
import os, random, signal, socket, subprocess, sys, time
for asked in signal.SIGINT, signal.SIGHUP: signal.signal(asked, signal.SIG_DFL)
def profile(): name = '/tmp/puppeteer_dev_chrome_profile-%06d' % random.randrange(10**6); os.mkdir(name); return name
def launch(folder, flags=['--headless'], listen='listen', stdin=subprocess.DEVNULL, **options):
    global browser, port
    browser = subprocess.Popen(['/run/bin/as/chromium', '--remote-debugging-port=0', '--user-data-dir=' + folder, *flags],
        env={'STANDIN_HABITS': 'attached,' + listen}, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **options)
    browser.stdout.readline()
    port = int(open(folder + '/DevToolsActivePort').readline())
    return '%d %d %s' % (browser.pid, port, folder)
def drive(): global link; link = socket.create_connection(('127.0.0.1', port))
def fork():
    child = os.fork()
    if not child: signal.signal(signal.SIGUSR1, lambda *_: link.close())
    if not child: time.sleep(600)
    return child
for line in sys.stdin: print(eval(line), flush=True)
";

pub struct Job {
    pub process: Proc,
    pub child: Child,
    output: BufReader<ChildStdout>,
}

pub struct Browser {
    pub process: Proc,
    pub port: String,
    pub profile: PathBuf,
}

impl Job {
    pub fn command(w: &World, wrapper: &[&str]) -> Command {
        w.standin("chromium", "");
        let mut command = w.command("env");
        command.args(wrapper).args(["python3", "-c", "import os; exec(os.environ['SCRIPT'])"]).env("SCRIPT", JOB);
        command
    }

    pub fn of(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut job =
            Self { process: Proc::of(child.id()), output: BufReader::new(child.stdout.take().unwrap()), child };
        job.process = Proc::of(job.eval("os.getpid()").parse::<i32>().unwrap());
        job
    }

    pub fn start(w: &World) -> Self {
        Self::of(&mut Self::command(w, &[]))
    }

    /// One that the service has seen start a browser and drive it.
    pub fn witnessed(w: &World) -> (Self, Browser) {
        let mut job = Self::start(w);
        let browser = job.drive(w, "launch(profile())");
        (job, browser)
    }

    pub fn eval(&mut self, code: &str) -> String {
        let mut answer = String::new();
        writeln!(self.child.stdin.as_ref().unwrap(), "{code}")
            .and_then(|()| self.output.read_line(&mut answer))
            .unwrap();
        answer.trim().to_owned()
    }

    pub fn launch(&mut self, call: &str) -> Browser {
        let answer = self.eval(call);
        let [pid, port, profile] = answer.split(' ').collect::<Vec<_>>()[..] else { panic!("{answer}") };
        Browser { process: Proc::of(pid.parse::<i32>().unwrap()), port: port.to_owned(), profile: profile.into() }
    }

    pub fn drive(&mut self, w: &World, call: &str) -> Browser {
        let browser = self.launch(call);
        self.eval("drive()");
        browser.await_note(w, |it| it["hold"] == "connected" || it["hold"] == "drives");
        browser
    }

    /// Ends it by this expression, and collects it at once, as a shell does.
    pub fn end(mut self, code: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{code}").unwrap();
        self.child.wait().unwrap();
    }

    pub fn crash(self) {
        self.end("os.kill(os.getpid(), signal.SIGKILL)");
    }
}

impl Browser {
    #[track_caller]
    pub fn await_note(&self, w: &World, holds: impl Fn(&Value) -> bool) {
        let is_noted = || w.sightings().iter().any(|it| it["process"]["pid"] == self.process.pid && holds(it));
        eventually("the service has noted it", is_noted);
    }

    #[track_caller]
    pub fn await_gone(&self) {
        eventually("the browser and its profile are gone", || !self.process.is_alive() && !exists(&self.profile));
    }

    /// Once the service has stored its owner's end, if it ever will, a sweep does what the service's would.
    #[track_caller]
    pub fn assert_spared(&self, w: &World) -> Report {
        let is_open = |it: &Value| it["process"]["pid"] == self.process.pid && it["owner"]["exit"].is_null();
        eventually("the owner's end is noted", || !w.sightings().iter().any(is_open));
        let report = w.json(&[]);
        assert!(self.process.is_alive() && exists(&self.profile), "{report}");
        report
    }
}

#[test]
fn a_signal_or_a_failure_is_a_crash_and_a_clean_exit_is_not() {
    as_each_user(|w| {
        let daemon = w.daemon("");
        for (end, words) in [("os.abort()", "was ended by signal 6"), ("1 / 0", "exited with 1")] {
            let (job, browser) = Job::witnessed(w);
            let listed = w.json(&["--dry-run"]);
            listed.assert(&["keep owner_alive none"]);
            assert_eq!(listed.at(&browser.profile)["source"], "witnessed");
            job.end(end);
            browser.await_gone();
            eventually("the journal says how", || daemon.log().contains(words));
        }
        let (job, browser) = Job::witnessed(w);
        job.end("os._exit(0)");
        assert_eq!(browser.assert_spared(w).at(&browser.profile)["source"], "strays");
        // What can no longer be reached needs no crash.
        browser.process.kill();
        browser.await_gone();
    });
}

#[test]
fn a_browser_that_its_starter_never_drove_or_has_let_go_of_is_spared() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        let mut job = Job::start(w);
        let never = job.launch("launch(profile(), stdin=subprocess.PIPE)");
        let handed_on = job.drive(w, "launch(profile())");
        job.eval("link.close()");
        handed_on.await_note(w, |it| it["hold"]["let_go"].is_u64());
        std::thread::sleep(Duration::from_millis(600));
        let driven = job.drive(w, "launch(profile())");
        job.crash();
        driven.await_gone();
        never.assert_spared(w);
        handed_on.assert_spared(w);
    });
}

#[test]
fn a_browser_that_another_has_used_is_spared_however_briefly() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        let mut jobs = [0; 3].map(|_| Job::witnessed(w));
        let [(_, lasting), (_, brief), (_, of_bob)] = &mut jobs;
        let clients = [w.client(&[], &lasting.port, ""), World::of("bob").client(&[], &of_bob.port, "")];
        drop(std::net::TcpStream::connect(format!("127.0.0.1:{}", brief.port)).unwrap());
        jobs.iter().for_each(|(_, browser)| browser.await_note(w, |it| it["is_shared"] == true));
        clients.into_iter().for_each(|client| _ = client.kill());
        for (job, browser) in jobs {
            job.crash();
            browser.assert_spared(w);
        }
    });
}

#[test]
fn a_forked_heir_keeps_the_browser_for_as_long_as_it_lives() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        let (mut job, browser) = Job::witnessed(w);
        let heir = Proc::of(job.eval("fork()").parse::<i32>().unwrap());
        job.crash();
        browser.assert_spared(w).assert(&["keep holder_alive none"]);
        heir.signal(Signal::SIGUSR1);
        eventually("it has hung up", || !w.sh("ss -tn state established").contains(&browser.port));
        browser.assert_spared(w).assert(&["keep holder_alive none"]);
        heir.kill();
        browser.await_gone();
    });
}

#[test]
fn a_worker_that_was_seen_using_it_keeps_it_between_its_connections() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        let (mut job, browser) = Job::witnessed(w);
        let worker = format!(
            "exec 3<>/dev/tcp/127.0.0.1/{}; until [ -e ~/hang-up ]; do read -t .01 -u 3; done; exec sleep 600 3>&-",
            browser.port
        );
        let worker =
            Proc::of(job.eval(&format!("subprocess.Popen(['bash', '-c', '{worker}']).pid")).parse::<i32>().unwrap());
        browser.await_note(w, |it| it["heirs"][0]["pid"] == worker.pid);
        write(w.home.join("hang-up"), "");
        eventually("it has hung up", || worker.command_line().starts_with("sleep"));
        job.crash();
        browser.assert_spared(w).assert(&["keep holder_alive none"]);
        worker.kill();
        browser.await_gone();
    });
}

#[test]
fn a_loop_whose_task_was_seen_using_it_keeps_it_between_tasks() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        let (mut job, browser) = Job::witnessed(w);
        let task = format!("(exec 3<>/dev/tcp/127.0.0.1/{}; exec sleep 600); read -t 600 <> <(:)", browser.port);
        let batch =
            Proc::of(job.eval(&format!("subprocess.Popen(['bash', '-c', '{task}']).pid")).parse::<i32>().unwrap());
        browser.await_note(w, |it| it["heirs"].as_array().unwrap().len() == 2);
        batch.children()[0].kill();
        job.crash();
        browser.assert_spared(w).assert(&["keep holder_alive none"]);
        batch.kill();
        browser.await_gone();
    });
}

#[test]
fn a_folder_outlasts_playwrights_engine_while_the_job_above_that_lives() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        let mut command =
            Job::command(w, &["bash", "-c", "(exec -a run-driver python3 \"${@:2}\"); exec sleep 600 >&-", "-"]);
        let mut engine = Job::of(command.env("PYTHONHOME", "/usr"));
        let (job, browser) = (Proc::of(engine.child.id()), engine.drive(w, "launch(profile())"));
        engine.eval("(browser.kill(), os._exit(0))");
        eventually("the engine has gone", || job.command_line().starts_with("sleep"));
        browser.await_note(w, |it| it["owner"]["exit"] == "quiet");
        w.sweep(&[]).assert(&["keep holder_alive none"]);
        job.kill();
        browser.await_gone();
    });
}

#[test]
fn artifacts_that_another_live_job_could_have_made_at_that_moment_stay_until_it_has_gone() {
    as_plain_user(|w| {
        let (_daemon, server) = (w.daemon(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let (artifacts, profile) = ("/tmp/playwright-artifacts-Ab12Cd", "/tmp/playwright_chromiumdev_profile-Ef34Gh");
        let connects = format!("net.connect({}, '127.0.0.1')", server.local_addr().unwrap().port());
        let launches = "child_process.spawn('/run/bin/as/chromium', ['--remote-debugging-port=0'], {env: {STANDIN_HABITS: 'attached'}})";
        for (act, is_spared) in [(&*connects, true), (launches, true), ("child_process.spawn('cat')", false)] {
            let script = format!("console.log(process.pid); process.on('SIGHUP', () => {act}); setInterval(Date, 1e3)");
            let (other, mut job) = (Proc::announced_by(w.tool("node").args(["-e", &script])), Job::start(w));
            let browser =
                job.drive(w, &format!("launch((os.mkdir({artifacts:?}), os.mkdir({profile:?}), {profile:?})[2])"));
            browser.await_note(w, |it| it["folders"][1]["path"] == artifacts);
            other.signal(Signal::SIGHUP);
            eventually("the other job has acted", || !other.children().is_empty() || w.sh("ss -tnp").contains("node"));
            job.crash();
            browser.await_gone();
            w.json(&["--source", "strays=reap", "--min-age", "0s"]);
            assert_eq!(exists(artifacts), is_spared, "{act}");
            other.family().into_iter().for_each(|process| _ = process.kill());
            w.json(&[]);
            assert!(!exists(artifacts), "{act}");
        }
    });
}

#[test]
fn a_profile_that_the_user_named_or_that_is_older_than_the_job_stays() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        let older = private_dir("/tmp/puppeteer_dev_chrome_profile-Ab12Cd");
        std::thread::sleep(Duration::from_millis(300));
        let mut job = Job::start(w);
        for profile in
            [older, private_dir("/tmp/mine"), private_dir(w.home.join("puppeteer_dev_chrome_profile-Ab12Cd"))]
        {
            let browser = job.drive(w, &format!("launch({profile:?})"));
            std::mem::replace(&mut job, Job::start(w)).crash();
            eventually("the browser is gone", || !browser.process.is_alive());
            w.json(&[]);
            assert!(exists(profile.join("DevToolsActivePort")));
        }
    });
}

#[test]
fn a_window_a_protected_port_and_a_folder_in_use_are_spared() {
    as_plain_user(|w| {
        let _daemon = w.daemon("protect.ports = [9001]");
        let mut job = Job::start(w);
        let windowed = job.drive(w, "launch(profile(), [])");
        job.eval("globals().update(first=link)");
        let profile = job.eval("profile()");
        write(format!("{profile}/DevToolsActivePort"), "9001");
        let protected = job.drive(w, &format!("launch('{profile}', listen='listen=127.0.0.1:9001')"));
        job.eval("globals().update(second=link)");
        let used = job.drive(w, "launch(profile())");
        let user = w.idler(&format!("cd={}", used.profile.display()));
        job.crash();
        eventually("the browser is gone", || !used.process.is_alive());
        assert_eq!(said(windowed.assert_spared(w).at(&windowed.profile)), "keep visible none");
        assert_eq!(said(protected.assert_spared(w).at(&protected.profile)), "keep protected none");
        assert!(exists(&used.profile) && user.is_alive());
    });
}

#[test]
fn a_job_that_crashes_in_a_terminal_leaves_nothing_there() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        w.standin("chromium", "");
        let script = JOB.replace("for line in sys.stdin: print(eval(line), flush=True)", "")
            + "started = launch(profile(), stdin=None); drive(); open('/tmp/job', 'w').write('%d %s' % (os.getpid(), started)); time.sleep(600)";
        write(w.home.join("job.py"), script);
        w.sh("tmux new -d 'python3 ~/job.py; sleep 600'");
        eventually("it is up", || fs::read_to_string("/tmp/job").is_ok_and(|line| !line.is_empty()));
        let line = fs::read_to_string("/tmp/job").unwrap();
        let words: Vec<&str> = line.split(' ').collect();
        let [owner, process] = [words[0], words[1]].map(|pid| Proc::of(pid.parse::<i32>().unwrap()));
        assert!(fs::read_link(format!("/proc/{}/fd/0", process.pid)).unwrap().starts_with("/dev/pts"));
        w.await_driving(&[owner]);
        owner.kill();
        Browser { process, port: String::new(), profile: words[3].into() }.await_gone();
        assert_eq!(running("sleep 600").iter().filter(|it| it.command_line().starts_with("sleep")).count(), 1);
    });
}

#[test]
fn a_driver_that_its_job_stops_leaves_the_verdict_to_how_that_job_ends() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        for (options, stop, end, is_spared) in [
            ("", Signal::SIGTERM, "os._exit(0)", true),
            ("", Signal::SIGTERM, "os._exit(1)", false),
            ("", Signal::SIGINT, "os._exit(0)", true),
            ("", Signal::SIGINT, "os._exit(1)", false),
            ("", Signal::SIGHUP, "os._exit(0)", true),
            ("", Signal::SIGKILL, "", false),
            (DETACHED, Signal::SIGKILL, "os._exit(0)", true),
            (DETACHED, Signal::SIGKILL, "os._exit(1)", false),
            ("['--headless', '--remote-debugging-port=9222']", Signal::SIGKILL, "os._exit(0)", true),
        ] {
            let mut job = Job::start(w);
            start_a_driver(&mut job);
            let (driver, browser) = open_a_session(w, &mut job, options);
            driver.signal(stop);
            eventually("the driver is gone", || !driver.is_alive());
            if !end.is_empty() {
                browser.await_note(w, |it| it["owner"]["process"]["pid"] == job.process.pid);
                job.end(end);
            }
            if is_spared { drop(browser.assert_spared(w)) } else { browser.await_gone() }
        }
    });
}

#[test]
fn a_job_that_outlives_a_ctrl_c_keeps_its_browsers_profile_until_it_ends() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        let mut job = Job::start(w);
        start_a_driver(&mut job);
        let (driver, browser) = open_a_session(w, &mut job, "");
        driver.signal(Signal::SIGINT);
        browser.process.kill();
        browser.await_note(w, |it| it["owner"]["process"]["pid"] == job.process.pid);
        let report = w.json(&[]);
        assert!(exists(&browser.profile), "{report}");
        job.end("os._exit(0)");
        browser.await_gone();
    });
}

#[test]
fn a_driver_whose_job_is_not_known_may_be_stopped_without_its_browser() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        for (options, stop, is_spared) in
            [("", Signal::SIGTERM, true), (DETACHED, Signal::SIGKILL, true), ("", Signal::SIGKILL, false)]
        {
            let script = format!("{} \"${{@:2}}\"; :", driver_program());
            let mut driver = Job::of(&mut Job::command(w, &["bash", "-c", &script, "-"]));
            let browser = driver.drive(w, &format!("launch(profile(), {options})"));
            driver.process.signal(stop);
            if is_spared { drop(browser.assert_spared(w)) } else { browser.await_gone() }
        }
    });
}

#[test]
fn a_driver_that_its_starter_only_asked_whether_it_is_up_is_spared() {
    as_plain_user(|w| {
        let daemon = w.daemon("");
        let mut job = Job::start(w);
        let driver = start_a_driver(&mut job);
        job.eval("globals().update(first=link)");
        daemon.reload();
        let own = job.drive(w, "launch(profile())");
        job.crash();
        own.await_gone();
        w.json(&[]);
        assert!(driver.is_alive());
    });
}

pub const DETACHED: &str = "start_new_session=True";

fn driver_program() -> &'static str {
    process::alias("/usr/bin/python3", Path::new("/run/bin/python/chromedriver"));
    "/run/bin/python/chromedriver"
}

/// For a job to evaluate, so that its driver evaluates `code`.
pub fn ask(code: &str) -> String {
    format!("(print({code:?}, file=driver.stdin), driver.stdout.readline().strip())[1]")
}

/// The driver is a second job, under that name, with a port of its own. It outlasts its input.
fn start_a_driver(job: &mut Job) -> Proc {
    start_a_driver_at(job, 0, "")
}

pub fn start_a_driver_at(job: &mut Job, port: u16, options: &str) -> Proc {
    let command = format!("[{:?}, '-c', os.environ['SCRIPT'] + 'time.sleep(600)']", driver_program());
    job.eval(&format!(
        "globals().update(driver=subprocess.Popen({command}, stdin=-1, stdout=-1, text=True, bufsize=1, {options}))"
    ));
    let port = job.eval(&ask(&format!(
        "(globals().update(own=socket.create_server(('127.0.0.1', {port}))), own.getsockname()[1])[1]"
    )));
    job.eval(&format!("(globals().update(port={port}), drive())"));
    Proc::of(job.eval("driver.pid").parse::<i32>().unwrap())
}

pub fn open_a_session(w: &World, job: &mut Job, options: &str) -> (Proc, Browser) {
    let browser = job.launch(&ask(&format!("launch(profile(), {options})")));
    job.eval(&ask("drive()"));
    let driver = Proc::of(browser.process.parent().unwrap());
    w.await_driving(&[job.process, driver]);
    (driver, browser)
}

#[test]
fn a_worker_that_was_given_the_port_keeps_it_before_it_connects() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        for has_a_driver in [false, true] {
            let mut job = Job::start(w);
            let browser = match has_a_driver.then(|| start_a_driver(&mut job)) {
                Some(_) => open_a_session(w, &mut job, "").1,
                None => job.drive(w, "launch(profile())"),
            };
            let [worker, other] = ["", "0"].map(|digit| {
                let words = format!("['ws://127.0.0.1:{}{digit}/', '600']", browser.port);
                Proc::of(
                    job.eval(&format!("subprocess.Popen({words}, executable='sleep').pid")).parse::<i32>().unwrap(),
                )
            });
            job.crash();
            browser.await_note(w, |it| it["heirs"][0]["pid"] == worker.pid);
            let report = w.json(&[]);
            assert!(browser.process.is_alive(), "{report}");
            worker.kill();
            browser.await_gone();
            assert!(other.is_alive());
        }
    });
}

#[test]
fn a_worker_whose_brief_use_looks_like_its_owners_polling_keeps_it() {
    as_plain_user(|w| {
        let _daemon = w.daemon("");
        let mut job = Job::start(w);
        let browser = job.launch("launch(profile())");
        std::thread::sleep(Duration::from_millis(20));
        let worker = Proc::of(job.eval("fork()").parse::<i32>().unwrap());
        drop(std::net::TcpStream::connect(format!("127.0.0.1:{}", browser.port)).unwrap());
        job.eval("drive()");
        browser.await_note(w, |it| it["hold"] == "connected");
        job.crash();
        browser.assert_spared(w).assert(&["keep holder_alive none"]);
        worker.kill();
        browser.await_gone();
    });
}

#[test]
fn each_users_job_is_witnessed_under_all_users() {
    as_root(|w| {
        let users = [World::of("ada"), World::of("bob")];
        let daemon = Daemon::start(&mut w.reaper_command(&["daemon", "--all-users"]));
        let has_no_worker = || daemon.process.children().is_empty();
        eventually("every worker has left", has_no_worker);
        let [(first, crashed), (second, healthy)] = users.each_ref().map(Job::witnessed);
        first.crash();
        crashed.await_gone();
        assert!(healthy.process.is_alive());
        second.crash();
        healthy.await_gone();
        eventually("every worker has left again", has_no_worker);
    });
}

#[test]
fn an_old_set_up_gets_no_surprise() {
    as_plain_user(|w| {
        let daemon = w.daemon("sources.witnessed = 'report'");
        let (job, browser) = Job::witnessed(w);
        job.crash();
        browser.await_note(w, |it| it["owner"]["exit"]["signal"] == 9);
        daemon.stop();
        let leftover = crate::strays::stray(w, &private_dir(w.home.join("mine")), "");
        let home = private_dir(w.hermes()).display().to_string();
        let outcomes = |config: &str, flags: &str| {
            w.configure(&format!("idle_after = '0s'\n{config}"));
            let report = w.json(&[&["--dry-run"][..], &flags.split_whitespace().collect::<Vec<_>>()].concat());
            let outcome = |source: &str| {
                report.launches().iter().find(|it| it["source"] == source).map(|it| it["outcome"].clone())
            };
            json!(["witnessed", "leftovers"].map(outcome))
        };
        for (config, flags, expected) in [
            ("", "", json!(["planned", "reported"])),
            ("sources.strays = 'reap'", "", json!(["planned", "reported"])),
            ("sources.strays = 'report'", "", json!(["reported", "reported"])),
            ("", "--source strays=report", json!(["reported", "reported"])),
            ("sources.strays = 'off'", "", json!([null, null])),
            ("homes = ['~/.hermes']", "", json!(["reported", "reported"])),
            ("", &format!("--home {home}"), json!(["reported", "reported"])),
            ("homes = ['~/.hermes']\nsources.witnessed = 'reap'", "", json!(["planned", "reported"])),
            ("sources.strays = 'off'", "--source leftovers=reap", json!([null, "planned"])),
            ("homes = ['~/.hermes']", "--source all=reap", json!(["planned", "planned"])),
            ("", "--source witnessed=off --source all=reap", json!([null, "planned"])),
            ("sources.all = 'off'", "--source witnessed=report", json!(["reported", null])),
        ] {
            assert_eq!(outcomes(config, flags), expected, "{config} {flags}");
        }
        // What `strays` removed before, it still does.
        w.configure("homes = ['~/.hermes']\nmin_age = '0s'\nsources.strays = 'reap'");
        assert_eq!(said(w.sweep(&[]).at(&browser.profile)), "reap stray reaped");
        assert!(leftover.is_alive());
    });
}
