//! Files and folders, by descriptor. [`Dir`] can only look; [`Entry`] can delete, and only a [`Root`] yields one.

mod dir;
mod lock;
mod marks;
mod meta;
mod remove;
mod root;
mod scan;
mod store;

pub use super::platform::fs::{access_time_lag, generation, is_local};
pub use dir::Dir;
pub use lock::Lock;
pub use marks::Marks;
pub use meta::{FileId, Kind, Meta, real_path};
pub use remove::{MEASURED_IN_PASSING, Removed};
pub use root::{Entry, Rejection, Root, Trust};
pub use scan::{disk_usage, find_held, last_change};
pub use store::{make_private_dir, read_bounded, write_atomically};
