//! What a row says: in a sweep's table and JSON, in `reaper ps`, and in `reaper explain`.

use unicode_width::UnicodeWidthStr;

use crate::prelude::*;
use crate::strays::{stray, temp_profile};
use crate::support::agents::{Agent, OPENCODE, kill, real_servers, serve, the};
use crate::support::model::Step::Background;

const SPIN: &str = "threading.Thread(target=lambda: any(n for n in iter(int, 1))).start()";

pub fn rows(w: &World, args: &[&str]) -> Vec<Value> {
    w.json(&[&["ps"], args].concat()).json["rows"].as_array().unwrap().clone()
}

fn row_of(rows: &[Value], program: &str) -> Value {
    rows.iter().find(|row| row["program"] == program).unwrap_or_else(|| panic!("no {program} in {rows:#?}")).clone()
}

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A tracked program with a live owner.
fn tracked(w: &World, habits: &str) -> Proc {
    let process = Proc::announced_by(&mut w.python(&[], habits));
    crate::track::track(w, w.idler(""), &["--pid", &process.pid.to_string()]);
    process
}

#[test]
fn a_browser_that_has_lost_its_driver_says_what_it_is_and_when_it_is_due() {
    as_each_user(|w| {
        w.sh("git init -q ~/shop; mkdir ~/shop/e2e");
        let mut command = w.puppeteer_command();
        let job = crate::support::producers::Script::start(command.current_dir(w.home.join("shop/e2e")));
        let described =
            |launch: &Value| ["program", "project", "owner"].map(|key| launch[key].as_str().unwrap().to_owned());
        let shop = w.home.join("shop").display().to_string();
        assert_eq!(described(w.json(&["-n"]).one(|_| true)), ["chromium, Puppeteer", &shop, "node, alive"]);
        assert!(stdout(&w.reaper(&["-n"])).contains("\nNothing to reap.\nKept 1 browser: "));
        job.process.kill();
        let (report, table) = (w.json(&["-n"]), stdout(&w.reaper(&["-n"])));
        let launch = report.one(|_| true);
        assert_eq!(described(launch), ["chromium, Puppeteer", &shop, "parent, dead"]);
        assert!(
            launch["cpu_percent"].as_f64().unwrap() > 0.0 && launch["disk_bytes"].as_u64().unwrap() > 0,
            "{launch}"
        );
        assert!((540..=600).contains(&launch["due_in_seconds"].as_u64().unwrap()), "{launch}");
        assert!(words(&table).contains(&format!("wait {} chromium, Puppeteer parent, dead", launch["pid"])), "{table}");
        assert!(table.contains("in ~/shop: an orphan; due in ") && table.contains("Waiting on 1 browser: "), "{table}");
        assert!(!table.contains("Nothing to reap") && table.lines().all(|line| line.width() <= 80), "{table}");
        assert!(words(&w.sh("COLUMNS=120 reaper -n")).contains("parent, dead ~/shop "));
        let reaped = w.json(&["--source", "strays=reap", "--min-age", "0s"]);
        assert_eq!(described(reaped.assert(&["reap stray reaped"]).one(|_| true)), described(launch));
    });
}

#[test]
fn an_orphan_that_a_client_keeps_is_never_called_nothing() {
    as_root(|w| {
        w.idler(&format!("connect=127.0.0.1:{}", devtools_port(&w.orphan("listen").dir)));
        let table = stdout(&w.reaper(&["-n"]));
        assert!(
            table.contains("hermes, dead") && table.contains("Kept 1 browser") && !table.contains("Nothing"),
            "{table}"
        );
    });
}

