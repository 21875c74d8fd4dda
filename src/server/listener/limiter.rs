//! Room for so many connections. One that is silent or deaf makes way for a new one, so that such
//! clients cannot keep others out.

use tokio::task::{AbortHandle, yield_now};
use tokio::time::{Instant, sleep_until};

use super::Room;
use super::slot::{Priority, Slot};

pub(super) struct ConnectionLimiter {
    room: Room,
    taken: Vec<(Slot, AbortHandle)>,
    /// Every request that arrived before this time has been read. Silence is measured up to it,
    /// so that a pause of our own process is not held against a client.
    read_until: Instant,
}

impl ConnectionLimiter {
    pub fn new(room: Room) -> Self {
        Self { room, taken: Vec::new(), read_until: Instant::now() }
    }

    /// Lets each connection read what has arrived for it.
    pub async fn let_connections_run(&mut self) {
        self.read_until = Instant::now();
        yield_now().await;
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
                Some((due, place)) if due <= self.read_until => {
                    let (slot, task) = self.taken.swap_remove(place);
                    slot.evict();
                    task.abort();
                    return true;
                }
                Some((due, _)) if due <= deadline => {
                    sleep_until(due).await;
                    self.let_connections_run().await;
                }
                _ => return false,
            }
        }
    }

    pub fn add(&mut self, slot: Slot, task: AbortHandle) {
        self.taken.push((slot, task));
    }
}
