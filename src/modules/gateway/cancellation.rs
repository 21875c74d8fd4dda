//! The calls that a server's clients may cancel.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{ClientKey, OnDrop};
use crate::domain::lock;

const MAX_EARLY: usize = 1_024;
const MAX_EARLY_PER_SESSION: usize = 64;
const MAX_EARLY_ID_LEN: usize = 256;

#[derive(Default)]
pub struct Cancellable {
    serial: AtomicU64,
    /// For each client and serial number: the client's own id for the call, and its token.
    calls: Mutex<BTreeMap<(ClientKey, u64), (Value, CancellationToken)>>,
    /// Cancellations that found no call, oldest first. A large request may still be waiting its turn.
    early: Mutex<VecDeque<(Instant, ClientKey, Value)>>,
}

impl Cancellable {
    /// Returns the call's token, and a guard. The call can be cancelled while the guard lives.
    pub fn register(
        &self,
        client: ClientKey,
        id: Value,
        arrived: Instant,
    ) -> (CancellationToken, impl Drop) {
        let key = (client, self.serial.fetch_add(1, Ordering::Relaxed));
        let token = CancellationToken::new();
        let early = lock(&self.early);
        // Ids are used again, so a cancellation from before the request is not for it.
        let mut since = early.iter().rev().take_while(|(at, ..)| *at > arrived);
        if since.any(|(_, client, early_id)| *client == key.0 && *early_id == id) {
            token.cancel();
        }
        lock(&self.calls).insert(key.clone(), (id, token.clone()));
        (token, OnDrop(move || _ = lock(&self.calls).remove(&key)))
    }

    /// If two of a client's calls have the id, nothing says which is meant, and both go on.
    pub fn cancel(&self, client: &ClientKey, id: &Value) {
        let calls = lock(&self.calls);
        let theirs = calls.range((client.clone(), 0)..=(client.clone(), u64::MAX));
        let meant: Vec<_> = theirs.map(|(_, call)| call).filter(|(known, _)| known == id).collect();
        match meant.as_slice() {
            [(_, cancelled)] => cancelled.cancel(),
            [] if id.as_str().map_or(0, str::len) <= MAX_EARLY_ID_LEN => {
                drop(calls);
                self.remember(client, id);
            }
            _ => {}
        }
    }

    fn remember(&self, client: &ClientKey, id: &Value) {
        let mut early = lock(&self.early);
        let is_own = |(_, it, _): &(Instant, ClientKey, Value)| it.session == client.session;
        let is_over = early.iter().filter(|it| is_own(it)).count() >= MAX_EARLY_PER_SESSION;
        let own_oldest = early.iter().position(is_own).filter(|_| is_over);
        if let Some(place) = own_oldest.or((early.len() >= MAX_EARLY).then_some(0)) {
            early.remove(place);
        }
        early.push_back((Instant::now(), client.clone(), id.clone()));
    }
}
