//! Reads one small JSON record, and says what is to become of a file that is none.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::launch::{Finding, Launch, Measure, Reason, Wait};
use crate::os::fs::{Entry, Rejection, Root};
use crate::os::host::{self, Origin};
use crate::os::process::{Pid, Ticks};
use crate::text;

const LARGEST: u64 = 64 * 1024;
/// Long enough for any writer that does not write by rename to have finished.
const JUNK_AGE: Duration = Duration::from_secs(600);
const FOREIGN_AGE: Duration = Duration::from_secs(24 * 3600);

pub struct Record {
    pub entry: Entry,
    pub fields: Fields,
}

/// Why a file gave no record.
pub enum Flaw {
    /// It stays: it is unsafe, unreadable, or may come from a newer producer.
    Refused(Finding),
    /// It is no JSON object, and goes when it is old.
    Junk(Box<Entry>, String),
}

/// `None` when the file has just gone.
pub fn read(folder: &Root, name: &str) -> Option<Result<Record, Flaw>> {
    let (entry, bytes) = match folder.record(name, LARGEST + 1) {
        Ok(found) => found?,
        Err(rejection) => return Some(Err(Flaw::Refused(unsafe_record(name, &rejection)))),
    };
    Some(match Fields::parse(&bytes) {
        Ok(fields) => Ok(Record { entry, fields }),
        Err(Malformed::NoObject(why)) => Err(Flaw::Junk(Box::new(entry), format!("{name}: {why}"))),
        Err(Malformed::BeyondLimits(why)) => Err(Flaw::Refused(bad_record(name, why))),
    })
}

pub fn unsafe_record(name: &str, rejection: &Rejection) -> Finding {
    let reason = if matches!(rejection, Rejection::Unreadable(_)) { Reason::Unknown } else { Reason::UnsafeRecord };
    reason.because(format!("{name}: {rejection}"))
}

pub fn bad_record(name: &str, why: impl std::fmt::Display) -> Finding {
    Reason::BadRecord.because(format!("{name}: {why}"))
}

impl Flaw {
    /// Makes `launch` stand for the flawed file alone.
    pub fn apply(self, launch: &mut Launch) {
        launch.noun = "record";
        match self {
            Self::Refused(finding) => launch.object(finding),
            Self::Junk(entry, why) => {
                launch.cause = Reason::BadRecord.because(&why);
                let until_then = Reason::BadRecord.because(format!("{why}; it goes when it is old"));
                launch.wait_for(JUNK_AGE, entry.meta().age(), Measure::Given, until_then);
                launch.files.push(*entry);
            }
        }
    }

    pub fn is_old_junk(&self) -> bool {
        matches!(self, Self::Junk(entry, _) if entry.meta().age() >= JUNK_AGE)
    }
}

/// Turns a launch whose pids mean nothing here into litter: files that go once they have long been quiet.
pub fn treat_as_foreign(launch: &mut Launch, origin: Origin, written: &Entry) {
    let (period, place) = match origin {
        Origin::Here => return,
        Origin::OtherBoot => (host::uptime(), "another boot"),
        Origin::OtherNamespace => (FOREIGN_AGE, "another PID namespace"),
    };
    launch.main = None;
    launch.lineage = None;
    launch.companions.clear();
    launch.folders.iter_mut().for_each(|folder| folder.foreign = true);
    launch.cause = Reason::Foreign.because(format!("it is from {place}, and has long been unchanged"));
    // Later browsers change a persistent profile; that says nothing about one from before the boot.
    let watch_folders = origin == Origin::OtherNamespace || launch.folders.iter().all(|folder| folder.ephemeral);
    launch.wait = Some(Wait {
        period,
        passed: written.meta().age(),
        measure: if watch_folders { Measure::FolderChanges } else { Measure::Given },
        until_then: Reason::Foreign.because(format!("it is from {place}, and has not been unchanged for long enough")),
    });
    let is_local = |entry: &Entry| entry.root().dir().is_local().unwrap_or(false);
    if !launch.folders.iter().flat_map(|folder| &folder.entry).chain([written]).all(is_local) {
        launch.object(
            Reason::Foreign.because(format!("it is from {place}, on a file system that other machines may share")),
        );
    }
}

