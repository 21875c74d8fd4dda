//! The one MCP front end, for our own tools and for the servers behind us.

mod adapter;
mod backend;
mod envelope;
mod exchange;
mod http;
mod notifier;
mod reply;
mod tools;

pub use adapter::ToolServer;
pub use backend::{Exchange, Failure, McpBackend, McpOptions, Outcome, OutcomeKind};
pub use exchange::{Answer, start_exchange, take_notification};
pub(super) use http::serve;
pub use notifier::Notifier;
pub use tools::{CallError, Impact, PICTURE, Tool, ToolCall, Tools, call_tool};
