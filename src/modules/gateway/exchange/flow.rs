//! Who is asking, and what came with the request.

use std::sync::Arc;

use http::HeaderMap;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::domain::Refusal;
use crate::engine::Permit;
use crate::modules::gateway::audience::ClientKey;
use crate::modules::gateway::instance::Instance;
use crate::modules::gateway::instances::Instances;
use crate::modules::gateway::request::Local;
use crate::modules::gateway::server::Server;
use crate::protocol::mcp::{BRIDGED_HEADER, ProtocolVersion, meta};
use crate::protocol::{Json, Message};
use crate::server::RequestContext;
use crate::server::mcp::Exchange;

/// One client of one server. Only `context` carries authority.
pub struct Client {
    pub server: Arc<Server>,
    pub instances: Arc<Instances>,
    pub context: RequestContext,
    pub key: ClientKey,
}

impl Client {
    pub(super) fn instance(&self) -> Result<Arc<Instance>, Refusal> {
        self.instances.get(&self.server, self.context.session())
    }

    /// Authorises a request that we answer ourselves.
    pub(super) fn authorize_local(&self, method: &'static str) -> Result<Permit<Local>, Refusal> {
        self.context.authorize(Local { settings: Arc::clone(&self.server.settings), method })
    }

    /// The same, for one that needs the session's instance.
    pub(super) fn admit(
        &self,
        method: &'static str,
    ) -> Result<(Permit<Local>, Arc<Instance>), Refusal> {
        Ok((self.authorize_local(method)?, self.instance()?))
    }
}

pub struct Flow {
    pub client: Client,
    pub protocol: ProtocolVersion,
    pub id: Value,
    pub notifications: mpsc::Sender<String>,
    pub(super) size: usize,
    /// The request's headers, if they must repeat its arguments.
    pub(super) mirrored: Option<HeaderMap>,
    pub(super) progress_token: Option<Json>,
    pub(super) log_level: Option<Json>,
}

impl Flow {
    pub fn new(client: Client, exchange: Exchange) -> (Self, Message) {
        let Exchange { protocol, id, message, size, headers, notifications, .. } = exchange;
        let is_mirrored =
            protocol == ProtocolVersion::Stateless && !headers.contains_key(BRIDGED_HEADER);
        let mirrored = is_mirrored.then_some(headers);
        let [progress_token, log_level] =
            ["progressToken", meta::LOG_LEVEL].map(|key| message.meta(key).cloned());
        (
            Self { client, protocol, id, notifications, size, mirrored, progress_token, log_level },
            message,
        )
    }
}
