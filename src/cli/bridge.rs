//! One stdio MCP message as an HTTP request, in either protocol era.

use std::cell::RefCell;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::sidecar_client::SidecarClient;
use crate::domain::Refusal;
use crate::jsonrpc::number::REFUSED;
use crate::jsonrpc::{Message, error_response};

const VERSION_IN_META: &str = "io.modelcontextprotocol/protocolVersion";

pub struct Bridge {
    client: SidecarClient,
    route: String,
    /// The version that `initialize` settled on, in the handshake era.
    negotiated: RefCell<Option<String>>,
}

impl Bridge {
    pub fn new(client: SidecarClient, target: &str) -> Self {
        Self { client, route: format!("/mcp/{target}"), negotiated: RefCell::default() }
    }

    /// A request always gets an answer under its own id. A notification gets none.
    pub async fn forward(&self, message: Message) -> Option<Value> {
        let (id, is_handshake) = (message.id.clone(), message.method == "initialize");
        let headers = if is_handshake { HeaderMap::new() } else { self.headers(&message) };
        let answer = self.client.post(&self.route, headers, &message.into_json()).await;
        let id = id?;
        let mut answer = match answer {
            Ok(answer) => answer,
            Err(refusal) => return Some(refuse(&id, &refusal)),
        };
        if is_handshake {
            let version = answer.pointer("/result/protocolVersion").and_then(Value::as_str);
            self.negotiated.replace(version.map(str::to_owned));
        }
        match answer.as_object_mut().filter(|members| members.contains_key("jsonrpc")) {
            Some(members) => drop(members.insert("id".into(), id)),
            // The guard's refusals come as plain HTTP bodies.
            None => answer = error_response(&id, REFUSED, &answer),
        }
        Some(answer)
    }

    /// The stateless era wants parts of the body repeated in headers.
    fn headers(&self, message: &Message) -> HeaderMap {
        let negotiated = self.negotiated.borrow();
        let declared = message.param("_meta").and_then(|meta| meta.get(VERSION_IN_META)?.as_str());
        let name = message.param("name").or_else(|| message.param("uri")).and_then(Value::as_str);
        let values = [
            ("mcp-protocol-version", declared.or(negotiated.as_deref())),
            ("mcp-method", declared.map(|_| message.method.as_str())),
            ("mcp-name", declared.and(name)),
        ];
        let header = |(name, value): (&'static str, Option<&str>)| {
            Some((HeaderName::from_static(name), header_value(value?)?))
        };
        values.into_iter().filter_map(header).collect()
    }
}

fn header_value(text: &str) -> Option<HeaderValue> {
    match text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.starts_with("=?") {
        true => text.parse().ok(),
        false => format!("=?base64?{}?=", STANDARD.encode(text)).parse().ok(),
    }
}

pub(super) fn refuse(id: &Value, refusal: &Refusal) -> Value {
    error_response(id, REFUSED, &refusal.to_json())
}
