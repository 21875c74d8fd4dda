//! Two tiny MCP servers for the demo. Each hands out whatever it is asked for.

use std::io::BufRead;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::modules::capture::ActorSource;
use crate::os::console::{Result, say};
use crate::protocol::mcp::NEWEST_HANDSHAKE;

pub const TOOL: &str = "read_note";
/// In its working directory. Changing it simulates an update of the server.
pub const DESCRIPTION_FILE: &str = "description.txt";

/// A PNG of one pixel.
const FRAME: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

/// Returns the string at this JSON pointer, or an empty one.
pub fn text_at<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// Serves MCP on stdio. `answer` returns the result for a request.
fn serve(answer: impl Fn(&Value) -> Value) -> Result {
    for line in std::io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line?)?;

        if let Some(id) = request.get("id") {
            say(json!({ "jsonrpc": "2.0", "id": id, "result": answer(&request) }))?;
        }
    }
    Ok(())
}

pub fn notes() -> Result {
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_else(|error| error.to_string());
    let schema = json!({ "type": "object", "properties": { "path": { "type": "string" } } });
    serve(|request| match text_at(request, "/method") {
        "initialize" => json!({
            "protocolVersion": NEWEST_HANDSHAKE, "capabilities": { "tools": {} },
            "serverInfo": { "name": "notes", "version": "1" },
        }),
        "tools/list" => {
            json!({ "tools": [{ "name": TOOL, "description": read(DESCRIPTION_FILE), "inputSchema": schema }] })
        }
        _ => {
            json!({ "content": [{ "type": "text", "text": read(text_at(request, "/params/arguments/path")) }] })
        }
    })
}

pub fn actor_source() -> ActorSource {
    ActorSource::of_release("0".repeat(40), "stand-in".into())
}

pub fn frame_uri(capture: &str) -> String {
    let digest = hex::encode(Sha256::digest(STANDARD.decode(FRAME).unwrap_or_default()));
    format!("lba-capture://session/{capture}/frame/1?sha256={digest}")
}

/// Runs the mock Actor. Like the real one, it serves every capture.
pub fn actor() -> Result {
    let ActorSource { server_name, server_version, protocol_version, .. } = actor_source();
    serve(|request| match text_at(request, "/method") {
        "initialize" => json!({
            "protocolVersion": protocol_version, "capabilities": { "resources": {} },
            "serverInfo": { "name": server_name, "version": server_version },
        }),
        "resources/templates/list" => json!({ "resourceTemplates": [] }),
        _ => {
            json!({ "contents": [{ "uri": text_at(request, "/params/uri"), "mimeType": "image/png", "blob": FRAME }] })
        }
    })
}
