//! The three things that a server can ask of a client, and which of them a client offers.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::protocol::{Json, JsonBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InputKind {
    Elicitation,
    Roots,
    Sampling,
}

impl InputKind {
    const ALL: [Self; 3] = [Self::Elicitation, Self::Roots, Self::Sampling];

    /// Returns its name in `may_ask`, and among a client's capabilities.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Elicitation => "elicitation",
            Self::Roots => "roots",
            Self::Sampling => "sampling",
        }
    }

    pub const fn method(self) -> &'static str {
        match self {
            Self::Elicitation => "elicitation/create",
            Self::Roots => "roots/list",
            Self::Sampling => "sampling/createMessage",
        }
    }

    pub fn of_method(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.method() == method)
    }

    fn capability(self) -> Value {
        match self {
            Self::Elicitation => json!({ "form": {}, "url": {} }),
            Self::Roots => json!({ "listChanged": true }),
            Self::Sampling => json!({}),
        }
    }
}

/// A set of kinds, with one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InputKinds(u8);

impl FromIterator<InputKind> for InputKinds {
    fn from_iter<I: IntoIterator<Item = InputKind>>(kinds: I) -> Self {
        Self(kinds.into_iter().fold(0, |bits, kind| bits | 1 << kind as u8))
    }
}

impl InputKinds {
    pub fn has(self, kind: InputKind) -> bool {
        self.0 & 1 << kind as u8 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    fn iter(self) -> impl Iterator<Item = InputKind> {
        InputKind::ALL.into_iter().filter(move |kind| self.has(*kind))
    }

    pub fn to_capabilities(self) -> JsonBuf {
        self.iter().map(|kind| (kind.name(), kind.capability())).collect::<Value>().into()
    }

    /// Keeps those that a client's capabilities declare.
    pub fn declared_in(self, capabilities: Option<Json<'_>>) -> Self {
        self.iter()
            .filter(|kind| {
                capabilities.and_then(|all| all.get(kind.name())).is_some_and(Json::is_object)
            })
            .collect()
    }

    /// A handshake client declares its capabilities once. We keep them at the end of its session id,
    /// which it repeats, so that clients which never say goodbye cost no memory.
    pub fn to_suffix(self) -> String {
        format!(".{}", self.0)
    }

    /// Keeps those that the client with this session id declared. Without one, it may offer any.
    pub fn declared_by(self, client: &str) -> Self {
        let declared = client.rsplit_once('.').and_then(|(_, bits)| bits.parse().ok());
        Self(self.0 & declared.unwrap_or(u8::MAX))
    }
}
