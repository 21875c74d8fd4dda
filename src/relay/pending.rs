//! Requests that were written and await their answers. No socket, no clock.

use std::time::{Duration, Instant};

use nostr::event::Event;
use tokio::sync::oneshot::Sender;

use super::query::Query;
use crate::domain::EventId;
use crate::relay::{Failure, Generation, Rejection, Stored};

const MAX_PENDING: usize = 1_024;
/// How long the answer to a request that nobody waits for is still expected.
const ABANDONED_FOR: Duration = Duration::from_secs(30);
/// A NOTICE names no request, so a real answer gets this long to contradict it.
const NOTICE_GRACE: Duration = Duration::from_millis(500);

pub enum Waiter {
    Publish(EventId, Sender<Result<Stored, Failure>>),
    Query(Box<Query>, Sender<Result<Vec<Event>, Failure>>),
}

impl Waiter {
    pub fn fail(self, failure: Failure) {
        match self {
            Self::Publish(_, answer) => drop(answer.send(Err(failure))),
            Self::Query(_, answer) => drop(answer.send(Err(failure))),
        }
    }

    pub fn is_abandoned(&self) -> bool {
        match self {
            Self::Publish(_, answer) => answer.is_closed(),
            Self::Query(_, answer) => answer.is_closed(),
        }
    }

    fn subscription(&self) -> Option<&str> {
        match self {
            Self::Publish(..) => None,
            Self::Query(query, _) => Some(&query.name),
        }
    }
}

struct Entry {
    waiter: Waiter,
    generation: Generation,
    written: Instant,
    /// When a NOTICE will be taken as its answer.
    refused_at: Option<(Instant, Rejection)>,
}

#[derive(Default)]
pub struct Pending {
    /// The oldest is first.
    entries: Vec<Entry>,
    /// The queries that were answered, and still receive.
    live: Vec<Query>,
    /// Refusals by NOTICE that cannot be pinned on a request yet, and the latest of them.
    notices: Option<(usize, Rejection)>,
}

impl Pending {
    pub fn is_full(&self) -> bool {
        self.entries.len() >= MAX_PENDING
    }

    pub fn add(&mut self, waiter: Waiter, generation: Generation, written: Instant) {
        self.entries.push(Entry { waiter, generation, written, refused_at: None });
    }

    /// Returns the generation in which the event was sent.
    pub fn handle_ok(
        &mut self,
        id: EventId,
        result: Result<Stored, Failure>,
        now: Instant,
    ) -> Option<Generation> {
        let is_for = |entry: &Entry| matches!(entry.waiter, Waiter::Publish(sent, _) if sent == id);
        // Copies of one event share an id. Any OK will do for the copy that is still awaited.
        let awaited = |entry: &Entry| is_for(entry) && !entry.waiter.is_abandoned();
        let entry = self.remove(awaited, now).or_else(|| self.remove(is_for, now))?;
        if let Waiter::Publish(_, answer) = entry.waiter {
            let _ = answer.send(result);
        }
        Some(entry.generation)
    }

    pub fn handle_event(&mut self, name: &str, event: &str) {
        let unanswered = self.entries.iter_mut().filter_map(|entry| match &mut entry.waiter {
            Waiter::Query(query, _) => Some(&mut **query),
            Waiter::Publish(..) => None,
        });
        if let Some(query) = unanswered.chain(&mut self.live).find(|it| it.name == name) {
            query.handle_event(event);
        }
    }

    /// Handles an EOSE. Returns whether the subscription is ours, and can be closed.
    pub fn handle_end_of_stored(&mut self, name: &str, now: Instant) -> bool {
        let entry = self.remove(|entry| entry.waiter.subscription() == Some(name), now);
        let Some(Waiter::Query(mut query, answer)) = entry.map(|entry| entry.waiter) else {
            return false;
        };
        let _ = answer.send(query.take_stored());
        let stays_open = query.stays_open();
        self.live.extend(stays_open.then_some(*query));
        !stays_open
    }

    /// Returns the generation in which the subscription was asked for, if it was still unanswered.
    pub fn handle_closed(
        &mut self,
        name: &str,
        rejection: Rejection,
        now: Instant,
    ) -> Option<Generation> {
        self.live.retain(|query| query.name != name);
        let entry = self.remove(|entry| entry.waiter.subscription() == Some(name), now)?;
        entry.waiter.fail(Failure::Rejected(rejection));
        Some(entry.generation)
    }

