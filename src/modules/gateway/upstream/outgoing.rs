//! The messages that go to a server. A request can be made only from a permit.

use std::sync::Arc;

use http::HeaderMap;
use serde_json::Value;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::terms::LogLevel;
use super::transport::WireMessage;
use super::upkeep::{Upkeep, client_info};
use crate::domain::{Code, Refusal};
use crate::engine::{LeaseError, Permit, Session, SystemPermit, Verifier};
use crate::modules::gateway::{Endpoint, Forward, Settings};
use crate::protocol::budget::Share;
use crate::protocol::mcp::ProtocolVersion::{self, Handshake, Stateless};
use crate::protocol::mcp::{self, STATELESS_VERSION, meta};
use crate::protocol::{Json, JsonBuf, Message, error_response, number, object};
use crate::server::mcp::Notifier;

/// Whom a request's notifications go to.
#[derive(Clone)]
pub struct Requester {
    pub session: Arc<Session>,
    pub protocol: ProtocolVersion,
    pub notifications: Notifier,
    pub progress_token: Option<JsonBuf>,
    /// It is told of progress, if that renews the request's timeout.
    pub progressed: Option<Arc<Notify>>,
    pub log_level: Option<LogLevel>,
}

impl Requester {
    pub(super) fn wants_log(&self, level: LogLevel) -> bool {
        self.log_level.map_or(self.protocol == Handshake, |least| level >= least)
    }
}

/// What goes with a request besides its checked content. None of it is a caller's text.
#[derive(Default)]
pub struct Extras<'a> {
    pub requester: Option<&'a Requester>,
    /// The definition of the tool that it calls.
    pub tool: Option<Json<'a>>,
    /// The server's own `requestState`, when it has asked for the request again.
    pub state: Option<&'a str>,
}

/// The revision that a connection speaks. It has none until `initialize` is answered.
#[derive(Default)]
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
        let ((method, mut params), permit) = match sendable {
            Sendable::Forward(permit) => match verifier.check_issuer(permit)? {
                other if !Arc::ptr_eq(&other.settings, settings) => {
                    return Err(LeaseError::WrongEngine);
                }
                forward => (forward.method_and_params(protocol), Some(Arc::clone(permit) as _)),
            },
            Sendable::Upkeep(permit) => {
                (verifier.check_system(&permit)?.method_and_params(protocol), None)
            }
        };
        let has_headers = matches!(settings.endpoint, Endpoint::Remote(_));
        let mut headers = if has_headers { revision.headers() } else { HeaderMap::new() };
        let wants_progress = extras
            .requester
            .is_some_and(|it| it.progress_token.is_some() || it.progressed.is_some());
        let progress_token = id.filter(|_| wants_progress);
        let mut envelope = object(progress_token.map(|id| ("progressToken", Value::from(id))));
        let is_stateless_request = protocol == Stateless && id.is_some();
        if is_stateless_request {
            envelope.set(meta::VERSION, STATELESS_VERSION);
            envelope.set(meta::CAPABILITIES, Json::EMPTY_OBJECT);
            envelope.set(meta::CLIENT_INFO, client_info());
            let level = extras.requester.and_then(|requester| requester.log_level);
            level.into_iter().for_each(|level| envelope.set(meta::LOG_LEVEL, level.name()));
        }
        extras.state.into_iter().for_each(|state| params.set("requestState", state));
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

    /// Makes one of the only two answers that a server's own request ever gets.
    pub fn answer(id: &Value, is_ping: bool, revision: &Revision) -> Self {
        let refusal =
            Refusal::new(Code::Unsupported, "Sampling, elicitation and roots are not carried.");
        let answer = match is_ping {
            true => serde_json::json!({ "jsonrpc": "2.0", "id": id, "result": {} }),
            false => error_response(id, number::METHOD_NOT_FOUND, &refusal.to_json()),
        };
        let (text, protocol, headers) =
            (answer.to_string(), revision.protocol(), revision.headers());
        Self(WireMessage { text, method: "", protocol, headers, awaited: None, permit: None })
    }
}
