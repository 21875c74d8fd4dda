//! Unix sockets, which are not offered here.

use std::io;
use std::path::{Path, PathBuf};

use crate::os::stream::{Access, Stream};

#[derive(Debug)]
pub enum Socket {}

fn unsupported() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "Unix sockets are not supported on Windows")
}

impl Socket {
    pub async fn bind(_: &Path, _: Access) -> io::Result<Self> {
        Err(unsupported())
    }

    pub fn path(&self) -> PathBuf {
        match *self {}
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        match *self {}
    }

    pub async fn connect(_: &Path) -> io::Result<Stream> {
        Err(unsupported())
    }
}
