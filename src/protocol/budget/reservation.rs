//! The bytes that one message holds.

use std::pin::pin;
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedSemaphorePermit;

use super::pool::{Budget, SMALL, Share};
use crate::domain::lock;

/// A message is charged this many times its size until it is ready to send, since checking it
/// makes a copy.
const COPIES: usize = 2;

/// Dropping it gives the bytes back. The default belongs to no budget, and always has room.
#[derive(Default)]
pub struct Reservation {
    share: Option<Share>,
    /// The size of the message so far.
    size: usize,
    /// What it holds of the pool. That is nothing while it has the overdraft.
    charged: usize,
    overdraft: Option<OwnedSemaphorePermit>,
}

/// A value that keeps its reservation for as long as it lives.
pub struct Charged<T>(pub T, pub Reservation);

impl<T: AsRef<[u8]>> AsRef<[u8]> for Charged<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

/// It counts as waiting for memory while this lives.
struct Waiting<'a>(&'a Budget);

impl<'a> Waiting<'a> {
    fn new(budget: &'a Budget) -> Self {
        lock(&budget.usage).waiting += 1;
        Self(budget)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        lock(&self.0.usage).waiting -= 1;
    }
}

fn cost(size: usize) -> usize {
    if size > SMALL { size.saturating_mul(COPIES) } else { 0 }
}

impl Reservation {
    fn new(share: Share) -> Self {
        Self { share: Some(share), size: 0, charged: 0, overdraft: None }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Takes what it holds, and leaves it ready for the next message.
    #[must_use]
    pub fn take(&mut self) -> Self {
        let next = self.share.clone().map(Self::new).unwrap_or_default();
        std::mem::replace(self, next)
    }

    /// Holds exactly so many bytes of the pool, if the share has room, and gives up the overdraft.
    pub fn try_hold(&mut self, bytes: usize) -> bool {
        self.try_hold_as(bytes, false)
    }

    fn try_hold_as(&mut self, bytes: usize, is_request: bool) -> bool {
        let is_same = bytes == self.charged && self.overdraft.is_none();
        let Some(Share { budget, owner }) = self.share.as_ref().filter(|_| !is_same) else {
            return true;
        };
        let mut usage = lock(&budget.usage);
        let more = bytes.saturating_sub(self.charged);
        let [held, used] = [usage.held_by(*owner), usage.used].map(|it| it.saturating_add(more));
        // A request cannot wait for the overdraft, so an owner's only one needs less room.
        let is_only_request = is_request && held == bytes && used <= budget.pool / 4 * 3;
        if more > 0 && !is_only_request && !budget.allows(bytes, held, used) {
            return false;
        }
        usage.change(*owner, std::mem::replace(&mut self.charged, bytes), bytes);
        if let Some(_overdraft) = self.overdraft.take() {
            usage.overdrawn = None;
        } else if more == 0 {
            budget.freed.notify_waiters();
        }
        true
    }

    /// Makes room for more of the message, if that needs no waiting.
    pub fn try_grow(&mut self, more: usize) -> bool {
        let size = self.size.saturating_add(more);
        let fits = self.overdraft.is_some() || self.try_hold(self.charged.max(cost(size)));
        if fits {
            self.set_size(size);
        }
        fits
    }

    fn set_size(&mut self, size: usize) {
        self.size = size;
        if let Some(Share { budget, owner }) = self.share.as_ref().filter(|_| self.is_overdrawn()) {
            lock(&budget.usage).overdrawn = Some((*owner, size));
        }
    }

    /// Waits for room for more of the message, or for the overdraft. It is safe to cancel.
    pub async fn grow(&mut self, more: usize) {
        let share = (!self.try_grow(more)).then(|| self.share.clone()).flatten();
        let Some(share) = share else { return };
        // It is boxed, or every small call would carry its size.
        Box::pin(async {
            let overdraft = tokio::select! {
                () = until_freed(&share.budget, || self.try_grow(more)) => return,
                overdraft = share.overdraft() => overdraft,
            };
            self.absorb(overdraft);
            self.set_size(self.size.saturating_add(more));
        })
        .await;
    }

    /// Waits for room for a request of this size. A request never has the overdraft, since its
    /// answer may need that. One that no share could hold is charged a whole share.
    pub async fn admit(&mut self, size: usize) {
        let Some(Share { budget, .. }) = self.share.clone() else { return };
        let bytes = cost(size).min(budget.pool / 2);
        if !self.try_hold_as(bytes, true) {
            Box::pin(until_freed(&budget, || self.try_hold_as(bytes, true))).await;
        }
    }

    /// Moves the whole message to the overdraft that [`Share::overdraft`] gave.
    fn absorb(&mut self, mut other: Self) {
        if let Some(overdraft) = other.overdraft.take() {
            self.try_hold(0);
            self.overdraft = Some(overdraft);
            self.set_size(self.size);
        }
    }

    pub fn is_overdrawn(&self) -> bool {
        self.overdraft.is_some()
    }

    /// Holds a finished message once, and to the account of the owner that is to read it.
    pub fn settle(&mut self, size: usize, reader: &Share) {
        if let Some(Share { budget, owner }) = self.share.replace(reader.clone())
            && self.charged > 0
        {
            let mut usage = lock(&budget.usage);
            usage.change(owner, self.charged, 0);
            usage.change(reader.owner, 0, self.charged);
        }
        self.set_size(size);
        self.try_hold(if size > SMALL { size } else { 0 });
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.try_hold(0);
    }
}

/// A reservation that another task adds to, which cannot wait for room.
#[derive(Clone, Default)]
pub struct SharedReservation(Arc<Mutex<Reservation>>);

impl SharedReservation {
    pub fn new(share: &Share) -> Self {
        Self(Arc::new(Mutex::new(share.reservation())))
    }

    /// Returns the new size, if there was room.
    pub fn try_grow(&self, more: usize) -> Option<usize> {
        let mut held = lock(&self.0);
        held.try_grow(more).then_some(held.size)
    }

    /// Waits for the overdraft, after which there is always room.
    pub async fn overdraw(&self) {
        let share =
            Some(lock(&self.0)).filter(|held| !held.is_overdrawn()).and_then(|it| it.share.clone());
        if let Some(share) = share {
            let overdraft = share.overdraft().await;
            lock(&self.0).absorb(overdraft);
        }
    }

    #[must_use]
    pub fn take(&self) -> Reservation {
        lock(&self.0).take()
    }
}

impl Share {
    /// Returns a reservation of nothing yet.
    pub fn reservation(&self) -> Reservation {
        Reservation::new(self.clone())
    }

    /// Waits for the overdraft. An owner has one place in the queue, however many messages it has.
    async fn overdraft(&self) -> Reservation {
        let (mut reservation, _waiting) = (self.reservation(), Waiting::new(&self.budget));
        let _turn = self.budget.overdraft_turns.wait(self.owner).await;
        reservation.overdraft = Arc::clone(&self.budget.overdraft).acquire_owned().await.ok();
        reservation
    }
}

async fn until_freed(budget: &Budget, mut fits: impl FnMut() -> bool) {
    let _waiting = Waiting::new(budget);
    loop {
        let freed = pin!(budget.freed.notified());
        if fits() {
            return;
        }
        freed.await;
    }
}
