//! Files have no modes here. A new one inherits its folder's access list.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::path::Path;

pub fn private_file() -> OpenOptions {
    OpenOptions::new()
}

pub fn folder(_mode: u32) -> DirBuilder {
    DirBuilder::new()
}

pub fn set(_: &File, _mode: u32) -> io::Result<()> {
    Ok(())
}

pub fn has_bit(_: &Path, _bit: u32) -> bool {
    false
}

pub fn open_log(path: &Path) -> io::Result<File> {
    private_file().append(true).create(true).open(path)
}
