//! An API whose credential we hold. Each request is decided by itself, and rebuilt.

mod call;
mod exchange;
mod placeholders;
mod push;
mod reply;
mod settings;
mod websocket;

pub use exchange::{Arrival, serve};
pub use placeholders::Placeholders;
pub use settings::{Api, Spec};
