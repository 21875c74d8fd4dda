//! Connections that we make. They implement the modules' ports.

pub mod admin;
pub mod child;
pub mod http;
mod lines;
pub mod link;
pub mod nostr;
pub mod remote;
mod tls;
