//! Who is asking, and what came with the request.

use std::sync::Arc;

use http::HeaderMap;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::domain::Refusal;
use crate::engine::{Permit, Session};
use crate::modules::gateway::{ClientKey, Instance, Instances, Local, Server, Settings};
use crate::protocol::mcp::{BRIDGED_HEADER, ProtocolVersion, meta};
use crate::protocol::{JsonBuf, Message};
use crate::server::RequestContext;
use crate::server::mcp::{Exchange, Failure, Outcome};

pub type CallResult = Result<Outcome, Failure>;

/// One client of one server. Only `context` carries authority.
pub struct Client {
    pub server: Arc<Server>,
    pub instances: Arc<Instances>,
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
    pub notifications: mpsc::Sender<JsonBuf>,
    pub size: usize,
    /// The request's headers, if they must repeat its arguments.
    pub mirrored: Option<HeaderMap>,
    pub progress_token: Option<JsonBuf>,
    pub log_level: Option<JsonBuf>,
}

impl Flow {
    pub fn new(client: Client, exchange: Exchange) -> (Self, Message) {
        let Exchange { protocol, id, message, size, headers, notifications, .. } = exchange;
        let is_mirrored =
            protocol == ProtocolVersion::Stateless && !headers.contains_key(BRIDGED_HEADER);
        let mirrored = is_mirrored.then_some(headers);
        let meta = message.meta();
        let [progress_token, log_level] =
            ["progressToken", meta::LOG_LEVEL].map(|key| meta.get(key).map(JsonBuf::from));
        let flow =
            Self { client, protocol, id, notifications, size, mirrored, progress_token, log_level };
        (flow, message)
    }

    pub fn settings(&self) -> &Settings {
        &self.client.server.settings
    }
}
