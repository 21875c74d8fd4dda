//! Summing a session's routine lines once they are a flood. It has no clock.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

const WINDOW: Duration = Duration::from_secs(10);
const MAX_SINGLE_LINES: u32 = 100;

/// `S` names a session, and `K` a kind of line.
pub struct Floods<S, K> {
    windows: HashMap<S, (Instant, u32)>,
    sums: IndexMap<K, u64>,
}

impl<S, K> Default for Floods<S, K> {
    fn default() -> Self {
        Self { windows: HashMap::new(), sums: IndexMap::new() }
    }
}

impl<S: Clone + Eq + Hash, K: Eq + Hash> Floods<S, K> {
    /// Returns false if the line is to be written by itself.
    pub fn absorb(&mut self, session: &S, now: Instant, kind: impl FnOnce() -> K) -> bool {
        let (start, lines) = self.windows.entry(session.clone()).or_insert((now, 0));
        if now >= *start + WINDOW {
            (*start, *lines) = (now, 0);
        }
        *lines = lines.saturating_add(1);
        let is_flood = *lines > MAX_SINGLE_LINES;
        if is_flood {
            *self.sums.entry(kind()).or_default() += 1;
        }
        is_flood
    }

    /// Hands each sum to `write`, and keeps those that it could not write.
    pub fn write_sums(&mut self, now: Instant, mut write: impl FnMut(&K, u64) -> bool) {
        self.windows.retain(|_, (start, _)| now < *start + WINDOW);
        self.sums.retain(|kind, count| !write(kind, *count));
    }
}
