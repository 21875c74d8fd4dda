//! The messages that go to a server. A request can be made only from a permit.

use std::sync::Arc;

use http::HeaderMap;
use serde_json::Value;

use tokio_util::sync::CancellationToken;

use super::terms::LogLevel;
use super::transport::{Leased, WireMessage};
use super::upkeep::{Upkeep, client_info};
use crate::domain::{Code, Refusal, TraceParent};
use crate::engine::{LeaseError, Permit, SystemPermit, Verifier};
use crate::modules::gateway::{Endpoint, Forward, InputKinds, Settings};
use crate::protocol::budget::Share;
use crate::protocol::mcp::ProtocolVersion::{self, Handshake, Stateless};
use crate::protocol::mcp::{self, STATELESS_VERSION, meta};
use crate::protocol::{Json, JsonBuf, Message, Object, error_response, number, object};

/// What goes with a request besides its checked content.
#[derive(Default)]
pub struct Extras<'a> {
    pub wants_progress: bool,
    pub log_level: Option<LogLevel>,
    pub trace: Option<TraceParent>,
    /// What the client can be asked. Without it, that is all of `may_ask`.
    pub offered: Option<InputKinds>,
    /// The definition of the tool that it calls.
    pub tool: Option<Json<'a>>,
    /// The server's own `requestState`, when it has asked for the request again.
    pub state: Option<&'a str>,
    /// The client's responses to what the server asked with that.
    pub responses: Option<&'a Object>,
    pub task: Option<Task<'a>>,
}

/// The two steps of a call to a tool that runs only as a task.
#[derive(Clone, Copy)]
pub enum Task<'a> {
    Start,
    AwaitResult(&'a str),
}

/// The revision that a connection speaks. It has none until `initialize` is answered.
#[derive(Clone, Copy, Default)]
pub struct Revision(pub Option<&'static str>);

impl Revision {
    pub fn protocol(&self) -> ProtocolVersion {
        if self.0 == Some(STATELESS_VERSION) { Stateless } else { Handshake }
    }

    fn headers(&self) -> HeaderMap {
        let version = self.0.and_then(mcp::encode_header);
        version.map(|version| (mcp::VERSION_HEADER, version)).into_iter().collect()
    }
}

/// The right to send one request or notification.
pub(super) enum Sendable<'a> {
    Forward(&'a Arc<Permit<Forward>>),
    Upkeep(SystemPermit<Upkeep>),
}

/// A message in the queue. Its field is private, so its text is always that of its permit.
pub(super) struct Outgoing(WireMessage);

impl Outgoing {
    /// Fails unless the permit is our engine's, and is for this server. `release` checks its lease.
    pub fn new(
        sendable: Sendable<'_>,
        (settings, verifier): (&Arc<Settings>, Verifier),
        revision: &Revision,
        awaited: Option<(u64, CancellationToken)>,
        extras: &Extras<'_>,
    ) -> Result<Self, LeaseError> {
        let (protocol, id) = (revision.protocol(), awaited.as_ref().map(|(id, _)| *id));
        let ((mut method, mut params), permit) = match sendable {
            Sendable::Forward(permit) => match verifier.check_issuer(permit)? {
                other if !Arc::ptr_eq(&other.settings, settings) => {
                    return Err(LeaseError::WrongEngine);
                }
                forward => (forward.method_and_params(protocol), Some(Arc::clone(permit) as _)),
            },
            Sendable::Upkeep(permit) => (
                verifier.check_system(&permit)?.method_and_params(protocol, settings.may_ask),
                None,
            ),
        };
        let has_headers = matches!(settings.endpoint, Endpoint::Remote(_));
        let mut headers = if has_headers { revision.headers() } else { HeaderMap::new() };
        match extras.task {
            Some(Task::Start) => params.set("task", Json::EMPTY_OBJECT),
            Some(Task::AwaitResult(id)) => {
                (method, params) = ("tasks/result", object([("taskId", id)]))
            }
            None => {}
        }
        let progress_token = id.filter(|_| extras.wants_progress);
        let mut envelope = object(progress_token.map(|id| ("progressToken", Value::from(id))));
        extras.trace.iter().for_each(|it| envelope.set(TraceParent::NAME, &*it.to_string()));
        let is_stateless_request = protocol == Stateless && id.is_some();
        if is_stateless_request {
            envelope.set(meta::VERSION, STATELESS_VERSION);
            envelope.set(
                meta::CAPABILITIES,
                extras.offered.unwrap_or(settings.may_ask).to_capabilities(),
            );
            envelope.set(meta::CLIENT_INFO, client_info());
            extras
                .log_level
                .into_iter()
                .for_each(|level| envelope.set(meta::LOG_LEVEL, level.name()));
        }
        extras.state.into_iter().for_each(|state| params.set("requestState", state));
        extras.responses.into_iter().for_each(|all| params.set("inputResponses", all));
        if !envelope.is_empty() {
            params.set("_meta", envelope);
        }
        let params = (!params.is_empty()).then(|| params.to_json());
        if is_stateless_request && has_headers {
            let params = params.as_ref().map_or(Json::NULL, JsonBuf::json);
            let encode = |name, text: &str| Some((name, mcp::encode_header(text)?));
            headers.extend(encode(mcp::METHOD_HEADER, method));
            headers.extend(mcp::named(method, params).and_then(|it| encode(mcp::NAME_HEADER, &it)));
            headers.extend(super::mirrors::headers(extras.tool, params.get("arguments")));
        }
        let text = Message { id: id.map(Value::from), method: method.into(), params }.into_text();
        Ok(Self(WireMessage { text, method, protocol, headers, awaited, permit }))
    }

    /// Gives up the message for writing, unless its lease has ended while it waited.
    pub async fn release(self, share: &Share) -> Result<WireMessage, (Option<u64>, LeaseError)> {
        match self.0.check_lease(share).await {
            Ok(()) => Ok(self.0),
            Err(error) => Err((self.0.awaited.map(|(id, _)| id), error)),
        }
    }

    /// Makes the answer to a server's own request.
    pub fn answer(
        id: &Value,
        outcome: Result<JsonBuf, Refusal>,
        revision: &Revision,
        permit: Option<Arc<dyn Leased>>,
    ) -> Self {
        let text = match outcome {
            Ok(result) => result.between(&format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"#), "}"),
            Err(why) => {
                let number = if why.code == Code::Unsupported {
                    number::METHOD_NOT_FOUND
                } else {
                    number::REFUSED
                };
                error_response(id, number, &why.to_json()).to_string()
            }
        };
        let (protocol, headers) = (revision.protocol(), revision.headers());
        Self(WireMessage { text, method: "", protocol, headers, awaited: None, permit })
    }
}
