//! Wire formats and their clients: strict JSON-RPC, server-sent events, HTTP and the stdio bridge.
//! Also dialling, TLS, and the budget of memory and threads that messages are charged to.

pub mod bridge;
pub mod budget;
pub mod dial;
mod events;
pub mod http;
mod json;
mod lines;
pub mod mcp;
mod members;
mod message;
pub mod number;
pub mod sidecar_client;
mod strict;
pub mod tls;
pub mod tokens;

pub use events::{Events, Resumption};
pub use json::{Json, JsonBuf, Object, quote, rewrite_strings};
pub use lines::{Line, Lines};
pub use members::{Members, object};
pub use message::{
    Fault, Message, error_response, id_in, is_response, salvage_id, salvage_last_id,
};
pub use strict::{DEEPEST, JsonError, parse_strict};
