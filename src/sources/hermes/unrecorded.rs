//! Ephemeral profiles with no record. Hermes makes the folder first, so a crash before the record leaves only the name.

use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::records::Recorded;
use super::{NAME, owners};
use crate::launch::{Cause, Evidence, Folder, Kind, Label, Launch, Owner, Parts, Role, Terms};
use crate::machine::{self, Origin, Pid, Root, Ticks, View};
use crate::sources::{Survey, record_file};
use crate::text;

pub fn read(view: &View, home: &Path, root: &Root, state: Option<&Root>, recorded: &Recorded, survey: &mut Survey) {
    let Ok(scope) = &view.host.scope else { return };
    let own_tag = scope.label().map(|label| format!("n{}", text::digest(label.as_bytes(), 12)));
    let names = survey.names(view, &root.way).unwrap_or_default();
    for name in names.into_iter().filter(|name| !recorded.has(&root.path.join(name))) {
        let Some((owner, tag)) = parse_name(&name) else { continue };
        let Ok(Some(entry)) = view.child(root, &name, machine::Kind::Directory) else { continue };
        let cause =
            Cause::UnrecordedDir.because(format!("it has no record, and its owner (pid {}) is dead", owner.pid));
        let label =
            Label { home: Some(home.to_owned()), ..Label::new(NAME, Evidence::Record, Kind::Folder, &entry.path()) };
        let terms = Terms { owners: vec![owner], lock: state.map(|it| (it.clone(), owners::LOCK)), ..Terms::of(cause) };
        let parts = Parts { folders: vec![Folder::SingleUse(entry.clone())], ..Parts::default() };
        let origin = match view.uptime() {
            _ if tag == own_tag.as_deref() => Origin::Here,
            // The tag does not say which; but no namespace of this boot made a folder before it.
            Ok(uptime) if view.age(entry.meta().modified) > uptime => Origin::OtherBoot,
            _ => Origin::OtherNamespace,
        };
        survey.launches.push(record_file::from_origin(view, origin, &entry, Launch { label, terms, parts }));
    }
}

/// `<16 hex>-<owner pid>[-<owner start time>][-n<12 hex>]`
pub fn parse_name(name: &str) -> Option<(Owner, Option<&str>)> {
    static SHAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[0-9a-f]{16}-(\d+)(?:-(\d+))?(?:-(n[0-9a-f]{12}))?$").expect("it is valid"));
    let parts = SHAPE.captures(name)?;
    let start = parts.get(2).map(|digits| digits.as_str().parse().map(Ticks)).transpose().ok()?;
    Some((owners::recorded(Role::Owner, Pid::parse(&parts[1])?, start), parts.get(3).map(|tag| tag.as_str())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launch::Start;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_name_gives_its_owner(key in "[0-9a-f]{16}", pid in 1..i32::MAX, start in any::<Option<u64>>(), tag in proptest::option::of("n[0-9a-f]{12}")) {
            let parts = [Some(key), Some(pid.to_string()), start.map(|start| start.to_string()), tag.clone()];
            let name = parts.into_iter().flatten().collect::<Vec<_>>().join("-");
            let (owner, parsed_tag) = parse_name(&name).unwrap();
            prop_assert_eq!((owner.pid.raw(), parsed_tag), (pid, tag.as_deref()));
            prop_assert_eq!(owner.start, start.map_or(Start::Unrecorded, |start| Start::MaybeMisread(Ticks(start))));
            for other in [format!("{name}.bak"), format!("{name}-x"), format!("x{name}"), name.replacen('-', "-+", 1)] {
                prop_assert!(parse_name(&other).is_none());
            }
        }
    }
}
