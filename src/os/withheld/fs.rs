//! Files without access times or generations.

use std::os::fd::AsFd;

pub use super::linux::fs::*;

pub fn access_time_lag(_dir: impl AsFd) -> Option<std::time::Duration> {
    None
}

pub fn generation(_open: impl AsFd) -> Option<u64> {
    None
}
