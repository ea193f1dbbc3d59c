//! Reading and writing whole files that `reaper` itself keeps or is configured by.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use tempfile::Builder;

use super::Meta;

/// Makes `path` and its missing parents with the mode 0700.
pub fn make_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Reads a file of at most `limit` bytes. It may be a symlink, or a pipe that has a writer.
pub fn read_bounded(path: &Path, limit: u64) -> io::Result<(Vec<u8>, Meta)> {
    let file = OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK | nix::libc::O_NOCTTY).open(path)?;
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
    let meta = Meta::from(rustix::fs::fstat(&file)?);
    let mut bytes: Vec<u8> = Vec::new();
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {} KiB", limit / 1024)));
    }
    Ok((bytes, meta))
}

/// Replaces `path` by rename, so that a reader or a crash finds the old content or the new.
/// A FIFO, or a device such as `/dev/stderr`, is written to instead.
pub fn write_atomically(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    if fs::symlink_metadata(path)
        .is_ok_and(|meta| meta.file_type().is_fifo() || (!meta.is_file() && path.starts_with("/dev")))
    {
        return OpenOptions::new().append(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?.write_all(content);
    }
    let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?.to_string_lossy();
    // Not `tempfile_in`: its errors hold the random name, so a lasting fault would be news at every sweep.
    let create = |draft: &Path| OpenOptions::new().write(true).create_new(true).mode(0o600).open(draft);
    let draft = Builder::new().prefix(&format!(".{name}.")).suffix(".tmp").make_in(path.with_file_name("."), create)?;
    draft.as_file().write_all(content)?;
    draft.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
    Ok(draft.into_temp_path().persist(path)?)
}
