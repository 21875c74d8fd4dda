//! A stdio MCP server that costs next to nothing. `blob://N` is a resource of N bytes of JSON.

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

pub fn serve() {
    let (mut output, mut resources) = (io::stdout().lock(), HashMap::new());
    for line in io::stdin().lines().map_while(Result::ok) {
        let request: Value = serde_json::from_str(&line).unwrap();
        let (Some(id), params) = (request.get("id"), &request["params"]) else { continue };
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
