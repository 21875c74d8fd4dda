//! Where the scripts for outside programs are, and how the official clients are started.

use serde_json::Value;

use super::peer;

pub const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers");

/// Each official client's script, a mode of it, and the version that this mode asks for.
pub const CLIENTS: [(&str, &str, &str); 5] = [
    ("client.mjs", "v1", "2025-11-25"),
    ("client.mjs", "legacy", "2025-11-25"),
    ("client.mjs", "auto", "2026-07-28"),
    ("client.py", "legacy", "2025-11-25"),
    ("client.py", "auto", "2026-07-28"),
];

/// The command line on which a client takes these steps. `route` is a target, or a stdio command.
pub fn client_words(script: &str, mode: &str, steps: &Value, route: &[&str]) -> Vec<String> {
    let program = if script.ends_with(".py") { peer("PEER_PYTHON") } else { "node".into() };
    let start = [program, format!("{PEERS}/{script}"), mode.into(), steps.to_string()];
    start.into_iter().chain(route.iter().map(|word| (*word).into())).collect()
}
