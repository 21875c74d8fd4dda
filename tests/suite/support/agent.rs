//! A client of a server behind the gateway that can read streams, and send what no library would.

use keystile::protocol::http::Messages;
use serde_json::{Value, json};

use super::client::{Client, Protocol, Reply, code};
use super::connection::Connection;
use super::in_time;
use super::sidecar::Sidecar;

#[derive(Clone)]
pub struct Agent {
    pub client: Client,
    pub protocol: Protocol,
    pub route: &'static str,
    /// Its `Mcp-Session-Id`.
    pub label: Option<&'static str>,
}

pub struct Stream {
    messages: Messages,
    _connection: Connection,
}

impl Stream {
    /// Null once it has ended.
    pub async fn next(&mut self) -> Value {
        let bytes = in_time(self.messages.next()).await.unwrap();
        bytes.map_or(Value::Null, |bytes| serde_json::from_slice(&bytes).unwrap())
    }
}

/// The code of a refusal of ours, as a JSON-RPC error or as a tool's result.
#[track_caller]
pub fn refusal(answer: &Value) -> String {
    if answer["result"]["isError"] != true {
        return code(&answer["error"]["data"]).to_owned();
    }
    assert_eq!(answer["result"].get("structuredContent"), None);
    code(&serde_json::from_str(text_of(answer)).unwrap()).to_owned()
}

#[track_caller]
pub fn text_of(answer: &Value) -> &str {
    answer["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{answer}"))
}

pub fn call(tool: &str, arguments: Value) -> Value {
    json!({ "name": tool, "arguments": arguments })
}

impl Agent {
    pub fn of(sidecar: &Sidecar, protocol: Protocol) -> Self {
        Self { client: sidecar.agent.clone(), protocol, route: "/mcp/s", label: None }
    }

    pub fn in_protocol(&self, protocol: Protocol) -> Self {
        Self { protocol, ..self.clone() }
    }

    pub fn labelled(&self, label: &'static str) -> Self {
        Self { label: Some(label), ..self.clone() }
    }

    fn headers<'a>(&self, message: &'a Value) -> Vec<(&'static str, &'a str)> {
        let mut headers = vec![("mcp-protocol-version", self.protocol.version())];
        headers.extend(self.label.map(|label| ("mcp-session-id", label)));
        if self.protocol == Protocol::Stateless {
            let params = &message["params"];
            headers.extend(message["method"].as_str().map(|method| ("mcp-method", method)));
            headers.extend(
                params["name"].as_str().or(params["uri"].as_str()).map(|name| ("mcp-name", name)),
            );
        }
        headers
    }

    /// Sends a request after `edit` has changed its text.
    pub async fn edited(
        &self,
        method: &str,
        params: Value,
        extra: &[(&str, &str)],
        edit: impl FnOnce(String) -> String,
    ) -> Reply {
        let message = self.protocol.message(1, method, params);
        let mut headers: Vec<(&str, &str)> = self.headers(&message);
        headers.retain(|(name, _)| extra.iter().all(|(replaced, _)| replaced != name));
        self.client
            .http("POST", self.route, &[&headers, extra].concat(), &edit(message.to_string()))
            .await
    }

    pub async fn ask(&self, method: &str, params: Value) -> Value {
        self.edited(method, params, &[], |text| text).await.json
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.ask("tools/call", call(tool, arguments)).await
    }

    pub async fn read(&self, uri: &str) -> Value {
        self.ask("resources/read", json!({ "uri": uri })).await
    }

    /// One member of each item of a list.
    pub async fn list(&self, method: &str, member: &str, key: &str) -> Vec<Value> {
        let answer = self.ask(method, json!({})).await;
        let items = answer["result"][member].as_array().unwrap_or_else(|| panic!("{answer}"));
        items.iter().map(|item| item[key].clone()).collect()
    }

    pub async fn cancel(&self, id: Value) {
        let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } });
        let reply =
            self.client.http("POST", self.route, &self.headers(&cancel), &cancel.to_string()).await;
        assert_eq!(reply.status, 202);
    }

    /// A request that goes on in the background. Aborting it hangs up.
    pub fn start(&self, id: u64, method: &str, params: Value) -> tokio::task::JoinHandle<Stream> {
        let (agent, message) = (self.clone(), self.protocol.message(id, method, params));
        tokio::spawn(async move { agent.open("POST", &message).await })
    }

    /// The stream on which this protocol's clients hear of changes to the tools and to these resources.
    pub async fn listen(&self, uris: &[&str]) -> Stream {
        if self.protocol == Protocol::Handshake {
            for uri in uris {
                assert_eq!(
                    self.ask("resources/subscribe", json!({ "uri": uri })).await["result"],
                    json!({})
                );
            }
            return self.open("GET", &Value::Null).await;
        }
        let filter = json!({ "toolsListChanged": true, "resourceSubscriptions": uris });
        let mut stream = self
            .start(77, "subscriptions/listen", json!({ "notifications": filter }))
            .await
            .unwrap();
        assert_eq!(stream.next().await["method"], "notifications/subscriptions/acknowledged");
        stream
    }

    async fn open(&self, method: &str, message: &Value) -> Stream {
        let start =
            http::Request::builder().method(method).uri(self.route).header("host", "localhost");
        let start = start.header("authorization", format!("Bearer {}", self.client.token));
        let start = start.header("content-type", "application/json");
        let start = start.header("accept", "application/json, text/event-stream");
        let request =
            self.headers(message).into_iter().fold(start, |all, (name, v)| all.header(name, v));
        let body = if message.is_null() { String::new() } else { message.to_string() };
        let mut connection = Connection::open(&self.client.address).await.unwrap();
        let response = in_time(connection.send(request.body(body).unwrap())).await.unwrap();
        Stream { messages: Messages::of(response, 1 << 30), _connection: connection }
    }
}
