//! Talking to one running server, whatever carries the messages.

mod classify;
mod connection;
mod description;
mod discovery;
mod incoming;
pub(super) mod mirrors;
mod outgoing;
mod terms;
mod transport;
mod upkeep;

pub use connection::{Connection, Reply, Sent};
pub use description::{Description, ServerError, failed, unreadable};
pub use incoming::Notice;
pub use outgoing::{Extras, Requester};
pub use terms::{Listing, LogLevel, notification, subscription};
pub use transport::{Ends, Incoming, Outbound, Transport, WireMessage, when_woken};
pub use upkeep::Upkeep;
