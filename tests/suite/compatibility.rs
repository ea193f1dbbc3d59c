//! What must not break: the schemas, each stored format, and the names in `tests/fixtures/interface.txt`.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use crate::daemons::fake_daemon;
use crate::failing::undeletable;
use crate::prelude::*;
use crate::strays::{profile_at, stray, temp_profile};
use crate::support::daemon::{Daemon, YEARLY, journal, journald};
use crate::support::producers::EAGER;
use crate::support::world::PROJECT;
use crate::track::{records, track};

const VALIDATE: &str = "
import json, sys, jsonschema
schema = json.load(open(sys.argv[1]))
jsonschema.Draft202012Validator.check_schema(schema)
validator = jsonschema.Draft202012Validator(schema)
print(json.dumps([[error.message for error in validator.iter_errors(one)] for one in json.load(open(sys.argv[2]))]))
";

fn project_file(path: &str) -> String {
    fs::read_to_string(Path::new(PROJECT).join(path)).unwrap()
}

fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Asserts that each of `real` fits the schema, and that the first does not after any one of `mutations`.
#[track_caller]
fn assert_schema(w: &World, name: &str, real: &[Value], mutations: &[(&str, Value)]) {
    let mutants = mutations.iter().map(|(pointer, value)| {
        let mut mutant = real[0].clone();
        *mutant.pointer_mut(pointer).unwrap() = value.clone();
        mutant
    });
    write("/tmp/documents", Value::from_iter(real.iter().cloned().chain(mutants)).to_string());
    let schema = format!("{PROJECT}/packaging/schemas/{name}.json");
    let output = w.command("python3").args(["-c", VALIDATE, &schema, "/tmp/documents"]).output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    let errors: Vec<Vec<String>> = serde_json::from_slice(&output.stdout).unwrap();
    for (document, errors) in real.iter().zip(&errors) {
        assert!(errors.is_empty(), "{errors:?} in {document}");
    }
    for (mutation, errors) in mutations.iter().zip(&errors[real.len()..]) {
        assert!(!errors.is_empty(), "the schema allows {mutation:?}");
    }
}

/// The snapshot's lines of one kind, without that word.
fn promised(kind: &str) -> Vec<String> {
    let snapshot = project_file("tests/fixtures/interface.txt");
    let lines: Vec<String> =
        snapshot.lines().filter_map(|line| Some(line.strip_prefix(kind)?.strip_prefix(' ')?.to_owned())).collect();
    assert!(!lines.is_empty(), "no {kind} is promised");
    lines
}

#[track_caller]
fn assert_kept(kind: &str, real: impl IntoIterator<Item = String>) {
    let real: BTreeSet<String> = real.into_iter().collect();
    let broken: Vec<String> = promised(kind).into_iter().filter(|line| !real.contains(line)).collect();
    assert!(broken.is_empty(), "{kind}: {broken:?} no longer among {real:#?}");
}

fn session_daemon(w: &World, name: &str, variables: &[(&str, &str)]) -> Proc {
    let variables = [&[("AGENT_BROWSER_DAEMON", "1"), ("AGENT_BROWSER_SESSION", name)], variables].concat();
    fake_daemon(w, &w.home.join(format!(".agent-browser/{name}.sock")), "pass", "pass", &variables)
}

#[test]
fn real_sweeps_fit_their_schema() {
    as_root(|w| {
        w.orphan("");
        let mut real = vec![w.json(&[]).json];
        w.configure("min_age = '0s'\nmax_failures = 2");
        let _ = (w.launch(""), w.orphan("").set("start_time", Value::Null).clone());
        undeletable(&w.litter(), true);
        temp_profile("a");
        real.extend([&["--dry-run"][..], &[]].map(|args| w.json(args).json));
        chmod(private_dir(records(w)), 0o777);
        real.push(w.json(&["--all-users"]).json);
        let outcomes: BTreeSet<_> = real
            .iter()
            .flat_map(|sweep| sweep["launches"].as_array().unwrap())
            .map(|launch| launch["outcome"].as_str().unwrap())
            .collect();
        assert_eq!(Vec::from_iter(outcomes), ["failed", "none", "planned", "reaped", "reported", "untracked"]);
        assert_eq!(real[3]["problems"][0]["user"], "root");
        let mutations = [
            ("/schema", json!(2)),
            ("/summary", json!({})),
            ("/problems", json!([{"path": "/"}])),
            ("/launches/0/verdict", json!("kill")),
            ("/launches/0/pid", json!("1")),
            ("/launches/0/proof/proved", json!(1)),
        ];
        assert_schema(w, "sweep", &real, &mutations);
    });
}

