//! What the audit chain adds to a small call.

use std::hint::black_box;
use std::time::Instant;

use keystile::telemetry::Chain;
use serde_json::json;

use crate::client::call;
use crate::percentile;
use crate::process::{Sidecar, gateway_tables};

const CALLS: u32 = 5_000;
/// A small call's line, before the chain's members.
const LINE: &str = r#"{"time":"2026-12-25T12:00:00.101Z","session":"ses_d2e2add8e358ecc4","role":"r","target":"s","action":"echo","decision":"allow","rule":"allow#1","request":"5be1c7d04a9f3e21""#;

/// No setting switches the chain off, so its work is timed by itself, in turns with whole calls.
pub async fn measure() {
    let tables = format!("{}[[roles.r.allow]]\ntarget = 's'\ntools = ['echo']\n", gateway_tables());
    let (sidecar, mut chain) = (Sidecar::start(&tables).await, Chain::after(None).unwrap());
    let (mut whole, mut added) = (Vec::new(), Vec::new());
    for _ in 0..9 {
        let (mut client, before) = (sidecar.client().await, sidecar.process.cpu_ms());
        for _ in 0..CALLS {
            client.request("/mcp/s", "tools/call", &call("echo", json!({ "text": "hello" }))).await;
        }
        whole.push((sidecar.process.cpu_ms() - before) * 1e3 / f64::from(CALLS));
        let (start, mut line) = (Instant::now(), Vec::from(LINE));
        for _ in 0..CALLS {
            line.truncate(LINE.len());
            chain.link(&mut line).unwrap();
            chain.advance(black_box(&line));
        }
        added.push(start.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS));
    }
    let [whole, added] = [whole, added].map(|mut all| percentile(&mut all, 50));
    println!(
        "\nthe audit chain: {added:.2} µs a line, {:.1}% of a small call's {whole:.0} µs",
        100.0 * added / whole
    );
}