    /// Some relays refuse a request over quota with only a NOTICE.
    pub fn handle_notice(&mut self, rejection: Rejection, now: Instant) {
        self.notices = Some((self.notices.map_or(1, |(count, _)| count + 1), rejection));
        self.attribute_notices(now);
    }

    /// Only when there are as many notices as unanswered requests is it clear whom they meant.
    fn attribute_notices(&mut self, now: Instant) {
        let Some((count, rejection)) = self.notices else { return };
        let unanswered: Vec<_> =
            self.entries.iter_mut().filter(|entry| entry.refused_at.is_none()).collect();
        if unanswered.len() <= count {
            self.notices = None;
            for entry in unanswered {
                entry.refused_at = Some((now + NOTICE_GRACE, rejection));
            }
        }
    }

    fn remove(&mut self, wanted: impl Fn(&Entry) -> bool, now: Instant) -> Option<Entry> {
        let entry = self.entries.remove(self.entries.iter().position(wanted)?);
        self.attribute_notices(now);
        Some(entry)
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.entries.iter().filter_map(|entry| entry.refused_at).map(|(at, _)| at).min()
    }

    /// Settles what is overdue. Returns the subscriptions that were given up.
    pub fn handle_timeout(&mut self, now: Instant) -> Vec<String> {
        let is_overdue = |entry: &mut Entry| match entry.refused_at {
            Some((at, _)) => at <= now,
            None => entry.waiter.is_abandoned() && entry.written + ABANDONED_FOR <= now,
        };
        let unread = self.live.extract_if(.., |query| !query.stays_open());
        let mut given_up: Vec<String> = unread.map(|query| query.name).collect();
        for entry in self.entries.extract_if(.., is_overdue) {
            given_up.extend(entry.waiter.subscription().map(str::to_owned));
            match entry.refused_at {
                Some((_, rejection)) => entry.waiter.fail(Failure::Rejected(rejection)),
                // A notice may have meant this one, and must not be pinned on another.
                None => self.notices = None,
            }
        }
        given_up
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::sync::oneshot::{Receiver, channel};

    const QUOTA: Rejection = Rejection::RateLimited(Duration::from_secs(7));

    fn id(n: u8) -> EventId {
        EventId::from_byte_array([n; 32])
    }

    fn publish(pending: &mut Pending, n: u8, now: Instant) -> Receiver<Result<Stored, Failure>> {
        let (answer, answered) = channel();
        pending.add(Waiter::Publish(id(n), answer), Generation(1), now);
        answered
    }

    #[test]
    fn a_notice_is_pinned_only_on_the_request_that_is_left() {
        let (mut pending, t0) = (Pending::default(), Instant::now());
        let [mut first, mut second] = [1, 2].map(|n| publish(&mut pending, n, t0));
        pending.handle_notice(QUOTA, t0);
        assert_eq!(pending.poll_timeout(), None);

        pending.handle_ok(id(2), Ok(Stored::Now), t0);
        let mut later = publish(&mut pending, 3, t0);
        pending.handle_timeout(t0 + NOTICE_GRACE);
        assert_eq!(first.try_recv(), Ok(Err(Failure::Rejected(QUOTA))));
        assert_eq!(second.try_recv(), Ok(Ok(Stored::Now)));
        assert!(later.try_recv().is_err());
    }

    #[test]
    fn an_answer_outranks_a_notice() {
        let (mut pending, t0) = (Pending::default(), Instant::now());
        let mut answered = publish(&mut pending, 1, t0);
        pending.handle_notice(QUOTA, t0);
        pending.handle_ok(id(1), Ok(Stored::Now), t0 + NOTICE_GRACE / 2);
        assert_eq!(answered.try_recv(), Ok(Ok(Stored::Now)));
        assert_eq!(pending.poll_timeout(), None);
    }

    #[test]
    fn a_notice_for_an_abandoned_request_harms_no_other() {
        let (mut pending, t0) = (Pending::default(), Instant::now());
        drop(publish(&mut pending, 1, t0));
        let _waiting = publish(&mut pending, 2, t0);
        pending.handle_notice(QUOTA, t0);
        pending.handle_timeout(t0 + ABANDONED_FOR);
        let _third = publish(&mut pending, 3, t0 + ABANDONED_FOR);
        pending.handle_ok(id(3), Ok(Stored::Now), t0 + ABANDONED_FOR);
        assert_eq!(pending.poll_timeout(), None);
    }
}
