//! What comes of a request to the relay.

use futures_util::future::BoxFuture;

use super::rejection::Rejection;
use crate::domain::ChannelId;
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
    /// It asked for a direct conversation, which is this channel.
    Opened(ChannelId),
}

impl Stored {
    /// Reads the text of an `OK` that accepts.
    pub(super) fn of(reason: &str) -> Self {
        let response =
            reason.strip_prefix("response:").and_then(|it| it.parse::<serde_json::Value>().ok());
        match response.and_then(|it| it.get("channel_id")?.as_str()?.parse().ok()) {
            Some(channel) => Self::Opened(channel),
            None if reason.starts_with("duplicate:") => Self::Already,
            None => Self::Now,
        }
    }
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
