//! Linux, less what macOS withholds, so that `tests/withheld` can run the suite on the answers that a Mac would give.
//! Namespaces and mounts are shown as they are: a Mac has none to hide.

#[cfg(not(all(target_os = "linux", debug_assertions)))]
compile_error!("the feature `withheld` is only for tests, on Linux");

pub mod exits;
pub mod fs;
pub mod net;
pub mod process;
pub mod spawn;
pub mod watch;

use super::linux;
pub use linux::features;
