//! What we know of `buzz-acp`, the harness that starts an agent and writes its prompts.

mod commands;
pub mod git;
pub mod key_stores;
mod launch;
mod preamble;
mod prompt;
mod route;

pub use launch::Launch;
pub use prompt::Rewriter;
pub use route::Route;
