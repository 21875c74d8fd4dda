//! The relay as modules see it: a way to wait for a connection.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use nostr::event::Event;
use prometheus::{IntCounter, IntGauge};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::dial::Information;
use super::{Answer, Connection, Failure, Generation, Lookup, Rejection, RelaySettings};
use crate::domain::lock;
use crate::engine::{SystemPermit, SystemPermits, Verifier};
use crate::telemetry::Registry;
use crate::vault::{Authenticate, Vault};

/// What came of the latest try to connect.
#[derive(Clone)]
pub enum Status {
    Failed(String),
    Refused(Rejection),
    Up { connection: Arc<Connection>, is_signed_in: bool },
}

#[derive(Clone)]
pub struct RelayMetrics {
    pub(super) connected: IntGauge,
    pub(super) connections: IntCounter,
}

impl RelayMetrics {
    pub fn new(all: &Registry) -> prometheus::Result<Self> {
        let connected = all.gauge("relay_connected", "1 while the relay can take requests.")?;
        let connections = all.counter("relay_connections_total", "Usable relay connections.")?;
        Ok(Self { connected, connections })
    }
}

pub struct Relay {
    pub settings: RelaySettings,
    pub(super) vault: Arc<Vault>,
    pub(super) verifier: Verifier,
    pub(super) sign_ins: SystemPermits<Authenticate>,
    pub(super) metrics: RelayMetrics,
    /// It is `None` until the first try has ended.
    pub(super) status: watch::Sender<Option<Status>>,
    /// Its `max_frame` is zero until the relay has been asked.
    pub(super) information: Mutex<Information>,
    /// A call that waits for a connection wakes it.
    pub(super) demand: Notify,
}

impl Relay {
    /// Nothing is dialled until `keep_connected` runs.
    pub fn new(
        settings: RelaySettings,
        vault: Arc<Vault>,
        verifier: Verifier,
        sign_ins: SystemPermits<Authenticate>,
        metrics: RelayMetrics,
    ) -> Self {
        let (status, information, demand) = Default::default();
        Self { settings, vault, verifier, sign_ins, metrics, status, information, demand }
    }

    pub fn timeout(&self) -> Duration {
        self.settings.timeout.0
    }

    /// Waits for an answer until the timeout, after which the request counts as lost.
    pub async fn in_time<T>(&self, answer: Answer<T>) -> Result<T, Failure> {
        timeout(self.timeout(), answer).await.unwrap_or(Err(Failure::Lost))
    }

    /// Returns by how many seconds our clock is ahead, by the `Date` of its NIP-11 document.
    pub fn clock_ahead(&self) -> Option<i64> {
        lock(&self.information).clock_ahead
    }

    /// Returns the largest frame that the relay took when last asked.
    pub fn max_frame(&self) -> Option<usize> {
        Some(lock(&self.information).max_frame).filter(|bytes| *bytes > 0)
    }

    /// Waits until the first try has ended.
    pub async fn status(&self) -> Status {
        self.wait_for(|status| status.cloned()).await
    }

    /// Waits for a connection of a later generation. Fails while the relay refuses to sign us in.
    pub async fn connection_after(&self, after: Generation) -> Result<Arc<Connection>, Rejection> {
        let pick = |status: Option<&Status>| match status {
            Some(Status::Up { .. }) => later_connection(status, after).map(Ok),
            down => {
                self.demand.notify_one();
                if let Some(Status::Refused(why)) = down { Some(Err(*why)) } else { None }
            }
        };
        self.wait_for(pick).await
    }

    /// Waits likewise, but does not hurry a reconnect, and outlasts refusals.
    pub async fn await_connection(&self, after: Generation) -> Arc<Connection> {
        self.wait_for(|status| later_connection(status, after)).await
    }

    async fn wait_for<T>(&self, pick: impl Fn(Option<&Status>) -> Option<T>) -> T {
        let mut changes = self.status.subscribe();
        loop {
            if let Some(picked) = pick(changes.borrow_and_update().as_ref()) {
                return picked;
            }
            // The sender is `self`'s, so it outlives this wait.
            let _ = changes.changed().await;
        }
    }

    /// Makes one try at a request of Keystile's own.
    pub async fn try_once<T>(
        &self,
        ask: impl FnOnce(&Connection) -> Answer<T>,
    ) -> Result<T, Rejection> {
        let answer = async { Ok(ask(&*self.connection_after(Generation::default()).await?).await) };
        match timeout(self.timeout(), answer).await {
            Ok(Ok(Ok(value))) => Ok(value),
            Ok(Ok(Err(Failure::Rejected(rejection))) | Err(rejection)) => Err(rejection),
            _ => Err(Rejection::Final("it gave no answer")),
        }
    }

    /// Returns the newest event that a look-up of `doctor`'s finds.
    pub async fn newest(&self, permit: SystemPermit<Lookup>) -> Result<Option<Event>, Rejection> {
        match self.try_once(|connection| connection.inspect(&[permit])).await {
            Err(Rejection::NOT_IN_CHANNEL) => Ok(None),
            events => Ok(events?.into_iter().max_by_key(|event| event.created_at)),
        }
    }
}

fn later_connection(status: Option<&Status>, after: Generation) -> Option<Arc<Connection>> {
    let Some(Status::Up { connection, .. }) = status else { return None };
    (connection.generation() > after).then(|| Arc::clone(connection))
}
