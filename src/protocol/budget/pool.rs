//! Who holds how much.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, Semaphore};

use super::turns::Turns;
use crate::domain::{Code, Refusal, lock};

/// A message up to this size is not charged, and is worked on at once. Limits on calls and
/// connections bound how many there are.
pub const SMALL: usize = 16 << 10;
const WORKERS: usize = 2;

pub struct Budget {
    pub(super) pool: usize,
    pub(super) usage: Mutex<Usage>,
    pub(super) freed: Notify,
    pub(super) overdraft: Arc<Semaphore>,
    pub(super) overdraft_turns: Turns,
    pub(super) workers: Arc<Semaphore>,
    pub(super) worker_turns: Turns,
    hasher: RandomState,
}

#[derive(Default)]
pub(super) struct Usage {
    pub(super) used: usize,
    by_owner: HashMap<u64, usize>,
    pub(super) overdrawn: Option<u64>,
    pub(super) waiting: usize,
}

/// One owner's access to the budget. An owner is a session, or a server that sessions share.
#[derive(Clone)]
pub struct Share {
    pub(super) budget: Arc<Budget>,
    pub(super) owner: u64,
}

impl Budget {
    /// A quarter is set aside for the overdraft.
    pub fn new(bytes: usize) -> Arc<Self> {
        let (usage, freed, overdraft_turns, worker_turns, hasher) = Default::default();
        let (overdraft, workers) = (Semaphore::new(1).into(), Semaphore::new(WORKERS).into());
        let pool = bytes - bytes / 4;
        Arc::new(Self {
            pool,
            usage,
            freed,
            overdraft,
            overdraft_turns,
            workers,
            worker_turns,
            hasher,
        })
    }

    pub fn share(self: &Arc<Self>, owner: impl Hash) -> Share {
        Share { budget: Arc::clone(self), owner: self.hasher.hash_one(owner) }
    }

    /// Returns the bytes that are charged to the pool.
    pub fn used(&self) -> usize {
        lock(&self.usage).used
    }
}

impl Usage {
    pub(super) fn held_by(&self, owner: u64) -> usize {
        self.by_owner.get(&owner).copied().unwrap_or(0)
    }

    pub(super) fn change(&mut self, owner: u64, from: usize, to: usize) {
        self.used = self.used - from + to;
        match self.held_by(owner) - from + to {
            0 => self.by_owner.remove(&owner),
            held => self.by_owner.insert(owner, held),
        };
    }
}

impl Share {
    /// Whether something waits for memory, of which this owner holds more than its share.
    pub fn is_in_the_way(&self) -> bool {
        let usage = lock(&self.budget.usage);
        let is_over = usage.held_by(self.owner) > self.budget.pool.saturating_sub(usage.used);
        usage.waiting > 0 && (is_over || usage.overdrawn == Some(self.owner))
    }
}

pub fn out_of_memory() -> Refusal {
    let message = "This session's share of memory is in use (max_buffered), so nothing was sent. \
        Read the answers that are waiting, and try again.";
    Refusal::new(Code::Overloaded, message)
}