#[test]
fn the_costliest_come_first_and_cpu_is_that_of_the_moment() {
    as_plain_user(|w| {
        let has_spun = "until = time.process_time() + 1\nwhile time.process_time() < until: pass";
        let [rested, large, busy] = [has_spun, "held = b'x' * 60_000_000", SPIN].map(|habits| tracked(w, habits));
        let table = stdout(&w.reaper(&["-n"]));
        let pids = table.lines().filter_map(|line| line.strip_prefix("keep")?.split_whitespace().next()?.parse().ok());
        assert_eq!(pids.collect::<Vec<i32>>(), [busy.pid, large.pid, rested.pid], "{table}");
        let cpu = |all: &[Value], process: Proc| {
            all.iter().find(|it| it["pid"] == process.pid).unwrap()["cpu_percent"].as_f64().unwrap()
        };
        let (sampled, averaged) = (rows(w, &[]), w.json(&["-n"]));
        assert!(cpu(&sampled, rested) == 0.0 && cpu(&sampled, busy) > 5.0, "{sampled:#?}");
        assert!(cpu(averaged.launches(), rested) > 1.0, "{averaged}");
        let sleeps = w
            .sh("strace -fqe trace=nanosleep,clock_nanosleep reaper -n --json 2>&1 >/dev/null | grep -c sleep || true");
        assert_eq!(sleeps.trim(), "0");
    });
}

#[test]
fn ps_has_a_live_agent_with_its_servers_and_ports_and_then_what_it_left() {
    as_plain_user(|w| {
        let project = w.project_with(Agent::Qwen, real_servers());
        project.model.plan("go", [Background("/run/tools/node_modules/.bin/vite --host 127.0.0.1 --port 5173".into())]);
        let (agent, vite) = (project.start("", "go"), w.listener(5173));
        let (all, family) = (rows(w, &[]), agent.family());
        let top = row_of(&all, "qwen");
        assert_eq!([&top["pid"], &top["role"], &top["parent"]], [&json!(agent.pid), &json!("agent"), &Value::Null]);
        assert_eq!((&top["project"], &top["processes"]), (&json!(w.home.join("shop")), &json!(family.len())));
        for program in ["MCP server everything", "MCP server time", "vite :5173"] {
            let row = row_of(&all, program);
            assert_eq!([&row["parent"], &row["owner"]], [&top["id"], &json!("qwen, alive")], "{row}");
            assert!((1..top["memory_bytes"].as_u64().unwrap()).contains(&row["memory_bytes"].as_u64().unwrap()));
        }
        assert_eq!(row_of(&all, "vite :5173")["ports"], json!([5173]));
        let explained = w.reaper(&["explain", &vite.pid.to_string()]);
        assert!(
            words(&stdout(&explained)).contains("It runs under a live agent") && explained.status.code() == Some(1)
        );

        kill(agent);
        let (all, tree) = (rows(w, &[]), stdout(&w.reaper(&["ps"])));
        let (heading, orphan) = (row_of(&all, "qwen"), row_of(&all, "vite :5173"));
        assert_eq!(
            [&heading["state"], &orphan["state"], &orphan["parent"]],
            [&json!("dead"), &json!("orphan"), &heading["id"]]
        );
        assert!(
            words(&tree).contains("dead - qwen") && tree.contains("└ ") && tree.contains("MCP server time"),
            "{tree}"
        );
        assert_eq!(w.json(&["-n"]).one(|it| it["program"] == "vite :5173")["owner"], "qwen, dead");
    });
}

