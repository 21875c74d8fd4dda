//! Closing this process to debuggers and core dumps.

use std::io;

/// Proof that the process was hardened. The vault asks for it before it reads a key.
#[derive(Debug)]
pub struct Hardened(());

/// Other processes of the same user lose access to our memory, environment and descriptors.
#[cfg(target_os = "linux")]
pub fn harden_this_process() -> io::Result<Hardened> {
    use rustix::process::{DumpableBehavior, set_dumpable_behavior};

    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(Hardened(()))
}

/// Only core dumps are stopped here.
#[cfg(not(target_os = "linux"))]
pub fn harden_this_process() -> io::Result<Hardened> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) })?;
    Ok(Hardened(()))
}
