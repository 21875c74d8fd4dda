//! A queue for each owner.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedMutexGuard;

use crate::domain::lock;

type Queue = Arc<tokio::sync::Mutex<()>>;
/// Queues that nobody is in are removed once there are so many.
const MIN_SWEPT: usize = 64;

/// Lets each owner go one at a time, in the order of asking.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<u64, Queue>>);

impl Turns {
    pub async fn wait(&self, owner: u64) -> OwnedMutexGuard<()> {
        self.queue(owner).lock_owned().await
    }

    fn queue(&self, owner: u64) -> Queue {
        let mut queues = lock(&self.0);
        if queues.len() >= queues.capacity().max(MIN_SWEPT) {
            queues.retain(|_, queue| Arc::strong_count(queue) > 1);
        }
        Arc::clone(queues.entry(owner).or_default())
    }
}
