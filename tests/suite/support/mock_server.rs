//! A mock MCP server that runs inside the test, as a child's other end or over HTTP.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{Method, StatusCode};
use keystile::domain::Address;
use keystile::os::net::{Access, Listener, Stream};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::actor::Actor;
use super::client::Protocol;
use super::eventually;

/// `tests/peers/pipe.rs`, compiled.
pub static PIPE: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/pipe.rs");
    let mut rustc = std::process::Command::new("rustc");
    rustc.args(["--edition", "2024", source, "--out-dir"]).arg(folder.path());
    assert!(rustc.status().unwrap().success());
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pipe");
    std::fs::rename(folder.path().join("pipe"), &program).unwrap();
    program
});

#[derive(Clone, Debug)]
pub struct Received {
    /// Which child, or which HTTP exchange, in the order that they came.
    pub by: usize,
    pub text: String,
    pub json: Value,
}

pub struct Script {
    pub protocol: Protocol,
    pub identity: Value,
    pub instructions: String,
    pub tools: Vec<Value>,
    pub page_size: usize,
    pub received: Vec<Received>,
    pub pids: Vec<u32>,
    /// Each child's `LBA_CAPTURE_ROOT`.
    pub capture_roots: Vec<String>,
    /// Answers in place of the usual server.
    pub actor: Option<Actor>,
    pub heads: Vec<Parts>,
    /// Replaces the next HTTP response.
    pub response: Option<Response>,
    /// Answers the next GET.
    pub stream_refusal: Option<http::StatusCode>,
    outputs: Vec<Option<UnboundedSender<String>>>,
    planned: VecDeque<(String, Vec<String>)>,
}

pub fn tool(name: &str) -> Value {
    let properties = json!({ "path": { "type": "string" } });
    json!({ "name": name, "description": "Does it.", "inputSchema": { "type": "object", "properties": properties } })
}

/// The answer to the request in hand.
pub fn result(result: impl std::fmt::Display) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{result}}}"#)
}

pub fn notification(name: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "method": format!("notifications/{name}"), "params": params })
        .to_string()
}

impl Script {
    /// The lines to send for a message.
    pub fn receive(&mut self, by: usize, text: &str) -> Vec<String> {
        let json: Value = serde_json::from_str(text).unwrap();
        self.received.push(Received { by, text: text.into(), json: json.clone() });
        let Some((method, id)) = json["method"].as_str().zip(json.get("id")) else {
            return Vec::new();
        };
        let lines = match self.planned.iter().position(|(planned, _)| planned == method) {
            Some(place) => self.planned.remove(place).unwrap().1,
            None => match &mut self.actor {
                Some(actor) => return actor.answer(text).iter().map(Value::to_string).collect(),
                None => vec![self.usual_answer(method, id, &json["params"])],
            },
        };
        lines.iter().map(|line| line.replace("$ID", &id.to_string())).collect()
    }

    fn usual_answer(&self, method: &str, id: &Value, params: &Value) -> String {
        let capabilities = json!({
            "tools": { "listChanged": true }, "prompts": {}, "resources": { "subscribe": true },
            "completions": {}, "logging": {}, "tasks": {}, "experimental": {}, "extensions": {},
        });
        let named = |key: &str, names: &[&str]| -> Vec<Value> {
            names.iter().map(|name| json!({ "name": "n", key: name })).collect()
        };
        result(match (method, self.protocol) {
            ("initialize", Protocol::Handshake) => json!({
                "protocolVersion": "2025-06-18", "capabilities": capabilities,
                "serverInfo": self.identity, "instructions": self.instructions,
            }),
            ("server/discover", Protocol::Stateless) => json!({
                "supportedVersions": ["2026-07-28"], "capabilities": capabilities, "instructions": self.instructions,
                "_meta": { "io.modelcontextprotocol/serverInfo": self.identity },
            }),
            ("subscriptions/listen", Protocol::Stateless) => {
                let meta = json!({ "io.modelcontextprotocol/subscriptionId": id });
                return notification("subscriptions/acknowledged", json!({ "_meta": meta }));
            }
            (
                "resources/subscribe" | "resources/unsubscribe" | "logging/setLevel",
                Protocol::Handshake,
            ) => json!({}),
            ("tools/list", _) => {
                let page: usize =
                    params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
                let pages: Vec<_> = self.tools.chunks(self.page_size).collect();
                let next = (page + 1 < pages.len()).then(|| (page + 1).to_string());
                json!({ "tools": pages[page], "nextCursor": next, "cacheScope": "public" })
            }
            ("tools/call", _) => {
                json!({ "content": [{ "type": "text", "text": params["arguments"].to_string() }] })
            }
            ("prompts/list", _) => json!({ "prompts": named("name", &["greet", "hidden"]) }),
            ("prompts/get", _) => json!({ "messages": [] }),
            ("resources/list", _) => json!({
                "resources": named("uri", &["notes://mine/page/1", "notes://theirs/page/1", "notes://mine/page/x"]),
            }),
            ("resources/templates/list", _) => json!({
                "resourceTemplates": named("uriTemplate", &["notes://{book}/page/{n}", "notes://{book}", "keys://{+name}"]),
            }),
            ("resources/read", _) => {
                json!({ "contents": [{ "uri": params["uri"], "text": "a page" }] })
            }
            ("completion/complete", _) => {
                json!({ "completion": { "values": ["mine", "theirs"], "total": 2 } })
            }
            _ => {
                return r#"{"jsonrpc":"2.0","id":$ID,"error":{"code":-32601,"message":"no"}}"#
                    .into();
            }
        })
    }
}

#[derive(Clone)]
pub struct MockServer(Arc<Mutex<Script>>);

