//! The port through which modules reach the Nostr relay. `egress` implements it.

mod client;
mod connection;
mod dial;
mod frame;
mod lookup;
mod pending;
mod query;
mod rejection;
mod settings;
mod sign_in;
mod socket;
mod subscription;

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use nostr::event::Event;
use tokio::sync::mpsc;

pub use client::{Context, NostrRelay, Outcome};
pub use lookup::{Lookup, MAX_ROWS, Selection, Wanted, Window};
pub use rejection::Rejection;
pub use settings::RelaySettings;
pub use subscription::Subscription;

use crate::engine::Permit;
use crate::vault::{Signed, WatchFrames};

/// Counts up each time a socket becomes usable, which includes signing in late on an open one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub u64);

pub trait Relay: Send + Sync {
    /// Waits for a connection of a later generation. Fails while the relay refuses to sign us in.
    fn connection_after(
        &self,
        generation: Generation,
    ) -> BoxFuture<'_, Result<Arc<dyn Connection>, Rejection>>;

    /// The same, for work that can wait: it does not hurry a reconnect, and outlasts refusals.
    fn await_connection(&self, after: Generation) -> BoxFuture<'_, Arc<dyn Connection>>;

    /// The largest frame that the relay took when last asked; unknown until it has been asked.
    fn max_frame(&self) -> Option<usize>;
}

/// One generation. What is queued on it is never sent on another.
pub trait Connection: Send + Sync {
    fn generation(&self) -> Generation;

    /// Ends when this generation does.
    fn closed(&self) -> BoxFuture<'_, ()>;

    fn publish(&self, event: &Signed) -> Answer<Stored>;

    /// Stored events that match one of the look-ups, with ids and signatures verified.
    fn query(&self, permits: &[Permit<Lookup>]) -> Answer<Vec<Event>>;

    /// The newest of them that are dated within these seconds.
    fn page(
        &self,
        permit: &Permit<Lookup>,
        seconds: RangeInclusive<u64>,
        limit: usize,
    ) -> Answer<Vec<Event>>;

    /// Once it has answered, new events go to `events`. That is dropped when the subscription
    /// ends, as it does if `events` is full.
    fn follow(&self, permits: &[Permit<Lookup>], events: mpsc::Sender<Event>)
    -> Answer<Vec<Event>>;

    /// The same for activity frames.
    fn watch(
        &self,
        permit: &Permit<WatchFrames>,
        events: mpsc::Sender<Event>,
    ) -> Answer<Vec<Event>>;
}

/// Dropping it withdraws a request that has not been written yet.
pub type Answer<T> = BoxFuture<'static, Result<T, Failure>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    Now,
    Already,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Rejected(Rejection),
    /// Not written: the frame is over the relay's limit.
    TooLarge {
        size: usize,
        limit: usize,
    },
    /// Not written: the queue is full.
    Busy,
    /// Not written: this generation is over.
    Gone,
    /// Written, and the socket died before the answer.
    Lost,
}
