//! An entry point for each parser that is written here. Compiled only by `cargo fuzz`; see `fuzz/run`.

use crate::os::argv::Argv;
use crate::sources::{Fields, browser_harness, daemons, hermes};

pub fn netlink(bytes: &[u8]) {
    assert!(crate::os::attribute(bytes, 2).is_none_or(|value| value.len() + 4 <= bytes.len()));
}

pub fn argv(bytes: &[u8]) {
    let argv = Argv::new(bytes.to_vec());
    assert!(argv.readings("--a").is_sorted_by_key(|reading| std::cmp::Reverse(reading.len())));
    assert!(argv.readings("--a").is_empty() || argv.has("--a"));
}

pub fn record(bytes: &[u8]) {
    if let Ok(fields) = Fields::parse(bytes) {
        assert!(fields.target("pid").is_err() || fields.0["pid"].as_i64().is_some_and(|pid| pid > 1));
        assert!(!crate::sources::tracked::record::Record::parse(fields).is_ok_and(|record| record.owners.is_empty()));
    }
}

pub fn folder_name(bytes: &[u8]) {
    assert!(hermes::unrecorded::parse_name(&String::from_utf8_lossy(bytes)).is_none() || !bytes.contains(&b'/'));
}

pub fn daemon_answers(bytes: &[u8]) {
    let pid = daemons::parse_pid_file(bytes).unwrap_or_else(crate::os::process::Pid::own);
    let _ = browser_harness::read_pong(bytes, pid);
}

pub fn dotenv(bytes: &[u8]) {
    assert!(crate::cloud::dotenv::parse(bytes).keys().all(|name| !name.contains(['=', '\n'])));
}

pub fn config_and_ledger(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes).into_owned();
    let _ = crate::config::ConfigText { name: "fuzz".to_owned(), text }.parse();
    let _ = crate::state::store::parse(bytes);
    let _ = crate::sources::witnessed::sighting::Sightings::parse(bytes);
}

pub fn outside_text(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(crate::report::columns::wrap(&text, 30).iter().all(|line| !line.contains(char::is_control)));
    let _ = text.parse::<crate::cloud::Session>();
}