impl MockServer {
    pub fn new(protocol: Protocol) -> Self {
        let (received, pids, heads, response, outputs, planned) = Default::default();
        let (identity, instructions) =
            (json!({ "name": "mock", "version": "1.2" }), "Be kind.".into());
        let tools = ["echo", "read", "delete"].map(tool).into();
        let script = Script {
            protocol,
            identity,
            instructions,
            tools,
            page_size: 100,
            received,
            pids,
            capture_roots: Vec::new(),
            actor: None,
            heads,
            response,
            stream_refusal: None,
            outputs,
            planned,
        };
        Self(Arc::new(Mutex::new(script)))
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut Script) -> T) -> T {
        change(&mut self.0.lock().unwrap())
    }

    /// Answers the next request of this method with these lines, in which `$ID` is its id.
    pub fn plan(&self, method: &str, lines: &[&str]) {
        self.with(|script| {
            script.planned.push_back((method.into(), lines.iter().map(|l| (*l).into()).collect()))
        });
    }

    pub fn received(&self, method: &str) -> Vec<Received> {
        self.with(|script| {
            script.received.iter().filter(|one| one.json["method"] == method).cloned().collect()
        })
    }

    /// The `count`th request of this method, once it has come.
    pub async fn until_received(&self, method: &str, count: usize) -> Received {
        eventually(&format!("{method} arrives"), async || self.received(method).len() >= count)
            .await;
        self.received(method).remove(count - 1)
    }

    pub fn send_bytes(&self, by: usize, text: String) {
        self.with(|script| script.outputs[by].as_ref().unwrap().send(text).unwrap());
    }

    /// Sends a line where the request came from.
    pub fn tell(&self, asker: &Received, line: &str) {
        self.send_bytes(asker.by, line.replace("$ID", &asker.json["id"].to_string()) + "\n");
    }

    /// Makes a child exit, or ends a response.
    pub fn hang_up(&self, by: usize) {
        self.with(|script| script.outputs[by] = None);
    }

    pub fn is_closed(&self, by: usize) -> bool {
        self.with(|script| script.outputs[by].as_ref().unwrap().is_closed())
    }

    pub fn accept_children(&self, socket: &Path) {
        let (listener, mock) = (UnixListener::bind(socket).unwrap(), self.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(mock.clone().play_child(Box::new(stream)));
            }
        });
    }

    /// For a child that has no Unix sockets. Gives the address.
    pub async fn accept_children_on_tcp(&self) -> String {
        let (listener, mock) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), self.clone());
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(mock.clone().play_child(Box::new(stream)));
            }
        });
        address
    }

    async fn play_child(self, stream: Stream) -> Option<()> {
        let (reader, mut writer) = tokio::io::split(stream);
        let (mut lines, (output, mut to_write)) =
            (BufReader::new(reader).lines(), unbounded_channel::<String>());
        let first = lines.next_line().await.ok()??;
        let (pid, capture_root) = first.split_once(' ').unwrap();
        let by = self.with(|script| {
            script.pids.push(pid.parse().unwrap());
            script.capture_roots.push(capture_root.into());
            script.outputs.push(Some(output));
            script.outputs.len() - 1
        });
        loop {
            let text = tokio::select! {
                text = to_write.recv() => text?,
                line = lines.next_line() => {
                    let line = line.ok()??;
                    self.with(|script| script.receive(by, &line)).into_iter().map(|line| line + "\n").collect()
                }
            };
            writer.write_all(text.as_bytes()).await.ok()?;
        }
    }

    /// Gives its URL.
    pub async fn serve_http(&self) -> String {
        let listener = Listener::bind(&Address::loopback(0), Access::Anyone).await.unwrap();
        let (url, mock) = (listener.address().unwrap().to_url() + "/mcp", self.clone());
        let router = axum::Router::new()
            .fallback(async move |head: Parts, body: String| mock.respond(head, &body));
        tokio::spawn(keystile::server::listener::serve(
            listener,
            router.into(),
            keystile::server::listener::Capacity::of(&Default::default()).agent,
            std::time::Duration::from_secs(10),
            Default::default(),
        ));
        url
    }

    fn respond(&self, head: Parts, body: &str) -> Response {
        let script = &mut *self.0.lock().unwrap();
        let (by, method, (output, mut to_write)) =
            (script.outputs.len(), head.method.clone(), unbounded_channel());
        script.outputs.push(Some(output.clone()));
        script.heads.push(head);
        let lines = if method == Method::POST { script.receive(by, body) } else { Vec::new() };
        if let Some(status) = script.stream_refusal.take_if(|_| method == Method::GET) {
            return status.into_response();
        }
        if let Some(response) = script.response.take_if(|_| body.contains("tools/call")) {
            return response;
        }
        let is_request = script.received.last().is_some_and(|one| {
            one.by == by && one.json["method"].is_string() && one.json.get("id").is_some()
        });
        if !is_request && method != Method::GET {
            return StatusCode::ACCEPTED.into_response();
        }
        let session =
            (script.protocol == Protocol::Handshake).then_some([("mcp-session-id", "theirs")]);
        if let [only] = lines.as_slice()
            && !only.contains("notifications/")
        {
            return (session, [("content-type", "application/json")], only.clone()).into_response();
        }
        lines.into_iter().for_each(|line| output.send(line + "\n").unwrap());
        let event = |line: String| Ok::<_, Infallible>(format!("data: {line}\n"));
        let events = futures_util::stream::poll_fn(move |context| {
            to_write.poll_recv(context).map(|line| line.map(event))
        });
        (session, [("content-type", "text/event-stream")], Body::from_stream(events))
            .into_response()
    }
}