#[test]
fn ps_has_jobs_and_servers_but_no_other_program() {
    as_plain_user(|w| {
        assert_eq!(stdout(&w.reaper(&["ps"])), "No agent, job or browser is running.\n");
        let (job, _unrelated) = (w.selenium(), w.idler("listen"));
        w.sh(&format!("{} >/dev/null 2>&1 &", serve(5001)));
        w.sh(&format!("reaper run -- sh -c '{}; exit' >/dev/null 2>&1 &", serve(5002)));
        let _ = [5001, 5002].map(|port| w.listener(port));
        let all = rows(w, &[]);
        let mut tops: Vec<String> = all
            .iter()
            .filter(|row| row["parent"].is_null())
            .map(|row| format!("{} {}", row["role"], row["program"]).replace('"', ""))
            .collect();
        tops.sort();
        assert_eq!(tops, ["job python3", "job python3 serve.py :5001", "job reaper run"], "{all:#?}");
        assert_eq!(row_of(&all, "python3 serve.py :5002")["parent"], row_of(&all, "reaper run")["id"]);
        let browser =
            all.iter().find(|row| row["program"].as_str().unwrap().starts_with("chromium, ChromeDriver :")).unwrap();
        assert!(browser["disk_bytes"].as_u64().unwrap() > 0 && row_of(&all, "python3")["pid"] == job.process.pid);
    });
}

/// An agent's command with a dreadful title, in a dreadful folder, and with a megabyte of arguments.
pub fn stage_outside_text(w: &World) -> Proc {
    let folder = private_dir(w.home.join(format!("\x1b[2J\n\u{202e}{}", "漢❤️".repeat(20))));
    let script = w.home.join(format!("\x1b]0;x\x07{}.py", "字".repeat(70)));
    write(&script, "import os, time; print(os.getpid(), flush=True); time.sleep(600)");
    let mut command = w.command("python3");
    let process = Proc::announced_by(command.arg(script).args(vec!["\x1b[31m".repeat(20_000); 10]).current_dir(folder));
    crate::track::track(w, Proc::announced_by(&mut w.standin("\x1b[5m漢\n", "")), &["--pid", &process.pid.to_string()]);
    process
}

#[test]
fn outside_text_stays_text_and_breaks_no_layout() {
    as_plain_user(|w| {
        let pid = stage_outside_text(w).pid.to_string();
        for (columns, command) in itertools::iproduct!([80, 100, 200], [&["-n"][..], &["ps"], &["end", &pid]]) {
            let shown = stdout(&w.reaper_command(command).env("COLUMNS", columns.to_string()).output().unwrap());
            assert!(shown.contains(r"\u{1b}") && !shown.contains(['\x1b', '\x07', '\u{202e}']), "{shown}");
            assert!(shown.lines().all(|line| line.width() <= columns) && shown.lines().count() < 15, "{shown}");
            let table: Vec<&str> = shown
                .lines()
                .filter(|line| ["VERDICT", "keep", "STATE", "alive"].iter().any(|it| line.starts_with(it)))
                .collect();
            assert!(table.iter().all(|line| line.width() == table[0].width()), "{shown}");
        }
        assert!(!stdout(&w.reaper(&["explain", &pid])).contains('\x1b'));
    });
}

#[test]
fn no_key_from_a_command_line_is_shown() {
    as_plain_user(|w| {
        w.pretender(
            OPENCODE,
            &["server:python3 -c 'import time; time.sleep(600)' --key SECRET", "command:KEY=SECRET sleep 600; :"],
        )
        .kill();
        the("sleep 600");
        let shown = w.sh("reaper ps; reaper ps --json; reaper -n; reaper -n --json");
        assert!(shown.contains("MCP server python3") && !shown.contains("SECRET"), "{shown}");
    });
}

#[test]
fn a_part_of_an_orphan_is_not_called_alive() {
    as_plain_user(|w| {
        w.pretender(OPENCODE, &["command:sleep 601 & sleep 602; :"]).kill();
        let pids = ["sleep 601", "sleep 602"].map(|it| json!(the(it).pid));
        let all = rows(w, &[]);
        let states = pids.map(|pid| all.iter().find(|row| row["pid"] == pid).unwrap()["state"].clone());
        assert_eq!(states, ["orphan"; 2], "{all:#?}");
    });
}

