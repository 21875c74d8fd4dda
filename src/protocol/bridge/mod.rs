//! Stdio MCP messages as HTTP requests, in any protocol version.

mod stdio;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderValue, Method};
use serde_json::Value;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::sidecar_client::{SidecarClient, unanswered};
use crate::domain::Refusal;
use crate::protocol::mcp::{
    self, BRIDGED_HEADER, METHOD_HEADER, NAME_HEADER, SESSION_HEADER, VERSION_HEADER, meta,
};
use crate::protocol::number::REFUSED;
use crate::protocol::{Json, Members, Message, error_response};

const LARGE_RESPONSE: u64 = 1 << 20;
const REOPEN_DELAY: Duration = Duration::from_secs(1);
const END_SESSION_TIMEOUT: Duration = Duration::from_secs(1);

/// A line for the client.
pub struct Output {
    pub text: String,
    _large_permit: Option<OwnedSemaphorePermit>,
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self { text, _large_permit: None }
    }
}

/// Carries a stdio client's messages to one target of a sidecar.
pub struct Bridge {
    client: SidecarClient,
    route: String,
    /// The version and the session id from `initialize`, in the protocol versions that have it.
    session_headers: RefCell<HeaderMap>,
    has_session: Notify,
    /// A large answer is read only once the last one is written, however slow the client.
    large_responses: Arc<Semaphore>,
}

impl Bridge {
    pub fn new(client: SidecarClient, target: &str) -> Self {
        let (session_headers, has_session) = Default::default();
        let (route, large_responses) = (format!("/mcp/{target}"), Arc::new(Semaphore::new(1)));
        Self { client, route, session_headers, has_session, large_responses }
    }

    /// Hands each notification to `emit`. A request then gets an answer under its own id.
    pub async fn forward(&self, message: Message, emit: impl AsyncFn(Output)) -> Option<Output> {
        let id = message.id.clone();
        let answer = self.exchange(message, emit).await;
        let id = id?;
        Some(match answer {
            Ok(answer) => Output { text: with_id(answer.text, &id), ..answer },
            Err(refusal) => refuse(&id, &refusal).into(),
        })
    }

    async fn exchange(
        &self,
        message: Message,
        emit: impl AsyncFn(Output),
    ) -> Result<Output, Refusal> {
        let is_handshake = message.method == "initialize";
        let headers = if is_handshake { HeaderMap::new() } else { self.headers(&message) };
        let mut response =
            self.client.send(Method::POST, &self.route, headers, message.into_text()).await?;
        let length =
            response.head.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let _large_permit = match length.is_some_and(|length: u64| length > LARGE_RESPONSE) {
            true => Arc::clone(&self.large_responses).acquire_owned().await.ok(),
            false => None,
        };
        loop {
            let text = response.next().await?.ok_or_else(unanswered)?;
            if response.is_stream()
                && Members::parse(&text).is_some_and(|m| m.get("method").is_some())
            {
                emit(text.into()).await;
                continue;
            }
            if is_handshake {
                self.record_handshake(&text, response.head.get(SESSION_HEADER));
            }
            return Ok(Output { text, _large_permit });
        }
    }

    fn record_handshake(&self, answer: &str, session: Option<&HeaderValue>) {
        let answer: Value = serde_json::from_str(answer).unwrap_or_default();
        let Some(Value::String(version)) = answer.pointer("/result/protocolVersion") else {
            return;
        };
        let mut headers = HeaderMap::new();
        headers.extend(mcp::encode_header(version).map(|version| (VERSION_HEADER, version)));
        headers.extend(session.map(|id| (SESSION_HEADER, id.clone())));
        self.session_headers.replace(headers);
        if session.is_some() {
            self.has_session.notify_one();
        }
    }

    /// Returns a request's headers. The stateless protocol version repeats parts of the body there.
    fn headers(&self, message: &Message) -> HeaderMap {
        let mut headers = self.session_headers.borrow().clone();
        if let Some(version) = message.meta().string(meta::VERSION) {
            let name = mcp::named(&message.method, message.params());
            let values = [
                (VERSION_HEADER, Some(&*version)),
                (METHOD_HEADER, Some(message.method.as_str())),
                (NAME_HEADER, name.as_deref()),
                (BRIDGED_HEADER, Some("1")),
            ];
            let encode = |(name, text): (_, Option<_>)| Some((name, mcp::encode_header(text?)?));
            headers.extend(values.into_iter().filter_map(encode).collect::<HeaderMap>());
        }
        headers
    }

    /// Passes on what belongs to no request, from the handshake on. It never ends.
    async fn listen(&self, emit: impl AsyncFn(Output)) {
        self.has_session.notified().await;
        loop {
            let read = async {
                let headers = self.session_headers.borrow().clone();
                let opening = self.client.send(Method::GET, &self.route, headers, String::new());
                let mut response = opening.await.ok()?;
                while response.is_stream() {
                    emit(response.next().await.ok()??.into()).await;
                }
                // It was refused. Asking again soon would only fill the audit trail.
                Some(REOPEN_DELAY * 30)
            };
            // A later handshake has another session id.
            tokio::select! {
                () = async { sleep(read.await.unwrap_or(REOPEN_DELAY)).await } => {}
                () = self.has_session.notified() => {}
            }
        }
    }

    async fn end_session(&self) {
        let headers = self.session_headers.take();
        if headers.contains_key(SESSION_HEADER) {
            let ending = self.client.send(Method::DELETE, &self.route, headers, String::new());
            let _ = timeout(END_SESSION_TIMEOUT, ending).await;
        }
    }
}

fn with_id(answer: String, id: &Value) -> String {
    let Some(members) = Members::parse(&answer) else { return refuse(id, &unanswered()) };
    if members.get("jsonrpc").is_none() {
        // The guard's refusals come as plain HTTP bodies.
        let shape = serde_json::from_str(&answer).unwrap_or_default();
        return error_response(id, REFUSED, &shape).to_string();
    }
    if members.get("id").is_none_or(Json::is_null) {
        return members.with("id", id.clone()).to_json().to_string();
    }
    drop(members);
    answer
}

fn refuse(id: &Value, refusal: &Refusal) -> String {
    error_response(id, REFUSED, &refusal.to_json()).to_string()
}
