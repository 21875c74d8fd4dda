//! What a model is told about the tools.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::modules::Tool;
use crate::vault::SEND_MESSAGE;

pub(super) fn all() -> Vec<Tool> {
    vec![send_message()]
}

fn send_message() -> Tool {
    let input = json!({
        "type": "object",
        "properties": {
            "channel": {
                "type": "string",
                "description": "The channel's UUID. Leave it out if you may post in only one.",
            },
            "content": {
                "type": "string",
                "description": "Markdown, posted exactly as given. @Name notifies that member.",
            },
            "reply_to": {
                "type": "string",
                "description": "The event id (64 hex digits) of the message to answer in its \
                    thread. Leave it out to start a new one.",
            },
            "mentions": {
                "type": "array",
                "items": { "type": "string" },
                "description": "More people to notify: public keys (hex or npub) or members' \
                    names. A reply does not notify the parent's author by itself.",
            },
            "broadcast": {
                "type": "boolean",
                "description": "Show a reply in the channel's main timeline too.",
            },
            "idempotency_key": {
                "type": "string",
                "description": "Any text that is unique to this message. Repeating the call \
                    with the same key and arguments returns the first result.",
            },
        },
        "required": ["content"],
        "additionalProperties": false,
    });
    let strings = json!({ "type": "array", "items": { "type": "string" } });
    let output = json!({
        "type": "object",
        "properties": {
            "event_id": { "type": "string" },
            "channel": { "type": "string" },
            "root": { "type": "string", "description": "The first message of a reply's thread." },
            "accepted": { "type": "boolean" },
            "mentions": {
                "type": "object",
                "properties": {
                    "notified": strings,
                    "unresolved": strings,
                    "ambiguous": strings,
                    "candidates": { "type": "object", "additionalProperties": strings },
                },
                "required": ["notified", "unresolved", "ambiguous"],
            },
            "error": error_schema(),
        },
    });
    Tool {
        name: SEND_MESSAGE,
        description: "Post a message in a channel of Buzz, the team's chat, or reply in a thread. \
            It is signed and sent for you; you need no key. People see only what you post here. \
            The result has the new message's event_id, and tells which names could not be notified.",
        is_destructive: false,
        input_schema: schema(input),
        output_schema: schema(output),
    }
}

fn error_schema() -> Value {
    json!({
        "type": "object",
        "description": "Present, and alone, when the call failed.",
        "properties": {
            "code": { "type": "string" },
            "message": { "type": "string" },
            "retryable": { "type": "boolean" },
            "retry_after_ms": { "type": "integer" },
        },
        "required": ["code", "message", "retryable"],
    })
}

fn schema(object: Value) -> Arc<Map<String, Value>> {
    Arc::new(object.as_object().cloned().unwrap_or_default())
}