#[test]
fn real_records_fit_their_schema() {
    as_plain_user(|w| {
        let (dir, home) = (private_dir("/tmp/job"), private_dir(w.hermes()));
        let (pid, dir, home) = (w.idler("").pid.to_string(), dir.to_str().unwrap(), home.to_str().unwrap());
        track(w, w.idler(""), &["--pid", &pid, "--dir", dir, "--remote", "browserbase:a1", "--home", home]);
        let tracked = records(w).join(&names_in(records(w))[0]);
        let mut real = vec![read_json(&tracked), read_json(format!("{PROJECT}/tests/fixtures/tracked-1.json"))];
        fs::remove_file(tracked).unwrap();
        for flags in ["", "--isolate"] {
            let record = w.sh(&format!("reaper run {flags} -- sh -c 'cat {}/*.json'", records(w).display()));
            real.push(serde_json::from_str(&record).unwrap());
            assert!(real.last().unwrap()["run"].is_object());
        }
        let mutations = [
            ("/version", json!(2)),
            ("/owners", json!([])),
            ("/owners/0", json!({"pid": 7})),
            ("/processes/0/pid", json!(1)),
            ("/dirs/0/path", json!("job")),
            ("/remotes/0", json!("a1")),
            ("/run", json!({"mark": 1, "since": 1})),
        ];
        assert_schema(w, "tracked", &real, &mutations);
    });
}

#[test]
fn a_config_of_version_1_is_read_whole() {
    as_root(|w| {
        // Under the fixture lies the opposite of each of its values.
        let opposite = "homes = []\ngrace = '0s'\nmax_failures = 1\nidle_after = '0s'";
        write("/etc/reaper/config.toml", format!("{YEARLY}{opposite}\n{EAGER}hermes = 'off'\ntracked = 'off'"));
        w.configure(&project_file("tests/fixtures/config-1.toml"));
        let _ = (w.orphan("listen=127.0.0.1:9333"), w.shared_orphan("kept"));
        let (stubborn, stuck, profile) = (w.orphan("stubborn"), w.litter(), temp_profile("my-profile-a"));
        undeletable(&stuck, true);
        let owner = w.idler("");
        track(w, owner, &["--pid", &w.idler("").pid.to_string()]);
        owner.kill();
        session_daemon(w, "a", &[]);
        write(w.home.join(".agent-browser/dead.pid"), "99999");
        write(w.home.join(".config/browser-harness/runtime/bu-dead.pid"), "99999");

        let report = w.json(&[]);
        let expected = [
            "keep protected none",
            "keep protected none",
            "keep recently_used none",
            "reap already_gone failed",
            "reap already_gone reported",
            "reap already_gone reported",
            REAPED,
            REAPED,
        ];
        assert_eq!(report.all(), expected, "{report}");
        assert!(report.at(&stubborn.record)["proof"]["ms"].as_u64().unwrap() >= 5000 && exists("/tmp/reaper.prom"));
        assert_eq!([0; 2].map(|_| w.json(&[]).at(&stuck.record)["outcome"].clone()), ["failed", "untracked"]);
        assert_eq!(said(w.json(&["--dry-run", "--source", "strays=report"]).at(profile)), "keep too_young none");

        // Two days without a sweep are worth a word only on the fixture's schedule.
        let mut ledger = read_json(w.ledger());
        ledger["last_sweep"]["at"] = json!(ledger["last_sweep"]["at"].as_u64().unwrap() - 2 * 86_400);
        write(w.ledger(), ledger.to_string());
        let findings = stdout(&w.reaper(&["doctor"]));
        assert!(findings.lines().any(|line| line.contains("the last sweep") && !line.starts_with("ok")), "{findings}");
    });
}

