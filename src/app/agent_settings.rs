//! `[agent]`: how the programs that we start are confined and wrapped.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::domain::Level;
use crate::policy::AgentPath;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Agent {
    pub confine: bool,
    /// Below this protection level nothing starts.
    pub min_level: Level,
    /// An account to run the agent as.
    #[schemars(with = "Option<String>")]
    pub user: Option<UserName>,
    /// Files and folders to hide, besides the policy's secrets.
    #[schemars(with = "Vec<PathBuf>")]
    pub hide: Vec<AgentPath>,
    /// With it, the agent can write nowhere else but in its own temporary folder.
    #[schemars(with = "Option<Vec<PathBuf>>")]
    pub writable: Option<Vec<AgentPath>>,
    /// Files and folders that cannot be changed, even inside a writable one.
    #[schemars(with = "Vec<PathBuf>")]
    pub read_only: Vec<AgentPath>,
    /// Unix sockets, or their folders, that stay open inside the network fence.
    #[schemars(with = "Vec<PathBuf>")]
    pub sockets: Vec<AgentPath>,
    /// Lets the agent use bubblewrap, and may lower the level.
    pub nested_sandboxes: bool,
    /// More variables to keep from the agent.
    pub drop_env: Vec<String>,
    /// Under `acp`, posts the last words of a turn that sent nothing.
    pub reply_fallback: bool,
    /// Left out, `acp` reports unless the harness does.
    pub report_activity: Option<bool>,
}

impl Agent {
    pub const TABLE: &str = "agent";
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            confine: true,
            min_level: Level::Scrubbed,
            user: None,
            hide: Vec::new(),
            writable: None,
            read_only: Vec::new(),
            sockets: Vec::new(),
            nested_sandboxes: false,
            drop_env: Vec::new(),
            reply_fallback: false,
            report_activity: None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct UserName(pub String);

impl TryFrom<String> for UserName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        (!name.is_empty()).then_some(Self(name)).ok_or("name a user, or leave `user` out")
    }
}
