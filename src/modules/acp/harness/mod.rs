//! What we know of `buzz-acp`, the harness that starts an agent and writes its prompts.

mod commands;
pub mod git;
mod launch;
mod prompt;
mod route;
mod standing;
mod stores;

pub use launch::Launch;
pub use prompt::Rewriter;
pub use route::Route;
pub use stores::{KEY_FLAG, KEY_FOLDER_PREFIXES, desktop_keyring, desktop_store};

/// The variable that a prompt's channel is given to.
pub const CHANNEL_VARIABLE: &str = "channel";
