//! `reaper end`: what a person's word lifts, and what it does not.

use std::io::{Read, Write};
use std::process::{Child, Output, Stdio};

use crate::prelude::*;
use crate::strays::{profile_at, stray, temp_profile};
use crate::support::agents::{OPENCODE, alive, serve, the};
use crate::support::daemon::{journal, journald};
use crate::track::{records, track};

const ENDED: &str = "reap asked reaped";
const PROTECTED: &str = "keep protected none";

pub fn end(w: &World, process: Proc) -> Report {
    w.json(&["end", "--yes", &process.pid.to_string()])
}

/// A `reaper end` whose question stands.
struct Question(Child);

impl Question {
    fn about(w: &World, what: impl ToString) -> Self {
        let mut command = w.reaper_command(&["end", &what.to_string()]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut asked = [0; 16];
        child.stderr.as_mut().unwrap().read_exact(&mut asked).unwrap();
        assert_eq!(&asked, b"Go ahead? [y/N] ");
        Self(child)
    }

    fn answer(mut self, answer: &str) -> Output {
        self.0.stdin.take().unwrap().write_all(answer.as_bytes()).unwrap();
        self.0.wait_with_output().unwrap()
    }
}

#[test]
fn it_shows_what_would_go_and_only_a_yes_ends_it() {
    as_each_user(|w| {
        journald();
        let profile = temp_profile("a");
        let (browser, neighbour) = (w.chromium(&profile), stray(w, &temp_profile("b"), "listen"));
        for answer in ["", "\n", "n\n", "yesterday\n"] {
            let output = Question::about(w, browser.pid).answer(answer);
            assert!(stdout(&output).contains(&format!("- deletes {}", profile.display())), "{output:?}");
            assert!(output.status.code() == Some(1) && browser.is_alive());
        }
        let family = browser.family();
        let output = Question::about(w, profile.display()).answer("Y\r\n");
        assert!(output.status.success() && stdout(&output).contains("Reaped 1 browser: "), "{output:?}");
        assert!(
            !alive(&family).contains(&true) && !exists(profile) && neighbour.is_alive() && exists(temp_profile("b"))
        );
        let fields = ["REAPER_REASON", "REAPER_OWNER"].map(|field| journal("REAPER_EVENT=reaped")[0][field].clone());
        assert_eq!(fields, ["asked", "parent, dead"]);
    });
}

#[test]
fn an_owner_a_client_and_a_wait_are_lifted_and_named() {
    as_each_user(|w| {
        let leak = w.launch("listen,stubborn");
        let client = w.idler(&format!("connect=127.0.0.1:{}", devtools_port(&leak.dir)));
        let output = w.reaper(&["end", "-y", "--grace", "600ms", &leak.browser.pid.to_string()]);
        let shown = stdout(&output);
        assert!(
            shown.contains("mind: its owner idler") && shown.contains(&format!("mind: idler (pid {})", client.pid)),
            "{shown}"
        );
        assert!(output.status.success() && leak.is_gone() && client.is_alive() && leak.owner.is_alive(), "{shown}");
    });
}

#[test]
fn a_named_profile_stays() {
    as_each_user(|w| {
        for profile in [profile_at(w.home.join("work")), profile_at("/tmp/my-profile")] {
            let browser = w.chromium(&profile);
            let shown = stdout(&w.reaper(&["end", "--yes", profile.to_str().unwrap()]));
            assert!(shown.contains(&format!("- leaves {}", profile.display())), "{shown}");
            assert!(!browser.is_alive() && exists(profile.join("Default/Cookies")));
        }
    });
}

#[test]
fn a_row_goes_alone_and_a_job_with_its_browser() {
    as_each_user(|w| {
        let agent = w.pretender(OPENCODE, &[&format!("command:{}", serve(5001))]);
        w.sh(&format!("reaper run -- sh -c '{} & {} & sleep 600' >/dev/null 2>&1 &", serve(5002), serve(5003)));
        let [first, second, third] = [5001, 5002, 5003].map(|port| w.listener(port));
        for server in [first, second] {
            assert_eq!(end(w, server).assert(&[ENDED]).launches()[0]["proof"]["asked"], 1);
        }
        assert_eq!(alive(&[first, second, third, agent, the("sleep 600")]), [false, false, true, true, true]);

        let (job, mut other) = (w.selenium(), w.selenium());
        let (family, folders) = (job.process.family(), names_in("/tmp").len());
        let pids = family.iter().map(|it| it.pid.to_string()).take(3).collect::<Vec<_>>();
        w.json(&["end", "--yes", &pids[0], &pids[1], &pids[2]]).assert(&[ENDED]);
        assert!(!alive(&family).contains(&true) && names_in("/tmp").len() < folders);
        other.assert_works();
    });
}

#[test]
fn what_is_not_listed_is_not_ended_and_nor_is_anything_beside_it() {
    as_each_user(|w| {
        let (listed, unlisted, others) = (w.orphan(""), w.idler(""), World::of("bob").idler(""));
        write("/tmp/data/file", "");
        for what in [
            unlisted.pid.to_string(),
            others.pid.to_string(),
            "1".into(),
            "/tmp/data".into(),
            "/tmp".into(),
            "/".into(),
        ] {
            let output = w.reaper(&["end", "--yes", &listed.browser.pid.to_string(), &what]);
            assert!(output.status.code() == Some(1) && stderr(&output).contains("lists nothing"), "{output:?}");
        }
        assert_eq!(w.reaper(&["--dry-run", "end", "--yes", &listed.browser.pid.to_string()]).status.code(), Some(2));
        assert!(listed.is_untouched() && unlisted.is_alive() && others.is_alive() && exists("/tmp/data/file"));
    });
}

#[test]
fn no_id_typo_or_inner_path_names_the_folder_around_it() {
    as_plain_user(|w| {
        let ([owner, server, other], folder) = ([(); 3].map(|()| w.idler("")), private_dir("/tmp/a"));
        track(w, owner, &["--pid", &server.pid.to_string(), "--dir", "/tmp/a"]);
        let id = track(w, owner, &["--pid", &other.pid.to_string()]);
        let end = |what: &str| w.reaper_command(&["end", "--yes", what]).current_dir(&folder).output().unwrap();
        private_dir(folder.join("inner"));
        assert_eq!(["typo", "inner", &id].map(|it| end(it).status.code()), [Some(1), Some(1), Some(0)]);
        assert_eq!(alive(&[server, other]), [true, false]);
    });
}

#[test]
fn identity_still_holds() {
    as_each_user(|w| {
        let (unprinted, foreign) = (w.orphan(""), w.orphan(""));
        unprinted.set("start_time", Value::Null);
        foreign.set("ns", format!("1:{}", namespace().split_once(':').unwrap().1));
        let mismatched = Leak::record(&w.hermes(), w.dead(), w.idler(""), ephemeral_dir(&w.hermes(), w.dead()));
        for (leak, said) in [(unprinted, "no_fingerprint"), (foreign, "foreign"), (mismatched, "argv_mismatch")] {
            let report = w.json(&["end", "--yes", leak.record.to_str().unwrap()]);
            assert_eq!((report.all(), report.code), (vec![format!("refuse {said} none")], 1));
            assert!(leak.is_untouched());
        }
    });
}

#[test]
fn protection_still_holds_also_inside_and_around_a_row() {
    as_each_user(|w| {
        w.configure("protect.ports = [9001]\nprotect.paths = ['~/precious']");
        let on_port =
            w.scripted_orphan("STANDIN_HABITS=attached,listen=127.0.0.1:9001 standin >/dev/null & echo $$; wait");
        let commands =
            [format!("command:REAPER_KEEP=1 {}; :", serve(5001)), format!("command:cd ~/precious; {}", serve(5002))];
        private_dir(w.home.join("precious"));
        let agent = w.pretender(OPENCODE, &[&commands[0], &commands[1]]);
        let servers = [9001, 5001, 5002].map(|port| w.listener(port));
        let shell = Proc::of(servers[1].parent().unwrap());
        for process in [on_port.browser, servers[0], servers[1], shell, servers[2]] {
            assert_eq!(end(w, process).all(), [PROTECTED], "{}", process.command_line());
        }
        let said = w.sh("reaper run -- sh -c 'reaper end --yes $$ || echo spared'");
        assert!(said.contains("reaper itself runs inside it") && said.ends_with("spared\n"), "{said}");
        assert!(on_port.is_untouched() && !alive(&[&servers[..], &[agent, shell]].concat()).contains(&false));
    });
}

#[test]
fn a_runs_command_that_asks_to_be_kept_stays_and_a_part_of_a_run_is_named_as_one() {
    as_plain_user(|w| {
        w.sh(&format!("REAPER_KEEP=1 reaper run -- {} >/dev/null 2>&1 &", serve(5001)));
        w.sh(&format!("reaper run -- sh -c '{} & {}; :' >/dev/null 2>&1 &", serve(5002), serve(5003)));
        let servers = [5001, 5002, 5003].map(|port| w.listener(port));
        assert_eq!(end(w, servers[0]).all(), [PROTECTED]);
        assert!(stdout(&Question::about(w, servers[2].pid).answer("n\n")).contains("all of the run goes"));
        assert_eq!(alive(&servers), [true; 3]);
    });
}

#[test]
fn what_serves_something_protected_stays() {
    as_plain_user(|w| {
        let connect = |leak: &Leak| format!("connect=127.0.0.1:{}", devtools_port(&leak.dir));
        let leaks = [w.orphan("listen"), w.orphan("listen"), w.orphan("listen")];
        w.configure("protect.ports = [9001]");
        w.idler(&format!("{},listen=127.0.0.1:9001", connect(&leaks[2])));
        Proc::announced_by(w.standin("idler", &connect(&leaks[0])).env("REAPER_KEEP", "1"));
        let client = w.idler(&connect(&leaks[1]));
        track(w, w.idler(""), &["--pid", &client.pid.to_string()]);
        w.sh(&format!("reaper keep {}", client.pid));
        for leak in &leaks {
            assert!(end(w, leak.browser).all() == [PROTECTED] && leak.is_untouched());
        }
    });
}

#[test]
fn a_folder_that_an_outsider_uses_and_anothers_cloud_session_stay() {
    as_each_user(|w| {
        let profile = temp_profile("a");
        let shell = w.idler(&format!("cd={}", profile.display()));
        assert_eq!(w.json(&["end", "--yes", profile.to_str().unwrap()]).all(), ["keep dir_in_use none"]);
        assert!(exists(profile.join("Default/Cookies")));
        shell.kill();
        w.json(&["end", "--yes", profile.to_str().unwrap()]).assert(&[ENDED]);
        let [id, _] = [(); 2].map(|()| track(w, w.idler(""), &["--remote", "firecrawl:a1"]));
        assert_eq!(w.json(&["end", "--yes", &id]).all(), ["keep owner_alive none"]);
        assert!(!exists(profile) && names_in(records(w)).len() == 2);
    });
}

#[test]
fn a_pid_that_is_reused_between_the_question_and_the_answer_gets_no_signal() {
    as_each_user(|w| {
        w.sh(&format!("{} >/dev/null 2>&1 &", serve(5001)));
        for process in [w.listener(5001), stray(w, &temp_profile("a"), "listen"), w.launch("").browser] {
            let question = Question::about(w, process.pid);
            let newcomer = w.reuse_pid(process.kill(), "decoy=/tmp/signals");
            // It is listed too, so the same words would now mean it.
            track(w, Proc::of(1), &["--pid", &newcomer.pid.to_string()]);
            question.answer("y\n");
            assert!(newcomer.is_alive() && fs::read("/tmp/signals").unwrap().is_empty());
        }
    });
}

#[test]
fn what_is_protected_or_made_anew_while_the_question_stands_stays() {
    as_each_user(|w| {
        let [kept, configured] = [w.launch(""), w.launch("listen=127.0.0.1:9001")];
        let profile = temp_profile("a");
        let questions =
            [kept.browser.pid.to_string(), configured.browser.pid.to_string(), profile.display().to_string()];
        let questions = questions.map(|what| Question::about(w, what));
        w.sh(&format!("reaper keep {}; mv {1} /tmp/moved; cp -r /tmp/moved {1}", kept.browser.pid, profile.display()));
        w.configure("protect.ports = [9001]");
        assert_eq!(questions.map(|question| question.answer("y\n").status.code()), [Some(1); 3]);
        assert!(kept.is_untouched() && configured.is_untouched() && exists(profile.join("Default/Cookies")));
    });
}
