//! Linux, and other systems of its kind.

mod allocator;
mod line_writer;
pub(super) mod modes;
mod pipe;
pub mod process_group;
pub mod signals;
pub(super) mod socket;

use std::{env, fs, io, path::PathBuf};

pub use allocator::return_freed_memory_above;
pub use line_writer::LineWriter;
pub use pipe::child_output;
use uuid::Uuid;

/// Other processes of the same user lose access to our memory, environment and descriptors.
#[cfg(target_os = "linux")]
pub(super) fn harden() -> io::Result<()> {
    use rustix::process::{DumpableBehavior, set_dumpable_behavior};

    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Only core dumps are stopped here.
#[cfg(not(target_os = "linux"))]
pub(super) fn harden() -> io::Result<()> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    Ok(setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) })?)
}

/// Returns where VS Code keeps this user's data.
pub fn editor_data_folder() -> Option<PathBuf> {
    let configured = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|p| p.is_absolute());
    let settings = match cfg!(target_os = "macos") {
        true => env::home_dir()?.join("Library/Application Support"),
        false => configured.or_else(|| Some(env::home_dir()?.join(".config")))?,
    };
    Some(settings.join("Code"))
}

/// Returns the machine's UUID, which only root may read.
pub fn firmware_uuid() -> io::Result<Uuid> {
    super::smbios::system_uuid(&fs::read("/sys/firmware/dmi/tables/DMI")?)
}

pub fn max_descriptors() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Only Linux gives each thread a priority of its own. If it refuses, the thread just competes.
pub fn lower_thread_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}

/// Makes the kernel grow the table of descriptors now. Once there is a second thread, each growth
/// stops the caller for about 10 ms, and it would come in the middle of a flood.
pub fn reserve_descriptors() {
    let last = i32::try_from(max_descriptors().min(1_024)).unwrap_or(1) - 1;
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), last);
}
