//! All that we send a server on our own account. None of it runs a tool or reads a resource.

use super::terms::{Listing, listen, subscription};
use crate::protocol::mcp::{CANCELLED, INITIALIZED, NEWEST_HANDSHAKE, ProtocolVersion};
use crate::protocol::{Json, Object, object};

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
}

pub(super) fn client_info() -> Json {
    object([("name", "keystile".into()), ("version", env!("CARGO_PKG_VERSION").into())]).into()
}

impl Upkeep {
    pub(super) fn method_and_params(&self, protocol: ProtocolVersion) -> (&'static str, Object) {
        match self {
            Self::Initialize => {
                // With no capabilities, a server should not ask for sampling, elicitation or roots.
                let params = object([
                    ("protocolVersion", NEWEST_HANDSHAKE.into()),
                    ("capabilities", Object::new().into()),
                    ("clientInfo", client_info()),
                ]);
                ("initialize", params)
            }
            Self::Initialized => (INITIALIZED, Object::new()),
            Self::Discover => ("server/discover", Object::new()),
            Self::List(list, cursor) => {
                (list.method(), object(cursor.as_deref().map(|it| ("cursor", it.into()))))
            }
            Self::WatchLists => {
                listen(Listing::ANNOUNCED.map(|it| (it.filter_key(), Json::Bool(true))).into())
            }
            Self::Resubscribe(uri) => subscription(uri, protocol),
            Self::Unsubscribe(uri) => ("resources/unsubscribe", object([("uri", (**uri).into())])),
            Self::Cancel(id) => (CANCELLED, object([("requestId", (*id).into())])),
        }
    }
}
