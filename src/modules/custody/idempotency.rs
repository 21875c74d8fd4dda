//! What became of each session's recent `idempotency_key`s.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use tokio::sync::OwnedMutexGuard;

use crate::domain::{EventId, Refusal, SessionId, lock};
use crate::engine::Session;
use crate::os;
use crate::vault::Signed;

/// The limit is per session, so that no session can push out another's.
const MAX_KEYS: usize = 1_024;
const MIN_KEYS: usize = 32;
/// Between those two, the sessions that use keys share this many evenly.
const SHARED_KEYS: usize = 16_384;

/// A post that was signed.
pub struct Sent {
    pub fingerprint: u64,
    pub id: EventId,
    /// The result as JSON text, which takes a tenth of the room.
    pub result: Box<str>,
    pub state: DeliveryState,
}

/// The event is kept until the relay confirms it, so that a retry sends the very same one.
pub enum DeliveryState {
    Stored,
    /// The relay held this very event before we first sent it, so someone else signed it too.
    Collided,
    Unknown(Signed),
    /// Even a refusal can be wrong: a quota NOTICE names no event, and a fault can follow a commit.
    Refused(Signed, Refusal),
}

type Slot = Arc<tokio::sync::Mutex<Option<Sent>>>;

struct Slots {
    session: Arc<Session>,
    oldest_first: IndexMap<String, Slot>,
}

#[derive(Default)]
pub struct IdempotencyCache {
    sessions: Mutex<HashMap<SessionId, Slots>>,
    hasher: RandomState,
}

impl IdempotencyCache {
    pub fn fingerprint(&self, post: &impl Hash) -> u64 {
        self.hasher.hash_one(post)
    }

    /// Waits until no other call of the session is using the key.
    pub async fn claim(&self, session: &Arc<Session>, key: &str) -> OwnedMutexGuard<Option<Sent>> {
        self.slot(session, key).lock_owned().await
    }

    fn slot(&self, session: &Arc<Session>, key: &str) -> Slot {
        let mut sessions = lock(&self.sessions);
        if !sessions.contains_key(&session.id) {
            let now = os::now();
            sessions.retain(|_, keys| keys.session.is_live(now));
        }
        let share = (SHARED_KEYS / sessions.len().max(1)).clamp(MIN_KEYS, MAX_KEYS);
        let new = || Slots { session: Arc::clone(session), oldest_first: IndexMap::new() };
        let keys = &mut sessions.entry(session.id.clone()).or_insert_with(new).oldest_first;
        if let Some(slot) = keys.get(key) {
            return Arc::clone(slot);
        }
        for _ in share..=keys.len() {
            let is_idle = |slot: &Slot| Arc::strong_count(slot) == 1;
            let is_refused = |sent: &Sent| matches!(sent.state, DeliveryState::Refused(..));
            let sent_nothing = |slot: &Slot| {
                slot.try_lock().is_ok_and(|sent| sent.as_ref().is_none_or(is_refused))
            };
            let spare = keys.values().position(|slot| is_idle(slot) && sent_nothing(slot));
            let oldest = || keys.values().position(is_idle);
            spare.or_else(oldest).map(|index| keys.shift_remove_index(index));
        }
        Arc::clone(keys.entry(key.to_owned()).or_default())
    }
}
