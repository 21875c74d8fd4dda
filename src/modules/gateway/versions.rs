//! What a client's protocol version requires of an answer, whichever version the server has.

use super::upstream::{Description, failed, unreadable};
use crate::domain::{Code, Refusal};
use crate::protocol::mcp::{
    HANDSHAKE_VERSIONS, NEWEST_HANDSHAKE, ProtocolVersion, all_versions, meta,
};
use crate::protocol::number::{
    ELICITATION_REQUIRED, HEADER_MISMATCH, INVALID_PARAMS, RESOURCE_NOT_FOUND, UNSUPPORTED_VERSION,
};
use crate::protocol::raw::Members;
use crate::protocol::{Json, Object, object};

/// Tasks, experiments and extensions are left out, since we cannot police them.
const CARRIED: [&str; 5] = ["tools", "resources", "prompts", "completions", "logging"];

/// Returns the result of `initialize` in the version asked for, or else that of `server/discover`.
pub fn describe(server: &Description, target: &str, asked: Option<&str>) -> String {
    let mut capabilities = server.capabilities.clone();
    capabilities.retain(|name, _| CARRIED.contains(&name.as_str()));
    let unnamed = || object([("name", target.into()), ("version", "unknown".into())]).into();
    let identity = server.identity.clone().unwrap_or_else(unnamed);
    let mut result: Object = match asked {
        Some(asked) => {
            let asked = if HANDSHAKE_VERSIONS.contains(&asked) { asked } else { NEWEST_HANDSHAKE };
            object([
                ("protocolVersion", asked.min(server.version).into()),
                ("capabilities", capabilities.into()),
                ("serverInfo", identity),
            ])
        }
        None => object([
            ("supportedVersions", serde_json::json!(all_versions()).into()),
            ("capabilities", capabilities.into()),
            ("resultType", "complete".into()),
            ("ttlMs", 0.into()),
            ("cacheScope", "private".into()),
            ("_meta", object([(meta::SERVER_INFO, identity)]).into()),
        ]),
    };
    result.extend(server.instructions.clone().map(|text| ("instructions".into(), text)));
    Json::Object(result).to_string()
}

pub fn make_stateless(result: &mut Members<'_>, server: &Description, is_cacheable: bool) {
    result.set("resultType", r#""complete""#);
    if is_cacheable {
        // What a session is given depends on its token, so no cache may share it.
        result.set("cacheScope", r#""private""#);
        if result.get("ttlMs").is_none() {
            result.set("ttlMs", "0");
        }
    }
    if let Some(identity) = &server.identity {
        let mut envelope = result.get("_meta").and_then(Members::parse).unwrap_or_default();
        envelope.set(meta::SERVER_INFO, identity.to_string());
        result.set("_meta", envelope.to_json());
    }
}

pub fn wants_input() -> Refusal {
    let message = "The server wants sampling, elicitation or roots for this, which are not carried. \
        Do it another way.";
    Refusal::new(Code::Unsupported, message)
}

/// Returns a server's error as the client gets it, and its number.
pub fn error(text: &str, protocol: ProtocolVersion) -> Result<(String, i64), Refusal> {
    let mut error = Members::parse(text).ok_or_else(unreadable)?;
    let number = error.get("code").and_then(|code| code.parse().ok()).ok_or_else(unreadable)?;
    let number = match number {
        ELICITATION_REQUIRED => return Err(wants_input()),
        HEADER_MISMATCH | UNSUPPORTED_VERSION => {
            let message =
                "The server refused the sidecar's headers or version. Tell your operator.";
            return Err(failed(message));
        }
        RESOURCE_NOT_FOUND if protocol == ProtocolVersion::Stateless => INVALID_PARAMS,
        number => number,
    };
    error.set("code", number.to_string());
    Ok((error.to_json(), number))
}
