//! Which process has which journal.
//!
//! The lock is on a file of its own, so it holds while the journal is checked, made or reopened.
//! The system releases it however the process ends.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::store;
use crate::os::files;

const JOURNAL: &str = "redb";
const LOCK: &str = "lock";
/// A process that was just killed, or `doctor`, may hold the lock a moment longer.
const MAX_WAIT: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// The sole right to use one journal's file.
pub struct Claim {
    path: PathBuf,
    _lock: File,
}

impl Claim {
    /// Returns `None` if another process has the journal.
    pub fn try_take(folder: &Path, name: &str) -> Result<Option<Self>, String> {
        let path = path_of(folder, name);
        let cannot =
            |error: io::Error| format!("cannot lock the journal {}: {error}", path.display());
        let lock = files::open_private(&path.with_extension(LOCK)).map_err(cannot)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { path, _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(cannot(error)),
        }
    }

    pub fn wait_for(folder: &Path, name: &str) -> Result<Self, String> {
        let deadline = Instant::now() + MAX_WAIT;
        while Instant::now() < deadline {
            match Self::try_take(folder, name)? {
                Some(claim) => return Ok(claim),
                None => thread::sleep(RETRY_DELAY),
            }
        }
        Err(format!(
            "another process is using the journal {}; stop it, or give each its own `state`",
            path_of(folder, name).display()
        ))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn path_of(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.{JOURNAL}"))
}

pub fn exists(folder: &Path, name: &str) -> bool {
    path_of(folder, name).exists()
}

/// Checks each journal in the folder that is not in use. It creates and changes nothing.
pub fn inspect(folder: &Path) -> Result<(), String> {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.extension().is_some_and(|it| it == JOURNAL)) {
        let lock = File::open(path.with_extension(LOCK)).ok();
        if lock.as_ref().is_none_or(|lock| lock.try_lock_shared().is_ok()) {
            store::read(&path)?;
        }
    }
    Ok(())
}
