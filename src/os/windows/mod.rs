//! Windows.

mod line_writer;
pub(super) mod modes;
pub mod process_group;
pub mod signals;
pub(super) mod socket;

use std::path::PathBuf;
use std::{env, io};

pub use line_writer::LineWriter;
use uuid::Uuid;
use windows_sys::Win32::System::SystemInformation::{GetSystemFirmwareTable, RSMB};

/// Nothing is done: other processes of the same user can read this one's memory.
pub(super) fn harden() -> io::Result<()> {
    Ok(())
}

/// Returns where VS Code keeps this user's data.
pub fn editor_data_folder() -> Option<PathBuf> {
    env::var_os("APPDATA")
        .filter(|folder| !folder.is_empty())
        .map(|folder| PathBuf::from(folder).join("Code"))
}

pub fn firmware_uuid() -> io::Result<Uuid> {
    const LARGEST_TABLE: u32 = 1 << 20;
    const HEADER: usize = 8;
    let mut table = vec![0_u8; LARGEST_TABLE as usize];
    #[expect(unsafe_code, reason = "the standard library cannot read firmware tables")]
    // SAFETY: the buffer is writable for the length given, and the call keeps no pointer to it.
    let length = unsafe { GetSystemFirmwareTable(RSMB, 0, table.as_mut_ptr(), LARGEST_TABLE) };
    super::smbios::system_uuid(
        table.get(HEADER..length as usize).ok_or_else(io::Error::last_os_error)?,
    )
}

pub fn child_output<T>(stdout: T) -> io::Result<T> {
    Ok(stdout)
}

pub fn max_descriptors() -> usize {
    usize::MAX
}

/// Nothing is done: Windows raises a thread that wakes for a socket.
pub fn lower_thread_priority() {}

/// Nothing is done: the Windows heap does that already.
pub fn return_freed_memory_above(_: usize) {}

/// Nothing is done: handles have no such table to grow.
pub fn reserve_descriptors() {}
