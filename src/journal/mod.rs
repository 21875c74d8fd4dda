//! Records that outlive a crash. A module chooses their names and their contents.
//!
//! All records are also held in memory, and a thread copies changes to the file. So no call here
//! blocks, except those that open a journal.

mod claim;
mod store;
mod writer;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use tracing::warn;

pub use claim::inspect;
pub use writer::Unwritten;

use claim::Claim;
use store::Store;
use writer::Writer;

/// How many processes at once can have a numbered journal of one name.
const MAX_NUMBERED: usize = 64;

/// Until it is opened it holds nothing, and every change succeeds without effect.
#[derive(Clone, Default)]
pub struct Journal(Arc<OnceLock<Writer>>);

impl Journal {
    /// Opens the one journal of this name. An error is a finished message.
    pub fn open(&self, folder: &Path, name: &str) -> Result<(), String> {
        let claim = Claim::wait_for(folder, name)?;
        let store = Store::open(claim.path())?;
        self.start(claim, store)
    }

    /// Opens the first numbered journal that no process has, and moves into it the records that
    /// other processes have left. One that cannot be read is logged and left alone.
    pub fn open_numbered(&self, folder: &Path, name: &str) -> Result<(), String> {
        let mut own: Option<(Claim, Store)> = None;
        for name in (1..=MAX_NUMBERED).map(|number| format!("{name}-{number}")) {
            if own.is_some() && !claim::exists(folder, &name) {
                continue;
            }
            let Some(claim) = Claim::try_take(folder, &name)? else { continue };
            let outcome = match &mut own {
                Some((_, store)) => store.absorb(claim.path()),
                None => Store::open(claim.path()).map(|store| own = Some((claim, store))),
            };
            if let Err(why) = outcome {
                warn!(why, "passing over a journal");
            }
        }
        let none =
            || format!("none of the {MAX_NUMBERED} journals in {} is free", folder.display());
        let (claim, store) = own.ok_or_else(none)?;
        self.start(claim, store)
    }

    fn start(&self, claim: Claim, store: Store) -> Result<(), String> {
        let cannot = |error| format!("cannot start the journal's thread: {error}");
        let writer = Writer::start(claim, store).map_err(cannot)?;
        self.0.set(writer).map_err(|_| "the journal is open already".into())
    }

    pub fn is_open(&self) -> bool {
        self.0.get().is_some()
    }

    /// Returns the records whose names start with `prefix`, under the rest of their names.
    pub fn read(&self, prefix: &str) -> Vec<(String, Arc<[u8]>)> {
        self.0.get().map(|writer| writer.read(prefix)).unwrap_or_default()
    }

    /// Adds or replaces a record, unless the journal is full. It is written soon afterwards.
    pub fn put(&self, name: &str, value: Arc<[u8]>) -> Result<(), Unwritten> {
        self.0.get().map_or(Ok(()), |writer| writer.put(name, value))
    }

    pub fn remove(&self, name: &str) {
        if let Some(writer) = self.0.get() {
            writer.remove(name);
        }
    }

    /// Waits until every change so far is on the disk.
    pub async fn flush(&self) -> Result<(), Unwritten> {
        match self.0.get() {
            Some(writer) => writer.flush().await,
            None => Ok(()),
        }
    }
}
