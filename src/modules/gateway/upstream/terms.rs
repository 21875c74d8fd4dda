//! The kinds of list and of log message that MCP has, and their names.

use crate::protocol::mcp::ProtocolVersion;
use crate::protocol::raw::{Members, quote};
use crate::protocol::{Json, Object, object};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listing {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl Listing {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];
    /// The lists that have a `list_changed`. Templates share that of resources.
    pub const ANNOUNCED: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];
    /// The lists that a pin covers. Resources are data, and come and go.
    pub const DEFINITIONS: [Self; 3] = [Self::Tools, Self::Prompts, Self::Templates];

    pub const fn method(self) -> &'static str {
        match self {
            Self::Tools => "tools/list",
            Self::Prompts => "prompts/list",
            Self::Resources => "resources/list",
            Self::Templates => "resources/templates/list",
        }
    }

    pub const fn capability(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources | Self::Templates => "resources",
        }
    }

    /// The member of a result, and of a lock's entry, that holds the items.
    pub const fn member(self) -> &'static str {
        match self {
            Self::Templates => "resourceTemplates",
            _ => self.capability(),
        }
    }

    /// The member that tells one item from another.
    pub const fn key(self) -> &'static str {
        match self {
            Self::Tools | Self::Prompts => "name",
            Self::Resources => "uri",
            Self::Templates => "uriTemplate",
        }
    }

    pub fn changed_method(self) -> String {
        format!("notifications/{}/list_changed", self.capability())
    }

    /// The key by which `subscriptions/listen` asks for that.
    pub fn filter_key(self) -> String {
        format!("{}ListChanged", self.capability())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogLevel(usize);

impl LogLevel {
    const NAMES: [&str; 8] =
        ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().position(|known| *known == name).map(Self)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.get(self.0).copied().unwrap_or_default()
    }
}

/// Returns the method and params that subscribe to one resource.
pub fn subscription(uri: &str, protocol: ProtocolVersion) -> (&'static str, Object) {
    match protocol {
        ProtocolVersion::Handshake => ("resources/subscribe", object([("uri", uri.into())])),
        ProtocolVersion::Stateless => {
            listen(object([("resourceSubscriptions", Json::Array(vec![uri.into()]))]))
        }
    }
}

pub(super) fn listen(filter: Object) -> (&'static str, Object) {
    ("subscriptions/listen", object([("notifications", filter.into())]))
}

pub fn notification(method: &str, params: &Members<'_>) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":{},"params":{}}}"#, quote(method), params.to_json())
}
