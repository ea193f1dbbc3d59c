//! The files of one daemon, and the process that they lead to.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::launch::{Cause, Doubt, Evidence, Kind, Label, Sure, Terms};
use crate::machine::{self, CLOCK_MARGIN, Entry, Listener, Pid, Root, Stat, View};
use crate::sources::{Context, Survey};
use crate::text;

pub struct Session {
    pub root: Root,
    pub name: String,
    pub socket: Option<Entry>,
    pub pid_file: Option<Entry>,
    /// What the pid file says. It proves nothing.
    pub hint: Option<Pid>,
}

impl Session {
    const SUFFIXES: [&str; 2] = [".sock", ".pid"];

    pub fn read(view: &View, root: &Root, name: &str) -> Self {
        let (pid_file, bytes) = view.record(root, &format!("{name}.pid"), 256).ok().flatten().unzip();
        let socket = view.child(root, format!("{name}.sock"), machine::Kind::Socket).ok().flatten();
        let hint = bytes.as_deref().and_then(parse_pid_file);
        Self { root: root.clone(), name: name.to_owned(), socket, pid_file, hint }
    }

    /// Those in a folder whose names pass `wanted`.
    pub fn all(view: &View, root: &Root, survey: &mut Survey, wanted: impl Fn(&str) -> bool) -> Vec<Self> {
        survey.looked.insert(root.path.clone());
        let files = survey.own_entries(view, root, &Self::SUFFIXES);
        let names: BTreeSet<&str> = files.iter().filter_map(|(file, _)| Self::name_in(file)).collect();
        names.into_iter().filter(|it| wanted(it)).map(|it| Self::read(view, root, it)).filter(Self::has_files).collect()
    }

    /// The session whose socket or pid file has this name.
    pub fn name_in(file: &str) -> Option<&str> {
        Self::SUFFIXES.iter().find_map(|suffix| file.strip_suffix(suffix))
    }

    pub fn has_files(&self) -> bool {
        self.socket.is_some() || self.pid_file.is_some()
    }

    pub fn path(&self, extension: &str) -> PathBuf {
        self.root.path.join(format!("{}.{extension}", self.name))
    }

    /// One of its regular files.
    pub fn file(&self, view: &View, extension: &str) -> Option<Entry> {
        let entry = view.child(&self.root, format!("{}.{extension}", self.name), machine::Kind::RegularFile).ok()??;
        Some(if extension == "log" { entry.growing() } else { entry })
    }

    /// Those of `extensions`, then the socket and the pid file.
    pub fn files(&self, view: &View, extensions: &[&str]) -> Vec<Entry> {
        let regular = extensions.iter().filter_map(|extension| self.file(view, extension));
        regular.chain(self.socket.clone()).chain(self.pid_file.clone()).collect()
    }

    pub fn label(&self, source: &'static str, daemon: Option<&Stat>) -> Label {
        let kind = if daemon.is_some() { Kind::Daemon } else { Kind::Session };
        let record = self.pid_file.as_ref().or(self.socket.as_ref()).map(Entry::path);
        Label {
            record,
            pid: daemon.map(|it| it.pid),
            ..Label::new(source, Evidence::Session, kind, &self.path("sock"))
        }
    }

    /// The process that the kernel says listens on the socket.
    pub fn listener(&self, context: &Context, likely: impl IntoIterator<Item = Pid>) -> Sure<Option<Stat>> {
        let (view, Some(socket)) = (&context.view, &self.socket) else { return Ok(None) };
        let unidentified = |why: &str| Err(Doubt::Unidentified.because(why));
        let daemon = match view.listener_among(socket.meta(), self.hint.into_iter().chain(likely)) {
            Some(daemon) => daemon,
            None if context.settings.protect.covering(&socket.path()).is_some() => {
                return unidentified("its socket may not be probed");
            }
            None if view.id_of(&socket.path()) != Some(socket.meta().id) => {
                return unidentified("its socket has just changed, or cannot be reached from here");
            }
            None => match view.listener(&socket.path()) {
                Ok(Listener::Nobody) => return Ok(None),
                Ok(Listener::Process(daemon)) => daemon,
                Ok(Listener::Unidentified) => {
                    return unidentified("what listens on its socket cannot be seen from here");
                }
                Err(why) => return unidentified(&format!("its socket takes no connection: {why}")),
            },
        };
        if !view.is_ours(daemon.pid) {
            // Every pid in its files is another process here.
            return Err(Doubt::Foreign
                .because(format!("its daemon (pid {}) runs in a container, or as another user", daemon.pid)));
        }
        Ok(Some(daemon))
    }

    /// The live process that the pid file names, if it could have written that.
    pub fn named_process(&self, view: &View) -> Sure<Option<Stat>> {
        let Some((pid, file)) = self.hint.zip(self.pid_file.as_ref()) else { return Ok(None) };
        Ok(view.living(pid)?.filter(|named| named.start <= view.latest_writer(file.meta().modified)))
    }

    /// For files with no daemon. One that is starting has no socket yet, and one that is stopping has none any more.
    pub fn terms_without_daemon(&self, view: &View, could_be_daemon: impl Fn(&Stat) -> bool) -> Sure<Terms> {
        if !view.is_local(&self.root)? {
            return Err(Doubt::Foreign.because("its files are on a file system that other machines may share"));
        }
        if self.hint.is_none()
            && self.pid_file.as_ref().is_some_and(|file| view.age(file.meta().modified) < CLOCK_MARGIN)
        {
            return Err(Doubt::Busy.because("its pid file is being written"));
        }
        if let Some(Stat { name, pid, .. }) = self.named_process(view)?.filter(could_be_daemon) {
            return Err(Doubt::Unidentified
                .because(format!("its pid file names {name} (pid {pid}), which nothing else ties to it")));
        }
        Ok(Terms::of(Cause::AlreadyGone.because(format!("the daemon of the session {} is gone", self.name))))
    }
}

/// A bare number, or an object with a `pid`.
pub fn parse_pid_file(bytes: &[u8]) -> Option<Pid> {
    let value: serde_json::Value = serde_json::from_str(&text::decode(bytes)?).ok()?;
    Pid::new(value.get("pid").unwrap_or(&value).as_u64()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_pid_file_is_a_positive_integer_in_either_form(pid in prop_oneof![-2..3_i64, any::<i64>(), 1..1_i64 << 31], ending in "(\r?\n)?") {
            for file in [format!("{pid}{ending}"), format!("\u{feff}{{\"pid\": {pid}, \"started\": 1.5}}{ending}")] {
                prop_assert_eq!(parse_pid_file(file.as_bytes()), Pid::new(pid));
            }
            prop_assert_eq!(parse_pid_file(format!("{pid}x").as_bytes()).or(parse_pid_file(b"true")), None);
        }
    }
}
