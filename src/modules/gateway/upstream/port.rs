//! What the gateway needs of a child process or an HTTP client.

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use http::HeaderMap;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Extras;
use crate::domain::{Code, Refusal};
use crate::engine::Permit;
use crate::protocol::mcp::{self, ProtocolVersion, STATELESS_VERSION, meta};
use crate::protocol::{Json, Message, Object, error_response, number, object};

pub trait Transport: Send + Sync {
    /// Starts or dials the server, and carries messages until `incoming` is closed or the server
    /// is lost. It is done only when nothing of the server is left.
    fn carry(&self, ends: Ends) -> BoxFuture<'static, ()>;
}

pub struct Ends {
    pub outgoing: mpsc::Receiver<Outgoing>,
    pub incoming: mpsc::Sender<Incoming>,
}

#[derive(Debug)]
pub enum Incoming {
    /// `during` is the request on whose own stream it came, where there are such streams.
    Message {
        bytes: Vec<u8>,
        during: Option<u64>,
    },
    /// The first bytes of a message over `max_response`, and later its last ones.
    Oversized(Vec<u8>),
    OversizedEnd(Vec<u8>),
    /// This request's stream carried more than `max_response`.
    Overflowed(u64),
    /// No more will come for this request. The refusal applies if it has had no answer.
    Over(u64, Refusal),
    /// The stream of notifications was broken for a while, so some may be lost.
    Reopened,
    /// Why the server is lost, in our own words.
    Lost(Code, String),
}

/// An action that a server can be sent.
pub trait Sendable {
    fn method_and_params(&self, era: ProtocolVersion) -> (&'static str, Object);
}

/// One message for a server. A request or notification can be made only from a permit.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outgoing {
    pub text: String,
    /// Empty for an answer.
    pub method: &'static str,
    pub era: ProtocolVersion,
    /// What HTTP repeats of it. Empty for a server that is not reached so.
    pub headers: HeaderMap,
    /// For a request: its id, and a token that is cancelled when nobody waits for it any more.
    pub awaited: Option<(u64, CancellationToken)>,
}

/// The revision that a connection speaks. It has none until `initialize` is answered.
#[derive(Clone, Debug, Default)]
pub struct Revision(pub Option<String>);

impl Revision {
    pub fn era(&self) -> ProtocolVersion {
        if self.0.as_deref() == Some(STATELESS_VERSION) {
            ProtocolVersion::Stateless
        } else {
            ProtocolVersion::Handshake
        }
    }

    fn headers(&self) -> HeaderMap {
        let version = self.0.as_deref().and_then(mcp::encode_header);
        version.map(|version| (mcp::VERSION_HEADER, version)).into_iter().collect()
    }
}

pub(super) fn client_info() -> Json {
    object([("name", "keystile".into()), ("version", env!("CARGO_PKG_VERSION").into())]).into()
}

impl Outgoing {
    pub(super) fn new(
        permit: &Permit<impl Sendable>,
        revision: &Revision,
        awaited: Option<(u64, CancellationToken)>,
        extras: &Extras<'_>,
        has_headers: bool,
    ) -> Self {
        let (era, id) = (revision.era(), awaited.as_ref().map(|(id, _)| *id));
        let (method, mut params) = permit.action().method_and_params(era);
        let (mut envelope, mut headers) =
            (Object::new(), if has_headers { revision.headers() } else { HeaderMap::new() });
        let wants_progress = extras.asker.is_some_and(|asker| asker.progress_token.is_some());
        envelope
            .extend(id.filter(|_| wants_progress).map(|id| ("progressToken".into(), id.into())));
        if era == ProtocolVersion::Stateless && id.is_some() {
            envelope.extend(object([
                (meta::VERSION, STATELESS_VERSION.into()),
                (meta::CAPABILITIES, Object::new().into()),
                (meta::CLIENT_INFO, client_info()),
            ]));
            let level = extras.asker.and_then(|asker| asker.log_level);
            envelope.extend(level.map(|level| (meta::LOG_LEVEL.into(), level.name().into())));
        }
        if era == ProtocolVersion::Stateless && id.is_some() && has_headers {
            let standard = [
                (mcp::METHOD_HEADER, Some(method)),
                (mcp::NAME_HEADER, mcp::named(method, &params)),
            ];
            headers.extend(
                standard
                    .into_iter()
                    .filter_map(|(name, text)| Some((name, mcp::encode_header(text?)?))),
            );
            headers.extend(super::mirrors::headers(
                extras.tool,
                params.get("arguments").and_then(Json::as_object),
            ));
        }
        params.extend(extras.state.map(|state| ("requestState".into(), state.into())));
        params.extend((!envelope.is_empty()).then(|| ("_meta".into(), envelope.into())));
        let params = (!params.is_empty()).then_some(params);
        let text = Message { id: id.map(Value::from), method: method.into(), params }.into_text();
        Self { text, method, era, headers, awaited }
    }

    /// The only two things that a server's own request is ever told.
    pub(super) fn answer(id: &Value, is_ping: bool, revision: &Revision) -> Self {
        let refusal =
            Refusal::new(Code::Unsupported, "Sampling, elicitation and roots are not carried.");
        let answer = match is_ping {
            true => serde_json::json!({ "jsonrpc": "2.0", "id": id, "result": {} }),
            false => error_response(id, number::METHOD_NOT_FOUND, &refusal.to_json()),
        };
        let (era, headers) = (revision.era(), revision.headers());
        Self { text: answer.to_string(), method: "", era, headers, awaited: None }
    }
}

/// Polls it only when it was itself woken, and not with each message of the task that it is in.
pub async fn undisturbed<T>(future: impl Future<Output = T>) -> T {
    match FuturesUnordered::from_iter([future]).next().await {
        Some(output) => output,
        None => std::future::pending().await,
    }
}
