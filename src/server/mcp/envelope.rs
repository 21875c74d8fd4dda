//! Which protocol version a request is of, and whether its headers agree with its body.

use http::{HeaderMap, HeaderName};
use serde_json::{Value, json};

use crate::domain::text::mask_secrets;
use crate::domain::{Code, Refusal};
use crate::protocol::mcp::{
    self, HANDSHAKE_VERSIONS, METHOD_HEADER, NAME_HEADER, ProtocolVersion, STATELESS_VERSION,
    VERSION_HEADER, meta,
};
use crate::protocol::number::{HEADER_MISMATCH, INVALID_PARAMS, UNSUPPORTED_VERSION};
use crate::protocol::{Fault, Json, Message};

/// A fault, and the `data` that the protocol prescribes for it in place of our error shape.
pub(super) type Mismatch = Box<(Fault, Option<Value>)>;

fn header_mismatch() -> Refusal {
    Refusal::invalid("MCP-Protocol-Version, Mcp-Method and Mcp-Name must agree with the body.")
}

/// Headers are only compared. Everything is decided from the body.
pub(super) fn version_of(
    headers: &HeaderMap,
    message: &Message,
) -> Result<ProtocolVersion, Mismatch> {
    let id = || message.id.clone().unwrap_or_default();
    let fault = |number, refusal, data| Box::new((Fault { number, id: id(), refusal }, data));
    let says = |name: HeaderName, wanted: &str| {
        let values: Vec<_> = headers.get_all(name).iter().map(mcp::decode_header).collect();
        values == [Some(wanted.to_owned())]
    };
    let given = message.meta();
    let declared = given.string(meta::VERSION);
    if declared.as_ref().is_some_and(|version| !says(VERSION_HEADER, version)) {
        return Err(fault(HEADER_MISMATCH, header_mismatch(), None));
    }
    let in_header = headers.get(VERSION_HEADER).map(|value| value.to_str().unwrap_or_default());
    match in_header.filter(|_| declared.is_some() || message.method != "initialize") {
        Some(STATELESS_VERSION) => {}
        Some(version) if !HANDSHAKE_VERSIONS.contains(&version) => {
            let data =
                json!({ "supported": mcp::all_versions(), "requested": mask_secrets(version) });
            let refusal =
                Refusal::new(Code::Unsupported, "Use a protocol version from `supported`.");
            return Err(fault(UNSUPPORTED_VERSION, refusal, Some(data)));
        }
        _ => return Ok(ProtocolVersion::Handshake),
    }
    if declared.is_none() || !given.get(meta::CAPABILITIES).is_some_and(Json::is_object) {
        let refusal = Refusal::invalid(
            "`_meta` must hold the protocol version and the client's capabilities.",
        );
        return Err(fault(INVALID_PARAMS, refusal, None));
    }
    let name = mcp::named(&message.method, message.params());
    match says(METHOD_HEADER, &message.method) && name.is_none_or(|name| says(NAME_HEADER, &name)) {
        true => Ok(ProtocolVersion::Stateless),
        false => Err(fault(HEADER_MISMATCH, header_mismatch(), None)),
    }
}
