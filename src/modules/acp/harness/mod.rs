//! What we know of `buzz-acp`, the harness that starts an agent and writes its prompts.

pub mod codex;
mod commands;
pub mod git;
mod key_log;
pub mod key_stores;
mod launch;
mod preamble;
mod prompt;
mod route;
mod tools_section;

pub use key_log::KeyLogWarning;
pub use launch::Launch;
pub use preamble::Rewriter;
pub use route::Route;
