//! One generation of the connection. What is queued on it is never sent on another.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::FutureExt;
use nostr::event::{Event, Kind};
use nostr::filter::Filter;
use serde_json::{Value, json};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};

use super::pending::Waiter;
use super::query::Query;
use super::{Answer, Failure, Generation, Lookup, Stored};
use crate::domain::PublicKey;
use crate::domain::kind::OBSERVER_FRAME;
use crate::engine::{LeaseCopy, LeaseError, Permit, SystemPermit, Verifier};
use crate::os;
use crate::protocol::budget::SharedReservation;
use crate::vault::{Signed, WatchFrames};

const CAPACITY: usize = 1_024;

type Events = Answer<Vec<Event>>;

pub struct Request {
    pub frame: Arc<str>,
    pub waiter: Waiter,
    /// These may end while a slow relay holds up the queue.
    leases: Vec<LeaseCopy>,
}

/// The end of the queue that modules hold. Each request takes a permit, and checks its lease.
pub struct Connection {
    generation: Generation,
    max_frame: usize,
    verifier: Verifier,
    own_key: PublicKey,
    sender: mpsc::Sender<Request>,
    queries: AtomicU64,
}

/// The end that the socket holds.
pub struct Queue(mpsc::Receiver<Request>);

impl Connection {
    pub(super) fn open(
        generation: Generation,
        max_frame: usize,
        verifier: Verifier,
        own_key: PublicKey,
    ) -> (Self, Queue) {
        let ((sender, receiver), queries) = (mpsc::channel(CAPACITY), AtomicU64::new(0));
        (Self { generation, max_frame, verifier, own_key, sender, queries }, Queue(receiver))
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// Ends when this generation does.
    pub async fn closed(&self) {
        self.sender.closed().await;
    }

    pub fn publish(&self, event: &Signed) -> Answer<Stored> {
        let frame = event.frame(self.verifier, os::now());
        let leases = event.copy_lease().into_iter().collect();
        self.submit(frame, leases, |answer| Waiter::Publish(event.id(), answer))
    }

    /// Asks for the stored events that match one of the look-ups. Ids and signatures are verified.
    pub fn query(&self, permits: &[Permit<Lookup>], held: &SharedReservation) -> Events {
        self.look_up(permits, |filter| filter, None, held)
    }

    /// Asks for the newest of them that are dated from `since` to `until`.
    pub fn page(
        &self,
        permit: &Permit<Lookup>,
        (since, until): (u64, u64),
        limit: usize,
        held: &SharedReservation,
    ) -> Events {
        let narrow = |mut filter: Filter| {
            filter.since = filter.since.max(Some(since.into()));
            filter.until = filter.until.into_iter().chain([until.into()]).min();
            filter.limit(limit)
        };
        self.look_up(std::slice::from_ref(permit), narrow, None, held)
    }

    /// Once it has answered, new events go to `live`. That is dropped when the subscription ends,
    /// as it does if `live` is full. The answer has the newest stored events from `since` on.
    pub fn follow(
        &self,
        permits: &[Permit<Lookup>],
        (since, limit): (u64, usize),
        live: mpsc::Sender<Event>,
        held: &SharedReservation,
    ) -> Events {
        let narrow = |mut filter: Filter| {
            filter.since = filter.since.max(Some(since.into()));
            filter.limit(limit)
        };
        self.look_up(permits, narrow, Some(live), held)
    }

    /// Follows the activity frames that are addressed to our key.
    pub fn watch(&self, permit: &SystemPermit<WatchFrames>, live: mpsc::Sender<Event>) -> Events {
        let filter = Filter::new().kind(Kind::from_u16(OBSERVER_FRAME)).pubkey(self.own_key);
        let filters = self.verifier.check_system(permit).map(|_| vec![filter]);
        self.request(filters, Vec::new(), Some(live), &Default::default())
    }

    /// Looks things up on Keystile's own account.
    pub fn inspect(&self, permits: &[SystemPermit<Lookup>]) -> Events {
        let filters = permits.iter().map(|it| self.verifier.check_system(it).map(Lookup::filter));
        self.request(filters.collect(), Vec::new(), None, &Default::default())
    }

    fn look_up(
        &self,
        permits: &[Permit<Lookup>],
        narrow: impl Fn(Filter) -> Filter,
        live: Option<mpsc::Sender<Event>>,
        held: &SharedReservation,
    ) -> Events {
        let filter = |permit| self.verifier.check(permit, os::now()).map(Lookup::filter);
        let filters = permits.iter().map(|permit| filter(permit).map(&narrow)).collect();
        self.request(filters, permits.iter().map(Permit::copy_lease).collect(), live, held)
    }

    fn request(
        &self,
        filters: Result<Vec<Filter>, LeaseError>,
        leases: Vec<LeaseCopy>,
        live: Option<mpsc::Sender<Event>>,
        held: &SharedReservation,
    ) -> Events {
        let number = self.queries.fetch_add(1, Ordering::Relaxed);
        let name = format!("{}-{number}", self.generation.0);
        let frame = filters.as_ref().map_err(|error| *error).map(|filters| {
            let members = [json!("REQ"), json!(name)].into_iter();
            Value::from_iter(members.chain(filters.iter().map(|one| json!(one)))).to_string().into()
        });
        let query = Box::new(Query::new(name, filters.unwrap_or_default(), live, held.clone()));
        self.submit(frame, leases, |answer| Waiter::Query(query, answer))
    }

    fn submit<T: Send + 'static>(
        &self,
        frame: Result<Arc<str>, LeaseError>,
        leases: Vec<LeaseCopy>,
        waiter: impl FnOnce(oneshot::Sender<Result<T, Failure>>) -> Waiter,
    ) -> Answer<T> {
        let (answer, answered) = oneshot::channel();
        let (waiter, limit) = (waiter(answer), self.max_frame);
        match frame {
            Err(error) => waiter.fail(Failure::Unauthorized(error)),
            Ok(frame) if frame.len() > limit => {
                waiter.fail(Failure::TooLarge { size: frame.len(), limit })
            }
            Ok(frame) => match self.sender.try_send(Request { frame, waiter, leases }) {
                Ok(()) => {}
                Err(TrySendError::Full(request)) => request.waiter.fail(Failure::Busy),
                Err(TrySendError::Closed(request)) => request.waiter.fail(Failure::Gone),
            },
        }
        // Only a request that left the queue is ever dropped without an answer.
        answered.map(|answer| answer.unwrap_or(Err(Failure::Lost))).boxed()
    }
}

