//! A queue in which each owner has one place.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

/// Lets each owner go one at a time. Two owners rarely share a lock, and then only wait longer.
pub(super) struct Turns(Vec<Arc<Mutex<()>>>);

impl Default for Turns {
    fn default() -> Self {
        Self((0..256).map(|_| Arc::default()).collect())
    }
}

impl Turns {
    pub async fn wait(&self, owner: u64) -> Option<OwnedMutexGuard<()>> {
        Some(Arc::clone(self.0.get(usize::from(owner as u8))?).lock_owned().await)
    }
}
