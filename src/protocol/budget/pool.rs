//! Who holds how much.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::{Notify, Semaphore};

use super::turns::Turns;
use crate::domain::{Code, Refusal, lock};

/// A message up to this size is not charged, and is worked on at once. Limits on calls and
/// connections bound how many there are.
pub const SMALL: usize = 16 << 10;
/// There are more than cores, so that the system shares the time and a short job passes long ones.
pub(super) const WORKERS: usize = 16;

pub struct Budget {
    pub(super) pool: usize,
    pub(super) usage: Mutex<Usage>,
    pub(super) freed: Notify,
    pub(super) overdraft: Arc<Semaphore>,
    pub(super) overdraft_turns: Turns,
    pub(super) workers: Arc<Semaphore>,
    pub(super) worker_turns: Turns,
    pub(super) requests: AtomicUsize,
    pub(super) request_turns: Turns,
    /// When the last long step on the serving thread began.
    pub(super) last_step: tokio::sync::Mutex<Option<Instant>>,
    pub(super) step_turns: Turns,
    hasher: RandomState,
}

#[derive(Default)]
pub(super) struct Usage {
    pub(super) used: usize,
    by_owner: HashMap<u64, usize>,
    /// The owner that has the overdraft, and the size of its message.
    pub(super) overdrawn: Option<(u64, usize)>,
    pub(super) waiting: usize,
}

/// One owner's access to the budget. An owner is a session, or a server that sessions share.
#[derive(Clone)]
pub struct Share {
    pub(super) budget: Arc<Budget>,
    pub(super) owner: u64,
}

impl Budget {
    /// Half is set aside for the overdraft. By default that is the largest answer and one copy.
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            pool: bytes / 2,
            usage: Mutex::default(),
            freed: Notify::new(),
            overdraft: Semaphore::new(1).into(),
            overdraft_turns: Turns::default(),
            workers: Semaphore::new(WORKERS).into(),
            worker_turns: Turns::default(),
            requests: AtomicUsize::default(),
            request_turns: Turns::default(),
            last_step: tokio::sync::Mutex::default(),
            step_turns: Turns::default(),
            hasher: RandomState::new(),
        })
    }

    /// Whether an owner may hold so much, with a message of this cost, if so much is then in use.
    /// The more it wants, the sooner it stops, or a dozen greedy owners would leave nothing.
    pub(super) fn allows(&self, cost: usize, held: usize, used: usize) -> bool {
        let modest = self.pool / 12;
        let kept_free = match (cost <= self.pool / 64, held <= modest) {
            (true, true) => held / 4,
            (true, false) => held,
            (false, true) => held.max(self.pool / 16),
            (false, false) if used - held <= modest => held,
            (false, false) => self.pool / 4 * 3,
        };
        kept_free <= self.pool.saturating_sub(used)
    }

    pub fn share(self: &Arc<Self>, owner: impl Hash) -> Share {
        Share { budget: Arc::clone(self), owner: self.hasher.hash_one(owner) }
    }

    /// Returns the bytes that are charged to the pool, and those in the overdraft.
    pub fn used(&self) -> usize {
        let usage = lock(&self.usage);
        usage.used.saturating_add(usage.overdrawn.map_or(0, |(_, size)| size))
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
    /// Whether this owner has the overdraft, or more of the pool than it would be given now.
    pub fn is_exceeded(&self) -> bool {
        let usage = lock(&self.budget.usage);
        let held = usage.held_by(self.owner);
        !self.budget.allows(held, held, usage.used)
            || usage.overdrawn.is_some_and(|(owner, _)| owner == self.owner)
    }

    /// Whether something waits for memory, of which this owner holds more than its share.
    pub fn is_in_the_way(&self) -> bool {
        let is_wanted = lock(&self.budget.usage).waiting > 0;
        is_wanted && self.is_exceeded()
    }
}

pub fn out_of_memory() -> Refusal {
    let message = "This session's share of memory is in use (max_buffered), so nothing was sent. \
        Read the answers that are waiting, and try again.";
    Refusal::new(Code::Overloaded, message)
}
