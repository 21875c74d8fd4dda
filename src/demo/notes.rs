//! A tiny MCP server for the demo. It reads any file that it is asked for, and trusts its caller.

use std::io::BufRead;

use serde_json::{Value, json};

use crate::cli::{Failure, say};
use crate::jsonrpc::mcp::NEWEST_HANDSHAKE;

pub(super) const TOOL: &str = "read_note";
/// In its working directory. Changing it stands in for an update of the server.
pub(super) const DESCRIPTION_FILE: &str = "description.txt";

pub(super) fn serve() -> Result<(), Failure> {
    for line in std::io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line?).map_err(|error| error.to_string())?;
        let text = |pointer| request.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let result = match text("/method") {
            "initialize" => json!({
                "protocolVersion": NEWEST_HANDSHAKE, "capabilities": { "tools": {} },
                "serverInfo": { "name": "notes", "version": "1" },
            }),
            "tools/list" => {
                let schema =
                    json!({ "type": "object", "properties": { "path": { "type": "string" } } });
                let description = std::fs::read_to_string(DESCRIPTION_FILE)?;
                json!({ "tools": [{ "name": TOOL, "description": description, "inputSchema": schema }] })
            }
            "tools/call" => {
                let read = std::fs::read_to_string(text("/params/arguments/path"));
                let is_error = read.is_err();
                let content = [
                    json!({ "type": "text", "text": read.unwrap_or_else(|error| error.to_string()) }),
                ];
                json!({ "content": content, "isError": is_error })
            }
            _ => continue,
        };
        say(json!({ "jsonrpc": "2.0", "id": request.get("id"), "result": result }))?;
    }
    Ok(())
}
