//! How many connections the network may hold. Each takes up to two descriptors.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use prometheus::IntGauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::domain::lock;

pub struct Places {
    all: Arc<Semaphore>,
    /// One owner leaves a quarter to the others.
    per_owner: usize,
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
        Self { all, per_owner: count - count / 4, owners, in_use }
    }

    /// Waits for one. An owner is a session or a server.
    pub async fn take(&self, owner: &str) -> Place {
        let own = {
            let mut owners = lock(&self.owners);
            owners.get(owner).and_then(Weak::upgrade).unwrap_or_else(|| {
                let new = Arc::new(Semaphore::new(self.per_owner));
                owners.retain(|_, others| others.strong_count() > 0);
                owners.insert(owner.to_owned(), Arc::downgrade(&new));
                new
            })
        };
        let permits = [own.acquire_owned().await, Arc::clone(&self.all).acquire_owned().await];
        self.in_use.inc();
        Place { _permits: permits.into_iter().flatten().collect(), in_use: self.in_use.clone() }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.in_use.dec();
    }
}