#[test]
fn a_ledger_of_version_1_is_read_whole() {
    as_plain_user(|w| {
        let fixture = project_file("tests/fixtures/ledger-1.json");
        private_dir(w.ledger().parent().unwrap());
        write(w.ledger(), &fixture);
        let (mut stored, status) = (read_json(w.ledger()), w.json(&["status"]));
        assert_eq!(status.stderr, "");
        assert_eq!([&status.json["totals"], &status.json["last_sweep"]], [&stored["totals"], &stored["last_sweep"]]);
        let (id, error) = ("hermes-3f9a1c20d4e5", "Default/Cookies: Operation not permitted");
        assert_eq!(
            status.json["untracked"],
            json!([{"id": id, "failures": 3, "path": "/etc/passwd", "last_error": error}])
        );

        // What `status` does not show must come through a rewrite.
        assert!(w.reaper(&["retry", id]).status.success());
        let rewritten = read_json(w.ledger());
        assert_eq!(rewritten["launches"][id]["untracked"], false);
        for reset in ["failures", "untracked", "first_failure", "last_error"] {
            stored["launches"][id][reset] = rewritten["launches"][id][reset].clone();
        }
        assert_eq!(rewritten, stored);
    });
}

#[test]
fn a_tracked_record_of_version_1_is_read_whole() {
    as_plain_user(|w| {
        let file = private_dir(records(w)).join("a.json");
        write(&file, project_file("tests/fixtures/tracked-1.json"));
        let report = w.json(&["--dry-run"]);
        let launch = report.at(&file);
        assert_eq!(
            json!([launch["source"], launch["kind"], launch["home"], launch["pid"], launch["reason"]]),
            json!(["tracked", "run", "/home/ada/.hermes", 4242, "foreign"])
        );

        // The same record, with this world's namespace, processes and folder in place of its own.
        let (owner, process, dir, mut record) = (w.idler(""), w.idler(""), private_dir("/tmp/job"), read_json(&file));
        for (pointer, value) in [
            ("/ns", json!(namespace())),
            ("/owners/0/pid", json!(owner.pid)),
            ("/owners/0/start_time", json!(owner.start)),
            ("/processes/0/pid", json!(process.pid)),
            ("/processes/0/start_time", json!(process.start)),
            ("/dirs/0/inode", json!(fs::metadata(&dir).unwrap().ino())),
            ("/dirs/0/born_by", json!(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + 1.0)),
            ("/dirs/0/generation", Value::Null),
        ] {
            *record.pointer_mut(pointer).unwrap() = value;
        }
        write(&file, record.to_string());
        w.sweep(&[]).assert(&["keep owner_alive none"]);
        owner.kill();
        let report = w.json(&[]);
        assert!(!process.is_alive() && !exists(dir), "{report}");
        // Its home has no key, so no provider is called.
        let left = report.at(&file)["proof"]["left_behind"].to_string();
        assert!(left.contains("a1") && left.contains("/home/ada/.hermes/.env"), "{report}");
    });
}

