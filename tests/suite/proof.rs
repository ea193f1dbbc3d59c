//! `proved` means proved: what is still there is never counted as gone, and no number of records stops a sweep.

use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::prelude::*;
use crate::track::records;

const MANY: usize = 1100;

/// Root runs `spoil` before the first sweep and `mend` before the second.
#[track_caller]
fn assert_gone_or_still_recorded(w: &World, spoil: &str, mend: &str) {
    w.sh("mkdir -m 700 /var/tmp/t; mkdir -p /var/tmp/t/job/inner; touch /var/tmp/t/job/inner/file");
    w.sh("TMPDIR=/var/tmp/t reaper track --owner $$ --dir /var/tmp/t/job");
    let is_there = || privileged(|| exists("/var/tmp/t/job"));
    root_sh(&format!("cd /var/tmp/t; {spoil}"));
    let report = w.json(&[]);
    if is_there() {
        let is_called_gone = |launch: &Value| launch["outcome"] == "reaped" || launch["proof"]["proved"] == true;
        assert!(!report.launches().iter().any(is_called_gone) && names_in(records(w)).len() == 1, "{report}");
        root_sh(&format!("cd /var/tmp/t; {mend}"));
        w.reaper(&["retry", "--all"]);
        w.json(&[]);
    }
    assert!(!is_there() && names_in(records(w)).is_empty(), "{report}");
}

#[test]
fn a_tracked_folder_that_cannot_be_opened() {
    as_each_user(|w| assert_gone_or_still_recorded(w, "chmod 000 job", "chmod 700 job"));
}

#[test]
fn a_tracked_folder_with_a_part_that_cannot_be_opened() {
    as_plain_user(|w| assert_gone_or_still_recorded(w, "chmod 000 job/inner", "chmod 700 job/inner"));
}

#[test]
fn a_tracked_folder_whose_parent_cannot_be_opened() {
    as_plain_user(|w| assert_gone_or_still_recorded(w, "chmod 000 .", "chmod 700 ."));
}

#[test]
fn a_tracked_folder_that_has_been_given_to_another_user() {
    as_each_user(|w| assert_gone_or_still_recorded(w, "chown -R bob job", &format!("chown -R {} job", w.uid)));
}

#[track_caller]
fn assert_one_sweep_with_few_descriptors_takes_all(w: &World) {
    let report = Report::of(w.command("prlimit").args(["--nofile=256", "reaper", "--json"]));
    let reaped = report.launches().iter().filter(|launch| launch["outcome"] == "reaped").count();
    assert_eq!((report.code, reaped, report.problems().first()), (0, MANY, None), "{:.500}", report.stderr);
}

#[test]
fn more_tracked_folders_than_descriptors() {
    as_plain_user(|w| {
        let (owner, records, namespace) = (w.dead(), private_dir(records(w)), namespace());
        for index in 0..MANY {
            let dir = private_dir(format!("/tmp/job{index}"));
            let born_by = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() + 1.0;
            let record = json!({
                "version": 1, "ns": namespace, "owners": [{"pid": owner.pid, "start_time": owner.start}],
                "dirs": [{"path": dir, "inode": fs::metadata(&dir).unwrap().ino(), "born_by": born_by}],
            });
            write(records.join(format!("{index}.json")), record.to_string());
        }
        assert_one_sweep_with_few_descriptors_takes_all(w);
        assert!(names_in("/tmp").is_empty() && names_in(records).is_empty());
    });
}

#[test]
fn more_hermes_sessions_than_descriptors() {
    as_plain_user(|w| {
        let owner = w.dead();
        for name in (0..MANY).map(|index| format!("h_{index:010}")) {
            let folder = private_dir(format!("/tmp/agent-browser-{name}"));
            write(folder.join(format!("{name}.owner_pid")), owner.pid.to_string());
        }
        assert_one_sweep_with_few_descriptors_takes_all(w);
        assert!(names_in("/tmp").is_empty());
    });
}

#[test]
fn more_hermes_records_than_descriptors() {
    as_plain_user(|w| {
        let (owner, browser) = (w.dead(), w.dead());
        (0..MANY).for_each(|_| _ = Leak::record(&w.hermes(), owner, browser, ephemeral_dir(&w.hermes(), owner)));
        assert_one_sweep_with_few_descriptors_takes_all(w);
        assert_eq!(w.sh("find ~/.hermes/cache/browser -mindepth 2 ! -name .holders.lock"), "");
    });
}
