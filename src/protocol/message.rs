//! The JSON-RPC envelope.

use std::fmt;

use serde::Serialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Value, json};

use super::number::{INVALID_REQUEST, PARSE_ERROR};
use super::tokens::{Token, Tokens};
use super::{Json, JsonError, Object, parse_strict};
use crate::domain::{Code, Refusal};

/// A request, or without an id a notification.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "jsonrpc", rename = "2.0")]
pub struct Message {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Value>,
    pub method: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Object>,
}

/// Why bytes are not a message.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub number: i64,
    /// Null unless the id could be read.
    pub id: Value,
    pub refusal: Refusal,
}

impl Fault {
    fn invalid(id: Option<&Value>, message: &'static str) -> Self {
        let id = id.cloned().unwrap_or_default();
        Self { number: INVALID_REQUEST, id, refusal: Refusal::invalid(message) }
    }

    fn unreadable(error: JsonError, bytes: &[u8]) -> Self {
        let (number, refusal) = match error {
            JsonError::Syntax => (PARSE_ERROR, Refusal::invalid("Send one JSON value in UTF-8.")),
            JsonError::RepeatedKey => {
                (INVALID_REQUEST, Refusal::invalid("An object repeats a key. Send each key once."))
            }
            JsonError::TooDeep { limit } => {
                let message =
                    format!("The JSON nests deeper than the limit of {limit} levels (max_depth).");
                (INVALID_REQUEST, Refusal::new(Code::TooLarge, message))
            }
        };
        Self { number, id: salvage_id(bytes), refusal }
    }

    pub fn to_response(&self) -> Value {
        error_response(&self.id, self.number, &self.refusal.to_json())
    }
}

/// Returns the id of a request that cannot be read whole, or null. Its client waits for that id.
pub fn salvage_id(bytes: &[u8]) -> Value {
    struct UpToId<'a>(&'a mut Value);

    impl<'de> Visitor<'de> for UpToId<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
            while members.next_key::<String>()?.is_some_and(|key| key != "id") {
                members.next_value::<IgnoredAny>()?;
            }
            members.next_value().map(|id| *self.0 = id)
        }
    }

    let mut id = Value::Null;
    // It fails on whatever follows the id, which is of no interest.
    let _ = serde_json::Deserializer::from_slice(bytes).deserialize_map(UpToId(&mut id));
    if is_id(&id) { id } else { Value::Null }
}

/// Returns the id from the last bytes of a message, for the SDKs that write the id last.
pub fn salvage_last_id(tail: &[u8]) -> Value {
    const KEY: &[u8] = br#""id""#;
    let from_key = memchr::memmem::rfind(tail, KEY).and_then(|start| tail.get(start..));
    let members = [b"{", from_key.unwrap_or_default()].concat();
    // One nested in a result is followed by more than one closing bracket.
    match Tokens::new(&members).filter(|token| *token == Token::Close).count() {
        1 => salvage_id(&members),
        _ => Value::Null,
    }
}

fn is_id(id: &Value) -> bool {
    id.is_string() || id.is_i64()
}

impl Message {
    pub fn parse(bytes: &[u8], max_depth: usize) -> Result<Self, Fault> {
        let value = parse_strict(bytes, max_depth).map_err(|why| Fault::unreadable(why, bytes))?;
        let Json::Object(mut members) = value else {
            let message = "Send one JSON-RPC object. Batches are not accepted.";
            return Err(Fault::invalid(None, message));
        };
        let [version, id, method, params] =
            ["jsonrpc", "id", "method", "params"].map(|name| members.swap_remove(name));
        let id = id.as_ref().map(Json::to_value);
        if id.as_ref().is_some_and(|id| !is_id(id)) {
            return Err(Fault::invalid(None, "`id` must be a string or an integer."));
        }
        let invalid = |message| Fault::invalid(id.as_ref(), message);
        if version.as_ref().and_then(Json::as_str) != Some("2.0") {
            return Err(invalid(r#"`jsonrpc` must be "2.0"."#));
        }
        let Some(Json::String(method)) = method else {
            return Err(invalid("`method` must be a string."));
        };
        let params = match params {
            None | Some(Json::Null) => None,
            Some(Json::Object(params)) => Some(params),
            Some(_) => return Err(invalid("`params` must be an object.")),
        };
        if !members.is_empty() {
            return Err(invalid("A request has only `jsonrpc`, `id`, `method` and `params`."));
        }
        Ok(Self { id, method, params })
    }

    pub fn param(&self, name: &str) -> Option<&Json> {
        self.params.as_ref()?.get(name)
    }

    pub fn meta(&self, key: &str) -> Option<&Json> {
        self.param("_meta")?.get(key)
    }

    /// Returns the message on one line, rebuilt from the members that were checked.
    pub fn into_text(self) -> String {
        serde_json::to_string(&self).unwrap_or_default()
    }
}

/// Returns a JSON-RPC error whose whole `data` is our error shape.
pub fn error_response(id: &Value, number: i64, shape: &Value) -> Value {
    let message = shape.pointer("/error/message").and_then(Value::as_str).unwrap_or("Refused.");
    let error = json!({ "code": number, "message": message, "data": shape });
    json!({ "jsonrpc": "2.0", "id": id, "error": error })
}
