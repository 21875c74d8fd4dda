//! MCP's revisions, and the names and headers that its clients and servers share.

use std::borrow::Cow;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderName, HeaderValue};

use super::Json;

/// The versions that begin with `initialize`, oldest first. Their names sort in the same order.
pub const HANDSHAKE_VERSIONS: [&str; 4] =
    ["2024-11-05", "2025-03-26", "2025-06-18", NEWEST_HANDSHAKE];
pub const NEWEST_HANDSHAKE: &str = "2025-11-25";
pub const STATELESS_VERSION: &str = "2026-07-28";

pub const CANCELLED: &str = "notifications/cancelled";
pub const INITIALIZED: &str = "notifications/initialized";
pub const ROOTS_CHANGED: &str = "notifications/roots/list_changed";
/// Ours: its `params` are a client's whole response to a request whose id has this prefix.
pub const RESPONSE: &str = "notifications/keystile/response";
pub const OUR_ID_PREFIX: &str = "keystile-";

/// Keys of `_meta` in the stateless protocol version.
pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
}

pub const VERSION_HEADER: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD_HEADER: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME_HEADER: HeaderName = HeaderName::from_static("mcp-name");
pub const SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
/// Ours: the request came over stdio, where no argument is repeated in a header.
pub const BRIDGED_HEADER: HeaderName = HeaderName::from_static("keystile-bridged");

pub const EVENT_STREAM: &str = "text/event-stream";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolVersion {
    Handshake,
    Stateless,
}

pub fn all_versions() -> Vec<&'static str> {
    [STATELESS_VERSION].into_iter().chain(HANDSHAKE_VERSIONS.into_iter().rev()).collect()
}

/// Returns what the `Mcp-Name` header repeats, for the methods that have one.
pub fn named<'p>(method: &str, params: Json<'p>) -> Option<Cow<'p, str>> {
    let member = match method {
        "tools/call" | "prompts/get" => "name",
        "resources/read" => "uri",
        _ => return None,
    };
    params.string(member)
}

pub fn encode_header(text: &str) -> Option<HeaderValue> {
    match text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.starts_with("=?") {
        true => text.parse().ok(),
        false => format!("=?base64?{}?=", STANDARD.encode(text)).parse().ok(),
    }
}

pub fn decode_header(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    match text.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.to_owned()),
    }
}

/// Whether a `Content-Type`, or one of the choices in an `Accept`, is this media type.
pub fn names_media_type(value: Option<&HeaderValue>, wanted: &str) -> bool {
    let mut choices = value.and_then(|value| value.to_str().ok()).unwrap_or_default().split(',');
    choices.any(|one| one.split(';').next().is_some_and(|t| t.trim().eq_ignore_ascii_case(wanted)))
}
