//! Room for so many connections. One that is silent or deaf makes way for a new one, so that such
//! clients cannot keep others out.

use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

use super::Slot;

pub(super) struct ConnectionLimiter {
    limit: usize,
    grace: Duration,
    taken: Vec<(Slot, AbortHandle)>,
}

impl ConnectionLimiter {
    pub fn new(limit: usize, grace: Duration) -> Self {
        Self { limit, grace, taken: Vec::new() }
    }

    /// Returns false if every connection is busy.
    pub async fn make_room(&mut self) -> bool {
        let deadline = Instant::now() + self.grace;
        loop {
            self.taken.retain(|(slot, _)| slot.is_in_use());
            if self.taken.len() < self.limit {
                return true;
            }
            let ranks = self.taken.iter().map(|(slot, _)| slot.rank()).zip(0..);
            let first = ranks.filter_map(|(rank, place)| Some((rank?, place))).min();
            match first.map(|((_, since), place)| (since + self.grace, place)) {
                Some((due, place)) if due <= Instant::now() => {
                    let (slot, task) = self.taken.swap_remove(place);
                    slot.evict();
                    task.abort();
                }
                Some((due, _)) if due <= deadline => sleep_until(due).await,
                _ => return false,
            }
        }
    }

    pub fn add(&mut self, slot: Slot, task: AbortHandle) {
        self.taken.push((slot, task));
    }
}
