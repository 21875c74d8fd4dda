//! Writing the JSON Schemas of tools.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::server::mcp::{Impact, Tool};

pub fn tool(
    name: &'static str,
    impact: Impact,
    description: &'static str,
    input: Value,
    output: Value,
) -> Tool {
    let error = json!({
        "code": string(),
        "message": string(),
        "retryable": of("boolean"),
        "retry_after_ms": of("integer"),
    });
    let error = object(error, &["code", "message", "retryable"]);
    let error = json!({ "error": described(error, "Present, and alone, when the call failed.") });
    let input_schema = Arc::new(members(joined(input, json!({ "additionalProperties": false }))));
    let output_schema = Arc::new(members(object(joined(output, error), &[])));
    Tool { name, description, impact, input_schema, output_schema }
}

pub fn list(name: &str, item: Value) -> Value {
    let incomplete = described(of("boolean"), "A limit was reached, so some may be missing.");
    json!({ name: { "type": "array", "items": item }, "incomplete": incomplete })
}

pub fn object(properties: Value, required: &[&str]) -> Value {
    let required = if required.is_empty() { json!({}) } else { json!({ "required": required }) };
    joined(json!({ "type": "object", "properties": properties }), required)
}

pub fn of(kind: &str) -> Value {
    json!({ "type": kind })
}

pub fn string() -> Value {
    of("string")
}

pub fn text(description: &str) -> Value {
    described(string(), description)
}

pub fn texts() -> Value {
    json!({ "type": "array", "items": string() })
}

pub fn described(schema: Value, description: &str) -> Value {
    joined(schema, json!({ "description": description }))
}

pub fn joined(first: Value, second: Value) -> Value {
    Value::Object(members(first).into_iter().chain(members(second)).collect())
}

pub fn members(object: Value) -> Map<String, Value> {
    if let Value::Object(members) = object { members } else { Map::new() }
}
