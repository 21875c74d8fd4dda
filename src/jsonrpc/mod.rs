//! The strict JSON-RPC codec: one message at a time, with one possible reading.

mod lines;
mod message;
pub mod number;
mod strict;

pub use lines::{Line, Lines};
pub use message::{Fault, Message, error_response, salvage_id};
pub use strict::{DEEPEST, JsonError, parse_strict};
