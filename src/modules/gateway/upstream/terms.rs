//! The kinds of list and of log message that MCP has, and their names.

use serde_json::{Value, json};

use crate::protocol::mcp::ProtocolVersion;
use crate::protocol::{JsonBuf, Members, object};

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
pub fn subscription(uri: &str, protocol: ProtocolVersion) -> (&'static str, Members<'static>) {
    match protocol {
        ProtocolVersion::Handshake => ("resources/subscribe", object([("uri", uri)])),
        ProtocolVersion::Stateless => listen(json!({ "resourceSubscriptions": [uri] })),
    }
}

pub(super) fn listen(filter: Value) -> (&'static str, Members<'static>) {
    ("subscriptions/listen", object([("notifications", filter)]))
}

pub fn notification(method: &str, params: &Members<'_>) -> JsonBuf {
    object([("jsonrpc", "2.0"), ("method", method)]).with("params", params.to_json()).into()
}
