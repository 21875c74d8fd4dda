//! Plain HTTP and MCP, for requests that a well-behaved client would never make.

use std::process::Stdio;

use http::HeaderMap;
use http_body_util::BodyExt;
use keystile::domain::Address;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::connection::Connection;
use super::in_time;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Handshake,
    Stateless,
}

pub const PROTOCOLS: [Protocol; 2] = [Protocol::Handshake, Protocol::Stateless];

impl Protocol {
    pub fn version(self) -> &'static str {
        match self {
            Self::Handshake => "2025-11-25",
            Self::Stateless => "2026-07-28",
        }
    }

    pub fn message(self, id: u64, method: &str, mut params: Value) -> Value {
        if self == Self::Stateless {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = self.version().into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
    }
}

pub fn send_params(arguments: Value) -> Value {
    json!({ "name": "send_message", "arguments": arguments })
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Reply {
    /// The status, and the code in a body of our error shape.
    pub fn refusal(&self) -> (u16, &str) {
        (self.status, code(&self.json))
    }
}

/// The code of an error in our shape, having checked the shape.
#[track_caller]
pub fn code(answer: &Value) -> &str {
    let error = &answer["error"];
    assert!(error["message"].is_string() && error["retryable"].is_boolean(), "{answer}");
    error["code"].as_str().unwrap()
}

/// The code of an error of ours, whether it came as a body, a JSON-RPC error or a tool's result.
pub fn error_code(answer: &Value) -> Option<String> {
    let text = answer["result"]["content"][0]["text"].as_str();
    let in_result = text.filter(|_| answer["result"]["isError"] == true);
    let in_result: Value = in_result.and_then(|text| text.parse().ok()).unwrap_or_default();
    let shapes = [answer, &answer["error"]["data"], &in_result];
    shapes.into_iter().find_map(|shape| Some(shape["error"]["code"].as_str()?.to_owned()))
}

pub async fn request(
    address: &Address,
    method: &str,
    route: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Reply {
    let start = http::Request::builder().method(method).uri(route);
    let request =
        headers.iter().fold(start, |request, (name, value)| request.header(*name, *value));
    let request = request.body(body.to_owned()).unwrap();
    let mut connection = Connection::open(address).await.unwrap();
    let (head, body) = in_time(connection.send(request)).await.unwrap().into_parts();
    let body = in_time(body.collect()).await.unwrap().to_bytes();
    let text = String::from_utf8(body.to_vec()).unwrap();
    let json = serde_json::from_str(&text).unwrap_or_default();
    Reply { status: head.status.as_u16(), headers: head.headers, text, json }
}

#[derive(Clone)]
pub struct Client {
    pub address: Address,
    pub token: String,
}

impl Client {
    pub fn with_token(&self, token: &str) -> Self {
        Self { address: self.address.clone(), token: token.trim().to_owned() }
    }

    /// `extra` headers replace the usual ones of the same name.
    pub async fn http(
        &self,
        method: &str,
        route: &str,
        extra: &[(&str, &str)],
        body: &str,
    ) -> Reply {
        let bearer = format!("Bearer {}", self.token);
        let mut headers = vec![
            ("host", "localhost"),
            ("authorization", &bearer),
            ("content-type", "application/json"),
        ];
        headers.retain(|(name, _)| extra.iter().all(|(replaced, _)| replaced != name));
        request(&self.address, method, route, &[&headers, extra].concat(), body).await
    }

    pub async fn session(&self) -> Reply {
        self.http("GET", "/v1/session", &[], "").await
    }

    pub async fn mcp(&self, protocol: Protocol, method: &str, params: Value) -> Reply {
        let mut headers = vec![("mcp-protocol-version", protocol.version())];
        if protocol == Protocol::Stateless {
            headers.push(("mcp-method", method));
            headers.extend(params["name"].as_str().map(|name| ("mcp-name", name)));
        }
        let body = protocol.message(1, method, params.clone()).to_string();
        self.http("POST", "/mcp/buzz", &headers, &body).await
    }

    /// A tool's `structuredContent`, having checked that the rest agrees with it.
    pub async fn call_in(&self, protocol: Protocol, tool: &str, arguments: Value) -> Value {
        let reply =
            self.mcp(protocol, "tools/call", json!({ "name": tool, "arguments": arguments })).await;
        let (result, text) = (&reply.json["result"], &reply.text);
        let content = &result["structuredContent"];
        assert_eq!(result["isError"], content.get("error").is_some(), "{text}");
        let as_text: Value =
            serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        assert_eq!(&as_text, content);
        as_text
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.call_in(Protocol::Handshake, tool, arguments).await
    }

    pub async fn send_in(&self, protocol: Protocol, arguments: Value) -> Value {
        self.call_in(protocol, "send_message", arguments).await
    }

    pub async fn send(&self, arguments: Value) -> Value {
        self.send_in(Protocol::Handshake, arguments).await
    }

    pub async fn say(&self, content: &str) -> Value {
        self.send(json!({ "content": content })).await
    }

    /// Sends, checks that it was accepted, and gives the event's id.
    pub async fn post(&self, arguments: Value) -> String {
        let result = self.send(arguments).await;
        assert_eq!(result["accepted"], true, "{result}");
        result["event_id"].as_str().unwrap().to_owned()
    }
}

/// Completes `keystile run … --` with an agent that lasts until its input is closed, and starts it.
/// Returns the process, and a client that has the agent's token.
pub async fn start_idle_agent(mut run: Command) -> (Child, Client) {
    run.args(["sh", "-c", "echo $KEYSTILE_URL $KEYSTILE_TOKEN; exec cat"]);
    let mut child = run.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let line = in_time(lines.next_line()).await.unwrap().unwrap();
    let (address, token) = line.trim_start_matches("http://").split_once(' ').unwrap();
    let client = Client { address: address.parse().unwrap(), token: token.into() };
    (child, client)
}
