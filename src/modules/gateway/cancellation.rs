//! The calls that a server's clients may cancel.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{ClientKey, OnDrop};
use crate::domain::lock;

#[derive(Default)]
pub struct Cancellable {
    serial: AtomicU64,
    /// For each client and serial number: the client's own id for the call, and its token.
    calls: Mutex<BTreeMap<(ClientKey, u64), (Value, CancellationToken)>>,
}

impl Cancellable {
    /// Returns the call's token, and a guard. The call can be cancelled while the guard lives.
    pub fn register(&self, client: ClientKey, id: Value) -> (CancellationToken, impl Drop) {
        let key = (client, self.serial.fetch_add(1, Ordering::Relaxed));
        let token = CancellationToken::new();
        lock(&self.calls).insert(key.clone(), (id, token.clone()));
        (token, OnDrop(move || _ = lock(&self.calls).remove(&key)))
    }

    /// If two of a client's calls have the id, nothing says which is meant, and both go on.
    pub fn cancel(&self, client: &ClientKey, id: &Value) {
        let calls = lock(&self.calls);
        let theirs = calls.range((client.clone(), 0)..=(client.clone(), u64::MAX));
        let meant: Vec<_> = theirs.map(|(_, call)| call).filter(|(known, _)| known == id).collect();
        if let [(_, cancelled)] = meant.as_slice() {
            cancelled.cancel();
        }
    }
}
