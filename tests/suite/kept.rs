//! `reaper keep`.

use crate::asked::end;
use crate::prelude::*;
use crate::strays::{STRAY_DIR, stray, temp_profile};
use crate::support::agents::{OPENCODE, alive, serve, the};
use crate::support::world::PROJECT;

const PROTECTED: &str = "keep protected none";
const BOLDEST: [&str; 6] = ["--source", "all=reap", "--min-age", "0s", "--idle-after", "0s"];

fn keep(w: &World, process: Proc) {
    w.sh(&format!("reaper keep {}", process.pid));
}

fn file(w: &World) -> PathBuf {
    w.ledger().with_file_name("kept.json")
}

#[test]
fn a_launch_is_kept_from_sweeps_and_from_end_until_that_is_undone() {
    as_each_user(|w| {
        let [kept, other] = [w.orphan("child"), w.orphan("")];
        keep(w, kept.browser.children()[0]);
        w.sweep(&BOLDEST).assert(&[PROTECTED, REAPED]);
        assert_eq!(end(w, kept.browser).all(), [PROTECTED]);
        assert!(kept.is_untouched() && other.is_gone() && stdout(&w.reaper(&["ps"])).contains("\nkept "));
        let undo = ["keep", "--undo", &kept.browser.pid.to_string()];
        assert_eq!([w.reaper(&undo), w.reaper(&undo)].map(|output| output.status.code()), [Some(0), Some(1)]);
        w.sweep(&[]).assert(&[REAPED]);
    });
}

#[test]
fn it_lasts_until_the_launch_ends_and_no_later_holder_of_the_pid_inherits_it() {
    as_each_user(|w| {
        let browser = stray(w, &temp_profile("a"), "listen");
        keep(w, browser);
        w.sweep(&BOLDEST).assert(&[PROTECTED]);
        let (newcomer, owner) = (w.reuse_pid(browser.kill(), ""), w.idler(""));
        crate::track::track(w, owner, &["--pid", &newcomer.pid.to_string()]);
        owner.kill();
        w.sweep(&BOLDEST).assert(&[REAPED, STRAY_DIR]);
    });
}

#[test]
fn a_folder_is_kept_by_its_id() {
    as_each_user(|w| {
        let profile = temp_profile("a");
        let id = w.json(&["-n"]).at(&profile)["id"].as_str().unwrap().to_owned();
        assert_eq!(w.json(&["keep", &id]).json["ids"], json!([id]));
        w.sweep(&BOLDEST).assert(&[PROTECTED]);
        w.sh(&format!("reaper keep --undo {id}"));
        w.sweep(&BOLDEST).assert(&[STRAY_DIR]);
    });
}

#[test]
fn a_live_agents_server_stays_once_that_has_died_also_under_the_service() {
    as_each_user(|w| {
        let _service = w.daemon("min_age = '0s'");
        let commands = [5001, 5002].map(|port| format!("command:{}; :", serve(port)));
        let agent = w.pretender(OPENCODE, &[&commands[0], &commands[1]]);
        let [kept, other] = [5001, 5002].map(|port| w.listener(port));
        keep(w, kept);
        agent.kill();
        w.sweep_when_rested(&BOLDEST[..2]);
        eventually("the other has gone", || !other.is_alive());
        // It becomes another launch.
        Proc::of(kept.parent().unwrap()).kill();
        w.sweep_when_rested(&BOLDEST[..2]);
        assert!(kept.is_alive());
    });
}

#[test]
fn a_crashed_jobs_browser_stays_under_the_service() {
    as_plain_user(|w| {
        let _service = w.daemon("");
        let jobs = [w.puppeteer(), w.puppeteer()].map(|job| (job.process, job.process.children()[0], job));
        w.await_driving(&[jobs[0].0, jobs[1].0]);
        keep(w, jobs[0].1);
        jobs.iter().for_each(|(job, ..)| _ = job.kill());
        eventually("the other has gone", || !jobs[1].1.is_alive());
        assert_eq!(w.json(&BOLDEST).one(|it| it["pid"] == jobs[0].1.pid)["reason"], "protected");
        assert!(jobs[0].1.is_alive());
    });
}

