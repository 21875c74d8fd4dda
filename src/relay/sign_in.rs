//! NIP-42 on one socket, for relays that ask at once, late or never. No socket, no clock.

use std::time::{Duration, Instant};

use crate::domain::EventId;

/// The waits for a challenge, and for the OK of our answer.
const WAITS_IF_REQUIRED: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(10)];
/// These are shorter, since such a relay may never challenge, and some never acknowledge an answer.
const WAITS_OTHERWISE: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(3)];

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Start a generation.
    Open,
    /// The relay wants a sign-in and offers no way to one.
    GiveUp,
}

#[derive(Debug)]
pub struct SignIn {
    ok_wait: Duration,
    unacknowledged: Option<EventId>,
    timer: Option<(Instant, Step)>,
}

impl SignIn {
    pub fn new(auth_required: bool, now: Instant) -> Self {
        let [challenge, ok_wait] = if auth_required { WAITS_IF_REQUIRED } else { WAITS_OTHERWISE };
        Self { ok_wait, unacknowledged: None, timer: Some((now + challenge, Step::Open)) }
    }

    pub fn handle_answer_sent(&mut self, id: EventId, now: Instant) {
        self.unacknowledged = Some(id);
        self.timer = Some((now + self.ok_wait, Step::Open));
    }

    /// Returns whether the OK is the one for our answer.
    pub fn handle_ok(&mut self, id: EventId) -> bool {
        let is_ours = self.unacknowledged.take_if(|sent| *sent == id).is_some();
        self.timer.take_if(|_| is_ours);
        is_ours
    }

    /// A request of the current generation was refused with `auth-required`.
    pub fn handle_demand(&mut self, now: Instant) {
        let [challenge, ok] = WAITS_IF_REQUIRED;
        let wait = if self.unacknowledged.is_some() { ok } else { challenge };
        self.timer.get_or_insert((now + wait, Step::GiveUp));
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.timer.as_ref().map(|(at, _)| *at)
    }

    pub fn handle_timeout(&mut self, now: Instant) -> Option<Step> {
        self.timer.take_if(|(at, _)| *at <= now).map(|(_, step)| step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWER: EventId = EventId::from_byte_array([1; 32]);

    fn next_step(sign_in: &mut SignIn) -> Option<Step> {
        sign_in.handle_timeout(sign_in.poll_timeout()?)
    }

    #[test]
    fn only_the_ok_of_our_answer_ends_the_wait() {
        let t0 = Instant::now();
        let mut sign_in = SignIn::new(true, t0);
        sign_in.handle_answer_sent(ANSWER, t0);
        assert!(!sign_in.handle_ok(EventId::from_byte_array([2; 32])));
        assert_eq!(sign_in.handle_timeout(t0 + Duration::from_secs(9)), None);
        assert!(sign_in.handle_ok(ANSWER));
        assert_eq!(next_step(&mut sign_in), None);
    }

    #[test]
    fn silence_opens_the_socket_and_a_demand_without_a_challenge_ends_it() {
        let t0 = Instant::now();
        let mut sign_in = SignIn::new(false, t0);
        assert_eq!(next_step(&mut sign_in), Some(Step::Open));
        sign_in.handle_demand(t0);
        assert_eq!(next_step(&mut sign_in), Some(Step::GiveUp));
    }
}
