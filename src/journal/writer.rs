//! The records in memory, and the thread that makes the file hold the same.
//!
//! There is no queue of changes, so nothing grows while the disk is slow or full.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::watch;
use tokio::time::timeout;
use tracing::{error, info};

use super::claim::Claim;
use super::store::{Records, Store, cannot_write};
use crate::domain::lock;

/// The limit on all names and values together. Each module keeps within a lower one of its own.
const MAX_BYTES: usize = 5 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// After a failed write, the next is tried within these times.
const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

/// The journal is full, or its disk is full, broken or too slow.
#[derive(Debug)]
pub struct Unwritten;

struct Wanted {
    records: Records,
    bytes: usize,
    /// Counts the changes.
    version: u64,
}

/// The newest version that the thread has tried to write, and the newest that it has written.
#[derive(Clone, Copy, Default)]
struct Progress {
    tried: u64,
    written: u64,
}

pub struct Writer {
    wanted: Arc<Mutex<Wanted>>,
    wake: SyncSender<()>,
    progress: watch::Receiver<Progress>,
}

impl Writer {
    pub fn start(claim: Claim, store: Store) -> io::Result<Self> {
        let records = store.records().clone();
        let bytes = records.iter().map(|(name, value)| name.len() + value.len()).sum();
        let wanted = Arc::new(Mutex::new(Wanted { records, bytes, version: 0 }));
        let (wake, woken) = sync_channel(1);
        let (report, progress) = watch::channel(Progress::default());
        let shared = Arc::clone(&wanted);
        let work = move || keep_writing(&claim, store, &shared, &woken, &report);
        thread::Builder::new().name("journal".into()).spawn(work)?;
        Ok(Self { wanted, wake, progress })
    }

    pub fn read(&self, prefix: &str) -> Vec<(String, Arc<[u8]>)> {
        let wanted = lock(&self.wanted);
        let records = wanted.records.iter();
        let found = records.filter_map(|(name, value)| Some((name.strip_prefix(prefix)?, value)));
        found.map(|(rest, value)| (rest.to_owned(), Arc::clone(value))).collect()
    }

    pub fn put(&self, name: &str, value: Arc<[u8]>) -> Result<(), Unwritten> {
        let mut wanted = lock(&self.wanted);
        let freed = wanted.records.get(name).map_or(0, |old| name.len() + old.len());
        let bytes = wanted.bytes - freed + name.len() + value.len();
        if bytes > MAX_BYTES.max(wanted.bytes) {
            return Err(Unwritten);
        }
        wanted.records.insert(name.into(), value);
        wanted.bytes = bytes;
        self.note_change(&mut wanted);
        Ok(())
    }

    pub fn remove(&self, name: &str) {
        let mut wanted = lock(&self.wanted);
        if let Some(old) = wanted.records.remove(name) {
            wanted.bytes -= name.len() + old.len();
            self.note_change(&mut wanted);
        }
    }

    fn note_change(&self, wanted: &mut Wanted) {
        wanted.version += 1;
        // If the channel is full, the thread is going to look anyway.
        let _ = self.wake.try_send(());
    }

    pub async fn flush(&self) -> Result<(), Unwritten> {
        let (version, mut progress) = (lock(&self.wanted).version, self.progress.clone());
        match timeout(FLUSH_TIMEOUT, progress.wait_for(|it| it.tried >= version)).await {
            Ok(Ok(reached)) if reached.written >= version => Ok(()),
            _ => Err(Unwritten),
        }
    }
}

/// Runs until the writer is dropped.
fn keep_writing(
    claim: &Claim,
    store: Store,
    wanted: &Mutex<Wanted>,
    woken: &Receiver<()>,
    report: &watch::Sender<Progress>,
) {
    let (path, mut store, mut progress) = (claim.path(), Some(store), Progress::default());
    while woken.recv_timeout(MAX_RETRY_DELAY) != Err(RecvTimeoutError::Disconnected) {
        let (version, records) = match &*lock(wanted) {
            unchanged if unchanged.version == progress.written => continue,
            changed => (changed.version, changed.records.clone()),
        };
        let was_failing = store.is_none();
        let written = store.take().map_or_else(|| Store::open(path), Ok).and_then(|mut store| {
            store.write(records).map(|()| store).map_err(|error| cannot_write(path, error))
        });
        match &written {
            Ok(_) if was_failing => info!("the journal can be written again"),
            Err(why) if !was_failing => error!(why, "the journal is not being kept; retrying"),
            _ => {}
        }
        store = written.ok();
        progress.tried = version;
        if store.is_some() {
            progress.written = version;
        }
        report.send_replace(progress);
        if store.is_none() {
            thread::sleep(MIN_RETRY_DELAY);
        }
    }
}