/// A record's fields. Unknown ones are ignored; a wrong one is named.
#[derive(Debug)]
pub struct Fields(pub Map<String, Value>);

#[derive(Debug, PartialEq, Eq)]
pub enum Malformed {
    NoObject(String),
    BeyondLimits(String),
}

impl Fields {
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        if bytes.len() as u64 > LARGEST {
            return Err(Malformed::BeyondLimits(format!("it is larger than {} KiB", LARGEST / 1024)));
        }
        let source = text::decode(bytes).ok_or_else(|| Malformed::NoObject("it is not text in UTF-8".to_owned()))?;
        match serde_json::from_str(&source) {
            Ok(Value::Object(fields)) => Ok(Self(fields)),
            Ok(_) => Err(Malformed::NoObject("it is not a JSON object".to_owned())),
            Err(error)
                if source.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(&source).is_ok() =>
            {
                Err(Malformed::BeyondLimits(format!("it cannot be read: {error}")))
            }
            Err(error) => Err(Malformed::NoObject(format!("it is not JSON: {error}"))),
        }
    }

    /// A process that may be signalled, so never init.
    pub fn target(&self, key: &str) -> Result<Pid, String> {
        self.owner(key)
            .ok()
            .filter(|pid| !pid.is_init())
            .ok_or_else(|| format!("`{key}` is not an integer from 2 to 2147483647"))
    }

    pub fn owner(&self, key: &str) -> Result<Pid, String> {
        self.0
            .get(key)
            .and_then(|value| Pid::new(value.as_u64()?))
            .ok_or_else(|| format!("`{key}` is not an integer from 1 to 2147483647"))
    }

    pub fn start(&self, key: &str) -> Result<Option<Ticks>, String> {
        self.optional(key, "a start time", |value| value.as_u64().map(Ticks))
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>, String> {
        self.optional(key, "a string", |value| value.as_str().filter(|text| !text.contains('\0')))
    }

    pub fn flag(&self, key: &str) -> Result<bool, String> {
        Ok(self.optional(key, "true or false", Value::as_bool)?.unwrap_or(false))
    }

    pub fn optional<'a, T>(
        &'a self,
        key: &str,
        kind: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let value = self.0.get(key).filter(|value| !value.is_null());
        value.map(|value| read(value).ok_or_else(|| format!("`{key}` is not {kind}"))).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_deep_object_is_not_junk() {
        let deep = format!("{}{}", "[".repeat(9000), "]".repeat(9000));
        assert!(matches!(Fields::parse(deep.as_bytes()), Err(Malformed::NoObject(_))));
        assert!(matches!(Fields::parse(format!("{{\"a\":{deep}}}").as_bytes()), Err(Malformed::BeyondLimits(_))));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_target_is_an_integer_in_range(number in prop_oneof![-3..4_i64, 2147483645..2147483650_i64, any::<i64>()]) {
            let record = format!(r#"{{"pid":{number},"as_text":"{number}","as_float":{number}.0}}"#);
            let fields = Fields::parse(record.as_bytes()).unwrap();
            let expected = (2..1 << 31).contains(&number).then_some(number);
            prop_assert_eq!(fields.target("pid").ok().map(|pid| i64::from(pid.raw())), expected);
            prop_assert!(fields.target("as_text").is_err() && fields.target("as_float").is_err());
        }

        #[test]
        fn no_truncated_record_is_read(length in 0..27_usize) {
            let whole = br#"{"pid": 42, "start_time": 7}"#;
            prop_assert!(matches!(Fields::parse(&whole[..length]), Err(Malformed::NoObject(_))));
        }
    }
}
