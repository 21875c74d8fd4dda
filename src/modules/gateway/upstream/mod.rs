//! Talking to one running server, whatever carries the messages.

mod connection;
mod greeting;
mod incoming;
pub(super) mod mirrors;
mod port;
mod terms;
mod upkeep;

pub(super) use connection::{Asker, Connection, Extras, Reply, Sent};
pub use greeting::Description;
pub(super) use greeting::Trouble;
pub(super) use incoming::Notice;
pub(super) use port::Sendable;
pub use port::{Ends, Incoming, Outgoing, Transport, undisturbed};
pub use terms::Listing;
pub(super) use terms::{LogLevel, notification, subscription};
pub(super) use upkeep::Upkeep;

use crate::domain::{Code, Refusal};

pub(super) fn unreadable() -> Refusal {
    let message = "The server's answer is withheld: it is not strict JSON, repeats a key, or is not \
        what MCP prescribes. The request may have been carried out. Tell your operator.";
    Refusal::new(Code::UpstreamFailed, message).retryable(false)
}
