//! What a client's protocol version requires of an answer, whichever version the server has.

use serde_json::json;

use super::upstream::{Description, failed, unreadable};
use crate::domain::{Code, Refusal};
use crate::protocol::mcp::{
    HANDSHAKE_VERSIONS, NEWEST_HANDSHAKE, ProtocolVersion, all_versions, meta,
};
use crate::protocol::number::{
    HEADER_MISMATCH, INVALID_PARAMS, RESOURCE_NOT_FOUND, UNSUPPORTED_VERSION,
};
use crate::protocol::{Json, JsonBuf, Members, object};

/// Tasks, experiments and extensions are left out, since we cannot police them.
const CARRIED: [&str; 5] = ["tools", "resources", "prompts", "completions", "logging"];

/// Returns the result of `initialize` in the version asked for, or else that of `server/discover`.
pub fn describe(server: &Description, target: &str, asked: Option<&str>) -> JsonBuf {
    let mut capabilities = server.capabilities.json().to_object();
    capabilities.retain(|name, _| CARRIED.contains(&name.as_str()));
    let unnamed = || json!({ "name": target, "version": "unknown" }).into();
    let identity = server.identity.clone().unwrap_or_else(unnamed);
    let mut result = match asked {
        Some(asked) => {
            let asked = if HANDSHAKE_VERSIONS.contains(&asked) { asked } else { NEWEST_HANDSHAKE };
            let result = object([("protocolVersion", asked.min(server.version))]);
            result.with("capabilities", &capabilities).with("serverInfo", identity)
        }
        None => object([("supportedVersions", json!(all_versions()))])
            .with("capabilities", &capabilities)
            .with("resultType", "complete")
            .with("ttlMs", json!(0))
            .with("cacheScope", "private")
            .with("_meta", object([(meta::SERVER_INFO, identity)])),
    };
    server.instructions.iter().for_each(|text| result.set("instructions", text.json()));
    result.into()
}

pub fn make_stateless(result: &mut Members<'_>, server: &Description, is_cacheable: bool) {
    result.set("resultType", "complete");
    if is_cacheable {
        // What a session is given depends on its token, so no cache may share it.
        result.set("cacheScope", "private");
        if result.get("ttlMs").is_none() {
            result.set("ttlMs", json!(0));
        }
    }
    if let Some(identity) = &server.identity {
        let envelope = result.get("_meta").and_then(Members::of).unwrap_or_default();
        result.set("_meta", envelope.with(meta::SERVER_INFO, identity.json()).to_json());
    }
}

pub fn wants_input() -> Refusal {
    let message = "The server wants sampling, elicitation or roots for this, which are not carried. \
        Do it another way, or ask your operator about its `may_ask`.";
    Refusal::new(Code::Unsupported, message)
}

/// Returns a server's error as the client gets it, and its number.
pub fn error(json: Json<'_>, protocol: ProtocolVersion) -> Result<(JsonBuf, i64), Refusal> {
    let error = Members::of(json).ok_or_else(unreadable)?;
    let number =
        error.get("code").and_then(|code| code.text().parse().ok()).ok_or_else(unreadable)?;
    let number = match number {
        HEADER_MISMATCH | UNSUPPORTED_VERSION => {
            let message =
                "The server refused the sidecar's headers or version. Tell your operator.";
            return Err(failed(message));
        }
        RESOURCE_NOT_FOUND if protocol == ProtocolVersion::Stateless => INVALID_PARAMS,
        number => number,
    };
    Ok((error.with("code", json!(number)).into(), number))
}