#[test]
fn sightings_of_version_1_are_read_whole() {
    as_plain_user(|w| {
        let (heir, profile) = (w.idler(""), temp_profile("Ab12Cd"));
        let (browser, rival) = (stray(w, &profile, "listen"), profile_at("/tmp/unknown-rival"));
        let mut stored: Value = serde_json::from_str(&project_file("tests/fixtures/witnessed-1.json")).unwrap();
        for (pointer, value) in [
            ("/ns", json!(namespace())),
            ("/sightings/0/process", json!({"pid": browser.pid, "start_time": browser.start})),
            ("/sightings/0/heirs/0", json!({"pid": heir.pid, "start_time": heir.start})),
            ("/sightings/0/folders/0/path", json!(profile)),
            ("/sightings/0/folders/0/inode", json!(fs::metadata(&profile).unwrap().ino())),
            ("/sightings/0/folders/0/born_by", json!(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + 1.0)),
            ("/sightings/0/folders/0/rivals/0", json!(rival)),
        ] {
            *stored.pointer_mut(pointer).unwrap() = value;
        }
        private_dir(w.witnessed_file().parent().unwrap());
        write(w.witnessed_file(), stored.to_string());
        let only = ["--source", "all=off", "--source", "witnessed=reap"];
        w.sweep(&only).assert(&["keep holder_alive none"]);
        heir.kill();
        assert!(stdout(&w.reaper(&["explain", &browser.pid.to_string()])).contains("node (pid 4240) exited with 3"));
        w.sweep(&only).assert(&[REAPED]);
        assert!(!browser.is_alive() && exists(&profile));
        fs::remove_dir_all(rival).unwrap();
        w.sweep(&only).assert(&["reap already_gone reaped"]);
        assert!(!exists(&profile));
    });
}

#[test]
fn every_promised_command_and_flag_is_offered_and_has_its_page_and_completions() {
    as_plain_user(|w| {
        w.sh("reaper generate /tmp/made");
        let made = |file: &str| fs::read_to_string(format!("/tmp/made/{file}")).unwrap().replace("\\-", "-");
        let [bash, zsh, fish] =
            ["reaper.bash", "_reaper", "reaper.fish"].map(|file| made(&format!("completions/{file}")));
        let in_bash: Vec<&str> = bash
            .lines()
            .filter_map(|line| line.trim().strip_prefix("opts="))
            .flat_map(|options| options.split([' ', '"']))
            .collect();
        for line in promised("command") {
            let (command, flags): (Vec<&str>, Vec<&str>) = line.split(' ').partition(|word| !word.starts_with('-'));
            let help = w.sh(&format!("{} --help", command.join(" ")));
            let offered: Vec<&str> = help
                .lines()
                .flat_map(|line| {
                    line.split([' ', ',']).filter(|word| !word.is_empty()).take_while(|word| word.starts_with('-'))
                })
                .collect();
            let page = made(&format!("man/{}.1", command[..command.len().min(2)].join("-")));
            for flag in flags {
                assert!(offered.contains(&flag) && page.contains(&format!("\\fB{flag}\\fR")), "{command:?} {flag}");
                let in_zsh = ["[", "=["]
                    .iter()
                    .any(|end| ["'", "'*", ")"].iter().any(|start| zsh.contains(&format!("{start}{flag}{end}"))));
                let as_in_fish =
                    format!(" -{} {} ", if flag.starts_with("--") { 'l' } else { 's' }, flag.trim_start_matches('-'));
                assert_eq!([in_bash.contains(&flag), in_zsh, fish.contains(&as_in_fish)], [true; 3], "{flag}");
            }
        }
        assert_eq!(w.sh("grep -rlE 'worker|demo.+part|generate' /tmp/made || true"), "");
        assert_eq!(w.reaper(&["generate", "/usr/made"]).status.code(), Some(1));
    });
}

#[test]
fn every_promised_config_key_is_accepted_and_so_is_the_packaged_config() {
    as_plain_user(|w| {
        let accepts = |config: &str| {
            w.configure(config);
            w.reaper(&["status"]).status.success()
        };
        assert!(!accepts("made_up = 1"));
        let packaged = project_file("packaging/config.toml");
        let uncommented =
            packaged.lines().filter_map(|line| line.strip_prefix('#')).filter(|line| !line.starts_with(' '));
        for config in promised("config").into_iter().chain([uncommented.collect::<Vec<_>>().join("\n")]) {
            assert!(accepts(&config), "{config}");
        }
        assert!(packaged.lines().all(|line| line.is_empty() || line.starts_with('#')));
    });
}

