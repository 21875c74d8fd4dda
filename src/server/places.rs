//! Sharing a limited number of connections among their owners. Each takes up to two descriptors.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use prometheus::IntGauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::domain::lock;

pub struct Places {
    all: Arc<Semaphore>,
    /// Each owner has a few of its own. Beyond those, all owners together leave a quarter free.
    beyond_few: Arc<Semaphore>,
    few: usize,
    owners: Mutex<HashMap<String, Weak<Semaphore>>>,
    in_use: IntGauge,
}

pub struct Place {
    _permits: Vec<OwnedSemaphorePermit>,
    in_use: IntGauge,
}

impl Places {
    pub fn new(count: usize, in_use: IntGauge) -> Self {
        let (all, owners) = (Semaphore::new(count).into(), Mutex::default());
        Self {
            all,
            beyond_few: Semaphore::new(count * 3 / 4).into(),
            few: count.div_ceil(64),
            owners,
            in_use,
        }
    }

    /// Waits for one. An owner is a session, a server, or the published ports together.
    pub async fn take(&self, owner: &str) -> Place {
        let own = {
            let mut owners = lock(&self.owners);
            owners.get(owner).and_then(Weak::upgrade).unwrap_or_else(|| {
                let new = Arc::new(Semaphore::new(self.few));
                owners.retain(|_, others| others.strong_count() > 0);
                owners.insert(owner.to_owned(), Arc::downgrade(&new));
                new
            })
        };
        let first = tokio::select! {
            biased;
            permit = own.acquire_owned() => permit,
            permit = Arc::clone(&self.beyond_few).acquire_owned() => permit,
        };
        let permits = [first, Arc::clone(&self.all).acquire_owned().await];
        self.in_use.inc();
        Place { _permits: permits.into_iter().flatten().collect(), in_use: self.in_use.clone() }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.in_use.dec();
    }
}
