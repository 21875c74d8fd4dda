//! Keeping a confined agent from its client's files and commands, which are outside the sandbox.

use serde_json::Value;

use crate::protocol::{Json, JsonBuf, Members};

/// Where `initialize` offers such access, as an object's JSON pointer and a key of it.
const CAPABILITIES: [(&str, &str); 4] =
    [("", "fs"), ("", "terminal"), ("/auth", "terminal"), ("/_meta", "terminal-auth")];
/// How the names of those methods begin. `mcp/` calls tools that run in the client. `terminal`
/// also marks a sign-in method for which the client runs a command that the agent chose.
const BLOCKED: [&str; 3] = ["fs/", "terminal", "mcp/"];
const JSON_RPC_KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
/// Python's SDK takes both spellings.
const AUTH_METHODS: [&str; 2] = ["authMethods", "auth_methods"];
const MAX_AUTH_METHODS_BYTES: usize = 64 << 10;

/// A line that asks for the client's files or commands, or that some client might read so.
pub struct Blocked;

/// Takes the capabilities out of the `params` of `initialize`, in ACP's version 1 or 2.
pub fn remove_capabilities(params: &mut Members<'_>) {
    for name in ["clientCapabilities", "capabilities"] {
        let Some(Ok(given)) = params.get(name).map(|it| it.text().parse::<Value>()) else {
            continue;
        };
        let mut kept = given.clone();
        for (object, key) in CAPABILITIES {
            kept.pointer_mut(object).and_then(Value::as_object_mut).map(|all| all.remove(key));
        }
        if kept != given {
            params.set(name, kept);
        }
    }
}

/// Checks a line from the agent. Returns its replacement, if sign-in methods were taken out.
pub fn screen(line: &str) -> Result<Option<String>, Blocked> {
    // Some clients end a line at a carriage return, which JSON allows between any two tokens.
    let is_one_line = !line.trim_end().contains('\r');
    let is_plain = |message: &Members<'_>| {
        JSON_RPC_KEYS.iter().filter_map(|key| message.get(key)).count() == message.len()
    };
    let Some(message) = Members::parse(line).filter(|m| is_one_line && is_plain(m)) else {
        // We cannot know what a client takes for the method of a batch, say, or of repeated keys.
        let json = Json::parse(line).filter(|_| is_one_line);
        let is_blocked = json.map_or_else(|| may_spell_blocked(line), has_blocked_string);
        return if is_blocked { Err(Blocked) } else { Ok(None) };
    };
    if message.get("method").is_some_and(has_blocked_string) {
        return Err(Blocked);
    }
    // Every result is checked, since the agent chooses how to spell the id of `initialize`.
    let Some(result) = message.get("result").filter(|json| has_blocked_string(*json)) else {
        return Ok(None);
    };
    let mut result = Members::open(result, &AUTH_METHODS).ok_or(Blocked)?;
    for name in AUTH_METHODS {
        let Some(list) = result.get(name).filter(|json| has_blocked_string(*json)) else {
            continue;
        };
        let methods = list.items().filter(|_| list.text().len() <= MAX_AUTH_METHODS_BYTES);
        let kept = methods.ok_or(Blocked)?.filter(|method| !has_blocked_string(*method));
        result.set(name, JsonBuf::from_iter(kept));
    }
    let Some(result) = result.is_changed().then(|| result.to_json()) else { return Ok(None) };
    Ok(Some(message.with("result", result).to_json().to_string()))
}

/// Returns whether any key or string of valid JSON begins like a blocked name, in any case.
fn has_blocked_string(json: Json<'_>) -> bool {
    json.leaves().filter(|leaf| leaf.as_number().is_none()).any(|string| {
        let text = string.as_str_lossy().map(|text| text.trim_start().to_ascii_lowercase());
        text.is_none_or(|text| BLOCKED.iter().any(|name| text.starts_with(name)))
    })
}

/// Returns whether a lenient parser might find a blocked name, escaped or in UTF-16, in this text.
fn may_spell_blocked(text: &str) -> bool {
    let text = text.replace('\0', "").to_ascii_lowercase();
    text.contains(['{', '"']) && (text.contains('\\') || BLOCKED.iter().any(|n| text.contains(n)))
}
