//! Talking to one running server, whatever carries the messages.

mod connection;
mod description;
mod greeting;
mod incoming;
pub(super) mod mirrors;
mod outgoing;
mod terms;
mod transport;
mod upkeep;

pub use connection::{Connection, Reply, Sent};
pub use description::{Description, Trouble, unreadable};
pub use incoming::Notice;
pub use outgoing::{Asker, Extras};
pub use terms::{Listing, LogLevel, notification, subscription};
pub use transport::{Ends, Incoming, Outbound, Transport, WireMessage, undisturbed};
pub use upkeep::Upkeep;
