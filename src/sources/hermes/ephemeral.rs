//! A home's ephemeral root: the folders that records may claim, and those that no record does.

use std::path::{Path, PathBuf};

use super::NAME;
use super::records::{self, Recorded};
use crate::launch::{Finding, Folder, Launch, Owner, Reason, Role};
use crate::os::fs::{Rejection, Root, real_path};
use crate::os::host::{self, Origin};
use crate::os::process::{Pid, Ticks};
use crate::sources::{Context, Survey, record_file, unsafe_dir};
use crate::text;

pub struct EphemeralRoot {
    pub path: PathBuf,
    pub opened: Result<Option<Root>, Finding>,
}

impl EphemeralRoot {
    /// The folder at `path`, if that is a direct child of this root.
    pub fn child(&self, path: &Path) -> Result<Folder, Finding> {
        let outside = || {
            Reason::OutsideRoot.because(format!(
                "it says ephemeral, but {} is no folder directly in {}",
                path.display(),
                self.path.display()
            ))
        };
        let (parent, name) = path.parent().zip(path.file_name()).ok_or_else(outside)?;
        if parent != self.path && real_path(parent) != self.path {
            return Err(outside());
        }
        let root = self
            .opened
            .as_ref()
            .map_err(|finding| finding.reason.because(format!("{}: {}", self.path.display(), finding.message)))?;
        match root.as_ref().map_or(Ok(None), |root| root.folder(name)) {
            Ok(Some(entry)) => Ok(Folder::ephemeral(entry)),
            Ok(None) => Ok(Folder { path: self.path.join(name), ephemeral: true, ..Folder::default() }),
            Err(Rejection::Symlink | Rejection::NotA(_)) => Err(outside()),
            Err(rejection) => Err(unsafe_dir(path, &rejection)),
        }
    }
}

/// Hermes makes the folder before it writes the record, so a crash between the two leaves only the name.
pub fn read_unrecorded(
    context: &Context,
    home: &Path,
    root: &Root,
    state: Option<&Root>,
    recorded: &Recorded,
    survey: &mut Survey,
) {
    let Ok(scope) = &context.scope else { return };
    let own_tag = scope.label().map(|label| format!("n{}", text::digest(label.as_bytes(), 12)));
    let unrecorded = |name: &str| parse_name(name).is_some() && !recorded.has(&root.path().join(name));
    for name in survey.names(root, unrecorded).unwrap_or_default() {
        let (Some((owner, tag)), Ok(Some(entry))) = (parse_name(&name), root.folder(&name)) else { continue };
        let cause =
            Reason::UnrecordedDir.because(format!("it has no record, and its owner (pid {}) is dead", owner.pid));
        let mut launch = Launch::new(NAME, "folder", &entry.path(), cause);
        launch.home = Some(home.to_owned());
        launch.lock = state.map(|state| (state.clone(), records::LOCK));
        launch.folders.push(Folder::ephemeral(entry.clone()));
        if tag == own_tag.as_deref() {
            launch.owners.push(owner);
        } else {
            // The tag does not say which; but no namespace of this boot made a folder before it.
            let origin = if entry.meta().age() > host::uptime() { Origin::OtherBoot } else { Origin::OtherNamespace };
            record_file::treat_as_foreign(&mut launch, origin, &entry);
        }
        survey.launches.push(launch);
    }
}

/// `<16 hex>-<owner pid>[-<owner start time>][-n<12 hex>]`
pub fn parse_name(name: &str) -> Option<(Owner, Option<&str>)> {
    let is_hex = |part: &str, length: usize| {
        part.len() == length && part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let number =
        |part: &str| part.bytes().all(|byte| byte.is_ascii_digit()).then(|| part.parse::<u64>().ok()).flatten();
    let mut parts: Vec<&str> = name.splitn(5, '-').collect();
    let tag = parts.pop_if(|last| last.strip_prefix('n').is_some_and(|digest| is_hex(digest, 12)));
    let (key, pid, start) = match parts[..] {
        [key, pid] => (key, pid, None),
        [key, pid, start] => (key, pid, Some(Ticks(number(start)?))),
        _ => return None,
    };
    is_hex(key, 16).then_some((records::owner(Role::Owner, Pid::new(number(pid)?)?, start), tag))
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
