//! Who may use a file.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

pub fn folder(mode: u32) -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(mode);
    builder
}

pub fn set(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode))
}

pub fn has_bit(path: &Path, bit: u32) -> bool {
    fs::metadata(path).is_ok_and(|file| file.permissions().mode() & bit != 0)
}

/// Opens a file for appending. A FIFO that nobody reads is `NotConnected`, and is not waited for.
pub fn open_log(path: &Path) -> io::Result<File> {
    let without_waiting = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();
    private_file().append(true).create(true).custom_flags(without_waiting).open(path).map_err(
        |error| {
            let has_no_reader =
                rustix::io::Errno::from_io_error(&error) == Some(rustix::io::Errno::NXIO);
            if has_no_reader {
                io::Error::new(io::ErrorKind::NotConnected, "nothing reads that FIFO")
            } else {
                error
            }
        },
    )
}
