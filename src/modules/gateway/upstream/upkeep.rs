//! All that we send a server on our own account. None of it runs a tool or reads a resource.

use serde_json::{Value, json};

use super::terms::{Listing, listen, subscription};
use crate::modules::gateway::InputKinds;
use crate::protocol::mcp::{
    CANCELLED, INITIALIZED, NEWEST_HANDSHAKE, ProtocolVersion, ROOTS_CHANGED,
};
use crate::protocol::{Members, object};

#[derive(Debug)]
pub enum Upkeep {
    Initialize,
    Initialized,
    Discover,
    List(Listing, Option<String>),
    /// A stateless server tells of changes only when asked to.
    WatchLists,
    /// Renews a subscription that was allowed, after the server has lost it.
    Resubscribe(String),
    Unsubscribe(String),
    Cancel(u64),
    CancelTask(String),
    Ping,
    RootsChanged,
}

pub(super) fn client_info() -> Value {
    json!({ "name": "keystile", "version": env!("CARGO_PKG_VERSION") })
}

impl Upkeep {
    pub(super) fn method_and_params(
        &self,
        protocol: ProtocolVersion,
        may_ask: InputKinds,
    ) -> (&'static str, Members<'static>) {
        match self {
            Self::Initialize => {
                // These do not depend on any client, since a server's tools may depend on them.
                let params = object([("protocolVersion", NEWEST_HANDSHAKE)]);
                let params = params.with("capabilities", may_ask.to_capabilities());
                ("initialize", params.with("clientInfo", client_info()))
            }
            Self::Initialized => (INITIALIZED, Members::default()),
            Self::Discover => ("server/discover", Members::default()),
            Self::List(list, cursor) => {
                (list.method(), object(cursor.as_deref().map(|it| ("cursor", it))))
            }
            Self::WatchLists => {
                listen(Listing::ANNOUNCED.map(|it| (it.filter_key(), true)).into_iter().collect())
            }
            Self::Resubscribe(uri) => subscription(uri, protocol),
            Self::Unsubscribe(uri) => ("resources/unsubscribe", object([("uri", &**uri)])),
            Self::Cancel(id) => (CANCELLED, object([("requestId", json!(id))])),
            Self::CancelTask(id) => ("tasks/cancel", object([("taskId", &**id)])),
            Self::Ping => ("ping", Members::default()),
            Self::RootsChanged => (ROOTS_CHANGED, Members::default()),
        }
    }
}
