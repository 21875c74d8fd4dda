//! The JSON-RPC envelope.

use serde_json::{Value, json};

use super::mcp::{OUR_ID_PREFIX, RESPONSE};
use super::number::{INVALID_REQUEST, PARSE_ERROR};
use super::tokens::{Token, Tokens};
use super::{Json, JsonBuf, JsonError, parse_strict, quote};
use crate::domain::{Code, Refusal};

/// A request, or without an id a notification. The response to a request of ours is read as the
/// notification [`RESPONSE`], so that whatever carries messages needs no third kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub id: Option<Value>,
    pub method: String,
    /// It is an object.
    pub params: Option<JsonBuf>,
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
    unchecked(bytes).get("id").map(id_in).unwrap_or_default()
}

/// Whether the bytes look like a response, and not like a request or a notification.
pub fn is_response(bytes: &[u8]) -> bool {
    unchecked(bytes).members().any(|(name, _)| name == "result" || name == "error")
}

/// It may not be valid, so a search of it ends at the first thing that is not a member.
fn unchecked(bytes: &[u8]) -> Json<'_> {
    Json::of_valid(bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()).trim_ascii())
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

/// Returns the id, or null if it is neither a string nor an integer.
pub fn id_in(json: Json<'_>) -> Value {
    let id = if json.text().starts_with(['[', '{']) { Value::Null } else { json.to_value() };
    if id.is_string() || id.is_i64() { id } else { Value::Null }
}

impl Message {
    pub fn parse(bytes: &[u8], max_depth: usize) -> Result<Self, Fault> {
        let value = parse_strict(bytes, max_depth).map_err(|why| Fault::unreadable(why, bytes))?;
        if !value.json().is_object() {
            return Err(Fault::invalid(
                None,
                "Send one JSON-RPC object. Batches are not accepted.",
            ));
        }
        let [mut version, mut id, mut method, mut params, mut other] = [None; 5];
        for (name, member) in value.json().members() {
            *match &*name {
                "jsonrpc" => &mut version,
                "id" => &mut id,
                "method" => &mut method,
                "params" => &mut params,
                _ => &mut other,
            } = Some(member);
        }
        let id = id.map(id_in);
        if id == Some(Value::Null) {
            return Err(Fault::invalid(None, "`id` must be a string or an integer."));
        }
        let invalid = |message| Fault::invalid(id.as_ref(), message);
        if version.map(Json::text) != Some(r#""2.0""#) {
            return Err(invalid(r#"`jsonrpc` must be "2.0"."#));
        }
        if method.is_none()
            && id.as_ref().and_then(Value::as_str).is_some_and(|id| id.starts_with(OUR_ID_PREFIX))
        {
            return Ok(Self { id: None, method: RESPONSE.into(), params: Some(value) });
        }
        let method = method.and_then(Json::as_str).map(String::from);
        let method = method.ok_or_else(|| invalid("`method` must be a string."))?;
        if params.is_some_and(|params| !params.is_object() && !params.is_null()) {
            return Err(invalid("`params` must be an object."));
        } else if other.is_some() {
            return Err(invalid("A request has only `jsonrpc`, `id`, `method` and `params`."));
        }
        let place = params.filter(|params| params.is_object()).map(|it| value.place_of(it));
        Ok(Self { id, method, params: place.map(|place| value.cut(place)) })
    }

    pub fn params(&self) -> Json<'_> {
        self.params.as_ref().map_or(Json::EMPTY_OBJECT, JsonBuf::json)
    }

    pub fn meta(&self) -> Json<'_> {
        self.params().get("_meta").unwrap_or(Json::NULL)
    }

    /// Returns the message on one line, rebuilt from the members that were checked.
    pub fn into_text(self) -> String {
        let id = self.id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
        let start = [r#"{"jsonrpc":"2.0","#, &id, r#""method":"#, &quote(&self.method)].concat();
        match self.params {
            Some(params) => params.between(&(start + r#","params":"#), "}"),
            None => start + "}",
        }
    }
}

/// Returns a JSON-RPC error whose whole `data` is our error shape.
pub fn error_response(id: &Value, number: i64, shape: &Value) -> Value {
    let message = shape.pointer("/error/message").and_then(Value::as_str).unwrap_or("Refused.");
    let error = json!({ "code": number, "message": message, "data": shape });
    json!({ "jsonrpc": "2.0", "id": id, "error": error })
}
