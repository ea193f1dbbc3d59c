//! Reads one small JSON record, and says what is to become of a file that is none.

use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};

use crate::launch::{Cause, Doubt, Finding, Folder, Gauge, Kind, Label, Launch, Parts, Terms};
use crate::machine::{Date, Entry, Origin, Pid, Rejection, Root, View};
use crate::text;

const LARGEST: u64 = 64 * 1024;
/// Long enough for any writer that does not write by rename to have finished.
pub const JUNK_AGE: Duration = Duration::from_secs(600);
const FOREIGN_AGE: Duration = Duration::from_secs(24 * 3600);

/// Why a file gave no record.
pub enum Flaw {
    /// It stays: it is unsafe, unreadable, or may come from a newer producer.
    Refused(Finding<Doubt>),
    /// It is no JSON object, and goes when it is old.
    Junk(Box<Entry>, String),
}

/// `None` when the file has just gone.
pub fn read<T>(
    view: &View,
    folder: &Root,
    name: &str,
    parse: impl FnOnce(&Entry, Fields) -> Result<T, String>,
) -> Option<Result<T, Flaw>> {
    // No pid in it would mean anything.
    if let Err(unknown) = &view.host.scope {
        return Some(Err(Flaw::Refused(unknown.clone().into())));
    }
    let (entry, bytes) = match view.record(folder, name, LARGEST + 1) {
        Ok(found) => found?,
        Err(rejection) => return Some(Err(Flaw::Refused(unsafe_record(name, &rejection)))),
    };
    Some(match Fields::parse(&bytes).map(|fields| parse(&entry, fields)) {
        Ok(Ok(record)) => Ok(record),
        Err(Unloadable::Damaged(why)) => Err(Flaw::Junk(Box::new(entry), format!("{name}: {why}"))),
        Ok(Err(why)) | Err(Unloadable::Unusable(why)) => {
            Err(Flaw::Refused(Doubt::BadRecord.because(format!("{name}: {why}"))))
        }
    })
}

/// What the label's record describes, or else a launch that stands for the flawed file alone.
pub fn launch(
    view: &View,
    folder: &Root,
    label: Label,
    describe: impl FnOnce(Label, &Entry, Fields) -> Result<Launch, String>,
) -> Option<Launch> {
    let name = label.record.as_ref()?.file_name()?.to_str()?;
    let (terms, files) = match read(view, folder, name, |file, fields| describe(label.clone(), file, fields))? {
        Ok(launch) => return Some(launch),
        Err(Flaw::Refused(doubt)) => (Terms::doubtful(doubt), Vec::new()),
        Err(Flaw::Junk(file, why)) => {
            let (gauge, until_then) = (Gauge::Since(file.meta().modified), format!("{why}; it goes when it is old"));
            (Terms::of(Cause::BadRecord.because(why)).after(JUNK_AGE, gauge, until_then), vec![*file])
        }
    };
    Some(Launch {
        label: Label { kind: Kind::FlawedRecord, ..label },
        terms,
        parts: Parts { files, ..Parts::default() },
    })
}

pub fn unsafe_record(name: &str, rejection: &Rejection) -> Finding<Doubt> {
    let doubt = if matches!(rejection, Rejection::Unreadable(_)) { Doubt::Unknown } else { Doubt::UnsafeRecord };
    doubt.because(format!("{name}: {rejection}"))
}