#[test]
fn the_end_of_a_run_leaves_it_running() {
    as_each_user(|w| {
        let script = format!("{} & {} & until [ -e /tmp/go ]; do sleep 0.05; done", serve(5001), serve(5002));
        let mut run =
            w.command("sh").args(["-c", r#"reaper run -- sh -c "$0" >/tmp/said 2>&1"#, &script]).spawn().unwrap();
        let servers = [5001, 5002].map(|port| w.listener(port));
        keep(w, servers[0]);
        write("/tmp/go", "");
        assert!(
            run.wait().unwrap().success()
                && fs::read_to_string("/tmp/said").unwrap().contains("kept with `reaper keep`")
        );
        w.reaper(&BOLDEST);
        assert_eq!(alive(&servers), [true, false]);
    });
}

#[test]
fn a_kept_run_keeps_what_it_starts_later_and_its_folder_until_that_has_ended() {
    as_each_user(|w| {
        let servers = [5001, 5002].map(serve).join(" & ");
        let script = format!("touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.05; done; {servers} & sleep 1");
        let mut run = w.reaper_command(&["run", "--isolate", "--", "sh", "-c", &script]).spawn().unwrap();
        eventually("it has begun", || exists("/tmp/began"));
        w.sh(&format!("reaper keep {}", run.id()));
        write("/tmp/go", "");
        let (server, has_its_folder) =
            (w.listener(5001), || names_in("/tmp").iter().any(|it| it.starts_with("reaper-")));
        run.wait().unwrap();
        let other = w.listener(5002);
        let _client = std::net::TcpStream::connect("127.0.0.1:5001").unwrap();
        w.sweep(&BOLDEST).assert(&[PROTECTED]);
        assert_eq!([end(w, server).all(), end(w, other).all()], [[PROTECTED]; 2]);
        assert!(stderr(&w.reaper(&["keep", "--undo", &other.pid.to_string()])).contains("a part of a run"));
        w.sweep(&BOLDEST).assert(&[PROTECTED]);
        assert!(server.is_alive() && other.is_alive() && has_its_folder());
        let _ = [server, other].map(Proc::kill);
        w.reaper(&[]);
        assert!(!has_its_folder());
    });
}

#[test]
fn a_run_that_starts_under_something_kept_leaves_its_server() {
    as_plain_user(|w| {
        let inner = format!("reaper run -- sh -c '{} & sleep 1'; touch /tmp/done; sleep 600", serve(5001));
        let script = format!("touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.05; done; {inner}");
        let run =
            w.sh(&format!("cat >/tmp/job <<'END'\n{script}\nEND\nreaper run -- sh /tmp/job >/dev/null 2>&1 & echo $!"));
        eventually("it has begun", || exists("/tmp/began"));
        w.sh(&format!("reaper keep {run}"));
        write("/tmp/go", "");
        let server = w.listener(5001);
        eventually("the inner run has ended", || exists("/tmp/done"));
        w.reaper(&BOLDEST);
        assert!(server.is_alive());
    });
}

#[test]
fn keeping_twice_loses_nothing_and_a_folder_under_the_row_is_kept_with_it() {
    as_plain_user(|w| {
        let agent = w.pretender(OPENCODE, &[&format!("command:{}; :", serve(5001)), "command:sleep 601"]);
        let (server, owner, folder) = (w.listener(5001), the("sleep 601"), private_dir("/tmp/scratch-a"));
        crate::track::track(w, owner, &["--dir", "/tmp/scratch-a"]);
        // That makes it a row.
        crate::track::track(w, agent, &["--dir", private_dir("/tmp/scratch-b").to_str().unwrap()]);
        keep(w, agent);
        [Proc::of(server.parent().unwrap()), owner].iter().for_each(|process| _ = process.kill());
        keep(w, agent);
        w.reaper(&BOLDEST);
        assert!(exists(&folder));
        agent.kill();
        w.sweep_when_rested(&BOLDEST[..2]);
        assert!(server.is_alive());
        server.kill();
        w.reaper(&[]);
        assert!(!exists(&folder));
    });
}

#[test]
fn the_end_of_a_run_leaves_a_kept_folder_inside_its_own() {
    as_each_user(|w| {
        let (owner, server) = (w.idler(""), w.idler("").pid);
        let track =
            format!("reaper track --owner {} --pid {server} --dir $(mktemp -d | tee /tmp/dir) >/tmp/id", owner.pid);
        let script = format!("{track}; touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.05; done");
        let mut run = w.reaper_command(&["run", "--isolate", "--", "sh", "-c", &script]).spawn().unwrap();
        eventually("it has begun", || exists("/tmp/began"));
        w.sh("reaper keep $(cat /tmp/id)");
        owner.kill();
        write("/tmp/go", "");
        run.wait().unwrap();
        w.reaper(&BOLDEST);
        assert!(exists(fs::read_to_string("/tmp/dir").unwrap().trim()));
    });
}

#[test]
fn a_folder_that_is_named_outlasts_its_run() {
    as_plain_user(|w| {
        let script = "echo {dir} >/tmp/dir; touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.05; done";
        let mut run = w.reaper_command(&["run", "--isolate", "--", "sh", "-c", script]).spawn().unwrap();
        eventually("it has begun", || exists("/tmp/began"));
        let folder = fs::read_to_string("/tmp/dir").unwrap().trim().to_owned();
        assert!(w.sh(&format!("reaper keep {folder}")).contains("for as long as it exists"));
        write("/tmp/go", "");
        run.wait().unwrap();
        w.sweep(&BOLDEST).assert(&[PROTECTED]);
        assert!(exists(&folder));
        w.sh(&format!("reaper keep --undo {folder}; reaper"));
        assert!(!exists(&folder));
    });
}

#[test]
fn a_folder_that_is_named_is_taken_back_only_by_its_path() {
    as_plain_user(|w| {
        let ([owner, server], folders) = ([w.idler(""), w.idler("")], ["/tmp/a", "/tmp/b"].map(private_dir));
        crate::track::track(w, owner, &["--pid", &server.pid.to_string(), "--dir", "/tmp/a", "--dir", "/tmp/b"]);
        w.sh(&format!("reaper keep /tmp/a /tmp/b; reaper keep {0}; reaper keep --undo {0}", owner.pid));
        w.sh("reaper keep --undo /tmp/a");
        let _ = [owner, server].map(Proc::kill);
        w.sweep(&BOLDEST).assert(&[PROTECTED]);
        w.sh("reaper keep --undo /tmp/b; reaper");
        assert!(!folders.iter().any(exists));
    });
}

#[test]
fn undoing_a_run_takes_back_what_it_has_started_since() {
    as_plain_user(|w| {
        let script = format!("touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.05; done; {} & sleep 1", serve(5001));
        let mut run = w.reaper_command(&["run", "--", "sh", "-c", &script]).spawn().unwrap();
        eventually("it has begun", || exists("/tmp/began"));
        w.sh(&format!("reaper keep {}", run.id()));
        write("/tmp/go", "");
        let server = w.listener(5001);
        run.wait().unwrap();
        w.sh(&format!("reaper keep --undo {}", w.json(&["-n"]).one(|_| true)["id"].as_str().unwrap()));
        assert_eq!(w.json(&[]).assert(&[REAPED]).one(|_| true)["program"], "python3 serve.py :5001");
        assert!(!server.is_alive());
    });
}

#[test]
fn a_folder_stays_kept_when_another_source_lists_it() {
    as_plain_user(|w| {
        let (service, job) = (w.daemon(""), w.puppeteer());
        w.await_driving(&[job.process]);
        service.stop();
        let profile = w.json(&["-n"]).one(|_| true)["dir"].as_str().unwrap().to_owned();
        job.process.family().iter().for_each(|process| _ = process.kill());
        eventually("its helpers have gone", || running("/usr/lib/chromium").is_empty());
        assert!(w.sh(&format!("reaper keep --json {profile}")).contains("witnessed-"));
        let unwitnessed = [&BOLDEST[..], &["--source", "witnessed=off"]].concat();
        assert_eq!(w.json(&unwitnessed).at(Path::new(&profile))["reason"], "protected");
        w.sh(&format!("reaper keep --source witnessed=off --undo {profile}"));
        w.reaper(&unwitnessed);
        assert!(!exists(&profile));
    });
}

#[test]
fn a_service_with_another_state_folder_hears_of_it() {
    as_plain_user(|w| {
        let leaks = [w.orphan(""), w.orphan("")];
        w.sh(&format!("XDG_STATE_HOME=~/elsewhere reaper keep {}", leaks[0].browser.pid));
        keep(w, leaks[1].browser);
        w.sh("reaper; XDG_STATE_HOME=~/elsewhere reaper");
        assert!(leaks.iter().all(Leak::is_untouched));
    });
}

#[test]
fn a_file_that_cannot_be_read_may_keep_anything() {
    as_plain_user(|w| {
        let leak = w.orphan("");
        private_dir(file(w).parent().unwrap());
        for content in ["", "{\"version\": 1, \"kept\": [{}]}", "{\"version\": 2, \"kept\": []}"] {
            write(file(w), content);
            let (report, keeping) = (w.sweep(&[]), w.reaper(&["keep", &leak.browser.pid.to_string()]));
            assert!(
                report.assert(&["refuse unknown none"]).to_string().contains("kept.json")
                    && stderr(&keeping).contains("kept.json")
            );
            assert!(
                end(w, leak.browser).code == 1
                    && fs::read_to_string(file(w)).unwrap() == content
                    && leak.is_untouched()
            );
        }
        fs::remove_file(file(w)).unwrap();
        w.sweep(&[]).assert(&[REAPED]);
    });
}

#[test]
fn a_file_of_version_1_is_read_whole() {
    as_plain_user(|w| {
        let (leak, profile) = (w.orphan(""), temp_profile("a"));
        let mut stored: Value =
            serde_json::from_slice(&fs::read(format!("{PROJECT}/tests/fixtures/kept-1.json")).unwrap()).unwrap();
        stored["kept"][0]["ns"] = json!(namespace());
        stored["kept"][0]["processes"][0] = json!({"pid": leak.browser.pid, "start_time": leak.browser.start});
        (stored["kept"][1]["id"], stored["kept"][1]["path"]) =
            (w.json(&["-n"]).at(&profile)["id"].clone(), json!(profile));
        write(
            private_dir(file(w).parent().unwrap()).join("kept.json"),
            format!("\u{feff}{stored:#}").replace('\n', "\r\n"),
        );
        w.sweep(&BOLDEST).assert(&[PROTECTED; 2]);
    });
}
