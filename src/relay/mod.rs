//! The one connection to the Nostr relay, which custody and activity share.

mod answer;
mod client;
mod connection;
mod dial;
mod frame;
mod lookup;
mod media;
mod pending;
mod query;
mod rejection;
mod settings;
mod sign_in;
mod socket;
mod subscription;
mod supervisor;

pub use answer::{Answer, Failure, Generation, Stored};
pub use client::{Relay, RelayMetrics, Status};
pub use connection::Connection;
pub use lookup::{Lookup, MAX_ROWS, Selection, Wanted, Window};
pub use rejection::Rejection;
pub use settings::RelaySettings;
pub use subscription::Subscription;
pub use supervisor::keep_connected;
