//! The requests under way to one running server. Each has an id of ours, never the caller's.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::port::Revision;
use super::{Ends, Incoming, LogLevel, Outgoing, Sendable, Upkeep};
use crate::domain::{Code, Refusal, lock};
use crate::engine::{Permit, Session};
use crate::modules::gateway::{Endpoint, Services, Settings};
use crate::protocol::Json;
use crate::protocol::mcp::ProtocolVersion;

/// Requests that wait to be written. More wait in their own tasks, which `max_calls` bounds.
const QUEUED: usize = 256;

/// The `result` or the `error` of an answer, as the server wrote it but for secrets.
#[derive(Debug)]
pub enum Reply {
    Result(String),
    Error(String),
}

/// Whom a request's notifications go to.
#[derive(Clone, Debug)]
pub struct Asker {
    pub session: Arc<Session>,
    pub era: ProtocolVersion,
    pub notices: mpsc::Sender<String>,
    pub progress_token: Option<Json>,
    pub log_level: Option<LogLevel>,
}

impl Asker {
    pub(super) fn wants_log(&self, level: LogLevel) -> bool {
        self.log_level.map_or(self.era == ProtocolVersion::Handshake, |least| level >= least)
    }
}

/// What goes with a request besides its checked content. None of it is a caller's text.
#[derive(Default)]
pub struct Extras<'a> {
    pub asker: Option<&'a Asker>,
    /// The definition of the tool that it calls.
    pub tool: Option<&'a Json>,
    /// The server's own `requestState`, when it has asked for the request again.
    pub state: Option<&'a str>,
}

pub(super) struct Pending {
    /// Taken early from a `subscriptions/listen`, which stays open once it is acknowledged.
    pub answer: Option<oneshot::Sender<Result<Reply, Refusal>>>,
    pub asker: Option<Asker>,
}

#[derive(Default)]
pub(super) struct Calls {
    last_id: u64,
    pub pending: BTreeMap<u64, Pending>,
    pub revision: Revision,
    pub has_skipped: bool,
    /// A request was given up, so an answer may come that nobody waits for.
    pub has_abandoned: bool,
    closed: Option<Refusal>,
}

pub struct Connection {
    pub(super) settings: Arc<Settings>,
    pub(super) services: Services,
    pub(super) outgoing: mpsc::Sender<Outgoing>,
    pub(super) calls: Mutex<Calls>,
}

impl Connection {
    /// The receiver is for [`Self::receive`], and the ends for a transport.
    pub fn new(
        settings: Arc<Settings>,
        services: Services,
    ) -> (Arc<Self>, mpsc::Receiver<Incoming>, Ends) {
        // One at a time, since each may be as large as `max_response`.
        let (incoming, received) = mpsc::channel(1);
        let (outgoing, to_send) = mpsc::channel(QUEUED);
        let connection = Self { settings, services, outgoing, calls: Mutex::default() };
        (Arc::new(connection), received, Ends { outgoing: to_send, incoming })
    }

    pub fn era(&self) -> ProtocolVersion {
        lock(&self.calls).revision.era()
    }

    fn is_remote(&self) -> bool {
        matches!(self.settings.endpoint, Endpoint::Remote(_))
    }

    pub async fn send(
        self: &Arc<Self>,
        permit: &Permit<impl Sendable>,
        extras: Extras<'_>,
    ) -> Result<Sent, Refusal> {
        let place = self.outgoing.reserve().await;
        let mut calls = lock(&self.calls);
        let (Ok(place), None) = (place, &calls.closed) else {
            let gone =
                || Refusal::new(Code::UpstreamFailed, "The server has stopped. Nothing was sent.");
            return Err(calls.closed.clone().unwrap_or_else(gone));
        };
        calls.last_id += 1;
        let (id, (sender, answer), over) =
            (calls.last_id, oneshot::channel(), CancellationToken::new());
        calls.pending.insert(id, Pending { answer: Some(sender), asker: extras.asker.cloned() });
        place.send(Outgoing::new(
            permit,
            &calls.revision,
            Some((id, over.clone())),
            &extras,
            self.is_remote(),
        ));
        Ok(Sent { connection: Arc::clone(self), id, answer, _over: over.drop_guard() })
    }

    pub async fn start(self: &Arc<Self>, work: Upkeep) -> Result<Sent, Refusal> {
        self.send(&self.services.engine.grant(work), Extras::default()).await
    }

    /// Dropped if the server is so far behind that the queue is full.
    pub(super) fn notify(&self, work: Upkeep) {
        let (permit, calls) = (self.services.engine.grant(work), lock(&self.calls));
        let _ = self.outgoing.try_send(Outgoing::new(
            &permit,
            &calls.revision,
            None,
            &Extras::default(),
            self.is_remote(),
        ));
    }

    pub(super) fn settle(&self, id: u64, outcome: Result<Reply, Refusal>) -> bool {
        let pending = lock(&self.calls).pending.remove(&id);
        pending.map(|pending| pending.answer.map(|answer| answer.send(outcome))).is_some()
    }

    /// Fails the requests under way, and all later ones.
    pub fn close(&self, why: &Refusal) {
        let mut calls = lock(&self.calls);
        calls.closed.get_or_insert_with(|| why.clone());
        let message = format!("{why} This request had been sent, and may have been carried out.");
        for answer in std::mem::take(&mut calls.pending).into_values().filter_map(|one| one.answer)
        {
            let _ = answer.send(Err(Refusal::new(why.code, message.clone()).retryable(false)));
        }
    }
}

/// A request under way. Dropping it cancels the request.
pub struct Sent {
    connection: Arc<Connection>,
    id: u64,
    answer: oneshot::Receiver<Result<Reply, Refusal>>,
    _over: DropGuard,
}

impl Sent {
    /// To be awaited once.
    pub async fn reply(&mut self) -> Result<Reply, Refusal> {
        let lost =
            |_| Refusal::new(Code::UpstreamFailed, "The server gave no answer.").retryable(false);
        (&mut self.answer).await.map_err(lost)?
    }

    pub fn is_open(&self) -> bool {
        lock(&self.connection.calls).pending.contains_key(&self.id)
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        let is_owed_a_cancel = {
            let mut calls = lock(&self.connection.calls);
            let was_open = calls.pending.remove(&self.id).is_some();
            calls.has_abandoned |= was_open;
            // Only `initialize` is sent with no revision, and it may not be cancelled.
            was_open && calls.revision.0.is_some()
        };
        if is_owed_a_cancel {
            self.connection.notify(Upkeep::Cancel(self.id));
        }
    }
}
