//! Codex runs its shell in a sandbox of its own, which cannot start inside ours.

use std::env;
use std::ffi::OsString;

use tracing::warn;

pub fn warn_of_inner_sandbox(command: &[OsString]) {
    let is_codex = command.iter().any(|word| word.to_string_lossy().contains("codex-acp"));
    if is_codex && env::var_os("INITIAL_AGENT_MODE").is_none_or(|mode| mode != "agent-full-access")
    {
        warn!(
            "Codex's own sandbox cannot start inside ours, so its shell commands will fail; \
            set INITIAL_AGENT_MODE=agent-full-access, and limit it with [agent] and [network]"
        );
    }
}
