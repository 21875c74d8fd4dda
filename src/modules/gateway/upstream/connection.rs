//! The requests under way to one running server. Each has an id of ours, never the caller's.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::{MaybeDone, maybe_done};
use futures_util::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::description::failed;
use super::outgoing::{Extras, Outgoing, Revision, Sendable};
use super::requester::Requester;
use super::transport::{Ends, Incoming};
use super::upkeep::Upkeep;
use crate::domain::{Code, Refusal, lock};
use crate::engine::{LeaseError, Permit};
use crate::modules::gateway::{Forward, Services, Settings};
use crate::protocol::budget::{Charged, Reservation, Share};
use crate::protocol::{JsonBuf, mcp::ProtocolVersion};

/// Requests that wait to be written. More wait in their own tasks, which `max_calls` bounds.
const MAX_QUEUED: usize = 256;
/// No request that we only attempt is worth holding up the others.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);

/// The `result` or the `error` of an answer, as the server wrote it.
pub enum Reply {
    Result(JsonBuf),
    Error(JsonBuf),
}

pub(super) struct Pending {
    /// It is taken early from a `subscriptions/listen`, which stays open once it is acknowledged.
    pub answer: Option<oneshot::Sender<Result<Charged<Reply>, Refusal>>>,
    pub requester: Option<Requester>,
}

#[derive(Default)]
pub(super) struct Calls {
    last_id: u64,
    pub pending: BTreeMap<u64, Pending>,
    pub revision: Revision,
    pub has_skipped: bool,
    /// When a request was last given up. The server may still be working on it.
    pub last_abandoned: Option<Instant>,
    closed: Option<Refusal>,
}

pub struct Connection {
    pub settings: Arc<Settings>,
    pub(super) services: Arc<Services>,
    pub(super) share: Share,
    pub(super) outgoing: mpsc::Sender<Outgoing>,
    pub(super) calls: Mutex<Calls>,
}

impl Connection {
    /// The receiver is for [`Self::receive`], and the ends for a transport.
    pub fn new(
        settings: Arc<Settings>,
        services: Arc<Services>,
        share: Share,
    ) -> (Arc<Self>, mpsc::Receiver<Incoming>, Ends) {
        // One at a time, since each may be as large as `max_response`.
        let (incoming, received) = mpsc::channel(1);
        let (outgoing, mut queued) = mpsc::channel(MAX_QUEUED);
        let (max_response, timeout) = (settings.max_response, settings.timeout.0);
        let connection = Arc::new(Self {
            settings,
            services,
            share: share.clone(),
            outgoing,
            calls: Mutex::default(),
        });
        let (weak, own_share) = (Arc::downgrade(&connection), share.clone());
        let release = move |message: Outgoing| {
            let (weak, share) = (weak.clone(), own_share.clone());
            async move {
                let refuse = |(id, error): (Option<u64>, LeaseError)| {
                    Some(weak.upgrade()?.settle(id?, Err(error.into())))
                };
                message.release(&share).await.map_err(refuse).ok()
            }
        };
        let outgoing = stream::poll_fn(move |cx| queued.poll_recv(cx)).filter_map(release).boxed();
        (
            connection,
            received,
            Ends { outgoing, incoming, max_response, share, timeout, _private: () },
        )
    }

    pub fn protocol(&self) -> ProtocolVersion {
        lock(&self.calls).revision.protocol()
    }

    pub async fn send(
        self: &Arc<Self>,
        permit: &Arc<Permit<Forward>>,
        extras: Extras<'_>,
        requester: Option<Requester>,
    ) -> Result<Sent, Refusal> {
        self.request(Sendable::Forward(permit), extras, requester).await
    }

    pub async fn start(self: &Arc<Self>, work: Upkeep) -> Result<Sent, Refusal> {
        self.request(Sendable::Upkeep(self.services.upkeep.grant(work)), Extras::default(), None)
            .await
    }

    /// Returns the request, if the server accepted it in time.
    pub async fn attempt(self: &Arc<Self>, work: Upkeep) -> Option<Sent> {
        let accepted = async {
            let mut sent = self.start(work).await.ok()?;
            matches!(sent.reply().await, Ok(Reply::Result(_))).then_some(sent)
        };
        tokio::time::timeout(ATTEMPT_TIMEOUT, accepted).await.ok().flatten()
    }

