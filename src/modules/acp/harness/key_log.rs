//! At debug level the harness logs every ACP message whole, and some of them hold the key.

use std::cell::Cell;
use std::env;

use tracing::{Level, warn};
use tracing_subscriber::filter::Targets;

use super::launch::Launch;

/// The `tracing` target of those lines, and its name in some forks.
const WIRE_TARGETS: [&str; 2] = ["acp::wire", "buzz_acp::acp::wire"];
const REMEDY: &str = "start the harness with RUST_LOG=buzz_acp=info, or leave BUZZ_ACP_MCP_COMMAND \
    empty and list that server under [servers]. Delete its logs, and replace a key that was read";

/// Warns, at most once, that the harness may be logging the key.
pub struct KeyLogWarning {
    is_pending: Cell<bool>,
}

impl KeyLogWarning {
    /// Warns now if the harness has an MCP server, since it puts the key in that server's `env`.
    pub fn new(launch: &Launch) -> Self {
        let is_logging = env::var("RUST_LOG").is_ok_and(|filter| may_log_messages(&filter));
        let warning = Self { is_pending: Cell::new(is_logging) };
        warning.log_if(|| launch.setting("--mcp-command", "BUZZ_ACP_MCP_COMMAND").is_some());
        warning
    }

    pub fn log_if(&self, sends_key: impl FnOnce() -> bool) {
        if self.is_pending.get() && sends_key() {
            self.is_pending.set(false);
            warn!(remedy = REMEDY, "the harness may be logging the key, given its RUST_LOG");
        }
    }
}

/// Returns whether the harness's `RUST_LOG` enables the log of ACP messages, or is unclear.
fn may_log_messages(filter: &str) -> bool {
    // The harness uses `EnvFilter`, which reads spans, spaces and empty parts unlike `Targets`.
    let parts: Vec<&str> = filter.trim_end().split(',').filter(|part| !part.is_empty()).collect();
    let is_unclear =
        |part: &&str| part.ends_with('=') || part.contains(|c: char| c == '[' || c.is_whitespace());
    let enables = |all: Targets| WIRE_TARGETS.iter().any(|t| all.would_enable(t, &Level::DEBUG));
    parts.iter().any(is_unclear) || parts.join(",").parse().map_or(true, enables)
}
