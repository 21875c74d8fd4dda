//! Room for so many connections. One with no request under way makes way for a new one, so that
//! clients who say nothing cannot keep others out.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

use crate::domain::lock;

/// Time enough for a request that is on its way.
const GRACE: Duration = Duration::from_millis(100);

/// How ready a connection is to make way.
#[derive(Clone)]
pub struct Idleness(Arc<Mutex<State>>);

struct State {
    is_answering: bool,
    is_writing: bool,
    was_served: bool,
    /// Since it was opened or last served. A refused request buys no time.
    since: Instant,
}

/// A request is under way while this lives.
pub(super) struct Busy {
    idleness: Idleness,
    pub is_served: bool,
}

impl Default for Idleness {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State {
            is_answering: false,
            is_writing: false,
            was_served: false,
            since: Instant::now(),
        })))
    }
}

impl Idleness {
    pub(super) fn suspend(&self) -> Busy {
        lock(&self.0).is_answering = true;
        Busy { idleness: self.clone(), is_served: false }
    }

    /// For an answer that waits for its reader.
    pub(super) fn set_writing(&self, is_writing: bool) {
        lock(&self.0).is_writing = is_writing;
    }

    /// The least goes first. Nothing for one that must stay.
    fn rank(&self) -> Option<(bool, Instant)> {
        let State { is_answering, is_writing, was_served, since } = *lock(&self.0);
        (!(is_answering || is_writing && was_served)).then_some((was_served, since))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let state = &mut *lock(&self.idleness.0);
        (state.is_answering, state.was_served) = (false, self.is_served);
        if self.is_served {
            state.since = Instant::now();
        }
    }
}

pub(super) struct ConnectionLimiter {
    limit: usize,
    taken: Vec<(Idleness, AbortHandle)>,
}

impl ConnectionLimiter {
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: Vec::new() }
    }

    /// False if every connection is busy.
    pub async fn make_room(&mut self) -> bool {
        let deadline = Instant::now() + GRACE;
        loop {
            self.taken.retain(|(_, task)| !task.is_finished());
            if self.taken.len() < self.limit {
                return true;
            }
            let idle = self
                .taken
                .iter()
                .enumerate()
                .filter_map(|(place, (idleness, _))| Some((idleness.rank()?, place)));
            match idle.min().map(|((_, since), place)| (since + GRACE, place)) {
                Some((due, place)) if due <= Instant::now() => {
                    self.taken.swap_remove(place).1.abort()
                }
                Some((due, _)) if due <= deadline => sleep_until(due).await,
                _ => return false,
            }
        }
    }

    pub fn add(&mut self, idleness: Idleness, task: AbortHandle) {
        self.taken.push((idleness, task));
    }
}
