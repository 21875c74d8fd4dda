//! What comes of a request to the relay.

use futures_util::future::BoxFuture;

use super::rejection::Rejection;
use crate::engine::LeaseError;

/// Counts up each time a socket becomes usable, which includes signing in late on an open one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub u64);

/// Dropping it withdraws a request that has not been written yet.
pub type Answer<T> = BoxFuture<'static, Result<T, Failure>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    Now,
    Already,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The relay refused it.
    Rejected(Rejection),
    /// Not written: the frame is over the relay's limit.
    TooLarge { size: usize, limit: usize },
    /// Not written: its permit is no longer good.
    Unauthorized(LeaseError),
    /// Not written: the queue is full.
    Busy,
    /// Not written: this generation is over.
    Gone,
    /// Its answer did not fit the session's share of memory.
    NoRoom,
    /// Written, and the socket died before the answer.
    Lost,
}
