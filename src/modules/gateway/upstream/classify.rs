//! Telling what one message from a server is. It is slow for a large one, and touches no state.

use serde_json::json;

use super::connection::Reply;
use crate::protocol::{Json, JsonBuf, Members, object};

const MAX_NOTIFICATION: usize = 64 << 10;
/// A request for sampling may hold a picture.
const MAX_REQUEST: usize = 4 << 20;

pub enum Classified {
    /// The answer to the request with this id. It is `None` if it nests too deep.
    Answer(Option<u64>, Option<Reply>),
    /// A request or a notification, whose members are distinct.
    Call(JsonBuf),
    Unreadable(Vec<u8>),
}

pub fn classify(bytes: Vec<u8>, max_depth: usize) -> Classified {
    let text = String::from_utf8(bytes).map_err(|error| error.into_bytes());
    let parse = |text| JsonBuf::parse_with_depth(text).map_err(String::into_bytes);
    let (whole, depth) = match text.and_then(parse) {
        Ok(parsed) => parsed,
        Err(bytes) => return Classified::Unreadable(bytes),
    };
    // Version 2025-03-26 has batches, and some of its servers put even one answer in a list.
    let only_item =
        whole.json().items().and_then(|mut all| all.next().filter(|_| all.next().is_none()));
    let whole = match only_item.map(|item| whole.place_of(item)) {
        Some(place) => whole.cut(place),
        None => whole,
    };
    let unreadable = |whole: JsonBuf| Classified::Unreadable(whole.between("", "").into_bytes());
    let is_rpc = |it: &Members<'_>| it.get("jsonrpc").and_then(Json::as_str) == Some("2.0".into());
    let Some(message) = Members::of(whole.json()).filter(is_rpc) else { return unreadable(whole) };
    let is_absent = |value: Option<Json<'_>>| value.is_none_or(Json::is_null);
    let (reply, json): (fn(JsonBuf) -> Reply, _) =
        match (message.string("method"), message.get("result"), message.get("error")) {
            (Some(_), None, None) => return Classified::Call(small_members(message)),
            (None, Some(result), error) if is_absent(error) => (Reply::Result, result),
            (None, result, Some(error)) if is_absent(result) => (Reply::Error, error),
            _ => return unreadable(whole),
        };
    let (id, place) = (message.get("id").and_then(our_id), whole.place_of(json));
    Classified::Answer(id, (depth <= max_depth).then(|| reply(whole.cut(place))))
}

/// Reads a number that we gave out. Some servers send it back as `"1"` or `1.0`.
pub fn our_id(id: Json<'_>) -> Option<u64> {
    let text = id.text().trim_matches('"');
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

/// Keeps the members that are read. One that is too large becomes `false`, which nothing takes.
fn small_members(call: Members<'_>) -> JsonBuf {
    let limit = if call.get("id").is_some() { MAX_REQUEST } else { MAX_NOTIFICATION };
    let small = |it: Json<'_>| {
        if it.text().len() <= limit { it.into() } else { JsonBuf::from(json!(false)) }
    };
    object(
        ["id", "method", "params"]
            .into_iter()
            .filter_map(|name| Some((name, small(call.get(name)?)))),
    )
    .into()
}
