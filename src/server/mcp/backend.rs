//! What the front end needs of whatever answers MCP requests.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::notifier::Notifier;
use crate::domain::{Code, Refusal};
use crate::engine::Session;
use crate::protocol::budget::Reservation;
use crate::protocol::mcp::ProtocolVersion;
use crate::protocol::number::{INVALID_PARAMS, REFUSED};
use crate::protocol::{Json, JsonBuf, Message};
use crate::server::RequestContext;

pub struct McpOptions<'a> {
    /// The target's name.
    pub name: &'a str,
    /// In place of `limits.max_request`.
    pub max_request: Option<usize>,
    /// It keeps state for each client, and can stream notifications to one.
    pub has_sessions: bool,
    /// Its tools are ours. Any session may list them, and their errors have `structuredContent`.
    pub is_builtin: bool,
}

pub trait McpBackend: Send + Sync {
    fn options(&self) -> McpOptions<'_>;

    /// Returns the request's name for the audit trail. It is never the caller's text.
    fn audit_name(&self, message: &Message) -> &'static str;

    fn answer(
        self: Arc<Self>,
        context: RequestContext,
        exchange: Exchange,
    ) -> BoxFuture<'static, Result<Outcome, Failure>>;

    /// Returns what it wants at the end of the name that this `initialize` gives its client.
    fn client_suffix(&self, _: &Message) -> String {
        String::new()
    }

    /// Takes a client's `result` for a request of ours. It is `None` for an error.
    fn take_response(&self, _: &Session, _client: &str, _id: &str, _result: Option<Json<'_>>) {}

    fn note_roots_changed(&self, _: &Session, _client: &str) {}

    /// Cancels one of a client's requests.
    fn cancel(&self, _: &Session, _client: &str, _id: &Value) {}

    /// Sends the client the notifications that belong to no request.
    fn open_stream(
        self: Arc<Self>,
        _: RequestContext,
        _client: String,
        _: Notifier,
    ) -> Result<(), Refusal> {
        Err(Refusal::new(Code::Unsupported, "This target has no notifications."))
    }

    /// Forgets a client that says it is leaving.
    fn forget(&self, _: &Session, _client: &str) {}
}

/// One request.
pub struct Exchange {
    /// Keeps apart the clients that share a token, and grants nothing. It may be empty.
    pub client: String,
    pub protocol: ProtocolVersion,
    pub id: Value,
    pub message: Message,
    pub headers: HeaderMap,
    /// Takes notifications before the answer.
    pub notifications: Notifier,
    /// When it began to arrive. A cancellation that came since then is for it.
    pub arrived: Instant,
}

/// What a backend answers.
pub struct Outcome {
    pub kind: OutcomeKind,
    /// The `result` or the `error`, on one line.
    pub json: JsonBuf,
    /// These two are kept until the answer has been sent.
    pub turn: Option<OwnedSemaphorePermit>,
    pub held: Reservation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutcomeKind {
    Result,
    /// A result of our own tools, which `call_tool` has redacted.
    Redacted(Redacted),
    /// A server's own error, with its number.
    Error(i64),
    /// The request gets no answer.
    Cancelled,
}

/// Only the front end can make this.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Redacted(pub(super) ());

impl Outcome {
    pub fn new(kind: OutcomeKind, json: impl Into<JsonBuf>) -> Self {
        Self { kind, json: json.into(), turn: None, held: Reservation::default() }
    }

    pub fn empty() -> Self {
        Self::result(Json::EMPTY_OBJECT)
    }

    pub fn result(json: impl Into<JsonBuf>) -> Self {
        Self::new(OutcomeKind::Result, json)
    }
}

/// An error of ours, and how the client is told.
pub enum Failure {
    Numbered(i64, Refusal),
    WithStatus(StatusCode, i64, Refusal),
    /// As a tool's result, which the model reads and can act on.
    ForTheModel(Refusal),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let number = if refusal.code == Code::InvalidRequest { INVALID_PARAMS } else { REFUSED };
        Self::Numbered(number, refusal)
    }
}

impl AsMut<Refusal> for Failure {
    fn as_mut(&mut self) -> &mut Refusal {
        let (Self::Numbered(_, it) | Self::WithStatus(.., it) | Self::ForTheModel(it)) = self;
        it
    }
}