#[test]
fn every_promised_reason_is_given() {
    as_plain_user(|w| {
        let mut given = Vec::new();
        let mut look = |config: &str| {
            w.configure(config);
            let report = w.json(&["--dry-run"]);
            given.extend(report.verdicts().into_iter().map(|(_, verdict)| verdict));
        };
        let stuck = w.litter();
        undeletable(&stuck, true);
        (0..3).for_each(|_| drop(w.reaper(&[])));

        let _ = [w.launch(""), w.orphan(""), w.litter(), w.orphan("listen=127.0.0.1:9001")];
        w.shared_orphan("held").lease(w.idler(""), &namespace());
        w.idler(&format!("connect=127.0.0.1:{}", devtools_port(&w.orphan("listen").dir)));
        let [_, used] = [0; 2].map(|_| ephemeral_dir(&w.hermes(), w.dead()));
        w.browser(&used, "");
        let locked = w.launch_in(&w.hermes().join("profiles/locked"), w.dead(), "");
        w.idler(&format!("flock={}", locked.record.with_file_name(".holders.lock").display()));

        stray(w, &temp_profile("a"), "listen");
        stray(w, &profile_at("/tmp/unknown-tool"), "listen");
        write("/tmp/unknown-and-dead/Local State", "{}");
        temp_profile("b");
        let windowed = format!("--user-data-dir={}", temp_profile("c").display());
        Proc::announced_by(w.standin("chromium", "").args(["--remote-debugging-port=0", &windowed]));

        session_daemon(w, "unused", &[]);
        drop(std::os::unix::net::UnixListener::bind("/tmp/tmux").unwrap());
        session_daemon(w, "left", &[("TMUX", &format!("/tmp/tmux,{},0", w.dead().pid)), ("TMUX_PANE", "%1")]);
        fake_daemon(w, &w.home.join(".agent-browser/stranger.sock"), "pass", "pass", &[]);

        chmod(w.hermes().join(RECORDS), 0o755);
        let configs = ["protect.ports = [9001]".to_owned(), format!("idle_after = '0s'\n{EAGER}")];
        configs.iter().for_each(|config| look(config));

        // These come last, since a record that cannot be read stops every guess.
        w.orphan("").set("start_time", Value::Null);
        w.orphan("").set("pid", "none");
        for process in [w.idler(""), World::of("bob").idler("")] {
            Leak::record(&w.hermes(), w.dead(), process, ephemeral_dir(&w.hermes(), w.dead()));
        }
        Leak::record(&w.hermes(), w.dead(), w.dead(), private_dir(w.home.join("work"))).set("ephemeral", true);
        chmod(w.litter().record, 0o666);
        chmod(w.litter().record, 0o000);
        let open = w.hermes().join("profiles/open");
        w.launch_in(&open, w.dead(), "");
        chmod(open.join(EPHEMERAL), 0o777);
        write(private_dir(records(w)).join("a.json"), project_file("tests/fixtures/tracked-1.json"));
        configs.iter().for_each(|config| look(config));
        assert_kept("reason", given);
    });
}

#[test]
fn every_promised_journal_entry_field_and_metric_is_written() {
    as_root(|w| {
        journald();
        w.configure(&format!("{YEARLY}min_age = '0s'\nmax_failures = 2\nmetrics_file = '/tmp/reaper.prom'"));
        let _ = (w.orphan("cd=/var"), w.orphan("").set("start_time", Value::Null).clone());
        undeletable(&w.litter(), true);
        temp_profile("a");
        (0..2).for_each(|_| drop(w.reaper(&[])));
        let daemon = Daemon::start(&mut w.reaper_command(&["daemon", "--verbose"]));
        w.configure("oops");
        daemon.reload();
        daemon.stop();

        let entries = journal("");
        let identity = |entry: &Value| ["REAPER_EVENT", "MESSAGE_ID", "PRIORITY"].map(|field| entry[field].to_string());
        assert_kept("event", entries.iter().map(|entry| identity(entry).join(" ").replace('"', "")));
        assert_kept("field", entries.iter().flat_map(|entry| entry.as_object().unwrap().keys().cloned()));
        let metrics = fs::read_to_string("/tmp/reaper.prom").unwrap();
        assert_kept("metric", metrics.lines().filter_map(|line| Some(line.strip_prefix("# TYPE ")?.to_owned())));
        assert_kept("series", metrics.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned())));
    });
}
