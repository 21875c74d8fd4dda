//! A proxy between an Agent Client Protocol (ACP) client, such as Buzz's harness, and an agent.

mod client_access;
mod handshake;
mod harness;
mod mcp_servers;
mod reply_fallback;
mod services;
mod sessions;
mod stdio;
mod turns;
mod wrapper;

pub use harness::codex::warn_of_inner_sandbox;
pub use harness::git::switch_off_signing;
pub use harness::key_stores::{KEY_FLAG, KEY_FOLDER_PREFIXES, desktop_keyring, desktop_store};
pub use harness::{Launch, Rewriter};
pub use mcp_servers::{Bridges, Shell};
pub use services::Services;
pub use stdio::serve_stdio;
pub use wrapper::{Settings, Wrapper};
