//! One connection's place at its listener, and how ready it is to make way for another.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::framing::HeadScanner;
use crate::domain::lock;
use crate::protocol::budget::Share;

/// No stock client sends requests ahead of their answers. One that does is made to dial again.
const MAX_PIPELINED: u8 = 2;
/// How long one answer may wait for its reader in all, while it is in the way.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct Slot(Arc<Inner>);

#[derive(Default)]
struct Inner {
    state: Mutex<State>,
    evicted: CancellationToken,
}

/// In the order in which connections make way.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// It has had an answer, and has no claim to another.
    Answered,
    /// It has yet to send a request, or to sign in.
    #[default]
    New,
    /// Its last request had a credential, and succeeded.
    Served,
}

struct State {
    is_answering: bool,
    is_writing: bool,
    priority: Priority,
    /// Whose memory its last answer holds, if that is large.
    share: Option<Share>,
    /// When it was opened or last served. A refused request buys no time.
    since: Instant,
    /// How many requests have begun since anything was read.
    unasked: u8,
    head: HeadScanner,
    is_released: bool,
    is_tunnel: bool,
    /// How long this answer has waited for its reader, not counting a stall that goes on.
    waited: Duration,
}

impl Default for State {
    fn default() -> Self {
        let (is_answering, is_writing, priority, share, unasked, is_released, waited) =
            Default::default();
        Self {
            is_answering,
            is_writing,
            priority,
            share,
            since: Instant::now(),
            unasked,
            head: HeadScanner::default(),
            is_released,
            is_tunnel: false,
            waited,
        }
    }
}

/// A request is under way while this lives.
pub(super) struct Busy {
    slot: Slot,
    priority: Priority,
    pub is_last: bool,
    pub has_content_length: bool,
}

impl Slot {
    pub(super) fn begin_request(&self) -> Busy {
        let mut state = lock(&self.0.state);
        (state.is_answering, state.unasked) = (true, state.unasked.saturating_add(1));
        state.waited = Duration::ZERO;
        let is_last = state.unasked > MAX_PIPELINED;
        // The head of a pipelined request was not scanned, so it may have had one.
        let has_content_length =
            std::mem::take(&mut state.head).has_content_length || state.unasked > 1;
        Busy { slot: self.clone(), priority: Priority::Answered, is_last, has_content_length }
    }

    pub(super) fn note_read(&self, bytes: &[u8]) {
        let mut state = lock(&self.0.state);
        state.unasked = 0;
        if !state.is_answering && !state.is_released {
            state.head.feed(bytes);
        }
    }

    /// A stall lasts while an answer waits for its reader.
    pub(super) fn begin_stall(&self) {
        lock(&self.0.state).is_writing = true;
    }

    pub(super) fn end_stall(&self, length: Duration) {
        let mut state = lock(&self.0.state);
        (state.is_writing, state.waited) = (false, state.waited.saturating_add(length));
    }

    /// A stream's earlier stalls are forgiven, unless more waits behind what was written.
    pub(super) fn note_flush(&self) {
        let mut state = lock(&self.0.state);
        if !state.waited.is_zero() && !state.share.as_ref().is_some_and(Share::is_exceeded) {
            state.waited = Duration::ZERO;
        }
    }

    /// Whether it has been slow for too long, with memory that others wait for.
    pub(super) fn is_in_the_way(&self, stall: Duration) -> bool {
        let state = lock(&self.0.state);
        state.waited.saturating_add(stall) >= PATIENCE
            && state.share.as_ref().is_some_and(Share::is_in_the_way)
    }

    /// The least goes first. Returns `None` for one that must stay. A large answer counts against
    /// its session's limits. A small one waits only if the client has left others unread.
    pub(super) fn rank(&self, keeps_requests: bool) -> Option<(Priority, Instant)> {
        let state = lock(&self.0.state);
        let stays = if state.is_writing {
            state.share.is_some()
        } else {
            state.is_answering && keeps_requests
        };
        let priority = if state.is_writing { Priority::Answered } else { state.priority };
        (!stays).then_some((priority, state.since))
    }

    /// Stops counting an upgraded connection, which now falls under its session's limits.
    pub fn release(&self, share: Share) {
        let mut state = lock(&self.0.state);
        (state.is_released, state.share) = (true, Some(share));
    }

    /// Stops counting a connection that now carries another protocol, whose reader may pause.
    pub fn release_as_tunnel(&self) {
        let mut state = lock(&self.0.state);
        (state.is_released, state.is_tunnel) = (true, true);
    }

    pub(super) fn is_tunnel(&self) -> bool {
        lock(&self.0.state).is_tunnel
    }

    pub(super) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1 && !lock(&self.0.state).is_released
    }

    pub(super) fn evict(&self) {
        self.0.evicted.cancel();
    }

    /// Runs what an upgraded connection does.
    pub async fn until_evicted(&self, work: impl Future) {
        self.0.evicted.run_until_cancelled(work).await;
    }
}

impl Busy {
    pub fn answer(&mut self, priority: Priority, share: Option<Share>) {
        (self.priority, lock(&self.slot.0.state).share) = (priority, share);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let state = &mut *lock(&self.slot.0.state);
        (state.is_answering, state.priority) = (false, self.priority);
        if self.priority == Priority::Served {
            state.since = Instant::now();
        }
    }
}
