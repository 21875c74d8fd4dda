//! What a server is, or why it cannot be used.

use std::{borrow::Cow, collections::BTreeSet};

use indexmap::IndexMap;

use super::terms::Listing;
use crate::domain::{Code, Period, Refusal};
use crate::protocol::{Json, JsonBuf, Object};
use crate::server::Redactor;

#[derive(Clone, Debug)]
pub struct Description {
    pub version: &'static str,
    pub identity: Option<JsonBuf>,
    pub instructions: Option<JsonBuf>,
    pub capabilities: JsonBuf,
    /// For each kind that was fetched, its definitions by name.
    pub definitions: IndexMap<&'static str, Object>,
}

impl Description {
    pub fn tool(&self, name: &str) -> Option<Json<'_>> {
        self.definitions.get(Listing::Tools.member())?.get(name).map(JsonBuf::json)
    }

    pub fn task_tools(&self) -> BTreeSet<String> {
        let tools = self.definitions.get(Listing::Tools.member()).into_iter().flatten();
        tools.filter(|(_, tool)| needs_task(tool.json())).map(|(name, _)| name.clone()).collect()
    }

    pub fn has(&self, capability: &str, feature: &str) -> bool {
        self.capabilities.json().get(capability).and_then(|it| it.get(feature)?.as_bool())
            == Some(true)
    }

    pub fn announces(&self, listing: Listing) -> bool {
        self.has(listing.capability(), "listChanged")
    }

    /// Returns all of it that reaches a model, without the server's secrets.
    pub fn to_pinned(&self, secrets: &Redactor) -> Object {
        let or_null = |value: &Option<JsonBuf>| value.clone().unwrap_or(Json::NULL.into());
        let greeting = [
            ("serverInfo", or_null(&self.identity)),
            ("protocolVersion", self.version.into()),
            ("instructions", or_null(&self.instructions)),
        ];
        let definitions = self.definitions.iter().map(|(member, all)| (*member, all.into()));
        greeting
            .into_iter()
            .chain(definitions)
            .map(|(name, value)| (name.into(), secrets.json(value)))
            .collect()
    }
}

/// Whether a tool's definition says that it runs only as a task.
pub fn needs_task(tool: Json<'_>) -> bool {
    tool.get("execution").and_then(|it| it.string("taskSupport")).is_some_and(|it| it == "required")
}

/// Why a server cannot be used, in our own words.
pub struct ServerError {
    pub code: Code,
    pub why: String,
    /// The server did answer, with something that no list may be.
    pub is_malformed: bool,
    /// It refuses our credential. `why` is then whole sentences, for the agent to pass on.
    pub needs_credential: bool,
    pub(super) number: Option<i64>,
}

impl ServerError {
    pub fn new(code: Code, why: impl Into<String>) -> Self {
        Self { code, why: why.into(), is_malformed: false, needs_credential: false, number: None }
    }

    pub fn failed(why: impl Into<String>) -> Self {
        Self::new(Code::UpstreamFailed, why)
    }

    pub fn unauthorized(why: impl Into<String>) -> Self {
        Self { needs_credential: true, ..Self::failed(why) }
    }

    pub fn late(limit: Period) -> Self {
        let why = format!("it did not answer within {limit} (start_timeout)");
        Self::new(Code::UpstreamTimeout, why)
    }
}

/// Returns the refusal for a failure of the server that trying again would not mend.
pub fn failed(message: impl Into<Cow<'static, str>>) -> Refusal {
    Refusal::new(Code::UpstreamFailed, message).retryable(false)
}

pub fn unreadable() -> Refusal {
    let message = "The server's answer is withheld: it is not strict JSON, repeats a key, or is not \
        what MCP prescribes. The request may have been carried out. Tell your operator.";
    failed(message)
}
