//! The caller of a request that is under way.

use std::sync::Arc;

use tokio::sync::{Notify, mpsc};

use super::input::ServerRequest;
use super::terms::LogLevel;
use crate::engine::Session;
use crate::modules::gateway::ClientKey;
use crate::protocol::JsonBuf;
use crate::protocol::mcp::ProtocolVersion::{self, Handshake};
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
    /// With `may_ask`: its client, and the queue for what the server asks of that.
    pub inputs: Option<(ClientKey, mpsc::Sender<ServerRequest>)>,
}

impl Requester {
    pub(super) fn wants_log(&self, level: LogLevel) -> bool {
        self.log_level.map_or(self.protocol == Handshake, |least| level >= least)
    }
}
