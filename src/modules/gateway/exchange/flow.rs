//! Who is asking, and what came with the request.

use std::sync::Arc;

use http::HeaderMap;
use serde_json::Value;

use super::paused::PausedCalls;
use crate::domain::Refusal;
use crate::engine::{Permit, Session};
use crate::modules::gateway::{
    ClientKey, Continuation, InputKinds, Instance, Instances, Local, Request, Server, Settings,
};
use crate::protocol::JsonBuf;
use crate::protocol::mcp::{BRIDGED_HEADER, EVENT_STREAM, ProtocolVersion, meta, names_media_type};
use crate::server::RequestContext;
use crate::server::mcp::{Exchange, Failure, Notifier, Outcome};

pub type CallResult = Result<Outcome, Failure>;

/// One client of one server. Only `context` carries authority.
#[derive(Clone)]
pub struct Client {
    pub server: Arc<Server>,
    pub instances: Arc<Instances>,
    pub paused: Arc<PausedCalls>,
    pub context: RequestContext,
    pub key: ClientKey,
}

impl Client {
    pub fn instance(&self) -> Result<Arc<Instance>, Refusal> {
        self.instances.get(&self.server, self.session())
    }

    pub fn session(&self) -> &Arc<Session> {
        self.context.session()
    }

    /// Authorises a request that we answer ourselves.
    pub fn authorize(&self, method: &'static str) -> Result<Permit<Local>, Refusal> {
        self.context.authorize(Local { settings: Arc::clone(&self.server.settings), method })
    }
}

pub struct Flow {
    pub client: Client,
    pub protocol: ProtocolVersion,
    pub id: Value,
    pub notifications: Notifier,
    /// The size of the request's `params`.
    pub size: usize,
    /// The request's headers, if they must repeat its arguments.
    pub mirrored: Option<HeaderMap>,
    pub progress_token: Option<JsonBuf>,
    pub log_level: Option<JsonBuf>,
    /// What the server may ask of this client.
    pub offered: InputKinds,
    /// What the client has come back with.
    pub continuation: Option<Box<Continuation>>,
}

impl Flow {
    /// Also returns the request, unless its method is not carried. That is slow for a large one.
    pub fn new(client: Client, exchange: Exchange) -> (Self, Result<Option<Request>, Refusal>) {
        let Exchange { protocol, id, message, headers, notifications, .. } = exchange;
        let is_mirrored =
            protocol == ProtocolVersion::Stateless && !headers.contains_key(BRIDGED_HEADER);
        let (meta, size) = (message.meta(), message.params().text().len());
        let [progress_token, log_level] =
            ["progressToken", meta::LOG_LEVEL].map(|key| meta.get(key).map(JsonBuf::from));
        let Settings { profile, max_uri, may_ask, .. } = &*client.server.settings;
        let offered = match protocol {
            _ if may_ask.is_empty() => *may_ask,
            ProtocolVersion::Stateless => may_ask.declared_in(meta.get(meta::CAPABILITIES)),
            // A request can reach the client only on a stream.
            _ if names_media_type(headers.get(http::header::ACCEPT), EVENT_STREAM) => {
                may_ask.declared_by(&client.key.label)
            }
            _ => InputKinds::default(),
        };
        let takes_input = !may_ask.is_empty() && protocol == ProtocolVersion::Stateless;
        let read = match profile.as_ref().is_none_or(|profile| profile.carries(&message.method)) {
            true => Request::parse(&message, protocol, *max_uri, takes_input),
            false => Ok(None),
        };
        let (request, continuation) = match read.map(Option::unzip) {
            Ok((request, continuation)) => (Ok(request), continuation.flatten()),
            Err(refusal) => (Err(refusal), None),
        };
        let mirrored = is_mirrored.then_some(headers);
        let flow = Self {
            client,
            protocol,
            id,
            notifications,
            size,
            mirrored,
            progress_token,
            log_level,
            offered,
            continuation,
        };
        (flow, request)
    }

    pub fn settings(&self) -> &Settings {
        &self.client.server.settings
    }
}
