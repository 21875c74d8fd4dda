//! What became of each session's recent `idempotency_key`s.

mod record;
mod table;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};
use tokio::sync::Notify;

pub use record::{DeliveryState, Outcome, Record};

use crate::domain::{Code, Refusal, lock};
use crate::engine::Session;
use crate::journal::Journal;
use crate::os;
use table::{Key, Owner, Table};

pub struct IdempotencyCache {
    table: Mutex<Table>,
    journal: Journal,
    claimed: Mutex<HashSet<Key>>,
    released: Notify,
}

/// One call's sole use of a key.
pub struct Claim<'a> {
    cache: &'a IdempotencyCache,
    session: &'a Arc<Session>,
    key: Key,
}

/// Returns a name for the text that is the same in every process, and does not reveal it.
pub fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text).split_at(16).0)
}

impl IdempotencyCache {
    pub fn new(journal: Journal) -> Self {
        let (claimed, released) = Default::default();
        Self { table: Table::new(journal.clone()).into(), journal, claimed, released }
    }

    /// Call it once the journal is open, and before any call is served.
    pub fn restore(&self) {
        lock(&self.table).restore();
    }

    /// Waits until no other call of the session is using the key.
    pub async fn claim<'a>(&'a self, session: &'a Arc<Session>, key: &str) -> Claim<'a> {
        let owner = match session.name() {
            Some(name) => Owner::Entry(name.to_owned()),
            None => Owner::Session(session.id.clone()),
        };
        let key = (owner, digest(key));
        loop {
            let released = self.released.notified();
            if lock(&self.claimed).insert(key.clone()) {
                return Claim { cache: self, session, key };
            }
            released.await;
        }
    }
}

impl Claim<'_> {
    pub fn record(&self) -> Option<Record> {
        lock(&self.cache.table).get(&self.key)
    }

    pub fn forget(&self) {
        lock(&self.cache.table).remove(&self.key);
    }

    /// Returns whether the next process will know the key.
    pub fn is_durable(&self) -> bool {
        matches!(self.key.0, Owner::Entry(_)) && self.cache.journal.is_open()
    }

    /// Records an event that is about to be sent. After an error it must not be.
    pub async fn begin(&self, record: &Record) -> Result<(), Refusal> {
        let before = self.record();
        let saved = self.save(record).await;
        match before {
            _ if saved.is_ok() => {}
            Some(before) => drop(self.put(&before)),
            None => self.forget(),
        }
        saved
    }

    /// Records what came of it. If that is lost, the outcome counts as unknown, which is safe.
    pub async fn finish(&self, record: &Record) {
        if record.outcome != Outcome::Unknown {
            let _ = self.save(record).await;
        }
    }

    async fn save(&self, record: &Record) -> Result<(), Refusal> {
        self.put(record)?;
        if self.is_durable() && self.cache.journal.flush().await.is_err() {
            let message = "The journal cannot be written, so nothing was sent. Tell your operator.";
            return Err(Refusal::new(Code::Internal, message));
        }
        Ok(())
    }

    fn put(&self, record: &Record) -> Result<(), Refusal> {
        lock(&self.cache.table).put(&self.key, record, self.session, os::now())
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        lock(&self.cache.claimed).remove(&self.key);
        self.cache.released.notify_waiters();
    }
}
