//! Everything that asks the kernel: the only place for system calls and `unsafe`.

pub mod account;
pub mod argv;
pub mod births;
pub mod child;
pub mod column;
pub mod exits;
pub mod fence;
pub mod fs;
pub mod host;
pub mod mailbox;
pub mod net;
pub mod patience;
pub mod probe;
pub mod process;
pub mod signal;
pub mod spawn;
pub mod table;
pub mod unix;
pub mod watch;

#[cfg(feature = "withheld")]
#[allow(dead_code, unused_imports, reason = "what is withheld is never asked")]
mod linux;
#[cfg_attr(feature = "withheld", path = "withheld/mod.rs")]
#[cfg_attr(all(target_os = "linux", not(feature = "withheld")), path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod platform;
#[cfg(all(any(test, feature = "withheld"), target_os = "linux"))]
#[cfg_attr(not(test), allow(dead_code, reason = "`withheld/` needs only a part"))]
#[path = "macos/xnu/mod.rs"]
mod xnu;

use std::fmt::Display;

/// Something about the machine, or the reason why it could not be read.
pub type Fact<T> = Result<T, Unknown>;

/// Why a fact is missing. It is never a synonym for "no".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{0}")]
pub struct Unknown(pub String);

impl Unknown {
    pub fn reading(what: impl Display, cause: std::io::Error) -> Self {
        let lacks_capabilities = cause.kind() == std::io::ErrorKind::PermissionDenied && host::uid() == 0;
        let hint = if lacks_capabilities { "; root has no capabilities under --all-users, so try without" } else { "" };
        Self(format!("could not read {what}: {cause}{hint}"))
    }
}

/// Whether `error` comes from our own lack of descriptors or memory, and so says nothing about its subject.
pub fn is_exhaustion(error: &std::io::Error) -> bool {
    use nix::libc::{EMFILE, ENFILE, ENOMEM};
    matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOMEM))
}

/// `None` for what is gone or closed to us, as some things are on every real machine.
pub fn visible<T>(what: impl Display, read: std::io::Result<T>) -> Fact<Option<T>> {
    match read {
        Err(error) if is_exhaustion(&error) => Err(Unknown::reading(what, error)),
        read => Ok(read.ok()),
    }
}

#[cfg(fuzzing)]
pub use platform::diag::attribute;
