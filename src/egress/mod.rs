//! Connections that we make. They implement the modules' ports.

pub mod http;
pub mod nostr;
mod tls;
