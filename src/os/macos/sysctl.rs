//! Reads a `sysctl` whose size is not known beforehand.
#![allow(unsafe_code, reason = "no crate gives these blocks as they are")]

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::ptr::null_mut;

use nix::errno::Errno;
use nix::libc;

/// `spare` is by how many bytes it may grow while it is read.
pub fn by_name(name: &CStr, spare: usize) -> io::Result<Vec<u8>> {
    // SAFETY: `read` passes null, which asks only for the size, or a buffer of that size.
    read(spare, |buffer, size| unsafe { libc::sysctlbyname(name.as_ptr(), buffer, size, null_mut(), 0) })
}

pub fn by_number(mut name: [c_int; 3], spare: usize) -> io::Result<Vec<u8>> {
    // SAFETY: as above.
    read(spare, |buffer, size| unsafe { libc::sysctl(name.as_mut_ptr(), 3, buffer, size, null_mut(), 0) })
}

fn read(spare: usize, mut ask: impl FnMut(*mut c_void, &mut usize) -> c_int) -> io::Result<Vec<u8>> {
    let mut size = 0;
    Errno::result(ask(null_mut(), &mut size))?;
    size += spare;
    let mut block = vec![0; size];
    Errno::result(ask(block.as_mut_ptr().cast(), &mut size))?;
    // With too little room for a process's arguments, the kernel gives their end and no error.
    if size >= block.len() {
        return Err(io::Error::other("it has grown while it was read"));
    }
    block.truncate(size);
    Ok(block)
}