    async fn request(
        self: &Arc<Self>,
        sendable: Sendable<'_>,
        extras: Extras<'_>,
        requester: Option<Requester>,
    ) -> Result<Sent, Refusal> {
        let place = self.outgoing.reserve().await;
        let mut calls = lock(&self.calls);
        let (Ok(place), None) = (place, &calls.closed) else {
            let gone = "The server has stopped. Nothing was sent.";
            return Err(calls.closed.clone().unwrap_or(Refusal::new(Code::UpstreamFailed, gone)));
        };
        calls.last_id += 1;
        let (id, over) = (calls.last_id, CancellationToken::new());
        let (sender, answer) = oneshot::channel();
        let (ours, awaited) = ((&self.settings, self.services.verifier), Some((id, over.clone())));
        place.send(Outgoing::new(sendable, ours, &calls.revision, awaited, &extras)?);
        calls.pending.insert(id, Pending { answer: Some(sender), requester });
        Ok(Sent {
            connection: Arc::clone(self),
            id,
            answer: maybe_done(answer),
            held: Reservation::default(),
            _over: over.drop_guard(),
        })
    }

    /// The notification is dropped if the server is so far behind that the queue is full.
    pub fn notify(&self, work: Upkeep) {
        let sendable = Sendable::Upkeep(self.services.upkeep.grant(work));
        let (ours, calls) = ((&self.settings, self.services.verifier), lock(&self.calls));
        let message = Outgoing::new(sendable, ours, &calls.revision, None, &Extras::default());
        if let Ok(message) = message {
            let _ = self.outgoing.try_send(message);
        }
    }

    pub(super) fn settle(&self, id: u64, outcome: Result<Charged<Reply>, Refusal>) -> bool {
        let pending = lock(&self.calls).pending.remove(&id);
        pending.map(|pending| pending.answer.map(|answer| answer.send(outcome))).is_some()
    }

    /// Fails the requests under way, and all later ones.
    pub fn close(&self, why: &Refusal) {
        let mut calls = lock(&self.calls);
        calls.closed.get_or_insert_with(|| why.clone());
        let message = format!("{why} This request had been sent, and may have been carried out.");
        for answer in std::mem::take(&mut calls.pending).into_values().filter_map(|it| it.answer) {
            let _ = answer.send(Err(Refusal::new(why.code, message.clone()).retryable(false)));
        }
    }
}

/// A request under way. Dropping it cancels the request.
pub struct Sent {
    connection: Arc<Connection>,
    id: u64,
    answer: MaybeDone<oneshot::Receiver<Result<Charged<Reply>, Refusal>>>,
    /// It covers the reply, once that has come.
    pub held: Reservation,
    _over: DropGuard,
}

impl Sent {
    /// Waits until the reply has come, and leaves it for [`Self::reply`].
    pub async fn settled(&mut self) {
        (&mut self.answer).await;
    }

    /// Await this to its end only once.
    pub async fn reply(&mut self) -> Result<Reply, Refusal> {
        self.settled().await;
        let answer = Pin::new(&mut self.answer).take_output().and_then(Result::ok);
        let Charged(reply, held) = answer.ok_or_else(|| failed("The server gave no answer."))??;
        self.held = held;
        Ok(reply)
    }

    /// Sends its further notifications to another request of the same client.
    pub fn hand_over(&self, requester: Requester) {
        if let Some(pending) = lock(&self.connection.calls).pending.get_mut(&self.id) {
            pending.requester = Some(requester);
        }
    }

    pub fn is_open(&self) -> bool {
        lock(&self.connection.calls).pending.contains_key(&self.id)
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        let mut calls = lock(&self.connection.calls);
        let was_open = calls.pending.remove(&self.id).is_some();
        if was_open {
            calls.last_abandoned = Some(Instant::now());
        }
        // Only `initialize` is sent with no revision, and it may not be cancelled.
        if was_open && calls.revision.0.is_some() {
            drop(calls);
            self.connection.notify(Upkeep::Cancel(self.id));
        }
    }
}
