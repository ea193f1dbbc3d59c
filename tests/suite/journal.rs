//! A real journald, the metrics, and what is shipped for dashboards.

use crate::failing::undeletable;
use crate::prelude::*;
use crate::support::daemon::{journal, journald};
use crate::support::world::PROJECT;

/// One reap, one refusal, and a launch that fails twice and is then given up on.
fn eventful_history(w: &World) -> Leak {
    let leak = w.launch_in(&w.hermes().join("profiles/work"), w.dead(), "child,cd=/var");
    w.orphan("").set("start_time", Value::Null);
    undeletable(&w.litter(), true);
    w.reaper(&["--dry-run"]);
    assert_eq!(journal(""), [] as [Value; 0]);
    (0..5).for_each(|_| drop(w.reaper(&[])));
    leak
}

#[test]
fn each_event_is_one_entry_with_its_id_priority_and_fields() {
    as_each_user(|w| {
        journald();
        let leak = eventful_history(w);
        let catalog = fs::read_to_string(format!("{PROJECT}/packaging/reaper.catalog")).unwrap();
        let mut kinds: Vec<_> = journal("")
            .iter()
            .map(|entry| format!("{} {}", entry["REAPER_EVENT"], entry["PRIORITY"]).replace('"', ""))
            .collect();
        kinds.sort();
        assert_eq!(kinds, ["failed 4", "failed 4", "reaped 6", "refused 4", "untracked 3"]);
        assert!(
            journal("")
                .iter()
                .all(|entry| catalog.contains(&format!("-- {}\n", entry["MESSAGE_ID"].as_str().unwrap())))
        );
        let reaped = &journal("REAPER_EVENT=reaped")[0];
        let fields = ["REAPER_REASON", "REAPER_SOURCE", "REAPER_HOME", "REAPER_PID", "REAPER_PROCESSES"]
            .map(|field| reaped[field].as_str().unwrap());
        assert_eq!(
            fields,
            [
                "owner_dead",
                "hermes",
                w.hermes().join("profiles/work").to_str().unwrap(),
                &leak.browser.pid.to_string(),
                "2"
            ]
        );
        let described =
            ["REAPER_PROGRAM", "REAPER_OWNER", "REAPER_PROJECT"].map(|field| reaped[field].as_str().unwrap());
        assert_eq!(described, ["browser, Hermes work", "hermes, dead", "/var"]);
        assert!(
            reaped["REAPER_ID"].as_str().unwrap().starts_with("hermes-")
                && reaped["REAPER_DISK_BYTES"] != "0"
                && reaped["REAPER_MEMORY_BYTES"] != "0"
        );
    });
}

#[test]
fn every_recipe_in_the_manual_finds_something() {
    as_root(|w| {
        journald();
        w.sh("mount -t tmpfs tmpfs /usr/local; mount -t tmpfs tmpfs /var/lib; reaper service install --system; journalctl --update-catalog");
        eventful_history(w);
        journal("");
        let manual = fs::read_to_string(format!("{PROJECT}/docs/service.md")).unwrap();
        let recipes: Vec<_> = manual.lines().filter(|line| line.starts_with("journalctl -t reaper")).collect();
        assert!(recipes.len() >= 5);
        for recipe in recipes {
            let found = w.sh(&format!("set -o pipefail; {}", recipe.replace("/home/ada", "/home/root")));
            assert!(!found.trim().is_empty() && !found.contains("No entries") && found.trim() != "null", "{recipe}");
            assert!(!recipe.contains(" -x") || found.contains("Mend what the message"), "{found}");
        }
    });
}

#[test]
fn outside_text_forges_no_field_and_a_quiet_daemon_says_nothing() {
    as_root(|w| {
        journald();
        let daemon = w.daemon("");
        write(private_dir(w.hermes().join(RECORDS)).join("a\nREAPER_EVENT=reaped\n.json"), "{}");
        eventually("it has refused", || journal("REAPER_EVENT=refused").len() == 1);
        daemon.reload();
        assert_eq!(daemon.stop(), "");
        let events: Vec<_> = journal("").iter().map(|entry| entry["REAPER_EVENT"].clone()).collect();
        assert_eq!(events, ["lifecycle", "refused", "lifecycle", "lifecycle"]);
    });
}

#[test]
fn a_journal_that_stalls_or_goes_holds_up_no_sweep() {
    as_root(|w| {
        let journald = journald();
        journald.signal(Signal::SIGSTOP);
        let sockets: Vec<_> = (0..64).map(|_| std::os::unix::net::UnixDatagram::unbound().unwrap()).collect();
        for socket in &sockets {
            socket.set_nonblocking(true).unwrap();
            while socket.send_to(b"MESSAGE=filler\n", "/run/systemd/journal/socket").is_ok() {}
        }
        w.orphan("");
        assert!(w.json(&[]).assert(&[REAPED]).stderr.contains("the journal is stalled"));
        let daemon = w.daemon("");
        let while_stalled = w.orphan("");
        eventually("it is reaped", || while_stalled.is_gone());
        journald.kill();
        eventually("entries go to stderr", || {
            let leak = w.orphan("");
            eventually("it is reaped", || leak.is_gone());
            daemon.log().contains("reaped the browser")
        });
    });
}

#[test]
fn promtool_accepts_the_metrics_and_the_rules_and_the_dashboard_uses_only_real_metrics() {
    as_root(|w| {
        w.configure("metrics_file = '/tmp/reaper.prom'");
        w.reaper(&["--dry-run"]);
        assert!(!exists("/tmp/reaper.prom"));
        let _ = [w.orphan("child"), w.launch("")];
        crate::strays::temp_profile("a");
        w.reaper(&[]);
        let metrics = fs::read_to_string("/tmp/reaper.prom").unwrap();
        for line in [
            "reaper_reclaimed_processes_total{user=\"root\"} 2\n",
            "reaper_source_reaped_total{user=\"root\",source=\"hermes\"} 1\n",
            "reaper_waiting{user=\"root\",source=\"strays\"} 1\n",
            "reaper_launches{user=\"root\",source=\"hermes\",state=\"kept\"} 1\n",
        ] {
            assert!(metrics.contains(line), "{metrics}");
        }
        let dashboard: Value =
            serde_json::from_slice(&fs::read(format!("{PROJECT}/packaging/grafana-dashboard.json")).unwrap()).unwrap();
        let queries =
            dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
        let as_rules: Vec<_> = queries.map(|query| json!({"record": "panel", "expr": query["expr"].as_str().unwrap().replace("$__rate_interval", "5m").replace("$__range", "1d")})).collect();
        write("/tmp/panels.yml", json!({"groups": [{"name": "panels", "rules": as_rules}]}).to_string());
        w.sh(&format!("promtool check metrics </tmp/reaper.prom; promtool check rules {PROJECT}/packaging/alerts.yml; promtool check rules --lint=none /tmp/panels.yml"));
        for name in w.sh(&format!("grep -ohE 'reaper_[a-z_]+' /tmp/panels.yml {PROJECT}/packaging/alerts.yml")).lines()
        {
            assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
        }
    });
}
