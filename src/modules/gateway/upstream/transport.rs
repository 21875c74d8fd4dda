//! What passes between a connection and a child process, an HTTP client or a link.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, FuturesUnordered};
use http::HeaderMap;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::description::ServerError;
use crate::domain::Refusal;
use crate::engine::{Action, LeaseError, Permit};
use crate::os;
use crate::protocol::budget::{Charged, Share};
use crate::protocol::mcp::ProtocolVersion;

pub trait Transport: Send + Sync {
    /// Starts or dials the server, and carries messages until `incoming` is closed or the server
    /// is lost. It is done only when nothing of the server is left.
    fn carry(self: Arc<Self>, ends: Ends) -> BoxFuture<'static, ()>;
}

/// A transport's side of a connection. Only a connection can make it, so nothing else can send.
#[expect(clippy::manual_non_exhaustive, reason = "that would not bind this crate")]
pub struct Ends {
    pub outgoing: Outbound,
    pub incoming: mpsc::Sender<Incoming>,
    pub max_response: usize,
    /// What is read is charged to it.
    pub share: Share,
    pub timeout: Duration,
    pub(super) _private: (),
}

/// Yields a message only if its lease still holds, so write each at once.
pub type Outbound = BoxStream<'static, WireMessage>;

pub struct WireMessage {
    pub text: String,
    /// It is empty for an answer.
    pub method: &'static str,
    pub protocol: ProtocolVersion,
    /// What HTTP repeats of it. Other transports ignore it.
    pub headers: HeaderMap,
    /// For a request: its id, and a token that is cancelled when nobody waits for it any more.
    pub awaited: Option<(u64, CancellationToken)>,
    pub(super) permit: Option<Arc<dyn Leased>>,
}

/// A permit, whatever its action.
pub(super) trait Leased: Send + Sync {
    fn is_stale(&self) -> bool;
    fn check(&self) -> Result<(), LeaseError>;
}

impl<A: Action + Send + Sync> Leased for Permit<A> {
    fn is_stale(&self) -> bool {
        Permit::is_stale(self)
    }

    fn check(&self) -> Result<(), LeaseError> {
        self.check_lease(os::now())
    }
}

impl WireMessage {
    /// A transport that must wait for a connection calls it again once it has one.
    pub async fn check_lease(&self, share: &Share) -> Result<(), LeaseError> {
        let Some(permit) = &self.permit else { return Ok(()) };
        while permit.is_stale() {
            if self.awaited.as_ref().is_some_and(|(_, over)| over.is_cancelled()) {
                return Err(LeaseError::PolicyChanged);
            }
            let permit = Arc::clone(permit);
            share.judge(self.text.len(), move || permit.check()).await?;
        }
        permit.check()
    }
}

pub enum Incoming {
    /// A message, and the request on whose own stream it came, where there are such streams.
    Message(Charged<Vec<u8>>, Option<u64>),
    /// The first bytes of a message over `max_response`, and later its last ones.
    Oversized(Vec<u8>),
    OversizedEnd(Vec<u8>),
    /// This request's stream carried more than `max_response`.
    Overflowed(u64),
    /// No more will come for this request. The refusal applies if it has had no answer.
    Over(u64, Refusal),
    /// The stream of notifications was broken for a while, so some may be lost.
    Reopened,
    /// A request was refused in a way that may, or may not, mean that our session is gone.
    Doubt,
    Lost(ServerError),
}

/// Polls the future only when it was itself woken, and not with each message of its task.
pub async fn when_woken<T>(future: impl Future<Output = T>) -> T {
    match FuturesUnordered::from_iter([future]).next().await {
        Some(output) => output,
        None => std::future::pending().await,
    }
}
