//! The queue of one generation. It dies with that generation, and takes its requests with it.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use nostr::event::{Event, Kind};
use nostr::filter::Filter;
use serde_json::{Value, json};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};

use super::pending::Waiter;
use super::query::Query;
use crate::domain::kind::OBSERVER_FRAME;
use crate::engine::Permit;
use crate::relay::{Answer, Connection, Failure, Generation, Lookup, Stored};
use crate::vault::{Signed, WatchFrames};

const CAPACITY: usize = 1_024;

pub(super) struct Request {
    pub frame: Arc<str>,
    pub waiter: Waiter,
}

/// The end that modules hold.
pub(super) struct Handle {
    generation: Generation,
    max_frame: usize,
    sender: mpsc::Sender<Request>,
    queries: AtomicU64,
}

/// The end that the socket holds.
pub(super) struct Queue(mpsc::Receiver<Request>);

pub(super) fn open(generation: Generation, max_frame: usize) -> (Handle, Queue) {
    let (sender, receiver) = mpsc::channel(CAPACITY);
    (Handle { generation, max_frame, sender, queries: AtomicU64::new(0) }, Queue(receiver))
}

impl Handle {
    fn request(
        &self,
        filters: Vec<Filter>,
        live: Option<mpsc::Sender<Event>>,
    ) -> Answer<Vec<Event>> {
        let name =
            format!("{}-{}", self.generation.0, self.queries.fetch_add(1, Ordering::Relaxed));
        let members =
            [json!("REQ"), json!(name)].into_iter().chain(filters.iter().map(|one| json!(one)));
        let frame = members.collect::<Value>().to_string().into();
        self.submit(frame, |answer| {
            Waiter::Query(Box::new(Query::new(name, filters, live)), answer)
        })
    }

    fn submit<T: Send + 'static>(
        &self,
        frame: Arc<str>,
        waiter: impl FnOnce(oneshot::Sender<Result<T, Failure>>) -> Waiter,
    ) -> Answer<T> {
        let (answer, answered) = oneshot::channel();
        let request = Request { frame, waiter: waiter(answer) };
        let (size, limit) = (request.frame.len(), self.max_frame);
        if size > limit {
            request.waiter.fail(Failure::TooLarge { size, limit });
        } else {
            match self.sender.try_send(request) {
                Ok(()) => {}
                Err(TrySendError::Full(request)) => request.waiter.fail(Failure::Busy),
                Err(TrySendError::Closed(request)) => request.waiter.fail(Failure::Gone),
            }
        }
        // Only a request that left the queue is ever dropped without an answer.
        answered.map(|answer| answer.unwrap_or(Err(Failure::Lost))).boxed()
    }
}

impl Connection for Handle {
    fn generation(&self) -> Generation {
        self.generation
    }

    fn publish(&self, event: &Signed) -> Answer<Stored> {
        self.submit(Arc::clone(event.frame()), |answer| Waiter::Publish(event.id(), answer))
    }

    fn closed(&self) -> BoxFuture<'_, ()> {
        self.sender.closed().boxed()
    }

    fn query(&self, permits: &[Permit<Lookup>]) -> Answer<Vec<Event>> {
        self.request(permits.iter().map(|permit| permit.action().filter()).collect(), None)
    }

    fn page(
        &self,
        permit: &Permit<Lookup>,
        seconds: RangeInclusive<u64>,
        limit: usize,
    ) -> Answer<Vec<Event>> {
        let (mut filter, (first, last)) =
            (permit.action().filter().limit(limit), seconds.into_inner());
        filter.since = filter.since.max(Some(first.into()));
        filter.until = filter.until.into_iter().chain([last.into()]).min();
        self.request(vec![filter], None)
    }

    fn follow(
        &self,
        permits: &[Permit<Lookup>],
        events: mpsc::Sender<Event>,
    ) -> Answer<Vec<Event>> {
        // To some relays a limit of 0 is none.
        self.request(
            permits.iter().map(|permit| permit.action().filter().limit(1)).collect(),
            Some(events),
        )
    }

    fn watch(
        &self,
        permit: &Permit<WatchFrames>,
        events: mpsc::Sender<Event>,
    ) -> Answer<Vec<Event>> {
        let filter =
            Filter::new().kind(Kind::from_u16(OBSERVER_FRAME)).pubkey(permit.action().recipient);
        self.request(vec![filter], Some(events))
    }
}

impl Queue {
    /// The next request that somebody still waits for.
    pub async fn next(&mut self) -> Option<Request> {
        loop {
            let request = self.0.recv().await?;
            if !request.waiter.is_abandoned() {
                return Some(request);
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

    #[tokio::test]
    async fn a_request_is_lost_only_if_it_left_the_queue_before_its_generation_ended() {
        let (handle, mut queue) = open(Generation(1), 1_000);
        let ask = || handle.request(Vec::new(), None);
        let (withdrawn, written, waiting) = (ask(), ask(), ask());
        drop(withdrawn);
        drop((queue.next().await, queue));

        assert_eq!(written.await, Err(Failure::Lost));
        assert_eq!([waiting.await, ask().await], [Err(Failure::Gone), Err(Failure::Gone)]);
        handle.closed().await;
    }

    #[tokio::test]
    async fn a_full_queue_refuses_at_once() {
        let (handle, _queue) = open(Generation(1), 1_000);
        let mut asked: Vec<_> = (0..=CAPACITY).map(|_| handle.request(Vec::new(), None)).collect();
        assert_eq!(asked.pop().unwrap().await, Err(Failure::Busy));
    }
}
