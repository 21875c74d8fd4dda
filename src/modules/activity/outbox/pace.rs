//! How much of the key's quota at the relay activity may use. Chat draws on the same quota.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::domain::Rate;

/// Above the budget, frames that are never shed go this far apart: half of Buzz's 50 in 5 s.
const GAP_OVER_BUDGET: Duration = Duration::from_millis(200);
const MAX_OWN_PAUSE: Duration = Duration::from_secs(16);

pub struct Pacer {
    budget: Rate,
    /// A sliding window. A bucket would let twice the budget through in one period.
    sent: VecDeque<Instant>,
    paused_until: Option<Instant>,
    /// Doubles while the relay keeps refusing, in case its hint is too short.
    own_pause: Duration,
    pub is_draining: bool,
}

impl Pacer {
    pub fn new(budget: Rate) -> Self {
        let (sent, own_pause) = (VecDeque::new(), Duration::ZERO);
        Self { budget, sent, paused_until: None, own_pause, is_draining: false }
    }

    /// Returns how many more frames the budget has room for.
    pub fn room(&self, now: Instant) -> usize {
        let expired = self.sent.partition_point(|at| *at + self.budget.per.0 <= now);
        self.budget.calls.get() - (self.sent.len() - expired)
    }

    pub fn note_sent(&mut self, now: Instant) {
        while self.sent.len() >= self.budget.calls.get()
            || self.sent.front().is_some_and(|at| *at + self.budget.per.0 <= now)
        {
            self.sent.pop_front();
        }
        self.sent.push_back(now);
    }

    pub fn note_accepted(&mut self) {
        self.own_pause = Duration::ZERO;
    }

    /// The quota belongs to the key, so the pause outlasts the connection.
    pub fn note_quota(&mut self, hint: Duration, now: Instant) {
        self.own_pause = (self.own_pause * 2).clamp(Duration::from_secs(1), MAX_OWN_PAUSE);
        self.paused_until = Some(now + hint.max(self.own_pause));
    }

    pub fn is_paused(&self, now: Instant) -> bool {
        self.paused_until.is_some_and(|until| now < until)
    }

    /// Returns the earliest time for the next frame, if anything holds it back.
    pub fn not_before(&self) -> Option<Instant> {
        let is_full = self.sent.len() >= self.budget.calls.get() && !self.is_draining;
        let ends = self.sent.front().zip(self.sent.back()).filter(|_| is_full);
        let spaced =
            ends.map(|(first, last)| (*first + self.budget.per.0).min(*last + GAP_OVER_BUDGET));
        spaced.max(self.paused_until)
    }
}
