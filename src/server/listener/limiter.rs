//! Room for so many connections. One that is silent or deaf makes way for a new one, so that such
//! clients cannot keep others out.

use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

use super::Room;
use super::slot::{Priority, Slot};

pub(super) struct ConnectionLimiter {
    room: Room,
    taken: Vec<(Slot, AbortHandle)>,
}

impl ConnectionLimiter {
    pub fn new(room: Room) -> Self {
        Self { room, taken: Vec::new() }
    }

    /// Returns false if every connection is busy.
    pub async fn make_room(&mut self) -> bool {
        let Room { connections, grace, keeps_requests, .. } = self.room;
        if self.taken.len() < connections {
            return true;
        }
        let deadline = Instant::now() + grace;
        loop {
            self.taken.retain(|(slot, _)| slot.is_in_use());
            if self.taken.len() < connections {
                return true;
            }
            let ranks = self.taken.iter().map(|(slot, _)| slot.rank(keeps_requests)).zip(0..);
            let first = ranks.filter_map(|(rank, place)| Some((rank?, place))).min();
            let due = |(priority, since)| match priority {
                Priority::Answered => since,
                Priority::New | Priority::Served => since + grace,
            };
            match first.map(|(rank, place)| (due(rank), place)) {
                Some((due, place)) if due <= Instant::now() => {
                    let (slot, task) = self.taken.swap_remove(place);
                    slot.evict();
                    task.abort();
                    return true;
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
