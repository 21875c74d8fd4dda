//! A stdio MCP server that costs next to nothing. `blob://size/N` is a resource of N bytes of JSON.

use std::collections::HashMap;
use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

pub const MIB: usize = 1 << 20;

fn contents(uri: &str) -> String {
    let size: usize = uri.rsplit('/').next().unwrap().parse().unwrap();
    let bytes: Vec<u8> = (0..size / 4 * 3).map(|place| (place * place % 251) as u8).collect();
    json!({ "contents": [{ "uri": uri, "mimeType": "image/png", "blob": STANDARD.encode(bytes) }] })
        .to_string()
}

/// Returns the result of a tool that stands for a large or an awkward one.
fn large_result(tool: &str) -> String {
    let text = |text: String| json!({ "content": [{ "type": "text", "text": text }] }).to_string();
    let row = |n: usize| {
        [
            n.to_string(),
            format!("customer {n}"),
            format!("c{n}@mail.example"),
            format!("{}.50", n % 997),
        ]
    };
    match tool {
        "links" => format!(r#"{{"content":[{}]}}"#, vec![r#"{"uri":0}"#; 1_600_000].join(",")),
        "percent" => text("%".repeat(16_000_000)),
        "progress" => text("x".repeat(6_000_000)),
        "csv" => text((0..22_000).map(|n| row(n).join(",") + "\n").collect()),
        _ => json!({ "content": [], "structuredContent": { "rows": Vec::from_iter((0..18_500).map(row)) } }).to_string(),
    }
}

/// Whether this is no request of the hostile soak's well-behaved session.
fn is_hostile(params: &Value) -> bool {
    params["name"].is_string() && params["arguments"]["path"].is_null()
        || params["uri"] == "blob://size/16000000"
}

pub fn serve() {
    let (mut output, mut resources) = (io::stdout().lock(), HashMap::new());
    for line in io::stdin().lines().map_while(Result::ok) {
        let request: Value = serde_json::from_str(&line).unwrap();
        let (Some(id), params) = (request.get("id"), &request["params"]) else { continue };
        if std::env::var_os("YIELDS").is_some() && is_hostile(params) {
            crate::process::yield_the_cores();
        }
        let result = match request["method"].as_str().unwrap() {
            "initialize" => &json!({
                "protocolVersion": params["protocolVersion"],
                "capabilities": { "tools": {}, "resources": {} },
                "serverInfo": { "name": "bench", "version": "1" },
            })
            .to_string(),
            "tools/list" => {
                &json!({ "tools": [{ "name": "echo", "inputSchema": { "type": "object" } }] })
                    .to_string()
            }
            "tools/call" if params["name"] == "wait" => continue,
            "tools/call" if params["name"] == "noise" => {
                eprint!("{}", "a line of noise\n".repeat(100_000));
                &"{}".to_owned()
            }
            "tools/call" if params["name"] != "echo" => {
                if let Some(token) = params["_meta"].get("progressToken") {
                    let progress = json!({ "progressToken": token, "progress": 1 });
                    let _ = writeln!(
                        output,
                        "{}",
                        json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": progress })
                    );
                }
                resources
                    .entry(params["name"].as_str().unwrap().to_owned())
                    .or_insert_with_key(|tool| large_result(tool))
            }
            "tools/call" => {
                &json!({ "content": [{ "type": "text", "text": params["arguments"]["path"] }] })
                    .to_string()
            }
            "resources/list" => {
                &json!({ "resources": [{ "name": "blob", "uri": format!("blob://size/{MIB}") }] })
                    .to_string()
            }
            "resources/read" => resources
                .entry(params["uri"].as_str().unwrap().to_owned())
                .or_insert_with_key(|uri| contents(uri)),
            _ => &json!({ "resourceTemplates": [], "prompts": [] }).to_string(),
        };
        if output
            .write_all(
                format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n").as_bytes(),
            )
            .is_err()
        {
            return;
        }
    }
}
