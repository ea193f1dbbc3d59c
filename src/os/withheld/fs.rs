//! Files without access times, generations or leases.

use std::os::fd::{AsFd, BorrowedFd};

pub use super::linux::fs::*;

pub fn access_time_lag(_dir: impl AsFd) -> Option<std::time::Duration> {
    None
}

pub fn generation(_open: impl AsFd) -> Option<u64> {
    None
}

pub fn is_open_elsewhere(_file: BorrowedFd<'_>) -> Option<bool> {
    None
}