#[test]
fn explain_says_why_any_other_process_is_no_launch() {
    as_root(|w| {
        w.sh("tmux new -d sleep 600");
        let server = w.idler("listen=127.0.0.1:9001,cd=/var");
        let said = |pid: i32| words(&stdout(&w.reaper(&["explain", &pid.to_string()])));
        assert!(
            said(server.pid).starts_with(&format!("idler :9001 (pid {}): in /var; ", server.pid)),
            "{}",
            said(server.pid)
        );
        assert!(said(server.pid).contains("no record names it") && said(1).contains("It is init"));
        assert!(said(running("tmux")[0].pid).contains("It keeps sessions or keys"));
        let report = w.json(&["explain", &server.pid.to_string()]);
        assert!(report.code == 1 && report.launches().is_empty() && report.json["process"]["ports"] == json!([9001]));
    });
}

#[test]
fn root_is_told_of_other_users_and_can_look_at_theirs() {
    as_root(|w| {
        let (ada, own) = (World::of("ada"), w.launch(""));
        ada.own_new_files();
        let browser = stray(&ada, &temp_profile("a"), "listen");
        ada.reaper(&[]);
        w.own_new_files();
        let (pid, own) = (browser.pid.to_string(), own.browser.pid.to_string());
        for command in [&["-n"][..], &["ps"], &["status"], &["explain", &own]] {
            assert!(stdout(&w.reaper(command)).contains("Other users were not looked at"), "{command:?}");
            assert!(!stdout(&ada.reaper(command)).contains("Other users"), "{command:?}");
        }
        for command in [&["ps"][..], &["status"], &["explain", &pid]] {
            let (all, of_ada) = ([command, &["--all-users"]].concat(), stdout(&ada.reaper(command)));
            let output = w.reaper(&all);
            let first_word = of_ada.split_whitespace().next().unwrap();
            assert!(
                output.status.success() && stdout(&output).contains(&format!("User ada:\n{first_word}")),
                "{output:?}"
            );
            assert!(!stdout(&output).contains("User bob") && ada.reaper(&all).status.code() == Some(2));
        }
        assert_eq!(rows(w, &["--all-users"]).iter().find(|row| row["pid"] == browser.pid).unwrap()["user"], "ada");
        assert_eq!(w.json(&["explain", "--all-users", &pid]).one(|_| true)["user"], "ada");
        assert_eq!(w.json(&["status", "--all-users"]).json["users"][0]["totals"]["sweeps"], 1);
        assert_eq!(w.reaper(&["explain", "--all-users", "99999"]).status.code(), Some(1));
    });
}

#[test]
fn doctor_warns_of_a_high_load_and_a_full_temp_folder_and_says_how_much_is_leaks() {
    as_plain_user(|w| {
        let check = |topic: &str| {
            let report = w.json(&["doctor"]);
            let check = report.json["checks"].as_array().unwrap().iter().find(|it| it["topic"] == topic).unwrap();
            format!("{} {}", check["status"], check["message"]).replace('"', "")
        };
        root_sh(
            "echo '0.1 0 0 1/9 99' >/run/load; mount --bind /run/load /proc/loadavg; mount -o remount,size=10m /tmp",
        );
        assert!(check("machine").starts_with("ok load 0.1 ") && check("temp").starts_with("ok /tmp has used 0%"));
        root_sh("echo '5700 0 0 1/9 99' >/run/load");
        write(temp_profile("a").join("Default/Cache"), vec![1; 6_000_000]);
        write("/tmp/not-a-leak", vec![1; 4_000_000]);
        let busy = Proc::announced_by(&mut w.python(&[], SPIN));
        let owner = w.idler("");
        crate::track::track(w, owner, &["--pid", &busy.pid.to_string()]);
        owner.kill();
        let machine = check("machine");
        assert!(
            machine.starts_with("advice load 5700.0 ")
                && machine.contains("; orphans take ")
                && !machine.contains("take 0%"),
            "{machine}"
        );
        assert_eq!(check("temp"), "advice /tmp has used 95% of 10 MB; orphans take 6.0 MB");
    });
}
