//! The answers of `proc_pidinfo` that are in XNU's `sys/proc_info_private.h`, and so in no crate.
#![allow(unsafe_code, reason = "no crate wraps them")]

use std::io;
use std::path::PathBuf;

use itertools::Itertools;
use nix::libc;

use super::process::{path_of, program, started_as};
use crate::os::is_exhaustion;
use crate::os::process::Pid;

/// # Safety
/// Any bytes must be a value of the type.
unsafe trait Answer {
    const FLAVOR: i32;
}

/// `struct proc_regionwithpathinfo`.
#[repr(C)]
struct Region {
    counts: [u32; 20],
    address: u64,
    size: u64,
    file: libc::vnode_info_path,
}

// SAFETY: it holds only numbers.
unsafe impl Answer for Region {
    /// `PROC_PIDREGIONPATHINFO2`: the first region from an address on that a file backs.
    const FLAVOR: i32 = 22;
}

/// `struct proc_uniqidentifierinfo`.
#[repr(C)]
struct Ids {
    program: [u8; 16],
    own: u64,
    /// Its parent's, when it was born or last ran a program.
    parents: u64,
    more: [u64; 3],
}

// SAFETY: it holds only numbers.
unsafe impl Answer for Ids {
    /// `PROC_PIDUNIQIDENTIFIERINFO`, which anybody may ask of any process.
    const FLAVOR: i32 = 17;
}

const _: () = assert!(size_of::<Region>() == 1272 && size_of::<Ids>() == 56);

/// An orphan that has run another program since it was adopted passes for such a child too.
pub fn was_started_by(pid: Pid, parent: Pid) -> io::Result<bool> {
    Ok(ask::<Ids>(pid, 0)?.parents == ask::<Ids>(parent, 0)?.own)
}

/// Its program, its libraries and whatever else it has mapped. Of another user's process, only the program shows.
pub fn mapped_files(pid: Pid) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut address) = (Vec::from_iter(program(pid).into_iter().chain(started_as(pid))), 0);
    loop {
        match ask::<Region>(pid, address) {
            Ok(region) if region.address.saturating_add(region.size) > address => {
                address = region.address.saturating_add(region.size);
                files.extend(path_of(&region.file));
            }
            Err(error) if is_exhaustion(&error) || files.is_empty() => return Err(error),
            // The end of the list is an error too.
            _ => return Ok(files.into_iter().dedup().collect()),
        }
    }
}

fn ask<T: Answer>(pid: Pid, argument: u64) -> io::Result<T> {
    let size = size_of::<T>() as i32;
    // SAFETY: any bytes are an answer, and the kernel writes at most `size` of them.
    let (length, answer) = unsafe {
        let mut answer: T = std::mem::zeroed();
        (libc::proc_pidinfo(pid.raw(), T::FLAVOR, argument, (&raw mut answer).cast(), size), answer)
    };
    match length {
        ..=0 => Err(io::Error::last_os_error()),
        _ if length == size => Ok(answer),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