impl Queue {
    /// Returns the next request that somebody still waits for, and that may still be sent.
    pub async fn next(&mut self) -> Option<Request> {
        loop {
            let request = self.0.recv().await?;
            match request.leases.iter().try_for_each(|lease| lease.check(os::now())) {
                Err(error) => request.waiter.fail(Failure::Unauthorized(error)),
                Ok(()) if request.waiter.is_abandoned() => {}
                Ok(()) => return Some(request),
            }
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.0.close();
        while let Ok(request) = self.0.try_recv() {
            request.waiter.fail(Failure::Gone);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::{revocable_permit, verifier};
    use crate::relay::Wanted;
    use crate::vault::in_channel;

    fn open() -> (Connection, Queue) {
        let key = PublicKey::from_byte_array([1; 32]);
        Connection::open(Generation(1), 1_000, verifier(), key)
    }

    #[tokio::test]
    async fn a_request_is_lost_only_if_it_left_the_queue_before_its_generation_ended() {
        let (handle, mut queue) = open();
        let ask = || handle.inspect(&[]);
        let (withdrawn, written, waiting) = (ask(), ask(), ask());
        drop(withdrawn);
        drop((queue.next().await, queue));

        assert_eq!(written.await, Err(Failure::Lost));
        assert_eq!([waiting.await, ask().await], [Err(Failure::Gone), Err(Failure::Gone)]);
        handle.closed().await;
    }

    const ENDED: Failure = Failure::Unauthorized(LeaseError::SessionEnded);

    #[tokio::test]
    async fn an_event_whose_lease_ends_in_the_queue_does_not_leave_it() {
        let (handle, mut queue) = open();
        let (permit, revoke) =
            revocable_permit(in_channel("post", None), handle.verifier, os::now());
        let answer = handle.publish(&Signed::mock(permit));
        revoke();

        assert!(queue.next().now_or_never().is_none());
        assert_eq!(answer.await, Err(ENDED));
    }

    #[tokio::test]
    async fn a_query_does_not_leave_the_queue_if_one_of_its_leases_has_ended() {
        let (handle, mut queue) = open();
        let lookup = || Lookup { tool: "read", channel: None, wanted: Wanted::Members };
        let [(kept, _keep), (ended, revoke)] =
            [(); 2].map(|()| revocable_permit(lookup(), handle.verifier, os::now()));
        let (permits, held) = ([kept, ended], Default::default());
        let refused = [
            handle.query(&permits, &held),
            handle.page(&permits[1], (0, 1), 1, &held),
            handle.follow(&permits, (0, 1), mpsc::channel(1).0, &held),
        ];
        let _allowed = handle.query(&permits[..1], &held);
        revoke();

        assert!(queue.next().await.unwrap().frame.starts_with(r#"["REQ","1-3","#));
        for answer in refused {
            assert_eq!(answer.await, Err(ENDED));
        }
    }

    #[tokio::test]
    async fn a_full_queue_refuses_at_once() {
        let (handle, _queue) = open();
        let mut asked: Vec<_> = (0..=CAPACITY).map(|_| handle.inspect(&[])).collect();
        assert_eq!(asked.pop().unwrap().await, Err(Failure::Busy));
    }
}
