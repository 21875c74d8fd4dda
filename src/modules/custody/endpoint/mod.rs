//! Nostr's own syntax for the same tools: events become calls, and filters become look-ups.

mod aliases;
mod conversation;
mod filters;
mod intake;
mod proof;
mod reads;
mod reasons;
mod recent;
mod request;
mod routes;
mod socket;
mod tail;
mod writes;

pub use request::NostrEndpoint;
pub use routes::{error_format, routes};
