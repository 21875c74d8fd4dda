//! Talking to one running server, whatever carries the messages.

mod classify;
mod connection;
mod description;
mod discovery;
mod incoming;
mod input;
pub(super) mod mirrors;
mod outgoing;
mod requester;
mod terms;
mod transport;
mod upkeep;

pub use connection::{Connection, Reply, Sent};
pub use description::{Description, ServerError, failed, needs_task, unreadable};
pub use incoming::Notice;
pub use input::{Input, ServerRequest};
pub use outgoing::{Extras, Task};
pub use requester::Requester;
pub use terms::{Listing, LogLevel, notification, subscription};
pub use transport::{Ends, Incoming, Outbound, Transport, WireMessage, when_woken};
pub use upkeep::Upkeep;