/// `launch`, if it was `written` here. Otherwise its pids mean nothing, and it is litter: files that go once they have
/// long been quiet.
pub fn from_origin(view: &View, origin: Origin, written: &Entry, launch: Launch) -> Launch {
    let (period, place) = match origin {
        Origin::Here => return launch,
        Origin::OtherBoot => (view.uptime().unwrap_or(Duration::MAX), "another boot"),
        Origin::OtherNamespace => (FOREIGN_AGE, "another PID namespace"),
    };
    let Launch { label, terms, parts } = launch;
    // Later browsers change a persistent profile; that says nothing about one from before the boot.
    let gauge = match origin == Origin::OtherNamespace || parts.folders.iter().all(Folder::is_disposable) {
        true => Gauge::Folders(written.meta().modified, Date::Written),
        false => Gauge::Since(written.meta().modified),
    };
    let is_local = |entry: &Entry| view.is_local(entry.root()) == Ok(true);
    let is_shared = !parts.folders.iter().filter_map(Folder::entry).chain([written]).all(is_local);
    let shared =
        || Doubt::Foreign.because(format!("it is from {place}, on a file system that other machines may share"));
    let terms = Terms {
        owners: Vec::new(),
        doubt: terms.doubt.or(is_shared.then(shared)),
        cause: Cause::Foreign.because(format!("it is from {place}, and has long been unchanged")),
        ..terms
    };
    let terms = terms.after(period, gauge, format!("it is from {place}, and has not been unchanged for long enough"));
    Launch { label, terms, parts: Parts { main: None, companions: Vec::new(), lineage: None, ..parts } }
}

/// A record's fields. Unknown ones are ignored; a wrong one is named.
#[derive(Debug)]
pub struct Fields(pub Map<String, Value>);

#[derive(Debug, PartialEq, Eq)]
pub enum Unloadable {
    Damaged(String),
    /// It may be sound, so it is neither replaced nor moved.
    Unusable(String),
}

/// One of `reaper`'s own files. The version is read alone, because it says how to read the rest.
pub fn parse_versioned<T: DeserializeOwned>(bytes: &[u8], known: u32) -> Result<T, Unloadable> {
    #[derive(serde::Deserialize)]
    struct Header {
        version: u32,
    }
    let source = text::decode(bytes).ok_or_else(|| Unloadable::Damaged("it is not text".to_owned()))?;
    let damaged = |error: serde_json::Error| Unloadable::Damaged(format!("{:.200}", error.to_string()));
    match serde_json::from_str::<Header>(&source).map_err(damaged)?.version {
        version if version == known => serde_json::from_str(&source).map_err(damaged),
        other => Err(Unloadable::Unusable(format!("it has version {other}, and this reaper reads version {known}"))),
    }
}

impl Fields {
    pub fn parse(bytes: &[u8]) -> Result<Self, Unloadable> {
        if bytes.len() as u64 > LARGEST {
            return Err(Unloadable::Unusable(format!("it is larger than {} KiB", LARGEST / 1024)));
        }
        let source = text::decode(bytes).ok_or_else(|| Unloadable::Damaged("it is not text in UTF-8".to_owned()))?;
        let is_an_object =
            || source.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(&source).is_ok();
        match serde_json::from_str(&source) {
            Ok(Value::Object(fields)) => Ok(Self(fields)),
            Ok(_) => Err(Unloadable::Damaged("it is not a JSON object".to_owned())),
            Err(error) if is_an_object() => Err(Unloadable::Unusable(format!("it cannot be read: {error}"))),
            Err(error) => Err(Unloadable::Damaged(format!("it is not JSON: {error}"))),
        }
    }

    /// A field that is missing is null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T, String> {
        let value = self.0.get(key).unwrap_or(&Value::Null);
        if value.as_str().is_some_and(|text| text.contains('\0')) {
            return Err(format!("`{key}` has a NUL in it"));
        }
        T::deserialize(value).map_err(|error| format!("`{key}` is wrong: {:.200}", error.to_string()))
    }

    /// A process that may be signalled, so never init.
    pub fn target(&self, key: &str) -> Result<Pid, String> {
        let pid = self.get::<Pid>(key).ok().filter(|pid| !pid.is_init());
        pid.ok_or_else(|| format!("`{key}` is not an integer from 2 to 2147483647"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_deep_object_is_not_junk() {
        let deep = format!("{}{}", "[".repeat(9000), "]".repeat(9000));
        assert!(matches!(Fields::parse(deep.as_bytes()), Err(Unloadable::Damaged(_))));
        assert!(matches!(Fields::parse(format!("{{\"a\":{deep}}}").as_bytes()), Err(Unloadable::Unusable(_))));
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
            prop_assert!(matches!(Fields::parse(&whole[..length]), Err(Unloadable::Damaged(_))));
        }
    }
}
