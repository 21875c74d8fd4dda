//! The real event ids behind those that a client signed with its stand-in key.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;

use crate::domain::{EventId, lock};

const REMEMBERED_IDS: usize = 4_096;

/// A slot is locked while its event is being posted.
type Slot = Arc<tokio::sync::Mutex<Option<EventId>>>;

/// The real id for each id of the client's, oldest first.
#[derive(Default)]
pub struct Aliases(Mutex<IndexMap<EventId, Slot>>);

impl Aliases {
    pub fn slot(&self, id: EventId) -> Slot {
        let mut all = lock(&self.0);
        if all.len() >= REMEMBERED_IDS && !all.contains_key(&id) {
            // Those of refused events go first.
            all.retain(|_, slot| {
                Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|real| real.is_some())
            });
            let excess = (all.len() + 1).saturating_sub(REMEMBERED_IDS);
            all.drain(..excess);
        }
        Arc::clone(all.entry(id).or_default())
    }

    pub async fn real(&self, id: EventId) -> EventId {
        let Some(slot) = lock(&self.0).get(&id).cloned() else {
            return id;
        };
        slot.lock().await.unwrap_or(id)
    }
}
