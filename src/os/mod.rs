//! Platform code, other than `sandbox`'s. `unix` and `windows` offer the same names.

pub mod console;
pub mod files;
pub mod log_file;
pub mod net;
mod smbios;
mod stream;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::time::{Instant, SystemTime};
use std::{io, sync::LazyLock};

pub use platform::{
    LineWriter, child_output, editor_data_folder, firmware_uuid, lower_thread_priority,
    max_descriptors, process_group, reserve_descriptors, return_freed_memory_above, signals,
};
#[cfg(unix)]
use unix as platform;
#[cfg(windows)]
use windows as platform;

use crate::domain::Moment;

/// The program that shows a page in the user's browser.
pub const URL_OPENER: &str = if cfg!(target_os = "macos") {
    "open"
} else if cfg!(windows) {
    "explorer"
} else {
    "xdg-open"
};

pub static STDERR: LazyLock<LineWriter<io::Stderr>> =
    LazyLock::new(|| LineWriter::new(io::stderr()));

pub fn now() -> Moment {
    Moment { steady: Instant::now(), wall: SystemTime::now() }
}

/// Proof that the process was hardened. The vault asks for it before it reads a key.
#[derive(Debug)]
pub struct Hardened(());

/// Closes this process to debuggers and core dumps, as far as the platform allows.
pub fn harden_this_process() -> io::Result<Hardened> {
    platform::harden().map(Hardened)
}
