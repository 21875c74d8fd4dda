//! An MCP client on one connection that is kept open.

use std::io;

use bytes::Bytes;
use http::{HeaderValue, Request};
use http_body_util::BodyExt;
use keystile::domain::Address;
use serde_json::{Value, json};

use crate::connection::Connection;

const VERSION: &str = "2025-06-18";

pub struct Client {
    connection: Connection,
    host: String,
    bearer: String,
    session: Option<HeaderValue>,
    pub last_id: u64,
}

impl Client {
    pub async fn connect(address: &Address, token: &str) -> io::Result<Self> {
        let connection = Connection::open(address).await?;
        Ok(Self {
            connection,
            host: address.to_string(),
            bearer: format!("Bearer {token}"),
            session: None,
            last_id: 0,
        })
    }

    pub async fn greet(&mut self, route: &str) {
        let params = json!({ "protocolVersion": VERSION, "capabilities": {}, "clientInfo": { "name": "bench", "version": "1" } });
        assert!(self.ask(route, "initialize", &params).await["result"].is_object());
        self.send(
            "POST",
            route,
            r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.into(),
        )
        .await
        .unwrap();
    }

    pub async fn send(&mut self, method: &str, route: &str, body: String) -> io::Result<Bytes> {
        let mut request = Request::builder()
            .method(method)
            .uri(route)
            .header("host", &self.host)
            .header("authorization", &self.bearer)
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", VERSION);
        if let Some(session) = &self.session {
            request = request.header("mcp-session-id", session);
        }
        let (mut head, body) =
            self.connection.send(request.body(body).unwrap()).await?.into_parts();
        self.session = self.session.take().or(head.headers.remove("mcp-session-id"));
        Ok(body.collect().await.map_err(io::Error::other)?.to_bytes())
    }

    /// The whole body, which may be a stream of events.
    pub async fn request(&mut self, route: &str, method: &str, params: &Value) -> Bytes {
        self.last_id += 1;
        let message = format!(
            r#"{{"jsonrpc":"2.0","id":{},"method":"{method}","params":{params}}}"#,
            self.last_id
        );
        self.send("POST", route, message).await.unwrap()
    }

    pub async fn ask(&mut self, route: &str, method: &str, params: &Value) -> Value {
        message_in(&self.request(route, method, params).await)
    }
}

pub fn message_in(body: &[u8]) -> Value {
    let text = str::from_utf8(body).unwrap();
    let json = text.lines().rev().find_map(|line| line.strip_prefix("data:")).unwrap_or(text);
    serde_json::from_str(json).unwrap_or_else(|_| panic!("no message in {text:.300}"))
}

pub fn call(tool: &str, arguments: Value) -> Value {
    json!({ "name": tool, "arguments": arguments })
}
